//! Every algorithm, by name. Selection, `allround explain`, the manual's table and the verifier's tests all read this.

use std::hash::{Hash, Hasher};
use std::{fmt, ptr};

use crate::Collective::{self, *};
use crate::algorithm::node::Brackets::{self, ByNode};
use crate::algorithm::node::stripes::Stripes::{Many, One};
use crate::algorithm::node::{self, blocks, bundles, leaders, stripes};
use crate::algorithm::{
    bruck, direct, dissemination, exchange, halving, neighbor, pairwise, prefix, rabenseifner, ring, tree,
};
use crate::builder::Builder;
use crate::pattern::Tree::{Binary, Binomial, Chains, Knomial, Linear};
use crate::pattern::{FLAT, Levels};
use crate::{Arrangement, Placement, Plan, Query, Shape};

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

/// A row of the registry. The verifier's tests hold it to `order`, `pipelined` and `splits`.
#[derive(Debug)]
pub struct Algorithm {
    /// Unique among the algorithms of each of its collectives.
    pub name: &'static str,
    pub collectives: &'static [Collective],
    /// What it does, in a line.
    pub summary: &'static str,
    /// The weakest on one node, for any number of ranks and any root. See [`Algorithm::order_on`] for several.
    pub order: Order,
    /// Whether its plans are [`Plan::pipelined`].
    pub pipelined: bool,
    /// Whether it may cut a vector into several blocks, as [`Plan::split`] then says.
    pub splits: bool,
    /// More ranks would need more streams to one peer than a plan can number.
    pub max_ranks: u32,
    /// For one that follows the placement, its order where nodes are merely consecutive, and where they interleave.
    placed: Option<[Order; 2]>,
    build: fn(&mut Builder),
}

impl Algorithm {
    /// One rank's steps.
    ///
    /// # Panics
    /// If the shape is not of one of its collectives, names a rank or root that does not exist, lacks the topology of a
    /// neighbour collective, has a placement of other ranks, or has more than [`Algorithm::max_ranks`].
    pub fn plan(&self, shape: &Shape) -> Plan {
        assert!(self.collectives.contains(&shape.collective), "{} is no algorithm for {}", self.name, shape.collective);
        assert!(shape.rank < shape.ranks && shape.root < shape.ranks, "rank or root out of range in {shape:?}");
        assert!(shape.placement.is_none_or(|placement| placement.ranks() == shape.ranks), "a placement of other ranks");
        let one_node =
            (self.follows_placement() && shape.placement.is_none()).then(|| Placement::by_slot(shape.ranks, 1));
        let mut builder = Builder::new(&Shape { placement: shape.placement.or(one_node.as_ref()), ..*shape });
        (self.build)(&mut builder);
        builder.finish(self.pipelined)
    }

    /// Whether it treats the ranks of a node together.
    pub const fn follows_placement(&self) -> bool {
        self.placed.is_some()
    }

    /// Its order on placements of one kind, with any root and fan-out.
    #[inline]
    pub const fn order_on(&self, layout: Arrangement) -> Order {
        match (self.placed, layout) {
            (Some([order, _]), Arrangement::Consecutive) | (Some([_, order]), Arrangement::Interleaved) => order,
            _ => self.order,
        }
    }

    /// Its order in a word or two, which docs/algorithms.md explains.
    pub fn order_text(&self) -> String {
        match self.placed {
            Some(orders) if orders != [self.order; 2] => "by node".into(),
            _ => self.order.to_string(),
        }
    }

