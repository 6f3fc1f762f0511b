//! Makes the recordings of NCCL look like any others to the analysis, and adds up what only they have.

mod adapt;
mod arrivals;
mod logs;
mod roster;
mod totals;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use allround_record::{Api, ReadError, Recording};

pub(crate) use self::adapt::queued;
use self::roster::Roster;
pub(crate) use self::totals::Totals;
pub use self::totals::{AlgorithmUse, ChannelUse, NcclUse};

/// What it takes, beyond its own file, to read a rank of a folder.
#[derive(Default)]
pub(crate) struct Sources {
    roster: Roster,
    /// The ranks of Inspector's logs, under names that no file has.
    imported: BTreeMap<PathBuf, Recording>,
}

impl Sources {
    /// If there are no files, it adds the names of the ranks that Inspector's logs in the folder tell of.
    pub fn new(folder: &Path, files: &mut Vec<PathBuf>, problems: &mut Vec<String>) -> Self {
        let imported = if files.is_empty() { logs::read(folder, problems) } else { BTreeMap::new() };
        let sources = Self::with(files, imported);
        files.extend(sources.imported.keys().cloned());
        sources
    }

    pub fn of_files(files: &[PathBuf]) -> Self {
        Self::with(files, BTreeMap::new())
    }

    fn with(files: &[PathBuf], imported: BTreeMap<PathBuf, Recording>) -> Self {
        let mut roster = Roster::default();
        for path in files.iter().filter(|path| Recording::api_of(path) == Some(Api::Nccl)) {
            // Whoever reads it again reports what is wrong with it.
            if let Ok(recording) = Recording::read_with_events(path, 0) {
                roster.learn(path, &recording);
            }
        }
        imported.iter().for_each(|(name, recording)| roster.learn(name, recording));
        roster.settle();
        Self { roster, imported }
    }

    /// As [`Recording::read_with_events`], with world ranks for peers, and with NCCL's operations as calls.
    pub fn read(&self, path: &Path, events: usize) -> Result<Recording, ReadError> {
        self.adapted(path, || Recording::read_with_events(path, events))
    }

    /// The same for [`Recording::read_state`].
    pub fn read_state(&self, path: &Path) -> Result<Recording, ReadError> {
        self.adapted(path, || Recording::read_state(path))
    }

    fn adapted(
        &self,
        path: &Path,
        read: impl FnOnce() -> Result<Recording, ReadError>,
    ) -> Result<Recording, ReadError> {
        let mut recording = self.imported.get(path).cloned().map_or_else(read, Ok)?;
        if recording.nccl.is_some() {
            adapt::adapt(path, &mut recording, &self.roster);
        }
        Ok(recording)
    }
}

impl crate::adapter::Adapter for Sources {
    fn read(&mut self, path: &Path) -> Result<Recording, ReadError> {
        Sources::read(self, path, 0)
    }
}
