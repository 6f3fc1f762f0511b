//! What the [fast path](super::fast_path) runs: a plan's first steps as instructions of one message or copy each.

use std::ops::Range;

use allround_plan::{Action, Area, Link, Plan, Source, Span, Step};
use allround_reduce::Kernel;

use super::edges::Edges;
use super::frame::Frame;
use crate::engine::call::{Call, LARGE_CALL, Reducer};
use crate::engine::message::{Port, Purpose, SINGLE_SEGMENT, segment};
use crate::engine::transport::Local;

pub(super) const MOST_SOURCES: usize = 16;

/// This bounds the instructions that a large call has.
const MOST_MESSAGES: usize = 64;

/// Copying more than this takes long enough to show in a call's recorded time. No protocol but the eager one takes less.
const BRIEF_BYTES: usize = 4 << 10;

/// Where a step's bytes begin: at an address before any [shift](crate::engine::Shifts), or at a packed offset.
#[derive(Clone, Copy)]
pub(super) struct Location {
    pub in_output: bool,
    pub at: usize,
}

/// A stream to or from a rank of this node.
#[derive(Clone, Copy)]
pub(super) struct Wire {
    pub peer: u16,
    pub stream: u16,
    /// Its [edge](Edges::position), or `u16::MAX`.
    pub edge: u16,
}

#[derive(Clone, Copy)]
pub(super) enum Party {
    Own(Location),
    Peer(Wire),
}

/// Whom a step sends to, or what it is filled from. The usual cases have names, and so get code without loops.
#[derive(Clone)]
pub(super) enum Parties {
    To(Wire),
    From(Wire),
    Own(Location),
    Pair(Pair),
    Many(Many),
}

/// The two operands of a reduction.
#[derive(Clone)]
pub(super) struct Pair {
    pub own: Location,
    pub wire: Wire,
    pub is_own_first: bool,
}

#[derive(Clone)]
pub(super) struct Many {
    /// Of [`Compiled::parties`].
    pub parties: Range<usize>,
    pub sends: bool,
    /// Whether the bytes do not lie together, so that locations are packed offsets.
    pub is_packed: bool,
}

/// How far a plan has come: so many whole steps, and so many bytes of the next.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    pub steps: usize,
    pub bytes: usize,
}

/// One message's share of a step.
pub(super) struct Instruction {
    pub location: Location,
    pub start: Progress,
    pub bytes: usize,
    /// The bytes of the whole step.
    pub total: usize,
    pub parties: Parties,
    /// Whether it begins a send that another protocol than the eager one might take.
    pub may_select: bool,
}

#[derive(Default)]
pub(crate) struct Compiled {
    pub(super) instructions: Vec<Instruction>,
    pub(super) parties: Vec<Party>,
    /// Whom the next call may well send to, if this one receives: those that it sends to, or else its sources.
    pub(super) next_peers: Vec<u16>,
    /// Whether it both sends and receives.
    pub(super) is_two_way: bool,
    pub(super) kernel: Option<Kernel>,
    /// Whether it sends little. The call's bookkeeping then waits for the `urgent` sends that it begins with.
    pub(super) is_brief: bool,
    pub(super) urgent: usize,
    /// Whether it is the whole plan.
    pub(super) is_whole: bool,
    /// Whether it is whole and all its messages are small. No peer then depends on the order in which it runs.
    pub(super) is_small: bool,
}

impl Compiled {
    #[inline]
    pub(super) fn clear(&mut self) {
        self.instructions.clear();
        self.parties.clear();
        self.next_peers.clear();
        self.urgent = 0;
        self.is_whole = false;
        self.is_small = false;
    }

