//! Samples of where the program's threads are, which another thread collects.
//!
//! The kernel samples a thread while it runs. It cannot see a sleeping thread or Python's frames, so each drain also
//! looks at every thread, and takes what it finds to stand for the time since the last look.

mod perf;
mod ration;
mod thread;

use std::ops::Range;
use std::time::{Duration, Instant};

use perf::Event;
pub use ration::Calls;
use ration::{Pause, Ration};
pub use thread::Thread;

use crate::memory::{Copied, Memory};
use crate::python::{self, Interpreter};
use crate::unwind::{Registers, Unwinder};
use crate::{Frame, fork};
use allround_guest::loaded;
use allround_guest::periods::BASE_PERIOD;

const MOST_THREADS: usize = 8;
const MOST_FRAMES: usize = 32;
/// Leaves room for the frames of an MPI library beneath a call.
const MOST_STEPS: usize = 96;

/// Only a thread with a core of its own is sampled more rarely. Drains get no rarer either, since the ring of a recording's
/// recent gaps must outlast a pause.
const LONGEST_COMMON_PERIOD: Duration = BASE_PERIOD.saturating_mul(4);

/// So many switches within a pause are a *storm*, as when ranks on shared cores make small calls.
const STORM: u64 = 64;

/// Whether the kernel samples running threads for us.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Access {
    #[default]
    Untried,
    Granted,
    Denied,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// On a core. Where `perf_event_paranoid` is 2, time in the kernel gives no samples.
    Running,
    /// Asleep in the kernel at the time of the drain.
    Blocked,
    /// Not asleep at the time of the drain, and only its Python frames are known.
    Interpreted,
}

#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    /// The number given to [`Sampler::watch`].
    pub thread: u32,
    pub at: Instant,
    /// The time that it stands for.
    pub weight: Duration,
    pub kind: Kind,
    /// Whether it was seen to be within a call of the library that holds this crate. The frames then begin outside.
    pub in_library: bool,
    pub frames: &'a [Frame],
}

#[derive(Default)]
pub struct Sampler {
    threads: Vec<Watched>,
    access: Access,
    started: Option<Instant>,
    reader: Reader,
}

struct Watched {
    thread: Thread,
    number: u32,
    event: Option<Event>,
    access: Access,
    /// Whether it has yet to run for long enough to show how often it switches. None begins with an event.
    is_newcomer: bool,
    /// What its ration does not know yet.
    unrationed: Pause,
    ration: Ration,
    switches: u64,
    calls: Option<Calls>,
    /// Whether it leaves its core, but so seldom that it has an event in every pause.
    may_storm: bool,
    /// When it came to be watched, with its CPU time then. `None` once it is known to have no core of its own.
    own_core_since: Option<(Instant, Duration)>,
    looked: Instant,
    cpu_time: Duration,
    /// The Python frames at the last look, and the native function that they had called.
    python_call: (Vec<Frame>, Option<usize>),
    /// For how many looks those have been the same.
    unchanged: u32,
}

/// A sample before its Python frames are added.
struct Native {
    at: Instant,
    stack: Stack,
}

#[derive(Default)]
struct Stack {
    frames: Vec<Frame>,
    in_library: bool,
}

impl Sampler {
    pub fn new() -> Self {
        Self::default()
    }

    /// The kernel samples the thread from the first drain by which it has run for a millisecond or two.
    pub fn watch(&mut self, thread: Thread, number: u32) {
        self.threads.retain(|watched| watched.thread.cpu_time().is_some());
        if self.threads.len() == MOST_THREADS || self.threads.iter().any(|watched| watched.thread.id == thread.id) {
            return;
        }
        self.started.get_or_insert_with(Instant::now);
        let Some(cpu_time) = thread.cpu_time() else { return };
        if self.access == Access::Untried && Event::is_denied() {
            self.access = Access::Denied;
        }
        let python_call = Default::default();
        self.threads.push(Watched {
            thread,
            number,
            event: None,
            access: if self.access == Access::Denied { Access::Denied } else { Access::Untried },
            is_newcomer: true,
            unrationed: Pause::default(),
            ration: Ration::default(),
            switches: thread.switches().unwrap_or(0),
            calls: None,
            may_storm: false,
            own_core_since: Some((Instant::now(), cpu_time)),
            looked: Instant::now(),
            cpu_time,
            python_call,
            unchanged: 0,
        });
    }

