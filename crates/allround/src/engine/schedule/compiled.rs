//! What the [fast path](super::fast_path) runs: a plan's first steps as instructions of one message or copy each.

use std::ops::Range;

use allround_plan::{Action, Area, Link, Plan, Source, Span, Step};
use allround_reduce::Kernel;

use super::edges::Edges;
use super::frame::{Frame, Home};
use crate::engine::call::{Buffer, Call, LARGE_CALL, Reducer};
use crate::engine::message::{Port, Purpose, SINGLE_SEGMENT, segment};
use crate::engine::transport::Local;

pub(super) const MOST_SOURCES: usize = 16;

/// This bounds the instructions that a large call has.
const MOST_MESSAGES: usize = 64;

/// Copying more than this takes long enough to show in a call's recorded time. No protocol but the eager one takes less.
const BRIEF_BYTES: usize = 4 << 10;

/// A call that needs more scratch memory is left to the dataflow executor.
pub(super) const MOST_SCRATCH: usize = SINGLE_SEGMENT;

/// Where a step's bytes begin: at an address before any [shift](crate::engine::Shifts), or at an offset if they are packed
/// or in scratch memory.
#[derive(Clone, Copy)]
pub(super) struct Location {
    pub base: Base,
    pub at: usize,
}

impl Location {
    /// That of a packed one, which is never in scratch memory.
    #[inline(always)]
    pub fn buffer(self, call: &Call) -> &Buffer {
        if self.base == Base::Output { &call.output } else { &call.input }
    }
}

/// It takes a whole word, or what holds it would be copied in odd pieces.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(usize)]
pub(super) enum Base {
    Input,
    Output,
    Scratch,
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
#[derive(Clone, Copy)]
pub(super) enum Parties {
    To(Wire),
    From(Wire),
    Own(Location),
    Pair(Pair),
    Many(Many),
}

/// The two operands of a reduction.
#[derive(Clone, Copy)]
pub(super) struct Pair {
    pub own: Location,
    pub wire: Wire,
    pub is_own_first: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Many {
    /// Its share of [`Compiled::parties`].
    pub first: usize,
    pub end: usize,
    pub sends: bool,
    /// Whether locations are packed offsets: the bytes do not lie together, or the result overlaps an operand.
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
    pub(super) scratch_bytes: usize,
    homes: Vec<Home>,
    /// The most that is sure to be one small message.
    small_bytes: usize,
}

impl Compiled {
    #[inline]
    pub(super) fn clear(&mut self) {
        self.instructions.clear();
        self.parties.clear();
        self.next_peers.clear();
        self.urgent = 0;
        self.scratch_bytes = 0;
        self.is_whole = false;
        self.is_small = false;
    }

    /// Adds the plan's steps up to the first that the fast path cannot take.
    pub(super) fn compile<L: Local>(
        &mut self,
        (call, plan, frame): (&Call, &Plan, &Frame),
        (members, edges): (&[u32], &Edges),
        (purpose, window): (&Purpose, usize),
        port: &Port<L>,
    ) {
        self.kernel = if let Reducer::Kernel(kernel) = call.reducer { Some(kernel) } else { None };
        if !plan.scratch.is_empty() && !self.lay_out_scratch(call, frame, window) {
            return;
        }
        let (capacity, depth) = (port.links.node.capacity(0), port.links.node.depth());
        let is_one_way = || {
            let mut directions = plan.steps.iter().filter(|step| has_peer(&step.action)).map(is_send);
            directions.next().is_some_and(|first| directions.all(|sends| sends == first))
        };
        // A plan that only sends or only receives has nothing to interleave, so a caller with a core can run it in order.
        let runs_in_order = (LARGE_CALL / port.copier.scale..=MOST_MESSAGES * capacity).contains(&call.larger_buffer())
            && !port.copier.is_oversubscribed
            && is_one_way();
        let (mut receives, mut has_sent, mut sent, mut largest) = (false, false, 0, 0);
        let context = Context { frame, members, edges, homes: &self.homes };
        let mut add = |(index, step): (usize, &Step)| {
            let span = step.action.span();
            let (range, sends) = (frame.range(span), is_send(step));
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
            let fits = || match runs_in_order {
                true => message.is_multiple_of(purpose.grain) && total <= MOST_MESSAGES * message,
                false => !call.is_large() && (total <= message || is_split_well()),
            };
            let is_small = total <= message.min(SINGLE_SEGMENT);
            (is_small || fits()).then_some(())?;

            let usual = context.locate(span, &range, false).zip(context.usual_parties(&step.action, total));
            let (location, parties) = usual
                .or_else(|| context.list_parties(&step.action, false, &mut self.parties))
                .filter(|(location, it)| !call.defers_output() || it.read_safely(&self.parties, location.at, total))
                .or_else(|| is_small.then(|| context.list_parties(&step.action, true, &mut self.parties))?)?;
            if sends && !std::mem::replace(&mut has_sent, true) {
                self.next_peers.clear();
            }
            visit_links(&step.action, |link| {
                receives |= !sends;
                if sends || !has_sent {
                    self.next_peers.push(members[link.peer as usize] as u16);
                }
            });
            sent += if sends { total } else { 0 };
            largest = largest.max(total);
            let message = if let Parties::Own(_) = parties { usize::MAX } else { message };
            let is_packed = matches!(parties, Parties::Many(Many { is_packed: true, .. }));
            let (is_lendable, mut offset) = (step.lendable && !is_packed && location.base != Base::Scratch, 0);
            loop {
                let (start, bytes) = (Progress { steps: index, bytes: offset }, message.min(total - offset));
                let may_select = total > message.min(BRIEF_BYTES) && is_lendable && offset == 0;
                self.instructions.push(Instruction { location, start, bytes, total, parties, may_select });
                offset += bytes;
                if offset == total {
                    return Some(());
                }
            }
        };
        self.is_whole = plan.steps.iter().enumerate().all(|step| add(step).is_some());
        self.is_brief = sent <= BRIEF_BYTES;
        self.urgent = self.instructions.iter().take_while(|it| self.is_brief && it.parties.is_plain_send()).count();
        self.small_bytes = segment(0, capacity, purpose, port).min(BRIEF_BYTES);
        self.is_small = self.is_whole && largest <= capacity.min(BRIEF_BYTES);
        self.is_two_way = has_sent && receives;
        if !receives {
            self.next_peers.clear();
        }
        if call.defers_output() && !self.spares_input() {
            self.clear();
        }
    }

