//! The fast path: a plan's first steps, each one small message or copy, run in program order with one number for state.
//! Anything unusual ends it.

use std::mem::MaybeUninit;
use std::ops::Range;

use allround_plan::{Action, Area, Link, Plan, Source, Span};
use allround_reduce::{Kernel, copy};

use super::frame::Frame;
use super::group::Identity;
use super::staging::Staging;
use super::transport::{Kind, Transport};
use super::{Call, Host, Reducer};

const MOST_SOURCES: usize = 16;

/// The addresses of a call's input and output.
pub type Bases = [usize; 2];

/// An address relative to one of the [`Bases`], so that a course serves any buffers of its shape.
#[derive(Clone, Copy)]
struct Spot {
    in_output: bool,
    offset: usize,
}

/// A lane to or from a rank of this node.
#[derive(Clone, Copy)]
struct Wire {
    peer: u16,
    lane: u16,
}

#[derive(Clone, Copy)]
enum Party {
    Local(Spot),
    Remote(Wire),
}

/// Whom a step sends to, or what it is filled from. The usual cases have names, and so get code without loops.
#[derive(Clone)]
enum Parties {
    To(Wire),
    ToMany(Range<usize>),
    From(Wire),
    Own(Spot),
    OwnThen(Spot, Wire),
    ThenOwn(Wire, Spot),
    FromMany(Range<usize>),
}

#[derive(Clone)]
struct Stride {
    spot: Spot,
    bytes: usize,
    parties: Parties,
}

/// The steps that a sprint can take, in bytes and peers.
#[derive(Default)]
pub(super) struct Course {
    strides: Vec<Stride>,
    parties: Vec<Party>,
    /// The peers that it sends to, if it also receives.
    answering: Vec<u16>,
    kernel: Option<Kernel>,
    /// Whether they are the whole plan.
    pub is_whole: bool,
}

impl Course {
    /// Lays out the plan's steps up to the first that has more than `largest` bytes, or none that lie together.
    pub fn lay_out(&mut self, call: &Call, plan: &Plan, members: &[u32], largest: usize) {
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
        let mut receives = false;
        let mut add = |action: &Action| {
            let (Action::Send { from: span, .. } | Action::Fill { into: span, .. }) = action;
            let ((spot, bytes), first) = (locate(*span).filter(|&(_, bytes)| bytes <= largest)?, self.parties.len());
            match action {
                Action::Send { to, .. } => self.parties.extend(to.iter().map(remote)),
                Action::Fill { from, .. } if from.len() > MOST_SOURCES => return None,
                Action::Fill { from, .. } => {
                    for source in from {
                        self.parties.push(match source {
                            Source::Local(span) => Party::Local(locate(*span).filter(|&(_, other)| other == bytes)?.0),
                            Source::Remote(link) => remote(link),
                        });
                    }
                }
            }
            let (sends, range) = (matches!(action, Action::Send { .. }), first..self.parties.len());
            let mut wires = self.parties[first..].iter().filter_map(Party::wire);
            if sends {
                self.answering.extend(wires.map(|wire| wire.peer));
            } else {
                receives |= wires.next().is_some();
            }
            let parties = match self.parties[first..] {
                [Party::Remote(wire)] if sends => Parties::To(wire),
                _ if sends => Parties::ToMany(range),
                [Party::Remote(wire)] => Parties::From(wire),
                [Party::Local(own)] => Parties::Own(own),
                [Party::Local(own), Party::Remote(wire)] => Parties::OwnThen(own, wire),
                [Party::Remote(wire), Party::Local(own)] => Parties::ThenOwn(wire, own),
                _ => Parties::FromMany(range),
            };
            self.strides.push(Stride { spot, bytes, parties });
            Some(())
        };
        self.is_whole = plan.steps.iter().all(|step| add(&step.action).is_some());
        if !receives {
            self.answering.clear();
        }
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
        (self.kernel, self.is_whole) = (other.kernel, other.is_whole);
    }
}

/// Where a sprint has stopped. It leaves no step half done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    Finished,
    /// After so many steps, for a message that has not come. It may go on from there.
    Waiting(usize),
    /// After so many steps, for good.
    Blocked(usize),
}

pub(super) struct Sprint<'a, T> {
    pub transport: &'a mut T,
    pub staging: &'a mut Staging,
    pub bases: Bases,
    pub identity: Identity,
    /// How many more times it may look for a message that has not come.
    pub looks: u32,
}

