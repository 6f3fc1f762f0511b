//! A turn of a step that sends.

use super::{FINISHED, Operation};
use crate::engine::message::{Offer, Port, Stream, eager, select};
use crate::engine::transport::{Links, Local};

impl Operation {
    /// Sends one more message on each stream that can take it, up to byte `limit`.
    pub(super) unsafe fn send<L: Local>(&mut self, index: usize, limit: usize, port: &mut Port<L>) -> bool {
        self.steps[index].streams.clone().for_each(|stream| self.set_horizon(stream));
        let step = &mut self.steps[index];
        let (span, streams) = (self.memory.span(step, limit, self.purpose), &mut self.streams[step.streams.clone()]);
        // Once some bytes are ready, the length is final.
        if limit > 0
            && std::mem::take(&mut step.may_select)
            && let Some(address) = self.memory.address(step.place, 0, step.length)
        {
            let (length, is_whole) = (step.length, streams.len() == 1 && limit == step.length);
            for stream in streams.iter_mut() {
                stream.protocol =
                    select(&Offer { peer: stream.peer, address, length, is_whole, purpose: self.purpose }, port);
                stream.protocol.inspect(|state| *port.counts.protocols.entry(state.name()).or_default() += 1);
            }
        }
        let mut moved = false;
        // SAFETY: the span is of the call's buffers or its scratch memory.
        unsafe {
            for stream in streams.iter_mut() {
                moved |= stream.protocol.is_some_and(|state| state.advance(stream, &span, port));
            }
            moved |= eager::send(streams, &span, self.is_impatient, port);
        }
        let slowest = streams.iter().filter(|stream| !stream.is_finished).map(|stream| stream.cursor).min();
        step.cursor = slowest.unwrap_or(FINISHED);
        moved || slowest.is_none()
    }

    /// A stream stays within a window of the others to its peer. That bounds what the peer must buffer of one while it
    /// waits for another.
    #[inline]
    fn set_horizon(&mut self, index: usize) {
        let Stream { peer, cursor, .. } = self.streams[index];
        if cursor >= self.window {
            let counts = |other: &&Stream| other.is_sending() || !other.is_finished && other.protocol.is_none();
            let slowest =
                self.streams_with(peer).map(|other| &self.streams[other]).filter(counts).map(|it| it.cursor).min();
            self.streams[index].horizon = slowest.unwrap_or(cursor).saturating_add(self.window);
        }
    }

    /// Clears each sender that has asked to go on for one window, unless that much of its stream is still unused and no
    /// other stream of that peer is held up by it. Says whether it has cleared any.
    #[cold]
    pub(super) fn clear_senders(&mut self, links: &mut Links<impl Local>) -> bool {
        let mut any = false;
        for index in 0..self.streams().len() {
            let stream = &self.streams[index];
            if stream.is_outbound || !stream.has_asked {
                continue;
            }
            let is_starved =
                |other: usize| !self.streams[other].has_asked && self.streams[other].is_hungry(self.purpose.grain);
            if stream.waiting() < self.window || self.is_impatient && self.streams_with(stream.peer).any(is_starved) {
                self.streams[index].clear(links);
            }
            self.owes_clearance |= self.streams[index].has_asked;
            any |= !self.streams[index].has_asked;
        }
        any
    }
}
