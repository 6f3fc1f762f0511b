//! What each of the program's requests is for, kept from the call that made it until it is complete.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use allround_record::{Direction, FileRef, Kind, Link, Meeting, Prepared, Recorder};

use super::Slot;
use crate::exclusive::{Exclusive, Guard};
use crate::host::abi::{Handle, Statuses};
use crate::object::comm::{self, Shape};
use crate::object::envelope::{arrive, bytes_unless_cancelled, prepare_arrival};
use crate::recording::ready::Room;

#[derive(Clone, Copy)]
pub struct Pending {
    /// The call that made it.
    pub origin: Prepared<'static>,
    pub state: State,
}

#[derive(Clone, Copy)]
pub struct State {
    pub sequence: Option<u64>,
    role: Role,
    /// For a send, its message's number.
    message: Option<u32>,
    /// For a receive, when it was posted. For a persistent collective, how often it has been started.
    posted: u64,
    /// It has started, and its completion has not been seen.
    pub active: bool,
    pub cancelling: bool,
    /// The value of [`MADE`] once the request was added.
    stamp: u64,
}

#[derive(Clone, Copy)]
enum Role {
    /// Counted when it starts: a send, a collective or a one-sided call.
    Outgoing,
    /// Counted when it completes.
    Incoming,
    /// A receive whose status says nothing, so that it can only be counted as it was posted.
    IncomingAsPosted,
    File(FileRef, Direction),
}

impl State {
    pub const OUTGOING: Self = Self {
        sequence: None,
        role: Role::Outgoing,
        message: None,
        posted: 0,
        active: true,
        cancelling: false,
        stamp: 0,
    };

    #[inline(always)]
    pub fn of_collective(sequence: Option<u64>) -> Self {
        Self { sequence, ..Self::OUTGOING }
    }

    pub fn of_file(sequence: Option<u64>, file: FileRef, direction: Direction) -> Self {
        Self { sequence, role: Role::File(file, direction), ..Self::OUTGOING }
    }

    /// A send, with its message's number if it has started.
    #[inline(always)]
    pub fn sending(message: Option<u32>) -> Self {
        Self { message, ..Self::OUTGOING }
    }

    /// A receive that was posted `at` this instant.
    #[inline(always)]
    pub fn incoming(at: u64) -> Self {
        Self { role: Role::Incoming, posted: at, ..Self::OUTGOING }
    }

    #[inline(always)]
    pub fn persistent_if(self, persistent: bool) -> Self {
        Self { active: !persistent, ..self }
    }

    /// For `MPI_Isendrecv`, whose status MPICH and Intel MPI fill with zeros.
    pub fn without_status(self) -> Self {
        Self { role: Role::IncomingAsPosted, ..self }
    }

    #[inline(always)]
    pub fn file(&self) -> Option<(FileRef, Direction)> {
        if let Role::File(file, direction) = self.role { Some((file, direction)) } else { None }
    }

    #[inline(always)]
    pub fn awaits_message(&self) -> bool {
        self.active && matches!(self.role, Role::Incoming | Role::IncomingAsPosted)
    }
}

impl Pending {
    #[inline(always)]
    fn meeting(&self) -> Option<Meeting> {
        let meeting = self.origin.meeting(self.state.sequence?);
        Some(if self.state.posted == 0 { meeting } else { meeting.run(self.state.posted) })
    }

