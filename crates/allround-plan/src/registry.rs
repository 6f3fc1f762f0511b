//! Every algorithm, by name. Selection, `allround explain`, the manual's table and the verifier's tests all read this.

use std::hash::{Hash, Hasher};
use std::{fmt, ptr};

use crate::Collective::{self, *};
use crate::algorithm::{
    bruck, direct, dissemination, exchange, halving, neighbor, pairwise, prefix, rabenseifner, ring, tree,
};
use crate::builder::Builder;
use crate::pattern::FLAT;
use crate::pattern::Tree::{Binary, Binomial, Chains, Knomial, Linear};
use crate::{Plan, Query, Shape};

/// How a reduction's operands are combined, from the strongest promise to the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Order {
    /// As the binary tree of adjacent pairs, so all such algorithms give the same bits. Those that only move data count.
    Canonical,
    /// In rank order with other brackets: right for any op, but rounded differently.
    Ranked,
    /// In some fixed order: right only if the op commutes.
    Commuted,
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Canonical => "canonical",
            Self::Ranked => "rank order",
            Self::Commuted => "commutative only",
        })
    }
}

/// A row of the registry. The verifier's tests hold it to `order` and `pipelined`.
#[derive(Debug)]
pub struct Algorithm {
    /// Unique among the algorithms of each of its collectives.
    pub name: &'static str,
    pub collectives: &'static [Collective],
    /// What it does, in a line.
    pub summary: &'static str,
    /// The weakest for any number of ranks and any root.
    pub order: Order,
    /// Whether its plans are [`Plan::pipelined`].
    pub pipelined: bool,
    build: fn(&mut Builder),
}

impl Algorithm {
    /// One rank's steps.
    ///
    /// # Panics
    /// If the shape is not of one of its collectives, names a rank or root that does not exist, lacks the topology of a
    /// neighbour collective, or needs more than 65,536 messages to one peer (a ring of over 32,768 ranks).
    pub fn plan(&self, shape: &Shape) -> Plan {
        assert!(self.collectives.contains(&shape.collective), "{} is no algorithm for {}", self.name, shape.collective);
        assert!(shape.rank < shape.ranks && shape.root < shape.ranks, "rank or root out of range in {shape:?}");
        let mut builder = Builder::new(shape);
        (self.build)(&mut builder);
        builder.finish(self.pipelined)
    }

    /// Whether it is right for the call, with any root and fan-out.
    #[inline]
    pub fn fits(&self, query: &Query) -> bool {
        match self.order {
            Order::Canonical => true,
            Order::Ranked => !query.reproducible,
            Order::Commuted => !query.reproducible && query.commutative,
        }
    }

    fn key(&self) -> (Collective, &str) {
        (self.collectives[0], self.name)
    }

    const fn order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    /// For an algorithm with messages of several blocks.
    const fn unpipelined(self) -> Self {
        Self { pipelined: false, ..self }
    }
}

/// The address is only a shortcut: the compiler may keep several copies of a row.
impl PartialEq for Algorithm {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other) || self.key() == other.key()
    }
}

impl Eq for Algorithm {}

/// By content, so that it is the same in every process.
impl Hash for Algorithm {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

/// The algorithms for one collective.
pub fn algorithms(collective: Collective) -> impl Iterator<Item = &'static Algorithm> {
    REGISTRY.iter().filter(move |algorithm| algorithm.collectives.contains(&collective))
}

/// A canonical and pipelined algorithm, unless the row goes on to say otherwise.
const fn row(
    collectives: &'static [Collective],
    name: &'static str,
    build: fn(&mut Builder),
    summary: &'static str,
) -> Algorithm {
    Algorithm { name, collectives, summary, order: Order::Canonical, pipelined: true, build }
}

