//! Setting an operation up: for the rest of a plan, or for one tagged message.

use std::ops::Range;

use allround_plan::{Action, Area, Collective, Link, Source, Span};

use super::{Dependency, FINISHED, Memory, Operand, Operation, Place, Step};
use crate::engine::call::{Buffer, Call, Fault};
use crate::engine::message::{Extent, Label, Purpose, Stream};
use crate::engine::schedule::compiled::has_peer;
use crate::engine::schedule::entry::Entry;
use crate::engine::schedule::frame::Frame;
use crate::engine::schedule::prepared::Prepared;

impl Operation {
    fn reset(&mut self, purpose: Purpose, window: usize) {
        self.stream_links.clear();
        self.first_stream.clear();
        self.steps.clear();
        self.operands.clear();
        self.dependencies.clear();
        self.purpose = purpose;
        self.window = window.checked_next_multiple_of(purpose.grain).unwrap_or(usize::MAX);
        self.first_open = 0;
        self.is_impatient = false;
        self.owes_clearance = false;
        self.short = None;
        self.fault = None;
    }

    /// Sets up an entry's call from where the fast path has left it.
    pub(in crate::engine::schedule) fn bind(&mut self, Entry { call, keys, scratch, .. }: &Entry, next: usize) {
        let (prepared, run) = call.as_ref().expect("the entry is of a call");
        let done = prepared.compiled.progress(next);
        self.reset(prepared.purpose, prepared.window);
        let (plan, call) = (&prepared.planned.plan, prepared.call.shifted(run.shifts));
        let frame = Frame::new(&call, plan);
        let deferred_bytes = if call.defers_output() { call.output.bytes() } else { 0 };
        let bytes = frame.lay_out_scratch(self.window, deferred_bytes, &mut self.homes);
        if self.scratch.try_reserve(bytes).is_err() {
            self.fault = Some(Fault::OutOfMemory { bytes });
            return;
        }
        self.scratch.spare_capacity_mut()[..scratch.len()].copy_from_slice(scratch);
        let end = |link: &Link, is_outbound| {
            let peer = prepared.members[link.peer as usize];
            let key = keys[prepared.edges.position(peer, is_outbound).unwrap_or(0)];
            (peer, Label { key, number: link.stream, ..run.admission.label })
        };
        (done.steps..plan.steps.len()).for_each(|step| self.bind_step(prepared, &frame, end, step, done.steps));
        self.memory = Memory { call, scratch: Buffer::dense(self.scratch.as_mut_ptr(), bytes) };
        self.check_own_block(prepared.members[prepared.rank as usize]);
        if done.bytes > 0 {
            self.resume_first_step(done.bytes);
        }
        if prepared.call.defers_output() {
            let stand_in = Buffer::dense(self.scratch.as_mut_ptr(), deferred_bytes);
            self.deferred = Some(std::mem::replace(&mut self.memory.call.output, stand_in));
        }
    }

    /// A message is held to a broadcast's rule: it may be shorter than its room, and not longer.
    pub fn bind_message(&mut self, buffer: Buffer, end: (u32, Label), sends: bool, window: usize) {
        self.reset(Purpose { grain: 1, ..Purpose::default() }, window);
        let length = buffer.bytes();
        self.memory.call = Call { collective: Collective::Bcast, bytes: length, output: buffer, ..Call::EMPTY };
        self.add_stream(end, sends);
        self.operands.push(Operand::Peer(0));
        let place = Place { area: Area::Output, extent: Extent { start: 0, bytes: length, wrap: usize::MAX } };
        self.steps.push(Step {
            sends,
            may_select: true,
            place,
            length,
            cursor: 0,
            streams: 0..1,
            operands: 0..1,
            dependencies: 0..0,
        });
    }

    fn resume_first_step(&mut self, cursor: usize) {
        let step = &mut self.steps[0];
        step.cursor = cursor;
        step.may_select = false;
        for stream in &mut self.streams[step.streams.clone()] {
            stream.cursor = cursor;
            stream.total = (!step.sends).then_some(step.length);
        }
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
        Place { area: span.area, extent: Extent { start, bytes: range.len(), wrap } }
    }

