//! All of a rank's operations over one transport. It has no thread or lock: it moves when it is called.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use allround_plan::{Collective, Rules};
use allround_reduce::FloatMode;
use allround_shm::Notice;

use super::audit::Suspicion;
use super::backlog::Backlog;
use super::course::{Bases, Course, Progress};
use super::edges::Edges;
use super::error::Fault;
use super::fill::Workspace;
use super::group::Identity;
use super::inbox::Inbox;
use super::job::{Job, JobState};
use super::mismatch::UNNUMBERED;
use super::operation::{Operation, Tools};
use super::plans::{Planned, Plans};
use super::remote::USUAL_MESSAGE;
use super::sprint::{Sprint, Stop};
use super::staging::Staging;
use super::transport::Transport;
use super::{Call, Group, Host, Routine, mismatch};

/// Finished operations keep their memory for the next call, up to these limits.
const MOST_SPARE: usize = 32;
const LARGEST_SPARE: usize = 16 << 20;

/// How the rules have a call run.
#[derive(Clone)]
pub(super) struct Method {
    pub planned: Arc<Planned>,
    /// As in [`allround_plan::Choice`].
    segment: u32,
    window: u32,
}

/// What its group has made of a call.
pub(super) type Admitted = (Identity, Notice);

/// Which call an operation runs.
pub(super) struct Origin {
    pub method: Method,
    pub members: Arc<[u32]>,
    pub rank: u32,
    /// The key from which its number counts.
    pub group: u64,
    /// How many calls of the group's other series came before it.
    pub calls_beside: u64,
    pub identity: Identity,
    pub notice: Notice,
    pub spans_nodes: bool,
}

pub(super) struct Entry {
    pub operation: Operation,
    /// `None` while the entry is free.
    pub origin: Option<Origin>,
    /// False while it runs. Its owner reads this without the lock.
    pub done: Arc<AtomicBool>,
    course: Course,
    /// The strides done by a sprint that waits for a message. Until it is blocked or stalls, `operation` is not bound.
    pub sprinted: Option<usize>,
    /// How often a persistent call has been started.
    starts: u64,
    /// Whether its stall has been announced to other nodes.
    pub announced: bool,
    /// Whether it has moved since the last relief.
    pub moved: bool,
    pub suspicion: Option<Suspicion>,
    /// The thread that made it, if it is a blocking call.
    pub owner: Option<libc::pthread_t>,
    /// Whether a thread is waiting for it, and will not go on without it.
    pub blocks_caller: bool,
    /// That of the thread which started it.
    mode: FloatMode,
}

impl Entry {
    #[inline]
    pub fn origin(&self) -> &Origin {
        self.origin.as_ref().expect("the entry is prepared")
    }

    /// Whether only the program's own threads can advance it.
    #[inline]
    pub fn needs_caller(&self) -> bool {
        self.operation.call.reducer.needs_caller() || self.origin().spans_nodes
    }
}

pub(super) struct Executor<T> {
    pub transport: T,
    pub staging: Staging,
    plans: Plans,
    /// That of the blocking call in progress.
    course: Course,
    edges: Edges,
    pub inbox: Inbox,
    pub backlog: Backlog,
    workspace: Workspace,
    pub entries: Vec<Entry>,
    free: Vec<usize>,
    /// In the order of their starts.
    pub running: Vec<usize>,
    /// How many of them span nodes.
    pub spanning: usize,
    /// The operations that the last relief found stalled, and the peers from which they expect a message.
    pub stalled: Vec<usize>,
    pub awaited: Vec<u32>,
}

impl<T: Transport> Executor<T> {
    pub fn new(transport: T, rules: Rules, staging: Staging) -> Self {
        Self {
            transport,
            staging,
            plans: Plans::new(rules),
            course: Course::default(),
            edges: Edges::default(),
            inbox: Inbox::default(),
            backlog: Backlog::new(Backlog::BUDGET),
            stalled: Vec::new(),
            workspace: Workspace::default(),
            entries: Vec::new(),
            free: Vec::new(),
            running: Vec::new(),
            spanning: 0,
            awaited: Vec::new(),
        }
    }

    /// A call's notice, less its key.
    #[inline]
    pub fn notice(&mut self, group: &Group, call: &Call) -> Notice {
        let notice = mismatch::notice(call);
        if group.is_lenient() && matches!(call.collective, Collective::Allgather | Collective::Alltoall) {
            let algorithm = self.plans.get(group, call).0.algorithm;
            // Such a plan has a message for each block, whose length is checked when it comes.
            if algorithm.pipelined {
                return mismatch::of_any_size(notice, algorithm.name);
            }
        }
        notice
    }

