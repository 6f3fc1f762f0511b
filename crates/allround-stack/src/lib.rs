//! Call stacks of a running program, taken from within it.
//!
//! [`Callers`] tells apart the stacks from which a thread makes a call, and a [`Sampler`] shows another thread where
//! the program's threads spend their time. Neither needs a signal, a thread of its own or frame pointers.

mod callers;
mod fork;
mod memory;
mod python;
mod sampler;
mod torch;
mod unwind;

use std::sync::Arc;

pub use callers::{Callers, Name, Origin};
pub use sampler::{Access, Calls, Kind, Sample, Sampler, Thread};
pub use torch::first_above_torch;

/// A function in the middle of its work. Stacks list the innermost first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Frame {
    /// Like a return address, each of these is one more than an address within the instruction that it means.
    Code {
        address: usize,
        /// The function's first instruction, or `address` if nothing gives its bounds.
        function: usize,
    },
    Source(Arc<Line>),
}

/// A line of Python.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Line {
    pub file: String,
    pub line: u32,
    pub function: String,
}
