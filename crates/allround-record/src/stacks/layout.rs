//! The words of frames, hotspots and positions.

use crate::format::{halves, split};

/// A site's `ORIGIN` has the frame of its caller from this bit on.
pub const CALLER_SHIFT: u32 = 48;

/// A site's `ORIGIN` and `PLACE`, then the distance into the function in the high half and the caller in the low one.
pub const FRAME_WORDS: usize = 3;

pub mod position {
    pub const MOST_FRAMES: usize = 32;
    pub const AT: usize = 0;
    /// The thread in the high half. The low one has the number of frames, and the flags.
    pub const STATE: usize = 1;
    pub const BLOCKED: u32 = 1 << 8;
    pub const IN_CALL: u32 = 1 << 9;
    /// A site's `ORIGIN` and `PLACE` for each frame.
    pub const FRAMES: usize = 2;
    /// The last is a seal.
    pub const WORDS: usize = FRAMES + 2 * MOST_FRAMES + 1;
}

/// The labels of a hotspot. Its record holds them, a count of samples, nanoseconds, and the gaps as a float.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HotspotKey {
    /// 0 in a free record.
    pub frame: u16,
    pub offset: Option<u32>,
    pub after: u16,
    pub before: u16,
    pub gap_class: u8,
}

pub const HOTSPOT_WORDS: usize = 4;

#[derive(Clone, Copy, Debug, Default)]
pub struct Weight {
    pub samples: u32,
    pub nanoseconds: u64,
    pub gaps: f64,
}

impl std::ops::AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.nanoseconds = self.nanoseconds.saturating_add(other.nanoseconds);
        self.gaps += other.gaps;
    }
}

pub fn pack_hotspot(key: HotspotKey, weight: Weight) -> [u64; HOTSPOT_WORDS] {
    let labels = [key.gap_class.into(), key.before, key.after, key.frame];
    [
        labels.into_iter().fold(0, |word, label| word << 16 | u64::from(label)),
        halves(key.offset.unwrap_or(u32::MAX), weight.samples),
        weight.nanoseconds,
        weight.gaps.to_bits(),
    ]
}

pub fn unpack_hotspot([labels, counts, nanoseconds, gaps]: [u64; HOTSPOT_WORDS]) -> (HotspotKey, Weight) {
    let [frame, after, before, gap_class] = [0, 16, 32, 48].map(|shift| (labels >> shift) as u16);
    let (offset, samples) = split(counts);
    let offset = Some(offset).filter(|offset| *offset != u32::MAX);
    (
        HotspotKey { frame, offset, after, before, gap_class: gap_class as u8 },
        Weight { samples, nanoseconds, gaps: f64::from_bits(gaps) },
    )
}
