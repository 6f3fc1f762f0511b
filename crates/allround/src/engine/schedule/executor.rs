//! All of a rank's calls over one transport. It has no thread or lock: it moves when it is called.
//!
//! Whoever starts a call keeps its buffers valid until it is done or released. That makes advancing it safe.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Relaxed, Release};

use allround_guest::thread_pointer;
use allround_plan::Rules;
use allround_reduce::FloatMode;
use allround_shm::Notice;

use super::compiled::MOST_SCRATCH;
use super::dataflow::Operation;
use super::entry::{Entry, Phase, Run};
use super::fast_path::{FastPath, Stop, Workspace};
use super::group::{Admission, Group};
use super::intake::Stalls;
use super::jobs::Jobs;
use super::parked::{Awaited, Parked};
use super::plans::Plans;
use super::prepared::{Prepared, PreparedRef};
use super::sweep::Sweeps;
use crate::engine::call::{Call, Caller, Counts, Fault, Form, Outcome, Shifts};
use crate::engine::message::{Copier, Label, Matching, Port, Tags};
use crate::engine::transport::{Links, Local};

/// Prepared calls, operations and jobs that have ended keep their memory for the next, up to these limits.
pub(super) const MOST_SPARE: usize = 32;
const LARGEST_SPARE: usize = 16 << 20;

/// How many messages of other calls a start takes out of its own way.
const MOST_IN_THE_WAY: usize = 64;

/// How far a start has come.
pub(crate) enum Status {
    Done,
    /// This entry runs it.
    Pending(usize),
    /// It can [go on](Executor::go_on) from this instruction once the workspace's job has run and been stored.
    Reducing(usize),
}

/// A start that has not ended at once.
pub(crate) struct Paused(Stop);

pub(crate) struct Executor<L> {
    pub port: Port<L>,
    pub matching: Matching,
    pub workspace: Workspace,
    plans: Plans,
    /// Those of the call that is being started.
    edge_keys: Vec<u64>,
    /// Its scratch memory, which it copies if it gets an entry.
    scratch: Box<[MaybeUninit<u8>]>,
    pub entries: Vec<Entry>,
    free: Vec<usize>,
    spare_calls: Vec<PreparedRef>,
    #[allow(clippy::vec_box)]
    spare_operations: Vec<Box<Operation>>,
    /// A running entry is in one of these three, or waits for a job.
    pub parked: Parked,
    pub dataflow: Vec<usize>,
    pub(super) tags: Tags,
    pub(super) sweeps: Sweeps,
    /// The entries that may hold messages in the channels.
    pub(super) holders: Vec<usize>,
    pub(super) jobs: Jobs,
    /// A call with large messages stays parked only until the next sweep, since its peers may need it to take them in any
    /// order. That is long enough for a wait that follows its start.
    parked_large: Option<usize>,
    /// How many entries span nodes, and how many have ended.
    pub spanning: usize,
    pub completions: u64,
    pub(super) messages_sent: u64,
    pub stalls: Stalls,
}

impl<L: Local> Executor<L> {
    pub fn new(node: L, rules: Rules, copier: Copier) -> Self {
        let (matching, workspace, edge_keys, entries, free, spare_calls, spare_operations) = Default::default();
        let (parked, dataflow, tags, sweeps, spanning, jobs, completions, messages_sent, stalls) = Default::default();
        let port = Port { links: Links::new(node), copier, counts: Counts::default(), shortages: Default::default() };
        Self {
            port,
            matching,
            workspace,
            plans: Plans::new(rules),
            edge_keys,
            scratch: Box::new_uninit_slice(MOST_SCRATCH),
            entries,
            free,
            spare_calls,
            spare_operations,
            parked,
            dataflow,
            tags,
            sweeps,
            holders: Vec::new(),
            parked_large: None,
            spanning,
            jobs,
            completions,
            messages_sent,
            stalls,
        }
    }

    /// How many entries a sweep can advance without a new tagged message.
    #[inline]
    pub fn running(&self) -> usize {
        self.parked.count + self.jobs.on_fast_path + self.dataflow.len()
    }

    #[inline]
    pub fn has_pending(&self) -> bool {
        self.running() + self.tags.waiting() > 0
    }

    pub fn prepare(&mut self, group: &Group, call: Call, form: Form) -> PreparedRef {
        let method = self.plans.get(group, &call);
        let mut shared = self.spare_calls.pop().unwrap_or_else(|| PreparedRef::new(Prepared::blank(method.0, group)));
        let prepared = PreparedRef::get_mut(&mut shared).expect("a spare call has no other owner");
        prepared.set(group, (call, form), method, &self.port);
        if form == Form::Persistent {
            prepared.reservation = Some((self.admit(group, prepared), 0.into()));
        }
        self.port.counts.prepared += 1;
        shared
    }

