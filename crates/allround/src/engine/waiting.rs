//! Which thread advances the executor, and how it waits when nothing moves.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use allround_shm::{Node, Pace, Patience, Pause, Reason, Summons};

use super::executor::Executor;
use super::links::{Links, remote_rank};
use super::lock::{Guard, Lock};
use super::remote::USUAL_MESSAGE;
use super::{Error, Host, Hosting};

/// MPICH takes one packet in each poll, and its queue holds so many. Open MPI, which can yield, takes many at once.
const POLLS_PER_NAP: u32 = 64;

/// An operation that has not moved for this long is stalled.
const RELIEF_INTERVAL: Duration = Duration::from_micros(25);

/// How often stalled operations compare the ranks' calls, and how many of them do.
const AUDIT_INTERVAL: Duration = Duration::from_millis(250);
const MOST_AUDITED: usize = 8;

/// No bell rings for a packet from another node, so for this long a wait for one takes only the shortest naps.
const NETWORK_WATCH: Duration = Duration::from_secs(1);

/// How long a small message is held up before its receiver's background thread is woken to make room. A receiver that
/// is merely slower should not pay for that.
const SUMMONS_AFTER: Duration = Duration::from_millis(5);

/// A knock is forgotten once no message has come for this long.
const KNOCK_LASTS: Duration = Duration::from_micros(50);

pub(super) struct Shared {
    pub node: Node,
    hosting: Hosting,
    pub state: Lock<State>,
    /// Copies of facts in `state`, for reading without the lock.
    pub pending: AtomicBool,
    attended: AtomicBool,
    spanning: AtomicBool,
    /// Whether the last sweep asked the network, which lets the host advance as a poll would.
    has_asked_network: AtomicBool,
    background_awake: AtomicBool,
    pub stopping: AtomicBool,
}

pub(super) struct State {
    pub executor: Executor<Links>,
    /// The program's threads that are waiting, and so advancing everything.
    waiters: u32,
    /// Whether what is running deserves the background thread whenever nobody waits.
    pub wants_background: bool,
    next_relief: Instant,
    next_audit: Instant,
    /// When to wake the receivers of small messages, if those stay held up.
    next_summons: Option<Instant>,
    /// Since when a knock has brought no message.
    quiet_since: Option<Instant>,
}

impl Shared {
    pub fn new(node: Node, hosting: Hosting, executor: Executor<Links>) -> Self {
        let ((waiters, wants_background, next_summons, quiet_since), now) = (Default::default(), Instant::now());
        let state =
            State { executor, waiters, wants_background, next_relief: now, next_audit: now, next_summons, quiet_since };
        let (pending, attended, spanning, has_asked_network, background_awake, stopping) = Default::default();
        let state = Lock::new(state);
        Self { node, hosting, state, pending, attended, spanning, has_asked_network, background_awake, stopping }
    }

    #[inline]
    pub fn summons(&self) -> &Summons {
        self.node.summons(self.node.index())
    }

    /// Waits on one of the program's threads.
    pub fn attend(
        &self,
        mut state: Guard<State>,
        host: &mut impl Host,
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
        self.wait(self.node.pace(), host, done)
    }

