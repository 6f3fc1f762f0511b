//! A plan bound to one call's bytes: a cursor for each step, and the gates that hold cursors back.

use std::ops::Range;
use std::time::Duration;

use allround_plan::{Action, Area, Collective, Plan, Source, Span};
use allround_shm::{Envelope, Reference};

use super::course::Progress;
use super::edges::Edges;
use super::error::Fault;
use super::frame::Frame;
use super::group::Identity;
use super::inbox::ByKey;
use super::job::JobState;
use super::lane::{Lane, Loan, NO_LANE};
use super::staging::Staging;
use super::transport::{Kind, Transport};
use super::{Buffer, Call};

/// The cursor of a step that has finished.
pub(super) const FINISHED: usize = usize::MAX;

/// The bytes that a step reads or writes.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub area: Area,
    /// The packed offset in the input or output, or the offset in the operation's scratch memory.
    pub start: usize,
    pub bytes: usize,
    /// In scratch, offsets wrap around at this length.
    pub wrap: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Operand {
    Local(Place),
    /// An index into [`Operation::lanes`].
    Remote(usize),
}

/// Limits one step's cursor by another's.
struct Gate {
    step: usize,
    /// The other cursor from which there is no limit.
    opens_at: usize,
    /// Until then the limit is the other cursor plus `shift`, and at least `floor`; with no floor the step waits.
    shift: isize,
    floor: Option<usize>,
}

pub(super) struct Step {
    pub sends: bool,
    pub lendable: bool,
    /// Whether it has yet to ask if its bytes can go by reference.
    pub may_refer: bool,
    pub place: Place,
    /// The bytes to move: those of `place`, unless a sender has another length.
    pub length: usize,
    pub cursor: usize,
    pub lanes: Range<usize>,
    pub operands: Range<usize>,
    gates: Range<usize>,
}

/// What steps need besides their operation.
pub(super) struct Tools<'a, T> {
    pub transport: &'a mut T,
    pub staging: &'a mut Staging,
    pub workspace: &'a mut super::fill::Workspace,
}

/// All its vectors are reused from call to call.
pub(super) struct Operation {
    pub call: Call,
    pub identity: Identity,
    pub edges: Edges,
    pub job: JobState,
    /// Tells the job that is running from any of an earlier call: the address of its memory.
    pub job_ticket: usize,
    pub steps: Vec<Step>,
    pub operands: Vec<Operand>,
    gates: Vec<Gate>,
    /// Only the first `lane_count` are in use.
    pub lanes: Vec<Lane>,
    lane_count: usize,
    /// For each peer, the first of the lanes that lead to it.
    first_lane: ByKey<u32>,
    /// Used through its spare capacity, so that it is never zeroed.
    pub scratch: Vec<u8>,
    /// Each scratch area's offset, and the distance between its blocks if they are windows.
    homes: Vec<(usize, Option<usize>)>,
    /// The real output, while scratch stands in for it.
    deferred: Option<Buffer>,
    /// How far apart the lanes of one peer, and the users of one scratch block, may be. Unlimited for some plans.
    pub window: usize,
    /// The size of its messages, where that is not left to [`Staging`].
    pub segment: Option<usize>,
    /// All steps before this one have finished.
    first_open: usize,
    /// Sends should no longer wait for their slowest receivers.
    pub impatient: bool,
    /// Whether an inbound lane may have asked to go on.
    pub owes_clearance: bool,
    pub short: Option<(usize, usize)>,
    pub fault: Option<Fault>,
}

impl Operation {
    pub fn new() -> Self {
        Self {
            call: Call::EMPTY,
            identity: Identity::default(),
            edges: Edges::default(),
            job: JobState::Idle(Vec::new()),
            job_ticket: 0,
            steps: Vec::new(),
            operands: Vec::new(),
            gates: Vec::new(),
            lanes: Vec::new(),
            lane_count: 0,
            first_lane: ByKey::default(),
            scratch: Vec::new(),
            homes: Vec::new(),
            deferred: None,
            window: 0,
            segment: None,
            first_open: 0,
            impatient: false,
            owes_clearance: false,
            short: None,
            fault: None,
        }
    }

