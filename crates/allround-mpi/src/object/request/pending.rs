//! What each of the program's requests is for, kept from the call that made it until it is complete.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Slot;
use allround_record::{Call, Direction, FileRef, Kind, Link, Meeting, Message, Peer, Recorder};

use crate::exclusive::{Exclusive, Guard};
use crate::host::abi::{Handle, Statuses};
use crate::object::comm::{self, Shape};
use crate::object::envelope::{arrival, bytes_unless_cancelled};
use crate::process::recorder;
use crate::recording::link;

pub struct Pending {
    pub origin: Call,
    pub sequence: Option<u64>,
    role: Role,
    /// For a send, its message.
    pub message: Option<Message>,
    /// For a receive, when it was posted. For a persistent collective, how often it has been started.
    pub posted: u64,
    /// It has started, and its completion has not been seen.
    pub active: bool,
    pub cancelling: bool,
    /// The value of [`MADE`] once it was added.
    stamp: u64,
}

enum Role {
    /// Counted when it starts: a send, a collective or a one-sided call.
    Outgoing,
    /// Counted when it completes. A wildcard needs the members, which outlast a freed communicator here.
    Incoming(Option<Shape>),
    /// A receive whose status says nothing, so that it can only be counted as it was posted.
    Blind,
    File(FileRef, Direction),
}

impl Pending {
    #[inline(always)]
    pub fn outgoing(origin: Call) -> Self {
        let (sequence, message, posted, cancelling, stamp) = Default::default();
        Self { origin, sequence, role: Role::Outgoing, message, posted, active: true, cancelling, stamp }
    }

    pub fn of_file(origin: Call, sequence: Option<u64>, file: FileRef, direction: Direction) -> Self {
        Self { sequence, role: Role::File(file, direction), ..Self::outgoing(origin) }
    }

    /// A send, with its message if it has started.
    #[inline(always)]
    pub fn sending(origin: Call, message: Option<Message>) -> Self {
        Self { message, ..Self::outgoing(origin) }
    }

    pub fn file(&self) -> Option<(FileRef, Direction)> {
        if let Role::File(file, direction) = self.role { Some((file, direction)) } else { None }
    }

    fn meeting(&self) -> Option<Meeting> {
        let meeting = Meeting::of(&self.origin, self.sequence?);
        Some(if self.posted == 0 { meeting } else { meeting.run(self.posted) })
    }

    /// # Safety
    /// The program passed `comm` to the current call, or it is `MPI_COMM_NULL`.
    #[inline(always)]
    pub unsafe fn incoming(posted: Call, at: u64, comm: Handle) -> Self {
        // SAFETY: the program passed it to the current call.
        let members = (posted.peer == Peer::Any).then(|| Some(unsafe { comm::find(comm) }?.shape.clone())).flatten();
        Self { role: Role::Incoming(members), posted: at, ..Self::outgoing(posted) }
    }

    #[inline(always)]
    pub fn persistent_if(mut self, persistent: bool) -> Self {
        self.active = !persistent;
        self
    }

    /// For `MPI_Isendrecv`, whose status MPICH and Intel MPI fill with zeros.
    pub fn without_status(self) -> Self {
        Self { role: Role::Blind, ..self }
    }

    pub fn awaits_message(&self) -> bool {
        self.active && matches!(self.role, Role::Incoming(_) | Role::Blind)
    }

    /// Gives the operation to count now, if any.
    pub fn start(&mut self, recorder: &Recorder, now: u64) -> Option<&Call> {
        (self.active, self.cancelling) = (true, false);
        if self.sequence.is_some() {
            self.posted += 1;
            self.meeting().inspect(|meeting| recorder.link(Link::Joined(*meeting)));
        } else if self.origin.incoming {
            self.posted = now;
        } else {
            self.message = link(recorder, &self.origin, Link::Posted);
        }
        matches!(self.role, Role::Outgoing).then_some(&self.origin)
    }

