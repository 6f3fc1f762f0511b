//! The executor on shared memory, for any number of threads: how calls enter and leave it.

mod audit;
mod background;
mod lock;
mod mismatch;
mod waiting;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use allround_plan::{Choice, Rank, Rules};
use allround_shm::{Node, Pace, Reason};

use self::background::Background;
use self::lock::Guard;
pub use self::mismatch::name_ranks;
use self::waiting::{Shared, State};
use super::call::{Buffer, Call, Caller, Counts, Error, Form, HostLibrary, Outcome, Shifts};
use super::message::Copier;
use super::schedule::{self, Executor, Group, Paused, PreparedRef, Run, Status};
use super::transport::{Network, NetworkChannel};

/// How often the fast path looks for a message before it parks: for some microseconds, or some turns on a shared core.
const DEDICATED_LOOKS: u32 = 256;
const OVERSUBSCRIBED_LOOKS: u32 = 8;
/// A lone nonblocking call looks for about as long as parking it would take.
const NONBLOCKING_LOOKS: u32 = 5;

/// One rank's engine.
pub struct Engine {
    shared: Arc<Shared>,
    background: Mutex<Option<Background>>,
    rules: Rules,
}

/// A call or a message that is in flight. It must go back to its own engine's [`Engine::release`].
pub struct Request {
    id: usize,
    done: Arc<AtomicBool>,
}

impl Engine {
    /// Starts the engine, with its background thread if the system grants one.
    pub fn new(node: Node, rules: impl Into<Rules>) -> Self {
        Self::beside(HostLibrary::default(), node, rules)
    }

    /// The same, in a process that has an MPI library.
    pub fn beside(host: HostLibrary, node: Node, rules: impl Into<Rules>) -> Self {
        let rules = rules.into().crowded(node.is_crowded());
        let copier = Copier::new(node.ranks().len(), node.pace() == Pace::Oversubscribed);
        let executor = Executor::new(node.endpoint(), rules.clone(), copier);
        let engine = Self { shared: Arc::new(Shared::new(node, host, executor)), background: Mutex::new(None), rules };
        engine.open();
        engine
    }

    /// Undoes [`Engine::close`].
    pub fn open(&self) {
        let node = &self.shared.node;
        node.board(node.index()).set_closed(false);
        let mut background = allround_guest::lock(&self.background);
        if background.is_none() && node.ranks().len() > 1 {
            *background = Background::spawn(&self.shared).ok();
        }
    }

    /// For a rank that makes no more calls. It serves those in flight for as long as a peer may need them, and then
    /// ends the background thread.
    pub fn close(&self, caller: &mut impl Caller) {
        let node = &self.shared.node;
        node.board(node.index()).set_closed(true);
        let all_have_closed = || (0..node.ranks().len() as u32).all(|peer| node.board(peer).is_closed());
        // Whatever ends this wait early, there is no call left to fail.
        let _ = self.wait_until(caller, || !self.has_pending() || all_have_closed());
        drop(allround_guest::lock(&self.background).take());
    }

    /// Lets groups span nodes. Their calls advance only on the program's own threads.
    pub fn connect(&self, network: Box<dyn Network>) {
        self.shared.state.lock().executor.port.links.network = Some(NetworkChannel::new(network));
    }

    /// Serves the calls in flight until every rank has come here, and then drops the network, on this thread and with
    /// no lock held. No call that spans nodes may run from now on.
    pub fn disconnect(&self, caller: &mut impl Caller) {
        let all_have_closed = || {
            self.shared.state.lock().executor.port.links.network.as_mut().is_none_or(NetworkChannel::all_have_closed)
        };
        let _ = self.wait_until(caller, all_have_closed);
        let mut state = self.shared.state.lock();
        state.executor.abandon_spanning();
        self.shared.publish(&mut state);
        let network = state.executor.port.links.network.take();
        drop(state);
        drop(network);
    }

    /// The rule for a call, which is the same on all ranks. A call that is run or started in spite of a rule for the
    /// host takes the next rule that names an algorithm, as it does here with `host_unfit`.
    #[inline]
    pub fn choose(&self, group: &Group, call: &Call, host_unfit: bool) -> &Choice {
        schedule::choose(&self.rules, group, call, host_unfit)
    }

    /// The rules in force.
    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    /// The node that the engine runs on.
    pub fn node(&self) -> &Node {
        &self.shared.node
    }

    /// How often it has taken each of its paths.
    pub fn counts(&self) -> Counts {
        self.shared.state.lock().executor.port.counts.clone()
    }

    /// Works a call out, for [`Engine::start`]. Only a persistent one counts as the group's next call now.
    pub fn prepare(&self, group: &Group, call: Call, form: Form) -> PreparedRef {
        self.shared.state.lock().executor.prepare(group, call, form)
    }

