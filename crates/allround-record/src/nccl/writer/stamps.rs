//! Tells the GPU's stamps of an operation from those of an earlier one.
//!
//! NCCL's host finds a channel's stamps by counting its kernels, and some calls leave that count behind the GPU's for
//! good. Later events then come at once, with old stamps. A stamp is stale if it is from before the operation's call.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use crate::nccl::layout::MEMBERS;
use crate::writer::mapping::Table;

/// More than the steps of a GPU's clock, in nanoseconds.
const GRAIN: i64 = 20_000;
/// Two clocks part by less than one nanosecond in this many.
const DRIFT: u64 = 5_000;

/// How far a channel's stamps may be an earlier operation's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    None,
    Usual,
    /// The communicator has had a call that is known to upset the count.
    Strong,
}

pub(super) struct Stamps {
    /// The least by which the host's clock has led a stamp, less the drift allowed until then. An event comes after its
    /// stamp, so this is never below the true lead, and a true stamp never seems early.
    least_lead: AtomicI64,
    /// By communicator, a bit for each channel that has fallen behind.
    lagging: Table<1>,
}

impl Stamps {
    pub fn new() -> io::Result<Self> {
        Ok(Self { least_lead: AtomicI64::new(i64::MAX), lagging: Table::private(MEMBERS)? })
    }

    fn lagging(&self, entry: u16) -> &AtomicU64 {
        &self.lagging[usize::from(entry)][0]
    }

    pub fn reset(&self, entry: u16) {
        self.lagging(entry).store(0, Relaxed);
    }

    pub fn has_lagged(&self, entry: u16) -> bool {
        self.lagging(entry).load(Relaxed) != 0
    }

    /// For the start of a channel, which is reported `now`. Both instants are the host's.
    #[inline]
    pub fn is_stale(&self, (entry, channel): (u16, u8), stamp: u64, [called, now]: [u64; 2]) -> bool {
        let (allowance, bit) = ((now / DRIFT) as i64, 1 << (channel % 64));
        // NCCL has read a place that no kernel has written yet.
        if stamp == 0 {
            self.lagging(entry).fetch_or(bit, Relaxed);
            return true;
        }
        let lead = (now.wrapping_sub(stamp) as i64).saturating_sub(allowance);
        let least = self.least_lead.load(Relaxed).min(lead);
        self.least_lead.store(least, Relaxed);
        let begun = (stamp as i64).wrapping_add(least).saturating_add(allowance);
        if begun.saturating_add(GRAIN) < called as i64 {
            self.lagging(entry).fetch_or(bit, Relaxed);
        }
        self.lagging(entry).load(Relaxed) & bit != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_channel_is_stale_from_its_first_early_stamp_on_whatever_the_gpus_epoch_and_drift() {
        for (epoch, drift) in [(1, 1.0), (1 << 60, 1.0001), (1 << 40, 0.9999)] {
            let (stamps, gpu) = (Stamps::new().unwrap(), |host: u64| epoch + (host as f64 * drift) as u64);
            let is_stale = |channel, begun, called| stamps.is_stale((1, channel), gpu(begun), [called, called + 9_000]);
            assert!((1..1000).map(|second| second * 1_000_000_000).all(|called| !is_stale(0, called + 5_000, called)));
            assert!(is_stale(3, 999_000_005_000, 1_000_000_000_000));
            assert!(
                is_stale(3, 1_001_000_005_000, 1_001_000_000_000) && !is_stale(4, 1_001_000_005_000, 1_001_000_000_000)
            );
        }
    }
}