    /// Whether it is right for the call, with any root and fan-out.
    #[inline]
    pub fn fits(&self, query: &Query) -> bool {
        query.ranks <= self.max_ranks
            && !(self.splits && query.needs_whole_vector())
            && match self.order_on(query.layout) {
                Order::Canonical => true,
                _ if !query.collective.reduces() => true,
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

    /// For an algorithm that follows the placement, and only moves data or keeps the canonical order.
    const fn placed(self) -> Self {
        Self { placed: Some([Order::Canonical; 2]), ..self }
    }

    /// For one that reduces each node by itself first.
    const fn by_node(self) -> Self {
        Self { placed: Some([Order::Ranked, Order::Commuted]), ..self }
    }

    /// For one that reduces each cache's ranks first, which a [`Query`] does not show to be consecutive.
    const fn by_cache(self) -> Self {
        Self { order: Order::Commuted, placed: Some([Order::Commuted; 2]), ..self }
    }

    /// For a scan that goes by node only where each node's ranks are consecutive.
    const fn by_run(self) -> Self {
        Self { placed: Some([Order::Ranked, Order::Canonical]), ..self }
    }

    const fn splitting(self) -> Self {
        Self { splits: true, ..self }
    }

    const fn up_to(self, max_ranks: u32) -> Self {
        Self { max_ranks, ..self }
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
    Algorithm {
        name,
        collectives,
        summary,
        order: Order::Canonical,
        pipelined: true,
        splits: false,
        max_ranks: u32::MAX,
        placed: None,
        build,
    }
}

/// The messages that a plan can address to one peer.
const STREAMS: u32 = 1 << u16::BITS;

const ALLGATHERS: &[Collective] = &[Allgather, Allgatherv];
const ALLTOALLS: &[Collective] = &[Alltoall, Alltoallv, Alltoallw];
const REDUCE_SCATTERS: &[Collective] = &[ReduceScatter, ReduceScatterBlock];
const NEIGHBOR_ALLGATHERS: &[Collective] = &[NeighborAllgather, NeighborAllgatherv];
const NEIGHBOR_ALLTOALLS: &[Collective] = &[NeighborAlltoall, NeighborAlltoallv, NeighborAlltoallw];

#[rustfmt::skip]
static REGISTRY: &[Algorithm] = &[
    row(ALLGATHERS, "direct", direct::allgather,
        "each rank writes its block once and reads all the others"),
    row(ALLGATHERS, "radix8", |b| exchange::allgather(b, b.radix(8)),
        "groups of 8, then of 64, and so on, exchange what they hold").unpipelined(),
    row(ALLGATHERS, "recursive_doubling", |b| exchange::allgather(b, 2),
        "groups of 2, then of 4, and so on, exchange what they hold").unpipelined(),
    row(ALLGATHERS, "bruck", bruck::allgather,
        "each rank passes on all that it holds, at doubling distances").unpipelined(),
    row(ALLGATHERS, "ring", ring::allgather,
        "each block travels once round a ring").up_to(STREAMS),
    row(ALLGATHERS, "node_blocks", blocks::allgather,
        "each block goes to one rank of every node, which shares it there").placed().up_to(STREAMS),
    row(&[Allgather], "node_exchange", bundles::allgather,
        "one rank of each node collects its blocks, and exchanges them in groups of 4").placed().unpipelined(),

    row(&[Allreduce, Barrier], "direct", |b| exchange::allreduce(b, FLAT),
        "each rank writes once and combines what all ranks wrote"),
    row(&[Allreduce, Barrier], "radix8", |b| exchange::allreduce(b, b.radix(8)),
        "groups of 8, then of 64, and so on, exchange partial results"),
    row(&[Allreduce, Barrier], "recursive_doubling", |b| exchange::allreduce(b, 2),
        "groups of 2, then of 4, and so on, exchange partial results"),
    row(&[Allreduce, Barrier], "knomial", |b| tree::allreduce(b, Knomial(b.radix(8))),
        "up a tree of radix 8 to rank 0, and down again"),
    row(&[Allreduce], "reduce_scatter_allgather", direct::allreduce,
        "each rank reduces one piece of the vector and writes it once for all").splitting(),
    row(&[Allreduce], "rabenseifner", rabenseifner::allreduce,
        "reduce-scatter by halving, then allgather by doubling").order(Order::Ranked).unpipelined().splitting(),
    row(&[Allreduce], "ring", ring::allreduce,
        "each piece goes round a ring to be reduced, and again to be shared")
        .order(Order::Commuted).up_to(STREAMS / 2).splitting(),
    row(&[Allreduce, Barrier], "node_exchange", |b| leaders::allreduce_by_exchange(b, leaders::upward(b)),
        "one rank of each node collects its result, and exchanges it in groups of 4").by_node(),
    row(&[Allreduce, Barrier], "node_tree", leaders::allreduce_by_tree,
        "up a tree in each node and one of radix 8 between them, and down again").by_node(),
    row(&[Allreduce], "cache_exchange", |b| leaders::allreduce_by_exchange(b, Levels::Caches),
        "as node_exchange, but reducing by cache, NUMA node and socket").by_cache(),
    row(&[Allreduce], "node_striped_exchange", stripes::allreduce_by_exchange,
        "several ranks of each node reduce a stripe each, and exchange it in pairs").by_node().splitting(),
    row(&[Allreduce], "node_stripes", |b| stripes::allreduce(b, ByNode, Many),
        "several ranks of each node reduce a stripe each, up and down a tree of its own").by_node().splitting(),
    row(&[Allreduce], "node_canonical_tree", |b| stripes::allreduce(b, Brackets::Canonical, One),
        "up the canonical tree, each subtree on a node that has part of it, and down again").placed(),
    row(&[Allreduce], "node_canonical_stripes", |b| stripes::allreduce(b, Brackets::Canonical, Many),
        "several stripes go up the canonical tree, each on other ranks and nodes").placed().splitting(),
    row(&[Barrier], "dissemination", dissemination::barrier,
        "each rank signals one other, at doubling distances"),

    row(ALLTOALLS, "direct", direct::alltoall,
        "each rank sends all its blocks, then receives"),
    row(ALLTOALLS, "pairwise", pairwise::alltoall,
        "each rank swaps blocks with one peer after another"),
    row(&[Alltoall], "bruck", |b| bruck::alltoall(b, 2),
        "blocks are forwarded in bundles, by the binary digits of their distance").unpipelined(),
    row(&[Alltoall], "bruck8", |b| bruck::alltoall(b, b.radix(8)),
        "blocks are forwarded in bundles, by the octal digits of their distance").unpipelined(),
    row(&[Alltoall], "node_bundles", bundles::alltoall,
        "all blocks between two nodes travel in one message").placed().unpipelined().up_to(STREAMS / 2),
    row(&[Alltoall], "node_columns", bundles::alltoall_by_columns,
        "all blocks from one node to one rank travel in one message").placed().unpipelined(),

    row(&[Bcast], "linear", |b| tree::bcast(b, Linear),
        "the root writes once for all"),
    row(&[Bcast], "knomial", |b| tree::bcast(b, Knomial(b.radix(16))),
        "down a tree of radix 16"),
    row(&[Bcast], "binomial", |b| tree::bcast(b, Binomial),
        "down a tree that halves the ranks"),
    row(&[Bcast], "in_order_binomial", |b| tree::bcast(b, Knomial(2)),
        "down a tree that cuts the ranks at powers of two"),
    row(&[Bcast], "binary", |b| tree::bcast(b, Binary),
        "down a tree with two children for each rank"),
    row(&[Bcast], "pipeline", |b| tree::bcast(b, Chains(1)),
        "along one chain on each side of the root"),
    row(&[Bcast], "chains", |b| tree::bcast(b, Chains(b.fanout(4))),
        "along four chains"),
    row(&[Bcast], "scatter_allgather", direct::bcast,
        "the root sends each rank one piece, which that rank shares").splitting(),
    row(&[Bcast], "node_tree", |b| leaders::bcast(b, Knomial(b.radix(4))),
        "down a tree of radix 4 between nodes, then by socket, NUMA node and cache").placed(),
    row(&[Bcast], "node_binary", |b| leaders::bcast(b, Binary),
        "down a tree with two children for each node, then by socket, NUMA node and cache").placed(),
    row(&[Bcast], "node_pipeline", |b| leaders::bcast(b, Chains(b.fanout(1))),
        "along a chain of nodes, then by socket, NUMA node and cache").placed(),
    row(&[Bcast], "node_stripes", stripes::bcast,
        "the root sends each stripe to one node, which shares it with the others").placed().splitting(),

    row(&[Exscan], "radix8", |b| prefix::exscan(b, b.radix(8)),
        "groups of 8, then of 64, and so on, pass their totals to later groups"),
    row(&[Exscan], "recursive_doubling", |b| prefix::exscan(b, 2),
        "groups of 2, then of 4, and so on, pass their totals to the next group"),
    row(&[Exscan], "butterfly", |b| node::prefix::butterfly(b, 1),
        "pairs of ranks swap the totals of their groups, at doubling distances"),
    row(&[Exscan], "pipeline", prefix::exscan_chain,
        "each rank extends the prefix of the one before").order(Order::Ranked),
    row(&[Exscan], "node_exchange", |b| node::prefix::scan(b, 1),
        "each node scans its own ranks, and exchanges its total at doubling distances").by_run(),

    row(&[Gather, Gatherv], "linear", |b| tree::gather(b, Linear),
        "each rank sends to the root"),
    row(&[Gather], "knomial", |b| tree::gather(b, Knomial(b.radix(8))),
        "blocks collect up a tree of radix 8").unpipelined(),
    row(&[Gather], "binomial", |b| tree::gather(b, Binomial),
        "blocks collect up a tree that halves the ranks").unpipelined(),
    row(&[Gather], "node_tree", bundles::gather,
        "blocks collect in each node, then up a tree of radix 8 between nodes").placed().unpipelined(),

    row(&[Reduce], "linear", |b| tree::reduce(b, Linear),
        "the root combines all vectors in one pass"),
    row(&[Reduce], "knomial", |b| tree::reduce(b, Knomial(b.radix(8))),
        "up a tree of radix 8"),
    row(&[Reduce], "binomial", |b| tree::reduce(b, Binomial),
        "up a tree that halves the ranks").order(Order::Ranked),
    row(&[Reduce], "in_order_binomial", |b| tree::reduce(b, Knomial(2)),
        "up a tree that cuts the ranks at powers of two"),
    row(&[Reduce], "binary", |b| tree::reduce(b, Binary),
        "up a tree with two children for each rank").order(Order::Ranked),
    row(&[Reduce], "pipeline", |b| tree::reduce(b, Chains(1)),
        "along one chain on each side of the root").order(Order::Ranked),
    row(&[Reduce], "chains", |b| tree::reduce(b, Chains(b.fanout(4))),
        "along four chains").order(Order::Ranked),
    row(&[Reduce], "reduce_scatter_gather", direct::reduce,
        "each rank reduces one piece of the vector and sends it to the root").splitting(),
    row(&[Reduce], "rabenseifner", rabenseifner::reduce,
        "reduce-scatter by halving, then gather by doubling").order(Order::Ranked).unpipelined().splitting(),
    row(&[Reduce], "node_tree", |b| leaders::reduce(b, Levels::Nodes),
        "up a tree in each node, and one of radix 8 between them").by_node(),
    row(&[Reduce], "cache_tree", |b| leaders::reduce(b, Levels::Caches),
        "as node_tree, but reducing by cache, NUMA node and socket").by_cache(),
    row(&[Reduce], "node_stripes", |b| stripes::reduce(b, ByNode, Many),
        "several ranks of each node reduce a stripe each, up a tree of its own").by_node().splitting(),
    row(&[Reduce], "node_canonical_tree", |b| stripes::reduce(b, Brackets::Canonical, One),
        "up the canonical tree, each subtree on a node that has part of it").placed(),
    row(&[Reduce], "node_canonical_stripes", |b| stripes::reduce(b, Brackets::Canonical, Many),
        "several stripes go up the canonical tree, each on other ranks and nodes").placed().splitting(),

    row(REDUCE_SCATTERS, "direct", direct::reduce_scatter,
        "each rank combines its block from all ranks in one pass"),
    row(REDUCE_SCATTERS, "knomial", |b| tree::reduce_scatter(b, Knomial(b.radix(8))),
        "all blocks are reduced up a tree of radix 8, and scattered down it").unpipelined(),
    row(REDUCE_SCATTERS, "recursive_halving", halving::reduce_scatter,
        "ranks swap half of their blocks, at halving distances").order(Order::Commuted).unpipelined(),
    row(REDUCE_SCATTERS, "ring", ring::reduce_scatter,
        "each block is reduced on its way round a ring").order(Order::Commuted).up_to(STREAMS),
    row(REDUCE_SCATTERS, "node_blocks", |b| blocks::reduce_scatter(b, ByNode),
        "one rank of each node reduces a block there, and sends it to its owner").by_node().up_to(STREAMS),
    row(REDUCE_SCATTERS, "node_canonical_blocks", |b| blocks::reduce_scatter(b, Brackets::Canonical),
        "each block goes up the canonical tree, which ends on its owner's node").placed().up_to(STREAMS),
    row(&[ReduceScatterBlock], "node_bundles", bundles::reduce_scatter,
        "each node reduces all blocks for another, and sends them in one message").by_node().unpipelined().up_to(STREAMS),

    row(&[Scan], "radix8", |b| prefix::scan(b, b.radix(8)),
        "groups of 8, then of 64, and so on, pass their totals to later groups"),
    row(&[Scan], "recursive_doubling", |b| prefix::scan(b, 2),
        "groups of 2, then of 4, and so on, pass their totals to the next group"),
    row(&[Scan], "butterfly", |b| node::prefix::butterfly(b, 0),
        "pairs of ranks swap the totals of their groups, at doubling distances"),
    row(&[Scan], "pipeline", prefix::scan_chain,
        "each rank extends the prefix of the one before").order(Order::Ranked),
    row(&[Scan], "node_exchange", |b| node::prefix::scan(b, 0),
        "each node scans its own ranks, and exchanges its total at doubling distances").by_run(),

    row(&[Scatter, Scatterv], "linear", |b| tree::scatter(b, Linear),
        "the root sends to each rank"),
    row(&[Scatter], "knomial", |b| tree::scatter(b, Knomial(b.radix(8))),
        "blocks spread down a tree of radix 8").unpipelined(),
    row(&[Scatter], "binomial", |b| tree::scatter(b, Binomial),
        "blocks spread down a tree that halves the ranks").unpipelined(),
    row(&[Scatter], "node_tree", bundles::scatter,
        "blocks spread down a tree of radix 8 between nodes, then in each node").placed().unpipelined(),

    row(NEIGHBOR_ALLGATHERS, "direct", neighbor::allgather,
        "each rank writes its block once for all its neighbours"),
    row(NEIGHBOR_ALLTOALLS, "direct", neighbor::alltoall,
        "one message on each edge"),
];
