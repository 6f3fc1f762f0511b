//! The safe API, on top of the engine.

mod arguments;
mod buffer;
mod call;
mod collectives;
mod communicator;
mod error;
mod joining;
#[doc(hidden)]
pub mod member;
mod number;
pub mod op;
mod request;
mod shared;
mod topology;

pub use buffer::{InPlace, Input, Inputs, Output, Owned, PerPeer, Share};
pub use call::Call;
pub use communicator::{Communicator, threads};
pub use error::{Error, Fate, Rejected, Result};
pub use number::{Bf16, Complex, F16, Located};
pub use request::{Persistent, Request};
pub use shared::Shared;
pub use topology::Dimension;
