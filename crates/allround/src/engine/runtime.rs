//! The executor on shared memory, for any number of threads: who advances it, and how they wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use allround_plan::{Choice, Rules};
use allround_shm::{Node, Notice, Pace, Patience, Pause, Reason, Summons};

use super::background::Background;
use super::error::Fault;
use super::executor::{Entry, Executor, Origin};
use super::group::Identity;
use super::links::{Links, remote_rank};
use super::lock::{Guard, Lock};
use super::mismatch::{Inquiry, job_rank};
use super::remote::Remote;
use super::staging::Staging;
use super::{Bases, Call, Error, Group, Host, Network, Outcome, Routine, mismatch, plans};

/// How often a sprint looks for a message before it hands over: for some microseconds, or some turns on a shared core.
const SPRINT_LOOKS: u32 = 256;
const CROWDED_LOOKS: u32 = 8;

/// MPICH takes one packet in each poll, and its queue holds so many. Open MPI, which can yield, takes many at once.
const POLLS_PER_NAP: u32 = 64;

/// An operation that has not moved for this long is stalled.
const RELIEF_INTERVAL: Duration = Duration::from_micros(25);

/// How often stalled operations compare the ranks' calls, and how many of them do.
const AUDIT_INTERVAL: Duration = Duration::from_millis(250);
const MOST_AUDITED: usize = 8;

/// No bell rings for a packet from another node, so for this long a wait for one takes only the shortest naps.
const NETWORK_WATCH: Duration = Duration::from_secs(1);

/// One rank's engine.
pub struct Engine {
    shared: Arc<Shared>,
    background: Option<Background>,
    rules: Rules,
}

/// A nonblocking or persistent call. It must go back to its own engine's [`Engine::release`].
pub struct Request {
    id: usize,
    done: Arc<AtomicBool>,
    large: bool,
}

pub(super) struct Shared {
    pub node: Node,
    state: Lock<State>,
    /// Copies of facts in `state`, for reading without the lock.
    pending: AtomicBool,
    needs_caller: AtomicBool,
    attended: AtomicBool,
    spanning: AtomicBool,
    /// Whether the last sweep asked the network, which lets the host advance as a poll would.
    has_asked_network: AtomicBool,
    host_yields: AtomicBool,
    background_awake: AtomicBool,
    pub stopping: AtomicBool,
}

struct State {
    executor: Executor<Links>,
    /// The program's threads that are waiting, and so advancing everything.
    waiters: u32,
    /// Whether what is running deserves the background thread whenever nobody waits.
    wants_background: bool,
    next_relief: Instant,
    next_audit: Instant,
}

impl Engine {
    /// Starts the engine, with its background thread if the system grants one.
    pub fn new(node: Node, rules: impl Into<Rules>) -> Self {
        let rules = rules.into();
        let staging = Staging::new(node.pace() == Pace::Crowded);
        let (executor, now) = (Executor::new(Links::new(node.endpoint()), rules.clone(), staging), Instant::now());
        let state = State { executor, waiters: 0, wants_background: false, next_relief: now, next_audit: now };
        let (pending, needs_caller, attended, spanning, has_asked_network, host_yields, background_awake, stopping) =
            Default::default();
        let shared = Arc::new(Shared {
            node,
            state: Lock::new(state),
            pending,
            needs_caller,
            attended,
            spanning,
            has_asked_network,
            host_yields,
            background_awake,
            stopping,
        });
        let background = (shared.node.ranks().len() > 1).then(|| Background::spawn(&shared).ok()).flatten();
        Self { shared, background, rules }
    }

    /// Notes that the host gives up the core whenever it is polled in vain, so that a wait need not do so again.
    pub fn rely_on_host_to_yield(&self) {
        self.shared.host_yields.store(true, Ordering::Relaxed);
    }

    /// Lets groups span nodes. Their calls advance only on the program's own threads.
    pub fn connect(&self, network: Box<dyn Network>) {
        self.shared.state.lock().executor.transport.remote = Some(Remote::new(network, Remote::WINDOW));
    }

