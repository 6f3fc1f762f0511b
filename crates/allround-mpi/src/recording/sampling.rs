//! The thread that samples the program's own code, from the start of MPI to its end.

use std::sync::Mutex;

use allround_record::{Background, Observation, Profiler, Recorder, Sampling, Stop};
use allround_stack::{Access, Kind, Sample, Sampler, Thread};

use super::sites::live;
use crate::process::recorder;
use allround_guest::lock;

/// With the process that started it, since a forked child has no such thread.
static RUNNING: Mutex<Option<(u32, Background)>> = Mutex::new(None);
/// Threads that have called MPI and are not yet sampled, with their numbers in the recording.
static NEWCOMERS: Mutex<Vec<(Thread, u32)>> = Mutex::new(Vec::new());
/// Kept while MPI is not running, since sessions may start it again.
static PROFILER: Mutex<Option<Profiler<'static>>> = Mutex::new(None);

pub fn enlist_this_thread() {
    /// More than the sampler takes.
    const MOST_NEWCOMERS: usize = 64;
    if let Some(recorder) = recorder().filter(|recorder| recorder.is_on()) {
        let newcomer = (Thread::current(), recorder.thread());
        let mut newcomers = lock(&NEWCOMERS);
        if newcomers.len() < MOST_NEWCOMERS {
            newcomers.push(newcomer);
        }
    }
}

/// Samples this thread, and each that calls MPI later.
pub fn start_sampling() {
    let is_wanted = std::env::var_os("ALLROUND_SAMPLE").is_none_or(|value| value != "0");
    let Some(recorder) = recorder().filter(|recorder| is_wanted && recorder.is_on()) else { return };
    enlist_this_thread();
    let mut running = lock(&RUNNING);
    if running.is_none() {
        let thread = Background::start(c"allround-sample", move |stop| sample(recorder, stop));
        *running = thread.map(|thread| (std::process::id(), thread));
    }
}

pub fn stop_sampling() {
    let running = lock(&RUNNING).take();
    if let Some((_, thread)) = running.filter(|(process, _)| *process == std::process::id()) {
        thread.stop();
    }
}

fn sample(recorder: &'static Recorder, stop: &Stop) {
    let mut profiler = lock(&PROFILER).take().unwrap_or_else(|| recorder.profiler());
    let mut sampler = Sampler::new();
    let mut goes_on = true;
    while recorder.is_on() {
        let newcomers = std::mem::take(&mut *lock(&NEWCOMERS));
        newcomers.into_iter().for_each(|(thread, number)| sampler.watch(thread, number));
        profiler.set_sampling(if sampler.access() == Access::Granted { Sampling::Granted } else { Sampling::Denied });

        let pause = sampler.drain(|&Sample { thread, at, weight, kind, in_library: in_call, frames }| {
            let (blocked, stack) = (kind == Kind::Blocked, &live(frames));
            let observation = Observation { thread, at, weight, blocked, in_call, stack };
            profiler.add(&observation);
            profiler.show(&observation);
        });
        profiler.settle();
        // Samples that came during the last pause count too.
        if !goes_on {
            break;
        }
        goes_on = stop.pause(pause);
    }
    *lock(&PROFILER) = Some(profiler);
}
