//! The executor on shared memory, for any number of threads: how calls enter and leave it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use allround_plan::{Choice, Rules};
use allround_shm::{Node, Notice, Pace, Reason};

use super::background::Background;
use super::error::Fault;
use super::executor::{Admitted, Entry, Executor};
use super::links::Links;
use super::lock::Guard;
use super::mismatch::{Inquiry, REQUESTED, UNNUMBERED, job_rank};
use super::remote::Remote;
use super::staging::Staging;
use super::waiting::{Shared, State};
use super::{Bases, Call, Error, Group, Host, Hosting, Network, NoMemory, Outcome, Routine, mismatch, plans};

/// How often a sprint looks for a message before it hands over: for some microseconds, or some turns on a shared core.
const SPRINT_LOOKS: u32 = 256;
const CROWDED_LOOKS: u32 = 8;

/// One rank's engine.
pub struct Engine {
    shared: Arc<Shared>,
    background: Mutex<Option<Background>>,
    rules: Rules,
}

/// A nonblocking or persistent call. It must go back to its own engine's [`Engine::release`].
pub struct Request {
    id: usize,
    done: Arc<AtomicBool>,
    large: bool,
}

impl Engine {
    /// Starts the engine, with its background thread if the system grants one.
    pub fn new(node: Node, rules: impl Into<Rules>) -> Self {
        Self::beside(Hosting::default(), node, rules)
    }

    /// The same, in a process that has an MPI library.
    pub fn beside(hosting: Hosting, node: Node, rules: impl Into<Rules>) -> Self {
        let rules = rules.into();
        let staging = Staging::new(node.pace() == Pace::Crowded);
        let executor = Executor::new(Links::new(node.endpoint()), rules.clone(), staging);
        let engine =
            Self { shared: Arc::new(Shared::new(node, hosting, executor)), background: Mutex::new(None), rules };
        engine.open();
        engine
    }

    /// Undoes [`Engine::close`].
    pub fn open(&self) {
        let node = &self.shared.node;
        node.board(node.index()).set_closed(false);
        let mut background = self.background.lock().unwrap_or_else(PoisonError::into_inner);
        if background.is_none() && node.ranks().len() > 1 {
            *background = Background::spawn(&self.shared).ok();
        }
    }

    /// For a rank that makes no more calls. It serves those in flight for as long as a peer may need them, and then
    /// ends the background thread.
    pub fn close(&self, host: &mut impl Host) {
        let node = &self.shared.node;
        node.board(node.index()).set_closed(true);
        let all_have_closed = || (0..node.ranks().len() as u32).all(|peer| node.board(peer).is_closed());
        // Whatever ends this wait early, there is no call left to fail.
        let _ = self.wait_until(host, || !self.has_pending() || all_have_closed());
        drop(self.background.lock().unwrap_or_else(PoisonError::into_inner).take());
    }

    /// Lets groups span nodes. Their calls advance only on the program's own threads.
    pub fn connect(&self, network: Box<dyn Network>) {
        self.shared.state.lock().executor.transport.remote = Some(Remote::new(network, Remote::WINDOW));
    }

    /// Serves the calls in flight until every rank has come here, and then drops the network, on this thread and with
    /// no lock held. No call that spans nodes may run from now on.
    pub fn disconnect(&self, host: &mut impl Host) {
        let all_have_closed =
            || self.shared.state.lock().executor.transport.remote.as_mut().is_none_or(Remote::all_have_closed);
        let _ = self.wait_until(host, all_have_closed);
        let mut state = self.shared.state.lock();
        state.executor.abandon_spanning();
        self.shared.publish(&mut state);
        let remote = state.executor.transport.remote.take();
        drop(state);
        drop(remote);
    }

    /// The rule for a call, which is the same on all ranks. A call that is run or started in spite of a rule for the
    /// host takes the next rule that names an algorithm, as it does here with `host_unfit`.
    #[inline]
    pub fn choose(&self, group: &Group, call: &Call, host_unfit: bool) -> &Choice {
        plans::choose(&self.rules, group, call, host_unfit)
    }

    /// The rules in force.
    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    /// The node that the engine runs on.
    pub fn node(&self) -> &Node {
        &self.shared.node
    }

    /// Counts a call as made, if in this lenient group it needs no part of this rank. It says whether that is so.
    #[inline]
    pub fn pass(&self, group: &Group, call: &Call, blocking: bool) -> bool {
        use allround_plan::Collective::*;
        // In these, a rank that has no data cannot tell whether others have, and they may be waiting for its messages.
        let is_sparse =
            matches!(call.collective, Gatherv | Scatterv | Alltoallv | Alltoallw) || call.collective.is_neighborhood();
        let passes = call.is_empty() && group.is_lenient() && !is_sparse;
        if passes {
            let notice = if blocking { mismatch::notice(call) } else { group.requested(mismatch::notice(call)) };
            self.shared.state.lock().admit(
                &self.shared.node,
                group,
                Notice { call: notice.call | UNNUMBERED, ..notice },
            );
        }
        passes
    }

