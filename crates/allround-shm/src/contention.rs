//! Whether a rank that has a core of its own should offer it while it waits.
//!
//! A yield costs nothing on an idle machine, and helps a thread of the job that has landed on the same core. But another
//! program that is busy there keeps the core for a whole time slice, and the job stands still meanwhile.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// A yield that takes longer has given a time slice away.
const LONG_YIELD: Duration = Duration::from_micros(200);

/// After such a loss there is no yield for so many times as long, within the limit.
const RESTRAINT: u32 = 100;
const LONGEST_RESTRAINT: Duration = Duration::from_secs(1);

/// A loss that comes within so many times its length after that is no passing daemon's.
const AGAIN_WITHIN: u32 = 10;

/// What has become of an offer of the core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offer {
    Made,
    /// A yield has lately fed another program, which may have been a passing one.
    Withheld,
    /// That keeps happening. The waiter should sleep if it can: the scheduler favours a thread that wakes up.
    Contested,
}

#[derive(Default)]
pub(crate) struct Contention(Mutex<Losses>);

#[derive(Default)]
struct Losses {
    /// Until when no yield is made, and what is said instead.
    restraint: Option<(Instant, Offer)>,
    /// The CPU time of this process's other threads at the last long yield.
    siblings: Duration,
}

impl Contention {
    pub fn offer_core(&self) -> Offer {
        let before = Instant::now();
        if let Some(offer) = allround_guest::lock(&self.0).restraint(before) {
            return offer;
        }
        std::thread::yield_now();
        let lost = before.elapsed();
        if lost > LONG_YIELD {
            let cpu_time = |clock| Duration::try_from(clock_gettime(clock)).unwrap_or_default();
            let siblings = cpu_time(ClockId::ProcessCPUTime).saturating_sub(cpu_time(ClockId::ThreadCPUTime));
            allround_guest::lock(&self.0).note(before + lost, lost, siblings);
        }
        Offer::Made
    }
}

impl Losses {
    fn restraint(&self, now: Instant) -> Option<Offer> {
        self.restraint.filter(|(until, _)| now < *until).map(|(_, offer)| offer)
    }

    /// If the siblings have run since the last long yield, this one may have been for them. The next one tells.
    fn note(&mut self, now: Instant, lost: Duration, siblings: Duration) {
        if siblings.saturating_sub(std::mem::replace(&mut self.siblings, siblings)) < lost / 2 {
            let is_again = self.restraint.is_some_and(|(until, _)| now < until + lost * AGAIN_WITHIN);
            let offer = if is_again { Offer::Contested } else { Offer::Withheld };
            self.restraint = Some((now + (lost * RESTRAINT).min(LONGEST_RESTRAINT), offer));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_time_that_went_to_other_programs_stops_the_yields_and_not_for_good() {
        let (mut losses, now, ms) = (Losses::default(), Instant::now(), Duration::from_millis);
        for siblings in [3, 6, 9] {
            losses.note(now, ms(3), ms(siblings));
            assert_eq!(losses.restraint(now), None);
        }
        for (at, offer) in
            [(0, Offer::Withheld), (310, Offer::Contested), (620, Offer::Contested), (2000, Offer::Withheld)]
        {
            losses.note(now + ms(at), ms(3), ms(9));
            assert_eq!([299, 300].map(|later| losses.restraint(now + ms(at + later))), [Some(offer), None]);
        }
        losses.note(now, ms(60_000), ms(9));
        assert_eq!(losses.restraint(now + LONGEST_RESTRAINT), None);
    }
}
