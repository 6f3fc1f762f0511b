//! How the command under `allround run` ended, which no rank's file can tell.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::{fmt, fs, io};

use serde::{Deserialize, Serialize};

/// Where `allround run` keeps its own notes, within a recording's folder.
pub const NOTES_FOLDER: &str = ".run";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    /// Set when the command was one rank's program, and not a launcher.
    pub rank: Option<u32>,
    pub status: Option<i32>,
    pub signal: Option<i32>,
}

impl Exit {
    pub fn new(rank: Option<u32>, status: ExitStatus) -> Self {
        Self { rank, status: status.code(), signal: status.signal() }
    }

    pub fn save(&self, folder: &Path) -> io::Result<()> {
        fs::write(Self::path(folder), serde_json::to_vec(self)?)
    }

    pub(crate) fn load(folder: &Path) -> Option<Self> {
        let path = Self::path(folder);
        fs::metadata(&path).ok().filter(|file| file.is_file() && file.len() < 4096)?;
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }

    pub(crate) fn succeeded(&self) -> bool {
        self.status == Some(0)
    }

    fn path(folder: &Path) -> PathBuf {
        folder.join(NOTES_FOLDER).join("exit")
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rank {
            Some(rank) => write!(f, "rank {rank} ")?,
            None => write!(f, "the command ")?,
        }
        match (self.status, self.signal) {
            (Some(status), _) => write!(f, "exited with status {status}"),
            // The status prints as "signal: 9 (SIGKILL)".
            (None, Some(signal)) => {
                write!(f, "was killed by {}", ExitStatus::from_raw(signal & 0x7f).to_string().replace(':', ""))
            }
            (None, None) => write!(f, "ended"),
        }
    }
}
