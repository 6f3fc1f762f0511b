//! The preloaded library that serves and records MPI calls.
//!
//! It imports nothing from MPI and has no constructor. The first call of an export finds the MPI library and its ABI, and
//! aims that export at its hook. A call flows through these modules, each of which uses only those after it:
//!
//! | Module | Holds |
//! |---|---|
//! | [`surface`] | the hooks, by chapter of the standard |
//! | [`routing`] | whether the engine or the host serves a collective or completes a request |
//! | [`object`] | what is known of communicators, datatypes, ops and requests |
//! | [`recording`] | call sites, and entering and leaving a call |
//! | [`process`] | this rank, its recorder, and the engine that its peers have agreed on |
//! | [`export`] | the stubs, and where each leads |
//! | [`host`] | the program's own MPI library |
//!
//! Hooks are `unsafe` under one contract, which is MPI's: the arguments are what the function's C binding demands. No lock
//! of this library is held across a call of the host or of the program.

#[macro_use]
mod host;
#[macro_use]
mod export;

mod chains;
mod device;
mod exclusive;
mod handle_map;
mod object;
mod process;
mod recording;
mod routing;
mod sanitizers;
mod surface;

#[global_allocator]
static HEAP: allround_guest::Heap = allround_guest::Heap;

/// Ends the process, for a failure in the middle of a collective, which no error code could undo.
#[cold]
fn fatal(message: impl std::fmt::Display) -> ! {
    allround_guest::warn(message);
    std::process::abort()
}

/// An empty vector with room for so many bytes, for sizes that the program chooses.
fn room_for(bytes: usize) -> Result<Vec<u8>, allround::engine::NoMemory> {
    let mut memory = Vec::new();
    memory.try_reserve_exact(bytes).map(|()| memory).map_err(|_| allround::engine::NoMemory { bytes })
}