impl<T: Transport> Sprint<'_, T> {
    /// Goes on after `done` steps.
    ///
    /// # Safety
    /// The buffers are valid and shaped like the course's, and no other message of this call has been taken from the
    /// transport.
    #[inline(always)]
    pub unsafe fn run(mut self, course: &Course, mut done: usize, host: &mut impl Host) -> Stop {
        let mut published = false;
        let stop = loop {
            let Some(stride) = course.strides.get(done) else {
                break if course.is_whole { Stop::Finished } else { Stop::Blocked(done) };
            };
            let sends = matches!(stride.parties, Parties::To(_) | Parties::ToMany(_));
            if !sends && !std::mem::replace(&mut published, true) {
                host.published();
            }
            let (kernel, many) = (&course.kernel, |range: &Range<usize>| &course.parties[range.clone()]);
            // SAFETY: as the caller vouches.
            let taken = unsafe {
                use Party::{Local, Remote};
                match stride.parties {
                    Parties::To(wire) => self.send(stride, &[Remote(wire)]).ok_or(Stop::Blocked(done)),
                    Parties::ToMany(ref range) => self.send(stride, many(range)).ok_or(Stop::Blocked(done)),
                    Parties::From(wire) => self.fill(stride, &[Remote(wire)], kernel, done),
                    Parties::Own(own) => self.fill(stride, &[Local(own)], kernel, done),
                    Parties::OwnThen(own, wire) => self.fill(stride, &[Local(own), Remote(wire)], kernel, done),
                    Parties::ThenOwn(wire, own) => self.fill(stride, &[Remote(wire), Local(own)], kernel, done),
                    Parties::FromMany(ref range) => self.fill(stride, many(range), kernel, done),
                }
            };
            match taken {
                Ok(()) => done += 1,
                Err(stop) => break stop,
            }
        };
        if stop == Stop::Finished {
            course.answering.iter().for_each(|&peer| self.transport.claim_next(peer.into()));
        }
        if !published {
            host.published();
        }
        stop
    }

    #[inline(always)]
    fn address(&self, spot: Spot) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.bases[usize::from(spot.in_output)].wrapping_add(spot.offset))
    }

    #[inline(always)]
    unsafe fn send(&mut self, &Stride { spot, bytes, .. }: &Stride, to: &[Party]) -> Option<()> {
        let (from, identity) = (self.address(spot), self.identity);
        let wires = to.iter().filter_map(Party::wire);
        for wire in wires.clone() {
            self.transport.has_room(wire.peer.into(), bytes).then_some(())?;
        }
        let peers = wires.clone().map(|Wire { peer, lane }| (peer.into(), Kind::Data.envelope(identity, lane, bytes)));
        // SAFETY: a send's peers are distinct, each has room, and the spot holds `bytes`.
        unsafe { self.transport.send_on_node(peers, bytes, |message| self.staging.stage(message, from, bytes)) };
        for wire in wires {
            self.transport.anticipate(wire.peer.into(), bytes);
        }
        Some(())
    }

    #[inline(always)]
    unsafe fn fill(
        &mut self,
        stride: &Stride,
        from: &[Party],
        kernel: &Option<Kernel>,
        done: usize,
    ) -> Result<(), Stop> {
        let (out, bytes) = (self.address(stride.spot), stride.bytes);
        let mut operands = [MaybeUninit::<*const u8>::uninit(); MOST_SOURCES];
        let operands = &mut operands[..from.len()];
        for (operand, source) in operands.iter_mut().zip(from) {
            operand.write(match *source {
                Party::Local(spot) => self.address(spot),
                Party::Remote(Wire { peer, lane }) => self.await_message(peer.into(), lane, bytes, done)?,
            });
        }
        // SAFETY: every operand was just set, to `bytes` of a buffer or of a message that we still hold.
        unsafe {
            match (operands.assume_init_ref(), kernel) {
                _ if bytes == 0 => {}
                (&[only], _) => copy(out, only, bytes),
                (operands, Some(kernel)) => kernel.reduce_bytes(out, operands, bytes),
                (_, None) => return Err(Stop::Blocked(done)),
            }
        }
        for peer in from.iter().filter_map(Party::wire).map(|wire| wire.peer.into()) {
            let ticket = self.transport.take(peer);
            // SAFETY: the message had arrived, and has been used.
            unsafe { self.transport.release(peer, ticket) };
        }
        Ok(())
    }

    /// The peer's next message, if it is the whole of this lane.
    #[inline(always)]
    fn await_message(&mut self, peer: u32, lane: u16, bytes: usize, done: usize) -> Result<*const u8, Stop> {
        let expected = Kind::Data.envelope(self.identity, lane, bytes);
        loop {
            if let Some(arrival) = self.transport.peek(peer) {
                let is_ours = arrival.envelope == expected && arrival.bytes == bytes;
                return if is_ours { Ok(arrival.data) } else { Err(Stop::Blocked(done)) };
            }
            self.looks = self.looks.checked_sub(1).ok_or(Stop::Waiting(done))?;
            std::hint::spin_loop();
        }
    }
}

impl Party {
    #[inline(always)]
    fn wire(&self) -> Option<Wire> {
        if let Self::Remote(wire) = *self { Some(wire) } else { None }
    }
}
