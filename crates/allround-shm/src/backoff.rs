//! How to wait: spin, then yield, then nap for longer and longer.

use std::time::{Duration, Instant};

/// Whose core a waiter is using.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Its own. It stays awake for long, since a wake-up costs tens of microseconds.
    Dedicated,
    /// One that other ranks need.
    Oversubscribed,
    /// The program's. It polls no host, so its naps may be long.
    Background,
}

/// What a waiter that has found nothing to do should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// Look again at once.
    Spin,
    /// Poll the host and look again.
    Poll,
    /// Offer the core, and now and then poll the host first.
    Yield { polls: bool },
    /// Poll the host and sleep on the doorbell.
    Nap(Duration),
}

/// One wait's state. It reads the clock only once spinning has failed.
pub struct Backoff {
    pace: Pace,
    looks: u32,
    since: Option<Instant>,
    waited: Duration,
}

impl Backoff {
    const LOOKS_PER_POLL: u32 = 32;
    const YIELDS_PER_POLL: u32 = 8;
    /// The kernel adds about as much again.
    pub const SHORTEST_NAP: Duration = Duration::from_micros(50);

    #[inline]
    pub fn new(pace: Pace) -> Self {
        Self { pace, looks: 0, since: None, waited: Duration::ZERO }
    }

    /// How long the wait has lasted, as of the last pause that was not a spin.
    pub fn waited(&self) -> Duration {
        self.waited
    }

    #[inline]
    pub fn pause(&mut self) -> Pause {
        self.looks = self.looks.wrapping_add(1);
        let spinning = self.waited < Self::limits(self.pace).0;
        if spinning && !self.looks.is_multiple_of(Self::LOOKS_PER_POLL) {
            return Pause::Spin;
        }
        let now = Instant::now();
        self.waited = now - *self.since.get_or_insert(now);
        Self::after(
            self.pace,
            self.waited,
            self.pace == Pace::Dedicated || self.looks.is_multiple_of(Self::YIELDS_PER_POLL),
        )
    }

    /// For an oversubscribed wait that no doorbell ends: how long to sleep after having `waited`, unless it should only yield.
    pub fn nap_without_doorbell(waited: Duration) -> Option<Duration> {
        Some((waited / 32).min(Self::limits(Pace::Oversubscribed).2)).filter(|nap| *nap >= 2 * Self::SHORTEST_NAP)
    }

    /// When spinning ends, when yielding ends, and the longest nap.
    const fn limits(pace: Pace) -> (Duration, Duration, Duration) {
        match pace {
            Pace::Dedicated => (Duration::from_micros(100), Duration::from_secs(1), Duration::from_micros(250)),
            Pace::Oversubscribed => (Duration::ZERO, Duration::from_micros(200), Duration::from_millis(1)),
            Pace::Background => (Duration::from_micros(5), Duration::from_micros(100), Duration::from_millis(100)),
        }
    }

    fn after(pace: Pace, waited: Duration, polls: bool) -> Pause {
        let (spin, stay_awake, longest_nap) = Self::limits(pace);
        if waited < spin {
            Pause::Poll
        } else if waited < stay_awake {
            Pause::Yield { polls }
        } else {
            Pause::Nap((waited / 8).clamp(Self::SHORTEST_NAP, longest_nap))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_oversubscribed_rank_never_spins_and_everyone_ends_up_asleep() {
        assert_eq!(Backoff::new(Pace::Dedicated).pause(), Pause::Spin);
        assert_eq!(Backoff::new(Pace::Oversubscribed).pause(), Pause::Yield { polls: false });
        for pace in [Pace::Dedicated, Pace::Oversubscribed, Pace::Background] {
            assert_eq!(Backoff::after(pace, Duration::from_secs(3600), true), Pause::Nap(Backoff::limits(pace).2));
        }
    }
}