    /// Keeps a prepared call's memory, if nobody else has it. What is returned may hold a user op, and so is to be
    /// dropped outside any lock.
    #[inline]
    pub fn recycle(&mut self, mut prepared: PreparedRef) -> Result<Call, PreparedRef> {
        let is_wanted = self.spare_calls.len() < MOST_SPARE;
        let Some(own) = PreparedRef::get_mut(&mut prepared).filter(|_| is_wanted) else { return Err(prepared) };
        let call = std::mem::replace(&mut own.call, Call::EMPTY);
        self.spare_calls.push(prepared);
        Ok(call)
    }

    #[inline(always)]
    fn admit(&mut self, group: &Group, prepared: &Prepared) -> Admission {
        let admission = group.admit(prepared.notice, prepared.digest);
        self.port.links.node.post(admission.notice, prepared.is_numbered());
        admission
    }

    /// Starts a call on the fast path, which looks so many times for what it lacks. One that has not ended there must
    /// be [settled](Self::settle) at once.
    ///
    /// # Safety
    /// The shifted buffers are valid until the call is done.
    #[inline(always)]
    pub unsafe fn start(
        &mut self,
        group: &Group,
        (prepared, shifts): (&Prepared, Shifts),
        looks: u32,
        caller: &mut impl Caller,
    ) -> Result<(), (Run, Paused)> {
        let label = match &prepared.reservation {
            None => self.admit(group, prepared).label,
            Some((first, starts)) => {
                // A request is started by one thread at a time.
                starts.store(starts.load(Relaxed) + 1, Relaxed);
                first.restarted(starts.load(Relaxed))
            }
        };
        if !prepared.is_numbered() {
            prepared.edges.count(group, &mut self.edge_keys);
        }
        // SAFETY: the buffers are valid, and the call is just starting. The fast path goes on from what has been sent.
        let stop = unsafe {
            let next = prepared.send_inline(&mut self.port.links.node, shifts, (label, &self.edge_keys));
            self.port.counts.started += 1;
            self.run_fast((prepared, shifts, label), next, looks, caller)
        };
        if stop == Stop::Finished {
            return Ok(());
        }
        let own = Notice { key: label.key, ..prepared.notice };
        let notice = prepared.reservation.as_ref().map_or(own, |(first, _)| first.notice);
        Err((Run::new(group, shifts, Admission { label, notice }), Paused(stop)))
    }

    /// Runs a call that is starting, from this instruction on.
    ///
    /// # Safety
    /// Its shifted buffers are valid, and only the fast path has run it.
    #[inline(always)]
    unsafe fn run_fast(
        &mut self,
        (prepared, shifts, label): (&Prepared, Shifts, Label),
        next: usize,
        looks: u32,
        caller: &mut impl Caller,
    ) -> Stop {
        let Self { port, matching, workspace, edge_keys, scratch, .. } = self;
        let bases = bases(shifts, scratch);
        let mut path = FastPath { matching, workspace, prepared, bases, label, edge_keys, looks, may_reduce: true };
        // SAFETY: that is the fast path's contract.
        unsafe { path.run(port, next, caller) }
    }

    /// Takes up a start after its user op, which has ended so.
    ///
    /// # Safety
    /// As for [`Self::start`].
    pub unsafe fn go_on(
        &mut self,
        prepared: &PreparedRef,
        run: &Run,
        next: Result<usize, Fault>,
        looks: u32,
    ) -> Status {
        let next = match next {
            Ok(next) => next,
            Err(fault) => return self.fail_at_start(prepared, *run, fault),
        };
        // SAFETY: the buffers are still valid, and only the fast path has run the call.
        unsafe {
            let stop = self.run_fast((prepared, run.shifts, run.admission.label), next, looks, &mut ());
            self.settle(prepared, run, &Paused(stop), looks)
        }
    }

    /// # Safety
    /// As for [`Self::start`], which has paused this run.
    #[inline(always)]
    pub unsafe fn settle(&mut self, prepared: &PreparedRef, run: &Run, Paused(stop): &Paused, looks: u32) -> Status {
        match *stop {
            Stop::Finished => Status::Done,
            Stop::Reducing(next) => Status::Reducing(next),
            // SAFETY: the same contract.
            Stop::Waiting(..) | Stop::Blocked(_) => unsafe { self.settle_held_up(prepared, *run, *stop, looks) },
        }
    }