    /// Sets up a run of `plan` on `self.call`, from where a sprint has left it.
    pub fn bind(&mut self, plan: &Plan, members: &[u32], rank: u32, depth: usize, sprinted: Progress) {
        let done = sprinted.steps;
        self.lane_count = 0;
        self.first_lane.clear();
        self.steps.clear();
        self.operands.clear();
        self.gates.clear();
        (self.first_open, self.impatient) = (0, false);
        self.window = if plan.pipelined { depth.next_multiple_of(self.call.reducer.grain()) } else { usize::MAX };

        let call = std::mem::replace(&mut self.call, Call::EMPTY);
        let frame = Frame::new(&call, plan);
        let deferred_bytes = if call.defers_output() { call.output.bytes() } else { 0 };
        let bytes = self.lay_out_scratch(plan, &frame, deferred_bytes);
        if self.scratch.try_reserve(bytes).is_err() {
            self.fault = Some(Fault::OutOfMemory { bytes });
        } else {
            (done..plan.steps.len()).for_each(|step| self.bind_step(plan, &frame, members, step, done));
        }
        self.call = call;
        self.check_own_block(members[rank as usize]);
        if sprinted.bytes > 0 && !self.steps.is_empty() {
            self.resume_first_step(sprinted.bytes);
        }
        if self.call.defers_output() && self.fault.is_none() {
            let stand_in = Buffer::dense(self.scratch.as_mut_ptr(), deferred_bytes);
            self.deferred = Some(std::mem::replace(&mut self.call.output, stand_in));
        }
    }

    fn resume_first_step(&mut self, cursor: usize) {
        let step = &mut self.steps[0];
        (step.cursor, step.may_refer) = (cursor, false);
        for lane in &mut self.lanes[step.lanes.clone()] {
            (lane.cursor, lane.total) = (cursor, (!step.sends).then_some(step.length));
        }
    }

    /// Gives each scratch area its place from `end` on, and returns where they end.
    fn lay_out_scratch(&mut self, plan: &Plan, frame: &Frame, mut end: usize) -> usize {
        self.homes.clear();
        for (index, template) in plan.scratch.iter().enumerate() {
            let bytes = |first, count| frame.range(Span { area: Area::Scratch(index as u32), first, count }).len();
            let longest = (0..template.count).map(|block| bytes(block, 1)).max().unwrap_or(0);
            let stride = (longest > self.window).then_some(self.window);
            let start = end.next_multiple_of(64);
            end = start + stride.map_or(bytes(0, template.count), |stride| stride * template.count as usize);
            self.homes.push((start, stride));
        }
        end
    }

    fn place(&self, frame: &Frame, span: Span) -> Place {
        let range = frame.range(span);
        let (start, wrap) = match span.area {
            Area::Scratch(index) => match self.homes[index as usize] {
                (home, Some(stride)) => (home + span.first as usize * stride, stride),
                (home, None) => (home + range.start, usize::MAX),
            },
            _ => (range.start, usize::MAX),
        };
        Place { area: span.area, start, bytes: range.len(), wrap }
    }

    fn bind_step(&mut self, plan: &Plan, frame: &Frame, members: &[u32], index: usize, done: usize) {
        let planned = &plan.steps[index];
        let (lanes, operands, gates) = (self.lane_count, self.operands.len(), self.gates.len());
        let (Action::Send { from: span, .. } | Action::Fill { into: span, .. }) = planned.action;
        let is_omitted = self.edges.omits_empty && has_peer(&planned.action) && frame.range(span).is_empty();
        let sends = match &planned.action {
            _ if is_omitted => false,
            Action::Send { to, .. } => {
                to.iter().for_each(|link| self.add_lane(members[link.peer as usize], link.lane, true));
                true
            }
            Action::Fill { from, .. } => {
                for source in from {
                    let operand = match *source {
                        Source::Local(span) => Operand::Local(self.place(frame, span)),
                        Source::Remote(link) => {
                            self.add_lane(members[link.peer as usize], link.lane, false);
                            Operand::Remote(self.lane_count - 1)
                        }
                    };
                    self.operands.push(operand);
                }
                false
            }
        };
        let place = self.place(frame, span);
        for edge in planned.after.iter().filter(|edge| edge.step as usize >= done) {
            self.gates.push(Gate::between(edge.step as usize - done, frame.range(edge.theirs), frame.range(edge.mine)));
        }
        if !sends && place.bytes > place.wrap {
            // A window is overwritten only where every other user of its block has passed.
            let users =
                (done..plan.steps.len()).filter(|&other| other != index && touches(&plan.steps[other].action, span));
            let (opens_at, shift) = (place.bytes, place.wrap as isize);
            self.gates.extend(users.map(|other| Gate { step: other - done, opens_at, shift, floor: Some(0) }));
        }
        self.steps.push(Step {
            sends,
            lendable: planned.lendable,
            may_refer: planned.lendable,
            place,
            length: place.bytes,
            cursor: if is_omitted { FINISHED } else { 0 },
            lanes: lanes..self.lane_count,
            operands: operands..self.operands.len(),
            gates: gates..self.gates.len(),
        });
    }

