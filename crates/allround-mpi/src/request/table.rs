//! The requests that the engine serves, and the handles that stand for them.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use allround::engine::{self, Engine, Error, Host, Reducer};
use allround_plan::Collective;

use crate::abi::{Handle, Handles, SUCCESS, abi};
use crate::collective::{Copies, Translation, class_of};
use crate::comm::{self, Communicator};
use crate::handle_map::HandleMap;
use crate::lock;
use crate::process::progress_hook::Installed;
use crate::process::{Anchor, meeting};

/// A stand-in's handle keeps its slot until MPI ends, and is reused from call to call.
pub struct Slot {
    handle: Handle,
    anchor: &'static Anchor,
    operation: UnsafeCell<Option<Operation>>,
}

// SAFETY: MPI lets one thread at a time use a request, and an idle slot changes hands under the lock of `IDLE`.
unsafe impl Sync for Slot {}
// SAFETY: as above.
unsafe impl Send for Slot {}

pub struct Operation {
    engine: &'static Engine,
    request: engine::Request,
    collective: Collective,
    pub comm: Arc<Communicator>,
    pub persistent: bool,
    state: State,
    truncated: bool,
    has_user_op: bool,
    hook: Option<Installed>,
    copies: Option<Box<Copies>>,
}

// SAFETY: its pointers lead to the program's buffers, which MPI lets any thread use on the request's behalf.
unsafe impl Send for Operation {}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Inactive,
    Running,
    /// Its result is in place, with this error class, but the program has not completed it.
    Finished(c_int),
}

static SLOTS: HandleMap<Slot> = HandleMap::new();
static IDLE: [Mutex<Vec<Handle>>; Anchor::COUNT] = [const { Mutex::new(Vec::new()) }; Anchor::COUNT];
/// Requests that were freed while they ran. The peers still need them to finish.
static ORPHANS: Mutex<Vec<Operation>> = Mutex::new(Vec::new());
/// How many operations are not inactive.
static ACTIVE: AtomicUsize = AtomicUsize::new(0);

/// When this is false the host is right about every request, as it takes ours for inactive.
#[inline(always)]
pub fn any_active() -> bool {
    ACTIVE.load(Relaxed) != 0
}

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
        lock(&IDLE[self.0.anchor.index()]).push(self.0.handle);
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

impl Operation {
    #[inline]
    pub fn is_active(&self) -> bool {
        self.state != State::Inactive
    }

    /// Makes no progress.
    #[inline]
    pub fn is_finished(&mut self) -> bool {
        if self.state == State::Running && self.engine.is_done(&self.request) {
            let result = self.engine.outcome(&self.request);
            if let (Ok(_), Some(copies)) = (&result, &mut self.copies) {
                // SAFETY: it is done, and nothing has told the program.
                unsafe { copies.store() };
            }
            self.hook = None;
            self.state = State::Finished(class_of(&result, self.truncated, self.collective, &self.comm));
        }
        self.state != State::Running
    }

    pub fn wait(&mut self) {
        wait_until(|| self.is_finished());
    }

    /// # Safety
    /// It is persistent and inactive, and the program leaves its buffers to us.
    pub unsafe fn restart(&mut self) {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(copies) = &mut self.copies {
                copies.load();
            }
            self.engine.restart(&self.request);
        }
        self.activate();
    }

    fn activate(&mut self) {
        self.state = State::Running;
        ACTIVE.fetch_add(1, Relaxed);
        if self.has_user_op && !self.engine.is_done(&self.request) {
            self.hook = Some(Installed::new());
        }
    }

    fn deactivate(&mut self) -> c_int {
        let state = std::mem::replace(&mut self.state, State::Inactive);
        if state != State::Inactive {
            ACTIVE.fetch_sub(1, Relaxed);
        }
        if let State::Finished(class) = state { class } else { SUCCESS }
    }

    fn release(mut self) {
        self.deactivate();
        self.engine.release(self.request);
    }
}

/// Makes a request for a call that the engine takes, and starts it unless it is persistent.
///
/// # Safety
/// The program passed `comm` and the call's buffers, and `place` is where it wants the handle.
pub unsafe fn create(comm: &Communicator, mut translation: Translation, persistent: bool, place: Handles) -> c_int {
    // SAFETY: the caller's promise.
    let (Ok(seat), Some(shared), Some(slot)) =
        (&comm.seat, unsafe { comm::share(comm.handle) }, idle_slot(comm.anchor))
    else {
        return comm.raise(abi().err_other);
    };
    let mut copies = Copies::of(&mut translation, comm.shape.rank);
    let (Translation { call, truncated, .. }, engine) = (translation, &seat.service.engine);
    let (collective, has_user_op) = (call.collective, matches!(call.reducer, Reducer::User(_)));
    // SAFETY: the caller's promise, and the slot is this thread's.
    unsafe {
        let request = if persistent {
            engine.prepare(&seat.group, call)
        } else {
            if let Some(copies) = &mut copies {
                copies.load();
            }
            engine.start(&seat.group, call)
        };
        let (state, hook) = (State::Inactive, None);
        let operation = Operation {
            engine,
            request,
            collective,
            comm: shared,
            persistent,
            state,
            truncated,
            has_user_op,
            hook,
            copies,
        };
        let operation = (*slot.operation.get()).insert(operation);
        if !persistent {
            operation.activate();
        }
        place.set(0, slot.handle);
    }
    SUCCESS
}

fn idle_slot(anchor: &'static Anchor) -> Option<&'static Slot> {
    let idle = lock(&IDLE[anchor.index()]).pop();
    let handle = idle.or_else(|| {
        let handle = anchor.new_stand_in()?;
        SLOTS.insert(handle, Arc::new(Slot { handle, anchor, operation: UnsafeCell::new(None) }));
        Some(handle)
    })?;
    // SAFETY: slots are removed only when MPI ends.
    unsafe { SLOTS.get(handle) }
}

/// Keeps one more, and releases those that have finished.
#[cold]
fn adopt_orphan(orphan: Operation) {
    let mut orphans = std::mem::take(&mut *lock(&ORPHANS));
    orphans.push(orphan);
    orphans.extract_if(.., Operation::is_finished).for_each(Operation::release);
    lock(&ORPHANS).append(&mut orphans);
}

/// Drops the requests of a model that is being finalized.
pub fn forget(anchor: &'static Anchor) {
    let orphans: Vec<_> = lock(&ORPHANS).extract_if(.., |orphan| std::ptr::eq(orphan.comm.anchor, anchor)).collect();
    for mut orphan in orphans {
        orphan.wait();
        orphan.release();
    }
    lock(&IDLE[anchor.index()]).clear();
    let slots = SLOTS.drain_if(|slot| std::ptr::eq(slot.anchor, anchor));
    slots.into_iter().filter_map(|slot| Arc::into_inner(slot)?.operation.into_inner()).for_each(Operation::release);
}

/// One sweep of whatever is in flight.
#[inline]
pub fn progress() {
    if let Ok(service) = meeting::service() {
        service.engine.progress();
    }
}

/// Keeps the host's messages moving.
pub fn poll_host() {
    if let Some(anchor) = Anchor::any() {
        anchor.poll();
    }
}

/// Advances the engine and the host until `done`.
pub fn wait_until(mut done: impl FnMut() -> bool) {
    struct Polling;
    impl Host for Polling {
        fn poll(&mut self) -> Result<(), Error> {
            poll_host();
            Ok(())
        }
    }
    if let Ok(service) = meeting::service() {
        // Only a poll could fail.
        let _ = service.engine.wait_until(&mut Polling, &mut done as &mut dyn FnMut() -> bool);
    }
}
