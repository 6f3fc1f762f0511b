//! The dataflow executor. An [`Operation`] is a plan bound to one call's bytes: each step has a cursor, and moves as soon
//! as the steps that it depends on are far enough ahead. That is how segments pipeline, and why a slow child delays only
//! its own subtree.

mod bind;
mod receive_reduce;
mod send;

use std::ops::Range;

use allround_plan::{Area, Collective};
use allround_shm::Envelope;
use rustc_hash::FxHashMap;

use super::fast_path::Workspace;
use super::frame::Home;
use super::user_op::Job;
use crate::engine::call::{Buffer, Call, Fault};
use crate::engine::message::{Backlog, Extent, Kind, Port, Purpose, Span, Stream};
use crate::engine::transport::{Links, Local};

/// The cursor of a step that has finished.
const FINISHED: usize = usize::MAX;

/// The bytes that a step reads or writes.
#[derive(Clone, Copy)]
struct Place {
    area: Area,
    extent: Extent,
}

#[derive(Clone, Copy)]
enum Operand {
    Own(Place),
    /// An index into the operation's streams.
    Peer(usize),
}

/// Limits one step's cursor by another's.
struct Dependency {
    step: usize,
    /// The other cursor from which there is no limit.
    ends_at: usize,
    /// Until then the limit is the other cursor plus `shift`, and at least `floor`; with no floor the step waits.
    shift: isize,
    floor: Option<usize>,
}

struct Step {
    sends: bool,
    /// Whether it has yet to ask if its bytes can travel without a copy.
    may_select: bool,
    place: Place,
    /// The bytes to move: those of `place`, unless a sender has another length.
    length: usize,
    cursor: usize,
    streams: Range<usize>,
    operands: Range<usize>,
    dependencies: Range<usize>,
}

/// An operation has one job for its user op at a time. Each state but the first has the job's step.
enum JobState {
    Idle(Job),
    Due(usize, Job),
    /// With its address, which tells it from the job of an earlier call.
    Running(usize, usize),
    Done(usize, Job),
}

impl Default for JobState {
    fn default() -> Self {
        Self::Idle(Job::default())
    }
}

/// The call, and the scratch memory of its plan.
struct Memory {
    call: Call,
    scratch: Buffer,
}

impl Default for Memory {
    fn default() -> Self {
        Self { call: Call::EMPTY, scratch: Buffer::NONE }
    }
}

impl Memory {
    #[inline]
    fn buffer(&self, area: Area) -> &Buffer {
        if let Area::Scratch(_) = area { &self.scratch } else { self.call.buffer(area) }
    }

    #[inline]
    fn address(&self, place: Place, offset: usize, bytes: usize) -> Option<*mut u8> {
        place.extent.address(self.buffer(place.area), offset, bytes)
    }

    #[inline]
    fn span(&self, step: &Step, limit: usize, purpose: Purpose) -> Span<'_> {
        Span { buffer: self.buffer(step.place.area), extent: step.place.extent, length: step.length, limit, purpose }
    }
}

/// All its vectors are reused from call to call. Its `unsafe` methods demand that the call's buffers be valid.
#[derive(Default)]
pub(crate) struct Operation {
    memory: Memory,
    purpose: Purpose,
    job: JobState,
    steps: Vec<Step>,
    operands: Vec<Operand>,
    dependencies: Vec<Dependency>,
    /// Only as many are in use as `stream_links` has.
    streams: Vec<Stream>,
    /// For each stream, its step and the next stream with the same peer.
    stream_links: Vec<(usize, Option<usize>)>,
    /// For each peer, the first of its streams.
    first_stream: FxHashMap<u32, usize>,
    /// Used through its spare capacity, so that it is never zeroed.
    scratch: Vec<u8>,
    homes: Vec<Home>,
    /// The real output, while scratch stands in for it.
    deferred: Option<Buffer>,
    /// How far apart the streams of one peer, and the users of one scratch block, may be. Unlimited for some plans.
    window: usize,
    /// All steps before this one have finished.
    first_open: usize,
    /// Sends should no longer wait for their slowest receivers.
    pub(super) is_impatient: bool,
    /// Whether an inbound stream may have asked to go on.
    owes_clearance: bool,
    pub(super) short: Option<(usize, usize)>,
    pub(super) fault: Option<Fault>,
}