    /// Runs a blocking call.
    ///
    /// # Safety
    /// The call's buffers are valid and have the sizes that [`Call`] describes. Nothing else writes to them, or reads
    /// the output, until it returns.
    #[inline]
    pub unsafe fn run(&self, group: &Group, call: &Call, host: &mut impl Host) -> Result<Outcome, Error> {
        let mut state = self.shared.state.lock();
        let notice = state.executor.blocking_notice(group, call);
        let (admitted, looks) = (state.admit(&self.shared.node, group, notice), self.looks(&state, 0));
        // SAFETY: as the caller vouches: the call is done or given up before this returns.
        match unsafe { state.executor.attempt(group, call, admitted, looks, host) } {
            Ok(algorithm) => Ok(Outcome { short: None, algorithm }),
            Err(id) => self.finish(state, id, host),
        }
    }

    /// Works a call out for [`Engine::repeat`] and [`Engine::start_routine`], if it is small and simple enough.
    pub fn routine(&self, group: &Group, call: &Call) -> Option<Routine> {
        self.shared.state.lock().executor.routine(group, call)
    }

    /// Runs a routine of this group as a blocking call.
    ///
    /// # Safety
    /// As for [`Engine::run`], for buffers at `bases` that are shaped like the routine's.
    #[inline(always)]
    pub unsafe fn repeat(
        &self,
        group: &Group,
        routine: &Routine,
        bases: Bases,
        host: &mut impl Host,
    ) -> Result<Outcome, Error> {
        let mut state = self.shared.state.lock();
        let (admitted, looks) = (state.admit(&self.shared.node, group, routine.notice), self.looks(&state, 0));
        // SAFETY: as the caller vouches: the call is done or given up before this returns.
        match unsafe { state.executor.repeat(group, (routine, bases), admitted, looks, host) } {
            Ok(()) => Ok(Outcome { short: None, algorithm: routine.method.planned.algorithm.name }),
            Err(id) => self.finish(state, id, host),
        }
    }

    /// Starts a routine of this group as a nonblocking call. `None` if that has finished it.
    ///
    /// # Safety
    /// As for [`Engine::repeat`], until the request is done or released.
    #[inline(always)]
    pub unsafe fn start_routine(
        &self,
        group: &Group,
        routine: &Routine,
        bases: Bases,
        host: &mut impl Host,
    ) -> Option<Request> {
        let mut state = self.shared.state.lock();
        let admitted = state.admit(&self.shared.node, group, group.requested(routine.notice));
        // SAFETY: as the caller vouches.
        let id = unsafe { state.executor.start_routine(group, (routine, bases), admitted, host) }?;
        let request = Request { id, done: state.executor.entries[id].done.clone(), large: false };
        self.leave_running(state, &request);
        Some(request)
    }

    /// For a call that is `own` of the running ones. A turn may be long, so none is taken while others need sweeping.
    #[inline]
    fn looks(&self, state: &State, own: usize) -> u32 {
        match self.shared.node.pace() {
            Pace::Dedicated => SPRINT_LOOKS,
            _ if state.executor.running.len() == own => CROWDED_LOOKS,
            _ => 0,
        }
    }

    /// Spins for some microseconds on a small request that is alone in flight, which is quicker than a wait. If that
    /// finishes it, which this says, its outcome is plain success.
    #[inline]
    pub fn hasten(&self, request: &Request) -> bool {
        !self.is_done(request) && {
            let mut state = self.shared.state.lock();
            let looks = self.looks(&state, 1);
            let finished = state.executor.hasten(request.id, looks);
            self.shared.publish(&mut state);
            finished
        }
    }

