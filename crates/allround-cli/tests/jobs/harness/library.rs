//! The MPI libraries that the tests run on, and how each one compiles and launches.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    Ompi4,
    Mpich4,
    Mpich5,
    /// MPICH 5 through the MPI-5 standard ABI.
    Abi,
    Ompi5,
    Impi,
}

/// A file that scripts/install-test-tools provides.
pub fn tool(path: &str) -> PathBuf {
    let cache = || env::var_os("XDG_CACHE_HOME").map_or_else(|| env::home_dir().unwrap().join(".cache"), PathBuf::from);
    let tools = env::var_os("ALLROUND_TEST_TOOLS").map_or_else(|| cache().join("allround-tests"), PathBuf::from);
    let file = tools.join(path);
    assert!(file.exists(), "{} is missing: run scripts/install-test-tools --all-libraries", file.display());
    file
}

impl Library {
    const ALL: [Self; 6] = [Self::Ompi4, Self::Mpich4, Self::Mpich5, Self::Abi, Self::Ompi5, Self::Impi];

    /// Debian's Open MPI and MPICH: for what depends on little but the ABI's family.
    pub fn main() -> Vec<Self> {
        Self::chosen(&[Self::Ompi4, Self::Mpich4])
    }

    /// One library of each ABI and of each kind of progress hook.
    pub fn each() -> Vec<Self> {
        Self::chosen(&[Self::Ompi4, Self::Mpich4, Self::Mpich5, Self::Abi])
    }

    /// One for each launcher. MPICH 4.0 over UCX's TCP often hangs in `MPI_Finalize`, with or without allround.
    pub fn across_hosts() -> Vec<Self> {
        let mut chosen = Self::chosen(&[Self::Ompi4, Self::Mpich5]);
        chosen.retain(|library| library.has_progress_hook());
        chosen
    }

    /// `ALLROUND_TEST_LIBRARIES` replaces the usual set with `all`, or with a list of names.
    fn chosen(usual: &[Self]) -> Vec<Self> {
        let named = |name: &str| {
            Self::ALL.into_iter().find(|library| library.name() == name).unwrap_or_else(|| panic!("no library {name}"))
        };
        match env::var("ALLROUND_TEST_LIBRARIES").as_deref() {
            Err(_) => usual.to_vec(),
            Ok("all") => Self::ALL.into_iter().filter(|&it| it != Self::Impi || cfg!(target_arch = "x86_64")).collect(),
            Ok(names) => names.split(',').map(named).collect(),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ompi4 => "ompi4",
            Self::Mpich4 => "mpich4",
            Self::Mpich5 => "mpich5",
            Self::Abi => "abi",
            Self::Ompi5 => "ompi5",
            Self::Impi => "impi",
        }
    }

    pub fn is_open_mpi(self) -> bool {
        matches!(self, Self::Ompi4 | Self::Ompi5)
    }

    /// Only Debian's builds come with modules for its gfortran.
    pub fn has_fortran(self) -> bool {
        matches!(self, Self::Ompi4 | Self::Mpich4)
    }

    /// Whether the library calls a registered function while the program is blocked in it.
    pub fn has_progress_hook(self) -> bool {
        matches!(self, Self::Ompi4 | Self::Ompi5 | Self::Mpich5)
    }

    fn prefix(self) -> PathBuf {
        tool(if self == Self::Abi { "mpich5" } else { self.name() })
    }

    /// The compiler, and the flags that follow the source file.
    pub(super) fn compiler(self, fortran: bool) -> (&'static str, Vec<String>) {
        match (self, fortran) {
            (Self::Ompi4, false) => ("mpicc.openmpi", vec![]),
            (Self::Mpich4, false) => ("mpicc.mpich", vec![]),
            (Self::Ompi4, true) => ("mpifort.openmpi", vec![]),
            (Self::Mpich4, true) => ("mpifort.mpich", vec![]),
            (_, true) => panic!("{self:?} has no Fortran bindings here"),
            (_, false) => {
                let prefix = self.prefix().display().to_string();
                let link: &[&str] = if self == Self::Abi { &["-DMPI_ABI", "-lmpi_abi"] } else { &["-lmpi"] };
                let paths = [
                    format!("-isystem{prefix}/include"),
                    format!("-L{prefix}/lib"),
                    format!("-Wl,-rpath,{prefix}/lib"),
                ];
                ("gcc", paths.into_iter().chain(link.iter().map(|flag| flag.to_string())).collect())
            }
        }
    }

    /// The launcher's words, up to `-n`. Jobs stay on shared memory, and may have more ranks than there are cores.
    pub fn launcher(self) -> Vec<OsString> {
        let open_mpi = |program: OsString, transports: &str| {
            let flags = ["--oversubscribe", "--bind-to", "none", "--mca", "pml", "ob1", "--mca", "btl", transports];
            [program].into_iter().chain(flags.map(OsString::from)).collect()
        };
        match self {
            Self::Ompi4 => open_mpi("mpirun.openmpi".into(), "self,vader"),
            Self::Ompi5 => open_mpi(self.prefix().join("bin/mpirun").into(), "self,sm"),
            Self::Mpich4 => vec!["mpiexec.mpich".into()],
            Self::Mpich5 | Self::Abi | Self::Impi => vec![self.prefix().join("bin/mpiexec").into()],
        }
    }

    /// The same for the hosts of `programs/surroundings/hosts.sh`, which have so many ranks each.
    pub fn launcher_for_hosts(self, slots: &[u32]) -> Vec<OsString> {
        let hosts: Vec<_> = (1..).zip(slots).map(|(number, ranks)| format!("host{number}:{ranks}")).collect();
        let (hosts, agent) = (hosts.join(","), super::source("hosts.sh").display().to_string());
        let mut words = self.launcher();
        if self.is_open_mpi() {
            words.last_mut().unwrap().push(",tcp");
        }
        let flags = match self {
            Self::Ompi4 => vec!["-H", &hosts, "--mca", "plm_rsh_agent", &agent],
            Self::Ompi5 => vec!["-H", &hosts, "--prtemca", "plm_ssh_agent", &agent],
            _ => vec!["-hosts", &hosts, "-launcher", "ssh", "-launcher-exec", &agent],
        };
        words.extend(flags.into_iter().map(OsString::from));
        words
    }

    pub fn set_environment(self, command: &mut Command) {
        command.env("UCX_TLS", "sm,self");
        if !self.has_progress_hook() {
            command.env("NO_PROGRESS_HOOK", "1");
        }
        if self.is_open_mpi() {
            command.envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
            command.env("OMPI_MCA_mpi_yield_when_idle", "1");
            // With this component MPI_Dist_graph_create hangs now and then, with or without allround.
            command.env("OMPI_MCA_topo", "^treematch");
        }
        if self == Self::Impi {
            let path = format!("{}/bin:{}", self.prefix().display(), env::var("PATH").unwrap());
            command.env("I_MPI_ROOT", self.prefix()).env("I_MPI_FABRICS", "shm").env("PATH", path);
        }
        let shared_object = match self {
            Self::Ompi4 => "libmpi.so.40".into(),
            Self::Mpich4 => "libmpich.so.12".into(),
            Self::Ompi5 => self.prefix().join("lib/libmpi.so.40"),
            _ => self.prefix().join("lib/libmpi.so.12"),
        };
        command.env("MPI4PY_LIBMPI", shared_object);
    }
}
