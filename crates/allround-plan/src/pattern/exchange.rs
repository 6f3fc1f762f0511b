//! Recursive exchange among aligned groups, for any radix and any number of ranks.
//!
//! With a radix that is a power of two, every group is a subtree of the canonical order.

use std::{iter, ops::Range};

use super::{Part, Tree, chunks};
use crate::Rank;

/// One rank's share in joining up to `radix` neighbouring groups into one.
#[derive(Debug, PartialEq, Eq)]
pub struct Round {
    /// The groups in rank order, each headed by the member that this rank hears from, or by the rank itself.
    pub parts: Vec<Part>,
    /// The group that this rank speaks for.
    pub own: Range<Rank>,
    /// The ranks that hear from this one.
    pub readers: Vec<Rank>,
    /// If the last group's data spreads down a tree, the ranks that this one passes it on to, before its own.
    pub relays: Option<Vec<Rank>>,
}

impl Round {
    /// With other numbers for the peers. The groups keep theirs.
    pub fn renamed(mut self, name: impl Fn(Rank) -> Rank) -> Self {
        let heads = self.parts.iter_mut().map(|part| &mut part.head);
        heads.chain(&mut self.readers).chain(self.relays.iter_mut().flatten()).for_each(|peer| *peer = name(*peer));
        self
    }
}

/// Where each reader costs a message, the most that a member of a short group serves by itself.
const MOST_READERS: u32 = 8;

/// The powers of `radix` below `ranks`, from 1.
pub fn strides(radix: u32, ranks: u32) -> impl Iterator<Item = u32> {
    iter::successors(Some(1_u32), move |stride| stride.checked_mul(radix)).take_while(move |&stride| stride < ranks)
}

/// The group around `rank` when `ranks` are cut into groups of `size`.
pub fn aligned(rank: Rank, size: u32, ranks: u32) -> Range<Rank> {
    let start = rank - rank % size;
    start..start.saturating_add(size).min(ranks)
}

/// The rounds in which `rank` has peers. A rank hears from those at its own offset in the other groups; the members of
/// a short last group take several readers each, so nobody has to sit out.
pub fn exchange(radix: u32, ranks: u32, rank: Rank) -> impl Iterator<Item = Round> {
    rounds(radix, ranks, rank, false)
}

/// As [`exchange`]. With `may_relay`, a very short last group reaches its readers down trees.
pub fn rounds(radix: u32, ranks: u32, rank: Rank, may_relay: bool) -> impl Iterator<Item = Round> {
    let round = move |stride: u32| {
        let (own, group) = (aligned(rank, stride, ranks), aligned(rank, stride.saturating_mul(radix), ranks));
        let (offset, last) = (rank - own.start, aligned(group.end - 1, stride, ranks));
        let mut parts: Vec<_> = chunks(group.clone(), stride)
            .map(|ranks| Part { head: ranks.start + offset % (ranks.end - ranks.start), ranks })
            .collect();
        let (few, many) = (last.end - last.start, last.start - group.start);
        let mut relays = None;
        if may_relay && few < stride && many / few > MOST_READERS {
            // Each of the few is the root of a tree over every `few`-th of the many.
            let position = if own == last { offset } else { rank - group.start };
            let (tree, seat) = (position % few, if own == last { 0 } else { 1 + position / few });
            let name = |seat| if seat == 0 { last.start + tree } else { group.start + tree + (seat - 1) * few };
            let node = Tree::Knomial(MOST_READERS).node(1 + (many - tree).div_ceil(few), 0, seat).renamed(name);
            let children = node.children().map(|child| child.head).collect();
            let Some(parent) = node.parent else { return Round { parts, own, readers: children, relays } };
            parts.last_mut().expect("a group has parts").head = parent;
            relays = Some(children);
        }
        let readers = (parts.iter().filter(|part| part.ranks != own))
            .flat_map(|part| (part.ranks.start + offset..part.ranks.end).step_by(own.len()))
            .collect();
        Round { parts, own, readers, relays }
    };
    strides(radix, ranks).map(round).filter(|round| round.parts.len() > 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pattern::{FLAT, heads};

    fn peers(radix: u32, ranks: u32, rank: Rank) -> Vec<(Vec<Rank>, Vec<Rank>)> {
        exchange(radix, ranks, rank).map(|round| (heads(&round.parts).collect(), round.readers)).collect()
    }

    #[test]
    fn radix_two_on_a_power_of_two_flips_one_bit_a_round() {
        assert_eq!(peers(2, 8, 5), [(vec![4, 5], vec![4]), (vec![5, 7], vec![7]), (vec![1, 5], vec![1])]);
    }

    #[test]
    fn a_short_last_group_serves_everyone() {
        assert_eq!(peers(2, 5, 4), [(vec![0, 4], vec![0, 1, 2, 3])]);
        assert_eq!(peers(2, 5, 2).last(), Some(&(vec![2, 4], vec![])));
    }

    #[test]
    fn flat_is_one_round_and_one_rank_has_none() {
        assert_eq!(peers(FLAT, 3, 1), [(vec![0, 1, 2], vec![0, 2])]);
        assert_eq!(peers(8, 1, 0), []);
    }
}
