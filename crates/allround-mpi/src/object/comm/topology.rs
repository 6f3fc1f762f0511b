//! A rank's neighbours, in the order that the neighbourhood collectives give to their blocks.

use std::ffi::c_int;

use allround_plan::Neighbors;

use crate::host::abi::{Handle, UNDEFINED, abi};

/// `None` if the communicator has no topology.
///
/// # Safety
/// `comm` is valid, and `rank` is this process's.
pub unsafe fn ask(comm: Handle, rank: u32) -> Option<Neighbors> {
    // Never a dangling pointer, which could be mistaken for `MPI_UNWEIGHTED`.
    let room = |count: c_int| vec![0 as c_int; count.max(0) as usize + 1];
    let edges = |ranks: &[c_int]| ranks[..ranks.len() - 1].iter().map(|&rank| rank.try_into().ok()).collect::<Vec<_>>();
    let (mut kind, mut incoming, mut outgoing): (c_int, c_int, c_int) = (UNDEFINED, 0, 0);
    // SAFETY: the communicator is valid, and arrays of the lengths that the host has just given.
    let (sources, destinations) = unsafe {
        host!(Topo_test(comm, &mut kind));
        if kind == abi().cart {
            let mut dimensions: c_int = 0;
            host!(Cartdim_get(comm, &mut dimensions));
            let mut ranks = room(2 * dimensions);
            for (dimension, pair) in ranks.chunks_exact_mut(2).enumerate() {
                let pair = pair.as_mut_ptr();
                host!(Cart_shift(comm, dimension, 1, pair, pair.add(1)));
            }
            (edges(&ranks), edges(&ranks))
        } else if kind == abi().graph {
            host!(Graph_neighbors_count(comm, rank as c_int, &mut incoming));
            let mut ranks = room(incoming);
            host!(Graph_neighbors(comm, rank as c_int, incoming, ranks.as_mut_ptr()));
            (edges(&ranks), edges(&ranks))
        } else if kind == abi().dist_graph {
            host!(Dist_graph_neighbors_count(comm, &mut incoming, &mut outgoing, &mut 0));
            let mut lists = [incoming, incoming, outgoing, outgoing].map(room);
            let [from, from_weights, to, to_weights] = lists.each_mut().map(|list| list.as_mut_ptr());
            host!(Dist_graph_neighbors(comm, incoming, from, from_weights, outgoing, to, to_weights));
            (edges(&lists[0]), edges(&lists[2]))
        } else {
            return None;
        }
    };
    Some(Neighbors { sources, destinations, cartesian: kind == abi().cart })
}
