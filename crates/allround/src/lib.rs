//! Fast collectives between the processes or threads of one node.

pub mod engine;
