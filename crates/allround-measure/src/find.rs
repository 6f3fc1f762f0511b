//! Finds the MPI library that belongs to a launcher.

use std::env;
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};

const LAUNCHERS: [&str; 4] = ["mpirun", "mpiexec", "orterun", "prterun"];
const OPEN_MPI: &[&str] = &["libmpi.so.40"];
const MPICH: &[&str] = &["libmpi.so.12", "libmpich.so.12"];

/// The installations that the launcher lies in: where its links lead, and then where it is named.
///
/// The launcher may follow a wrapper such as `timeout 60`. One that belongs to no MPI, such as srun, gives none, which
/// leaves the choice to the loader and so to the user's modules.
pub fn prefixes(words: &[OsString]) -> Vec<PathBuf> {
    let is_launcher = |word: &&Path| {
        word.file_name().is_some_and(|name| LAUNCHERS.iter().any(|known| name.to_string_lossy().starts_with(known)))
    };
    let Some(word) = words.iter().map(Path::new).find(is_launcher) else { return Vec::new() };
    let program = if word.components().count() > 1 {
        path::absolute(word).ok()
    } else {
        env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .map(|folder| folder.join(word))
            .find(|file| file.is_file())
    };
    let both = program.iter().flat_map(|program| [program.canonicalize().ok(), path::absolute(program).ok()]);
    let mut prefixes: Vec<PathBuf> = both.filter_map(|program| Some(program?.parent()?.parent()?.to_owned())).collect();
    prefixes.dedup();
    prefixes
}

/// What a rank should try to load, in order.
///
/// Only a rank can tell the launcher's family, from its variables, and Debian keeps both families in one folder.
pub fn candidates(named: Option<&Path>, prefixes: &[PathBuf]) -> Vec<PathBuf> {
    if let Some(named) = named {
        return vec![named.to_owned()];
    }
    let names = match (env::var_os("OMPI_COMM_WORLD_SIZE"), env::var_os("MPI_LOCALNRANKS")) {
        (Some(_), None) => OPEN_MPI.to_vec(),
        (None, Some(_)) => MPICH.to_vec(),
        _ => [&["libmpi.so"], OPEN_MPI, MPICH].concat(),
    };
    // A library of the launcher's that fails to load is an error, not a reason to try another MPI's.
    installed(prefixes, &names).next().map_or_else(|| names.iter().map(PathBuf::from).collect(), |file| vec![file])
}

/// Every library that `mpirun` or the loader may lead to.
pub fn all() -> Vec<PathBuf> {
    let names = [OPEN_MPI, MPICH, &["libmpi_abi.so.1"]].concat();
    installed(&prefixes(&["mpirun".into()]), &names).chain(names.iter().map(PathBuf::from)).collect()
}

fn installed(prefixes: &[PathBuf], names: &[&str]) -> impl Iterator<Item = PathBuf> {
    let multiarch = format!("lib/{}-linux-gnu", env::consts::ARCH);
    let folders =
        prefixes.iter().flat_map(move |prefix| ["lib", "lib64", "lib/release", &multiarch].map(|lib| prefix.join(lib)));
    folders.flat_map(move |folder| names.iter().map(move |name| folder.join(name))).filter(|file| file.exists())
}
