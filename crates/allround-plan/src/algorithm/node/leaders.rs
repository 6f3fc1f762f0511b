//! One rank of each node speaks for it. The fewest messages between nodes, for short vectors.

use super::LOCAL_RADIX;
use crate::Area::Output;
use crate::Collective::Barrier;
use crate::algorithm::exchange::combine_in;
use crate::algorithm::tree::{pass_down, reduce_along, reduce_up};
use crate::builder::Builder;
use crate::pattern::Tree::Knomial;
use crate::pattern::{Hierarchy, Levels, Node, Tree};

/// Within a node one write serves all children, so a bcast can afford many.
const LOCAL_BCAST_RADIX: u32 = 16;

/// `N - 1` messages, down the tree `between` the nodes. A node's link carries `n` for each of its children.
pub fn bcast(b: &mut Builder, between: Tree) {
    let hierarchy = Hierarchy::new(b.placement(), Levels::Caches, b.root, b.rank);
    let node = hierarchy.below_top(Knomial(LOCAL_BCAST_RADIX), b.rank);
    let node = match hierarchy.top {
        Some(top) if top.spans_nodes => node.under(top.rotated().node(between)),
        Some(top) => node.under(top.node(Knomial(b.radix(LOCAL_BCAST_RADIX)))),
        None => node,
    };
    pass_down(b, &node, Output.block(0));
}

/// `log N` rounds between nodes, and `N - 1` messages.
pub fn reduce(b: &mut Builder, levels: Levels) {
    let node = place_in_tree(b, levels);
    reduce_along(b, &node);
}

/// Allreduce and barrier, up the tree and down again: `2 log N` rounds between nodes, and `2 (N - 1)` messages.
pub fn allreduce_by_tree(b: &mut Builder) {
    let node = place_in_tree(b, upward(b));
    let result = reduce_up(b, &node, b.input().block(0), |_| Output.block(0));
    if node.parent.is_none() {
        b.copy(Output.block(0), result);
    }
    let node = place_in_tree(b, Levels::Caches);
    pass_down(b, &node, Output.block(0));
}

/// Allreduce and barrier: `log N` rounds between nodes. Up to the radix, one round of one message for each pair.
pub fn allreduce_by_exchange(b: &mut Builder, levels: Levels) {
    let hierarchy = Hierarchy::new(b.placement(), levels, b.root, b.rank);
    let mut node = hierarchy.below_top(Knomial(LOCAL_RADIX), b.rank);
    let mut partial = reduce_up(b, &node, b.input().block(0), |_| Output.block(0));
    if let Some(top) = &hierarchy.top {
        let radix = b.radix(if top.spans_nodes { 4 } else { LOCAL_RADIX });
        partial = combine_in(b, top, radix, partial, Output.block(0));
    }
    if node.parent.is_none() {
        b.copy(Output.block(0), partial);
    }
    if b.placement().nodes() > 1 {
        node =
            Hierarchy::new(b.placement(), Levels::Caches, b.root, b.rank).below_top(Knomial(LOCAL_BCAST_RADIX), b.rank);
    }
    pass_down(b, &node, Output.block(0));
}

/// A result always spreads by caches, but operands go up by them only where their order cannot matter.
pub fn upward(b: &Builder) -> Levels {
    if b.collective == Barrier { Levels::Caches } else { Levels::Nodes }
}

fn place_in_tree(b: &Builder, levels: Levels) -> Node {
    let hierarchy = Hierarchy::new(b.placement(), levels, b.root, b.rank);
    let node = hierarchy.below_top(Knomial(LOCAL_RADIX), b.rank);
    match &hierarchy.top {
        Some(top) => node.under(top.node(Knomial(b.radix(LOCAL_RADIX)))),
        None => node,
    }
}