    /// Gives the operation to count now, if any.
    #[inline(always)]
    pub fn start(&mut self, recorder: &Recorder, now: u64) -> Option<&Prepared<'static>> {
        let (is_outgoing, state) = (matches!(self.state.role, Role::Outgoing), &mut self.state);
        (state.active, state.cancelling) = (true, false);
        if state.sequence.is_some() {
            state.posted += 1;
            self.meeting().inspect(|meeting| recorder.link(Link::Joined(*meeting)));
        } else if is_outgoing {
            state.message = recorder.link_message(&self.origin, Link::Posted);
        } else {
            state.posted = now;
        }
        is_outgoing.then_some(&self.origin)
    }

    /// Passes the message that arrived, if any, to `count`. `status` is `None` if the request failed.
    ///
    /// # Safety
    /// `status` is this request's.
    #[inline(always)]
    unsafe fn finish(
        &mut self,
        recorder: &Recorder,
        shape: &Option<Shape>,
        status: Option<Statuses>,
        count: &mut impl FnMut(&Prepared),
    ) {
        if !std::mem::take(&mut self.state.active) {
            return;
        }
        let peers = || shape.as_ref().map_or(&[][..], Shape::peers);
        // SAFETY: the host has filled the status for this request.
        unsafe {
            match (self.state.role, status) {
                (Role::Incoming, Some(status)) => {
                    arrive(
                        recorder,
                        (&self.origin, self.state.posted),
                        peers,
                        status,
                        #[inline(always)]
                        |message| count(message),
                    );
                }
                (Role::Outgoing, Some(_)) if !self.state.cancelling => self.link_outgoing(recorder),
                _ => self.finish_rarer(recorder, status, count),
            }
        }
    }

    #[inline(always)]
    fn link_outgoing(&self, recorder: &Recorder) {
        if let Some(number) = self.state.message {
            recorder.link(Link::Sent(self.origin.message(number)));
        } else if let Some(meeting) = self.meeting() {
            recorder.link(Link::Left(meeting));
        }
    }

    /// For a request that has failed, may have been cancelled, or is of a rarer role.
    ///
    /// # Safety
    /// As for [`Self::finish`].
    #[inline(never)]
    unsafe fn finish_rarer(&self, recorder: &Recorder, status: Option<Statuses>, count: &mut dyn FnMut(&Prepared)) {
        // SAFETY: the host has filled the status for this request.
        let (origin, bytes) = (&self.origin, || unsafe { bytes_unless_cancelled(status?) });
        match self.state.role {
            Role::File(file, direction) => {
                recorder.link(Link::Left(self.meeting().unwrap_or(Meeting { ranks: 1, ..origin.meeting(0) })));
                if let Some(read) = (direction == Direction::Read).then(bytes).flatten() {
                    recorder.count_io(file, Some(direction), 0, read, Duration::ZERO);
                    recorder.prepare(&origin.having_received(read)).inspect(|read| count(read));
                }
            }
            Role::IncomingAsPosted if status.is_some() => {
                let room = &mut Room::uninit();
                if let Some(message) = prepare_arrival(recorder, origin, (origin.envelope(), origin.bytes()), room) {
                    recorder.link_message(message, |message| Link::Received(message, self.state.posted));
                    count(message);
                }
            }
            Role::Outgoing if origin.function().kind() == Kind::Send && bytes().is_none() => recorder.retract(origin),
            Role::Outgoing => self.link_outgoing(recorder),
            Role::Incoming | Role::IncomingAsPosted => {}
        }
    }
}

/// A slot's share of the table.
#[derive(Default)]
pub(super) struct Entry {
    pending: Option<Pending>,
    /// That of the last receive from any source, since the program may free its communicator first.
    shape: Option<Shape>,
}

/// How many requests have been added.
static MADE: AtomicU64 = AtomicU64::new(0);
static TABLE: Exclusive<Table> = Exclusive::new(Table { superseded: Vec::new() });

/// A moment before a call that may free requests.
///
/// The host can give a freed handle to another thread before this one has come back to count what arrived for it. So a
/// handle means the newest request that it named at such a moment.
#[derive(Clone, Copy)]
pub struct Moment(u64);

impl Moment {
    /// The program has ordered the making of its requests before the call that uses them.
    #[inline(always)]
    pub fn now() -> Self {
        Self(MADE.load(Relaxed))
    }
}

/// The way to every slot's [`Pending`].
pub struct Table {
    /// Receives whose handle has been reused, until their thread comes for them.
    superseded: Vec<(Handle, Entry)>,
}

/// No call of the host may be made while this is held, but for reading a status.
#[inline(always)]
pub fn table() -> Guard<'static, Table> {
    TABLE.take()
}

impl Table {
    #[inline(always)]
    fn of(&mut self, slot: &'static Slot) -> &mut Entry {
        // SAFETY: there is one table, and the reference borrows it.
        unsafe { &mut *slot.entry.get() }
    }

    /// A request that the program still holds.
    #[inline(always)]
    pub fn get(&mut self, request: Handle) -> Option<&mut Pending> {
        self.of(Slot::find(request)?).pending.as_mut()
    }

