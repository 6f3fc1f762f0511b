//! What every library of ours needs in order to live in someone else's process: memory, threads, and the loaded objects.
//!
//! The C library gives each thread that calls `malloc` an arena, which takes 64 MiB of the program's address space.
//! A [`Thread`] that allocates only from the [`Heap`] costs no more than its stack.

mod bias;
mod heap;
pub mod loaded;
pub mod mpi_abi;
pub mod objects;
pub mod periods;
mod sharing;
mod thread;

use std::io::Write;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use bias::{Bias, Inside};
pub use heap::Heap;
pub use sharing::Sharing;
pub use thread::{Thread, is_main_thread, thread_pointer};

/// Writes one line to standard error, in one piece so that ranks do not interleave. The stream may be closed.
pub fn warn(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("allround: {message}\n").as_bytes());
}

/// Whether a variable is set to anything but nothing or 0.
pub fn is_switched_on(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty() && value != "0")
}

/// Where this process records, if it does.
pub fn output_folder() -> Option<PathBuf> {
    std::env::var_os("ALLROUND_OUTPUT").filter(|folder| !folder.is_empty()).map(PathBuf::from)
}

/// A panic in a guest only turns its bookkeeping off, so a lock that it has poisoned is still good.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
