//! What is measured: one collective at one size on one communicator.

use std::fmt;
use std::str::FromStr;

use allround_plan::rules::Bounds;
use clap::ValueEnum;

use allround_measure::blocks::Weights;
use allround_measure::case::{ELEMENT, Kind, Sizes};

const LARGEST_VECTOR: usize = 8 << 20;
const LARGEST_BLOCK: usize = 512 << 10;
const USUAL_BLOCK: u64 = 8 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    pub kind: Kind,
    /// 0 for all that the launcher starts.
    pub ranks: usize,
    /// The distance between its members in the world.
    pub stride: usize,
    /// Of the vector or of one block.
    pub bytes: u64,
    /// The most that a rule from this measurement may cover. For uneven blocks, the least.
    pub sizes: Bounds,
    pub weights: Weights,
    /// How many such calls a rank of the recorded job made, on average. The ranks are not told.
    pub calls: f64,
}

/// The size at which a call of `bytes` is measured.
pub fn in_whole_elements(bytes: u64) -> u64 {
    (bytes / ELEMENT as u64).max(1) * ELEMENT as u64
}

/// Each size stands for those nearer to it than to its neighbours, within a factor of two.
pub fn sweep(kinds: &[Kind], sizes: Option<&Sizes>) -> Vec<Shape> {
    let mut shapes = Vec::new();
    for &kind in Kind::value_variants().iter().filter(|kind| kinds.is_empty() || kinds.contains(kind)) {
        let shape =
            |bytes, sizes| Shape { kind, ranks: 0, stride: 1, bytes, sizes, weights: Weights::default(), calls: 0.0 };
        if kind == Kind::Barrier {
            shapes.push(shape(0, Bounds::ANY));
            continue;
        }
        let largest = if kind.collective().is_vector() { LARGEST_VECTOR } else { LARGEST_BLOCK };
        let usual = || (0..).map(|step| ELEMENT << (2 * step)).take_while(|&size| size <= largest).collect();
        let listed: Vec<usize> = sizes.map_or_else(usual, |sizes| sizes.0.clone());
        let mut listed: Vec<_> = listed.into_iter().map(|size| in_whole_elements(size as u64)).collect();
        listed.dedup();
        if kind.is_uneven() {
            let middle = if sizes.is_some() { listed[listed.len() / 2] } else { USUAL_BLOCK };
            shapes.push(shape(middle, Bounds { min: listed[0], max: listed[listed.len() - 1] }));
            continue;
        }
        let between = |low: u64, high: u64| (u128::from(low) * u128::from(high)).isqrt() as u64;
        for (index, &bytes) in listed.iter().enumerate() {
            let lowest = if bytes == ELEMENT as u64 { 0 } else { bytes / 2 };
            let min = listed[..index].last().map_or(lowest, |&below| between(below, bytes).max(lowest));
            let end = listed.get(index + 1).map_or(2 * bytes, |&above| between(bytes, above).min(2 * bytes));
            shapes.push(shape(bytes, Bounds { min, max: end - 1 }));
        }
    }
    // Only slow calls overrun their share of the time, so they come last.
    shapes.sort_by_key(|shape| shape.bytes);
    shapes
}

/// One word of a rank's command line.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, ranks, stride, bytes, sizes: Bounds { min, max }, weights, .. } = self;
        write!(f, "{}:{ranks}:{stride}:{bytes}:{min}:{max}:{weights}", kind.name())
    }
}

impl FromStr for Shape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, rest) = text.split_once(':').unwrap_or_default();
        let (numbers, weights) = rest.rsplit_once(':').unwrap_or_default();
        let numbers: Vec<u64> = numbers.split(':').map_while(|number| number.parse().ok()).collect();
        let [ranks, stride @ 1..=u64::MAX, bytes, min, max] = numbers[..] else { return Err("not a shape".into()) };
        let (kind, ranks, stride) = (ValueEnum::from_str(name, false)?, ranks as usize, stride as usize);
        Ok(Self { kind, ranks, stride, bytes, sizes: Bounds { min, max }, weights: weights.parse()?, calls: 0.0 })
    }
}