    #[inline(never)]
    fn finish(&self, state: Guard<State>, id: usize, host: &mut impl Host) -> Result<Outcome, Error> {
        /// Also on a panic in the program's op, after which the buffers are gone.
        struct Release<'a>(&'a Engine, usize);
        impl Drop for Release<'_> {
            fn drop(&mut self) {
                self.0.release_entry(self.1);
            }
        }
        let done = state.executor.entries[id].done.clone();
        let _release = Release(self, id);
        self.shared.attend(state, host, || done.load(Ordering::Acquire))?;
        self.outcome_of(id)
    }

    /// Makes a persistent call, which counts as the group's next call now, whenever it is started.
    pub fn prepare(&self, group: &Group, call: Call) -> Request {
        self.shared.state.lock().prepare(&self.shared.node, group, call)
    }

    /// Starts a persistent call that is done. It never waits for a peer.
    ///
    /// # Safety
    /// As for [`Engine::run`], until the request is done or released.
    pub unsafe fn restart(&self, request: &Request) {
        // SAFETY: as the caller vouches.
        unsafe { self.launch(self.shared.state.lock(), request, true) };
    }

    /// Starts a nonblocking call. It never waits for a peer.
    ///
    /// # Safety
    /// As for [`Engine::run`], until the request is done or released.
    pub unsafe fn start(&self, group: &Group, call: Call) -> Request {
        let mut state = self.shared.state.lock();
        let request = state.prepare(&self.shared.node, group, call);
        // SAFETY: as the caller vouches.
        unsafe { self.launch(state, &request, false) };
        request
    }

    unsafe fn launch(&self, mut state: Guard<State>, request: &Request, persistent: bool) {
        // SAFETY: as the caller vouches.
        unsafe { state.executor.start(request.id, persistent) };
        if !self.is_done(request) {
            self.leave_running(state, request);
        }
    }

    #[inline]
    fn leave_running(&self, mut state: Guard<State>, request: &Request) {
        state.wants_background |= request.large;
        // A thread that sleeps does not yet know of this call's peers.
        self.shared.node.bell().ring(Reason::Message);
        self.shared.leave(state);
    }

    /// Whether the request is inactive or complete.
    #[inline]
    pub fn is_done(&self, request: &Request) -> bool {
        // Pairs with the store in `Executor::conclude`.
        request.done.load(Ordering::Acquire)
    }

    /// How the request's last run went, once it is done.
    pub fn outcome(&self, request: &Request) -> Result<Outcome, Error> {
        self.outcome_of(request.id)
    }

    #[inline]
    fn outcome_of(&self, id: usize) -> Result<Outcome, Error> {
        let mut state = self.shared.state.lock();
        let Entry { operation, origin, .. } = &state.executor.entries[id];
        let origin = origin.as_ref().expect("the request belongs to this engine");
        let (node, collective) = (&self.shared.node, operation.call.collective);
        let rank = |member| job_rank(node, member);
        Err(match operation.fault {
            None => return Ok(Outcome { short: operation.short, algorithm: origin.method.planned.algorithm.name }),
            Some(fault @ (Fault::Disagreement { peer } | Fault::Stray { peer, .. })) => {
                let (members, mut group, mut own) = (origin.members.clone(), origin.group, origin.notice);
                if let Fault::Stray { key, .. } = fault {
                    (group, own) = (group ^ REQUESTED, Notice { key, call: 0, bytes: 0 });
                }
                if own.call & UNNUMBERED != 0 {
                    // With a number after all, it disputes that of the others' calls, and they fail too.
                    state.executor.transport.node.post(Notice { call: own.call & !UNNUMBERED, ..own });
                }
                let heard = state.executor.transport.heard().to_vec();
                drop(state);
                Error::Mismatch(Inquiry { node, members: &members, heard: &heard, group, own }.explain(peer))
            }
            Some(Fault::Truncated { peer, sent, expected }) => {
                Error::Truncated { collective, sender: rank(peer), sent, receiver: rank(node.index()), expected }
            }
            Some(Fault::OutOfMemory { bytes }) => Error::OutOfMemory(collective, NoMemory { bytes }),
            Some(Fault::Abandoned) => Error::Failed(format!("{} was given up", collective.name())),
        })
    }

    /// Frees a request. One that is not done is given up, and its buffers are never written again.
    pub fn release(&self, request: Request) {
        self.release_entry(request.id);
    }

    #[inline]
    fn release_entry(&self, id: usize) {
        let mut state = self.shared.state.lock();
        let call = state.executor.release(id);
        self.shared.publish(&mut state);
        drop(state);
        drop(call);
    }

    /// Advances what can be advanced without waiting, and says whether anything was.
    #[inline]
    pub fn progress(&self) -> bool {
        (self.has_pending() || self.shared.summons().is_knocked()) && self.shared.turn(true)
    }

    /// Whether any call is in flight.
    #[inline]
    pub fn has_pending(&self) -> bool {
        self.shared.pending.load(Ordering::Relaxed)
    }

    /// Advances all calls until `done`, which is called with no lock held, or until the host reports an error.
    #[inline]
    pub fn wait_until(&self, host: &mut impl Host, mut done: impl FnMut() -> bool) -> Result<(), Error> {
        if done() { Ok(()) } else { self.shared.attend(self.shared.state.lock(), host, done) }
    }
}

impl State {
    #[inline]
    fn admit(&mut self, node: &Node, group: &Group, call: Notice) -> Admitted {
        let (identity, notice) = group.admit(call);
        match notice.call & UNNUMBERED {
            0 => self.executor.transport.node.post(notice),
            _ => node.board(node.index()).post_unnumbered(notice),
        }
        (identity, notice)
    }

    #[inline]
    fn prepare(&mut self, node: &Node, group: &Group, call: Call) -> Request {
        let (large, notice) = (call.is_large(), group.requested(self.executor.notice(group, &call)));
        let admitted = self.admit(node, group, notice);
        let id = self.executor.prepare(group, call, admitted);
        let entry = &self.executor.entries[id];
        Request { id, done: entry.done.clone(), large: large && !entry.needs_caller() }
    }
}
