//! Trees over rank order.
//!
//! Whatever the root, every subtree is a run of consecutive ranks. So each tree can reduce with an op that does not
//! commute, and can gather into consecutive blocks. A kind of tree is just a way to divide such a run.

use std::cmp::Ordering;
use std::ops::Range;

use super::{Part, chunks, heads, strides};
use crate::Rank;

#[derive(Clone, Copy, Debug)]
pub enum Tree {
    /// Every rank is a child of the root.
    Linear,
    /// Halves the ranks again and again.
    Binomial,
    /// Cuts at powers of the radix: the canonical order, if that is a power of two. Radix 2 is the in-order binomial tree.
    Knomial(u32),
    /// As `Knomial`, but each subtree without the root is headed by the member that the second number counts to.
    Turned(u32, u32),
    /// At most two children each.
    Binary,
    /// This many chains hang from the root, and at least one on each side of it that has ranks.
    Chains(u32),
}

/// One rank's place in a tree.
#[derive(Debug, PartialEq, Eq)]
pub struct Node {
    pub parent: Option<Rank>,
    /// The rank and all below it.
    pub ranks: Range<Rank>,
    /// How the subtree grows from the rank alone. Each round joins adjacent parts, of which the rank heads one.
    pub rounds: Vec<Vec<Part>>,
    rank: Rank,
}

impl Node {
    pub fn alone(rank: Rank) -> Self {
        Self { parent: None, ranks: rank..rank + 1, rounds: Vec::new(), rank }
    }

    /// With other numbers for the rank and its peers. The runs keep theirs.
    pub fn renamed(mut self, name: impl Fn(Rank) -> Rank) -> Self {
        let heads = self.rounds.iter_mut().flatten().map(|part| &mut part.head);
        heads.chain(&mut self.parent).chain([&mut self.rank]).for_each(|rank| *rank = name(*rank));
        self
    }

    /// Joins the root of one tree to its place in the tree `above`.
    pub fn under(mut self, mut above: Self) -> Self {
        self.rounds.append(&mut above.rounds);
        Self { rounds: self.rounds, ..above }
    }

    pub fn is_leaf(&self) -> bool {
        self.rounds.is_empty()
    }

    /// The children with their subtrees, from the first round's to the last's.
    pub fn children(&self) -> impl DoubleEndedIterator<Item = &Part> {
        self.rounds.iter().flatten().filter(|part| part.head != self.rank)
    }

    /// For each round, the ranks whose partial results it joins.
    pub fn operands(&self) -> impl DoubleEndedIterator<Item = impl Iterator<Item = Rank>> {
        self.rounds.iter().map(|parts| heads(parts))
    }

    /// Where `ranks` lie within the subtree.
    pub fn offsets(&self, ranks: &Range<Rank>) -> Range<u32> {
        ranks.start - self.ranks.start..ranks.end - self.ranks.start
    }
}

impl Tree {
    /// Finds `rank` by descending from the root.
    pub fn node(self, ranks: u32, root: Rank, rank: Rank) -> Node {
        if matches!(self, Self::Linear) && rank != root {
            return Node { parent: Some(root), ..Node::alone(rank) };
        }
        let mut node = Node { parent: None, ranks: 0..ranks, rounds: Vec::new(), rank };
        let mut whole = Part { head: root, ranks: 0..ranks };
        while whole.ranks.len() > 1 {
            let parts = self.divide(&whole, whole.ranks == (0..ranks));
            let next = parts[parts.partition_point(|part| part.ranks.end <= rank)].clone();
            if whole.head == rank {
                node.rounds.push(parts);
            } else if next.head == rank {
                (node.parent, node.ranks) = (Some(whole.head), next.ranks.clone());
            }
            whole = if matches!(self, Self::Chains(_)) { skip_along(next, rank) } else { next };
        }
        node.rounds.reverse();
        node
    }

    /// Two or more adjacent parts, one of which keeps the head.
    fn divide(self, whole: &Part, is_top: bool) -> Vec<Part> {
        let size = whole.ranks.end - whole.ranks.start;
        let cut = |size| chunks(whole.ranks.clone(), size).map(|ranks| Part::led_by(whole.head, ranks)).collect();
        let middle = |ranks: &Range<Rank>| ranks.start.midpoint(ranks.end);
        let nearest = |ranks: &Range<Rank>| whole.head.clamp(ranks.start, ranks.end - 1);
        match self {
            Self::Linear => cut(1),
            Self::Binomial => cut(size.div_ceil(2)),
            Self::Knomial(radix) => cut(strides(radix, size).last().unwrap_or(1)),
            Self::Turned(radix, turn) => {
                let mut parts = Self::Knomial(radix).divide(whole, is_top);
                let others = parts.iter_mut().filter(|part| part.head != whole.head);
                others.for_each(|part| part.head += turn % (part.ranks.end - part.ranks.start));
                parts
            }
            Self::Binary => branch(whole, 2, middle),
            Self::Chains(chains) => branch(whole, if is_top { chains } else { 1 }, nearest),
        }
    }
}

