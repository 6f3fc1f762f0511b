//! Finds or unpacks the libraries that load into a job, and proves that the loader will take them.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};
use std::{env, fs, path};

use anyhow::{Context, Result, anyhow, ensure};

use allround_measure::loader::Scope;

/// A library that loads into the user's processes.
pub struct Library {
    /// The interface that it hooks, as messages name it.
    pub api: &'static str,
    pub file: &'static str,
    /// Names a file to use in place of the embedded one.
    variable: &'static str,
    embedded: &'static [u8],
}

macro_rules! library {
    ($api:literal, $file:literal, $variable:literal) => {
        Library {
            api: $api,
            file: $file,
            variable: $variable,
            embedded: include_bytes!(concat!(env!("OUT_DIR"), "/", $file)),
        }
    };
}

pub static MPI: Library = library!("MPI", "liballround_mpi.so", "ALLROUND_LIBRARY");
pub static UCX: Library = library!("UCX", "liballround_ucx.so", "ALLROUND_UCX_LIBRARY");
pub static NCCL: Library = library!("NCCL", "liballround_nccl.so", "ALLROUND_NCCL_LIBRARY");
pub static ALL: [&Library; 3] = [&MPI, &UCX, &NCCL];

impl Library {
    pub fn embedded(&self) -> Result<&'static [u8]> {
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
            check_name(&library).and_then(|()| check_loads(&library)).context(self.variable)?;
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

    /// The copy that `allround install` has put beside this executable.
    fn installed(&self) -> Option<PathBuf> {
        let library = env::current_exe().ok()?.parent()?.parent()?.join("lib").join(self.file);
        let is_usable = self.is_in(&library) && check_name(&library).and_then(|()| check_loads(&library)).is_ok();
        is_usable.then_some(library)
    }

    /// Comparing the bytes takes milliseconds, which a [marked](mark) file is spared.
    fn is_in(&self, file: &Path) -> bool {
        let is_marked = |it: fs::Metadata| {
            it.len() == self.embedded.len() as u64 && it.mtime_nsec() == i64::from(mark_in_nanoseconds())
        };
        fs::metadata(file).is_ok_and(is_marked) || fs::read(file).is_ok_and(|present| present == self.embedded)
    }

    fn unpack(&self, place: &Path) -> Result<PathBuf> {
        let place = path::absolute(place)?;
        let folder = place.join(env!("ALLROUND_LIBRARY_HASH"));
        let library = folder.join(self.file);
        check_name(&library)?;
        make_private(&place)?;
        make_private(&folder)?;
        if !self.is_in(&library) {
            // Writing in place would crash the jobs that have the file mapped.
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(self.embedded)?;
            mark(file.as_file())?;
            file.persist(&library)?;
        }
        check_loads(&library)?;
        Ok(library)
    }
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

/// The loader only warns about a preload that fails, as on a noexec mount, so it is asked beforehand.
fn check_loads(library: &Path) -> Result<()> {
    Scope::open(library, libc::RTLD_NOW | libc::RTLD_LOCAL).map(drop)
}
