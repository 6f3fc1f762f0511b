//! The preloaded library that records calls of UCP, the upper interface of UCX. docs/ucx.md says what is counted.
//!
//! It imports nothing from UCX and has no constructor. Each export leads to one of the [`hooks`], which finds the
//! caller's [`host`], passes the call on, and counts it through its [`thread`]. Recording starts with the first worker.
//!
//! Hooks are `unsafe` under one contract, which is UCX's: the arguments are what the function's declaration demands.
//! They do not panic, but they let unwinding through, which is how a thread that waits in UCX is cancelled.

#[macro_use]
mod exports;

mod abi;
mod hooks;
mod host;
mod labels;
mod lookout;
mod parties;
mod process;
mod requests;
mod thread;

#[global_allocator]
static HEAP: allround_guest::Heap = allround_guest::Heap;