    /// `end` gives a link's peer and label, and the first `done` steps are left out.
    fn bind_step(
        &mut self,
        prepared: &Prepared,
        frame: &Frame,
        end: impl Fn(&Link, bool) -> (u32, Label),
        index: usize,
        done: usize,
    ) {
        let (plan, planned) = (&prepared.planned.plan, &prepared.planned.plan.steps[index]);
        let (streams, operands, dependencies) = (self.stream_links.len(), self.operands.len(), self.dependencies.len());
        let (Action::Send { from: span, .. } | Action::Fill { into: span, .. }) = planned.action;
        let (place, sends) = (self.place(frame, span), matches!(planned.action, Action::Send { .. }));
        let Extent { bytes: length, wrap, .. } = place.extent;
        let is_omitted = prepared.edges.omits_empty && length == 0 && has_peer(&planned.action);
        match &planned.action {
            _ if is_omitted => {}
            Action::Send { to, .. } => to.iter().for_each(|link| _ = self.add_stream(end(link, true), true)),
            Action::Fill { from, .. } => {
                for source in from {
                    let operand = match source {
                        Source::Local(span) => Operand::Own(self.place(frame, *span)),
                        Source::Remote(link) => Operand::Peer(self.add_stream(end(link, false), false)),
                    };
                    self.operands.push(operand);
                }
            }
        }
        for edge in planned.after.iter().filter(|edge| edge.step as usize >= done) {
            self.dependencies.push(Dependency::between(
                edge.step as usize - done,
                frame.range(edge.theirs),
                frame.range(edge.mine),
            ));
        }
        if !sends && length > wrap {
            // A window is overwritten only where every other user of its block has passed.
            let users =
                (done..plan.steps.len()).filter(|&other| other != index && touches(&plan.steps[other].action, span));
            let behind =
                |other: usize| Dependency { step: other - done, ends_at: length, shift: wrap as isize, floor: Some(0) };
            self.dependencies.extend(users.map(behind));
        }
        self.steps.push(Step {
            sends,
            may_select: planned.lendable && !matches!(span.area, Area::Scratch(_)),
            place,
            length,
            cursor: if is_omitted { FINISHED } else { 0 },
            streams: streams..self.stream_links.len(),
            operands: operands..self.operands.len(),
            dependencies: dependencies..self.dependencies.len(),
        });
    }

    /// Adds a stream for the step that comes next, and gives its index.
    fn add_stream(&mut self, (peer, label): (u32, Label), is_outbound: bool) -> usize {
        let index = self.stream_links.len();
        if index == self.streams.len() {
            self.streams.push(Stream::default());
        }
        self.streams[index].reset(peer, label, is_outbound, self.window);
        self.stream_links.push((self.steps.len(), self.first_stream.insert(peer, index)));
        index
    }

    /// What a rank sends to itself is held to the same rule as any other message.
    fn check_own_block(&mut self, own: u32) {
        for index in 0..self.steps.len() {
            if let [Operand::Own(from)] = self.operands[self.steps[index].operands.clone()] {
                self.follow_sender(index, own, from.extent.bytes);
            }
        }
    }
}

impl Dependency {
    /// Keeps `mine` behind `step`'s progress through `theirs`, where the two overlap.
    fn between(step: usize, theirs: Range<usize>, mine: Range<usize>) -> Self {
        let overlap = theirs.start.max(mine.start)..theirs.end.min(mine.end);
        if overlap.is_empty() {
            // With no bytes to order, the edge orders the steps: that is all a barrier has.
            return Self { step, ends_at: FINISHED, shift: 0, floor: None };
        }
        let shift = theirs.start as isize - mine.start as isize;
        Self { step, ends_at: overlap.end - theirs.start, shift, floor: Some(overlap.start - mine.start) }
    }
}

fn touches(action: &Action, block: Span) -> bool {
    match action {
        Action::Send { from, .. } => *from == block,
        Action::Fill { into, from } => *into == block || from.contains(&Source::Local(block)),
    }
}
