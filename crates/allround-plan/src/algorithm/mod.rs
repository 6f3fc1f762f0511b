//! The algorithms, one family in each file. The registry gives them their names.
//!
//! Costs are for one rank among `P`. `n` is the length of the vector and `m` that of one rank's block. A send to
//! several peers counts as one write, as it is in shared memory.

pub mod bruck;
pub mod direct;
pub mod dissemination;
pub mod exchange;
pub mod halving;
pub mod neighbor;
pub mod node;
pub mod pairwise;
pub mod prefix;
pub mod rabenseifner;
pub mod ring;
pub mod tree;
