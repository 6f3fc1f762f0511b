//! The ranks in a circle.

use std::ops::Range;

use crate::Rank;

/// The circle as one rank sees it. Distances are at most `ranks`.
#[derive(Clone, Copy)]
pub struct Ring {
    pub ranks: u32,
    pub rank: Rank,
}

impl Ring {
    pub fn ahead(self, distance: u32) -> Rank {
        (self.rank + distance) % self.ranks
    }

    pub fn behind(self, distance: u32) -> Rank {
        self.ahead(self.ranks - distance)
    }

    pub fn distance_to(self, peer: Rank) -> u32 {
        (peer + self.ranks - self.rank) % self.ranks
    }

    /// Every other rank, from the next one up. Senders that go this way meet receivers that go in reverse.
    pub fn others(self) -> impl DoubleEndedIterator<Item = Rank> {
        (1..self.ranks).map(move |distance| self.ahead(distance))
    }

    /// The `count` ranks from `first` on: one run, or two where they wrap around.
    pub fn arc(self, first: Rank, count: u32) -> impl Iterator<Item = Range<Rank>> {
        let end = first + count;
        [first..end.min(self.ranks), 0..end.saturating_sub(self.ranks)].into_iter().filter(|run| !run.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RING: Ring = Ring { ranks: 5, rank: 3 };

    #[test]
    fn distances_wrap_around() {
        assert_eq!([RING.ahead(2), RING.ahead(5), RING.behind(4), RING.behind(5)], [0, 3, 4, 3]);
        assert_eq!(RING.distance_to(2), 4);
        assert_eq!(RING.others().collect::<Vec<_>>(), [4, 0, 1, 2]);
    }

    #[test]
    fn an_arc_breaks_only_where_it_wraps() {
        assert_eq!(RING.arc(3, 4).collect::<Vec<_>>(), [3..5, 0..2]);
        assert_eq!(RING.arc(3, 2).count(), 1);
    }
}
