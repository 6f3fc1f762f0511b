//! Which thread advances the executor, and how it waits when nothing moves.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use allround_shm::{Backoff, Endpoint, Node, Offer, Pace, Pause, Reason, Wakeup};

use super::audit::audit;
use super::lock::{Guard, Lock};
use crate::engine::call::{Caller, Error, HostLibrary};
use crate::engine::schedule::Executor;
use crate::engine::transport::{USUAL_PACKET, remote_rank};

/// MPICH takes one packet in each poll, and its queue holds so many. Open MPI, which can yield, takes many at once.
const POLLS_PER_NAP: u32 = 64;

/// A call that has not moved for this long is stalled.
const RELIEF_INTERVAL: Duration = Duration::from_micros(25);
/// Relief looks at every call of the dataflow executor, and should take only a small part of the time.
const RELIEF_PER_CALL: Duration = Duration::from_nanos(200);

/// While something moves, only one turn in so many looks for calls that do not.
const MOVING_TURNS_PER_LOOK: u32 = 16;
/// The same while the program's own calls give turns in quick succession, each of which a look at the clock would hold up.
const HURRIED_TURNS_PER_LOOK: u32 = 8;

/// How often stalled calls compare the ranks' calls, and how many of them do.
const AUDIT_INTERVAL: Duration = Duration::from_millis(250);
const MOST_AUDITED: usize = 8;

/// No doorbell rings for a packet from another node, so for this long a wait for one takes only the shortest naps.
const NETWORK_WATCH: Duration = Duration::from_secs(1);

/// How long a small message is held up before its receiver's background thread is woken to make room. A receiver that
/// is merely slower should not pay for that.
const WAKEUP_AFTER: Duration = Duration::from_millis(5);

/// A knock is forgotten once no message has come for this long.
const KNOCK_LASTS: Duration = Duration::from_micros(50);

pub(crate) struct Shared {
    pub node: Node,
    host: HostLibrary,
    pub state: Lock<State>,
    /// Copies of facts in `state`, for reading without the lock.
    pub pending: AtomicBool,
    pub completions: AtomicU64,
    attended: AtomicBool,
    spanning: AtomicBool,
    /// Whether the last sweep asked the network, which lets the host advance as a poll would.
    has_asked_network: AtomicBool,
    background_awake: AtomicBool,
    pub stopping: AtomicBool,
}

pub(crate) struct State {
    pub executor: Executor<Endpoint>,
    /// The program's threads that are waiting, and so advancing everything.
    waiters: u32,
    /// Whether what is running deserves the background thread whenever nobody waits.
    pub wants_background: bool,
    /// Since the last look for stalled calls, and whether that came before a relief was due.
    unlooked_turns: u32,
    has_looked_early: bool,
    next_relief: Instant,
    next_audit: Instant,
    /// When to wake the receivers of small messages, if those stay held up.
    next_wakeup: Option<Instant>,
    /// Since when a knock has brought no message.
    quiet_since: Option<Instant>,
}

impl Shared {
    pub fn new(node: Node, host: HostLibrary, executor: Executor<Endpoint>) -> Self {
        let ((waiters, wants_background, unlooked_turns, has_looked_early, next_wakeup, quiet_since), now) =
            (Default::default(), Instant::now());
        let state = State {
            executor,
            waiters,
            wants_background,
            unlooked_turns,
            has_looked_early,
            next_relief: now,
            next_audit: now,
            next_wakeup,
            quiet_since,
        };
        let (pending, completions, attended, spanning, has_asked_network, background_awake, stopping) =
            Default::default();
        let state = Lock::new(state);
        Self {
            node,
            host,
            state,
            pending,
            completions,
            attended,
            spanning,
            has_asked_network,
            background_awake,
            stopping,
        }
    }

    #[inline]
    pub fn wakeup(&self) -> &Wakeup {
        self.node.wakeup(self.node.index())
    }

    /// Waits on one of the program's threads.
    pub fn attend(
        &self,
        mut state: Guard<State>,
        caller: &mut impl Caller,
        done: impl FnMut() -> bool,
    ) -> Result<(), Error> {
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
        self.wait(self.node.pace(), caller, done)
    }

