//! All of a rank's operations over one transport. It has no thread or lock: it moves when it is called.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use allround_plan::{Choice, Rules};

use allround_shm::Notice;

use super::error::Fault;
use super::fill::Workspace;
use super::group::Identity;
use super::inbox::Inbox;
use super::lane::Loan;
use super::operation::{Operation, Tools};
use super::plans::{Planned, Plans};
use super::remote::USUAL_MESSAGE;
use super::sprint::Sprint;
use super::staging::Staging;
use super::transport::Transport;
use super::{Call, Group, Host, mismatch};

/// Finished operations keep their memory for the next call, up to these limits.
const MOST_SPARE: usize = 32;
const LARGEST_SPARE: usize = 16 << 20;

/// Which call an operation runs.
pub(super) struct Origin {
    pub planned: Arc<Planned>,
    pub members: Arc<[u32]>,
    pub rank: u32,
    pub group: u64,
    pub identity: Identity,
    pub notice: Notice,
    pub spans_nodes: bool,
    /// As in the [`Choice`].
    segment: u32,
    window: u32,
}

pub(super) struct Entry {
    pub operation: Operation,
    /// `None` while the entry is free.
    pub origin: Option<Origin>,
    /// False while it runs. Its owner reads this without the lock.
    pub done: Arc<AtomicBool>,
    /// How often a persistent call has been started.
    starts: u64,
    /// Whether its stall has been announced to other nodes.
    pub announced: bool,
    /// Whether it has moved since the last relief.
    moved: bool,
}

impl Entry {
    #[inline]
    pub fn origin(&self) -> &Origin {
        self.origin.as_ref().expect("the entry is prepared")
    }

    /// Whether only the program's own threads can advance it.
    #[inline]
    pub fn needs_caller(&self) -> bool {
        self.operation.call.reducer.needs_caller() || self.origin().spans_nodes
    }
}

pub(super) struct Executor<T> {
    pub transport: T,
    pub staging: Staging,
    plans: Plans,
    inbox: Inbox,
    workspace: Workspace,
    pub entries: Vec<Entry>,
    free: Vec<usize>,
    /// In the order of their starts.
    pub running: Vec<usize>,
    /// How many of them span nodes.
    pub spanning: usize,
    /// The peers from which a stalled operation expects a message.
    awaited: Vec<u32>,
}

impl<T: Transport> Executor<T> {
    pub fn new(transport: T, rules: Rules, staging: Staging) -> Self {
        Self {
            transport,
            staging,
            plans: Plans::new(rules),
            inbox: Inbox::default(),
            workspace: Workspace::default(),
            entries: Vec::new(),
            free: Vec::new(),
            running: Vec::new(),
            spanning: 0,
            awaited: Vec::new(),
        }
    }