    /// Whether nothing is read once the output has overwritten it: only the last instruction writes, with a kernel, and it reads
    /// safely. The dataflow executor can then take over before any of them.
    pub(super) fn spares_input(&self) -> bool {
        let Some((last, earlier)) = self.instructions.split_last() else { return false };
        let writes_once = self.scratch_bytes == 0 && earlier.iter().all(|it| it.location.base == Base::Input);
        let reads_safely = last.parties.read_safely(&self.parties, last.location.at, last.bytes);
        self.is_whole && self.kernel.is_some() && writes_once && reads_safely
    }

    /// Says whether the fast path can hold the call's scratch memory. Other calls would overwrite it while a user op ran.
    fn lay_out_scratch(&mut self, call: &Call, frame: &Frame, window: usize) -> bool {
        let bytes = frame.lay_out_scratch(window, 0, &mut self.homes);
        let fits = bytes <= MOST_SCRATCH && self.homes.iter().all(|(_, stride)| stride.is_none());
        let is_held = fits && call.reducer.user_op().is_none();
        self.scratch_bytes = if is_held { bytes } else { 0 };
        is_held
    }

    /// Gives a small schedule a call's new sizes and places, if each step is still one small message or copy and the same
    /// ones are left out. Otherwise it must be compiled anew.
    #[inline(always)]
    pub(super) fn follow_sizes(&mut self, plan: &Plan, frame: &Frame, omits_empty: bool) -> Option<()> {
        let (most, mut sent) = ((self.is_small && plan.scratch.is_empty()).then_some(self.small_bytes)?, 0);
        let mut instructions = &mut self.instructions[..];
        for (index, step) in plan.steps.iter().enumerate() {
            let (at, bytes) = frame.run(step.action.span()).filter(|(_, bytes)| *bytes <= most)?;
            let is_left_out = omits_empty && bytes == 0 && has_peer(&step.action);
            (is_left_out != instructions.first().is_some_and(|it| it.start.steps == index)).then_some(())?;
            if is_left_out {
                continue;
            }
            let it = instructions.split_off_first_mut()?;
            (it.location.at, it.bytes, it.total) = (at, bytes, bytes);
            match (&mut it.parties, &step.action) {
                (Parties::To(_) | Parties::Many(Many { sends: true, is_packed: false, .. }), _) => sent += bytes,
                (Parties::From(_), _) => {}
                (Parties::Own(own) | Parties::Pair(Pair { own, .. }), Action::Fill { from, .. }) => {
                    let ([Source::Local(source), ..] | [_, Source::Local(source)]) = from[..] else { return None };
                    own.at = frame.run(source).filter(|(_, own_bytes)| *own_bytes == bytes)?.0;
                }
                _ => return None,
            }
        }
        (instructions.is_empty() && self.is_brief == (sent <= BRIEF_BYTES)).then_some(())
    }

    /// Whether the whole plan is plain copies between the input and the output.
    pub(super) fn only_copies(&self) -> bool {
        self.is_whole
            && self.scratch_bytes == 0
            && self.instructions.iter().all(|it| matches!(it.parties, Parties::Own(_)))
    }

