//! NCCL's profiler and tuner plugins, in one library. docs/nccl.md describes them.
//!
//! It links to neither NCCL nor CUDA, and does nothing until NCCL initialises it for a communicator. Its entry points
//! report success, since an error from a plugin fails the user's call or upsets NCCL's count of references.

mod abi;
mod host;
mod inspector;
mod keeper;
mod process;
mod profiler;
mod tuner;

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

#[global_allocator]
static HEAP: allround_guest::Heap = allround_guest::Heap;

/// Writes one line to standard error, in one piece so that ranks do not interleave. The stream may be closed.
fn warn(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("allround: {message}\n").as_bytes());
}

/// Keeps a bug of ours from unwinding into NCCL.
fn contained(action: impl FnOnce()) -> abi::Status {
    let _ = catch_unwind(AssertUnwindSafe(action));
    abi::SUCCESS
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
