//! Memory and threads for a library that lives in someone else's process.
//!
//! The C library gives each thread that calls `malloc` an arena, which takes 64 MiB of the program's address space.
//! A [`Thread`] that allocates only from the [`Heap`] costs no more than its stack.

mod heap;
mod thread;

pub use heap::Heap;
pub use thread::Thread;
