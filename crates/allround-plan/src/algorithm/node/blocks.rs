//! Each rank's block crosses each link at most once, by itself, so blocks may be long and uneven.
//!
//! On every other node, a block is handled by the rank at its owner's position there, so all ranks share the work.

use super::Brackets;
use super::partials::Route;
use crate::Area::Output;
use crate::builder::Builder;
use crate::pattern::{FLAT, Ring};

/// Each link carries `(P - L) m` inwards, the least possible.
pub fn allgather(b: &mut Builder) {
    let (node, routes) = (b.node(), routes(b));
    let own = routes[0].iter().find(|route| route.turn == b.rank).expect("this rank's node comes first");
    b.send(b.contribution(), (0..b.placement().nodes()).map(|node| own.worker(node)));
    b.send(b.contribution(), b.local_ranks().iter().copied());
    b.copy(Output.block(b.rank), b.contribution());
    for &peer in b.local_ranks() {
        if peer != b.rank {
            b.receive(Output.block(peer), peer);
        }
    }
    let (mine, others): (Vec<&Route>, Vec<_>) =
        routes[1..].iter().rev().flatten().partition(|route| route.worker(node) == b.rank);
    for route in mine {
        b.receive(Output.block(route.turn), route.turn);
        b.send(Output.block(route.turn), b.local_ranks().iter().copied());
    }
    others.iter().for_each(|route| b.receive(Output.block(route.turn), route.worker(node)));
}

/// By node, each link carries `(P - L) m` outwards, the least possible.
pub fn reduce_scatter(b: &mut Builder, brackets: Brackets) {
    let (node, mut routes) = (b.node(), routes(b));
    match brackets {
        // Only an owner waits for other nodes, so it serves the rest first, each node starting on a different one.
        Brackets::ByNode => routes.rotate_left(1),
        // Partial results pass through other nodes, so all must take the blocks in one order.
        Brackets::Canonical => routes.rotate_right(node as usize),
    }
    for route in routes.iter().flatten() {
        b.send(b.input().block(route.turn), [route.worker(node)]);
    }
    let (rank, result) = (b.rank, Output.block(0));
    // In place the result overwrites block 0, which either order has dealt with by then.
    for route in routes.iter().flatten().filter(|route| route.worker(node) == rank) {
        route.reduce(b, brackets, b.input().block(route.turn), Some(result));
    }
}

/// The routes of each node's blocks, from this rank's node on. A route's turn is its block's owner.
fn routes<'a>(b: &Builder<'a>) -> Vec<Vec<Route<'a>>> {
    let placement = b.placement();
    let ring = Ring { ranks: placement.nodes(), rank: b.node() };
    let of_node = |top: u32| {
        let owners = placement.ranks_of(top);
        let route = |(index, &turn)| Route { placement, share: (index, owners.len() as u32), top, turn, radix: FLAT };
        (0..).zip(owners).map(route).collect()
    };
    (0..ring.ranks).map(|distance| of_node(ring.ahead(distance))).collect()
}
