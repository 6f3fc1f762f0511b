//! Finds a plugin of the site's own that NCCL would load, since NCCL has room for one of each kind.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use object::{Object, ObjectSymbol};

use super::programs::examine;

pub struct Kind {
    pub variable: &'static str,
    /// What it costs to leave the site's own in place.
    pub loss: &'static str,
    default_names: &'static [&'static str],
    /// How the names of its tables begin.
    symbol: &'static str,
}

pub const PROFILER: Kind = Kind {
    variable: "NCCL_PROFILER_PLUGIN",
    loss: "NCCL is not recorded",
    default_names: &["libnccl-profiler.so", "librccl-profiler.so"],
    symbol: "ncclProfiler_v",
};

pub const TUNER: Kind = Kind {
    variable: "NCCL_TUNER_PLUGIN",
    loss: "the rules do not reach NCCL",
    default_names: &["libnccl-tuner.so", "librccl-tuner.so"],
    symbol: "ncclTunerPlugin_v",
};

impl Kind {
    /// How NCCL would come by one if its variable were not set. It looks in this order.
    pub fn of_the_site(&self) -> Option<String> {
        if let Some((file, _)) = configured(self.variable) {
            return Some(format!("{} sets {}", file.display(), self.variable));
        }
        if let Some(path) = self.default_names.iter().find_map(|name| on_loader_path(name)) {
            return Some(format!("NCCL loads {}", path.display()));
        }
        let wanted = env::var("NCCL_NET_PLUGIN").ok().or_else(|| Some(configured("NCCL_NET_PLUGIN")?.1));
        let named = |name: &str| on_loader_path(name).or_else(|| on_loader_path(&format!("libnccl-net-{name}.so")));
        let nets =
            wanted.as_deref().unwrap_or("libnccl-net.so").split(',').filter(|name| !name.eq_ignore_ascii_case("none"));
        let net = nets.filter_map(named).find(|net| {
            let is_table = |name: &str| name.starts_with(self.symbol);
            examine(net, |elf| {
                elf.dynamic_symbols().any(|it| !it.is_undefined() && it.name().is_ok_and(is_table)).then_some(())
            })
            .is_some()
        });
        net.map(|net| format!("the net plugin {} has one of its own", net.display()))
    }
}

/// The first of NCCL's files that gives the variable a value, and that value.
fn configured(variable: &str) -> Option<(PathBuf, String)> {
    let own = env::var_os("NCCL_CONF_FILE").filter(|file| !file.is_empty()).map(PathBuf::from);
    let own = own.or_else(|| Some(env::home_dir()?.join(".nccl.conf")));
    own.into_iter().chain(["/etc/nccl.conf".into()]).find_map(|file| {
        let text = String::from_utf8_lossy(&fs::read(&file).ok()?).into_owned();
        let value = text.lines().find_map(|line| line.strip_prefix(variable)?.strip_prefix('='))?;
        Some((file, value.into()))
    })
}

fn on_loader_path(name: &str) -> Option<PathBuf> {
    /// Asked for only if it names one of NCCL's plugins, since most jobs should not wait for another process.
    static CACHED: LazyLock<String> = LazyLock::new(|| {
        let mentions_one = fs::read("/etc/ld.so.cache").is_ok_and(|cache| cache.windows(4).any(|word| word == b"ccl-"));
        let listing = mentions_one.then(|| Command::new("/sbin/ldconfig").arg("-p").output().ok()).flatten();
        listing.map(|output| String::from_utf8_lossy(&output.stdout).into()).unwrap_or_default()
    });
    if name.contains('/') {
        return Path::new(name).is_file().then(|| name.into());
    }
    let listed = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let system = ["/usr/lib64", "/usr/lib"].map(PathBuf::from).into_iter().chain([format!(
        "/usr/lib/{}-linux-gnu",
        env::consts::ARCH
    )
    .into()]);
    let cached = CACHED
        .lines()
        .filter_map(|line| Some(PathBuf::from(line.split_once(" => ")?.1)))
        .filter(|path| path.ends_with(name));
    env::split_paths(&listed).chain(system).map(|folder| folder.join(name)).chain(cached).find(|path| path.is_file())
}