impl Operation {
    #[inline]
    pub fn streams(&self) -> &[Stream] {
        &self.streams[..self.stream_links.len()]
    }

    /// The indices of the streams that lead to `peer`.
    fn streams_with(&self, peer: u32) -> impl Iterator<Item = usize> {
        std::iter::successors(self.first_stream.get(&peer).copied(), |&index| self.stream_links[index].1)
    }

    /// How many bytes a stream should have in hand before its peer is left unread. A plan with no window may depend on
    /// any amount of buffering.
    #[inline]
    pub(super) fn appetite(&self, is_stalled: bool) -> usize {
        if is_stalled && self.window == usize::MAX { usize::MAX } else { self.purpose.grain }
    }

    /// The peers without which it cannot go on.
    pub(super) fn awaited(&self) -> impl Iterator<Item = u32> {
        let is_needed = |it: &&Stream| it.is_hungry(self.purpose.grain) || it.is_outbound && !it.is_finished;
        self.streams().iter().filter(is_needed).map(|stream| stream.peer)
    }

    /// The peer of each unfinished stream, with the stream's length if it has something to send.
    pub(super) fn open_peers(&self) -> impl Iterator<Item = (u32, Option<usize>)> {
        self.streams().iter().zip(&self.stream_links).filter(|(stream, _)| !stream.is_finished).map(
            |(stream, (step, _))| {
                let step = &self.steps[*step];
                let is_ready = self.limit(step).is_some_and(|limit| limit > stream.cursor || step.length == 0);
                (stream.peer, (stream.is_outbound && is_ready).then_some(step.length))
            },
        )
    }

    /// How far a step may go now, or `None` if it may not even finish an empty span.
    #[inline]
    fn limit(&self, step: &Step) -> Option<usize> {
        self.dependencies[step.dependencies.clone()].iter().try_fold(step.length, |limit, on| {
            match self.steps[on.step].cursor {
                cursor if cursor >= on.ends_at => Some(limit),
                cursor => Some(limit.min(cursor.saturating_add_signed(on.shift).max(on.floor?))),
            }
        })
    }

    /// Takes note of a message, and returns the stream that its bytes belong to if they are data.
    pub(super) fn accept<L>(
        &mut self,
        peer: u32,
        envelope: &Envelope,
        bytes: &[u8],
        port: &mut Port<L>,
    ) -> Option<&mut Stream> {
        let wanted = (envelope.stream, envelope.signature, Kind::of(envelope).is_from_receiver());
        let is_wanted = |it: &Stream| (it.label.number, it.label.signature, it.is_outbound) == wanted;
        let Some(index) = self.streams_with(peer).find(|&index| is_wanted(&self.streams[index])) else {
            self.fault = Some(Fault::Disagreement { peer });
            return None;
        };
        let stream = &mut self.streams[index];
        let is_first = stream.total.is_none();
        let has_data = stream.accept(envelope, bytes, port);
        self.owes_clearance |= stream.has_asked && !stream.is_outbound;
        if let Some(total) = stream.total.filter(|_| is_first) {
            self.follow_sender(self.stream_links[index].0, peer, total);
        }
        has_data.then(|| &mut self.streams[index])
    }

    /// Where data only moves, a step takes what its sender has, and drops what it has no room for.
    #[inline]
    fn follow_sender(&mut self, index: usize, peer: u32, sent: usize) {
        let expected = self.steps[index].length;
        if sent == expected {
            return;
        } else if self.memory.call.collective.reduces() {
            self.fault = Some(Fault::Disagreement { peer });
            return;
        }
        let broadcasts = self.memory.call.collective == Collective::Bcast;
        // Where a message holds several blocks or part of one, a shorter one would put data in the wrong place.
        let one_block = self.window != usize::MAX && (!broadcasts || expected == self.memory.call.bytes);
        if sent > expected || !one_block {
            self.fault.get_or_insert(Fault::Truncated { peer, sent, expected });
        } else if broadcasts {
            // Nothing has been forwarded yet, and only what comes will be.
            self.steps.iter_mut().for_each(|step| step.length = step.length.min(sent));
        }
        self.short = self.short.or((sent < expected).then_some((sent, expected)));
        self.steps[index].length = sent;
    }

