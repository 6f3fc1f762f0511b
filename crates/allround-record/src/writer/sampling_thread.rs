//! The thread that samples the program's own code, while the recorded library is in use.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use allround_guest::lock;
use allround_guest::periods::until_next;
use allround_stack::{Access, Calls, Kind, Sample, Sampler, Thread};

use super::background::Wake;
use super::{Background, LiveFrame, Observation, Profiler, Recorder, Stop};
use crate::Sampling;

/// After so many calls within a pause it is worth asking the kernel how often the threads have switched.
const FLURRY: u64 = 192;

/// It serves one recorder.
#[derive(Default)]
pub struct SamplingThread {
    /// With the process that started it, since a forked child has no such thread.
    running: Mutex<Option<(u32, Background)>>,
    /// Threads that have made a call and are not yet sampled, with their numbers in the recording.
    newcomers: Mutex<Vec<(Thread, u32)>>,
    /// Kept while the thread is stopped, since the program may start the library again.
    profiler: Mutex<Option<Profiler<'static>>>,
}

impl SamplingThread {
    pub const fn new() -> Self {
        Self { running: Mutex::new(None), newcomers: Mutex::new(Vec::new()), profiler: Mutex::new(None) }
    }

    /// Has the calling thread sampled too.
    pub fn enlist(&self, recorder: &Recorder) {
        /// More than the sampler takes.
        const MOST_NEWCOMERS: usize = 64;
        if recorder.is_on() {
            let newcomer = (Thread::current(), recorder.thread());
            let mut newcomers = lock(&self.newcomers);
            if newcomers.len() < MOST_NEWCOMERS {
                newcomers.push(newcomer);
            }
        }
    }

    /// Samples the calling thread, and each that is enlisted later.
    pub fn start(&'static self, recorder: &'static Recorder) {
        if !recorder.is_on() || std::env::var_os("ALLROUND_SAMPLE").is_some_and(|value| value == "0") {
            return;
        }
        self.enlist(recorder);
        recorder.alarm.thread.get_or_init(|| self);
        let mut running = lock(&self.running);
        if running.is_none() {
            let thread = Background::start(c"allround-sample", move |stop| self.sample(recorder, stop));
            *running = thread.map(|thread| (std::process::id(), thread));
        }
    }

    pub fn stop(&self) {
        let running = lock(&self.running).take();
        if let Some((_, thread)) = running.filter(|(process, _)| *process == std::process::id()) {
            thread.stop();
        }
    }

    fn sample(&self, recorder: &'static Recorder, stop: &Stop) {
        let mut profiler = lock(&self.profiler).take().unwrap_or_else(|| recorder.profiler());
        let mut sampler = Sampler::new();
        let mut goes_on = true;
        while recorder.is_on() {
            let newcomers = std::mem::take(&mut *lock(&self.newcomers));
            newcomers.into_iter().for_each(|(thread, number)| sampler.watch(thread, number));

            let calls = |thread| Calls { count: recorder.events(), time: recorder.time_in_calls(thread) };
            let pause = sampler.drain(calls, |&Sample { thread, at, weight, kind, in_library: in_call, frames }| {
                let (blocked, stack) = (kind == Kind::Blocked, &LiveFrame::all(frames));
                let observation = Observation { thread, at, weight, blocked, in_call, stack };
                profiler.add(&observation);
                profiler.show(&observation);
            });
            profiler.set_sampling(if sampler.access() == Access::Denied {
                Sampling::Denied
            } else {
                Sampling::Granted
            });
            profiler.settle();
            // Samples that came during the last pause count too.
            if !goes_on {
                break;
            }
            goes_on = recorder.pause_sampling(&sampler, pause, stop);
        }
        *lock(&self.profiler) = Some(profiler);
    }
}

/// Wakes the sampling thread once the program has made a number of calls.
pub(super) struct Alarm {
    /// The count of events at which it rings.
    at: AtomicU64,
    thread: OnceLock<&'static SamplingThread>,
}

impl Default for Alarm {
    fn default() -> Self {
        Self { at: u64::MAX.into(), thread: OnceLock::new() }
    }
}

impl Alarm {
    #[inline(always)]
    pub fn ring_if_due(&self, events: u64) {
        if events >= self.at.load(Relaxed) {
            self.ring();
        }
    }

    #[cold]
    #[inline(never)]
    fn ring(&self) {
        self.at.store(u64::MAX, Relaxed);
        if let Some(sampling) = self.thread.get()
            && let Some((_, thread)) = &*lock(&sampling.running)
        {
            thread.interrupt();
        }
    }
}

impl Recorder {
    /// Sleeps until the next drain, or until a flurry of calls turns out to be a storm. Says whether sampling is to go on.
    fn pause_sampling(&self, sampler: &Sampler, period: Duration, stop: &Stop) -> bool {
        let mut flurry = if sampler.may_storm() { FLURRY } else { u64::MAX };
        let due = Instant::now() + until_next(period);
        loop {
            self.alarm.at.store(self.events().saturating_add(flurry), Relaxed);
            match stop.sleep(due.saturating_duration_since(Instant::now())) {
                Wake::Interrupted if !sampler.is_storming() => flurry = flurry.saturating_mul(4),
                wake => return wake != Wake::Stopping,
            }
        }
    }
}
