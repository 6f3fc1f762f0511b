//! When a thread may have a perf event, which makes each of its context switches dearer.

use std::time::Duration;

/// While a thread has an event, the kernel sets a timer at each switch, which takes a virtual machine 5 to 10 us. A thread
/// that switches more often than once in this much of its CPU time has one only now and then.
const TIME_PER_SWITCH: Duration = Duration::from_micros(500);
const LONGEST_STRIDE: u32 = 256;

/// For a second after an event has gone, each switch still takes some 0.35 us longer. A thread that has lately switched
/// for a call more often than once in this much of the time in its own code has no event at all.
const TIME_PER_CALLING_SWITCH: Duration = Duration::from_micros(16);
/// What counts as lately.
const MEMORY: Duration = Duration::from_secs(4);

/// What a thread did between two drains.
#[derive(Clone, Copy, Default)]
pub struct Pause {
    pub length: Duration,
    pub cpu_time: Duration,
    pub switches: u64,
    pub calls: Calls,
}

/// A thread's calls of the library.
#[derive(Clone, Copy, Default)]
pub struct Calls {
    /// It may include those of other threads.
    pub count: u64,
    pub time: Duration,
}

#[derive(Default)]
pub struct Ration {
    /// The thread has an event in one of so many pauses.
    stride: u32,
    /// The pauses since it last had one.
    skipped: u32,
    /// The seconds in its own code that it lacks for its switches. The past fades.
    debt: f64,
}

impl Ration {
    /// Returns how many pauses the samples of this one stand for. `period` is that of the samples.
    pub fn note(&mut self, pause: Pause, had_event: bool, period: Duration) -> u32 {
        let cost = TIME_PER_SWITCH.as_secs_f64() * pause.switches as f64 / pause.cpu_time.max(period).as_secs_f64();
        self.stride = (cost as u32).clamp(1, LONGEST_STRIDE);
        // Further switches are those of waits, and hold nobody up.
        let needed = TIME_PER_CALLING_SWITCH.as_secs_f64() * pause.switches.min(pause.calls.count) as f64;
        let in_own_code = pause.cpu_time.min(pause.length.saturating_sub(pause.calls.time));
        self.debt = self.debt / (1.0 + pause.length.div_duration_f64(MEMORY)) + needed - in_own_code.as_secs_f64();
        let stands_for = (self.skipped + 1).min(self.stride);
        self.skipped = if had_event { 0 } else { self.skipped.saturating_add(1) };
        stands_for
    }

    /// Whether it is to have one in the next pause.
    pub fn grants_event(&self) -> bool {
        self.skipped.saturating_add(1) >= self.stride && self.debt <= 0.0
    }

    /// Whether it switches so seldom that its events need not take turns.
    pub fn is_calm(&self) -> bool {
        self.stride == 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LENGTH: Duration = Duration::from_millis(20);

    /// For each of so many pauses in which the thread has an event, how many it stands for.
    fn sampled(ration: &mut Ration, pauses: usize, switches: u64, count: u64) -> Vec<u32> {
        let calls = Calls { count, time: LENGTH / 2 };
        let pause = Pause { length: LENGTH, cpu_time: LENGTH / 2, switches, calls };
        let pass = |_| {
            let has_event = ration.grants_event();
            Some(ration.note(pause, has_event, LENGTH / 8)).filter(|_| has_event)
        };
        (0..pauses).filter_map(pass).collect()
    }

    #[test]
    fn a_thread_that_switches_often_is_sampled_now_and_then_with_more_weight() {
        assert_eq!(sampled(&mut Ration::default(), 50, 20, 1_000_000), [1; 50]);
        assert_eq!(sampled(&mut Ration::default(), 31, 201, 1_000_000), [1, 10, 10, 10]);
    }

    #[test]
    fn only_switches_for_calls_keep_events_away_afterwards_and_not_for_good() {
        let [mut waiting, mut calling] = [(); 2].map(|()| Ration::default());
        sampled(&mut waiting, 10, 4000, 2);
        assert_eq!(sampled(&mut waiting, 20, 0, 2), [1; 19]);
        sampled(&mut calling, 10, 4000, 4000);
        assert_eq!(sampled(&mut calling, 40, 0, 2), []);
        let long_call = Calls { count: 1, time: 25 * LENGTH };
        calling.note(
            Pause { length: long_call.time, cpu_time: long_call.time, switches: 0, calls: long_call },
            false,
            LENGTH,
        );
        assert!(!calling.grants_event());
        sampled(&mut calling, 20, 0, 2);
        assert_eq!(sampled(&mut calling, 20, 0, 2), [1; 20]);
    }
}
