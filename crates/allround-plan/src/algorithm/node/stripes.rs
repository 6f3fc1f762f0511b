//! The vector is cut into a few stripes, each with its own worker on every node and its own tree between nodes.
//!
//! The trees are turned against each other, so every link carries about the same. That is the traffic of halving and
//! doubling, but every message is one block, so all of it is one pipeline, and a plan grows only with `log N`.

use super::Brackets;
use super::partials::Route;
use crate::Area::Output;
use crate::algorithm::exchange::combine_in;
use crate::algorithm::tree::pass_down;
use crate::builder::Builder;
use crate::pattern::FLAT;

/// Up to this many nodes, each stripe takes one hop to the node that finishes it.
const FEW_NODES: u32 = 8;
/// This many ranks saturate a link and a node's memory.
const MOST_WORKERS: u32 = 16;
/// With this many, the busiest of 512 nodes sends a sixth more than the least possible.
const STRIPES_FOR_MANY_NODES: u32 = 32;

/// Into how many stripes to cut.
#[derive(Clone, Copy)]
pub enum Stripes {
    One,
    Many,
}

/// Each link carries `2 n (N - 1) / N` each way up to 8 nodes, and a little over `2 n` beyond.
pub fn allreduce(b: &mut Builder, brackets: Brackets, stripes: Stripes) {
    let routes = cut(b, stripes, b.placement().nodes());
    let mine = hand_over(b, &routes);
    for route in &mine {
        route.reduce(b, brackets, b.input().block(route.turn), Some(Output.block(route.turn)));
    }
    for route in &mine {
        pass_down(b, &route.team(b.rank).node(route.tree()), Output.block(route.turn));
    }
    share(b, &routes);
}

/// The workers exchange their stripes whole. On two nodes that is `n` each way too, in one hop.
pub fn allreduce_by_exchange(b: &mut Builder) {
    let routes = cut(b, Stripes::Many, 1);
    for route in hand_over(b, &routes) {
        let result = Output.block(route.turn);
        let partial = route.reduce_node(b, b.input().block(route.turn), Some(result));
        let total = combine_in(b, &route.team(b.rank), b.radix(2), partial, result);
        b.copy(result, total);
    }
    share(b, &routes);
}

/// On two nodes the link carries `n` one way. On more, the root's carries about `2 n`.
pub fn reduce(b: &mut Builder, brackets: Brackets, stripes: Stripes) {
    let (placement, root) = (b.placement(), b.root);
    // With one other node, finishing a stripe there would send it over the link and back.
    let tops = if matches!(stripes, Stripes::One) || placement.nodes() == 2 { 1 } else { placement.nodes() };
    let mut routes = cut(b, stripes, tops);
    routes.iter_mut().for_each(|route| route.top = (route.top + placement.node_of(root)) % placement.nodes());
    let mut finished = Vec::new();
    for route in hand_over(b, &routes) {
        let result = (b.rank == root).then_some(Output.block(route.turn));
        finished.extend(route.reduce(b, brackets, b.input().block(route.turn), result));
    }
    finished.into_iter().for_each(|stripe| b.send(stripe, [root]));
    for route in routes.iter().filter(|route| route.worker(route.top) != root) {
        if b.rank == root {
            b.receive(Output.block(route.turn), route.worker(route.top));
        }
    }
}

/// The root sends each stripe to one node, which shares it with the rest. The root's link carries `n`, as does every
/// other inwards. Where the stripes begin depends on the length, so all ranks must give the same one.
pub fn bcast(b: &mut Builder) {
    let (placement, root) = (b.placement(), b.root);
    let (home, others) = (placement.node_of(root), placement.nodes() - 1);
    let routes = cut(b, Stripes::Many, others.max(1));
    let skipping_home = |seat: u32| seat + u32::from(seat >= home);
    for route in &routes {
        let stripe = Output.block(route.turn);
        if b.rank == root {
            b.send(stripe, (others > 0).then(|| route.worker(skipping_home(route.top))));
            b.send(stripe, b.local_ranks().iter().copied());
        } else if b.node() == home {
            b.receive(stripe, root);
        } else if route.worker(b.node()) == b.rank {
            let place = route.tree().node(others, route.top, b.node() - u32::from(b.node() > home));
            let mut place = place.renamed(|seat| route.worker(skipping_home(seat)));
            place.parent.get_or_insert(root);
            pass_down(b, &place, stripe);
        }
    }
    if b.node() != home {
        share(b, &routes);
    }
}

/// Cuts the vector into stripes that end on the first `tops` nodes in turn. A route's turn is its stripe's number.
fn cut<'a>(b: &mut Builder<'a>, stripes: Stripes, tops: u32) -> Vec<Route<'a>> {
    let placement = b.placement();
    let (count, radix) = match stripes {
        Stripes::One => (1, 4),
        Stripes::Many if tops > FEW_NODES => (STRIPES_FOR_MANY_NODES, 4),
        Stripes::Many => (placement.widest().min(MOST_WORKERS).next_multiple_of(tops), FLAT),
    };
    b.split(count);
    let radix = b.radix(radix);
    (0..count).map(|turn| Route { placement, share: (turn, count), top: turn % tops, turn, radix }).collect()
}

/// Sends each stripe to its worker, and returns the routes that this rank works on.
fn hand_over<'a>(b: &mut Builder, routes: &[Route<'a>]) -> Vec<Route<'a>> {
    for route in routes {
        b.send(b.input().block(route.turn), [route.worker(b.node())]);
    }
    routes.iter().copied().filter(|route| route.worker(b.node()) == b.rank).collect()
}

/// Each worker writes its stripes once for its node.
fn share(b: &mut Builder, routes: &[Route]) {
    let (mine, others): (Vec<&Route>, Vec<_>) = routes.iter().partition(|route| route.worker(b.node()) == b.rank);
    mine.iter().for_each(|route| b.send(Output.block(route.turn), b.local_ranks().iter().copied()));
    others.iter().for_each(|route| b.receive(Output.block(route.turn), route.worker(b.node())));
}