/// The rest of a `chain` from the link before `rank` on, so that finding a rank does not take a step for each link.
fn skip_along(chain: Part, rank: Rank) -> Part {
    match rank.cmp(&chain.head) {
        Ordering::Equal => chain,
        Ordering::Greater => Part { head: rank - 1, ranks: rank - 1..chain.ranks.end },
        Ordering::Less => Part { head: rank + 1, ranks: chain.ranks.start..rank + 2 },
    }
}

/// The head alone, between `branches` runs of the other ranks, which the two sides share by their size.
fn branch(whole: &Part, branches: u32, head_of: impl Fn(&Range<Rank>) -> Rank) -> Vec<Part> {
    let &Part { head, ranks: Range { start, end } } = whole;
    let (below, above) = (head - start, end - head - 1);
    let lower = match (below, above) {
        (0, _) => 0,
        (_, 0) => branches,
        _ => (branches * below).div_ceil(below + above).min(branches - 1).max(1),
    };
    let side = |first: Rank, size: u32, runs: u32| {
        let runs = (0..runs).map(move |run| first + size * run / runs..first + size * (run + 1) / runs);
        runs.filter(|ranks| !ranks.is_empty()).map(|ranks| Part { head: head_of(&ranks), ranks })
    };
    let upper = side(head + 1, above, (branches - lower).max(1));
    side(start, below, lower).chain([Part { head, ranks: head..head + 1 }]).chain(upper).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TREES: [Tree; 7] = [
        Tree::Linear,
        Tree::Binomial,
        Tree::Knomial(2),
        Tree::Knomial(8),
        Tree::Binary,
        Tree::Chains(1),
        Tree::Chains(4),
    ];

    /// Each rank's parent; the root stands for its own.
    fn parents(tree: Tree, ranks: u32, root: Rank) -> Vec<Rank> {
        (0..ranks).map(|rank| tree.node(ranks, root, rank).parent.unwrap_or(root)).collect()
    }

    fn depth(tree: Tree, ranks: u32, root: Rank) -> usize {
        let above = |rank| std::iter::successors(Some(rank), |&rank| tree.node(ranks, root, rank).parent).count() - 1;
        (0..ranks).map(above).max().unwrap()
    }

    #[test]
    fn each_kind_has_its_shape() {
        assert_eq!(parents(Tree::Linear, 4, 2), [2, 2, 2, 2]);
        assert_eq!(parents(Tree::Binomial, 6, 0), [0, 0, 0, 0, 3, 3]);
        assert_eq!(parents(Tree::Knomial(2), 6, 0), [0, 0, 0, 2, 0, 4]);
        assert_eq!(parents(Tree::Knomial(2), 6, 3), [3, 0, 3, 3, 3, 4]);
        assert_eq!(parents(Tree::Knomial(3), 7, 0), [0, 0, 0, 0, 3, 3, 0]);
        assert_eq!(parents(Tree::Binary, 7, 0), [0, 2, 0, 2, 5, 0, 5]);
        assert_eq!(parents(Tree::Chains(1), 5, 0), [0, 0, 1, 2, 3]);
        assert_eq!(parents(Tree::Chains(1), 5, 2), [1, 2, 2, 2, 3]);
        assert_eq!(parents(Tree::Chains(4), 9, 0), [0, 0, 1, 0, 3, 0, 5, 0, 7]);
    }

    #[test]
    fn parents_and_children_agree_and_subtrees_are_runs() {
        for (tree, ranks) in TREES.into_iter().flat_map(|tree| (1..20).map(move |ranks| (tree, ranks))) {
            for root in 0..ranks {
                let nodes: Vec<_> = (0..ranks).map(|rank| tree.node(ranks, root, rank)).collect();
                assert_eq!((nodes[root as usize].parent, &nodes[root as usize].ranks), (None, &(0..ranks)));
                for node in &nodes {
                    let mut covered = vec![node.rank];
                    for child in node.children() {
                        let below = &nodes[child.head as usize];
                        assert_eq!((below.parent, &below.ranks), (Some(node.rank), &child.ranks));
                        covered.extend(child.ranks.clone());
                    }
                    covered.sort_unstable();
                    assert!(covered.into_iter().eq(node.ranks.clone()), "{tree:?} of {ranks} at {root}");
                }
            }
        }
    }

    #[test]
    fn depth_and_fan_out_are_bounded_at_any_root() {
        for root in [0, 1, 50, 127] {
            assert_eq!(depth(Tree::Knomial(16), 128, root), 2);
            assert!([Tree::Binomial, Tree::Knomial(2), Tree::Binary].iter().all(|&tree| depth(tree, 128, root) <= 7));
            assert!((0..128).all(|rank| Tree::Binary.node(128, root, rank).children().count() <= 2));
            assert!(Tree::Chains(4).node(128, root, root).children().count() <= 4);
        }
    }
}
