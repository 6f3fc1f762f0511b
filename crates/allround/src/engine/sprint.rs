//! The fast path: a [`Course`] run in program order, with one number for state. Anything unusual ends it.

use std::mem::MaybeUninit;
use std::ops::Range;

use allround_reduce::{Kernel, copy};

use super::Host;
use super::course::{Bases, Course, MOST_SOURCES, Parties, Party, Spot, Stride, Wire};
use super::edges::Edges;
use super::group::Identity;
use super::staging::Staging;
use super::transport::{Kind, Transport};

/// Where a sprint has stopped. It leaves no stride half done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    Finished,
    /// After so many strides, for a message that has not come. It may go on from there.
    Waiting(usize),
    /// After so many strides, for good.
    Blocked(usize),
}

pub(super) struct Sprint<'a, T> {
    pub transport: &'a mut T,
    pub staging: &'a mut Staging,
    pub bases: Bases,
    pub identity: Identity,
    pub edges: &'a Edges,
    /// How many more times it may look for a message that has not come.
    pub looks: u32,
}

impl<T: Transport> Sprint<'_, T> {
    /// Goes on after `done` strides.
    ///
    /// # Safety
    /// The buffers are valid and shaped like the course's, and only sprints have taken this call's messages from the
    /// transport.
    #[inline(always)]
    pub unsafe fn run(mut self, course: &Course, mut done: usize, host: &mut impl Host) -> Stop {
        let mut published = false;
        let stop = loop {
            let Some(stride) = course.strides.get(done) else {
                break if course.is_whole { Stop::Finished } else { Stop::Blocked(done) };
            };
            let is_urgent = course.is_brief && matches!(stride.parties, Parties::To(_) | Parties::ToMany(_));
            if !is_urgent && !std::mem::replace(&mut published, true) {
                host.published();
            }
            let (kernel, many) = (&course.kernel, |range: &Range<usize>| &course.parties[range.clone()]);
            // SAFETY: as the caller vouches.
            let taken = unsafe {
                use Party::{Local, Remote};
                match stride.parties {
                    Parties::To(wire) => self.send(stride, &[Remote(wire)], kernel).ok_or(Stop::Blocked(done)),
                    Parties::ToMany(ref range) => self.send(stride, many(range), kernel).ok_or(Stop::Blocked(done)),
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
    fn address(&self, spot: Spot, stride: &Stride) -> *mut u8 {
        let base = self.bases[usize::from(spot.in_output)];
        std::ptr::with_exposed_provenance_mut(base.wrapping_add(spot.offset).wrapping_add(stride.start.bytes))
    }

    /// Whether a step's bytes are to be referred to or lent, which takes an operation.
    #[inline(never)]
    fn spares_copies(&mut self, from: *const u8, total: usize, to: &[Party], reduces: bool) -> bool {
        let mut peers = to.iter().filter_map(Party::wire).map(|wire| u32::from(wire.peer));
        peers.clone().any(|peer| self.transport.locate(peer, from, total).is_some())
            || (to.len(), reduces) == (1, false)
                && self.staging.may_lend(total)
                && peers.all(|peer| self.transport.has_single_copy(peer))
                && !self.staging.passes_up_loan()
    }

    #[inline(always)]
    unsafe fn send(&mut self, stride: &Stride, to: &[Party], kernel: &Option<Kernel>) -> Option<()> {
        let (from, identity, bytes, total) =
            (self.address(stride.spot, stride), self.identity, stride.bytes, stride.total);
        if stride.may_spare_copies && self.spares_copies(from, total, to, kernel.is_some()) {
            return None;
        }
        let wires = to.iter().filter_map(Party::wire);
        for wire in wires.clone() {
            let peer = wire.peer.into();
            (self.transport.has_room(peer, bytes) && !self.transport.is_congested(peer)).then_some(())?;
        }
        let edges = self.edges;
        let peers = wires.clone().map(|Wire { peer, lane }| {
            let identity = identity.with_key(edges.key(peer.into(), true, identity.key));
            (peer.into(), Kind::Data.envelope(identity, lane, total))
        });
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
        let (out, bytes) = (self.address(stride.spot, stride), stride.bytes);
        let mut operands = [MaybeUninit::<*const u8>::uninit(); MOST_SOURCES];
        let operands = &mut operands[..from.len()];
        for (operand, source) in operands.iter_mut().zip(from) {
            operand.write(match *source {
                Party::Local(spot) => self.address(spot, stride),
                Party::Remote(Wire { peer, lane }) => self.await_message(peer.into(), lane, stride, done)?,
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

    /// The peer's next message, if it is this stride's.
    #[inline(always)]
    fn await_message(&mut self, peer: u32, lane: u16, stride: &Stride, done: usize) -> Result<*const u8, Stop> {
        let identity = self.identity.with_key(self.edges.key(peer, false, self.identity.key));
        let expected = Kind::Data.envelope(identity, lane, stride.total);
        loop {
            if let Some(arrival) = self.transport.peek(peer) {
                let is_ours = arrival.envelope == expected && arrival.bytes == stride.bytes;
                return if is_ours { Ok(arrival.data) } else { Err(Stop::Blocked(done)) };
            }
            self.looks = self.looks.checked_sub(1).ok_or(Stop::Waiting(done))?;
            if self.staging.crowded { std::thread::yield_now() } else { std::hint::spin_loop() }
        }
    }
}
