//! Who talks to whom: the arithmetic that algorithms share. Nothing here knows about buffers.

mod exchange;
mod fold;
mod ring;
mod team;
mod tree;

use std::ops::Range;

pub use exchange::{Round, aligned, exchange, strides};
pub use fold::{Fold, halves};
pub use ring::Ring;
pub use team::{Hierarchy, Levels, Team, leader};
pub use tree::{Node, Tree};

use crate::Rank;

/// A radix beyond any number of ranks, so that a single round does everything.
pub const FLAT: u32 = u32::MAX;

/// Consecutive ranks, and the one among them that speaks for them all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub head: Rank,
    pub ranks: Range<Rank>,
}

impl Part {
    /// Headed by `preferred` if that is one of `ranks`, and otherwise by the first.
    fn led_by(preferred: Rank, ranks: Range<Rank>) -> Self {
        Self { head: if ranks.contains(&preferred) { preferred } else { ranks.start }, ranks }
    }
}

/// The heads of `parts`, in order.
pub fn heads(parts: &[Part]) -> impl Iterator<Item = Rank> {
    parts.iter().map(|part| part.head)
}

/// Cuts `ranks` into runs of `size`; the last may be shorter.
fn chunks(ranks: Range<Rank>, size: u32) -> impl Iterator<Item = Range<Rank>> {
    ranks.clone().step_by(size as usize).map(move |start| start..start.saturating_add(size).min(ranks.end))
}