    /// Hands what is running to the background thread, if it deserves that.
    #[inline]
    pub fn leave(&self, mut state: Guard<State>) {
        self.publish(&mut state);
        let wakes = state.wants_background && state.waiters == 0;
        drop(state);
        if wakes {
            self.wakeup().call();
        }
    }

    pub fn work_in_background(&self) {
        let set_awake = |awake| {
            let mut state = self.state.lock();
            self.background_awake.store(awake, Ordering::Relaxed);
            self.publish(&mut state);
        };
        let is = |flag: &AtomicBool| flag.load(Ordering::Relaxed);
        let unneeded =
            || !(is(&self.pending) || self.wakeup().is_knocked()) || is(&self.attended) || is(&self.stopping);
        if !unneeded() {
            set_awake(true);
            let _ = self.wait(Pace::Background, &mut (), unneeded);
            set_awake(false);
        }
    }

    #[inline]
    fn wait(&self, pace: Pace, caller: &mut impl Caller, mut done: impl FnMut() -> bool) -> Result<(), Error> {
        let on_caller = pace != Pace::Background;
        let mut backoff = Backoff::new(pace);
        loop {
            let moved = self.turn(on_caller);
            if done() {
                return Ok(());
            } else if moved {
                backoff = Backoff::new(pace);
                continue;
            }
            let mut nap = None;
            match backoff.pause() {
                Pause::Spin => std::hint::spin_loop(),
                Pause::Poll => caller.poll()?,
                Pause::Yield { .. } if !on_caller => std::thread::yield_now(),
                Pause::Yield { polls } => nap = self.give_way(polls, caller)?,
                Pause::Nap(_)
                    if on_caller && (self.host.spins && pace == Pace::Dedicated || (self.host.needs_polls)()) =>
                {
                    nap = self.give_way(true, caller)?
                }
                Pause::Nap(length) => nap = Some(length),
            }
            let Some(nap) = nap else { continue };
            let needs_room = self.state.try_lock().is_none_or(|mut state| {
                state.executor.widen_sweep();
                state.executor.needs_room()
            });
            let announced = self.node.doorbell().announce(needs_room);
            let polls = if self.host.yields { 2 } else { POLLS_PER_NAP };
            (0..polls).try_for_each(|_| caller.poll())?;
            let moved = self.turn(on_caller);
            if done() {
                return Ok(());
            } else if moved {
                backoff = Backoff::new(pace);
            } else {
                let polls = on_caller && self.spanning.load(Ordering::Relaxed) && backoff.waited() < NETWORK_WATCH;
                self.node.doorbell().sleep(announced, if polls { Backoff::SHORTEST_NAP } else { nap });
            }
        }
    }

    /// Offers a program's thread's core, after polling the host if that is due. Gives a nap where one serves better.
    fn give_way(&self, polls: bool, caller: &mut impl Caller) -> Result<Option<Duration>, Error> {
        let has_polled = self.has_asked_network.swap(false, Ordering::Relaxed);
        if polls && !has_polled {
            caller.poll()?;
        }
        let should_sleep = match if has_polled && self.host.yields { Offer::Made } else { self.node.offer_core() } {
            Offer::Made => false,
            Offer::Withheld => !self.host.spins,
            Offer::Contested => true,
        };
        Ok((should_sleep && !(self.host.needs_polls)()).then_some(Backoff::SHORTEST_NAP))
    }

    /// One sweep, unless another thread is at it.
    pub fn turn(&self, on_caller: bool) -> bool {
        let Some(mut state) = self.state.try_lock() else {
            if self.background_awake.load(Ordering::Relaxed) {
                // It shares this core.
                std::thread::yield_now();
            }
            return false;
        };
        let mut moved = state.executor.sweep(on_caller);
        let is_hurried = on_caller && state.waiters == 0 && state.has_looked_early;
        let turns_per_look = if moved {
            MOVING_TURNS_PER_LOOK
        } else if is_hurried {
            HURRIED_TURNS_PER_LOOK
        } else {
            1
        };
        state.unlooked_turns = Some(state.unlooked_turns + 1).filter(|turns| *turns < turns_per_look).unwrap_or(0);
        if state.unlooked_turns == 0 && state.executor.has_pending() && state.relieve(self, on_caller) {
            moved |= state.executor.sweep(on_caller);
        }
        if !moved && self.wakeup().is_knocked() {
            moved = state.answer_knock(self);
        }
        if let Some(network) = &mut state.executor.port.links.network {
            self.has_asked_network.store(std::mem::take(&mut network.has_asked), Ordering::Relaxed);
        }
        moved |= state.executor.completions != self.completions.load(Ordering::Relaxed);
        self.note_progress(&mut state);
        while on_caller && let Some((id, mut job, op, mode)) = state.executor.take_job() {
            drop(state);
            let result = (mode.adopt(), job.run(&*op)).1;
            drop(op);
            state = self.state.lock();
            state.executor.return_job(id, job, result);
            moved = true;
        }
        moved
    }

