//! Interruptions, as an operating system causes them.

use std::str::FromStr;

use crate::Rank;

/// Every rank loses its processor once in each period, at a phase of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Noise {
    pub length_us: f64,
    pub period_us: f64,
}

impl Noise {
    /// When `work` that could begin at `start` ends. Each `trial` has other phases.
    pub(super) fn end_of(self, start: f64, work: f64, rank: Rank, trial: u32) -> f64 {
        let Self { length_us: length, period_us: period } = self;
        let phase = period * fraction(u64::from(trial) << u32::BITS | u64::from(rank));
        let (periods, within) = (((start + phase) / period).floor(), (start + phase) % period);
        let running = (within - length).max(0.0) + work;
        let interruptions = 1.0 + (running / (period - length)).floor();
        (periods * period + interruptions * length + running - phase).max(start + work)
    }

    /// The factor by which it lengthens work that spans many periods.
    pub(super) fn stretch(self) -> f64 {
        self.period_us / (self.period_us - self.length_us)
    }
}

/// Evenly spread from 0 to 1, and unrelated for neighbouring seeds.
fn fraction(seed: u64) -> f64 {
    let mixed = (0..3).fold(!seed, |value, _| (value ^ value >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    mixed as f64 / u64::MAX as f64
}

impl FromStr for Noise {
    type Err = &'static str;

    /// Reads `25us/1ms`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let microseconds = |text: &str| {
            let text = text.trim().to_lowercase().replace(['µ', 'μ'], "u");
            let units = [("ns", 1e-3), ("us", 1.0), ("ms", 1e3), ("s", 1e6)];
            let (number, factor) =
                units.into_iter().find_map(|(unit, factor)| Some((text.strip_suffix(unit)?, factor)))?;
            Some(number.trim().parse::<f64>().ok()? * factor).filter(|time| (1e-3..=1e8).contains(time))
        };
        let times = text.split_once('/').and_then(|(length, period)| microseconds(length).zip(microseconds(period)));
        match times {
            None => Err("expected a length and a period, each from 1ns to 100s, such as 25us/1ms"),
            Some((length_us, period_us)) if length_us < period_us => Ok(Self { length_us, period_us }),
            Some(_) => Err("the length comes first, and must be shorter than the period"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_pauses_for_exactly_the_interruptions_that_it_meets() {
        let noise: Noise = "3 µs/0.01MS".parse().unwrap();
        for rank in 0..50 {
            let phase = 10.0 * fraction(rank.into());
            let (start, work) = (f64::from(rank) * 0.7, f64::from(rank % 7) * 3.1 + 0.5);
            let running = (0..).map(|tick| start + f64::from(tick) * 1e-3).filter(|time| (time + phase) % 10.0 >= 3.0);
            let end = running.take((work * 1e3) as usize).last().unwrap();
            assert!((noise.end_of(start, work, rank, 0) - end).abs() < 0.01, "{rank}");
        }
    }
}
