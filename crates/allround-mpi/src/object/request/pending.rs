//! What each of the program's requests is for, kept from the call that made it until it is complete.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use allround_record::{Arrived, Direction, Envelope, FileRef, Kind, Link, Meeting, Movement, Recorder};

use super::{SLOTS, Slot, slot_for};
use crate::exclusive::{Exclusive, Guard};
use crate::host;
use crate::host::abi::{Family, Handle, Statuses, abi};
use crate::object::comm::{self, Shape};
use crate::object::envelope::{arrived, bytes_unless_cancelled};

#[derive(Clone, Copy)]
pub struct Pending {
    /// Of the call that made it.
    pub origin: Movement<'static>,
    pub state: State,
}

#[derive(Clone, Copy)]
pub struct State {
    sequence: Option<NonZeroU64>,
    role: Role,
    /// For a send, its message's number.
    message: Option<u32>,
    /// For a receive, when it was posted. For a persistent collective, how often it has been started.
    posted: u64,
    /// It has started, and its completion has not been seen.
    pub active: bool,
    is_persistent: bool,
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
        is_persistent: false,
        cancelling: false,
        stamp: 0,
    };

    #[inline(always)]
    pub fn of_collective(sequence: Option<u64>) -> Self {
        Self { sequence: sequence.and_then(NonZeroU64::new), ..Self::OUTGOING }
    }

    pub fn of_file(sequence: Option<u64>, file: FileRef, direction: Direction) -> Self {
        Self { role: Role::File(file, direction), ..Self::of_collective(sequence) }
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
        Self { active: !persistent, is_persistent: persistent, ..self }
    }

    /// For `MPI_Isendrecv`, whose status MPICH and Intel MPI fill with zeros.
    pub fn without_status(self) -> Self {
        Self { role: Role::IncomingAsPosted, ..self }
    }

    #[inline(always)]
    pub fn sequence(&self) -> Option<u64> {
        self.sequence.map(NonZeroU64::get)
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
        let meeting = self.origin.meeting(self.state.sequence()?);
        Some(if self.state.posted == 0 { meeting } else { meeting.run(self.state.posted) })
    }

    /// Gives the operation to count now, if any.
    #[inline(always)]
    pub fn start(&mut self, recorder: &'static Recorder, now: u64) -> Option<&Movement<'static>> {
        let (is_outgoing, state) = (matches!(self.state.role, Role::Outgoing), &mut self.state);
        // Otherwise it is what an earlier request of its handle has left.
        state.is_persistent.then_some(())?;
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

    /// Counts the message that has arrived, if any, and gives its bytes. `status` is `None` if the request failed.
    ///
    /// # Safety
    /// `status` is this request's.
    #[inline(always)]
    unsafe fn finish(
        &mut self,
        recorder: &'static Recorder,
        shape: &Option<Shape>,
        status: Option<Statuses>,
    ) -> Option<u64> {
        std::mem::take(&mut self.state.active).then_some(())?;
        let peers = || shape.as_ref().map_or(&[][..], Shape::peers);
        // SAFETY: the host has filled the status for this request.
        unsafe {
            match (self.state.role, status) {
                (Role::Incoming, Some(status)) => {
                    let arrived = arrived(self.origin.envelope(), peers, status)?;
                    Some(recorder.receive_apart(&self.origin, arrived, self.state.posted))
                }
                (Role::Outgoing, Some(_)) if !self.state.cancelling => {
                    self.link_outgoing(recorder);
                    None
                }
                _ => {
                    std::hint::cold_path();
                    self.finish_rarer(recorder, status)
                }
            }
        }
    }

    #[inline(always)]
    fn link_outgoing(&self, recorder: &'static Recorder) {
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
    unsafe fn finish_rarer(&self, recorder: &'static Recorder, status: Option<Statuses>) -> Option<u64> {
        // SAFETY: the host has filled the status for this request.
        let (origin, bytes) = (&self.origin, || unsafe { bytes_unless_cancelled(status?) });
        match self.state.role {
            Role::File(file, direction) => {
                recorder.link(Link::Left(self.meeting().unwrap_or(Meeting { ranks: 1, ..origin.meeting(0) })));
                let read = (direction == Direction::Read).then(bytes)??;
                recorder.count_io(file, Some(direction), 0, read, Duration::ZERO);
                let read = recorder.arrival(origin, Arrived { envelope: Envelope::NONE, bytes: read })?;
                return Some(recorder.count_apart(&read).received);
            }
            Role::IncomingAsPosted if status.is_some() => {
                let as_posted = Arrived { envelope: origin.envelope(), bytes: origin.size() };
                return Some(recorder.receive_apart(origin, as_posted, self.state.posted));
            }
            Role::Outgoing if origin.function().kind() == Kind::Send && bytes().is_none() => recorder.retract(origin),
            Role::Outgoing => self.link_outgoing(recorder),
            Role::Incoming | Role::IncomingAsPosted => {}
        }
        None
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

/// Where the table has a handle's requests, for good.
#[derive(Clone, Copy)]
pub struct Place(&'static Slot);

impl Place {
    #[inline(always)]
    pub fn of(request: Handle) -> Option<Self> {
        SLOTS.find(request).map(Self)
    }
}

/// The way to every slot's [`Pending`].
pub struct Table {
    superseded: Vec<Superseded>,
}

/// A receive whose handle has been reused, until its thread comes for it.
struct Superseded {
    handle: Handle,
    /// The moments at which the handle meant it.
    moments: Range<u64>,
    entry: Entry,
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

    /// A request that the program still holds. One that was not recorded may get an earlier one, which is inactive.
    #[inline(always)]
    pub fn get(&mut self, request: Handle) -> Option<&mut Pending> {
        self.at(Place::of(request)?)
    }

    #[inline(always)]
    pub fn at(&mut self, Place(slot): Place) -> Option<&mut Pending> {
        self.of(slot).pending.as_mut()
    }

    pub fn remove(&mut self, request: Handle) -> Option<Pending> {
        self.of(SLOTS.find(request)?).pending.take()
    }

    /// Notes that a request has completed, counts the message that has arrived, if any, and gives its bytes.
    ///
    /// # Safety
    /// `status` is the request's and is not ignored, or `None` if it failed.
    #[inline(always)]
    pub unsafe fn finish(
        &mut self,
        recorder: &'static Recorder,
        (Place(slot), moment): (Place, Moment),
        status: Option<Statuses>,
    ) -> u64 {
        let entry = self.of(slot);
        // SAFETY: the host has filled the status for this request.
        let bytes = unsafe {
            if let Some(pending) = entry.pending.as_mut().filter(|pending| pending.state.stamp <= moment.0) {
                pending.finish(recorder, &entry.shape, status)
            } else if self.superseded.is_empty() {
                None
            } else {
                self.finish_superseded(recorder, (slot.handle(), moment), status)
            }
        };
        bytes.unwrap_or(0)
    }

    /// For a request that the host has freed on a failure, as Open MPI does even with a persistent one.
    pub fn forget(&mut self, (Place(slot), moment): (Place, Moment)) {
        self.of(slot).pending.take_if(|pending| pending.state.stamp <= moment.0);
    }

    /// # Safety
    /// As for [`Self::finish`].
    #[cold]
    #[inline(never)]
    unsafe fn finish_superseded(
        &mut self,
        recorder: &'static Recorder,
        (request, moment): (Handle, Moment),
        status: Option<Statuses>,
    ) -> Option<u64> {
        let index = self.superseded.iter().rposition(|old| old.handle == request && old.moments.contains(&moment.0))?;
        let Entry { pending, shape } = self.superseded.remove(index).entry;
        // SAFETY: the host has filled the status for this request.
        unsafe { pending?.finish(recorder, &shape, status) }
    }

    /// If memory is short the request goes uncounted, which is better than an abort.
    #[inline(always)]
    fn insert(&mut self, request: Handle, origin: &Movement<'static>, state: State) -> Option<&mut Entry> {
        let slot = slot_for(request)?;
        let stamp = MADE.load(Relaxed) + 1;
        MADE.store(stamp, Relaxed);
        // A send has nothing left to count, and may share its handle with others that were complete at once.
        if self.of(slot).pending.as_ref().is_some_and(|old| old.state.awaits_message()) {
            self.supersede(slot, stamp);
        }
        let entry = self.of(slot);
        entry.pending = Some(Pending { origin: *origin, state: State { stamp, ..state } });
        Some(entry)
    }

    #[cold]
    #[inline(never)]
    fn supersede(&mut self, slot: &'static Slot, new_stamp: u64) {
        /// More than there are threads. Others were completed behind our back, and nobody will come for them.
        const MOST_SUPERSEDED: usize = 1024;
        if self.superseded.len() == MOST_SUPERSEDED {
            self.superseded.remove(0);
        }
        let entry = std::mem::take(self.of(slot));
        let moments = entry.pending.map_or(new_stamp, |old| old.state.stamp)..new_stamp;
        self.superseded.push(Superseded { handle: slot.handle(), moments, entry });
    }
}

#[inline(always)]
pub fn insert(request: Handle, origin: &Movement<'static>, state: State) {
    table().insert(request, origin, state);
}

/// [`insert`] for a call whose peer may be `MPI_PROC_NULL`.
#[inline(always)]
pub fn insert_message(request: Handle, origin: &Movement<'static>, state: State) {
    if let Some(state) = state_to_keep(request, origin, state) {
        insert(request, origin, state);
    }
}

/// [`insert_message`] for a receive, which may be from any source.
///
/// # Safety
/// The program passed `comm` to the current call.
#[inline(always)]
pub unsafe fn insert_receive(request: Handle, comm: Handle, origin: &Movement<'static>, state: State) {
    let Some(state) = state_to_keep(request, origin, state) else { return };
    // SAFETY: the program passed it to the current call.
    let comm = origin.envelope().is_from_any().then(|| unsafe { comm::find(comm) });
    if let (Some(entry), Some(comm)) = (table().insert(request, origin, state), comm) {
        entry.keep_shape(comm.map(|comm| &comm.shape));
    }
}

#[inline(always)]
fn state_to_keep(request: Handle, origin: &Movement<'static>, state: State) -> Option<State> {
    if origin.envelope().has_peer() {
        return (state.awaits_message() || !is_already_complete(request)).then_some(state);
    }
    std::hint::cold_path();
    // It has nothing to count, but its completion must not be taken for that of an earlier request with its handle.
    (!is_already_complete(request)).then_some(State { active: false, ..State::OUTGOING })
}

/// Hosts have a constant request for a call that was over at once. Nobody can be left waiting for such a one.
#[inline(always)]
fn is_already_complete(request: Handle) -> bool {
    static OPEN_MPI: LazyLock<Option<usize>> = LazyLock::new(|| Some(host::data(c"ompi_request_empty")? as usize));
    const MPICH_BUILT_IN: usize = 1;
    match abi().family {
        Family::OpenMpi => Some(request.0) == *OPEN_MPI,
        Family::Mpich => request.0 >> 30 == MPICH_BUILT_IN,
        Family::Standard => false,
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
