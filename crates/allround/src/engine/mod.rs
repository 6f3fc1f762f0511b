//! The executor of plans, on raw buffers. The MPI library and the safe API are both built on it.
//!
//! A call takes its plan from the cache and first *sprints*: it runs steps in program order for as long as each is
//! one small message that is there when needed. Whatever is left becomes an *operation*, whose steps each keep a byte
//! cursor and advance as soon as their own inputs allow. Both put the same messages on the wire.

mod audit;
mod background;
mod backlog;
mod buffer;
mod call;
mod course;
mod deliver;
mod edges;
mod error;
mod executor;
mod fill;
mod frame;
mod group;
mod inbox;
mod intake;
mod job;
mod lane;
mod layout;
mod links;
mod lock;
mod mismatch;
mod operation;
mod plans;
mod refer;
mod remote;
mod routine;
mod runtime;
mod send;
mod sprint;
mod staging;
#[cfg(test)]
mod tests;
mod transport;
mod waiting;

pub use buffer::Buffer;
pub use call::{Call, Host, Hosting, Outcome, Reducer, UserOp};
pub use course::Bases;
pub use error::{Error, Field, Mismatch, NoMemory};
pub use group::{Group, Leniency};
pub use layout::{Axis, Layout, Runs};
pub use links::remote_member;
pub use remote::{Network, Transfer};
pub use routine::Routine;
pub use runtime::{Engine, Request};