    pub fn remove(&mut self, request: Handle) -> Option<Pending> {
        self.of(Slot::find(request)?).pending.take()
    }

    /// Notes that a request has completed, and passes the message that arrived, if any, to `count`.
    ///
    /// # Safety
    /// `status` is the request's, or `None` if it failed.
    #[inline(always)]
    pub unsafe fn finish(
        &mut self,
        recorder: &Recorder,
        (request, moment): (Handle, Moment),
        (status, freed): (Option<Statuses>, bool),
        count: &mut impl FnMut(&Prepared),
    ) {
        let Some(slot) = Slot::find(request) else { return };
        let entry = self.of(slot);
        // SAFETY: the host has filled the status for this request.
        unsafe {
            if let Some(pending) = entry.pending.as_mut().filter(|pending| pending.state.stamp <= moment.0) {
                pending.finish(recorder, &entry.shape, status, count);
                if freed {
                    entry.pending = None;
                }
            } else if !self.superseded.is_empty() {
                self.finish_superseded(recorder, (request, moment), status, count);
            }
        }
    }

    /// # Safety
    /// As for [`Self::finish`].
    #[cold]
    #[inline(never)]
    unsafe fn finish_superseded(
        &mut self,
        recorder: &Recorder,
        (request, moment): (Handle, Moment),
        status: Option<Statuses>,
        mut count: &mut dyn FnMut(&Prepared),
    ) {
        let was_meant = |old: &Entry| old.pending.is_some_and(|old| old.state.stamp <= moment.0);
        if let Some(index) = self.superseded.iter().rposition(|(handle, old)| *handle == request && was_meant(old))
            && let Entry { pending: Some(mut pending), shape } = self.superseded.remove(index).1
        {
            // SAFETY: the host has filled the status for this request.
            unsafe { pending.finish(recorder, &shape, status, &mut count) };
        }
    }

    /// If memory is short the request goes uncounted, which is better than an abort.
    #[inline(always)]
    fn insert(&mut self, request: Handle, origin: &Prepared<'static>, state: State) -> Option<&mut Entry> {
        let slot = Slot::find(request).or_else(|| Slot::add(request))?;
        let stamp = MADE.load(Relaxed) + 1;
        MADE.store(stamp, Relaxed);
        // A send has nothing left to count, and may share its handle with others that were complete at once.
        if self.of(slot).pending.as_ref().is_some_and(|old| old.state.awaits_message()) {
            self.supersede(slot);
        }
        let entry = self.of(slot);
        entry.pending = Some(Pending { origin: *origin, state: State { stamp, ..state } });
        Some(entry)
    }

    #[cold]
    #[inline(never)]
    fn supersede(&mut self, slot: &'static Slot) {
        /// More than there are threads. Others were completed behind our back, and nobody will come for them.
        const MOST_SUPERSEDED: usize = 1024;
        if self.superseded.len() == MOST_SUPERSEDED {
            self.superseded.remove(0);
        }
        let old = std::mem::take(self.of(slot));
        self.superseded.push((slot.handle, old));
    }
}

#[inline(always)]
pub fn insert(request: Handle, origin: &Prepared<'static>, state: State) {
    table().insert(request, origin, state);
}

/// The same for a receive, which may be from any source.
///
/// # Safety
/// The program passed `comm` to the current call.
#[inline(always)]
pub unsafe fn insert_receive(request: Handle, comm: Handle, origin: &Prepared<'static>, state: State) {
    // SAFETY: the program passed it to the current call.
    let comm = origin.envelope().is_from_any().then(|| unsafe { comm::find(comm) });
    if let (Some(entry), Some(comm)) = (table().insert(request, origin, state), comm) {
        entry.keep_shape(comm.map(|comm| &comm.shape));
    }
}

impl Entry {
    /// Counting references costs more than comparing them.
    #[inline(never)]
    fn keep_shape(&mut self, shape: Option<&Shape>) {
        if !self.shape.as_ref().zip(shape).is_some_and(|(kept, shape)| std::ptr::eq(kept.peers(), shape.peers())) {
            self.shape = shape.cloned();
        }
    }
}
