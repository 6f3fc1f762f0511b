//! Sets the variables through which the job loads our libraries.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use object::{Object, ObjectSection, ObjectSymbol};

use super::nccl_plugins::{PROFILER, TUNER};
use super::programs::{Elf, candidates, examine};
use crate::library::{self, Library};
use crate::say;

pub const PYTHON_PATH: &str = "PYTHONPATH";

/// Returns whether the job gets the libraries. `spare` is a folder to unpack them in if the cache will not do.
pub fn arrange(command: &mut Command, spare: Option<&Path>, tunes_nccl: bool, speaks: bool) -> bool {
    let tell = |message: String| speaks.then(|| say(message));
    let mpi = match library::MPI.locate(spare) {
        Ok(mpi) => mpi,
        Err(error) => {
            tell(format!("the library cannot be preloaded, so the job runs without it: {error:#}"));
            return false;
        }
    };
    let optional = |library: &Library| -> Option<PathBuf> {
        let located = (!library.is_left_out()).then(|| library.locate(spare))?;
        located.map_err(|error| tell(format!("{} will not be recorded: {error:#}", library.api))).ok()
    };
    let preloaded: Vec<_> = [mpi].into_iter().chain(optional(&library::UCX)).collect();
    command.env("LD_PRELOAD", library::preload_list(&preloaded));

    if let Some(folder) = optional(&library::TORCH).as_ref().and_then(|module| module.parent()?.parent()) {
        // An empty entry would stand for the current folder.
        let theirs = env::var_os(PYTHON_PATH).filter(|theirs| !theirs.is_empty());
        let entries: Vec<&OsStr> = [folder.as_os_str()].into_iter().chain(theirs.as_deref()).collect();
        command.env(PYTHON_PATH, entries.join(":".as_ref()));
    }

    let Some(nccl) = optional(&library::NCCL) else { return true };
    for kind in [PROFILER, TUNER].into_iter().take(1 + usize::from(tunes_nccl)) {
        let (name, loss) = (kind.variable, kind.loss);
        match env::var_os(name).filter(|theirs| !theirs.is_empty()).ok_or_else(|| kind.of_the_site()) {
            Err(None) => _ = command.env(name, &nccl),
            Err(Some(how)) => {
                _ = tell(format!("{how}, which is left in place, so {loss}; {name}={} replaces it", nccl.display()))
            }
            Ok(theirs) if Path::new(&theirs).file_name() == nccl.file_name() => {}
            Ok(_) => _ = tell(format!("{name} is set and is left alone, so {loss}")),
        }
    }
    true
}

/// The MPI library tells AddressSanitizer's runtime that it may start behind ours, unless the program has default
/// options of its own. Only then is the variable set, since a script may give it a value where it has none.
pub fn admit_sanitizer(command: &mut Command, words: &[OsString]) {
    const VARIABLE: &str = "ASAN_OPTIONS";
    let has_own_options = |elf: &Elf| {
        let has = |name, defined| elf.dynamic_symbols().any(|it| it.name() == Ok(name) && it.is_undefined() != defined);
        // Each symbol's name takes a read of its own, and a large program has thousands.
        let names = elf.section_by_name(".dynstr")?.data().ok()?;
        String::from_utf8_lossy(names).contains("__asan_init").then_some(())?;
        (has("__asan_init", false) && has("__asan_default_options", true)).then_some(())
    };
    if candidates(words).iter().any(|program| examine(program, has_own_options).is_some()) {
        let theirs = env::var_os(VARIABLE).unwrap_or_default();
        command.env(VARIABLE, OsString::from_iter(["verify_asan_link_order=0:".into(), theirs]));
    }
}
