//! The life of one of our requests.

use std::ffi::c_int;
use std::sync::Arc;

use allround::engine::{self, Caller, Engine, Form, Outcome, PreparedRef};
use allround_plan::Collective;

use super::{Copies, Translation};
use crate::exclusive;
use crate::host::abi::{Handle, Handles, SUCCESS, Statuses};
use crate::object::comm::{Communicator, EngineGroup, class_of};
use crate::object::held::Hold;
use crate::process::progress::{self, ACTIVE, Polling};
use crate::process::progress_hook::Installed;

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

pub struct EngineWork {
    engine: &'static Engine,
    /// `None` while the engine has nothing to do for it.
    request: Option<engine::Request>,
    /// For a persistent call.
    prepared: Option<PreparedRef>,
    collective: Collective,
    truncated: bool,
    /// Whether only the program's own threads can advance it.
    needs_hook: bool,
    hook: Option<Installed>,
    copies: Option<Box<Copies>>,
    _hold: Option<Hold>,
}

impl EngineWork {
    /// Starts the call unless it is persistent.
    ///
    /// # Safety
    /// The program leaves the call's buffers to us.
    #[inline]
    pub unsafe fn new(served: &EngineGroup, translation: Translation, form: Form) -> Self {
        let (Translation { call, truncated, copies, hold, .. }, engine) = (translation, &served.service.engine);
        let needs_hook = matches!(call.reducer, engine::Reducer::User(_)) || served.group.spans_nodes();
        let (collective, (request, prepared, hook)) = (call.collective, Default::default());
        let mut work = Self { engine, request, prepared, collective, truncated, needs_hook, hook, copies, _hold: hold };
        if form == Form::Persistent {
            work.prepared = Some(engine.prepare(&served.group, call, form));
        } else {
            // SAFETY: the buffers are ours until the request is complete.
            unsafe {
                work.copies.iter_mut().for_each(|copies| copies.load());
                work.request = engine.start_once(&served.group, call, form, &mut ());
            }
        }
        work
    }

    /// For a call that has been started and needs no copies.
    #[inline]
    pub fn started(
        engine: &'static Engine,
        call: &PreparedRef,
        request: Option<engine::Request>,
        hold: Option<Hold>,
    ) -> Self {
        let (collective, needs_hook) = (call.call().collective, call.needs_caller());
        let (prepared, truncated, hook, copies) = Default::default();
        Self { engine, request, prepared, collective, truncated, needs_hook, hook, copies, _hold: hold }
    }

    /// Whether it has ended as it started, and nothing is left to do or to tell.
    #[inline]
    pub fn is_over(&self) -> bool {
        self.request.is_none() && self.prepared.is_none() && self.copies.is_none() && !self.truncated
    }

    /// The error class of a run that is done.
    #[inline]
    fn conclude(&mut self, comm: &Communicator) -> c_int {
        let result = self.request.take().map_or(Ok(Outcome::default()), |request| self.engine.release(request));
        if let (Ok(_), Some(copies)) = (&result, &mut self.copies) {
            // SAFETY: it is done, and nothing has told the program.
            unsafe { copies.store() };
        }
        self.hook = None;
        class_of(&result, self.truncated, self.collective, comm)
    }
}

impl Drop for EngineWork {
    fn drop(&mut self) {
        self.request.take().map(|request| self.engine.release(request));
        self.prepared.take().into_iter().for_each(|prepared| self.engine.recycle(prepared));
    }
}

impl Operation {
    #[inline]
    pub fn on_engine(comm: Arc<Communicator>, work: EngineWork) -> Self {
        let persistent = work.prepared.is_some();
        let mut operation = Self { comm, persistent, state: State::Inactive, work: Work::Engine(work) };
        if !persistent {
            operation.activate();
        }
        operation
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
            Work::Engine(work) if work.request.as_ref().is_none_or(|request| work.engine.is_done(request)) => {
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
                // Only a poll could fail.
                work.request.iter().for_each(|request| _ = work.engine.wait(request, &mut Polling));
                self.state = State::Finished(work.conclude(&self.comm));
            }
            // SAFETY: a request that only we hold.
            Work::Host(request) => unsafe {
                self.state = State::Finished(progress::wait(Handles::of(request), Statuses::ignore()));
            },
        }
    }

    /// The caller hears that it is published before anything that may take long.
    ///
    /// # Safety
    /// It is persistent and inactive, and the program leaves its buffers to us.
    pub unsafe fn restart(&mut self, caller: &mut impl Caller) -> c_int {
        // SAFETY: the request is inactive, and the program leaves its buffers to us.
        let code = unsafe {
            match &mut self.work {
                Work::Engine(work) => {
                    if let Some(copies) = &mut work.copies {
                        caller.published();
                        copies.load();
                    }
                    let call = self.comm.engine_group.as_ref().ok().zip(work.prepared.as_ref());
                    work.request =
                        call.and_then(|(served, call)| work.engine.start(&served.group, call, [0; 2], caller));
                    SUCCESS
                }
                Work::Host(request) => {
                    caller.published();
                    host!(Start(request))
                }
            }
        };
        if code == SUCCESS {
            self.activate();
        }
        code
    }

    fn activate(&mut self) {
        self.state = State::Running;
        exclusive::sharing().add(&ACTIVE, 1);
        if let Work::Engine(work @ EngineWork { needs_hook: true, request: Some(_), .. }) = &mut self.work {
            work.hook = Installed::new();
        }
    }

    /// Gives the error code of the run that has finished.
    pub fn deactivate(&mut self) -> c_int {
        let state = std::mem::replace(&mut self.state, State::Inactive);
        if state != State::Inactive {
            exclusive::sharing().add(&ACTIVE, 1_u64.wrapping_neg());
        }
        if let State::Finished(code) = state { code } else { SUCCESS }
    }

    pub fn release(mut self) {
        let running = self.state == State::Running;
        self.deactivate();
        match self.work {
            Work::Engine(_) => {}
            Work::Host(_) if running => {}
            // SAFETY: an inactive request that only we hold.
            Work::Host(mut request) => _ = unsafe { host!(Request_free(&mut request)) },
        }
    }
}
