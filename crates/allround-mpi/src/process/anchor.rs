//! The few host objects that the library keeps for itself.
//!
//! The world model and sessions start and end independently, and an object dies with the model that it came from. So
//! each has an anchor, and a communicator uses that of its own model.

use std::ffi::{CStr, c_int};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::lifetime::{self, Keys, Kind};
use crate::host::abi::{Handle, SUCCESS, Statuses, abi};
use allround_guest::lock;

pub struct Anchor {
    /// A communicator of this process alone, or 0 while the anchor is closed.
    comm: AtomicUsize,
    /// The group of the job's ranks.
    world: AtomicUsize,
    /// A session of our own, which outlasts any one of the program's.
    session: AtomicUsize,
    /// A receive that nothing matches, or 0.
    probe: AtomicUsize,
    /// Set while a thread tests `probe`.
    probing: AtomicBool,
    /// Every request that [`Self::new_stand_in`] made.
    stand_ins: Mutex<Vec<Handle>>,
    pub keys: Keys,
}

static ANCHORS: [Anchor; 2] = [const { Anchor::closed() }; 2];

fn succeeded(code: c_int) -> Option<()> {
    (code == SUCCESS).then_some(())
}

impl Anchor {
    pub const COUNT: usize = 2;

    const fn closed() -> Self {
        Self {
            comm: AtomicUsize::new(0),
            world: AtomicUsize::new(0),
            session: AtomicUsize::new(0),
            probe: AtomicUsize::new(0),
            probing: AtomicBool::new(false),
            stand_ins: Mutex::new(Vec::new()),
            keys: Keys::new(),
        }
    }