    /// Gives every step one turn, and says whether any moved.
    #[inline]
    pub(super) unsafe fn advance<L: Local>(&mut self, port: &mut Port<L>, workspace: &mut Workspace) -> bool {
        let mut moved =
            std::mem::take(&mut self.owes_clearance) && !self.has_failed() && self.clear_senders(&mut port.links);
        for index in self.first_open..self.steps.len() {
            let step = &self.steps[index];
            if step.cursor != FINISHED
                && !self.has_failed()
                && let Some(limit) = self.limit(step)
            {
                // SAFETY: the buffers are valid, and the limit keeps the step off the bytes that others still use.
                moved |= unsafe {
                    if step.sends {
                        self.send(index, limit, port)
                    } else {
                        self.receive_reduce(index, limit, port, workspace)
                    }
                };
            }
            if index == self.first_open && self.steps[index].cursor == FINISHED {
                self.first_open += 1;
            }
        }
        self.is_impatient = false;
        moved
    }

    /// Copies out the held messages of the `chosen` peers, and says whether it holds others still.
    pub(super) fn spill<L: Local>(
        &mut self,
        links: &mut Links<L>,
        backlog: &mut Backlog,
        chosen: impl Fn(u32, &L) -> bool,
    ) -> bool {
        let mut holds = false;
        for stream in self.streams.iter_mut().filter(|stream| stream.holds_messages()) {
            if chosen(stream.peer, &links.node) {
                self.fault = stream.spill(links).err().or(self.fault);
                stream.count_stash(false, backlog, links);
            }
            holds |= stream.holds_messages();
        }
        holds
    }

    /// Brings the backlog up to date with its streams' copies.
    #[inline]
    pub(super) fn count_stashes(&mut self, has_ended: bool, backlog: &mut Backlog, links: &mut Links<impl Local>) {
        let used = self.stream_links.len();
        self.streams[..used].iter_mut().for_each(|stream| stream.count_stash(has_ended, backlog, links));
    }

    #[inline]
    pub(super) fn has_job_due(&self) -> bool {
        matches!(self.job, JobState::Due(..))
    }

    pub(super) fn take_job(&mut self) -> Option<Job> {
        let JobState::Due(step, job) = &mut self.job else { return None };
        let (step, job) = (*step, std::mem::take(job));
        self.job = JobState::Running(step, job.address());
        Some(job)
    }

    pub(super) fn return_job(&mut self, job: Job, result: Result<(), Fault>) {
        if let JobState::Running(step, address) = self.job
            && address == job.address()
        {
            self.job = JobState::Done(step, job);
            self.fault = result.err().or(self.fault);
        }
    }

    /// A truncated call runs to its end, so that its peers do too.
    #[inline]
    pub(super) fn has_failed(&self) -> bool {
        self.fault.is_some_and(|fault| !matches!(fault, Fault::Truncated { .. }))
    }

    #[inline]
    pub(super) fn is_over(&self) -> bool {
        self.first_open == self.steps.len()
    }

    /// Gives back what a failed run still holds, or else writes a deferred result. Only that needs the buffers.
    #[inline]
    pub(super) unsafe fn conclude<L: Local>(&mut self, port: &mut Port<L>) {
        let output = self.deferred.take();
        if self.has_failed() {
            self.job = JobState::default();
            self.streams.iter_mut().for_each(|stream| stream.discard(&mut port.links));
        } else if let Some(output) = output {
            // SAFETY: the stand-in lies at the start of scratch, and has the output's size.
            unsafe { output.write(0, self.scratch.as_ptr(), output.bytes()) };
        }
        self.memory = Memory::default();
    }

    /// The memory that the operation keeps for later use.
    pub fn footprint(&self) -> usize {
        let job = if let JobState::Idle(job) = &self.job { job.memory.capacity() } else { 0 };
        job + self.scratch.capacity() + self.streams().iter().map(Stream::footprint).sum::<usize>()
    }
}
