//! What only a recording of NCCL has. Its operations outlive their calls, and its ranks are those of a communicator.

mod file;
mod inspector;
pub(crate) mod layout;
mod model;
pub(crate) mod read;
pub(crate) mod writer;

pub use self::inspector::{InspectorFilter, InspectorLog, inspector_setting};
pub use self::model::*;
pub use self::writer::{Call, CommunicatorRef, Doubt, Launch, Message, Name, News, Recorder, Ticket, Timing};