    /// Runs a call as far as a sprint goes with so many `looks`. Returns the algorithm's name if that is to its end,
    /// and else the entry that now runs it.
    ///
    /// # Safety
    /// The call's buffers are valid until it is done.
    #[inline]
    pub unsafe fn attempt(
        &mut self,
        group: &Group,
        call: &Call,
        identity: Identity,
        looks: u32,
        host: &mut impl Host,
    ) -> Result<&'static str, usize> {
        let (planned, choice) = self.plans.get(group, call);
        let done = if group.spans_nodes() || self.inbox.has_early(identity.key) {
            host.published();
            0
        } else {
            let (transport, staging, members) = (&mut self.transport, &mut self.staging, &group.members[..]);
            let largest = largest_sprint(transport, choice.segment);
            // SAFETY: as the caller vouches, and no message of this call was taken early.
            unsafe { Sprint { transport, staging, members, identity, largest, looks }.run(call, &planned.plan, host) }
        };
        if done == planned.plan.steps.len() {
            return Ok(planned.algorithm.name);
        }
        let id = self.prepare(group, call.clone(), identity);
        // SAFETY: as the caller vouches.
        unsafe { self.resume(id, identity, done) };
        Err(id)
    }

    /// Makes an entry for a call, without starting it.
    #[inline(never)]
    pub fn prepare(&mut self, group: &Group, call: Call, identity: Identity) -> usize {
        let id = self.free.pop().unwrap_or_else(|| {
            let (operation, done) = (Operation::new(), Arc::new(AtomicBool::new(true)));
            self.entries.push(Entry { operation, origin: None, done, starts: 0, announced: false, moved: false });
            self.entries.len() - 1
        });
        let (planned, &Choice { segment, window, .. }) = self.plans.get(group, &call);
        let (planned, members) = (planned.clone(), group.members.clone());
        let entry = &mut self.entries[id];
        let (notice, spans_nodes) = (mismatch::notice(identity.key, &call), group.spans_nodes());
        entry.origin = Some(Origin {
            planned,
            members,
            rank: group.rank,
            group: group.id,
            identity,
            notice,
            spans_nodes,
            segment,
            window,
        });
        entry.starts = 0;
        (entry.operation.call, entry.operation.short, entry.operation.fault) = (call, None, None);
        id
    }

    /// Starts a prepared entry that is not running. It never waits.
    ///
    /// # Safety
    /// The call's buffers are valid until it is done.
    pub unsafe fn start(&mut self, id: usize, persistent: bool) {
        let entry = &mut self.entries[id];
        assert!(entry.done.load(Ordering::Relaxed), "a request was started while it was active");
        let origin = entry.origin.as_ref().expect("the entry is prepared");
        entry.starts += 1;
        let identity = if persistent { origin.identity.restarted(entry.starts) } else { origin.identity };
        (entry.operation.short, entry.operation.fault) = (None, None);
        let (plan, mut done) = (&origin.planned.plan, 0);
        if !origin.spans_nodes && !self.inbox.has_early(identity.key) {
            let (transport, staging, members) = (&mut self.transport, &mut self.staging, &origin.members[..]);
            let largest = largest_sprint(transport, origin.segment);
            // SAFETY: as the caller vouches, and no message of this call was taken early.
            done = unsafe {
                Sprint { transport, staging, members, identity, largest, looks: 0 }.run(
                    &entry.operation.call,
                    plan,
                    &mut (),
                )
            };
        }
        if done < plan.steps.len() {
            // SAFETY: as the caller vouches.
            unsafe { self.resume(id, identity, done) };
        }
    }

    #[inline(never)]
    unsafe fn resume(&mut self, id: usize, identity: Identity, done: usize) {
        let entry = &mut self.entries[id];
        let (operation, origin) = (&mut entry.operation, entry.origin.as_ref().expect("the entry is prepared"));
        operation.identity = identity;
        operation.segment =
            (origin.segment > 0).then_some(origin.segment as usize).or(origin.spans_nodes.then_some(USUAL_MESSAGE));
        let window = match origin.window as usize {
            0 => self.transport.depth(origin.spans_nodes).max(2 * origin.segment as usize),
            segments => segments * operation.segment.unwrap_or(self.transport.capacity(0)),
        };
        operation.bind(&origin.planned.plan, &origin.members, origin.rank, window, done);
        self.spanning += usize::from(origin.spans_nodes);
        self.inbox.open(identity.key, id, |early| {
            for (peer, envelope, bytes) in early.messages() {
                if let Some(lane) = operation.accept(peer, envelope, bytes, &mut self.staging) {
                    lane.stash(bytes);
                }
            }
        });
        (entry.moved, entry.announced) = (true, false);
        entry.done.store(false, Ordering::Relaxed);
        self.running.push(id);
    }

    /// Gives every running operation one turn, and says whether any moved.
    pub fn sweep(&mut self, on_caller: bool) -> bool {
        let mut any_moved = on_caller && self.spanning > 0 && self.transport.poll();
        let mut running = std::mem::take(&mut self.running);
        running.retain(|&id| {
            let Origin { spans_nodes, notice, .. } = *self.entries[id].origin();
            if spans_nodes && !on_caller {
                return true;
            } else if spans_nodes {
                self.transport.speak_for(notice);
            }
            let mut moved = self.feed(id, false);
            let entry = &mut self.entries[id];
            if !entry.operation.has_failed() {
                let (transport, staging, workspace) = (&mut self.transport, &mut self.staging, &mut self.workspace);
                // SAFETY: whoever started the operation keeps its buffers valid until it is done.
                moved |= unsafe { entry.operation.advance(&mut Tools { transport, staging, workspace, on_caller }) };
            }
            entry.operation.impatient = false;
            entry.moved |= moved;
            let over = entry.operation.is_over()
                && (!spans_nodes
                    || entry.operation.has_failed()
                    || !self.transport.is_sending(entry.operation.identity.key));
            any_moved |= moved || over;
            if over {
                self.conclude(id);
            }
            !over
        });
        self.running = running;
        any_moved
    }

    #[inline]
    fn conclude(&mut self, id: usize) {
        let entry = &mut self.entries[id];
        // SAFETY: the buffers are valid until the store below.
        unsafe { entry.operation.conclude(&mut self.transport) };
        self.inbox.close(entry.operation.identity.key);
        self.spanning -= usize::from(entry.origin().spans_nodes);
        // Pairs with the load in `Engine::is_done`: the output is written.
        entry.done.store(true, Ordering::Release);
    }

    /// Takes messages from the transport for an operation's hungry lanes, and no further: a peer that is ahead stays
    /// held back by its channel's size.
    #[inline]
    fn feed(&mut self, id: usize, stalled: bool) -> bool {
        let operation = &self.entries[id].operation;
        let (lanes, appetite, mut fed) = (operation.open_lanes().len(), operation.appetite(stalled), false);
        for index in 0..lanes {
            while let lane = &self.entries[id].operation.lanes[index]
                && lane.is_hungry(appetite)
                && self.pull(lane.peer)
            {
                fed = true;
            }
        }
        fed
    }

    /// Passes a peer's next message to its operation, or copies it for one that has not started.
    #[inline]
    fn pull(&mut self, peer: u32) -> bool {
        let Some(arrival) = self.transport.peek(peer) else { return false };
        let ticket = self.transport.take(peer);
        // SAFETY: a message is readable until it is released.
        let bytes = unsafe { std::slice::from_raw_parts(arrival.data, arrival.bytes) };
        match self.inbox.operation(arrival.envelope.key) {
            Some(id) => {
                if let Some(lane) = self.entries[id].operation.accept(peer, &arrival.envelope, bytes, &mut self.staging)
                {
                    lane.hold(arrival.data, arrival.bytes, ticket);
                    return true;
                }
            }
            None => self.inbox.keep(peer, arrival.envelope, bytes),
        }
        // SAFETY: nothing points to the message any more.
        unsafe { self.transport.release(peer, ticket) };
        true
    }

    /// Unblocks the operations that have not moved since the last call, and passes each to `stalled`. A peer that one
    /// of them awaits may be out of room, so all that is held of that peer's is copied out.
    pub fn relieve(&mut self, mut stalled: impl FnMut(&mut Entry, &mut T)) {
        self.awaited.clear();
        for position in 0..self.running.len() {
            let id = self.running[position];
            if std::mem::take(&mut self.entries[id].moved) {
                continue;
            }
            self.feed(id, true);
            let entry = &mut self.entries[id];
            let appetite = entry.operation.appetite(true);
            let hungry = entry.operation.open_lanes().iter().filter(|lane| lane.is_hungry(appetite));
            self.awaited.extend(hungry.map(|lane| lane.peer));
            entry.operation.impatient = true;
            stalled(entry, &mut self.transport);
        }
        self.awaited.sort_unstable();
        for &id in &self.running {
            let lanes = self.entries[id].operation.lanes.iter_mut();
            lanes
                .filter(|lane| self.awaited.binary_search(&lane.peer).is_ok())
                .for_each(|lane| lane.spill(&mut self.transport));
        }
    }

    /// Whether anything may be waiting for room in a channel.
    pub fn needs_room(&self) -> bool {
        let mut lanes = self.running.iter().flat_map(|&id| self.entries[id].operation.open_lanes());
        lanes.any(|lane| lane.outbound && !lane.finished || lane.loan == Loan::Owed)
    }

    /// Gives up on every operation that spans nodes.
    pub fn abandon_spanning(&mut self) {
        while let Some(&id) = self.running.iter().find(|&&id| self.entries[id].origin().spans_nodes) {
            self.abandon(id);
        }
    }

    #[cold]
    fn abandon(&mut self, id: usize) {
        self.entries[id].operation.fault = Some(Fault::Abandoned);
        self.running.retain(|&other| other != id);
        self.conclude(id);
    }

    /// Frees an entry, giving up on it if it still runs. The call is returned to be dropped outside any lock.
    #[inline]
    pub fn release(&mut self, id: usize) -> Call {
        if !self.entries[id].done.load(Ordering::Relaxed) {
            self.abandon(id);
        }
        let entry = &mut self.entries[id];
        let call = std::mem::replace(&mut entry.operation.call, Call::EMPTY);
        let footprint = entry.operation.footprint();
        if footprint > LARGEST_SPARE || footprint > 0 && self.free.len() >= MOST_SPARE {
            entry.operation = Operation::new();
        }
        entry.origin = None;
        self.free.push(id);
        call
    }
}

/// A sprint sends each step as one message.
#[inline]
fn largest_sprint(transport: &impl Transport, segment: u32) -> usize {
    transport.capacity(0).min(if segment == 0 { Staging::SMALLEST_CHUNK } else { segment as usize })
}
