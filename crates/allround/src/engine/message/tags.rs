//! Matching tagged messages to receives, in the order that MPI and PyTorch promise.
//!
//! A tagged message is an announcement and then an ordinary stream, whose key the announcement gives.

use std::collections::VecDeque;
use std::sync::Arc;

use allround_plan::Rank;
use allround_shm::Envelope;

use super::{Kind, Label};
use crate::engine::transport::{Links, Local};

#[derive(Clone, Copy)]
pub(crate) struct Announcement {
    /// The other end, by its index in the node.
    pub peer: u32,
    pub group: u64,
    /// The sender's rank in that group.
    pub source: Rank,
    /// That of the stream. Its signature is the tag.
    pub label: Label,
}

impl Announcement {
    pub fn read(peer: u32, envelope: &Envelope, bytes: &[u8]) -> Self {
        let label = Label { key: envelope.key, signature: envelope.signature, number: 0 };
        Self { peer, group: bytemuck::pod_read_unaligned(bytes), source: envelope.total as Rank, label }
    }
}

/// What a receive takes.
pub(crate) struct Wanted {
    pub group: u64,
    pub members: Arc<[u32]>,
    pub rank: Rank,
    /// `None` for any.
    pub source: Option<Rank>,
    pub tag: u32,
}

impl Wanted {
    fn takes(&self, message: &Announcement) -> bool {
        (self.group, self.tag) == (message.group, message.label.signature)
            && self.source.is_none_or(|source| source == message.source)
    }
}

/// Each send and receive has the number of its owner.
#[derive(Default)]
pub(crate) struct Tags {
    unannounced: VecDeque<(usize, Announcement)>,
    posted: Vec<(usize, Wanted)>,
    unmatched: VecDeque<Announcement>,
}

impl Tags {
    /// How many sends and receives have yet to become streams.
    #[inline]
    pub fn waiting(&self) -> usize {
        self.unannounced.len() + self.posted.len()
    }

    pub fn send(&mut self, owner: usize, message: Announcement) {
        self.unannounced.push_back((owner, message));
    }

    /// Announces one send, if any has room. Those to one peer go in their order.
    pub fn announce(&mut self, links: &mut Links<impl Local>) -> Option<(usize, Announcement)> {
        let mut full = Vec::new();
        let position = self.unannounced.iter().position(|(_, message)| {
            let envelope = message.label.envelope(Kind::ANNOUNCE, message.source as usize);
            let is_sent = !full.contains(&message.peer) && links.send_words(message.peer, envelope, &[message.group]);
            full.extend((!is_sent && !full.contains(&message.peer)).then_some(message.peer));
            is_sent
        });
        self.unannounced.remove(position?)
    }

    /// Gives the oldest message for a receive, or else keeps the receive.
    pub fn receive(&mut self, owner: usize, wanted: Wanted) -> Option<Announcement> {
        let position = self.unmatched.iter().position(|message| wanted.takes(message));
        self.posted.extend(position.is_none().then_some((owner, wanted)));
        self.unmatched.remove(position?)
    }

    /// Gives the owner of the oldest receive for a message, or else keeps the message.
    pub fn arrive(&mut self, message: Announcement) -> Option<usize> {
        let position = self.posted.iter().position(|(_, wanted)| wanted.takes(&message));
        self.unmatched.extend(position.is_none().then_some(message));
        Some(self.posted.remove(position?).0)
    }

    pub fn cancel(&mut self, owner: usize) {
        self.unannounced.retain(|(other, _)| *other != owner);
        self.posted.retain(|(other, _)| *other != owner);
    }

    /// The peers from which a receive may get its message.
    pub fn sources(&self) -> impl Iterator<Item = u32> {
        self.posted.iter().flat_map(|(_, wanted)| {
            let may_send = |rank: Rank| rank != wanted.rank && wanted.source.is_none_or(|source| source == rank);
            wanted.members.iter().zip(0..).filter(move |(_, rank)| may_send(*rank)).map(|(member, _)| *member)
        })
    }

    /// The peers that have no room for an announcement.
    pub fn receivers(&self) -> impl Iterator<Item = u32> {
        self.unannounced.iter().map(|(_, message)| message.peer)
    }
}
