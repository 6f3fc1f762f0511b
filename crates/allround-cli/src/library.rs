//! Finds or unpacks the libraries that load into a job, and proves that the loader will take them.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};
use std::{env, fs, io, path};

use anyhow::{Context, Result, anyhow, ensure};

use allround_measure::loader::Scope;

/// A library that loads into the user's processes.
pub struct Library {
    /// The interface that it hooks, as messages name it.
    pub api: &'static str,
    /// Its path within the folder of all libraries.
    file: &'static str,
    /// Names a file to use in place of the embedded one.
    variable: &'static str,
    embedded: &'static [u8],
    /// For a module of Python: the other files of its package.
    package: &'static [(&'static str, &'static [u8])],
}

macro_rules! library {
    ($api:literal, $file:literal, $variable:literal) => {
        Library {
            api: $api,
            file: $file,
            variable: $variable,
            embedded: include_bytes!(concat!(env!("OUT_DIR"), "/", $file)),
            package: &[],
        }
    };
}

pub static MPI: Library = library!("MPI", "liballround_mpi.so", "ALLROUND_LIBRARY");
pub static UCX: Library = library!("UCX", "liballround_ucx.so", "ALLROUND_UCX_LIBRARY");
pub static NCCL: Library = library!("NCCL", "liballround_nccl.so", "ALLROUND_NCCL_LIBRARY");
pub static TORCH: Library = Library {
    file: "allround-python/allround_torch/_native.abi3.so",
    package: &include!(concat!(env!("OUT_DIR"), "/python.rs")),
    ..library!("PyTorch", "liballround_torch.so", "ALLROUND_TORCH_LIBRARY")
};
pub static ALL: [&Library; 4] = [&MPI, &UCX, &NCCL, &TORCH];

/// What has `import torch` run the package, once their folder is on Python's path.
const ENTRY_POINT: [(&str, &[u8]); 2] = [
    ("METADATA", b"Metadata-Version: 2.1\nName: allround-torch\nVersion: 0\n"),
    ("entry_points.txt", b"[torch.backends]\nallround = allround_torch:register\n"),
];

impl Library {
    /// All its files, by their paths within the folder of all libraries.
    pub fn files(&self) -> Result<Vec<(PathBuf, &'static [u8])>> {
        let library = Path::new(self.file);
        let mut files = Vec::from_iter(self.package.iter().map(|&(name, bytes)| (library.with_file_name(name), bytes)));
        if let Some(package) = library.parent().filter(|_| !files.is_empty()) {
            let information = package.with_file_name("allround_torch-0.dist-info");
            files.extend(ENTRY_POINT.map(|(name, bytes)| (information.join(name), bytes)));
        }
        files.push((library.into(), self.embedded()?));
        Ok(files)
    }

