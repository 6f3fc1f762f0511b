//! The process's settings and its recordings: one for each rank, which is one for each GPU that it drives.

use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use allround_record::Options;
use allround_record::nccl::{CommunicatorRef, Recorder};

use crate::abi::Logger;
use crate::host::{self, Gpu, Library};
use crate::{contained, inspector, keeper};
use allround_guest::lock;
use allround_guest::warn;

pub const MOST_RECORDINGS: usize = 32;

pub struct Process {
    pid: u32,
    folder: PathBuf,
    trace: Option<u32>,
    pub library: Library,
    pub inspector: Option<inspector::Settings>,
}

pub struct GpuRecording {
    pub recorder: Recorder,
    pub gpu: Option<Gpu>,
}

static PROCESS: OnceLock<Option<Process>> = OnceLock::new();
static RECORDINGS: [OnceLock<GpuRecording>; MOST_RECORDINGS] = [const { OnceLock::new() }; _];
/// The recording and id of each communicator that has not been freed.
static LIVE: Mutex<Vec<(u8, u64)>> = Mutex::new(Vec::new());
static RULES: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
pub fn recording(index: u8) -> Option<&'static GpuRecording> {
    RECORDINGS.get(usize::from(index))?.get()
}

pub fn recordings() -> impl Iterator<Item = &'static GpuRecording> {
    RECORDINGS.iter().map_while(OnceLock::get)
}

/// `None` if nothing is to be recorded, as in a forked child, where the locks may be held by threads that are gone.
pub fn current() -> Option<&'static Process> {
    PROCESS.get()?.as_ref().filter(|process| process.pid == std::process::id())
}

pub fn start(logger: Logger) -> Option<&'static Process> {
    PROCESS.get_or_init(|| {
        let library = host::library(logger);
        let inspector = inspector::Settings::from_environment(&library);
        let output = allround_guest::output_folder();
        let Some(folder) = output.or_else(|| Some(inspector.as_ref()?.folder.clone())) else {
            warn("the NCCL plugin records nothing, since neither ALLROUND_OUTPUT nor NCCL_INSPECTOR_ENABLE=1 is set");
            return None;
        };
        // SAFETY: the library is never unloaded, so the handler is there at exit.
        unsafe { libc::atexit(at_exit) };
        let trace = Options::trace_from_environment().max(inspector.as_ref().map(|settings| settings.log));
        Some(Process { pid: std::process::id(), folder, trace, library, inspector })
    });
    current()
}

/// Many programs exit without destroying their communicators.
extern "C" fn at_exit() {
    contained(|| {
        if current().is_some() {
            recordings().for_each(|recording| _ = recording.recorder.guard(|| recording.recorder.end()));
            keeper::flush();
        }
    });
}

pub fn set_rules(hash: u64) {
    RULES.store(hash, Relaxed);
    recordings().for_each(|recording| _ = recording.recorder.guard(|| recording.recorder.set_rules(hash)));
}

impl Process {
    /// Describes a new communicator in the recording of its GPU.
    pub fn join(&'static self, id: u64, name: &str, [rank, ranks, nodes]: [u32; 3]) -> Option<(u8, CommunicatorRef)> {
        let (gpu, mut live) = (host::gpu(), lock(&LIVE));
        // No recording is two ranks of one communicator, even if they share a GPU.
        let fits = |index: &u8| {
            let is_here =
                |recording: &GpuRecording| recording.gpu.zip(gpu).is_none_or(|(its, ours)| its.ordinal == ours.ordinal);
            recording(*index).is_none_or(|recording| is_here(recording) && !live.contains(&(*index, id)))
        };
        let Some(index) = (0..MOST_RECORDINGS as u8).find(fits) else {
            warn(format_args!(
                "rank {rank} of an NCCL communicator is not recorded: the process has {MOST_RECORDINGS} already"
            ));
            return None;
        };
        let recorder = &recording(index).or_else(|| self.add_recording(index, gpu))?.recorder;
        let communicator = recorder.guard(|| recorder.communicator(id, name, rank, ranks, nodes))?;
        live.push((index, id));
        keeper::start(self);
        Some((index, communicator))
    }

    fn add_recording(&'static self, index: u8, gpu: Option<Gpu>) -> Option<&'static GpuRecording> {
        static HAS_FAILED: OnceLock<()> = OnceLock::new();
        match Recorder::create(&self.folder, &self.library.title, gpu.map(|gpu| gpu.ordinal), self.trace) {
            Ok(recorder) => {
                recorder.set_rules(RULES.load(Relaxed));
                Some(RECORDINGS[usize::from(index)].get_or_init(|| GpuRecording { recorder, gpu }))
            }
            Err(error) => {
                HAS_FAILED
                    .get_or_init(|| warn(format_args!("NCCL is not recorded: {}: {error}", self.folder.display())));
                None
            }
        }
    }

    /// Whether kernel events on the recording's newest communicator, which lies within one node, could crash NCCL. There it
    /// needs a proxy only for them, and it does not check that it got one.
    pub fn is_too_tight_for_kernel_events(&self, index: u8, ranks: u32) -> bool {
        let communicators = lock(&LIVE).iter().filter(|(other, _)| *other == index).count();
        let has_gpu = recording(index).is_some_and(|recording| recording.gpu.is_some());
        self.library.times_by_proxy() && has_gpu && host::lacks_room_for_proxies(ranks, communicators)
    }

    pub fn leave(&self, index: u8, communicator: CommunicatorRef) {
        let mut live = lock(&LIVE);
        live.retain(|known| *known != (index, communicator.id()));
        if let Some(GpuRecording { recorder, .. }) = recording(index) {
            recorder.guard(|| {
                recorder.free(communicator);
                // The process may leave by `_exit`, as the workers of Python's multiprocessing do.
                if live.iter().all(|(other, _)| *other != index) {
                    recorder.end();
                }
            });
        }
        if live.is_empty() {
            keeper::stop();
        }
    }
}