    /// # Safety
    /// As for [`Self::settle`].
    #[inline(never)]
    unsafe fn settle_held_up(&mut self, prepared: &PreparedRef, run: Run, mut stop: Stop, looks: u32) -> Status {
        for _ in 0..MOST_IN_THE_WAY {
            let Stop::Waiting(next, Awaited::Message(peer)) = stop else { break };
            match self.pull(peer, Some(run)) {
                Ok(true) => {
                    // SAFETY: the buffers are still valid, and only the fast path has run the call.
                    stop = unsafe { self.run_fast((prepared, run.shifts, run.admission.label), next, looks, &mut ()) }
                }
                Ok(false) => break,
                Err(fault) => return self.fail_at_start(prepared, run, fault),
            }
        }
        let (next, awaited) = match stop {
            Stop::Finished => return Status::Done,
            Stop::Reducing(next) => return Status::Reducing(next),
            Stop::Waiting(next, awaited) => (next, prepared.compiled.is_whole.then_some(awaited)),
            Stop::Blocked(next) => (next, None),
        };
        let id = self.enter_call(prepared, run);
        let (scratch, bytes) = (&mut self.entries[id].scratch, prepared.compiled.scratch_bytes);
        if scratch.try_reserve_exact(bytes).is_err() {
            self.conclude(id, Some(Fault::OutOfMemory { bytes }));
            return Status::Pending(id);
        }
        scratch.extend_from_slice(&self.scratch[..bytes]);
        match awaited {
            Some(awaited) => self.park(id, next, awaited),
            None => self.leave_fast_path(id, next),
        }
        if awaited.is_some() && !prepared.compiled.is_small {
            self.unpark_large();
            self.parked_large = Some(id);
        }
        Status::Pending(id)
    }

    /// Hands the large call that is parked, if there is one, to the dataflow executor.
    #[inline]
    pub(super) fn unpark_large(&mut self) {
        if let Some(id) = self.parked_large.take()
            && let Phase::Parked(next, _) = self.entries[id].phase
        {
            self.leave_fast_path(id, next);
        }
    }

    #[cold]
    fn fail_at_start(&mut self, prepared: &PreparedRef, run: Run, fault: Fault) -> Status {
        let id = self.enter_call(prepared, run);
        self.conclude(id, Some(fault));
        Status::Pending(id)
    }

    #[inline]
    pub(super) fn enter(&mut self) -> usize {
        let id = self.free.pop().unwrap_or_else(|| {
            self.entries.push(Entry::new());
            self.entries.len() - 1
        });
        let entry = &mut self.entries[id];
        entry.keys.clear();
        entry.scratch.clear();
        entry.done.store(false, Relaxed);
        entry.result = Ok(Outcome::default());
        entry.is_announced = false;
        entry.has_moved = true;
        entry.is_fed = false;
        entry.suspicion = None;
        entry.owner = None;
        entry.blocks_caller = false;
        entry.mode = None;
        id
    }

    fn enter_call(&mut self, prepared: &PreparedRef, run: Run) -> usize {
        let id = self.enter();
        let entry = &mut self.entries[id];
        entry.call = Some((prepared.clone(), run));
        entry.owner = (prepared.form == Form::Blocking).then(thread_pointer);
        entry.mode = prepared.purpose.is_operand.then(FloatMode::current);
        match prepared.is_numbered() {
            true => entry.keys.push(run.admission.label.key),
            false => entry.keys.extend(&self.edge_keys),
        }
        entry.keys.iter().for_each(|&key| self.matching.open(key, id));
        self.spanning += usize::from(prepared.spans_nodes);
        id
    }

    #[inline]
    fn park(&mut self, id: usize, next: usize, awaited: Awaited) {
        match &mut self.entries[id].phase {
            Phase::Parked(at, before) if *before == awaited => *at = next,
            _ => {
                self.enter_phase(id, Phase::Parked(next, awaited));
                self.parked.add(id, awaited);
            }
        }
    }

    /// Takes an entry off the fast path's books, and gives the phase that it had.
    #[inline]
    pub(super) fn enter_phase(&mut self, id: usize, phase: Phase) -> Phase {
        let before = std::mem::replace(&mut self.entries[id].phase, phase);
        match before {
            Phase::Parked(_, awaited) => self.parked.remove(id, awaited),
            Phase::Reducing { .. } => self.jobs.on_fast_path -= 1,
            _ => {}
        }
        before
    }

    /// Lets a parked call go on, and says whether anything has become of it.
    #[inline]
    pub fn resume(&mut self, id: usize, looks: u32) -> bool {
        let Phase::Parked(next, _) = self.entries[id].phase else { return false };
        self.go_on_from(id, next, looks)
    }

