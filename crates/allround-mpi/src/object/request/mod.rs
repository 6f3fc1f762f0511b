//! The table of requests. A handle's slot has the operation, if the request is one of ours, and what the recording needs
//! to know of it, whoever serves it.

mod copies;
mod operation;
pub mod pending;

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use allround_guest::{Heap, lock};

pub use self::copies::{Copies, Shortfall, Translation};
pub use self::operation::{EngineWork, Operation};
use super::comm::{self, Communicator};
use crate::chains::{Chains, Link};
use crate::exclusive::Exclusive;
use crate::host::abi::{Handle, Handles, SUCCESS, abi};
use crate::process::{Anchor, bootstrap};

/// Hosts reuse their handles, and we reuse our stand-ins, so a slot keeps its handle for good.
type Slot = Link<Request>;

/// What each call reads comes first.
#[repr(C)]
struct Request {
    entry: UnsafeCell<pending::Entry>,
    /// For a [stand-in](Anchor::new_stand_in), its anchor's index. Otherwise [`Anchor::COUNT`].
    anchor: AtomicUsize,
    operation: UnsafeCell<Option<Operation>>,
}

// SAFETY: MPI lets one thread at a time use a request, an idle stand-in changes hands through `IDLE`, and `entry` is
// reached only through its table's guard.
unsafe impl Sync for Request {}

static SLOTS: Chains<Request, 16384> = Chains::new();
static IDLE: [Exclusive<Vec<&'static Slot>>; Anchor::COUNT] = [const { Exclusive::new(Vec::new()) }; Anchor::COUNT];
/// Requests that were freed while they ran. The peers still need them to finish.
static ORPHANS: Mutex<Vec<Operation>> = Mutex::new(Vec::new());

/// `None` for the null request, and if memory is short.
#[inline(always)]
fn slot_for(handle: Handle) -> Option<&'static Slot> {
    #[cold]
    fn add(handle: Handle) -> Option<&'static Slot> {
        static ADDING: Mutex<()> = Mutex::new(());
        (handle != abi().request_null && !Heap::is_exhausted()).then_some(())?;
        let _adding = lock(&ADDING);
        let unused = || Request { entry: Default::default(), anchor: Anchor::COUNT.into(), operation: None.into() };
        Some(SLOTS.find(handle).unwrap_or_else(|| SLOTS.add(handle, unused())))
    }
    SLOTS.find(handle).or_else(|| add(handle))
}

impl Request {
    /// For a stand-in that the host has freed, or is about to.
    fn retire(&self) -> Option<Operation> {
        self.anchor.store(Anchor::COUNT, Relaxed);
        // SAFETY: nobody may use a request that is being freed.
        unsafe { (*self.operation.get()).take() }
    }
}