    pub fn access(&self) -> Access {
        self.access
    }

    /// Gives the samples since the last drain, and returns how soon the next is due. `calls_of` gives all the calls so
    /// far of the thread with a number. Forks wait until it returns.
    pub fn drain(&mut self, calls_of: impl Fn(u32) -> Calls, mut visit: impl FnMut(&Sample)) -> Duration {
        let age = self.started.map(|started| started.elapsed());
        let has_python = self.threads.iter().any(|watched| watched.thread.python_state.is_some());
        let (period, pause) = period_and_pause(age.unwrap_or_default(), has_python);
        let Some(_hold) = fork::hold() else { return period };
        self.reader.unwinder.forget_unloaded();
        self.threads.retain_mut(|watched| {
            watched.drain(&mut self.reader, (period, pause), calls_of(watched.number), &mut visit)
        });
        if self.access == Access::Untried {
            let tried = self.threads.iter().map(|watched| watched.access).find(|access| *access != Access::Untried);
            self.access = tried.unwrap_or_default();
        }
        let is_early = age.is_some_and(|age| age < pause);
        if is_early && self.threads.iter().any(|watched| watched.is_newcomer) { period } else { pause }
    }

    /// Whether a storm could begin while a thread has an event.
    pub fn may_storm(&self) -> bool {
        self.threads.iter().any(|watched| watched.may_storm)
    }

    /// Whether one has begun since the last drain. The next should then come at once, to take the event away.
    pub fn is_storming(&self) -> bool {
        let mut exposed = self.threads.iter().filter(|watched| watched.may_storm);
        exposed.any(|it| it.thread.switches().is_some_and(|all| all >= it.switches + STORM))
    }
}

/// The time from one of the kernel's samples to the next, and from one drain to the next.
///
/// A short run needs its samples sooner, and a long one should pay less for them: each stops its rank for up to 20 us in a
/// virtual machine, and with it all the ranks that wait for that one.
fn period_and_pause(age: Duration, has_python: bool) -> (Duration, Duration) {
    let doublings = [2, 8, 32, 128].into_iter().filter(|seconds| age.as_secs() >= *seconds).count();
    let period = BASE_PERIOD * (1 << doublings);
    let for_drains = period.min(LONGEST_COMMON_PERIOD);
    // Python is sampled only by the drains, each of which needs native samples to join. The ring holds twice eight.
    if has_python { (for_drains, 3 * for_drains) } else { (period, 8 * for_drains) }
}

impl Watched {
    /// Returns whether the thread still lives.
    fn drain(
        &mut self,
        reader: &mut Reader,
        (period, pause): (Duration, Duration),
        calls: Calls,
        visit: &mut impl FnMut(&Sample),
    ) -> bool {
        let period = self.own_period(period);
        let (running, weight) = self.running(reader, period);
        let (now, cpu_time) = (Instant::now(), self.thread.cpu_time());
        let elapsed = now - std::mem::replace(&mut self.looked, now);
        let busy = cpu_time.map(|cpu_time| cpu_time.saturating_sub(std::mem::replace(&mut self.cpu_time, cpu_time)));
        // A thread that has hardly left its core is not worth a look at /proc.
        let shared = busy.filter(|busy| *busy < elapsed * 49 / 50);
        let registers = shared.and_then(|_| self.thread.blocked_at());
        self.unrationed.length += elapsed;
        self.unrationed.cpu_time += busy.unwrap_or_default();
        let before = self.calls.replace(calls).unwrap_or(calls);
        self.unrationed.calls.count += calls.count.saturating_sub(before.count);
        self.unrationed.calls.time += calls.time.saturating_sub(before.time);
        self.is_newcomer &= self.unrationed.cpu_time < period / 2;
        let weight = if self.is_newcomer { weight } else { weight * self.ration_event(shared.is_some(), period) };
        let blocked = registers.map(|registers| reader.stack(registers, Copied::default()));
        let lines = reader.python_frames(&self.thread);
        // If it has run meanwhile, the stack was read as it changed.
        let blocked = blocked.filter(|_| self.thread.cpu_time() == cpu_time);

        let is_by_look = !lines.is_empty() && !self.stays_in_native_call(&lines, &running);
        let mut give = |at, weight, kind, Stack { mut frames, in_library }| {
            if !lines.is_empty() {
                frames.truncate(before_interpreter(&frames));
                frames.truncate(MOST_FRAMES / 2);
                frames.extend_from_slice(&lines);
            }
            frames.truncate(MOST_FRAMES);
            if !frames.is_empty() {
                visit(&Sample { thread: self.number, at, weight, kind, in_library, frames: &frames });
            }
        };
        if !is_by_look {
            running.into_iter().for_each(|Native { at, stack }| give(at, weight, Kind::Running, stack));
        }
        // After the whole process was stopped, one look must not stand for all that time.
        let elapsed = elapsed.min(pause * 8);
        match blocked {
            Some(stack) => give(now, elapsed, Kind::Blocked, stack),
            None if is_by_look => give(now, elapsed, Kind::Interpreted, Stack::default()),
            None => {}
        }
        cpu_time.is_some()
    }