    /// Publishes that calls have ended, if any has, and wakes the threads that may be waiting for them.
    #[inline]
    pub fn note_progress(&self, state: &mut State) {
        if state.executor.completions != self.completions.load(Ordering::Relaxed) {
            self.publish(state);
            self.node.doorbell().ring(Reason::Message);
        }
    }

    #[inline]
    pub fn publish(&self, state: &mut State) {
        let pending = state.executor.has_pending();
        self.completions.store(state.executor.completions, Ordering::Release);
        state.wants_background &= pending;
        self.pending.store(pending, Ordering::Relaxed);
        self.attended.store(state.waiters > 0, Ordering::Relaxed);
        self.spanning.store(state.executor.spanning > 0, Ordering::Relaxed);
        self.wakeup().set_unattended(pending && state.waiters == 0 && !self.background_awake.load(Ordering::Relaxed));
    }
}

impl State {
    /// Now and then, helps what is stalled: makes room, wakes peers that are away, and looks for a mismatch. Says
    /// whether anything was stalled.
    fn relieve(&mut self, shared: &Shared, on_caller: bool) -> bool {
        let (node, now) = (&shared.node, Instant::now());
        self.has_looked_early = now < self.next_relief;
        if self.has_looked_early {
            return false;
        }
        self.next_relief = now + RELIEF_INTERVAL + RELIEF_PER_CALL * self.executor.dataflow.len() as u32;
        self.executor.relieve();
        let Executor { stalls, port, .. } = &mut self.executor;
        let wakes = self.next_wakeup.take_if(|due| now >= *due).is_some();
        let mut is_held_up = false;
        for &(peer, held_up) in &stalls.peers {
            if let Some(rank) = remote_rank(peer) {
                held_up.filter(|&bytes| bytes <= USUAL_PACKET).inspect(|_| port.links.network().excuse(rank));
                continue;
            }
            node.wakeup(peer).call_if_unattended();
            if held_up.is_some_and(|bytes| bytes <= shared.host.eager_bytes) {
                is_held_up = true;
                node.knock(peer);
                wakes.then(|| node.wakeup(peer).call());
            }
        }
        self.next_wakeup = is_held_up.then(|| self.next_wakeup.unwrap_or(now + WAKEUP_AFTER));
        let stalled = stalls.entries.len();
        if stalled == 0 || now >= self.next_audit {
            self.next_audit = now + AUDIT_INTERVAL;
            for position in 0..stalled {
                let id = self.executor.stalls.entries[position];
                if position < MOST_AUDITED || self.executor.entries[id].blocks_caller {
                    audit(&mut self.executor, id, node, on_caller);
                }
            }
        }
        !self.executor.stalls.peers.is_empty() || stalled > 0
    }

    /// Makes room for the peers on this node, one of which has knocked. Says whether any message had come.
    #[cold]
    fn answer_knock(&mut self, shared: &Shared) -> bool {
        let (node, now) = (&shared.node, Instant::now());
        if self.waiters > 0 || (shared.host.is_occupied)() {
            self.executor.matching.backlog.give_way(now);
        }
        let any = self.executor.drain((0..node.ranks().len() as u32).filter(|&peer| peer != node.index()));
        self.quiet_since = self.quiet_since.or(Some(now)).filter(|_| !any);
        if self.quiet_since.take_if(|since| now - *since > KNOCK_LASTS).is_some() {
            shared.wakeup().forget_knock();
        }
        any
    }
}
