//! Collectives along a tree.
//!
//! They take as many rounds as the tree is deep, and `P - 1` messages in all for each direction. Bcast and reduce
//! forward each byte as it comes, so a deep tree costs a long vector little. Any tree reduces in rank order.

use crate::Area::{Input, Output};
use crate::Span;
use crate::builder::Builder;
use crate::pattern::{Node, Tree};

/// Reads `n`, and writes it once for all children.
pub fn bcast(b: &mut Builder, tree: Tree) {
    pass_down(b, &tree.node(b.ranks, b.root, b.rank), Output.block(0));
}

/// Reads `n` from each child, and writes `n`.
pub fn reduce(b: &mut Builder, tree: Tree) {
    reduce_along(b, &tree.node(b.ranks, b.root, b.rank));
}

pub fn reduce_along(b: &mut Builder, node: &Node) {
    let own = b.input().block(0);
    if b.rank == b.root {
        let result = reduce_up(b, node, own, |_| Output.block(0));
        b.copy(Output.block(0), result);
    } else {
        reduce_up(b, node, own, |b| b.scratch(own));
    }
}

/// Allreduce and barrier: up to rank 0 and down again. Twice the rounds of an exchange, for far fewer reads.
pub fn allreduce(b: &mut Builder, tree: Tree) {
    let node = tree.node(b.ranks, 0, b.rank);
    let result = reduce_up(b, &node, b.input().block(0), |_| Output.block(0));
    if node.parent.is_none() {
        b.copy(Output.block(0), result);
    }
    pass_down(b, &node, Output.block(0));
}

/// Reduces all `P` blocks at rank 0, then scatters them. Reads `P m` from each child, so it is for tiny blocks.
pub fn reduce_scatter(b: &mut Builder, tree: Tree) {
    let (node, own) = (tree.node(b.ranks, 0, b.rank), b.input().blocks(0..b.ranks));
    let all = reduce_up(b, &node, own, |b| b.scratch(own));
    scatter_down(b, &node, all, Output.block(0));
}

/// The root reads `(P - 1) m`. Inner ranks hold their subtree's blocks in scratch, and so must know their lengths:
/// only the linear tree serves gatherv.
pub fn gather(b: &mut Builder, tree: Tree) {
    let node = tree.node(b.ranks, b.root, b.rank);
    let subtree = match node.parent {
        None => Output.blocks(0..b.ranks),
        Some(_) if node.is_leaf() => b.contribution(),
        Some(_) => b.scratch(Output.blocks(node.ranks.clone())),
    };
    b.copy(subtree.part(node.offsets(&(b.rank..b.rank + 1))), b.contribution());
    for child in node.children() {
        b.receive(subtree.part(node.offsets(&child.ranks)), child.head);
    }
    b.send(subtree, node.parent);
}

/// The mirror of [`gather`], with the same cost and limit.
pub fn scatter(b: &mut Builder, tree: Tree) {
    scatter_down(b, &tree.node(b.ranks, b.root, b.rank), Input.blocks(0..b.ranks), b.share());
}

/// Sends the subtree's reduction to the parent, and returns where it lies. A leaf needs no `accumulator`.
pub fn reduce_up(b: &mut Builder, node: &Node, own: Span, accumulator: impl FnOnce(&mut Builder) -> Span) -> Span {
    let into = if node.is_leaf() { own } else { accumulator(b) };
    let mut partial = own;
    for operands in node.operands() {
        b.reduce(into, partial, operands);
        partial = into;
    }
    b.send(partial, node.parent);
    partial
}

/// Children on other nodes come first, the largest subtrees in front. One write serves those on this node.
pub fn pass_down(b: &mut Builder, node: &Node, data: Span) {
    if let Some(parent) = node.parent {
        b.receive(data, parent);
    }
    let mut near = Vec::new();
    for heads in node.operands().rev() {
        let (here, far): (Vec<_>, Vec<_>) = heads.partition(|&head| b.is_near(head));
        b.send(data, far);
        near.extend(here);
    }
    b.send(data, near);
}

/// `all` holds every rank's block at the root. Elsewhere it only gives their lengths.
fn scatter_down(b: &mut Builder, node: &Node, all: Span, result: Span) {
    let mut subtree = all;
    if let Some(parent) = node.parent {
        subtree = if node.is_leaf() { result } else { b.scratch(all.part(node.ranks.clone())) };
        b.receive(subtree, parent);
    }
    // The largest subtrees have the longest way to go.
    for child in node.children().rev() {
        b.send(subtree.part(node.offsets(&child.ranks)), [child.head]);
    }
    b.copy(result, subtree.part(node.offsets(&(b.rank..b.rank + 1))));
}