    /// Adds the plan's steps up to the first that the fast path cannot take.
    pub(super) fn compile<L: Local>(
        &mut self,
        (call, plan, frame): (&Call, &Plan, &Frame),
        (members, edges): (&[u32], &Edges),
        (purpose, is_blocking): (&Purpose, bool),
        port: &Port<L>,
    ) {
        self.kernel = if let Reducer::Kernel(kernel) = call.reducer { Some(kernel) } else { None };
        if !plan.scratch.is_empty() || call.defers_output() {
            return;
        }
        let (capacity, depth) = (port.links.node.capacity(0), port.links.node.depth());
        let is_one_way = || {
            let mut directions = plan.steps.iter().filter(|step| has_peer(&step.action)).map(is_send);
            directions.next().is_some_and(|first| directions.all(|sends| sends == first))
        };
        // A plan that only sends or only receives has nothing to interleave, so a caller with a core can run it in order.
        let runs_in_order = (LARGE_CALL / port.copier.scale..=MOST_MESSAGES * capacity).contains(&call.larger_buffer())
            && is_blocking
            && !port.copier.is_oversubscribed
            && is_one_way();
        let (mut receives, mut has_sent, mut sent, mut largest) = (false, false, 0, 0);
        let mut add = |(index, step): (usize, &Step)| {
            let (Action::Send { from: span, .. } | Action::Fill { into: span, .. }) = step.action;
            let (range, sends, first) = (frame.range(span), is_send(step), self.parties.len());
            let total = range.len();
            if edges.omits_empty && total == 0 && has_peer(&step.action) {
                return Some(());
            }
            let message = segment(total, capacity, purpose, port);
            // All of a step must fit the channel. What may be passed on is left to the dataflow executor, which need not
            // wait for the last of it.
            let is_split_well = || {
                let is_passed_on = !sends && plan.steps[index..].iter().any(is_send);
                total <= depth / capacity * message && message.is_multiple_of(purpose.grain) && !is_passed_on
            };
            let is_small = total <= message.min(SINGLE_SEGMENT);
            let fits = match runs_in_order {
                true => message.is_multiple_of(purpose.grain) && total <= MOST_MESSAGES * message,
                false => !call.is_large() && (total <= message || is_split_well()),
            };
            (is_small || fits).then_some(())?;

            let wire = |link: &Link| {
                let member = members[link.peer as usize];
                let edge = edges.position(member, sends).map_or(u16::MAX, |edge| edge as u16);
                Party::Peer(Wire { peer: member as u16, stream: link.stream, edge })
            };
            let mut list = |is_packed: bool| {
                let locate = |span: Span, range: Range<usize>| {
                    (range.len() == total).then_some(())?;
                    let direct = || Some(call.buffer(span.area).direct(range.start, total)?.expose_provenance());
                    Some(Location {
                        in_output: span.area == Area::Output,
                        at: if is_packed { range.start } else { direct()? },
                    })
                };
                self.parties.truncate(first);
                match &step.action {
                    Action::Send { to, .. } => self.parties.extend(to.iter().map(wire)),
                    Action::Fill { from, .. } if from.len() > MOST_SOURCES => return None,
                    Action::Fill { from, .. } => {
                        for source in from {
                            self.parties.push(match source {
                                Source::Local(span) => Party::Own(locate(*span, frame.range(*span))?),
                                Source::Remote(link) => wire(link),
                            });
                        }
                    }
                }
                Some((locate(span, range.clone())?, is_packed))
            };
            let (location, is_packed) =
                list(false).or_else(|| (is_small && call.reducer.user_op().is_none()).then(|| list(true))?)?;
            let mut wires = self.parties[first..].iter().filter_map(Party::wire);
            if sends && !std::mem::replace(&mut has_sent, true) {
                self.next_peers.clear();
            }
            if sends || !has_sent {
                self.next_peers.extend(wires.clone().map(|wire| wire.peer));
            }
            receives |= !sends && wires.next().is_some();
            sent += if sends { total } else { 0 };
            largest = largest.max(total);
            let parties = Parties::of(&self.parties, Many { parties: first..self.parties.len(), sends, is_packed });
            let message = if let Parties::Own(_) = parties { usize::MAX } else { message };
            let mut offset = 0;
            loop {
                let (start, bytes) = (Progress { steps: index, bytes: offset }, message.min(total - offset));
                let may_select = step.lendable && !is_packed && offset == 0 && total > message.min(BRIEF_BYTES);
                self.instructions.push(Instruction {
                    location,
                    start,
                    bytes,
                    total,
                    parties: parties.clone(),
                    may_select,
                });
                offset += bytes;
                if offset == total {
                    return Some(());
                }
            }
        };
        self.is_whole = plan.steps.iter().enumerate().all(|step| add(step).is_some());
        self.is_brief = sent <= BRIEF_BYTES;
        self.urgent = self.instructions.iter().take_while(|it| self.is_brief && it.parties.is_plain_send()).count();
        self.is_small = self.is_whole && largest <= capacity.min(BRIEF_BYTES);
        self.is_two_way = has_sent && receives;
        if !receives {
            self.next_peers.clear();
        }
    }

    /// How far the plan has come when this instruction is the next.
    pub(super) fn progress(&self, next: usize) -> Progress {
        let end = || Progress { steps: self.instructions.last().map_or(0, |last| last.start.steps + 1), bytes: 0 };
        self.instructions.get(next).map_or_else(end, |next| next.start)
    }
}

impl Parties {
    #[inline]
    fn of(all: &[Party], many: Many) -> Self {
        match all[many.parties.clone()] {
            _ if many.is_packed => Self::Many(many),
            [Party::Peer(wire)] if many.sends => Self::To(wire),
            [Party::Peer(wire)] => Self::From(wire),
            [Party::Own(own)] => Self::Own(own),
            [Party::Own(own), Party::Peer(wire)] => Self::Pair(Pair { own, wire, is_own_first: true }),
            [Party::Peer(wire), Party::Own(own)] => Self::Pair(Pair { own, wire, is_own_first: false }),
            _ => Self::Many(many),
        }
    }

    fn is_plain_send(&self) -> bool {
        matches!(self, Self::To(_) | Self::Many(Many { sends: true, is_packed: false, .. }))
    }
}

impl Party {
    #[inline(always)]
    pub fn wire(&self) -> Option<&Wire> {
        if let Self::Peer(wire) = self { Some(wire) } else { None }
    }
}

fn is_send(step: &Step) -> bool {
    matches!(step.action, Action::Send { .. })
}

pub(super) fn has_peer(action: &Action) -> bool {
    match action {
        Action::Send { .. } => true,
        Action::Fill { from, .. } => from.iter().any(|source| matches!(source, Source::Remote(_))),
    }
}
