//! When our threads wake for their periodic work.
//!
//! A thread that wakes takes a core from its rank, and the next collective holds all ranks up for that long. So all wake
//! at the same moments, and a job loses the time once and not once for each thread of each rank.

use std::time::Duration;

/// Periods that are this times a power of two share their moments. It is far from any simple fraction of a millisecond,
/// so that samples do not keep step with a program's timer.
pub const BASE_PERIOD: Duration = Duration::from_nanos(2_618_034);

/// The time until the wall clock next shows a multiple of `period`, which is at most that.
pub fn until_next(period: Duration) -> Duration {
    let (now, period) = (read_clock(libc::CLOCK_REALTIME).unwrap_or_default().as_nanos(), period.as_nanos().max(1));
    Duration::from_nanos((period - now % period) as u64)
}

/// Asks the kernel itself, since a preloaded library may falsify the C library's clocks.
pub fn read_clock(clock: libc::clockid_t) -> Option<Duration> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it only fills `time`.
    let is_read = unsafe { libc::syscall(libc::SYS_clock_gettime, libc::c_long::from(clock), &raw mut time) } == 0;
    is_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    #[test]
    fn a_pause_ends_on_a_multiple_of_its_period_and_is_no_longer() {
        let now = || UNIX_EPOCH.elapsed().unwrap().as_nanos();
        for period in [BASE_PERIOD, 8 * BASE_PERIOD, Duration::from_secs(3600)] {
            let (before, pause, after) = (now(), until_next(period), now());
            assert!(!pause.is_zero() && pause <= period);
            assert!((before + pause.as_nanos()).next_multiple_of(period.as_nanos()) <= after + pause.as_nanos());
        }
    }
}
