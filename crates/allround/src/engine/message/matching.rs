//! Matching messages to the calls that run, and the unexpected queue for those that cannot be used yet.

use allround_shm::{Arrival, Envelope};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Backlog, Kind, Label, Port};
use crate::engine::call::Fault;
use crate::engine::transport::Local;

/// A copy of a message.
pub(crate) struct Unexpected {
    pub peer: u32,
    pub envelope: Envelope,
    pub bytes: SmallVec<[u8; 32]>,
}

type Queue = SmallVec<[Unexpected; 1]>;

#[derive(Default)]
pub(crate) struct Matching {
    /// The running call that each key belongs to. Mostly there is only one, which is not worth hashing.
    first_owner: Option<(u64, usize)>,
    owners: FxHashMap<u64, usize>,
    /// By key, in order of arrival.
    unexpected: FxHashMap<u64, Queue>,
    pub backlog: Backlog,
}

impl Matching {
    #[inline]
    pub fn owner(&self, key: u64) -> Option<usize> {
        self.first_owner
            .filter(|first| first.0 == key)
            .map(|(_, owner)| owner)
            .or_else(|| self.owners.get(&key).copied())
    }

    #[inline]
    pub fn open(&mut self, key: u64, owner: usize) {
        match self.first_owner {
            None => self.first_owner = Some((key, owner)),
            Some(_) => _ = self.owners.insert(key, owner),
        }
    }

    #[inline]
    pub fn close(&mut self, key: u64) {
        if self.first_owner.take_if(|first| first.0 == key).is_none() {
            self.owners.remove(&key);
        }
    }

    #[inline]
    pub fn has_unexpected(&self) -> bool {
        !self.unexpected.is_empty()
    }

    pub fn unexpected(&self, key: u64) -> &[Unexpected] {
        self.unexpected.get(&key).map_or(&[], |queue| queue)
    }

    pub fn keep(
        &mut self,
        peer: u32,
        envelope: Envelope,
        bytes: &[u8],
        port: &mut Port<impl Local>,
    ) -> Result<(), Fault> {
        let fault = Fault::OutOfMemory { bytes: bytes.len() };
        let mut copy = SmallVec::new();
        copy.try_reserve_exact(bytes.len()).or(Err(fault))?;
        copy.extend_from_slice(bytes);
        self.unexpected.try_reserve(1).or(Err(fault))?;
        let queue = self.unexpected.entry(envelope.key).or_default();
        queue.try_reserve(1).or(Err(fault))?;
        queue.push(Unexpected { peer, envelope, bytes: copy });
        self.backlog.add_unexpected(peer, bytes.len(), &mut port.links);
        port.counts.unexpected += 1;
        Ok(())
    }

    /// A stream's oldest unexpected message. Its bytes stay until the queue next changes.
    pub fn peek(&self, peer: u32, label: Label) -> Option<Arrival> {
        let message = self.unexpected(label.key).iter().find(|message| message.is_of(peer, label))?;
        Some(Arrival { envelope: message.envelope, data: message.bytes.as_ptr(), bytes: message.bytes.len() })
    }

    /// Drops the message that [`Matching::peek`] shows, and says whether there was one.
    pub fn discard(&mut self, peer: u32, label: Label) -> bool {
        let Some(queue) = self.unexpected.get_mut(&label.key) else { return false };
        let Some(position) = queue.iter().position(|message| message.is_of(peer, label)) else { return false };
        self.backlog.remove_unexpected(peer, queue.remove(position).bytes.len());
        if queue.is_empty() {
            self.unexpected.remove(&label.key);
        }
        true
    }

    /// Takes all the unexpected messages of a key.
    #[inline]
    pub fn take(&mut self, key: u64) -> Queue {
        let queue = self.has_unexpected().then(|| self.unexpected.remove(&key)).flatten().unwrap_or_default();
        queue.iter().for_each(|message| self.backlog.remove_unexpected(message.peer, message.bytes.len()));
        queue
    }
}

impl Unexpected {
    fn is_of(&self, peer: u32, label: Label) -> bool {
        self.peer == peer && self.envelope.stream == label.number && !Kind::of(&self.envelope).is_from_receiver()
    }
}
