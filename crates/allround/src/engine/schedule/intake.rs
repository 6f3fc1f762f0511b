//! Which messages the executor takes from the channels, and when it copies them aside.

use super::entry::{Entry, Phase, Run};
use super::executor::Executor;
use super::notice::REQUESTED;
use super::parked::Awaited;
use crate::engine::call::Fault;
use crate::engine::message::{Announcement, Kind};
use crate::engine::transport::{Channel, Local, remote_rank};

/// How many of the calls that are parked for one thing are listed as stalled, from each end of their queue.
const MOST_LISTED: usize = 4;

/// What the last relief has found.
#[derive(Default)]
pub(crate) struct Stalls {
    /// Those that had not moved since the one before.
    pub entries: Vec<usize>,
    /// Their peers, each with the length of a stream that it holds up, if any.
    pub peers: Vec<(u32, Option<usize>)>,
    /// The peers from which they expect a message.
    awaited: Vec<u32>,
}

impl<L: Local> Executor<L> {
    #[inline]
    pub fn sweep_parked(&mut self) -> bool {
        self.parked.count > 0 && self.resume_parked()
    }

    fn resume_parked(&mut self) -> bool {
        let (mut moved, mut position) = (false, 0);
        while let Some(&peer) = self.parked.peers.get(position) {
            while self.parked.first(Awaited::Room(peer)).is_some_and(|id| self.resume(id, 0)) {
                moved = true;
            }
            while let Some(id) = self.parked.first(Awaited::Message(peer)) {
                match self.pull(peer, self.entries[id].call.as_ref().map(|(_, run)| *run)) {
                    Ok(true) => {}
                    Ok(false) => break,
                    Err(fault) => self.fail(id, fault),
                }
                moved = true;
            }
            position += 1;
        }
        self.parked.prune();
        moved
    }

    /// Takes messages for an operation's hungry streams, and no further: a peer that is ahead stays held back by its
    /// channel's size.
    #[inline]
    pub(super) fn feed(&mut self, id: usize, is_stalled: bool) -> bool {
        let run = self.entries[id].call.as_ref().map(|(_, run)| *run);
        let operation = self.entries[id].operation();
        let (streams, appetite, mut fed) = (operation.streams().len(), operation.appetite(is_stalled), false);
        for index in 0..streams {
            while let stream = &self.entries[id].operation().streams()[index]
                && let Some(peer) = stream.is_hungry(appetite).then_some(stream.peer)
            {
                match self.pull(peer, run) {
                    Ok(true) => fed = true,
                    Ok(false) => break,
                    Err(fault) => {
                        self.entries[id].operation().fault = Some(fault);
                        return true;
                    }
                }
            }
        }
        fed
    }

    /// Passes a peer's next message to its call, or else copies it aside. Says whether there was one. `hungry` is the
    /// call that this is done for.
    #[inline]
    pub(super) fn pull(&mut self, peer: u32, hungry: Option<Run>) -> Result<bool, Fault> {
        let Some(arrival) = self.port.links.peek(peer) else { return Ok(false) };
        let (envelope, kind) = (arrival.envelope, Kind::of(&arrival.envelope));
        // SAFETY: a message is readable until it is released.
        let bytes = unsafe { std::slice::from_raw_parts(arrival.data, arrival.bytes) };
        match self.matching.owner(envelope.key).map(|id| (id, &mut self.entries[id].phase)) {
            Some((id, Phase::Dataflow(_))) => {
                self.note_fed(id);
                if let Some(stream) = self.entries[id].operation().accept(peer, &envelope, bytes, &mut self.port) {
                    stream.hold(arrival.data, arrival.bytes, self.port.links.take(peer));
                    if !std::mem::replace(&mut self.entries[id].is_holder, true) {
                        self.holders.push(id);
                    }
                    return Ok(true);
                }
            }
            Some((id, &mut Phase::Parked(next, _))) if kind != Kind::DATA => {
                self.leave_fast_path(id, next);
                return Ok(true);
            }
            Some((id, _)) => match self.resume(id, 0) {
                true => return Ok(true),
                false => self.matching.keep(peer, envelope, bytes, &mut self.port)?,
            },
            None if kind == Kind::ANNOUNCE => {
                let message = Announcement::read(peer, &envelope, bytes);
                self.tags.arrive(message).into_iter().for_each(|id| self.open_message(id, message, false));
            }
            // Its call has gone on without it, and ended.
            None if kind.is_from_receiver() => {}
            // No signature would ever show this mismatch, if no more calls of the other series follow.
            None if hungry.is_some_and(|run| {
                (1..=run.calls_beside).contains(&envelope.key.wrapping_sub(run.series ^ REQUESTED))
            }) =>
            {
                return Err(Fault::Stray { peer, key: envelope.key });
            }
            None => self.matching.keep(peer, envelope, bytes, &mut self.port)?,
        }
        let ticket = self.port.links.take(peer);
        // SAFETY: nothing points to the message any more.
        unsafe { self.port.links.release(peer, ticket) };
        Ok(true)
    }