    /// Gives the message that arrived, if any. `status` is `None` if the request failed.
    ///
    /// # Safety
    /// `status` is this request's.
    #[inline(always)]
    unsafe fn finish(&mut self, recorder: &Recorder, status: Option<Statuses>) -> Option<Call> {
        std::mem::take(&mut self.active).then_some(())?;
        let arrived = match &self.role {
            Role::File(file, direction) => {
                recorder
                    .link(Link::Left(self.meeting().unwrap_or(Meeting { ranks: 1, ..Meeting::of(&self.origin, 0) })));
                // SAFETY: the host has filled the status for this request.
                let read = unsafe { bytes_unless_cancelled(status.filter(|_| *direction == Direction::Read)?) }?;
                recorder.count_io(*file, Some(*direction), 0, read, Duration::ZERO);
                return Some(Call { size: Some(read), received: read, ..self.origin });
            }
            // SAFETY: the host has filled the status for this request.
            Role::Incoming(shape) => unsafe {
                arrival(&self.origin, shape.as_ref().map_or(&[], Shape::peers), status?)
            },
            Role::Blind => status.map(|_| Call { size: Some(self.origin.received), ..self.origin }),
            Role::Outgoing => {
                // SAFETY: the host has filled the status for this request.
                let was_cancelled = |status| self.cancelling && unsafe { bytes_unless_cancelled(status) }.is_none();
                if status.is_none_or(was_cancelled) && self.origin.function.kind() == Kind::Send {
                    recorder.retract(&self.origin);
                } else if let Some(link) = self.message.map(Link::Sent).or_else(|| self.meeting().map(Link::Left)) {
                    recorder.link(link);
                }
                None
            }
        };
        link(recorder, arrived.as_ref()?, |message| Link::Received(message, self.posted));
        arrived
    }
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
    superseded: Vec<(Handle, Pending)>,
}

/// No call of the host may be made while this is held, but for reading a status.
#[inline(always)]
pub fn table() -> Guard<'static, Table> {
    TABLE.take()
}

impl Table {
    #[inline(always)]
    fn of(&mut self, slot: &'static Slot) -> &mut Option<Pending> {
        // SAFETY: there is one table, and the reference borrows it.
        unsafe { &mut *slot.pending.get() }
    }

    /// A request that the program still holds.
    #[inline(always)]
    pub fn get(&mut self, request: Handle) -> Option<&mut Pending> {
        self.of(Slot::find(request)?).as_mut()
    }

    pub fn remove(&mut self, request: Handle) -> Option<Pending> {
        self.of(Slot::find(request)?).take()
    }

    /// Notes that a request has completed, and gives the message that arrived, if any.
    ///
    /// # Safety
    /// `status` is the request's, or `None` if it failed.
    #[inline(always)]
    pub unsafe fn finish(
        &mut self,
        recorder: &Recorder,
        (request, moment): (Handle, Moment),
        status: Option<Statuses>,
        freed: bool,
    ) -> Option<Call> {
        // SAFETY: the host has filled the status for this request.
        let finish = |pending: &mut Pending| unsafe { pending.finish(recorder, status) };
        let current = self.of(Slot::find(request)?);
        if let Some(pending) = current.as_mut().filter(|pending| pending.stamp <= moment.0) {
            let message = finish(pending);
            if freed {
                *current = None;
            }
            return message;
        }
        let index = self.superseded.iter().rposition(|(handle, old)| *handle == request && old.stamp <= moment.0)?;
        finish(&mut self.superseded.remove(index).1)
    }
}

/// If memory is short the request goes uncounted, which is better than an abort.
#[inline(always)]
pub fn insert(request: Handle, pending: Pending) {
    let Some(slot) = Slot::find(request).or_else(|| Slot::add(request)) else { return };
    let mut table = table();
    let stamp = MADE.load(Relaxed) + 1;
    MADE.store(stamp, Relaxed);
    // A send has nothing left to count, and may share its handle with others that were complete at once.
    if let Some(old) = table.of(slot).take_if(|old| old.awaits_message()) {
        table.supersede(request, old);
    }
    *table.of(slot) = Some(Pending { stamp, ..pending });
}

impl Table {
    #[cold]
    fn supersede(&mut self, request: Handle, old: Pending) {
        /// More than there are threads. Others were completed behind our back, and nobody will come for them.
        const MOST_SUPERSEDED: usize = 1024;
        if self.superseded.len() == MOST_SUPERSEDED {
            self.superseded.remove(0);
        }
        self.superseded.push((request, old));
    }
}

/// Notes what a nonblocking collective's request is for, so that a wait for it can say so.
#[inline]
pub fn track(request: Handle, call: &Call, sequence: Option<u64>) {
    if recorder().is_some() {
        insert(request, Pending { sequence, ..Pending::outgoing(*call) });
    }
}

/// Notes a persistent collective, so that each start counts as `run`.
pub fn track_persistent(request: Handle, run: &Call, sequence: Option<u64>) {
    if recorder().is_some() {
        insert(request, Pending { sequence, ..Pending::outgoing(*run) }.persistent_if(true));
    }
}
