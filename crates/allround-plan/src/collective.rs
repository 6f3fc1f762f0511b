//! The collectives, and the shape of one call.

use std::{fmt, str::FromStr};

use crate::Placement;

/// A position in a communicator.
pub type Rank = u32;

macro_rules! collectives {
    ($($variant:ident $name:literal,)*) => {
        /// MPI's 22 collectives.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[repr(u8)]
        pub enum Collective { $($variant,)* }

        impl Collective {
            /// Every collective, in the order of their discriminants.
            pub const ALL: [Self; 22] = [$(Self::$variant,)*];

            /// MPI's name in lower case, without the prefix.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

collectives! {
    Allgather "allgather",
    Allgatherv "allgatherv",
    Allreduce "allreduce",
    Alltoall "alltoall",
    Alltoallv "alltoallv",
    Alltoallw "alltoallw",
    Barrier "barrier",
    Bcast "bcast",
    Exscan "exscan",
    Gather "gather",
    Gatherv "gatherv",
    Reduce "reduce",
    ReduceScatter "reduce_scatter",
    ReduceScatterBlock "reduce_scatter_block",
    Scan "scan",
    Scatter "scatter",
    Scatterv "scatterv",
    NeighborAllgather "neighbor_allgather",
    NeighborAllgatherv "neighbor_allgatherv",
    NeighborAlltoall "neighbor_alltoall",
    NeighborAlltoallv "neighbor_alltoallv",
    NeighborAlltoallw "neighbor_alltoallw",
}

impl Collective {
    /// Whether the call names a root.
    pub const fn is_rooted(self) -> bool {
        matches!(self, Self::Bcast | Self::Reduce | Self::Gather | Self::Gatherv | Self::Scatter | Self::Scatterv)
    }

    /// Whether the call names an op.
    pub const fn reduces(self) -> bool {
        use Collective::*;
        matches!(self, Allreduce | Reduce | ReduceScatter | ReduceScatterBlock | Scan | Exscan)
    }

    /// Whether the buffers are one vector that a plan may cut as it likes, rather than a block for each peer.
    pub const fn is_vector(self) -> bool {
        matches!(self, Self::Barrier | Self::Bcast | Self::Reduce | Self::Allreduce | Self::Scan | Self::Exscan)
    }

    /// Whether all ranks pass one size, so that a choice may depend on it.
    pub const fn has_common_size(self) -> bool {
        use Collective::*;
        matches!(self, Allgather | Alltoall | Gather | ReduceScatterBlock | Scatter)
            || (self.is_vector() && !matches!(self, Barrier))
    }

    /// Whether the call follows the communicator's topology.
    pub const fn is_neighborhood(self) -> bool {
        self as u8 >= Self::NeighborAllgather as u8
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A name that is no collective's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown collective {0:?}; the collectives are {names}", names = Collective::ALL.map(Collective::name).join(", "))]
pub struct UnknownCollective(String);

impl FromStr for Collective {
    type Err = UnknownCollective;

    /// Takes any case, the `MPI_` prefix, and the names of the other forms, since they all run one plan.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let lower = text.trim().to_ascii_lowercase().replace('-', "_");
        let name = lower.strip_prefix("mpi_").unwrap_or(&lower);
        let name = name.strip_suffix("_c").unwrap_or(name);
        let name = name.strip_suffix("_init").or(name.strip_prefix('i')).unwrap_or(name);
        Self::ALL.into_iter().find(|known| known.name() == name).ok_or_else(|| UnknownCollective(text.to_owned()))
    }
}

/// One rank's edges in a topology, in the order of its buffers' blocks. `None` is `MPI_PROC_NULL`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Neighbors {
    pub sources: Vec<Option<Rank>>,
    pub destinations: Vec<Option<Rank>>,
    /// On a grid, what is sent in one direction arrives from the opposite one, even when both lead to one rank.
    /// On a graph, repeated edges match in order.
    pub cartesian: bool,
}

/// All that an algorithm knows about a call: no addresses and no sizes.
#[derive(Clone, Copy, Debug)]
pub struct Shape<'a> {
    pub collective: Collective,
    pub ranks: u32,
    pub rank: Rank,
    /// 0 where the collective has none.
    pub root: Rank,
    /// A local fact: it changes where this rank finds its data, never the messages it exchanges.
    pub in_place: bool,
    pub neighbors: Option<&'a Neighbors>,
    /// `None` is one node, on which all ranks are equally near.
    pub placement: Option<&'a Placement>,
    /// The radix of trees and exchanges, or the number of chains. 0 is the algorithm's own.
    pub fanout: u32,
}

impl Shape<'_> {
    /// With root 0, not in place, on one node.
    pub const fn new(collective: Collective, ranks: u32, rank: Rank) -> Self {
        Self { collective, ranks, rank, root: 0, in_place: false, neighbors: None, placement: None, fanout: 0 }
    }
}
