//! Sets the variables through which the job loads our libraries.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::library::{self, Library};
use crate::say;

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

    let Some(nccl) = optional(&library::NCCL) else { return true };
    // NCCL has room for one plugin of each kind.
    let plugins =
        [("NCCL_PROFILER_PLUGIN", "NCCL is not recorded"), ("NCCL_TUNER_PLUGIN", "the rules do not reach NCCL")];
    for (name, loss) in plugins.into_iter().take(1 + usize::from(tunes_nccl)) {
        match env::var_os(name).filter(|theirs| !theirs.is_empty()) {
            None => _ = command.env(name, &nccl),
            Some(theirs) if Path::new(&theirs).file_name() == nccl.file_name() => {}
            Some(_) => _ = tell(format!("{name} is set and is left alone, so {loss}")),
        }
    }
    true
}