    /// How far the plan has come when this instruction is the next.
    pub(super) fn progress(&self, next: usize) -> Progress {
        let end = || Progress { steps: self.instructions.last().map_or(0, |last| last.start.steps + 1), bytes: 0 };
        self.instructions.get(next).map_or_else(end, |next| next.start)
    }
}

/// What turns a step's spans and links into locations and wires.
struct Context<'a> {
    frame: &'a Frame<'a>,
    members: &'a [u32],
    edges: &'a Edges,
    homes: &'a [Home],
}

impl Context<'_> {
    #[inline(always)]
    fn wire(&self, link: &Link, sends: bool) -> Wire {
        let member = self.members[link.peer as usize];
        let edge = self.edges.position(member, sends).map_or(u16::MAX, |edge| edge as u16);
        Wire { peer: member as u16, stream: link.stream, edge }
    }

    /// `None` for bytes that would have to be packed, unless they are.
    #[inline(always)]
    fn locate(&self, span: Span, range: &Range<usize>, is_packed: bool) -> Option<Location> {
        if let Area::Scratch(index) = span.area {
            return (!is_packed)
                .then(|| Location { base: Base::Scratch, at: self.homes[index as usize].0 + range.start });
        }
        let at = if is_packed { range.start } else { self.frame.address(span, range)?.expose_provenance() };
        Some(Location { base: if span.area == Area::Output { Base::Output } else { Base::Input }, at })
    }

    /// The same for an operand, which must have so many bytes.
    #[inline(always)]
    fn operand(&self, span: Span, bytes: usize, is_packed: bool) -> Option<Location> {
        self.locate(span, &Some(self.frame.range(span)).filter(|range| range.len() == bytes)?, is_packed)
    }

    /// Those that have a name, for a step of so many bytes.
    #[inline(always)]
    fn usual_parties(&self, action: &Action, bytes: usize) -> Option<Parties> {
        let pair = |own: Span, link, is_own_first| {
            let (own, wire) = (self.operand(own, bytes, false)?, self.wire(link, false));
            Some(Parties::Pair(Pair { own, wire, is_own_first }))
        };
        match action {
            Action::Send { to, .. } => to.as_array().map(|[link]| Parties::To(self.wire(link, true))),
            Action::Fill { from, .. } => match &from[..] {
                [Source::Remote(link)] => Some(Parties::From(self.wire(link, false))),
                [Source::Local(own)] => self.operand(*own, bytes, false).map(Parties::Own),
                [Source::Local(own), Source::Remote(link)] => pair(*own, link, true),
                [Source::Remote(link), Source::Local(own)] => pair(*own, link, false),
                _ => None,
            },
        }
    }

    /// Adds any step's parties to a list, and gives its location with them.
    fn list_parties(&self, action: &Action, is_packed: bool, list: &mut Vec<Party>) -> Option<(Location, Parties)> {
        let span = action.span();
        let (range, first) = (self.frame.range(span), list.len());
        let location = self.locate(span, &range, is_packed)?;
        match action {
            Action::Send { to, .. } => list.extend(to.iter().map(|link| Party::Peer(self.wire(link, true)))),
            Action::Fill { from, .. } if from.len() > MOST_SOURCES => return None,
            Action::Fill { from, .. } => {
                for source in from {
                    list.push(match source {
                        Source::Local(own) => Party::Own(self.operand(*own, range.len(), is_packed)?),
                        Source::Remote(link) => Party::Peer(self.wire(link, false)),
                    });
                }
            }
        }
        let sends = matches!(action, Action::Send { .. });
        Some((location, Parties::Many(Many { first, end: list.len(), sends, is_packed })))
    }
}

impl Parties {
    /// Whether a kernel may fill so many bytes there: each own operand is that very place or lies apart from it, or the result
    /// is made elsewhere first.
    fn read_safely(&self, list: &[Party], at: usize, bytes: usize) -> bool {
        let is_safe = |own: &Location| own.at == at || own.at.abs_diff(at) >= bytes;
        match self {
            Self::To(_) | Self::From(_) | Self::Many(Many { sends: true, .. }) => true,
            Self::Own(own) | Self::Pair(Pair { own, .. }) => is_safe(own),
            Self::Many(Many { first, end, is_packed: true, .. }) => end - first > 1,
            Self::Many(Many { first, end, .. }) => {
                list[*first..*end].iter().all(|it| !matches!(it, Party::Own(own) if !is_safe(own)))
            }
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

#[inline(always)]
pub(super) fn visit_links(action: &Action, mut visit: impl FnMut(&Link)) {
    match action {
        Action::Send { to, .. } => to.iter().for_each(visit),
        Action::Fill { from, .. } => from.iter().for_each(|source| {
            if let Source::Remote(link) = source {
                visit(link);
            }
        }),
    }
}

pub(super) fn has_peer(action: &Action) -> bool {
    match action {
        Action::Send { .. } => true,
        Action::Fill { from, .. } => from.iter().any(|source| matches!(source, Source::Remote(_))),
    }
}