/// One of our requests, in the hands of the thread that the program gave it to.
pub struct Ours(&'static Slot);

impl Ours {
    /// # Safety
    /// The program passed `handle` to the current call, and no other `Ours` of it is in use.
    #[inline]
    pub unsafe fn find(handle: Handle) -> Option<Self> {
        let slot = SLOTS.find(handle)?;
        // SAFETY: this thread has the request.
        unsafe { &*slot.operation.get() }.as_ref().map(|_| Self(slot))
    }

    /// # Safety
    /// As for [`Self::find`].
    #[inline]
    pub unsafe fn active(handle: Handle) -> Option<Self> {
        // SAFETY: the handle is one that the program passed.
        let mut ours = unsafe { Self::find(handle) }?;
        ours.operation().is_active().then_some(ours)
    }

    #[inline]
    pub fn operation(&mut self) -> &mut Operation {
        // SAFETY: this is the request's one user.
        unsafe { &mut *self.0.operation.get() }.as_mut().expect("the slot is in use")
    }

    /// Completes a finished request, as the Wait and Test calls do, and gives its failure if it had one.
    ///
    /// # Safety
    /// `place` holds its handle.
    pub unsafe fn complete(mut self, place: Handles) -> Option<Failure> {
        let operation = self.operation();
        let class = operation.deactivate();
        let failure = (class != SUCCESS).then(|| Failure { comm: operation.comm.clone(), class });
        if !operation.persistent {
            // SAFETY: `place` holds this request's handle.
            unsafe { self.free(place) };
        }
        failure
    }

    /// # Safety
    /// `place` holds its handle.
    pub unsafe fn free(self, place: Handles) {
        // SAFETY: this is the request's one user, and `place` holds this request's handle.
        let operation = unsafe {
            place.set(0, abi().request_null);
            (*self.0.operation.get()).take()
        };
        IDLE[self.0.anchor.load(Relaxed)].take().push(self.0);
        match operation {
            Some(operation) if operation.is_active() => adopt_orphan(operation),
            Some(operation) => operation.release(),
            None => {}
        }
    }
}

pub struct Failure {
    comm: Arc<Communicator>,
    pub class: c_int,
}

impl Failure {
    pub fn raise(self) -> c_int {
        self.comm.raise(self.class)
    }
}

/// Puts a request of ours in the place of a persistent collective of the host's. MPICH's `MPI_Testall` fails on any
/// array that holds one of those, and its `MPI_Request_get_status` takes an inactive one for running.
///
/// # Safety
/// The program passed `comm`, and the host has just put the request in `place`.
pub unsafe fn enclose(comm: &Communicator, place: Handles) {
    if bootstrap::service().is_ok() {
        // SAFETY: the host has just put a request of `comm` in `place`.
        unsafe { hand_out(comm, place, |comm| Operation::on_host(comm, place.get(0))) };
    }
}

/// Puts a request in `place` that is complete already, for a call that has finished as it started. MPI leaves a
/// collective's status undefined, so the host's request for an empty send to nobody serves.
///
/// # Safety
/// The program passed `comm`, and `place` is where it wants the handle.
#[inline]
pub unsafe fn hand_out_finished(comm: &Communicator, place: Handles) -> bool {
    // SAFETY: `place` is writable, and an empty send on our own communicator.
    let send = |own: Handle| unsafe { host!(Isend(0usize, 0, abi().byte, abi().proc_null, 0, own, place)) };
    comm.anchor.comm().is_some_and(|own| send(own) == SUCCESS)
}

/// Puts the request that `make` gives in `place`. False if no handle is to be had.
///
/// # Safety
/// The program passed `comm`, and `place` is where it wants the handle.
#[inline]
pub unsafe fn hand_out(comm: &Communicator, place: Handles, make: impl FnOnce(Arc<Communicator>) -> Operation) -> bool {
    // SAFETY: `place` is writable, and an idle slot is this thread's.
    unsafe {
        let (Some(comm), Some(slot)) = (comm::share(comm.handle), idle_slot(comm.anchor)) else { return false };
        *slot.operation.get() = Some(make(comm));
        place.set(0, slot.handle());
    }
    true
}

fn idle_slot(anchor: &'static Anchor) -> Option<&'static Slot> {
    let idle = IDLE[anchor.index()].take().pop();
    idle.or_else(|| {
        let handle = anchor.new_stand_in()?;
        slot_for(handle).inspect(|slot| slot.anchor.store(anchor.index(), Relaxed))
    })
}

/// Keeps one more, and releases those that have finished.
#[cold]
fn adopt_orphan(orphan: Operation) {
    let mut orphans = std::mem::take(&mut *lock(&ORPHANS));
    orphans.push(orphan);
    orphans.extract_if(.., Operation::is_finished).for_each(Operation::release);
    lock(&ORPHANS).append(&mut orphans);
}

/// For a request of ours that the program has freed without us.
pub fn lost(handle: Handle) {
    let Some(slot) = SLOTS.find(handle) else { return };
    let Some(anchor) = Anchor::at(slot.anchor.load(Relaxed)) else { return };
    anchor.forget_stand_in(handle);
    IDLE[anchor.index()].take().retain(|idle| idle.handle() != handle);
    // This is no place to call the host, as releasing it might.
    lock(&ORPHANS).extend(slot.retire());
}

/// Drops the requests of a model that is being finalized. Unless the engine `has_closed`, peers may need the orphans.
pub fn forget(anchor: &'static Anchor, has_closed: bool) {
    let orphans: Vec<_> = lock(&ORPHANS).extract_if(.., |orphan| std::ptr::eq(orphan.comm.anchor, anchor)).collect();
    for mut orphan in orphans {
        if !has_closed {
            orphan.wait();
        }
        orphan.release();
    }
    IDLE[anchor.index()].take().clear();
    anchor.stand_ins().into_iter().filter_map(|handle| SLOTS.find(handle)?.retire()).for_each(Operation::release);
}