    /// Lets `edit` give a prepared call other sizes and buffers. All else must stay, and so must the rule that
    /// [`Engine::choose`] gives. `None` if the call is running or `edit` fails, after which it must not be started.
    #[inline(always)]
    pub fn refit(
        &self,
        group: &Group,
        prepared: &mut PreparedRef,
        edit: impl FnOnce(&mut Call) -> Option<()>,
    ) -> Option<()> {
        let prepared = PreparedRef::get_mut(prepared)?;
        debug_assert!(prepared.reservation.is_none());
        edit(&mut prepared.call)?;
        if prepared.follow_sizes().is_none() {
            prepared.fit(group, &self.shared.state.lock().executor.port);
        }
        Some(())
    }

    /// Drops a prepared call, and keeps its memory for the next.
    pub fn recycle(&self, prepared: PreparedRef) {
        let rest = self.shared.state.lock().executor.recycle(prepared);
        drop(rest);
    }

    /// Starts a prepared call of this group, on buffers that are shifted so from its own. Every call comes this way.
    /// `None` if it has ended already, with plain success. It waits only for microseconds at a time.
    ///
    /// # Safety
    /// The shifted buffers are valid and have the sizes that [`Call`] describes, and two that overlap are shifted alike.
    /// Nothing else writes to them, or reads the output, until the request is done or released.
    #[inline(always)]
    pub unsafe fn start(
        &self,
        group: &Group,
        prepared: &PreparedRef,
        shifts: Shifts,
        caller: &mut impl Caller,
    ) -> Option<Request> {
        // SAFETY: the buffers are the engine's for as long as the call runs.
        unsafe {
            if prepared.is_alone {
                caller.published();
                prepared.run_alone(shifts);
                return None;
            }
            self.start_locked(self.shared.state.lock(), group, (prepared, shifts), caller).err()
        }
    }

