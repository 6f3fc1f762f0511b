//! A node's shared memory: bootstrap, channels, single copy and waiting.
//!
//! The ranks of a job meet through a [`Marker`] and become a [`Node`]. Each then has one [`Endpoint`], with a channel
//! to and from every peer. A channel's room is its own, so a peer that reads nothing holds up nobody else.

mod backoff;
mod board;
mod bootstrap;
mod cache;
mod contention;
mod cores;
mod doorbell;
mod endpoint;
mod fork;
mod node;
mod region;
pub mod ring;
mod shared_heap;
mod single_copy;
mod socket;
mod tombstone;
mod topology;

pub use backoff::{Backoff, Pace, Pause};
pub use board::{Board, Notice, Stall};
pub use bootstrap::{Card, MAX_RANKS, Marker, Refusal};
pub use contention::Offer;
pub use cores::{Mask, affinity, share_cores};
pub use doorbell::{Doorbell, Reason, Wakeup};
pub use endpoint::{Arrival, Endpoint, Envelope, Head, INLINE_BYTES};
pub use node::Node;
pub use ring::Ticket;
pub use shared_heap::{Block, Reference, SharedHeap};
pub use tombstone::Tombstone;
pub use topology::own_place;

/// Keeps a value off its neighbours' cache lines, and off the line that is prefetched along with them.
#[derive(Default)]
#[repr(C, align(128))]
struct Apart<T>(T);
