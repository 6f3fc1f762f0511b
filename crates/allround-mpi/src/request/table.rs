//! The handles that stand for our requests.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use super::operation::Operation;
use crate::abi::{Handle, Handles, SUCCESS, abi};
use crate::collective::Translation;
use crate::comm::{self, Communicator};
use crate::exclusive::Exclusive;
use crate::handle_map::HandleMap;
use crate::lock;
use crate::process::{Anchor, meeting};

/// A stand-in's handle keeps its slot until MPI ends, and is reused from call to call.
pub struct Slot {
    handle: Handle,
    anchor: &'static Anchor,
    operation: UnsafeCell<Option<Operation>>,
}

// SAFETY: MPI lets one thread at a time use a request, and an idle slot changes hands through `IDLE`.
unsafe impl Sync for Slot {}
// SAFETY: as above.
unsafe impl Send for Slot {}

static SLOTS: HandleMap<Slot> = HandleMap::new();
static IDLE: [Exclusive<Vec<&'static Slot>>; Anchor::COUNT] = [const { Exclusive::new(Vec::new()) }; Anchor::COUNT];
/// Requests that were freed while they ran. The peers still need them to finish.
static ORPHANS: Mutex<Vec<Operation>> = Mutex::new(Vec::new());
/// One of our requests, in the hands of the thread that the program gave it to.
pub struct Ours(&'static Slot);

impl Ours {
    /// # Safety
    /// The program passed `handle` to the current call, and no other `Ours` of it is in use.
    #[inline]
    pub unsafe fn find(handle: Handle) -> Option<Self> {
        // SAFETY: slots are removed only when MPI ends, and this thread has the request.
        unsafe { SLOTS.get(handle).filter(|slot| (*slot.operation.get()).is_some()).map(Self) }
    }

    /// # Safety
    /// As for [`Self::find`].
    #[inline]
    pub unsafe fn active(handle: Handle) -> Option<Self> {
        // SAFETY: the caller's promise.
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
            // SAFETY: the caller's promise.
            unsafe { self.free(place) };
        }
        failure
    }

    /// # Safety
    /// `place` holds its handle.
    pub unsafe fn free(self, place: Handles) {
        // SAFETY: this is the request's one user, and the caller's promise.
        let operation = unsafe {
            place.set(0, abi().request_null);
            (*self.0.operation.get()).take()
        };
        IDLE[self.0.anchor.index()].take().push(self.0);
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

/// Makes a request for a call that the engine takes, and starts it unless it is persistent.
///
/// # Safety
/// The program passed `comm` and the call's buffers, and `place` is where it wants the handle.
pub unsafe fn create(comm: &Communicator, translation: Translation, persistent: bool, place: Handles) -> c_int {
    // SAFETY: the caller's promise.
    let made = unsafe { hand_out(comm, place, |comm| Operation::on_engine(comm, translation, persistent)) };
    if made { SUCCESS } else { comm.raise(abi().err_other) }
}

/// Puts a request of ours in the place of a persistent collective of the host's. MPICH's `MPI_Testall` fails on any
/// array that holds one of those, and its `MPI_Request_get_status` takes an inactive one for running.
///
/// # Safety
/// The program passed `comm`, and the host has just put the request in `place`.
pub unsafe fn enclose(comm: &Communicator, place: Handles) {
    if meeting::service().is_ok() {
        // SAFETY: the caller's promise.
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
    // SAFETY: the caller's promise, and an empty send on our own communicator.
    let send = |own: Handle| unsafe { host!(Isend(0usize, 0, abi().byte, abi().proc_null, 0, own, place)) };
    comm.anchor.comm().is_some_and(|own| send(own) == SUCCESS)
}

/// Puts the request that `make` gives in `place`. False if no handle is to be had.
///
/// # Safety
/// The program passed `comm`, and `place` is where it wants the handle.
#[inline]
pub unsafe fn hand_out(comm: &Communicator, place: Handles, make: impl FnOnce(Arc<Communicator>) -> Operation) -> bool {
    // SAFETY: the caller's promise, and an idle slot is this thread's.
    unsafe {
        let (Some(comm), Some(slot)) = (comm::share(comm.handle), idle_slot(comm.anchor)) else { return false };
        *slot.operation.get() = Some(make(comm));
        place.set(0, slot.handle);
    }
    true
}

fn idle_slot(anchor: &'static Anchor) -> Option<&'static Slot> {
    let idle = IDLE[anchor.index()].take().pop();
    idle.or_else(|| {
        let handle = anchor.new_stand_in()?;
        SLOTS.insert(handle, Arc::new(Slot { handle, anchor, operation: UnsafeCell::new(None) }));
        // SAFETY: slots are removed only when MPI ends.
        unsafe { SLOTS.get(handle) }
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
    let Some(slot) = SLOTS.remove_if(handle, |_| true) else { return };
    slot.anchor.forget_stand_in(handle);
    IDLE[slot.anchor.index()].take().retain(|idle| idle.handle != handle);
    // This is no place to call the host, as releasing it might.
    lock(&ORPHANS).extend(Arc::into_inner(slot).and_then(|slot| slot.operation.into_inner()));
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
    let slots = SLOTS.drain_if(|slot| std::ptr::eq(slot.anchor, anchor));
    slots.into_iter().filter_map(|slot| Arc::into_inner(slot)?.operation.into_inner()).for_each(Operation::release);
}