    fn add_lane(&mut self, peer: u32, number: u16, outbound: bool) {
        if self.lane_count == self.lanes.len() {
            self.lanes.push(Lane::default());
        }
        let lane = &mut self.lanes[self.lane_count];
        lane.reset(peer, self.edges.key(peer, outbound, self.identity.key), number, outbound, self.steps.len() as u32);
        lane.sibling = self.first_lane.insert(peer.into(), self.lane_count as u32).unwrap_or(NO_LANE);
        self.lane_count += 1;
    }

    /// What a rank sends to itself is held to the same rule as any other message.
    fn check_own_block(&mut self, own: u32) {
        for index in 0..self.steps.len() {
            if let [Operand::Local(from)] = self.operands[self.steps[index].operands.clone()] {
                self.follow_sender(index, own, from.bytes);
            }
        }
    }

    #[inline]
    pub fn open_lanes(&self) -> &[Lane] {
        &self.lanes[..self.lane_count]
    }

    /// The keys of its messages.
    #[inline]
    pub fn keys(&self) -> impl Iterator<Item = u64> {
        self.edges.keys(self.identity.key)
    }

    /// The indices of the lanes that lead to `peer`.
    pub fn lanes_with(&self, peer: u32) -> impl Iterator<Item = usize> {
        let lane = |index: u32| (index != NO_LANE).then_some(index as usize);
        std::iter::successors(self.first_lane.get(&peer.into()).map(|&index| index as usize), move |&index| {
            lane(self.lanes[index].sibling)
        })
    }

    /// How many bytes a lane should have in hand before its peer is left unread. A plan with no window may depend on
    /// any amount of buffering.
    #[inline]
    pub fn appetite(&self, stalled: bool) -> usize {
        if stalled && self.window == usize::MAX { usize::MAX } else { self.call.reducer.grain() }
    }

    /// How far a step may go now, or `None` if it may not even finish an empty span.
    #[inline]
    pub fn limit(&self, step: &Step) -> Option<usize> {
        self.gates[step.gates.clone()].iter().try_fold(step.length, |limit, gate| match self.steps[gate.step].cursor {
            cursor if cursor >= gate.opens_at => Some(limit),
            cursor => Some(limit.min(cursor.saturating_add_signed(gate.shift).max(gate.floor?))),
        })
    }

    /// Takes note of a message, and returns the lane that its bytes belong to if they are data.
    pub fn accept(&mut self, peer: u32, envelope: &Envelope, bytes: &[u8], staging: &mut Staging) -> Option<&mut Lane> {
        let (kind, total) = (Kind::of(envelope), envelope.total as usize);
        let wanted = |&index: &usize| {
            let lane = &self.lanes[index];
            lane.number == envelope.lane
                && lane.outbound == matches!(kind, Kind::Repayment | Kind::Answer | Kind::Clear)
        };
        let found = self.lanes_with(peer).find(wanted).filter(|_| envelope.signature == self.identity.signature);
        let Some(index) = found else {
            self.fault = Some(Fault::Disagreement { peer });
            return None;
        };
        let lane = &mut self.lanes[index];
        let step = lane.step as usize;
        let word = || u64::from_ne_bytes(bytes.try_into().expect("the message is one word"));
        match (kind, lane.loan) {
            (Kind::Ask, _) => {
                (lane.has_asked, self.owes_clearance) = (true, true);
                return None;
            }
            (Kind::Clear, _) => (lane.has_asked, lane.cleared) = (false, total),
            (Kind::Data, _) => {}
            (Kind::Loan, _) => lane.loan = Loan::Open(word()),
            (Kind::Offer, _) => lane.loan = Loan::Asked,
            (Kind::Repayment, _) => {
                staging.repaid(total, Duration::from_nanos(word()), !self.call.collective.is_rooted());
                (lane.loan, lane.cursor, lane.finished) = (Loan::Closed, total, total == self.steps[step].length);
            }
            (Kind::Answer, Loan::Offered(own)) if bytes.is_empty() => lane.loan = Loan::Referring(own),
            (Kind::Answer, Loan::Offered(own)) => {
                let [area, offset] = bytemuck::pod_read_unaligned(bytes);
                lane.loan = Loan::Delivering { own, theirs: Reference { area, offset } };
            }
            (Kind::Answer, _) => unreachable!("only an offer is answered"),
            (Kind::Delivery, _) => {
                lane.cursor += word() as usize;
                self.steps[step].cursor = lane.cursor;
            }
        }
        if !lane.outbound && lane.total.replace(total).is_none() {
            self.follow_sender(step, peer, total);
        }
        (kind == Kind::Data && !bytes.is_empty()).then(|| &mut self.lanes[index])
    }

