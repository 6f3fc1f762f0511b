//! Compiles MPI programs, launches them and reads what they recorded.
//!
//! ```ignore
//! for library in Library::main() {
//!     let run = Job::new(library, 3, "hello.c").run();
//!     run.assert_success().report().assert_served(&["MPI_Barrier"]);
//! }
//! ```

mod compile;
mod job;
mod library;
mod report;
mod tally;

pub use compile::{Build, source};
pub use job::{Job, Run, Running, allround, isolated, wait_for_turn};
pub use library::{Library, tool};
pub use report::Report;

/// How much of something a test does: `full` under `scripts/test-slow`.
pub fn effort(quick: usize, full: usize) -> usize {
    if std::env::var_os("ALLROUND_TEST_ENDURANCE").is_some() { full } else { quick }
}
