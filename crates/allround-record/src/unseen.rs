//! The note that a folder gets in place of recordings when a job's MPI calls pass by the library.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

const FILE: &str = "mpi-unseen.txt";
const MOST_BYTES: u64 = 4096;

/// The first reason stays.
pub fn save(folder: &Path, reason: &str) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    File::create_new(folder.join(FILE))?.write_all(format!("{reason}\n").as_bytes())
}

pub fn load(folder: &Path) -> Option<String> {
    let (path, mut bytes) = (Some(folder.join(FILE)).filter(|path| path.is_file())?, Vec::new());
    File::open(path).ok()?.take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
    String::from_utf8_lossy(&bytes).lines().next().map(String::from)
}

pub fn remove(folder: &Path) {
    let _ = fs::remove_file(folder.join(FILE));
}
