//! What stands for the host MPI in the model.

use crate::Collective::*;
use crate::{Algorithm, Query, algorithms};

/// The textbook algorithms that MPI libraries choose among. The host's time is that of the fastest, run
/// [`by_host`](super::Conditions::by_host): a library that is perfectly tuned, but takes no notice of nodes.
pub fn host_algorithms(query: &Query) -> impl Iterator<Item = &'static Algorithm> + use<> {
    let names: &[&str] = match query.collective {
        Allgather | Allgatherv => &["bruck", "recursive_doubling", "ring"],
        Allreduce => &["recursive_doubling", "rabenseifner", "ring"],
        Alltoall | Alltoallv | Alltoallw => &["bruck", "direct"],
        Barrier => &["recursive_doubling", "dissemination"],
        Bcast => &["linear", "binomial", "binary"],
        Exscan | Scan => &["butterfly", "pipeline"],
        Gather | Gatherv | Scatter | Scatterv => &["linear", "binomial"],
        Reduce => &["linear", "binomial", "binary", "rabenseifner"],
        ReduceScatter | ReduceScatterBlock => &["direct", "recursive_halving", "ring"],
        NeighborAllgather | NeighborAllgatherv | NeighborAlltoall | NeighborAlltoallv | NeighborAlltoallw => {
            &["direct"]
        }
    };
    let query = *query;
    algorithms(query.collective).filter(move |algorithm| names.contains(&algorithm.name) && algorithm.fits(&query))
}
