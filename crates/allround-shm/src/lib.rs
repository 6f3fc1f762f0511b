//! A node's shared memory: rendezvous, channels, single copy and waiting.
//!
//! The ranks of a job meet through a [`Marker`] and become a [`Node`]. Each then has one [`Endpoint`], with a channel
//! to and from every peer. A channel's room is its own, so a peer that reads nothing holds up nobody else.

mod bell;
mod board;
mod commons;
mod cores;
mod door;
mod endpoint;
mod fork;
mod node;
mod patience;
mod region;
mod rendezvous;
pub mod ring;
mod single_copy;
mod socket;
mod tombstone;
mod topology;

pub use bell::{Bell, Reason, Summons};
pub use board::{Board, Notice, Stall};
pub use commons::{Block, Commons, Reference};
pub use cores::{Mask, affinity, share_cores};
pub use door::Door;
pub use endpoint::{Arrival, Endpoint, Envelope, INLINE_BYTES};
pub use node::Node;
pub use patience::{Pace, Patience, Pause};
pub use rendezvous::{Card, MAX_RANKS, Marker, Refusal};
pub use ring::Ticket;
pub use tombstone::Tombstone;
pub use topology::own_place;

/// Keeps a value off its neighbours' cache lines, and off the line that is prefetched along with them.
#[derive(Default)]
#[repr(C, align(128))]
struct Apart<T>(T);
