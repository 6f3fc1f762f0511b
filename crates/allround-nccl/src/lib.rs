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

use std::panic::{AssertUnwindSafe, catch_unwind};

#[global_allocator]
static HEAP: allround_guest::Heap = allround_guest::Heap;

/// Keeps a bug of ours from unwinding into NCCL.
fn contained(action: impl FnOnce()) -> abi::Status {
    let _ = catch_unwind(AssertUnwindSafe(action));
    abi::SUCCESS
}
