//! Which algorithm serves a call, and why.

use crate::Collective::{self, *};
use crate::{Algorithm, Overrides, Query, registry};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    pub algorithm: &'static Algorithm,
    pub reason: &'static str,
}

/// A default, for the calls within both of its bounds that no earlier rule takes. A type's maximum is no bound.
#[derive(Debug)]
pub struct Rule {
    pub collective: Collective,
    pub max_ranks: u32,
    pub max_bytes: u64,
    pub choice: Choice,
}

/// The override if there is one that is right for the op, and otherwise the default.
#[inline]
pub fn choose(query: &Query, overrides: &Overrides) -> Choice {
    if let Some(algorithm) = overrides.get(query.collective)
        && algorithm.fits(query)
    {
        return Choice { algorithm, reason: "it was asked for by name" };
    }
    let mut rules = rules(query.collective).iter();
    let rule = rules.find(|rule| query.ranks <= rule.max_ranks && query.bytes <= rule.max_bytes);
    rule.expect("each collective's last rule has no bounds").choice
}

/// The defaults for one collective, in the order they are tried.
#[inline]
pub fn rules(collective: Collective) -> &'static [Rule] {
    BY_COLLECTIVE[collective as usize]
}

const ANY_RANKS: u32 = u32::MAX;
const ANY_SIZE: u64 = u64::MAX;
const KIB: u64 = 1024;

const ONE_ROUND: &str = "with little data on few ranks, one round is the shortest wait";
const FEW_READS: &str = "with little data on many ranks, a few rounds cost less than hearing from every rank";
const FEWEST_BYTES: &str = "each block goes straight to where it is needed, which moves the fewest bytes";
const SHARED_WORK: &str = "a long vector is reduced fastest when every rank takes a piece";
const ONE_PEER: &str = "with one peer, cutting the vector up would only add copies";
const WIDE_TREE: &str = "one write serves many readers at any size, and receivers need not know the root's size";
const ROOT_BOUND: &str = "the root handles every block anyway, and the others need not know its size";
const LOCAL_COUNTS: &str = "the counts differ from block to block, so each block travels by itself";
const SHORT_PREFIX: &str = "with little data, wide groups need the fewest rounds";
const LONG_PREFIX: &str = "with a long vector, pairs of groups need the fewest reads";
const EDGES: &str = "the topology's edges are the messages";