    /// Gives the lock back if the call has ended.
    #[inline(always)]
    unsafe fn start_locked<'a>(
        &'a self,
        mut state: Guard<'a, State>,
        group: &Group,
        (prepared, shifts): (&PreparedRef, Shifts),
        caller: &mut impl Caller,
    ) -> Result<Guard<'a, State>, Request> {
        let looks = match prepared.form {
            Form::Blocking => self.looks(&state, 0),
            // Earlier calls go first, so that the peers find the messages in their order.
            _ if state.executor.sweep_parked() => (self.shared.note_progress(&mut state), 0).1,
            _ if state.executor.running() == 0 && self.shared.node.pace() == Pace::Dedicated => NONBLOCKING_LOOKS,
            _ => 0,
        };
        // SAFETY: both have the contract of `start`.
        unsafe {
            match state.executor.start(group, (prepared, shifts), looks, caller) {
                Ok(()) => Ok(state),
                Err((run, paused)) => self.settle(state, prepared, run, paused, looks),
            }
        }
    }

    #[inline(never)]
    unsafe fn settle<'a>(
        &'a self,
        mut state: Guard<'a, State>,
        prepared: &PreparedRef,
        run: Run,
        paused: Paused,
        looks: u32,
    ) -> Result<Guard<'a, State>, Request> {
        // SAFETY: the start has just paused, and its buffers are valid.
        let mut status = unsafe { state.executor.settle(prepared, &run, &paused, looks) };
        while let (Status::Reducing(next), Some(op)) = (&status, prepared.call.reducer.user_op()) {
            let mut job = std::mem::take(&mut state.executor.workspace.job);
            self.shared.note_progress(&mut state);
            drop(state);
            // SAFETY: the call that loaded the job is still starting, on this thread.
            let next = job.run(&**op).map(|()| unsafe { job.store(&prepared.call) }).map(|()| *next);
            state = self.shared.state.lock();
            state.executor.workspace.job = job;
            // SAFETY: its buffers are still valid.
            status = unsafe { state.executor.go_on(prepared, &run, next, looks) };
        }
        self.shared.note_progress(&mut state);
        let Status::Pending(id) = status else { return Ok(state) };
        let wants_background = prepared.form != Form::Blocking && prepared.call.is_large() && !prepared.needs_caller();
        Err(self.hand_out(state, id, wants_background))
    }

    fn hand_out(&self, mut state: Guard<State>, id: usize, wants_background: bool) -> Request {
        let request = Request { id, done: state.executor.entries[id].done.clone() };
        state.wants_background |= wants_background;
        // A thread that sleeps does not yet know of this call's peers.
        self.shared.node.doorbell().ring(Reason::Message);
        self.shared.leave(state);
        request
    }

    /// Prepares a call that is made only once, and [starts](Engine::start) it.
    ///
    /// # Safety
    /// As for [`Engine::start`], with no shift.
    #[inline]
    pub unsafe fn start_once(
        &self,
        group: &Group,
        call: Call,
        form: Form,
        caller: &mut impl Caller,
    ) -> Option<Request> {
        let mut state = self.shared.state.lock();
        let prepared = state.executor.prepare(group, call, form);
        // SAFETY: the call's own buffers are the engine's for as long as it runs.
        let started = unsafe { self.start_locked(state, group, (&prepared, [0; 2]), caller) };
        started
            .map(|mut state| (state.executor.recycle(prepared), state))
            .map(|(rest, state)| drop((state, rest)))
            .err()
    }

    /// Runs a blocking call that is made only once.
    ///
    /// # Safety
    /// As for [`Engine::start`], with no shift, until this returns.
    #[inline]
    pub unsafe fn run(&self, group: &Group, call: Call, caller: &mut impl Caller) -> Result<Outcome, Error> {
        // SAFETY: the call is done or given up before this returns.
        let request = unsafe { self.start_once(group, call, Form::Blocking, caller) };
        request.map_or(Ok(Outcome::default()), |request| self.finish(request, caller))
    }

    /// Starts sending a tagged message to another member on this node. Messages to one rank keep their order.
    ///
    /// # Safety
    /// The buffer is readable and unchanged until the request is done or released.
    pub unsafe fn send(&self, group: &Group, to: Rank, tag: u32, buffer: Buffer) -> Request {
        assert!(to != group.rank() && !group.spans_nodes());
        self.post(|state| state.executor.send(group, to, tag, buffer))
    }

    /// Starts receiving a tagged message from this member, or from any. It may be shorter than the buffer.
    ///
    /// # Safety
    /// The buffer is writable, and nothing else uses it until the request is done or released.
    pub unsafe fn receive(&self, group: &Group, from: Option<Rank>, tag: u32, buffer: Buffer) -> Request {
        assert!(!group.spans_nodes());
        self.post(|state| state.executor.receive(group, from, tag, buffer))
    }

    fn post(&self, enter: impl FnOnce(&mut State) -> usize) -> Request {
        let mut state = self.shared.state.lock();
        let id = enter(&mut state);
        state.executor.sweep(false);
        self.shared.note_progress(&mut state);
        self.hand_out(state, id, false)
    }

    /// For a call that is `own` of the running ones. A turn may be long, so none is taken while others need sweeping.
    #[inline]
    fn looks(&self, state: &State, own: usize) -> u32 {
        match self.shared.node.pace() {
            Pace::Dedicated => DEDICATED_LOOKS,
            _ if state.executor.running() == own => OVERSUBSCRIBED_LOOKS,
            _ => 0,
        }
    }

    /// Whether the request is complete.
    #[inline]
    pub fn is_done(&self, request: &Request) -> bool {
        // Pairs with the store in `Executor::conclude`.
        request.done.load(Ordering::Acquire)
    }

    /// Advances all calls until this one is done, or until the caller reports an error.
    #[inline]
    pub fn wait(&self, request: &Request, caller: &mut impl Caller) -> Result<(), Error> {
        if self.is_done(request) {
            return Ok(());
        }
        let mut state = self.shared.state.lock();
        state.executor.entries[request.id].blocks_caller = true;
        let looks = self.looks(&state, 1);
        if state.executor.running() == 1 && state.executor.resume(request.id, looks) && self.is_done(request) {
            self.shared.note_progress(&mut state);
            return Ok(());
        }
        self.shared.attend(state, caller, || self.is_done(request))
    }

    /// Waits for a request and releases it.
    #[inline(never)]
    pub fn finish(&self, request: Request, caller: &mut impl Caller) -> Result<Outcome, Error> {
        /// Also on a panic in the program's op, after which the buffers are gone.
        struct GiveUp<'a>(&'a Engine, Option<Request>);
        impl Drop for GiveUp<'_> {
            fn drop(&mut self) {
                self.1.take().map(|request| self.0.release(request));
            }
        }
        let mut guard = GiveUp(self, None);
        self.wait(guard.1.insert(request), caller)?;
        guard.1.take().map_or(Ok(Outcome::default()), |request| self.release(request))
    }

    /// Frees a request, and says how it went. One that is not done is given up, and its buffers are never written again.
    #[inline]
    pub fn release(&self, request: Request) -> Result<Outcome, Error> {
        let mut state = self.shared.state.lock();
        let (result, call) = state.executor.release(request.id);
        self.shared.publish(&mut state);
        match result {
            Ok(outcome) => {
                let rest = call.map(|(prepared, _)| state.executor.recycle(prepared));
                drop((state, rest));
                Ok(outcome)
            }
            Err(fault) => Err(audit::explain(fault, call.as_ref(), state, &self.shared.node)),
        }
    }

    /// Advances what can be advanced without waiting, and says whether anything was.
    #[inline]
    pub fn progress(&self) -> bool {
        (self.has_pending() || self.shared.wakeup().is_knocked()) && self.shared.turn(true)
    }

    /// Whether any call is in flight.
    #[inline]
    pub fn has_pending(&self) -> bool {
        self.shared.pending.load(Ordering::Relaxed)
    }

    /// How many requests have become done. While this stands still, none has.
    #[inline]
    pub fn completions(&self) -> u64 {
        self.shared.completions.load(Ordering::Acquire)
    }

    /// Advances all calls until `done`, which is called with no lock held, or until the caller reports an error.
    #[inline]
    pub fn wait_until(&self, caller: &mut impl Caller, mut done: impl FnMut() -> bool) -> Result<(), Error> {
        if done() { Ok(()) } else { self.shared.attend(self.shared.state.lock(), caller, done) }
    }
}
