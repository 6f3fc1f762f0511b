//! Algorithms that follow the placement: shared memory within a node, and as little as can be between nodes.
//!
//! Costs are for `N` nodes of `L` ranks. Between nodes, a send is one message for each peer.

pub mod blocks;
pub mod bundles;
pub mod leaders;
mod partials;
pub mod prefix;
pub mod stripes;

pub use partials::Brackets;

/// The radix of reductions and exchanges within a node.
const LOCAL_RADIX: u32 = 8;