    /// Drops the network, on this thread and with no lock held. No call that spans nodes may run from now on.
    pub fn disconnect(&self) {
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

    /// Runs a blocking call.
    ///
    /// # Safety
    /// The call's buffers are valid and have the sizes that [`Call`] describes. Nothing else writes to them, or reads
    /// the output, until it returns.
    #[inline]
    pub unsafe fn run(&self, group: &Group, call: &Call, host: &mut impl Host) -> Result<Outcome, Error> {
        let mut state = self.shared.state.lock();
        let (identity, looks) = (state.admit(group, mismatch::notice(call)), self.looks(&state, 0));
        // SAFETY: as the caller vouches: the call is done or given up before this returns.
        match unsafe { state.executor.attempt(group, call, identity, looks, host) } {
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
        let (identity, looks) = (state.admit(group, routine.notice), self.looks(&state, 0));
        // SAFETY: as the caller vouches: the call is done or given up before this returns.
        match unsafe { state.executor.repeat(group, (routine, bases), identity, looks, host) } {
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
        let identity = state.admit(group, routine.notice);
        // SAFETY: as the caller vouches.
        let id = unsafe { state.executor.start_routine(group, (routine, bases), identity, host) }?;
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
        self.shared.state.lock().prepare(group, call)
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
        let request = state.prepare(group, call);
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
        if state.executor.entries[request.id].needs_caller() {
            self.shared.needs_caller.store(true, Ordering::Relaxed);
        }
        state.wants_background |= request.large && self.background.is_some();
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
        let state = self.shared.state.lock();
        let Entry { operation, origin, .. } = &state.executor.entries[id];
        let origin = origin.as_ref().expect("the request belongs to this engine");
        let (node, collective) = (&self.shared.node, operation.call.collective);
        let rank = |member| job_rank(node, member);
        Err(match operation.fault {
            None => return Ok(Outcome { short: operation.short, algorithm: origin.method.planned.algorithm.name }),
            Some(Fault::Disagreement { peer }) => {
                let (members, group, key) = (origin.members.clone(), origin.group, origin.identity.key);
                let heard = state.executor.transport.heard().to_vec();
                drop(state);
                Error::Mismatch(Inquiry { node, members: &members, heard: &heard, group, key }.explain(peer))
            }
            Some(Fault::Truncated { peer, sent, expected }) => {
                Error::Truncated { collective, sender: rank(peer), sent, receiver: rank(node.index()), expected }
            }
            Some(Fault::OutOfMemory { bytes }) => {
                Error::Failed(format!("{} could not get {bytes} bytes of working memory", collective.name()))
            }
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
        self.has_pending() && self.shared.turn(true)
    }

    /// Whether any call is in flight.
    #[inline]
    pub fn has_pending(&self) -> bool {
        self.shared.pending.load(Ordering::Relaxed)
    }

    /// Whether a call in flight has a user op or spans nodes, so that only the program's own threads can advance it.
    #[inline]
    pub fn needs_caller(&self) -> bool {
        self.shared.needs_caller.load(Ordering::Relaxed)
    }

    /// Advances all calls until `done`, which is called with no lock held, or until the host reports an error.
    #[inline]
    pub fn wait_until(&self, host: &mut impl Host, mut done: impl FnMut() -> bool) -> Result<(), Error> {
        if done() { Ok(()) } else { self.shared.attend(self.shared.state.lock(), host, done) }
    }
}

impl Shared {
    pub fn summons(&self) -> &Summons {
        self.node.summons(self.node.index())
    }

    /// Waits on one of the program's threads.
    fn attend(&self, mut state: Guard<State>, host: &mut impl Host, done: impl FnMut() -> bool) -> Result<(), Error> {
        struct Leave<'a>(&'a Shared);
        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                let mut state = self.0.state.lock();
                state.waiters -= 1;
                self.0.leave(state);
            }
        }
        state.waiters += 1;
        self.publish(&mut state);
        drop(state);
        let _leave = Leave(self);
        self.wait(self.node.pace(), host, done)
    }

    /// Hands what is running to the background thread, if it deserves that.
    #[inline]
    fn leave(&self, mut state: Guard<State>) {
        self.publish(&mut state);
        let summon = state.wants_background && state.waiters == 0;
        drop(state);
        if summon {
            self.summons().call();
        }
    }

    pub fn work_in_background(&self) {
        let set_awake = |awake| {
            let mut state = self.state.lock();
            self.background_awake.store(awake, Ordering::Relaxed);
            self.publish(&mut state);
        };
        let is = |flag: &AtomicBool| flag.load(Ordering::Relaxed);
        let unneeded = || !is(&self.pending) || is(&self.attended) || is(&self.stopping);
        if !unneeded() {
            set_awake(true);
            let _ = self.wait(Pace::Background, &mut (), unneeded);
            set_awake(false);
        }
    }

    #[inline]
    fn wait(&self, pace: Pace, host: &mut impl Host, mut done: impl FnMut() -> bool) -> Result<(), Error> {
        let on_caller = pace != Pace::Background;
        let mut patience = Patience::new(pace);
        loop {
            let moved = self.turn(on_caller);
            if done() {
                return Ok(());
            } else if moved {
                patience = Patience::new(pace);
                continue;
            }
            match patience.pause() {
                Pause::Spin => std::hint::spin_loop(),
                Pause::Poll => host.poll()?,
                Pause::Yield { polls } => {
                    let has_polled = on_caller && self.has_asked_network.swap(false, Ordering::Relaxed);
                    if polls && !has_polled {
                        host.poll()?;
                    }
                    if !(has_polled && self.host_yields.load(Ordering::Relaxed)) {
                        std::thread::yield_now();
                    }
                }
                Pause::Nap(nap) => {
                    let needs_room = self.state.try_lock().is_none_or(|state| state.executor.needs_room());
                    let announced = self.node.bell().announce(needs_room);
                    let polls = if self.host_yields.load(Ordering::Relaxed) { 2 } else { POLLS_PER_NAP };
                    (0..polls).try_for_each(|_| host.poll())?;
                    let moved = self.turn(on_caller);
                    if done() {
                        return Ok(());
                    } else if moved {
                        patience = Patience::new(pace);
                    } else {
                        let polls =
                            on_caller && self.spanning.load(Ordering::Relaxed) && patience.waited() < NETWORK_WATCH;
                        self.node.bell().sleep(announced, if polls { Patience::SHORTEST_NAP } else { nap });
                    }
                }
            }
        }
    }

    /// One sweep, unless another thread is at it.
    fn turn(&self, on_caller: bool) -> bool {
        let Some(mut state) = self.state.try_lock() else {
            if self.background_awake.load(Ordering::Relaxed) {
                // It shares this core.
                std::thread::yield_now();
            }
            return false;
        };
        let before = state.executor.running.len();
        let mut moved = state.executor.sweep(on_caller);
        if !state.executor.running.is_empty() && state.relieve(&self.node, on_caller) {
            moved |= state.executor.sweep(on_caller);
        }
        if let Some(remote) = &mut state.executor.transport.remote {
            self.has_asked_network.store(std::mem::take(&mut remote.has_asked), Ordering::Relaxed);
        }
        if state.executor.running.len() < before {
            self.publish(&mut state);
            if state.waiters > 1 || self.background_awake.load(Ordering::Relaxed) {
                self.node.bell().ring(Reason::Message);
            }
        }
        moved
    }

    #[inline]
    fn publish(&self, state: &mut State) {
        let Executor { running, entries, .. } = &state.executor;
        let pending = !running.is_empty();
        if self.needs_caller.load(Ordering::Relaxed) && !running.iter().any(|&id| entries[id].needs_caller()) {
            self.needs_caller.store(false, Ordering::Relaxed);
        }
        state.wants_background &= pending;
        self.pending.store(pending, Ordering::Relaxed);
        self.attended.store(state.waiters > 0, Ordering::Relaxed);
        self.spanning.store(state.executor.spanning > 0, Ordering::Relaxed);
        self.summons().set_unattended(pending && state.waiters == 0 && !self.background_awake.load(Ordering::Relaxed));
    }
}

impl State {
    #[inline]
    fn admit(&mut self, group: &Group, call: Notice) -> Identity {
        let (identity, notice) = group.admit(call);
        self.executor.transport.node.post(notice);
        identity
    }

    #[inline]
    fn prepare(&mut self, group: &Group, call: Call) -> Request {
        let large = call.is_large();
        let identity = self.admit(group, mismatch::notice(&call));
        let id = self.executor.prepare(group, call, identity);
        let entry = &self.executor.entries[id];
        Request { id, done: entry.done.clone(), large: large && !entry.needs_caller() }
    }

    /// Now and then, helps what is stalled: makes room, wakes peers that are away, and looks for a mismatch. Says
    /// whether anything was stalled.
    fn relieve(&mut self, node: &Node, on_caller: bool) -> bool {
        let now = Instant::now();
        if now < self.next_relief {
            return false;
        }
        let mut audits = if now >= self.next_audit { MOST_AUDITED } else { 0 };
        let mut any_stalled = false;
        self.executor.relieve(|entry, links| {
            any_stalled = true;
            let near =
                entry.operation.open_lanes().iter().filter(|lane| !lane.finished && remote_rank(lane.peer).is_none());
            near.for_each(|lane| node.summons(lane.peer).call_if_unattended());
            if audits > 0 {
                audits -= 1;
                audit(entry, links, node, on_caller);
            }
        });
        self.next_relief = now + RELIEF_INTERVAL;
        if !any_stalled || audits < MOST_AUDITED && now >= self.next_audit {
            self.next_audit = now + AUDIT_INTERVAL;
        }
        any_stalled
    }
}

/// Fails a stalled operation if the ranks' calls differ. Its peers on other nodes are told of it, to do the same.
fn audit(entry: &mut Entry, links: &mut Links, node: &Node, on_caller: bool) {
    if on_caller && entry.origin().spans_nodes && !std::mem::replace(&mut entry.announced, true) {
        let far = entry.operation.open_lanes().iter().filter_map(|lane| remote_rank(lane.peer));
        links.announce(entry.origin().notice, far);
    }
    let Origin { members, group, identity, .. } = entry.origin();
    if let Some(peer) = (Inquiry { node, members, heard: links.heard(), group: *group, key: identity.key }).suspect() {
        entry.operation.fault = Some(Fault::Disagreement { peer });
    }
}