const ALLGATHERS: &[Collective] = &[Allgather, Allgatherv];
const ALLTOALLS: &[Collective] = &[Alltoall, Alltoallv, Alltoallw];
const REDUCE_SCATTERS: &[Collective] = &[ReduceScatter, ReduceScatterBlock];
const NEIGHBOR_ALLGATHERS: &[Collective] = &[NeighborAllgather, NeighborAllgatherv];
const NEIGHBOR_ALLTOALLS: &[Collective] = &[NeighborAlltoall, NeighborAlltoallv, NeighborAlltoallw];

#[rustfmt::skip]
static REGISTRY: &[Algorithm] = &[
    row(ALLGATHERS, "direct", direct::allgather,
        "each rank writes its block once and reads all the others"),
    row(ALLGATHERS, "radix8", |b| exchange::allgather(b, 8),
        "groups of 8, then of 64, and so on, exchange what they hold").unpipelined(),
    row(ALLGATHERS, "recursive_doubling", |b| exchange::allgather(b, 2),
        "groups of 2, then of 4, and so on, exchange what they hold").unpipelined(),
    row(ALLGATHERS, "bruck", bruck::allgather,
        "each rank passes on all that it holds, at doubling distances").unpipelined(),
    row(ALLGATHERS, "ring", ring::allgather,
        "each block travels once round a ring"),

    row(&[Allreduce, Barrier], "direct", |b| exchange::allreduce(b, FLAT),
        "each rank writes once and combines what all ranks wrote"),
    row(&[Allreduce, Barrier], "radix8", |b| exchange::allreduce(b, 8),
        "groups of 8, then of 64, and so on, exchange partial results"),
    row(&[Allreduce, Barrier], "recursive_doubling", |b| exchange::allreduce(b, 2),
        "groups of 2, then of 4, and so on, exchange partial results"),
    row(&[Allreduce, Barrier], "knomial", |b| tree::allreduce(b, Knomial(8)),
        "up a tree of radix 8 to rank 0, and down again"),
    row(&[Allreduce], "reduce_scatter_allgather", direct::allreduce,
        "each rank reduces one piece of the vector and writes it once for all"),
    row(&[Allreduce], "rabenseifner", rabenseifner::allreduce,
        "reduce-scatter by halving, then allgather by doubling").order(Order::Ranked).unpipelined(),
    row(&[Allreduce], "ring", ring::allreduce,
        "each piece goes round a ring to be reduced, and again to be shared").order(Order::Commuted),
    row(&[Barrier], "dissemination", dissemination::barrier,
        "each rank signals one other, at doubling distances"),

    row(ALLTOALLS, "direct", direct::alltoall,
        "each rank sends all its blocks, then receives"),
    row(ALLTOALLS, "pairwise", pairwise::alltoall,
        "each rank swaps blocks with one peer after another"),
    row(&[Alltoall], "bruck", |b| bruck::alltoall(b, 2),
        "blocks are forwarded in bundles, by the binary digits of their distance").unpipelined(),
    row(&[Alltoall], "bruck8", |b| bruck::alltoall(b, 8),
        "blocks are forwarded in bundles, by the octal digits of their distance").unpipelined(),

    row(&[Bcast], "linear", |b| tree::bcast(b, Linear),
        "the root writes once for all"),
    row(&[Bcast], "knomial", |b| tree::bcast(b, Knomial(16)),
        "down a tree of radix 16"),
    row(&[Bcast], "binomial", |b| tree::bcast(b, Binomial),
        "down a tree that halves the ranks"),
    row(&[Bcast], "in_order_binomial", |b| tree::bcast(b, Knomial(2)),
        "down a tree that cuts the ranks at powers of two"),
    row(&[Bcast], "binary", |b| tree::bcast(b, Binary),
        "down a tree with two children for each rank"),
    row(&[Bcast], "pipeline", |b| tree::bcast(b, Chains(1)),
        "along one chain on each side of the root"),
    row(&[Bcast], "chains", |b| tree::bcast(b, Chains(4)),
        "along four chains"),
    row(&[Bcast], "scatter_allgather", direct::bcast,
        "the root sends each rank one piece, which that rank shares"),

    row(&[Exscan], "radix8", |b| prefix::exscan(b, 8),
        "groups of 8, then of 64, and so on, pass their totals to later groups"),
    row(&[Exscan], "recursive_doubling", |b| prefix::exscan(b, 2),
        "groups of 2, then of 4, and so on, pass their totals to the next group"),
    row(&[Exscan], "pipeline", prefix::exscan_chain,
        "each rank extends the prefix of the one before").order(Order::Ranked),

    row(&[Gather, Gatherv], "linear", |b| tree::gather(b, Linear),
        "each rank sends to the root"),
    row(&[Gather], "knomial", |b| tree::gather(b, Knomial(8)),
        "blocks collect up a tree of radix 8").unpipelined(),
    row(&[Gather], "binomial", |b| tree::gather(b, Binomial),
        "blocks collect up a tree that halves the ranks").unpipelined(),

    row(&[Reduce], "linear", |b| tree::reduce(b, Linear),
        "the root combines all vectors in one pass"),
    row(&[Reduce], "knomial", |b| tree::reduce(b, Knomial(8)),
        "up a tree of radix 8"),
    row(&[Reduce], "binomial", |b| tree::reduce(b, Binomial),
        "up a tree that halves the ranks").order(Order::Ranked),
    row(&[Reduce], "in_order_binomial", |b| tree::reduce(b, Knomial(2)),
        "up a tree that cuts the ranks at powers of two"),
    row(&[Reduce], "binary", |b| tree::reduce(b, Binary),
        "up a tree with two children for each rank").order(Order::Ranked),
    row(&[Reduce], "pipeline", |b| tree::reduce(b, Chains(1)),
        "along one chain on each side of the root").order(Order::Ranked),
    row(&[Reduce], "chains", |b| tree::reduce(b, Chains(4)),
        "along four chains").order(Order::Ranked),
    row(&[Reduce], "reduce_scatter_gather", direct::reduce,
        "each rank reduces one piece of the vector and sends it to the root"),
    row(&[Reduce], "rabenseifner", rabenseifner::reduce,
        "reduce-scatter by halving, then gather by doubling").order(Order::Ranked).unpipelined(),

    row(REDUCE_SCATTERS, "direct", direct::reduce_scatter,
        "each rank combines its block from all ranks in one pass"),
    row(REDUCE_SCATTERS, "knomial", |b| tree::reduce_scatter(b, Knomial(8)),
        "all blocks are reduced up a tree of radix 8, and scattered down it").unpipelined(),
    row(REDUCE_SCATTERS, "recursive_halving", halving::reduce_scatter,
        "ranks swap half of their blocks, at halving distances").order(Order::Commuted).unpipelined(),
    row(REDUCE_SCATTERS, "ring", ring::reduce_scatter,
        "each block is reduced on its way round a ring").order(Order::Commuted),

    row(&[Scan], "radix8", |b| prefix::scan(b, 8),
        "groups of 8, then of 64, and so on, pass their totals to later groups"),
    row(&[Scan], "recursive_doubling", |b| prefix::scan(b, 2),
        "groups of 2, then of 4, and so on, pass their totals to the next group"),
    row(&[Scan], "pipeline", prefix::scan_chain,
        "each rank extends the prefix of the one before").order(Order::Ranked),

    row(&[Scatter, Scatterv], "linear", |b| tree::scatter(b, Linear),
        "the root sends to each rank"),
    row(&[Scatter], "knomial", |b| tree::scatter(b, Knomial(8)),
        "blocks spread down a tree of radix 8").unpipelined(),
    row(&[Scatter], "binomial", |b| tree::scatter(b, Binomial),
        "blocks spread down a tree that halves the ranks").unpipelined(),

    row(NEIGHBOR_ALLGATHERS, "direct", neighbor::allgather,
        "each rank writes its block once for all its neighbours"),
    row(NEIGHBOR_ALLTOALLS, "direct", neighbor::alltoall,
        "one message on each edge"),
];