    /// Periods count CPU time. A long one would leave a thread that gets little without a fresh sample, and one whose event
    /// lasts for a pause without any. The answer changes only once, since a new event begins its period anew.
    fn own_period(&mut self, wanted: Duration) -> Duration {
        let has_own_core = |(since, cpu_time): &(Instant, Duration)| {
            self.ration.is_calm() && self.cpu_time.saturating_sub(*cpu_time) >= (self.looked - *since) * 3 / 4
        };
        if wanted > LONGEST_COMMON_PERIOD {
            self.own_core_since = self.own_core_since.filter(has_own_core);
        }
        if self.own_core_since.is_some() { wanted } else { wanted.min(LONGEST_COMMON_PERIOD) }
    }

    /// Gives or takes the event for the next pause. Returns how many pauses the samples of the last one stand for.
    fn ration_event(&mut self, has_left_core: bool, period: Duration) -> u32 {
        let switches = (has_left_core && self.access != Access::Denied).then(|| self.thread.switches()).flatten();
        let switches = switches.map_or(0, |all| all.saturating_sub(std::mem::replace(&mut self.switches, all)));
        let pause = Pause { switches, ..std::mem::take(&mut self.unrationed) };
        let stands_for = self.ration.note(pause, self.event.is_some(), period);
        if !self.ration.grants_event() {
            self.event = None;
        } else if self.event.is_none() && self.access != Access::Denied {
            self.event = Event::open(self.thread.id, period).ok();
            if self.access == Access::Untried {
                self.access = if self.event.is_some() { Access::Granted } else { Access::Denied };
            }
        }
        self.may_storm = has_left_core && self.ration.is_calm() && self.event.is_some();
        stands_for
    }

    /// The kernel's samples, and the weight of each. Later ones will come at `period`.
    fn running(&mut self, reader: &mut Reader, period: Duration) -> (Vec<Native>, Duration) {
        let Some(event) = &mut self.event else { return Default::default() };
        let successor = (event.period != period).then(|| Event::open(self.thread.id, period).ok()).flatten();
        let (now, clock) = (Instant::now(), thread::kernel_time());
        let mut samples = Vec::new();
        event.drain(|time, registers, memory| {
            let at = now.checked_sub(clock.saturating_sub(time)).unwrap_or(now);
            samples.push(Native { at, stack: reader.stack(registers, memory) });
        });
        let weight = event.period;
        if let Some(successor) = successor {
            *event = successor;
        }
        (samples, weight)
    }

    /// Whether the kernel's samples can be joined to Python frames that were read later, because the thread has long
    /// been in one call from Python to native code.
    fn stays_in_native_call(&mut self, lines: &[Frame], running: &[Native]) -> bool {
        const LOOKS: u32 = 4;
        let mut entries =
            running.iter().map(|Native { stack, .. }| match stack.frames[..before_interpreter(&stack.frames)].last() {
                Some(Frame::Code { function, .. }) => Some(*function),
                _ => None,
            });
        let entry = entries.next().flatten().filter(|first| entries.all(|entry| entry == Some(*first)));
        if entry.is_some() && entry == self.python_call.1 && lines == self.python_call.0 {
            self.unchanged = self.unchanged.saturating_add(1);
        } else {
            self.python_call = (lines.to_vec(), entry);
            self.unchanged = 0;
        }
        self.unchanged >= LOOKS
    }
}

/// How many frames come before the first of the Python interpreter.
fn before_interpreter(frames: &[Frame]) -> usize {
    let Some(python) = Interpreter::get() else { return frames.len() };
    let is_outside = |frame: &&Frame| !matches!(frame, Frame::Code { address, .. } if python.has_code_at(*address));
    frames.iter().take_while(is_outside).count()
}