    /// The same for any call that has stopped on the fast path before this instruction.
    #[inline(never)]
    pub(super) fn go_on_from(&mut self, id: usize, next: usize, looks: u32) -> bool {
        let Self { port, matching, workspace, entries, .. } = self;
        let Entry { call: Some((prepared, run)), phase, keys, scratch, mode, .. } = &mut entries[id] else {
            return false;
        };
        let (bases, label, _mode) = (bases(run.shifts, scratch), run.admission.label, mode.map(FloatMode::adopt));
        // A job has copies of its operands, and thousands may be due.
        let may_reduce = prepared.compiled.is_small;
        let mut path = FastPath { matching, workspace, prepared, bases, label, edge_keys: keys, looks, may_reduce };
        // SAFETY: the call is running, and has never left the fast path.
        match unsafe { path.run(port, next, &mut ()) } {
            stop if matches!(*phase, Phase::Parked(at, awaited) if stop == Stop::Waiting(at, awaited)) => return false,
            Stop::Waiting(next, awaited) => self.park(id, next, awaited),
            Stop::Finished => self.conclude(id, None),
            Stop::Reducing(next) => self.await_job(id, next),
            Stop::Blocked(next) => self.leave_fast_path(id, next),
        }
        self.entries[id].suspicion = None;
        true
    }

    /// Hands what is left of a call, from this instruction on, to the dataflow executor.
    #[inline(never)]
    pub(super) fn leave_fast_path(&mut self, id: usize, next: usize) {
        self.port.counts.dataflow += 1;
        self.bind(id, |operation, entry| operation.bind(entry, next));
    }

    /// Gives an entry the operation that `set_up` makes, and that its unexpected messages.
    pub(super) fn bind(&mut self, id: usize, set_up: impl FnOnce(&mut Operation, &Entry)) {
        let (entry, mut operation) = (&mut self.entries[id], self.spare_operations.pop().unwrap_or_default());
        set_up(&mut operation, entry);
        for message in entry.keys.iter().flat_map(|&key| self.matching.take(key)) {
            let stream = operation.accept(message.peer, &message.envelope, &message.bytes, &mut self.port);
            operation.fault = stream.and_then(|stream| stream.stash(&message.bytes).err()).or(operation.fault);
        }
        operation.count_stashes(false, &mut self.matching.backlog, &mut self.port.links);
        entry.has_moved = true;
        self.enter_phase(id, Phase::Dataflow(operation));
        self.dataflow.push(id);
    }

    /// Ends a running entry, which the caller takes off the dataflow list.
    #[inline]
    pub(super) fn conclude(&mut self, id: usize, fault: Option<Fault>) {
        let (mut fault, mut short) = (fault, None);
        match self.enter_phase(id, Phase::Idle) {
            Phase::Idle | Phase::Parked(..) | Phase::Reducing { .. } => {}
            Phase::Unmatched(_) => self.tags.cancel(id),
            Phase::Dataflow(mut operation) => {
                fault = fault.or(operation.fault);
                short = operation.short;
                operation.fault = fault;
                operation.count_stashes(true, &mut self.matching.backlog, &mut self.port.links);
                // SAFETY: the buffers are valid until the store below, or else the fault keeps them from being used.
                unsafe { operation.conclude(&mut self.port) };
                if operation.footprint() <= LARGEST_SPARE && self.spare_operations.len() < MOST_SPARE {
                    self.spare_operations.push(operation);
                }
            }
        }
        let entry = &mut self.entries[id];
        entry.result = fault.map_or(entry.result.map(|outcome| Outcome { short, ..outcome }), Err);
        entry.keys.iter().for_each(|&key| self.matching.close(key));
        self.spanning -= usize::from(entry.spans_nodes());
        self.completions += 1;
        // Pairs with the load in `Engine::is_done`: the output is written.
        entry.done.store(true, Release);
    }

    /// Ends a running entry with a fault. Its buffers are never used again.
    #[cold]
    pub fn fail(&mut self, id: usize, fault: Fault) {
        self.unlist(id);
        self.conclude(id, Some(fault));
    }

    /// Gives up on every call that spans nodes.
    pub fn abandon_spanning(&mut self) {
        while let Some(&id) = self.dataflow.iter().find(|&&id| self.entries[id].spans_nodes()) {
            self.fail(id, Fault::Abandoned);
        }
    }

    /// Frees an entry, giving up on it if it still runs, and gives its result and its call.
    #[inline]
    pub fn release(&mut self, id: usize) -> (Result<Outcome, Fault>, Option<(PreparedRef, Run)>) {
        if !self.entries[id].done.load(Relaxed) {
            self.fail(id, Fault::Abandoned);
        }
        self.parked_large.take_if(|large| *large == id);
        self.free.push(id);
        (self.entries[id].result, self.entries[id].call.take())
    }
}

#[inline(always)]
fn bases([input, output]: Shifts, scratch: &mut [MaybeUninit<u8>]) -> [usize; 3] {
    [input, output, scratch.as_mut_ptr().expose_provenance()]
}
