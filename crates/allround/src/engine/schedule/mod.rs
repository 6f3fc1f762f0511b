//! Running a plan on one call's buffers.
//!
//! A call is first [`Prepared`]: its plan is looked up, and compiled into instructions of one message each. The
//! [fast path](fast_path) runs those in program order. Whatever it cannot do goes to the [dataflow executor](dataflow),
//! whose steps advance as soon as their own inputs allow. Both put the same messages on the wire.

mod compiled;
mod dataflow;
mod edges;
mod entry;
mod executor;
mod fast_path;
mod frame;
mod group;
mod intake;
mod jobs;
pub mod notice;
mod parked;
mod plans;
mod prepared;
mod sweep;
mod tagged;
mod user_op;

pub(crate) use self::entry::{Entry, Run, Suspicion};
pub(crate) use self::executor::{Executor, Paused, Status};
pub use self::group::{Group, Leniency};
pub(crate) use self::plans::choose;
pub use self::prepared::{Prepared, PreparedRef};
