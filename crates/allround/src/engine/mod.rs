//! The executor of plans, on raw buffers. The MPI library and the safe API are both built on it.
//!
//! Each module uses only those before it:
//!
//! | Module | Holds |
//! |---|---|
//! | `call` | what a caller hands in and gets back |
//! | `transport` | channels to peers, in shared memory and over a network |
//! | `message` | a stream of bytes to a peer: its protocols, matching and flow control |
//! | `schedule` | a prepared call, and the fast path and the dataflow executor that run it |
//! | `progress` | the [`Engine`]: which thread advances calls, and how it waits |

mod call;
mod message;
mod progress;
mod schedule;
#[cfg(test)]
mod tests;
mod transport;

pub use call::{
    Axis, Buffer, Call, Caller, Counts, Error, Field, Form, HostLibrary, Layout, Mismatch, NoMemory, Outcome, Reducer,
    Runs, Shifts, UserOp,
};
pub use progress::{Engine, Request, name_ranks};
pub use schedule::{Group, Leniency, Prepared, PreparedRef};
pub use transport::{Network, Transfer, remote_member};
