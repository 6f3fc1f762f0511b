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
mod objects;
mod parties;
mod process;
mod requests;
mod thread;

use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

#[global_allocator]
static HEAP: allround_guest::Heap = allround_guest::Heap;

/// Writes one line to standard error, in one piece so that processes do not interleave. The stream may be closed.
fn warn(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("allround: {message}\n").as_bytes());
}

/// No lock of this library is held across a call of the host or of the program.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
