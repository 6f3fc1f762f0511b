//! Analysis of recordings, and one module for each output.

#![forbid(unsafe_code)]

mod text;

use std::path::Path;

pub use text::printable;

/// Where `allround run` keeps its own notes, within a recording's folder.
pub const NOTES_FOLDER: &str = ".run";

/// Whether any process has recorded in this folder.
pub fn holds_recording(folder: &Path) -> bool {
    std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .any(|entry| entry.path().extension().is_some_and(|end| end == "allround"))
}
