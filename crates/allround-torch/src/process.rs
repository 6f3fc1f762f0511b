//! This rank's recording, which all its groups share.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use allround_guest::{lock, output_folder, warn};
use allround_record::{Api, Ending, Launch, Options, Recorder, SamplingThread};
use rustc_hash::{FxBuildHasher, FxHashSet};

pub struct Process {
    /// Its PID, its rank and the size of its world. When one changes, another recording begins.
    identity: [u32; 3],
    pub recorder: Recorder,
    pub sampling: SamplingThread,
    open_groups: AtomicUsize,
}

impl Process {
    /// For a new group, which has taken so long to start. `None` if nothing is recorded.
    pub fn open(rank: u32, ranks: u32, job: Option<u64>, library: &str, startup: Duration) -> Option<&'static Self> {
        static CURRENT: Mutex<Option<&'static Process>> = Mutex::new(None);
        let (mut current, identity) = (lock(&CURRENT), [std::process::id(), rank, ranks]);
        if current.is_none_or(|process| process.identity != identity) {
            let folder = output_folder()?;
            let (job, trace) =
                (job.or(Launch::of_gpu_job().confirmed(rank, ranks).job), Options::trace_from_environment());
            let options = Options { api: Api::Torch, job, rank, ranks, library, concurrent: true, trace };
            let complain = |error: &_| warn(format_args!("rank {rank} is not recorded: {}: {error}", folder.display()));
            let recorder = Recorder::create(&folder, &options).inspect_err(complain).ok()?;
            let (sampling, open_groups) = Default::default();
            *current = Some(Box::leak(Box::new(Self { identity, recorder, sampling, open_groups })));
        }
        let process = (*current)?;
        if process.open_groups.fetch_add(1, Relaxed) == 0 {
            process.recorder.end(Ending::Unfinished);
            process.sampling.start(&process.recorder);
            process.recorder.started(startup);
        }
        Some(process)
    }

    /// The rank has finished once its last group has closed.
    pub fn close(&self) {
        if self.open_groups.fetch_sub(1, Relaxed) == 1 {
            self.sampling.stop();
            self.recorder.end(Ending::Finalized);
            let _ = self.recorder.flush();
        }
    }
}

/// The recorder keeps the name of an algorithm or a reason for ever. There are few.
pub fn intern(text: &str) -> &'static str {
    static TEXTS: Mutex<FxHashSet<&'static str>> = Mutex::new(FxHashSet::with_hasher(FxBuildHasher));
    let mut texts = lock(&TEXTS);
    texts.get(text).copied().unwrap_or_else(|| {
        let kept = &*Box::leak(Box::from(text));
        texts.insert(kept);
        kept
    })
}