/// Turns registers and memory into frames.
#[derive(Default)]
struct Reader {
    unwinder: Unwinder,
    lines: python::Lines,
    library: Option<Range<usize>>,
}

impl Reader {
    fn stack(&mut self, registers: Registers, memory: impl Memory) -> Stack {
        let library = self.library.get_or_insert_with(own_library);
        let mut stack = Stack::default();
        for step in self.unwinder.walk(registers, memory).take(MOST_STEPS) {
            if library.contains(&step.address) {
                stack.frames.clear();
                stack.in_library = true;
            } else {
                stack.frames.push(step.frame());
            }
        }
        stack
    }

    fn python_frames(&mut self, thread: &Thread) -> Vec<Frame> {
        let Some(python) = thread.python_state.and_then(|_| Interpreter::get()) else { return Vec::new() };
        python.frames(thread.python_state, &mut Copied::default(), &mut self.lines)
    }
}

/// Empty if this crate is linked into the program itself.
fn own_library() -> Range<usize> {
    let span = loaded::span_of(own_library as *const () as usize);
    // SAFETY: it takes no pointer.
    let program = unsafe { libc::getauxval(libc::AT_PHDR) } as usize;
    if span.contains(&program) { 0..0 } else { span }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_get_rarer_in_a_long_run_and_each_drain_still_finds_some_that_fit_the_ring() {
        let at = |seconds, has_python| period_and_pause(Duration::from_secs(seconds), has_python);
        let periods = [0, 1, 2, 8, 31, 32, 128, 86_400].map(|seconds| at(seconds, false).0);
        assert_eq!(periods, [1, 1, 2, 4, 4, 8, 16, 16].map(|times| BASE_PERIOD * times));
        for (period, pause) in (0..200).flat_map(|seconds| [at(seconds, false), at(seconds, true)]) {
            assert!((2 * period..=8 * period).contains(&pause) && pause < Duration::from_millis(100));
        }
    }

    #[test]
    fn only_a_thread_that_has_always_had_its_core_gets_the_long_periods() {
        let long = 4 * LONGEST_COMMON_PERIOD;
        let periods = |pauses: &[(u64, u64)]| {
            let mut sampler = Sampler::new();
            sampler.watch(Thread::current(), 0);
            let watched = &mut sampler.threads[0];
            let pass = |&(busy, switches): &(u64, u64)| {
                let (length, cpu_time) = (Duration::from_secs(10), Duration::from_secs(busy));
                (watched.looked, watched.cpu_time) = (watched.looked + length, watched.cpu_time + cpu_time);
                watched.ration.note(Pause { length, cpu_time, switches, ..Pause::default() }, true, long);
                assert_eq!(watched.own_period(BASE_PERIOD), BASE_PERIOD);
                watched.own_period(long) == long
            };
            pauses.iter().map(pass).collect::<Vec<_>>()
        };
        assert_eq!(periods(&[(10, 0), (7, 0), (1, 0), (10, 0), (10, 0)]), [true, true, false, false, false]);
        assert_eq!(periods(&[(10, 0), (10, 100_000), (10, 0)]), [true, false, false]);
    }

    #[test]
    fn a_storm_counts_only_for_a_calm_thread_that_leaves_its_core_and_has_an_event() {
        let mut sampler = Sampler::new();
        sampler.watch(Thread::current(), 0);
        // A sleep that is over before the thread has left its core makes no switch.
        let storm = || {
            let switches = || Thread::current().switches();
            let enough = switches().map(|so_far| so_far + STORM);
            while switches() < enough {
                std::thread::sleep(Duration::from_micros(100));
            }
        };
        sampler.threads[0].ration_event(false, BASE_PERIOD);
        storm();
        assert!(!sampler.may_storm() && !sampler.is_storming());

        sampler.threads[0].unrationed.cpu_time = Duration::from_secs(10);
        sampler.threads[0].ration_event(true, BASE_PERIOD);
        assert!(!sampler.is_storming());
        storm();
        // Where the kernel denies events, there is nothing to take away.
        assert_eq!([sampler.may_storm(), sampler.is_storming()], [sampler.threads[0].access == Access::Granted; 2]);

        sampler.threads[0].ration_event(true, BASE_PERIOD);
        assert!(!sampler.may_storm() && sampler.threads[0].event.is_none());
    }
}