/// Three promises hold here, and tests keep them. Every default is canonical, so a reduction's bits do not depend on
/// the rule. Every default for unbounded sizes is pipelined, so its scratch is bounded. Bcast, gather and scatter take
/// no notice of size, because a receiver that expects more than is sent must still choose as the sender does.
static DEFAULTS: &[Rule] = &[
    rule(Allgather, 16, ANY_SIZE, "direct", FEWEST_BYTES),
    rule(Allgather, ANY_RANKS, 256, "radix8", FEW_READS),
    rule(Allgather, ANY_RANKS, ANY_SIZE, "direct", FEWEST_BYTES),
    rule(Allgatherv, ANY_RANKS, ANY_SIZE, "direct", LOCAL_COUNTS),
    rule(Allreduce, 2, 16 * KIB, "direct", ONE_ROUND),
    rule(Allreduce, 8, 2 * KIB, "direct", ONE_ROUND),
    rule(Allreduce, 8, ANY_SIZE, "reduce_scatter_allgather", SHARED_WORK),
    rule(Allreduce, 32, 4 * KIB, "radix8", FEW_READS),
    rule(Allreduce, 32, ANY_SIZE, "reduce_scatter_allgather", SHARED_WORK),
    rule(Allreduce, ANY_RANKS, 16 * KIB, "radix8", FEW_READS),
    rule(Allreduce, ANY_RANKS, ANY_SIZE, "reduce_scatter_allgather", SHARED_WORK),
    rule(Alltoall, 32, ANY_SIZE, "direct", FEWEST_BYTES),
    rule(Alltoall, ANY_RANKS, 64, "bruck8", FEW_READS),
    rule(Alltoall, ANY_RANKS, ANY_SIZE, "direct", FEWEST_BYTES),
    rule(Alltoallv, ANY_RANKS, ANY_SIZE, "direct", LOCAL_COUNTS),
    rule(Alltoallw, ANY_RANKS, ANY_SIZE, "direct", LOCAL_COUNTS),
    rule(Barrier, 8, ANY_SIZE, "direct", ONE_ROUND),
    rule(Barrier, ANY_RANKS, ANY_SIZE, "radix8", FEW_READS),
    rule(Bcast, ANY_RANKS, ANY_SIZE, "knomial", WIDE_TREE),
    rule(Exscan, ANY_RANKS, 4 * KIB, "radix8", SHORT_PREFIX),
    rule(Exscan, ANY_RANKS, ANY_SIZE, "recursive_doubling", LONG_PREFIX),
    rule(Gather, ANY_RANKS, ANY_SIZE, "linear", ROOT_BOUND),
    rule(Gatherv, ANY_RANKS, ANY_SIZE, "linear", LOCAL_COUNTS),
    rule(Reduce, 2, ANY_SIZE, "linear", ONE_PEER),
    rule(Reduce, 8, 16 * KIB, "linear", ONE_ROUND),
    rule(Reduce, 8, ANY_SIZE, "reduce_scatter_gather", SHARED_WORK),
    rule(Reduce, ANY_RANKS, 32 * KIB, "knomial", FEW_READS),
    rule(Reduce, ANY_RANKS, ANY_SIZE, "reduce_scatter_gather", SHARED_WORK),
    rule(ReduceScatter, ANY_RANKS, ANY_SIZE, "direct", LOCAL_COUNTS),
    rule(ReduceScatterBlock, 16, ANY_SIZE, "direct", FEWEST_BYTES),
    rule(ReduceScatterBlock, ANY_RANKS, 64, "knomial", FEW_READS),
    rule(ReduceScatterBlock, ANY_RANKS, ANY_SIZE, "direct", FEWEST_BYTES),
    rule(Scan, ANY_RANKS, 4 * KIB, "radix8", SHORT_PREFIX),
    rule(Scan, ANY_RANKS, ANY_SIZE, "recursive_doubling", LONG_PREFIX),
    rule(Scatter, ANY_RANKS, ANY_SIZE, "linear", ROOT_BOUND),
    rule(Scatterv, ANY_RANKS, ANY_SIZE, "linear", LOCAL_COUNTS),
    rule(NeighborAllgather, ANY_RANKS, ANY_SIZE, "direct", EDGES),
    rule(NeighborAllgatherv, ANY_RANKS, ANY_SIZE, "direct", EDGES),
    rule(NeighborAlltoall, ANY_RANKS, ANY_SIZE, "direct", EDGES),
    rule(NeighborAlltoallv, ANY_RANKS, ANY_SIZE, "direct", EDGES),
    rule(NeighborAlltoallw, ANY_RANKS, ANY_SIZE, "direct", EDGES),
];

const fn rule(collective: Collective, max_ranks: u32, max_bytes: u64, name: &str, reason: &'static str) -> Rule {
    let algorithm = registry::find(collective, name).expect("a default names an algorithm of its collective");
    Rule { collective, max_ranks, max_bytes, choice: Choice { algorithm, reason } }
}

/// [`DEFAULTS`] cut after each rule without bounds, so that a choice looks only at its own collective's rules.
static BY_COLLECTIVE: [&[Rule]; Collective::ALL.len()] = {
    let mut table: [&[Rule]; _] = [&[]; _];
    let (mut rest, mut collective, mut index) = (DEFAULTS, 0, 0);
    while !rest.is_empty() {
        let rule = &rest[index];
        assert!(rule.collective as usize == collective, "rules follow `Collective::ALL`, each ending without bounds");
        index += 1;
        if rule.max_ranks == ANY_RANKS && rule.max_bytes == ANY_SIZE {
            (table[collective], rest) = rest.split_at(index);
            (collective, index) = (collective + 1, 0);
        }
    }
    assert!(collective == table.len(), "every collective has a rule");
    table
};