    /// Where data only moves, a step takes what its sender has, and drops what it has no room for.
    #[inline]
    fn follow_sender(&mut self, index: usize, peer: u32, sent: usize) {
        let expected = self.steps[index].length;
        if sent == expected {
            return;
        } else if self.call.collective.reduces() {
            self.fault = Some(Fault::Disagreement { peer });
            return;
        }
        let broadcasts = self.call.collective == Collective::Bcast;
        // Where a message holds several blocks or part of one, a shorter one would put data in the wrong place.
        let one_block = self.window != usize::MAX && (!broadcasts || expected == self.call.bytes);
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
    ///
    /// # Safety
    /// The call's buffers are valid.
    #[inline]
    pub unsafe fn advance<T: Transport>(&mut self, tools: &mut Tools<T>) -> bool {
        let mut moved = std::mem::take(&mut self.owes_clearance) && self.clear_senders(tools.transport);
        for index in self.first_open..self.steps.len() {
            let step = &self.steps[index];
            if step.cursor != FINISHED
                && !self.has_failed()
                && let Some(limit) = self.limit(step)
            {
                // SAFETY: as the caller vouches.
                moved |=
                    unsafe { if step.sends { self.send(index, limit, tools) } else { self.fill(index, limit, tools) } };
            }
            if index == self.first_open && self.steps[index].cursor == FINISHED {
                self.first_open += 1;
            }
        }
        moved
    }

    /// A truncated call runs to its end, so that its peers do too.
    #[inline]
    pub fn has_failed(&self) -> bool {
        self.fault.is_some_and(|fault| !matches!(fault, Fault::Truncated { .. }))
    }

    #[inline]
    pub fn is_over(&self) -> bool {
        self.first_open == self.steps.len() || self.has_failed()
    }

    /// Gives back what a failed run still holds, or delivers a deferred result.
    ///
    /// # Safety
    /// The call's buffers are valid, unless it has failed.
    #[inline]
    pub unsafe fn conclude(&mut self, transport: &mut impl Transport) {
        if self.has_failed() {
            self.job = JobState::Idle(Vec::new());
            self.lanes.iter_mut().for_each(|lane| lane.discard(transport));
            let hosting = self.open_lanes().iter().filter(|lane| lane.loan == Loan::Hosting && !lane.finished);
            hosting.for_each(|lane| transport.bar(lane.peer));
        }
        if let Some(output) = self.deferred.take() {
            if !self.has_failed() {
                // SAFETY: the stand-in lies at the start of scratch, and has the output's size.
                unsafe { output.write(0, self.scratch.as_ptr(), output.bytes()) };
            }
            self.call.output = output;
        }
    }

    /// The address of `bytes` at `offset` in a place, if they are one run of memory. They must not wrap.
    #[inline]
    pub fn address(&mut self, place: Place, offset: usize, bytes: usize) -> Option<*mut u8> {
        match place.area {
            Area::Scratch(_) => Some(self.scratch.as_mut_ptr().wrapping_add(place.start + offset % place.wrap)),
            area => self.call.buffer(area).direct(place.start + offset, bytes),
        }
    }

    /// The memory that the operation keeps for later use.
    pub fn footprint(&self) -> usize {
        let job = if let JobState::Idle(memory) = &self.job { memory.capacity() } else { 0 };
        job + self.scratch.capacity() + self.open_lanes().iter().map(Lane::footprint).sum::<usize>()
    }
}

impl Place {
    /// The bytes from `offset` to where the place wraps.
    #[inline]
    pub fn before_wrap(&self, offset: usize) -> usize {
        if self.wrap == usize::MAX { usize::MAX } else { self.wrap - offset % self.wrap }
    }
}

impl Gate {
    /// Keeps `mine` behind `step`'s progress through `theirs`, where the two overlap.
    fn between(step: usize, theirs: Range<usize>, mine: Range<usize>) -> Self {
        let overlap = theirs.start.max(mine.start)..theirs.end.min(mine.end);
        if overlap.is_empty() {
            // With no bytes to order, the edge orders the steps: that is all a barrier has.
            return Self { step, opens_at: FINISHED, shift: 0, floor: None };
        }
        let shift = theirs.start as isize - mine.start as isize;
        Self { step, opens_at: overlap.end - theirs.start, shift, floor: Some(overlap.start - mine.start) }
    }
}

pub(super) fn has_peer(action: &Action) -> bool {
    match action {
        Action::Send { .. } => true,
        Action::Fill { from, .. } => from.iter().any(|source| matches!(source, Source::Remote(_))),
    }
}

fn touches(action: &Action, block: Span) -> bool {
    match action {
        Action::Send { from, .. } => *from == block,
        Action::Fill { into, from } => *into == block || from.contains(&Source::Local(block)),
    }
}
