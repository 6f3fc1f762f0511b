//! The preloaded library that serves and records MPI calls.
//!
//! It imports nothing from MPI and has no constructor. The first call of an export finds the [`host`] and its [`abi`],
//! and aims that export at its hook (see [`surface`]).
//!
//! Hooks are `unsafe` under one contract, which is MPI's: the arguments are what the function's C binding demands.

#[macro_use]
mod host;
#[macro_use]
mod surface;

mod abi;
mod collective;
mod comm;
mod crowd;
mod datatype;
mod device;
mod exclusive;
mod handle_map;
mod lifetime;
mod memory;
mod op;
mod process;
mod request;
mod sanitizers;
mod traffic;

use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

#[global_allocator]
static HEAP: allround_guest::Heap = allround_guest::Heap;

/// Writes one line to standard error, in one piece so that ranks do not interleave. The stream may be closed.
fn warn(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("allround: {message}\n").as_bytes());
}

/// Ends the process, for a failure in the middle of a collective, which no error code could undo.
#[cold]
fn fatal(message: impl std::fmt::Display) -> ! {
    warn(message);
    std::process::abort()
}

/// No lock of this library is held across a call of the host or of the program.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An empty vector with room for so many bytes, for sizes that the program chooses.
fn room_for(bytes: usize) -> Result<Vec<u8>, allround::engine::NoMemory> {
    let mut memory = Vec::new();
    memory.try_reserve_exact(bytes).map(|()| memory).map_err(|_| allround::engine::NoMemory { bytes })
}
