//! How the files of MPI, UCX, NCCL and PyTorch become a job: each API has an [`Adapter`], and all go through one analysis.

use std::ops::Range;
use std::path::{Path, PathBuf};

use allround_record::{ReadError, Recording};

use crate::analysis::{Analysis, name_functions};
use crate::symbols::Places;
use crate::ucx::Tags;
use crate::{Exit, Job};

pub(crate) trait Adapter {
    /// Reads a rank, in the terms that the analysis knows: calls, world ranks for peers, and one list of tags.
    fn read(&mut self, path: &Path) -> Result<Recording, ReadError>;

    /// The second pass is for those.
    fn has_collectives(&self) -> bool {
        true
    }

    fn tags(&self) -> Tags<'_> {
        Tags::default()
    }

    /// Adds what only this API has.
    fn complete(&mut self, _job: &mut Job) {}
}

/// For MPI and PyTorch, whose recordings are in those terms already.
pub(crate) struct AsRecorded;

impl Adapter for AsRecorded {
    fn read(&mut self, path: &Path) -> Result<Recording, ReadError> {
        Recording::read_with_events(path, 0)
    }
}

/// What the analyses of a folder share.
pub(crate) struct Analyst<'a> {
    pub places: &'a mut Places,
    pub problems: &'a mut Vec<String>,
    pub exit: Option<Exit>,
    pub span: Option<Range<u64>>,
}

impl Analyst<'_> {
    /// `begun` is an analysis that has had its first pass over just these files. Only one is in memory at a time.
    pub fn job(&mut self, adapter: &mut dyn Adapter, paths: &[PathBuf], begun: Option<Analysis>) -> Option<Job> {
        let has_collectives = adapter.has_collectives();
        let mut read = |path| adapter.read(path).map_err(|error| self.problems.push(error.to_string())).ok();
        let mut analysis = begun.unwrap_or_else(|| {
            let mut analysis = Analysis::of(self.span.clone());
            for (path, recording) in paths.iter().filter_map(|path| Some((path, read(path)?))) {
                let sites = self.places.of(&recording);
                analysis.first_pass(path, recording, &sites);
            }
            analysis
        });
        analysis.end_first_pass();
        let again = if has_collectives && analysis.needs_second_pass() { paths } else { &[] };
        for recording in again.iter().filter_map(|path| read(path)) {
            analysis.second_pass(&recording, &self.places.of(&recording));
        }
        let mut job = (analysis.files() > 0).then(|| analysis.finish(self.places, self.exit, adapter.tags()))?;
        name_functions(&mut job, self.places, |rank| Recording::read_state(&rank.file).ok());
        adapter.complete(&mut job);
        Some(job)
    }
}