    /// Gives these peers all their room back, and says whether any message had come.
    pub fn drain(&mut self, peers: impl Iterator<Item = u32>) -> bool {
        let pulled: usize = peers.map(|peer| self.pull_all(peer)).sum();
        self.spill(|_, _| true);
        pulled > 0
    }

    fn pull_all(&mut self, peer: u32) -> usize {
        /// A peer that keeps pace could otherwise hold this thread here.
        const MOST_MESSAGES: usize = 64;
        (0..MOST_MESSAGES).take_while(|_| self.pull(peer, None) == Ok(true)).count()
    }

    /// Unblocks the calls within the reach of sweeps that have not moved since the last time, and lists them in `stalls`. A peer that one of them
    /// awaits may be out of room, and any other may wait to hear of a release, so all that is held of theirs is copied.
    pub fn relieve(&mut self) {
        let mut stalls = std::mem::take(&mut self.stalls);
        let Stalls { entries, peers, awaited } = &mut stalls;
        entries.clear();
        peers.clear();
        awaited.clear();
        // An announcement may be behind the messages of calls that have not started here.
        awaited.extend(self.tags.sources());
        awaited.iter().for_each(|&peer| _ = self.pull_all(peer));
        peers.extend(awaited.iter().map(|&peer| (peer, None)).chain(self.tags.receivers().map(|peer| (peer, Some(0)))));
        for position in 0..self.dataflow.len().min(self.sweeps.reach) {
            let id = self.dataflow[position];
            if std::mem::take(&mut self.entries[id].has_moved) {
                self.entries[id].suspicion = None;
                continue;
            }
            self.feed(id, true);
            let operation = self.entries[id].operation();
            let appetite = operation.appetite(true);
            awaited.extend(operation.streams().iter().filter(|it| it.is_hungry(appetite)).map(|it| it.peer));
            peers.extend(operation.open_peers());
            operation.is_impatient = true;
            entries.push(id);
        }
        self.parked.visit_stalled(|what, queue| {
            let is_for_room = matches!(what, Awaited::Room(_));
            peers.push((what.peer(), is_for_room.then_some(0)));
            awaited.push(what.peer());
            entries
                .extend(queue.iter().take(MOST_LISTED).chain(queue.iter().skip(MOST_LISTED).rev().take(MOST_LISTED)));
        });
        awaited.sort_unstable();
        self.spill(|peer, node| {
            awaited.binary_search(&peer).is_ok() || remote_rank(peer).is_none() && node.holds_back(peer)
        });
        self.stalls = stalls;
    }

    /// Copies out the messages that are held of the `chosen` peers.
    fn spill(&mut self, chosen: impl Fn(u32, &L) -> bool) {
        let Self { holders, entries, port, matching, .. } = self;
        holders.retain(|&id| {
            let Entry { phase, is_holder, .. } = &mut entries[id];
            *is_holder = match phase {
                Phase::Dataflow(operation) => operation.spill(&mut port.links, &mut matching.backlog, &chosen),
                _ => false,
            };
            *is_holder
        });
        matching.backlog.review(&mut port.links);
    }

    /// Whether anything may be waiting for room in a channel.
    pub fn needs_room(&self) -> bool {
        let mut streams = self.dataflow.iter().filter_map(|&id| self.entries[id].bound()).flat_map(|it| it.streams());
        self.parked.needs_room() || self.tags.receivers().next().is_some() || streams.any(|stream| stream.needs_room())
    }
}