    /// The same for a blocking call.
    #[inline]
    pub fn blocking_notice(&mut self, group: &Group, call: &Call) -> Notice {
        let notice = self.notice(group, call);
        Notice { call: notice.call | if group.matches_by_edge(call.collective) { UNNUMBERED } else { 0 }, ..notice }
    }

    /// Runs a call as far as a sprint goes with so many `looks`. Returns the algorithm's name if that is to its end,
    /// and else the entry that now runs it.
    ///
    /// # Safety
    /// The call's buffers are valid until it is done.
    #[inline]
    pub unsafe fn attempt(
        &mut self,
        group: &Group,
        call: &Call,
        admitted: Admitted,
        looks: u32,
        host: &mut impl Host,
    ) -> Result<&'static str, usize> {
        let (planned, choice) = self.plans.get(group, call);
        let name = planned.algorithm.name;
        let (mut course, mut edges) = (std::mem::take(&mut self.course), std::mem::take(&mut self.edges));
        match admitted.1.call & UNNUMBERED {
            0 => edges.clear(),
            _ => edges.count(group, call, &planned.plan),
        }
        match group.spans_nodes() {
            true => course.clear(),
            false => course.lay_out(
                call,
                &planned.plan,
                &group.members,
                edges.omits_empty,
                messages(&self.transport, &self.staging, call, choice.segment),
            ),
        }
        // SAFETY: as the caller vouches.
        let stop = unsafe { self.sprint(&course, call.bases(), (admitted.0, &edges), looks, host) };
        (self.course, self.edges) = (course, edges);
        let (Stop::Waiting(done) | Stop::Blocked(done)) = stop else { return Ok(name) };
        let (method, progress) = (self.method(group, call), self.course.progress(done));
        // SAFETY: as the caller vouches.
        Err(unsafe { self.take_over(group, call.clone(), method, admitted, progress) })
    }

    /// Like [`Self::attempt`], for a routine.
    ///
    /// # Safety
    /// The buffers are shaped like the routine's, and valid until the call is done.
    #[inline(always)]
    pub unsafe fn repeat(
        &mut self,
        group: &Group,
        (routine, bases): (&Routine, Bases),
        admitted: Admitted,
        looks: u32,
        host: &mut impl Host,
    ) -> Result<(), usize> {
        // SAFETY: as the caller vouches.
        unsafe {
            let stop = self.sprint(&routine.course, bases, (admitted.0, Edges::NONE), looks, host);
            let (Stop::Waiting(done) | Stop::Blocked(done)) = stop else { return Ok(()) };
            Err(self.take_over(
                group,
                routine.call(bases),
                routine.method.clone(),
                admitted,
                routine.course.progress(done),
            ))
        }
    }

    #[inline(always)]
    unsafe fn sprint(
        &mut self,
        course: &Course,
        bases: Bases,
        (identity, edges): (Identity, &Edges),
        looks: u32,
        host: &mut impl Host,
    ) -> Stop {
        if self.inbox.has_early(edges.keys(identity.key)) {
            host.published();
            return Stop::Blocked(0);
        }
        let (transport, staging) = (&mut self.transport, &mut self.staging);
        // SAFETY: as the caller vouches, and no message of this call was taken early.
        unsafe { Sprint { transport, staging, bases, identity, edges, looks }.run(course, 0, host) }
    }

    /// Makes an operation of what a blocking call's sprint has left.
    #[inline(never)]
    unsafe fn take_over(
        &mut self,
        group: &Group,
        call: Call,
        method: Method,
        admitted: Admitted,
        progress: Progress,
    ) -> usize {
        let id = self.enter(group, call, method, admitted);
        self.activate(id, admitted.0);
        let entry = &mut self.entries[id];
        (entry.owner, entry.blocks_caller) = (Some(this_thread()), true);
        if admitted.1.call & UNNUMBERED != 0 {
            std::mem::swap(&mut entry.operation.edges, &mut self.edges);
        }
        // SAFETY: as the caller vouches.
        unsafe { self.bind(id, progress) };
        id
    }

    fn method(&mut self, group: &Group, call: &Call) -> Method {
        let (planned, choice) = self.plans.get(group, call);
        Method { planned: planned.clone(), segment: choice.segment, window: choice.window }
    }

    pub fn routine(&mut self, group: &Group, call: &Call) -> Option<Routine> {
        let is_numbered = !(group.matches_by_edge(call.collective) || group.is_lenient() && call.is_empty());
        let method = (is_numbered && !group.spans_nodes()).then(|| self.method(group, call))?;
        let (mut course, messages) =
            (Course::default(), messages(&self.transport, &self.staging, call, method.segment));
        course.lay_out(call, &method.planned.plan, &group.members, false, messages);
        Routine::new(call, method, course, self.notice(group, call))
    }

    /// Makes an entry for a call, without starting it.
    #[inline(never)]
    pub fn prepare(&mut self, group: &Group, call: Call, admitted: Admitted) -> usize {
        let method = self.method(group, &call);
        let id = self.enter(group, call, method, admitted);
        let Entry { course, operation, origin, .. } = &mut self.entries[id];
        match origin {
            Some(origin) if !origin.spans_nodes => {
                let messages = messages(&self.transport, &self.staging, &operation.call, origin.method.segment);
                course.lay_out(&operation.call, &origin.method.planned.plan, &group.members, false, messages);
            }
            _ => course.clear(),
        }
        id
    }

    /// Starts a routine, and returns the entry that runs it unless it has finished. It never waits.
    ///
    /// # Safety
    /// As for [`Self::repeat`].
    #[inline(always)]
    pub unsafe fn start_routine(
        &mut self,
        group: &Group,
        (routine, bases): (&Routine, Bases),
        admitted: Admitted,
        host: &mut impl Host,
    ) -> Option<usize> {
        // SAFETY: as the caller vouches.
        let stop = unsafe { self.sprint(&routine.course, bases, (admitted.0, Edges::NONE), 0, host) };
        let (Stop::Waiting(done) | Stop::Blocked(done)) = stop else { return None };
        let id = self.enter(group, routine.call(bases), routine.method.clone(), admitted);
        self.entries[id].course.copy_from(&routine.course);
        self.entries[id].sprinted = Some(done);
        self.activate(id, admitted.0);
        if stop == Stop::Blocked(done) {
            // SAFETY: as the caller vouches.
            unsafe { self.end_sprint(id, done) };
        }
        Some(id)
    }

    #[inline]
    fn enter(&mut self, group: &Group, call: Call, method: Method, (identity, notice): Admitted) -> usize {
        let id = self.free.pop().unwrap_or_else(|| self.add_entry());
        let entry = &mut self.entries[id];
        entry.origin = Some(Origin {
            method,
            members: group.members.clone(),
            rank: group.rank,
            group: group.series_id(&notice),
            calls_beside: group.calls_beside(&notice),
            identity,
            notice,
            spans_nodes: group.spans_nodes(),
        });
        (entry.starts, entry.owner) = (0, None);
        entry.operation.edges.clear();
        (entry.operation.call, entry.operation.short, entry.operation.fault) = (call, None, None);
        id
    }

    #[cold]
    fn add_entry(&mut self) -> usize {
        let (operation, done, course) = (Operation::new(), Arc::new(AtomicBool::new(true)), Course::default());
        let (origin, sprinted, starts, announced, moved, suspicion, owner, blocks_caller) = Default::default();
        let mode = FloatMode::current();
        self.entries.push(Entry {
            operation,
            origin,
            done,
            course,
            sprinted,
            starts,
            announced,
            moved,
            suspicion,
            owner,
            blocks_caller,
            mode,
        });
        self.entries.len() - 1
    }

    /// Starts a prepared entry that is not running. It never waits.
    ///
    /// # Safety
    /// The call's buffers are valid until it is done.
    #[inline]
    pub unsafe fn start(&mut self, id: usize, persistent: bool) {
        let entry = &mut self.entries[id];
        assert!(entry.done.load(Ordering::Relaxed), "a request was started while it was active");
        entry.starts += 1;
        let first = entry.origin().identity;
        let identity = if persistent { first.restarted(entry.starts) } else { first };
        (entry.operation.short, entry.operation.fault, entry.sprinted) = (None, None, Some(0));
        self.activate(id, identity);
        // SAFETY: as the caller vouches.
        if unsafe { self.sprint_on(id, 0) } {
            self.running.pop();
        }
    }

    #[inline]
    fn activate(&mut self, id: usize, identity: Identity) {
        let entry = &mut self.entries[id];
        (entry.operation.identity, entry.moved, entry.announced) = (identity, true, false);
        (entry.suspicion, entry.blocks_caller, entry.mode) = (None, false, FloatMode::current());
        entry.done.store(false, Ordering::Relaxed);
        self.spanning += usize::from(entry.origin().spans_nodes);
        self.running.push(id);
    }

    /// Goes on with a running entry's sprint, if it is in one. Says whether that has finished it, for the caller to
    /// take it off the running ones.
    #[inline(never)]
    unsafe fn sprint_on(&mut self, id: usize, looks: u32) -> bool {
        let entry = &mut self.entries[id];
        let (Some(done), identity) = (entry.sprinted, entry.operation.identity) else { return false };
        let (transport, staging, bases) = (&mut self.transport, &mut self.staging, entry.operation.call.bases());
        let (edges, _mode) = (Edges::NONE, entry.mode.adopt());
        let stop = match self.inbox.has_early([identity.key]) {
            true => Stop::Blocked(done),
            // SAFETY: whoever started it keeps its buffers valid, and no message of this call was taken early.
            false => unsafe {
                Sprint { transport, staging, bases, identity, edges, looks }.run(&entry.course, done, &mut ())
            },
        };
        match stop {
            Stop::Finished => {
                entry.sprinted = None;
                // Pairs with the load in `Engine::is_done`: the output is written.
                entry.done.store(true, Ordering::Release);
            }
            Stop::Waiting(now) => (entry.sprinted, entry.moved) = (Some(now), entry.moved || now > done),
            // SAFETY: as above.
            Stop::Blocked(done) => unsafe { self.end_sprint(id, done) },
        }
        stop == Stop::Finished
    }

    /// Spins on an entry's sprint, if it is all that runs. Says whether that has finished it.
    #[inline]
    pub fn hasten(&mut self, id: usize, looks: u32) -> bool {
        self.entries[id].blocks_caller = true;
        // SAFETY: it is running.
        let finished = self.running == [id] && unsafe { self.sprint_on(id, looks) };
        if finished {
            self.running.clear();
        }
        finished
    }

    pub unsafe fn end_sprint(&mut self, id: usize, done: usize) {
        // SAFETY: the same contract.
        unsafe { self.bind(id, self.entries[id].course.progress(done)) };
    }

    /// Binds a running entry's operation to what a sprint has left.
    #[inline(never)]
    unsafe fn bind(&mut self, id: usize, sprinted: Progress) {
        let entry = &mut self.entries[id];
        let (operation, origin) = (&mut entry.operation, entry.origin.as_ref().expect("the entry is prepared"));
        let Method { planned, segment, window } = &origin.method;
        operation.segment = (*segment > 0).then_some(*segment as usize).or(origin.spans_nodes.then_some(USUAL_MESSAGE));
        let window = match *window as usize {
            0 => self.transport.depth(origin.spans_nodes).max(2 * *segment as usize),
            segments => segments * operation.segment.unwrap_or(self.transport.capacity(0)),
        };
        operation.bind(&planned.plan, &origin.members, origin.rank, window, sprinted);
        let edges = std::mem::take(&mut operation.edges);
        for key in edges.keys(operation.identity.key) {
            self.inbox.open(key, id, |early| {
                for (peer, envelope, bytes) in early.messages() {
                    self.backlog.remove_early(peer, bytes.len());
                    let lane = operation.accept(peer, envelope, bytes, &mut self.staging);
                    operation.fault = lane.and_then(|lane| lane.stash(bytes).err()).or(operation.fault);
                }
            });
        }
        (operation.edges, entry.sprinted) = (edges, None);
    }

    /// Gives every running operation one turn, and says whether any moved.
    pub fn sweep(&mut self, on_caller: bool) -> bool {
        let (mut any_moved, polls) = (false, on_caller && self.spanning > 0);
        let mut running = std::mem::take(&mut self.running);
        running.retain(|&id| {
            if let before @ Some(_) = self.entries[id].sprinted {
                // SAFETY: it is running.
                let finished = unsafe { self.sprint_on(id, 0) };
                any_moved |= self.entries[id].sprinted != before;
                return !finished;
            }
            let Origin { spans_nodes, notice, .. } = *self.entries[id].origin();
            if spans_nodes && !on_caller {
                return true;
            } else if spans_nodes {
                self.transport.speak_for(notice);
            }
            let mut moved = self.feed(id, false);
            let entry = &mut self.entries[id];
            if !entry.operation.has_failed() {
                let (transport, staging, workspace) = (&mut self.transport, &mut self.staging, &mut self.workspace);
                let _mode = entry.mode.adopt();
                // SAFETY: whoever started the operation keeps its buffers valid until it is done.
                moved |= unsafe { entry.operation.advance(&mut Tools { transport, staging, workspace }) };
            }
            if spans_nodes && let Some(fault) = self.transport.take_fault() {
                entry.operation.fault = Some(fault);
            }
            entry.operation.impatient = false;
            entry.moved |= moved;
            let over = entry.operation.is_over()
                && (!spans_nodes
                    || entry.operation.has_failed()
                    || !entry.operation.keys().any(|key| self.transport.is_sending(key)));
            any_moved |= moved || over;
            if over {
                self.conclude(id);
            }
            !over
        });
        self.running = running;
        if self.backlog.has_congestion() {
            self.review_backlog();
        }
        (polls && self.transport.poll()) | any_moved
    }

    #[inline]
    fn conclude(&mut self, id: usize) {
        let entry = &mut self.entries[id];
        // SAFETY: the buffers are valid until the store below.
        unsafe { entry.operation.conclude(&mut self.transport) };
        entry.operation.keys().for_each(|key| self.inbox.close(key));
        self.spanning -= usize::from(entry.origin().spans_nodes);
        // Pairs with the load in `Engine::is_done`: the output is written.
        entry.done.store(true, Ordering::Release);
    }

    /// The next job of a user op that this thread may run, with its entry and floating-point mode.
    pub fn take_job(&mut self) -> Option<(usize, Job, FloatMode)> {
        self.running.iter().find_map(|&id| {
            let entry = &mut self.entries[id];
            let is_due = matches!(entry.operation.job, JobState::Due(_));
            (is_due && entry.owner.is_none_or(|owner| owner == this_thread())).then_some(())?;
            let JobState::Due(job) = std::mem::replace(&mut entry.operation.job, JobState::Running) else {
                return None;
            };
            entry.operation.job_ticket = job.memory.as_ptr().addr();
            Some((id, job, entry.mode))
        })
    }

    /// Hands a job back, unless its call has ended meanwhile. It is then returned, to be dropped outside any lock.
    pub fn return_job(&mut self, id: usize, job: Job) -> Option<Job> {
        let entry = &mut self.entries[id];
        if !matches!(entry.operation.job, JobState::Running) || entry.operation.job_ticket != job.memory.as_ptr().addr()
        {
            return Some(job);
        }
        (entry.operation.job, entry.moved) = (JobState::Done(job), true);
        None
    }

    /// Gives up on every operation that spans nodes.
    pub fn abandon_spanning(&mut self) {
        while let Some(&id) = self.running.iter().find(|&&id| self.entries[id].origin().spans_nodes) {
            self.abandon(id);
        }
    }

    #[cold]
    fn abandon(&mut self, id: usize) {
        (self.entries[id].operation.fault, self.entries[id].sprinted) = (Some(Fault::Abandoned), None);
        self.running.retain(|&other| other != id);
        self.conclude(id);
    }

    /// Frees an entry, giving up on it if it still runs. The call is returned to be dropped outside any lock.
    #[inline]
    pub fn release(&mut self, id: usize) -> Call {
        if !self.entries[id].done.load(Ordering::Relaxed) {
            self.abandon(id);
        }
        let entry = &mut self.entries[id];
        let call = std::mem::replace(&mut entry.operation.call, Call::EMPTY);
        let footprint = entry.operation.footprint();
        if footprint > LARGEST_SPARE || footprint > 0 && self.free.len() >= MOST_SPARE {
            entry.operation = Operation::new();
        }
        entry.origin = None;
        self.free.push(id);
        call
    }
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no arguments, and cannot fail.
    unsafe { libc::pthread_self() }
}

/// The size of the messages for a step of so many bytes, as an operation would cut it, unless it is too long to sprint.
#[inline]
fn messages(
    transport: &impl Transport,
    staging: &Staging,
    call: &Call,
    segment: u32,
) -> impl Fn(usize) -> Option<usize> {
    let is_large = call.is_large();
    let (capacity, depth) = (transport.capacity(0), transport.depth(false));
    move |total| {
        let usual = if segment == 0 { staging.chunk(total, !call.collective.is_rooted()) } else { segment as usize };
        let message = usual.min(capacity);
        if total <= message {
            return (!is_large || total <= Staging::SMALLEST_CHUNK).then_some(message);
        }
        let message = call.reducer.in_whole_elements(message);
        let fits = !is_large && total <= depth / capacity * message && message.is_multiple_of(call.reducer.grain());
        fits.then_some(message)
    }
}
