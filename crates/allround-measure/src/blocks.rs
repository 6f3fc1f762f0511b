//! The counts of one call, which in the v forms differ from rank to rank.

use std::ffi::c_int;
use std::fmt;
use std::str::FromStr;

/// How large each rank's blocks are beside the others', from 0 to 15. They repeat if there are more ranks.
#[derive(Clone, Debug, PartialEq)]
pub struct Weights(Vec<u8>);

impl Weights {
    const HEAVIEST: u8 = 15;
    const MOST: usize = 64;

    /// In proportion to these amounts. Only an amount of 0 gets no weight.
    pub fn of(amounts: impl IntoIterator<Item = f64>) -> Self {
        let amounts: Vec<f64> = amounts.into_iter().take(Self::MOST).collect();
        match amounts.iter().copied().fold(0.0, f64::max) {
            0.0 => Self::default(),
            most => Self(amounts.iter().map(|it| (it / most * f64::from(Self::HEAVIEST)).ceil() as u8).collect()),
        }
    }

    /// Each rank's weight over the mean.
    pub fn factors(&self, ranks: usize) -> Vec<f64> {
        let weights = self.0.iter().cycle().take(ranks).map(|&weight| f64::from(weight));
        let mean = weights.clone().sum::<f64>() / ranks as f64;
        weights.map(|weight| if mean == 0.0 { 1.0 } else { weight / mean }).collect()
    }
}

impl Default for Weights {
    fn default() -> Self {
        Self(vec![1, 2, 3])
    }
}

/// One hexadecimal digit for each.
impl fmt::Display for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|weight| write!(f, "{weight:x}"))
    }
}

impl FromStr for Weights {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits: Option<Vec<u8>> = text.chars().map(|digit| Some(digit.to_digit(16)? as u8)).collect();
        digits.filter(|digits| !digits.is_empty()).map(Self).ok_or(format!("{text:?} is no list of weights"))
    }
}

/// Adjacent blocks, in elements.
#[derive(Default)]
pub struct Blocks {
    pub lengths: Vec<usize>,
    /// The same and their starts, as MPI takes them.
    pub counts: Vec<c_int>,
    pub displacements: Vec<c_int>,
}

impl Blocks {
    pub fn total(&self) -> usize {
        self.lengths.iter().sum()
    }
}

impl FromIterator<usize> for Blocks {
    fn from_iter<I: IntoIterator<Item = usize>>(lengths: I) -> Self {
        let lengths: Vec<usize> = lengths.into_iter().collect();
        let starts = lengths.iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length) as c_int));
        Self { counts: lengths.iter().map(|&it| it as c_int).collect(), displacements: starts.collect(), lengths }
    }
}

#[derive(Default)]
pub struct Counts {
    /// Of the vector, or of a block on average.
    pub count: usize,
    /// One for each rank, in a buffer that has such.
    pub sent: Blocks,
    pub received: Blocks,
}

impl From<usize> for Counts {
    fn from(count: usize) -> Self {
        Self { count, ..Self::default() }
    }
}