    /// Hands what is running to the background thread, if it deserves that.
    #[inline]
    pub fn leave(&self, mut state: Guard<State>) {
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
        let unneeded =
            || !(is(&self.pending) || self.summons().is_knocked()) || is(&self.attended) || is(&self.stopping);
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
                    if !(has_polled && self.hosting.yields) {
                        std::thread::yield_now();
                    }
                }
                Pause::Nap(_) if on_caller && (self.hosting.needs_polls)() => {
                    host.poll()?;
                    std::thread::yield_now();
                }
                Pause::Nap(nap) => {
                    let needs_room = self.state.try_lock().is_none_or(|state| state.executor.needs_room());
                    let announced = self.node.bell().announce(needs_room);
                    let polls = if self.hosting.yields { 2 } else { POLLS_PER_NAP };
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
    pub fn turn(&self, on_caller: bool) -> bool {
        let Some(mut state) = self.state.try_lock() else {
            if self.background_awake.load(Ordering::Relaxed) {
                // It shares this core.
                std::thread::yield_now();
            }
            return false;
        };
        let before = state.executor.running.len();
        let mut moved = state.executor.sweep(on_caller);
        if !state.executor.running.is_empty() && state.relieve(self, on_caller) {
            moved |= state.executor.sweep(on_caller);
        }
        if !moved && self.summons().is_knocked() {
            moved = state.answer_knock(self);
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
        if on_caller && let Some((id, mut job, mode)) = state.executor.take_job() {
            drop(state);
            job.run(mode);
            let mut state = self.state.lock();
            let unwanted = state.executor.return_job(id, job);
            drop(state);
            drop(unwanted);
            return true;
        }
        moved
    }

    #[inline]
    pub fn publish(&self, state: &mut State) {
        let pending = !state.executor.running.is_empty();
        state.wants_background &= pending;
        self.pending.store(pending, Ordering::Relaxed);
        self.attended.store(state.waiters > 0, Ordering::Relaxed);
        self.spanning.store(state.executor.spanning > 0, Ordering::Relaxed);
        self.summons().set_unattended(pending && state.waiters == 0 && !self.background_awake.load(Ordering::Relaxed));
    }
}

impl State {
    /// Now and then, helps what is stalled: makes room, wakes peers that are away, and looks for a mismatch. Says
    /// whether anything was stalled.
    fn relieve(&mut self, shared: &Shared, on_caller: bool) -> bool {
        let (node, now) = (&shared.node, Instant::now());
        if now < self.next_relief {
            return false;
        }
        self.next_relief = now + RELIEF_INTERVAL;
        self.executor.relieve();
        let Executor { stalled, entries, transport, .. } = &mut self.executor;
        let summons = self.next_summons.take_if(|due| now >= *due).is_some();
        let mut is_held_up = false;
        for operation in stalled.iter().map(|&id| &entries[id].operation) {
            let near = operation.open_lanes().iter().filter(|lane| !lane.finished && remote_rank(lane.peer).is_none());
            near.for_each(|lane| node.summons(lane.peer).call_if_unattended());
            operation
                .held_up_by(USUAL_MESSAGE)
                .filter_map(remote_rank)
                .for_each(|rank| transport.remote().excuse(rank));
            for peer in operation.held_up_by(shared.hosting.eager_bytes).filter(|&peer| remote_rank(peer).is_none()) {
                is_held_up = true;
                node.knock(peer);
                if summons {
                    node.summons(peer).call();
                }
            }
        }
        self.next_summons = is_held_up.then(|| self.next_summons.unwrap_or(now + SUMMONS_AFTER));
        let stalled = self.executor.stalled.len();
        if stalled == 0 || now >= self.next_audit {
            self.next_audit = now + AUDIT_INTERVAL;
            // A blocking call is the last to have started.
            for position in (0..stalled).filter(|position| *position < MOST_AUDITED || position + 1 == stalled) {
                self.executor.audit(self.executor.stalled[position], node, on_caller);
            }
        }
        stalled > 0
    }

    /// Makes room for the peers on this node, one of which has knocked. Says whether any message had come.
    #[cold]
    fn answer_knock(&mut self, shared: &Shared) -> bool {
        let (node, now) = (&shared.node, Instant::now());
        if self.waiters > 0 || (shared.hosting.is_occupied)() {
            self.executor.backlog.give_way(now);
        }
        let any = self.executor.drain((0..node.ranks().len() as u32).filter(|&peer| peer != node.index()));
        self.quiet_since = self.quiet_since.or(Some(now)).filter(|_| !any);
        if self.quiet_since.take_if(|since| now - *since > KNOCK_LASTS).is_some() {
            shared.summons().forget_knock();
        }
        any
    }
}
