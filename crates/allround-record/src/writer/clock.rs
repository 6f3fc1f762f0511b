//! Time in ticks since the recording began. The reader turns ticks into nanoseconds.

use std::time::Instant;

use crate::format::RATE_PLACES;
use crate::host;

#[derive(Clone, Copy)]
pub(crate) struct Clock {
    /// Whether ticks are those of the processor's counter. Otherwise they are nanoseconds.
    counts: bool,
    counter_origin: u64,
    origin: Instant,
}

impl Clock {
    pub fn start() -> Self {
        match counter::is_trusted().then(read_both) {
            Some((counter, origin)) => Self { counts: true, counter_origin: counter, origin },
            None => Self::in_nanoseconds(),
        }
    }

    pub fn in_nanoseconds() -> Self {
        Self { counts: false, counter_origin: 0, origin: Instant::now() }
    }

    #[inline(always)]
    pub fn now(&self) -> u64 {
        if self.counts { counter::read().wrapping_sub(self.counter_origin) } else { self.nanoseconds() }
    }

    /// Whether it reads the counter, where this kind of processor has one that we use.
    pub fn is_usual(&self) -> bool {
        self.counts == counter::EXISTS
    }

    /// [`Self::now`] of a usual clock. Without the choice, its callers need save no registers.
    #[inline(always)]
    pub fn usual_now(&self) -> u64 {
        if counter::EXISTS { counter::read().wrapping_sub(self.counter_origin) } else { self.nanoseconds() }
    }

    #[inline(never)]
    fn nanoseconds(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    /// The nanoseconds from the other's start to this one's.
    pub fn since(&self, other: Self) -> u64 {
        (self.origin - other.origin).as_nanos() as u64
    }

    /// Nanoseconds for each tick, in fixed point, measured over all the time since the start. Each reading is good to
    /// some 30 ns, so the time that it takes to create the file already gives three digits.
    pub fn rate(&self) -> u64 {
        if !self.counts {
            return 1 << RATE_PLACES;
        }
        let (counter, now) = read_both();
        (((now - self.origin).as_nanos() << RATE_PLACES) / u128::from(counter.wrapping_sub(self.counter_origin).max(1)))
            as u64
    }

    /// When tick 0 was, in nanoseconds since 1970: precisely enough to compare the calls of ranks on one host.
    pub fn origin_unix(&self) -> u64 {
        let attempt = || {
            let (before, unix) = (self.nanoseconds(), host::unix_nanoseconds());
            let width = self.nanoseconds() - before;
            (width, unix.saturating_sub(before + width / 2))
        };
        (0..4).fold(attempt(), |best, _| best.min(attempt())).1
    }

    /// The ticks that one reading adds to a duration.
    pub fn overhead(&self) -> u64 {
        const READINGS: u64 = 16;
        let batch = |_| {
            let start = self.now();
            (0..READINGS).fold(start, |_, _| self.now()).saturating_sub(start) / READINGS
        };
        (0..4).map(batch).min().unwrap_or(0)
    }
}

/// The counter and the system's clock at one moment: the tightest of a few tries, as any one may be interrupted.
fn read_both() -> (u64, Instant) {
    let attempt = || {
        let (before, now) = (counter::read(), Instant::now());
        let width = counter::read().wrapping_sub(before);
        (width, before.wrapping_add(width / 2), now)
    };
    let (_, counter, now) = (0..4).fold(attempt(), |best, _| best.min(attempt()));
    (counter, now)
}

#[cfg(target_arch = "x86_64")]
mod counter {
    pub const EXISTS: bool = true;

    /// The kernel keeps time with the counter only while it is steady and equal on all cores.
    pub fn is_trusted() -> bool {
        std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource")
            .is_ok_and(|name| name == b"tsc\n")
    }

    #[inline(always)]
    pub fn read() -> u64 {
        // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
        unsafe { std::arch::x86_64::_rdtsc() }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod counter {
    /// Arm's counter needs a barrier, and on some cores a workaround, which the system's clock already has.
    pub const EXISTS: bool = false;

    pub fn is_trusted() -> bool {
        false
    }

    pub fn read() -> u64 {
        0
    }
}
