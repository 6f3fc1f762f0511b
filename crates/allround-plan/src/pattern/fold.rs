//! Folding the ranks to a power of two, and halving such a range.

use std::ops::Range;

use super::Part;
use crate::Rank;

/// A power of two of seats. The lowest seats each hold two adjacent ranks, which keeps the ranks in order.
#[derive(Clone, Copy)]
pub struct Fold {
    pub seats: u32,
    pairs: u32,
    root: Rank,
}

impl Fold {
    /// `root` heads its seat even if it has to share it.
    pub fn new(ranks: u32, root: Rank) -> Self {
        let seats = 1 << ranks.ilog2();
        Self { seats, pairs: ranks - seats, root }
    }

    pub fn seat_of(self, rank: Rank) -> u32 {
        if rank < 2 * self.pairs { rank / 2 } else { rank - self.pairs }
    }

    pub fn ranks_in(self, seats: Range<u32>) -> Range<Rank> {
        seats.start + seats.start.min(self.pairs)..seats.end + seats.end.min(self.pairs)
    }

    pub fn occupants(self, seat: u32) -> Part {
        Part::led_by(self.root, self.ranks_in(seat..seat + 1))
    }
}

/// The half of `range` to keep, then the half to give away.
pub fn halves(range: Range<u32>, keep_upper: bool) -> (Range<u32>, Range<u32>) {
    let middle = range.start.midpoint(range.end);
    let (lower, upper) = (range.start..middle, middle..range.end);
    if keep_upper { (upper, lower) } else { (lower, upper) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seats_hold_every_rank_in_order() {
        let fold = Fold::new(6, 3);
        let seats: Vec<_> =
            (0..fold.seats).map(|seat| fold.occupants(seat)).map(|part| (part.head, part.ranks)).collect();
        assert_eq!(seats, [(0, 0..2), (3, 2..4), (4, 4..5), (5, 5..6)]);
        assert_eq!((0..6).map(|rank| fold.seat_of(rank)).collect::<Vec<_>>(), [0, 0, 1, 1, 2, 3]);
    }

    #[test]
    fn the_kept_half_comes_first() {
        assert_eq!(halves(4..8, true), (6..8, 4..6));
        assert_eq!(halves(4..8, false), (4..6, 6..8));
    }
}