    pub fn of_world() -> &'static Self {
        &ANCHORS[0]
    }

    pub fn of_sessions() -> &'static Self {
        &ANCHORS[1]
    }

    /// One that is open.
    pub fn any() -> Option<&'static Self> {
        ANCHORS.iter().find(|anchor| anchor.comm().is_some())
    }

    pub fn at(index: usize) -> Option<&'static Self> {
        ANCHORS.get(index)
    }

    /// Below [`Self::COUNT`].
    pub fn index(&self) -> usize {
        usize::from(std::ptr::eq(self, Self::of_sessions()))
    }

    #[inline]
    pub fn comm(&self) -> Option<Handle> {
        Some(Handle(self.comm.load(Acquire))).filter(|comm| comm.0 != 0)
    }

    /// The group of the job's ranks, while the anchor is open.
    pub fn world(&self) -> Option<Handle> {
        self.comm().map(|_| Handle(self.world.load(Relaxed)))
    }

    /// # Safety
    /// `MPI_Init` has just succeeded.
    pub unsafe fn open_world(&self) -> Option<()> {
        let (mut comm, mut world) = (Handle::default(), Handle::default());
        // SAFETY: the predefined communicators are valid, since `MPI_Init` has succeeded.
        unsafe {
            succeeded(host!(Comm_group(abi().comm_world, &mut world)))?;
            succeeded(host!(Comm_dup(abi().comm_self, &mut comm)))?;
            succeeded(host!(Comm_set_errhandler(comm, abi().errors_return)))?;
            self.keys.create()?;
        }
        self.publish(comm, world);
        Some(())
    }

    /// # Safety
    /// `MPI_Session_init` has just succeeded with this `info`.
    pub unsafe fn open_sessions(&self, info: Handle) -> Option<()> {
        let (mut session, mut comm) = (Handle::default(), Handle::default());
        // SAFETY: `info` has just served `MPI_Session_init`, and the other objects are made here.
        unsafe {
            succeeded(host!(Session_init(info, abi().errors_return, &mut session)))?;
            let group = |name: &CStr| {
                let mut group = Handle::default();
                succeeded(host!(Group_from_session_pset(session, name.as_ptr(), &mut group))).map(|()| group)
            };
            let opened = group(c"mpi://WORLD").zip(group(c"mpi://SELF")).and_then(|(world, mut alone)| {
                let (tag, handler) = (c"allround".as_ptr(), abi().errors_return);
                let made = host!(Comm_create_from_group(alone, tag, abi().info_null, handler, &mut comm));
                host!(Group_free(&mut alone));
                succeeded(made)?;
                self.keys.create()?;
                self.session.store(session.0, Relaxed);
                self.publish(comm, world);
                Some(())
            });
            if opened.is_none() {
                host!(Session_finalize(&mut session));
            }
            opened
        }
    }

    fn publish(&self, comm: Handle, world: Handle) {
        self.world.store(world.0, Relaxed);
        // Pairs with the load in `comm`.
        self.comm.store(comm.0, Release);
    }

    /// # Safety
    /// The model is about to be finalized, so no other thread is using it.
    pub unsafe fn close(&self) {
        let take = |slot: &AtomicUsize| Some(Handle(slot.swap(0, Relaxed))).filter(|handle| handle.0 != 0);
        let Some(mut comm) = take(&self.comm) else { return };
        let stand_ins = std::mem::take(&mut *lock(&self.stand_ins));
        // SAFETY: objects that this anchor made, each freed once.
        unsafe {
            if let Some(mut probe) = take(&self.probe) {
                host!(Cancel(&mut probe));
                host!(Wait(&mut probe, Statuses::ignore()));
            }
            for mut request in stand_ins {
                host!(Request_free(&mut request));
            }
            host!(Comm_free(&mut comm));
            self.keys.free();
            if let Some(mut world) = take(&self.world) {
                host!(Group_free(&mut world));
            }
            if let Some(mut session) = take(&self.session) {
                host!(Session_finalize(&mut session));
            }
        }
    }

    /// Lets the host move its own messages. Testing a receive is the one cheap call that does so in every MPI.
    pub fn poll(&self) {
        // One request must not be tested by two threads, and the other thread is doing our work.
        if self.probing.swap(true, Acquire) {
            return;
        }
        if let Some(comm) = self.comm() {
            let mut probe = Handle(self.probe.load(Relaxed));
            // SAFETY: an empty receive on our own communicator, which only this thread is using.
            unsafe {
                if probe.0 != 0 {
                    host!(Test(&mut probe, &mut 0, Statuses::ignore()));
                } else if host!(Irecv(0usize, 0, abi().byte, 0, 0, comm, &mut probe)) == SUCCESS {
                    self.probe.store(probe.0, Relaxed);
                }
            }
        }
        self.probing.store(false, Release);
    }

    /// A persistent receive that is never started: a real handle, which the host takes for an inactive request.
    pub fn new_stand_in(&self) -> Option<Handle> {
        let (comm, mut request, mut datatype) = (self.comm()?, Handle::default(), Handle::default());
        // SAFETY: an empty receive on our own communicator, of a type that is made and freed here.
        unsafe {
            succeeded(host!(Type_contiguous(1, abi().byte, &mut datatype)))?;
            host!(Type_commit(&mut datatype));
            let made = succeeded(host!(Recv_init(0usize, 0, datatype, 0, 1, comm, &mut request)));
            lifetime::watch(self, Kind::TypeOfRequest, datatype, request);
            lifetime::handling(Kind::TypeOfRequest, datatype, || host!(Type_free(&mut datatype)));
            made?;
        }
        lock(&self.stand_ins).push(request);
        Some(request)
    }

    pub fn stand_ins(&self) -> Vec<Handle> {
        lock(&self.stand_ins).clone()
    }

    /// For one that the host has freed.
    pub fn forget_stand_in(&self, request: Handle) {
        lock(&self.stand_ins).retain(|&other| other != request);
    }
}

/// A caller whose only part in a wait is to keep this anchor's model moving.
impl allround::engine::Caller for &Anchor {
    fn poll(&mut self) -> Result<(), allround::engine::Error> {
        Anchor::poll(self);
        Ok(())
    }
}
