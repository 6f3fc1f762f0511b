//! The life of one of our requests.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use allround::engine::{self, Engine, Reducer};
use allround_plan::Collective;

use super::progress::wait_until;
use crate::abi::{Handle, Handles, SUCCESS, Statuses};
use crate::collective::{Copies, Translation, class_of};
use crate::comm::Communicator;
use crate::crowd;
use crate::process::progress_hook::Installed;

/// How many operations are not inactive.
static ACTIVE: AtomicUsize = AtomicUsize::new(0);

/// When this is false the host is right about every request, as it takes ours for inactive.
#[inline(always)]
pub fn any_active() -> bool {
    ACTIVE.load(Relaxed) != 0
}

/// Makes [`any_active`] true for good, which sends every call on requests the careful way.
pub fn attend_always() {
    ACTIVE.fetch_add(1, Relaxed);
}

pub struct Operation {
    pub comm: Arc<Communicator>,
    pub persistent: bool,
    state: State,
    work: Work,
}

// SAFETY: its pointers lead to the program's buffers, which MPI lets any thread use on the request's behalf.
unsafe impl Send for Operation {}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Inactive,
    Running,
    /// Its result is in place, with this error code, but the program has not completed it.
    Finished(c_int),
}

enum Work {
    Engine(EngineWork),
    /// A persistent request of the host's, which the program never sees.
    Host(Handle),
}

struct EngineWork {
    engine: &'static Engine,
    request: engine::Request,
    collective: Collective,
    truncated: bool,
    /// Whether only the program's own threads can advance it.
    needs_hook: bool,
    hook: Option<Installed>,
    copies: Option<Box<Copies>>,
}

impl EngineWork {
    fn started(&mut self) {
        if self.needs_hook && !self.engine.is_done(&self.request) {
            self.hook = Installed::new();
        }
    }

    /// The error class of a run that is done.
    fn conclude(&mut self, comm: &Communicator) -> c_int {
        let result = self.engine.outcome(&self.request);
        if let (Ok(_), Some(copies)) = (&result, &mut self.copies) {
            // SAFETY: it is done, and nothing has told the program.
            unsafe { copies.store() };
        }
        self.hook = None;
        class_of(&result, self.truncated, self.collective, comm)
    }
}

impl Operation {
    /// Starts the call unless it is persistent.
    ///
    /// # Safety
    /// The program leaves the call's buffers to us.
    #[inline]
    pub unsafe fn on_engine(comm: Arc<Communicator>, translation: Translation, persistent: bool) -> Self {
        let seat = comm.seat.as_ref().expect("only a call with a seat is translated");
        let (Translation { call, truncated, mut copies, .. }, engine) = (translation, &seat.service.engine);
        let (collective, needs_hook) =
            (call.collective, matches!(call.reducer, Reducer::User(_)) || seat.group.spans_nodes());
        let request = if persistent {
            engine.prepare(&seat.group, call)
        } else {
            // SAFETY: the caller's promise.
            unsafe {
                if let Some(copies) = &mut copies {
                    copies.load();
                }
                engine.start(&seat.group, call)
            }
        };
        let work = Work::Engine(EngineWork { engine, request, collective, truncated, needs_hook, hook: None, copies });
        let mut operation = Self { comm, persistent, state: State::Inactive, work };
        if !persistent {
            operation.activate();
        }
        operation
    }

    /// For a routine of the communicator's that has been started.
    #[inline]
    pub fn of_routine(comm: Arc<Communicator>, collective: Collective, request: engine::Request) -> Self {
        let engine = &comm.seat.as_ref().expect("a routine needs a seat").service.engine;
        let work =
            EngineWork { engine, request, collective, truncated: false, needs_hook: false, hook: None, copies: None };
        ACTIVE.fetch_add(1, Relaxed);
        Self { comm, persistent: false, state: State::Running, work: Work::Engine(work) }
    }

    /// # Safety
    /// `request` is an inactive persistent request of the host's, which nobody else holds.
    pub unsafe fn on_host(comm: Arc<Communicator>, request: Handle) -> Self {
        Self { comm, persistent: true, state: State::Inactive, work: Work::Host(request) }
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.state != State::Inactive
    }

    /// The host's own request, if this stands for one that is running.
    pub fn enclosed(&self) -> Option<Handle> {
        if let (State::Running, Work::Host(request)) = (self.state, &self.work) { Some(*request) } else { None }
    }

    /// Does not advance the engine.
    #[inline]
    pub fn is_finished(&mut self) -> bool {
        match &mut self.work {
            _ if self.state != State::Running => {}
            Work::Engine(work) if work.engine.is_done(&work.request) => {
                self.state = State::Finished(work.conclude(&self.comm))
            }
            Work::Engine(_) => {}
            Work::Host(request) => {
                let mut flag: c_int = 0;
                // SAFETY: a request that only we hold.
                let code = unsafe { host!(Test(request, &mut flag, Statuses::ignore())) };
                if flag != 0 || code != SUCCESS {
                    self.state = State::Finished(code);
                }
            }
        }
        self.state != State::Running
    }

    pub fn wait(&mut self) {
        match &mut self.work {
            _ if self.state != State::Running => {}
            Work::Engine(work) => {
                if work.engine.hasten(&work.request) && work.copies.is_none() && !work.truncated && !work.needs_hook {
                    return self.state = State::Finished(SUCCESS);
                }
            }
            // SAFETY: a request that only we hold.
            Work::Host(request) => unsafe {
                self.state = State::Finished(crowd::wait(Handles::of(request), Statuses::ignore()));
            },
        }
        wait_until(|| self.is_finished());
    }

    /// # Safety
    /// It is persistent and inactive, and the program leaves its buffers to us.
    pub unsafe fn restart(&mut self) -> c_int {
        // SAFETY: the caller's promise.
        let code = unsafe {
            match &mut self.work {
                Work::Engine(work) => {
                    if let Some(copies) = &mut work.copies {
                        copies.load();
                    }
                    work.engine.restart(&work.request);
                    SUCCESS
                }
                Work::Host(request) => host!(Start(request)),
            }
        };
        if code == SUCCESS {
            self.activate();
        }
        code
    }

    fn activate(&mut self) {
        self.state = State::Running;
        ACTIVE.fetch_add(1, Relaxed);
        if let Work::Engine(work) = &mut self.work {
            work.started();
        }
    }

    /// Gives the error code of the run that has finished.
    pub fn deactivate(&mut self) -> c_int {
        let state = std::mem::replace(&mut self.state, State::Inactive);
        if state != State::Inactive {
            ACTIVE.fetch_sub(1, Relaxed);
        }
        if let State::Finished(code) = state { code } else { SUCCESS }
    }

    pub fn release(mut self) {
        let running = self.state == State::Running;
        self.deactivate();
        match self.work {
            Work::Engine(work) => work.engine.release(work.request),
            Work::Host(_) if running => {}
            // SAFETY: an inactive request that only we hold.
            Work::Host(mut request) => _ = unsafe { host!(Request_free(&mut request)) },
        }
    }
}