    fn embedded(&self) -> Result<&'static [u8]> {
        ensure!(
            !self.embedded.is_empty(),
            "this build embeds no library (ALLROUND_EMBED=0), and {} is not set",
            self.variable
        );
        Ok(self.embedded)
    }

    /// Whether its variable says `off`, or there is no file to be had because the build embeds none.
    pub fn is_left_out(&self) -> bool {
        variable(self.variable).map_or(self.embedded.is_empty(), |named| named.as_os_str().eq_ignore_ascii_case("off"))
    }

    /// The file that its variable names, or the installed one, or else the embedded one, unpacked into the first place
    /// that works. `spare` is a folder to try after the user's cache.
    pub fn locate(&self, spare: Option<&Path>) -> Result<PathBuf> {
        if let Some(named) = variable(self.variable) {
            let library = path::absolute(named)?;
            check_name(&library).and_then(|()| self.check_loads(&library)).context(self.variable)?;
            return Ok(library);
        }
        self.embedded()?;
        if let Some(installed) = self.installed() {
            return Ok(installed);
        }

        let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        // The temporary folder comes last because other nodes cannot see it.
        let places = [
            cache.map(|cache| cache.join("allround")),
            spare.map(|folder| folder.join(".library")),
            Some(env::temp_dir().join(format!("allround-{}", rustix::process::geteuid().as_raw()))),
        ];
        let mut failures = Vec::new();
        for place in places.into_iter().flatten() {
            match self.unpack(&place) {
                Ok(library) => return Ok(library),
                Err(error) => failures.push(format!("{}: {error:#}", place.display())),
            }
        }
        Err(anyhow!(failures.join("; ")))
    }

    pub fn print_path(&self) -> Result<ExitCode> {
        io::stdout().write_all(self.locate(None)?.as_os_str().as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }

    /// The copy that `allround install` has put beside this executable.
    fn installed(&self) -> Option<PathBuf> {
        let folder = env::current_exe().ok()?.parent()?.parent()?.join("lib");
        let library = folder.join(self.file);
        let is_whole = self.files().ok()?.iter().all(|(path, bytes)| holds(&folder.join(path), bytes));
        (is_whole && check_name(&library).and_then(|()| check_may_run(&library)).is_ok()).then_some(library)
    }

    fn unpack(&self, place: &Path) -> Result<PathBuf> {
        let place = path::absolute(place)?;
        let folder = place.join(env!("ALLROUND_LIBRARY_HASH"));
        let library = folder.join(self.file);
        check_name(&library)?;
        make_private(&place)?;
        make_private(&folder)?;
        for (path, bytes) in self.files()?.into_iter().map(|(path, bytes)| (folder.join(path), bytes)) {
            if let Some(parent) = path.parent().filter(|_| !holds(&path, bytes)) {
                make_private(parent)?;
                // Writing in place would crash the jobs that have the file mapped.
                let mut file = tempfile::NamedTempFile::new_in(parent)?;
                file.write_all(bytes)?;
                mark(file.as_file())?;
                file.persist(&path)?;
            }
        }
        check_may_run(&library)?;
        Ok(library)
    }

    /// The loader only warns about a preload that fails, so it is asked beforehand. A module of Python loads only into
    /// an interpreter, and its package says if that fails.
    fn check_loads(&self, library: &Path) -> Result<()> {
        if self.package.is_empty() { Scope::open(library, libc::RTLD_NOW | libc::RTLD_LOCAL).map(drop) } else { Ok(()) }
    }
}

/// A library of this build loads wherever the executable does, unless its place forbids code, as a noexec mount does.
fn check_may_run(library: &Path) -> Result<()> {
    // SAFETY: nothing reads the mapping.
    unsafe { memmap2::MmapOptions::new().map_exec(&fs::File::open(library)?) }
        .map(drop)
        .context("no code may run there")
}

/// Comparing the bytes takes milliseconds, which a [marked](mark) file is spared.
fn holds(file: &Path, bytes: &[u8]) -> bool {
    let is_marked =
        |it: fs::Metadata| it.len() == bytes.len() as u64 && it.mtime_nsec() == i64::from(mark_in_nanoseconds());
    fs::metadata(file).is_ok_and(is_marked) || fs::read(file).is_ok_and(|present| present == bytes)
}

/// Says of a file that has just been written that it is this build's, in the fraction of its modification time. Any later
/// write takes that back.
pub fn mark(file: &fs::File) -> std::io::Result<()> {
    file.sync_all()?;
    let seconds = file.metadata()?.mtime().max(0) as u64;
    // Where the time cannot be set, the bytes are compared.
    let _ = file.set_modified(UNIX_EPOCH + Duration::new(seconds, mark_in_nanoseconds()));
    Ok(())
}

fn mark_in_nanoseconds() -> u32 {
    (u64::from_str_radix(env!("ALLROUND_LIBRARY_HASH"), 16).unwrap_or(0) % 1_000_000_000) as u32 | 1
}

/// The value for `LD_PRELOAD`. The user's entries stay in front, where a sanitizer's runtime has to be.
pub fn preload_list(libraries: &[PathBuf]) -> OsString {
    let mut list = env::var_os("LD_PRELOAD").unwrap_or_default();
    for library in libraries {
        if !list.as_bytes().split(|byte| b" :".contains(byte)).any(|entry| entry == library.as_os_str().as_bytes()) {
            if !list.is_empty() {
                list.push(":");
            }
            list.push(library);
        }
    }
    list
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Whoever can write to the folder chooses the code that the job runs.
fn make_private(folder: &Path) -> Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let (entry, target) = (fs::symlink_metadata(folder)?, fs::metadata(folder)?);
    let user = rustix::process::geteuid().as_raw();
    ensure!(entry.uid() == user && target.uid() == user, "it belongs to another user");
    ensure!(target.mode() & 0o022 == 0, "other users can write to it");
    Ok(())
}

fn check_name(library: &Path) -> Result<()> {
    let special = library.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte));
    ensure!(!special, "LD_PRELOAD cannot hold a path with a space, a colon or a dollar sign");
    Ok(())
}
