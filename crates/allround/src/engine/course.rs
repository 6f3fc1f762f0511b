//! What a [sprint](super::sprint) runs: a plan's first steps in bytes and peers, one message or copy at a time.

use std::ops::Range;

use allround_plan::{Action, Area, Link, Plan, Source, Span};
use allround_reduce::Kernel;

use super::frame::Frame;
use super::operation::has_peer;
use super::{Call, Reducer};

pub(super) const MOST_SOURCES: usize = 16;

/// Copying more than this takes long enough to show in a call's recorded time.
const BRIEF_BYTES: usize = 4 << 10;

/// The addresses of a call's input and output.
pub type Bases = [usize; 2];

/// An address relative to one of the [`Bases`], so that a course serves any buffers of its shape.
#[derive(Clone, Copy)]
pub(super) struct Spot {
    pub in_output: bool,
    pub offset: usize,
}

/// A lane to or from a rank of this node.
#[derive(Clone, Copy)]
pub(super) struct Wire {
    pub peer: u16,
    pub lane: u16,
}

#[derive(Clone, Copy)]
pub(super) enum Party {
    Local(Spot),
    Remote(Wire),
}

/// Whom a step sends to, or what it is filled from. The usual cases have names, and so get code without loops.
#[derive(Clone)]
pub(super) enum Parties {
    To(Wire),
    ToMany(Range<usize>),
    From(Wire),
    Own(Spot),
    OwnThen(Spot, Wire),
    ThenOwn(Wire, Spot),
    FromMany(Range<usize>),
}

/// How far a plan has come: so many whole steps, and so many bytes of the next.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    pub steps: usize,
    pub bytes: usize,
}

/// One message's share of a step. Its spots are where the whole step begins.
#[derive(Clone)]
pub(super) struct Stride {
    pub spot: Spot,
    pub start: Progress,
    pub bytes: usize,
    /// The bytes of the whole step.
    pub total: usize,
    pub parties: Parties,
    /// Whether it begins a send that an operation might make with fewer copies.
    pub may_spare_copies: bool,
}

#[derive(Default)]
pub(super) struct Course {
    pub strides: Vec<Stride>,
    pub parties: Vec<Party>,
    /// The peers that it sends to, if it also receives.
    pub answering: Vec<u16>,
    pub kernel: Option<Kernel>,
    /// Whether it sends so little that the call's bookkeeping can wait for that.
    pub is_brief: bool,
    /// Whether it is the whole plan.
    pub is_whole: bool,
}

impl Course {
    /// Lays out the plan's steps up to the first whose bytes do not lie together, or for which `message` gives no size.
    pub fn lay_out(
        &mut self,
        call: &Call,
        plan: &Plan,
        members: &[u32],
        omits_empty: bool,
        message: impl Fn(usize) -> Option<usize>,
    ) {
        self.clear();
        self.kernel = if let Reducer::Kernel(kernel) = call.reducer { Some(kernel) } else { None };
        if !plan.scratch.is_empty() || call.reducer.needs_caller() || call.defers_output() {
            return;
        }
        let (frame, bases) = (Frame::new(call, plan), call.bases());
        let locate = |span: Span| {
            let ((address, bytes), in_output) = (frame.direct(span)?, span.area == Area::Output);
            let offset = address.expose_provenance().wrapping_sub(bases[usize::from(in_output)]);
            Some((Spot { in_output, offset }, bytes))
        };
        let remote = |link: &Link| Party::Remote(Wire { peer: members[link.peer as usize] as u16, lane: link.lane });
        let is_send = |action: &Action| matches!(action, Action::Send { .. });
        let (mut receives, mut sent) = (false, 0);
        let mut add = |index: usize| {
            let (step, first) = (&plan.steps[index], self.parties.len());
            let (Action::Send { from: span, .. } | Action::Fill { into: span, .. }) = step.action;
            let ((spot, total), sends) = (locate(span)?, is_send(&step.action));
            if omits_empty && total == 0 && has_peer(&step.action) {
                return Some(());
            }
            let message = message(total)?;
            // What may be passed on is left to an operation, which need not wait for the last of it.
            if total > message && !sends && plan.steps[index..].iter().any(|later| is_send(&later.action)) {
                return None;
            }
            match &step.action {
                Action::Send { to, .. } => self.parties.extend(to.iter().map(remote)),
                Action::Fill { from, .. } if from.len() > MOST_SOURCES => return None,
                Action::Fill { from, .. } => {
                    for source in from {
                        self.parties.push(match source {
                            Source::Local(span) => Party::Local(locate(*span).filter(|&(_, other)| other == total)?.0),
                            Source::Remote(link) => remote(link),
                        });
                    }
                }
            }
            let mut wires = self.parties[first..].iter().filter_map(Party::wire);
            if sends {
                self.answering.extend(wires.map(|wire| wire.peer));
                sent += total;
            } else {
                receives |= wires.next().is_some();
            }
            let parties = Parties::of(&self.parties, first, sends);
            let message = if let Parties::Own(_) = parties { usize::MAX } else { message };
            self.strides.extend((0..total.max(1)).step_by(message).map(|offset| Stride {
                spot,
                start: Progress { steps: index, bytes: offset },
                bytes: message.min(total - offset),
                total,
                parties: parties.clone(),
                may_spare_copies: step.lendable && offset == 0 && total > message.min(BRIEF_BYTES),
            }));
            Some(())
        };
        self.is_whole = (0..plan.steps.len()).all(|index| add(index).is_some());
        self.is_brief = sent <= BRIEF_BYTES;
        if !receives {
            self.answering.clear();
        }
    }

    /// How far the plan has come after so many strides.
    pub fn progress(&self, done: usize) -> Progress {
        let end = || Progress { steps: self.strides.last().map_or(0, |last| last.start.steps + 1), bytes: 0 };
        self.strides.get(done).map_or_else(end, |next| next.start)
    }

    #[inline]
    pub fn clear(&mut self) {
        self.strides.clear();
        self.parties.clear();
        self.answering.clear();
        self.is_whole = false;
    }

    #[inline]
    pub fn copy_from(&mut self, other: &Self) {
        self.strides.clone_from(&other.strides);
        self.parties.clone_from(&other.parties);
        self.answering.clone_from(&other.answering);
        (self.kernel, self.is_brief, self.is_whole) = (other.kernel, other.is_brief, other.is_whole);
    }
}

impl Parties {
    fn of(all: &[Party], first: usize, sends: bool) -> Self {
        match all[first..] {
            [Party::Remote(wire)] if sends => Self::To(wire),
            _ if sends => Self::ToMany(first..all.len()),
            [Party::Remote(wire)] => Self::From(wire),
            [Party::Local(own)] => Self::Own(own),
            [Party::Local(own), Party::Remote(wire)] => Self::OwnThen(own, wire),
            [Party::Remote(wire), Party::Local(own)] => Self::ThenOwn(wire, own),
            _ => Self::FromMany(first..all.len()),
        }
    }
}

impl Party {
    #[inline(always)]
    pub fn wire(&self) -> Option<Wire> {
        if let Self::Remote(wire) = *self { Some(wire) } else { None }
    }
}
