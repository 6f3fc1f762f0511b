//! The process's recording, from its first worker on.

use std::path::Path;
use std::sync::{Mutex, OnceLock};

use allround_record::{Api, Ending, Launch, Options, Recorder, WideTags};

use crate::host::Host;
use crate::lookout;
use crate::parties::Parties;
use allround_guest::lock;
use allround_guest::warn;

pub struct Process {
    pub recorder: &'static Recorder,
    pub tags: WideTags<'static>,
    pub parties: Parties,
    workers: Mutex<usize>,
}

static PROCESS: OnceLock<Option<Process>> = OnceLock::new();

/// `None` when nothing is being recorded. That is so in a forked child, where another thread may have left a lock held.
#[inline]
pub fn process() -> Option<&'static Process> {
    PROCESS.get()?.as_ref().filter(|process| process.recorder.is_on())
}

/// Starts recording, unless that has been tried.
pub fn begin(host: &Host) -> Option<&'static Process> {
    PROCESS.get_or_init(|| Process::new(host, &allround_guest::output_folder()?));
    process().filter(|_| host.is_recorded)
}

impl Process {
    fn new(host: &Host, folder: &Path) -> Option<Self> {
        let [major, minor, release] = host.version;
        let library = format!("UCX {major}.{minor}.{release}");
        if !host.is_recorded {
            warn(format_args!("{library} is too old to be recorded"));
            return None;
        }
        // Without a launcher the report numbers the processes.
        let launch =
            if std::env::var_os("TORCHELASTIC_RUN_ID").is_some() { Launch::of_gpu_job() } else { Launch::detect() };
        let (job, rank, ranks) = match launch {
            Launch { job, rank: Some(rank), ranks: Some(ranks @ 2..), .. } if rank < ranks => (job, rank, ranks),
            _ => (None, 0, 1),
        };
        let trace = Options::trace_from_environment();
        let options = Options { api: Api::Ucx, job, rank, ranks, library: &library, concurrent: true, trace };
        let report = |error: &_| warn(format_args!("UCX is not recorded: {}: {error}", folder.display()));
        let recorder: &Recorder = Box::leak(Box::new(Recorder::create(folder, &options).inspect_err(report).ok()?));
        // SAFETY: a preloaded library stays until the process ends.
        unsafe { libc::atexit(at_exit) };
        Some(Self { recorder, tags: recorder.wide_tags(), parties: Parties::default(), workers: Mutex::new(0) })
    }

    /// The process is at work for as long as it has a worker, and only then has threads of ours.
    pub fn count_workers(&self, change: isize) {
        let mut workers = lock(&self.workers);
        *workers = workers.saturating_add_signed(change);
        if *workers == 0 {
            lookout::stop();
        }
        self.recorder.end(if *workers == 0 { Ending::Finalized } else { Ending::Unfinished });
    }
}

/// UCX does not oblige a program to clean up.
extern "C" fn at_exit() {
    if let Some(process) = process()
        && process.workers.try_lock().is_ok_and(|workers| *workers > 0)
    {
        process.recorder.end(Ending::Finalized);
    }
}
