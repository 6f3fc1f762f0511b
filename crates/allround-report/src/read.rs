//! Sorts a folder's files into jobs. Only one file is in memory at a time, so each is read twice.

use std::collections::{HashMap, HashSet};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use allround_record::{Api, Liveness, Recording, files_in};

use crate::adapter::{Adapter, Analyst, AsRecorded};
use crate::analysis::Analysis;
use crate::nccl::Sources;
use crate::symbols::Places;
use crate::ucx;
use crate::{Exit, Report, unseen};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}", .0.display())]
    Folder(PathBuf, #[source] io::Error),
    #[error("{} holds no recording", .0.display())]
    Empty(PathBuf),
    #[error("{0}")]
    Unseen(String),
    #[error("no recording could be read: {}{}", .0[0], if .0.len() > 1 { ", and others" } else { "" })]
    Unreadable(Vec<String>),
}

/// Reads a folder, as often as wanted, and remembers the debug information that it has loaded.
pub struct Reader {
    folder: PathBuf,
    /// In nanoseconds from the start of each job.
    span: Option<Range<u64>>,
    pub(crate) places: Places,
    pub(crate) sources: Sources,
}

/// The files that claim the same job.
struct Claimants {
    analysis: Analysis,
    /// The start, rank and path of each.
    files: Vec<(u64, u32, PathBuf)>,
}

impl Reader {
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), span: None, places: Places::new(), sources: Sources::default() }
    }

    /// One that tells only of this part of each job.
    pub fn between(self, from: Option<Duration>, to: Option<Duration>) -> Self {
        let nanoseconds = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        Self { span: from.or(to).map(|_| from.map_or(0, nanoseconds)..to.map_or(u64::MAX, nanoseconds)), ..self }
    }

    pub fn read(&mut self) -> Result<Report, Error> {
        // A single file may be a log of Inspector.
        let files = if self.folder.is_file() { Ok(Vec::new()) } else { files_in(&self.folder) };
        let mut files = files.map_err(|error| Error::Folder(self.folder.clone(), error))?;
        let mut problems = Vec::new();
        self.sources = Sources::new(&self.folder, &mut files, &mut problems);
        let mut claims: HashMap<(Api, Option<u64>, u32), Claimants> = HashMap::new();
        let mut processes = ucx::Processes::default();
        for path in files {
            let Some(recording) = read_or_note(&self.sources, &path, &mut problems) else { continue };
            processes.note(&path, &recording);
            if recording.api == Api::Ucx {
                continue;
            }
            let claimants = claims.entry((recording.api, recording.job, recording.ranks));
            let claimants =
                claimants.or_insert_with(|| Claimants { analysis: Analysis::of(self.span.clone()), files: Vec::new() });
            claimants.files.push((recording.started_unix, recording.rank, path.clone()));
            let sites = self.places.of(&recording);
            claimants.analysis.first_pass(&path, recording, &sites);
        }

        let (exit, span, mut jobs) = (Exit::load(&self.folder), self.span.clone(), Vec::new());
        let mut analyst = Analyst { places: &mut self.places, problems: &mut problems, exit, span };
        for ((api, ..), Claimants { analysis, files }) in claims {
            let parts = split_repeats(files, analyst.problems);
            let mut whole = (parts.len() == 1 && parts[0].len() == analysis.files()).then_some(analysis);
            let adapter: &mut dyn Adapter = if api == Api::Nccl { &mut self.sources } else { &mut AsRecorded };
            jobs.extend(parts.iter().filter_map(|paths| analyst.job(adapter, paths, whole.take())));
        }
        // UCX keeps no journal, so it cannot tell of a part of the run.
        processes.add_to(&mut jobs, &mut Analyst { span: None, ..analyst });
        if jobs.is_empty() {
            return Err(if problems.is_empty() {
                unseen::unseen_mpi(&self.folder).map_or_else(|| Error::Empty(self.folder.clone()), Error::Unseen)
            } else {
                Error::Unreadable(problems)
            });
        }
        unseen::mark(&self.folder, &mut jobs, &mut problems);
        jobs.sort_by(|a, b| a.started_unix_seconds.total_cmp(&b.started_unix_seconds));
        jobs.iter_mut().zip(1..).for_each(|(job, number)| job.number = number);
        problems.extend(self.places.problems());
        Ok(Report { folder: self.folder.clone(), jobs, problems })
    }
}

fn read_or_note(sources: &Sources, path: &Path, problems: &mut Vec<String>) -> Option<Recording> {
    sources.read(path, 0).map_err(|error| problems.push(error.to_string())).ok()
}

/// Where the launcher does not tell jobs apart, a new one begins with the first rank that is seen again.
fn split_repeats(mut files: Vec<(u64, u32, PathBuf)>, problems: &mut Vec<String>) -> Vec<Vec<PathBuf>> {
    files.sort();
    files.dedup_by(|copy, original| {
        let same = (copy.0, copy.1) == (original.0, original.1);
        problems
            .extend(same.then(|| format!("{} repeats {}, and is left out", copy.2.display(), original.2.display())));
        same
    });
    let (mut jobs, mut job, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for (_, rank, path) in files {
        if !seen.insert(rank) {
            jobs.push(std::mem::take(&mut job));
            seen = HashSet::from([rank]);
        }
        job.push(path);
    }
    jobs.push(job);
    jobs
}

/// Whether any process has recorded in this folder.
pub fn holds_recording(folder: &Path) -> bool {
    files_in(folder).is_ok_and(|files| !files.is_empty())
}

/// Whether a live rank has been in one call for this long, or has only polled. It needs no analysis.
pub fn has_long_wait(folder: &Path, patience: Duration) -> bool {
    let files = files_in(folder).unwrap_or_default();
    let sources = Sources::of_files(&files);
    for path in files {
        let Some(rank) = sources.read_state(&path).ok().filter(|rank| rank.liveness != Liveness::Gone) else {
            continue;
        };
        let long = |from: u64, to: u64| Duration::from_nanos(to.saturating_sub(from)) >= patience;
        let polls = rank.polling.is_some_and(|polls| long(polls.since, polls.last));
        if polls || rank.in_progress.iter().any(|call| long(call.since, rank.elapsed)) {
            return true;
        }
    }
    false
}
