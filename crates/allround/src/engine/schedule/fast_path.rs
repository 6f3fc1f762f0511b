//! The fast path: a [compiled](super::compiled) schedule run in program order, with one number for state.
//!
//! Its `unsafe` methods have one contract: the prepared call's buffers are valid once shifted, and only the fast path
//! has used the call's messages.

use std::mem::MaybeUninit;
use std::ops::Range;

use allround_reduce::copy;

use super::compiled::{Instruction, Location, MOST_SOURCES, Parties, Party, Wire};
use super::parked::Awaited;
use super::prepared::Prepared;
use super::user_op::Job;
use crate::engine::call::{Buffer, Caller, Shifts};
use crate::engine::message::{Copier, Kind, Label, Matching, Offer, Port, select};
use crate::engine::transport::Local;

/// Where the fast path has stopped, with the instruction that is next. It leaves none half done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    Finished,
    /// It may go on from there.
    Waiting(usize, Awaited),
    /// The workspace has a job for the user op. It may go on once that has run.
    Reducing(usize),
    /// The rest is for the dataflow executor.
    Blocked(usize),
}

/// Memory that one instruction, or one turn of a step, uses.
#[derive(Default)]
pub(crate) struct Workspace {
    pub(super) operands: Vec<*const u8>,
    /// Packed copies of what is not one run of memory, and a result on its way to its place. Used as spare capacity.
    pub(super) packed: Vec<u8>,
    pub job: Job,
}

// SAFETY: the pointers mean nothing between turns.
unsafe impl Send for Workspace {}

pub(super) struct FastPath<'a, L> {
    pub port: &'a mut Port<L>,
    pub matching: &'a mut Matching,
    pub workspace: &'a mut Workspace,
    pub prepared: &'a Prepared,
    pub shifts: Shifts,
    pub label: Label,
    pub edge_keys: &'a [u64],
    /// How many more times it may look for a message or for room.
    pub looks: u32,
    /// Whether it may stop for a user op.
    pub may_reduce: bool,
}

type Operands = [MaybeUninit<*const u8>; MOST_SOURCES];

impl<L: Local> FastPath<'_, L> {
    #[inline(always)]
    pub unsafe fn run(self, next: usize, caller: &mut impl Caller) -> Stop {
        // SAFETY: both have the module's contract.
        unsafe {
            if self.matching.has_unexpected() {
                std::hint::cold_path();
                caller.published();
                return self.run_with_unexpected(next);
            }
            self.execute::<false>(next, caller)
        }
    }

    #[inline(never)]
    unsafe fn run_with_unexpected(mut self, next: usize) -> Stop {
        let own_key = [self.label.key];
        let keys = if self.prepared.is_numbered() { &own_key } else { self.edge_keys };
        let has = |path: &Self, is_wanted: fn(Kind) -> bool| {
            keys.iter().flat_map(|&key| path.matching.unexpected(key)).any(|it| is_wanted(Kind::of(&it.envelope)))
        };
        if has(&self, |kind| kind != Kind::DATA) {
            return Stop::Blocked(next);
        }
        // SAFETY: the module's contract.
        match unsafe { self.reborrow().execute::<true>(next, &mut ()) } {
            // The dataflow executor finds that no step wants it.
            Stop::Finished if has(&self, |_| true) => Stop::Blocked(self.prepared.compiled.instructions.len()),
            stop => stop,
        }
    }

    fn reborrow(&mut self) -> FastPath<'_, L> {
        FastPath { port: self.port, matching: self.matching, workspace: self.workspace, ..*self }
    }

    /// `QUEUED` is whether a message may be in the unexpected queue.
    #[inline(always)]
    unsafe fn execute<const QUEUED: bool>(mut self, mut next: usize, caller: &mut impl Caller) -> Stop {
        let (compiled, mut published) = (&self.prepared.compiled, false);
        let stop = loop {
            let Some(it) = compiled.instructions.get(next) else {
                break if compiled.is_whole { Stop::Finished } else { Stop::Blocked(next) };
            };
            let is_urgent = compiled.is_brief && matches!(it.parties, Parties::To(_) | Parties::ToMany(_));
            if !is_urgent && !std::mem::replace(&mut published, true) {
                caller.published();
            }
            let many = |range: &Range<usize>| &compiled.parties[range.clone()];
            // SAFETY: the module's contract, and the instruction is one of this schedule's.
            let result = unsafe {
                use Party::{Own, Peer};
                match it.parties {
                    Parties::To(wire) => self.send(it, &[Peer(wire)], next),
                    Parties::ToMany(ref range) => self.send(it, many(range), next),
                    Parties::From(wire) => self.receive_reduce::<QUEUED>(it, &[Peer(wire)], next),
                    Parties::Own(own) => self.receive_reduce::<QUEUED>(it, &[Own(own)], next),
                    Parties::OwnThen(own, wire) => self.receive_reduce::<QUEUED>(it, &[Own(own), Peer(wire)], next),
                    Parties::ThenOwn(wire, own) => self.receive_reduce::<QUEUED>(it, &[Peer(wire), Own(own)], next),
                    Parties::FromMany(ref range) => self.receive_reduce::<QUEUED>(it, many(range), next),
                    Parties::PackTo(ref range) => self.reborrow().pack(it, many(range), next),
                    Parties::UnpackFrom(ref range) => self.reborrow().unpack(it, many(range), next),
                }
            };
            match result {
                Ok(()) => next += 1,
                Err(stop) => break stop,
            }
        };
        if stop == Stop::Finished {
            compiled.answering.iter().for_each(|&peer| self.port.links.node.claim_next(peer.into()));
        }
        if !published {
            caller.published();
        }
        stop
    }

    #[inline(always)]
    fn address(&self, location: Location, it: &Instruction) -> *mut u8 {
        let shift = self.shifts[usize::from(location.in_output)];
        std::ptr::with_exposed_provenance_mut(location.at.wrapping_add(shift).wrapping_add(it.start.bytes))
    }

    fn buffer(&self, Location { in_output, .. }: Location) -> Buffer {
        let call = &self.prepared.call;
        if in_output { &call.output } else { &call.input }.shifted(self.shifts[usize::from(in_output)])
    }

    #[inline(always)]
    fn label(&self, wire: Wire) -> Label {
        let key = self.edge_keys.get(usize::from(wire.edge)).map_or(self.label.key, |key| *key);
        Label { key, number: wire.stream, ..self.label }
    }

    #[inline(always)]
    fn pause(&mut self, stop: Stop) -> Result<(), Stop> {
        self.looks = self.looks.checked_sub(1).ok_or(stop)?;
        if self.port.copier.is_oversubscribed {
            std::thread::yield_now()
        } else {
            std::hint::spin_loop()
        }
        Ok(())
    }

    #[inline(always)]
    unsafe fn send(&mut self, it: &Instruction, to: &[Party], next: usize) -> Result<(), Stop> {
        let from = self.address(it.location, it);
        if it.may_select && !is_eager(self.port, self.prepared, from, it.total, to) {
            return Err(Stop::Blocked(next));
        }
        // SAFETY: the location holds the instruction's bytes, and that is all that is written.
        unsafe { self.post(it, to, next, |copier, message| copier.fill(message, from, it.bytes)) }
    }

    #[inline(never)]
    unsafe fn pack(mut self, it: &Instruction, to: &[Party], next: usize) -> Result<(), Stop> {
        let buffer = self.buffer(it.location);
        // SAFETY: the buffer holds the instruction's bytes from this offset, and that is all that is written.
        unsafe { self.post(it, to, next, |_, message| buffer.read(it.location.at, message, it.bytes)) }
    }

    /// `fill` must write no more than the instruction's bytes.
    #[inline(always)]
    unsafe fn post(
        &mut self,
        it: &Instruction,
        to: &[Party],
        next: usize,
        fill: impl Fn(&mut Copier, *mut u8),
    ) -> Result<(), Stop> {
        let wires = to.iter().filter_map(Party::wire);
        for peer in wires.clone().map(|wire| u32::from(wire.peer)) {
            while !self.port.links.node.has_room(peer, it.bytes) {
                // Two ranks that both send much would only wait for each other.
                let compiled = &self.prepared.compiled;
                (compiled.is_brief || compiled.answering.is_empty()).then_some(()).ok_or(Stop::Blocked(next))?;
                self.pause(Stop::Waiting(next, Awaited::Room(peer)))?;
            }
            if self.port.links.node.is_congested(peer) {
                return Err(Stop::Blocked(next));
            }
        }
        let (label, edge_keys) = (self.label, self.edge_keys);
        let peers = wires.clone().map(|wire| {
            let key = edge_keys.get(usize::from(wire.edge)).map_or(label.key, |key| *key);
            (wire.peer.into(), Label { key, number: wire.stream, ..label }.envelope(Kind::DATA, it.total))
        });
        let Port { links, copier, .. } = &mut *self.port;
        // SAFETY: a send's peers are distinct, each has room, and the instruction was cut to fit a message.
        unsafe { links.node.send(peers, it.bytes, |message| fill(copier, message)) };
        for wire in wires {
            links.node.anticipate(wire.peer.into(), it.bytes);
        }
        Ok(())
    }

    #[inline(always)]
    unsafe fn receive_reduce<const QUEUED: bool>(
        &mut self,
        it: &Instruction,
        from: &[Party],
        next: usize,
    ) -> Result<(), Stop> {
        let out = self.address(it.location, it);
        let mut room = [MaybeUninit::uninit(); MOST_SOURCES];
        let operands = self.gather::<QUEUED>(it, from, next, &mut room, |path, _, own| path.address(own, it))?;
        let mut result = Ok(());
        // SAFETY: `out` and every operand have the instruction's bytes, in a buffer or in a message that is still held.
        unsafe {
            match (operands, &self.prepared.compiled.kernel) {
                _ if it.bytes == 0 => {}
                (&[only], _) => copy(out, only, it.bytes),
                (operands, Some(kernel)) => kernel.reduce_bytes(out, operands, it.bytes),
                (operands, None) if self.may_reduce && self.workspace.job.load(operands, it.bytes, out).is_ok() => {
                    result = Err(Stop::Reducing(next + 1));
                }
                _ => return Err(Stop::Blocked(next)),
            }
            self.release::<QUEUED>(from);
        }
        result
    }

    #[inline(never)]
    unsafe fn unpack(mut self, it: &Instruction, from: &[Party], next: usize) -> Result<(), Stop> {
        self.workspace.packed.try_reserve((from.len() + 1) * it.bytes).or(Err(Stop::Blocked(next)))?;
        let spare = self.workspace.packed.as_mut_ptr();
        let mut room = [MaybeUninit::uninit(); MOST_SOURCES];
        // SAFETY: the spare memory has room for each operand and the result, and each buffer holds the bytes at its offset.
        unsafe {
            let operands = self.gather::<true>(it, from, next, &mut room, |path, index, own| {
                let (buffer, copy) = (path.buffer(own), spare.add((index + 1) * it.bytes));
                buffer.direct(own.at, it.bytes).unwrap_or_else(|| (buffer.read(own.at, copy, it.bytes), copy).1)
            })?;
            let result = match (operands, &self.prepared.compiled.kernel) {
                ([_, _, ..], Some(kernel)) => (kernel.reduce_bytes(spare, operands, it.bytes), spare.cast_const()).1,
                _ => operands[0],
            };
            self.buffer(it.location).write(it.location.at, result, it.bytes);
            self.release::<true>(from);
        }
        Ok(())
    }

    /// The addresses of an instruction's operands. `locate` gives those of this rank's own, by their index.
    #[inline(always)]
    fn gather<'r, const QUEUED: bool>(
        &mut self,
        it: &Instruction,
        from: &[Party],
        next: usize,
        room: &'r mut Operands,
        locate: impl Fn(&Self, usize, Location) -> *mut u8,
    ) -> Result<&'r [*const u8], Stop> {
        let operands = &mut room[..from.len()];
        for (index, (operand, source)) in operands.iter_mut().zip(from).enumerate() {
            operand.write(match *source {
                Party::Own(own) => locate(self, index, own),
                Party::Peer(wire) => self.await_message::<QUEUED>(wire, it, next)?,
            });
        }
        // SAFETY: the loop has written every one.
        Ok(unsafe { operands.assume_init_ref() })
    }

    /// The stream's next message, if it is what the instruction expects.
    #[inline(always)]
    fn await_message<const QUEUED: bool>(
        &mut self,
        wire: Wire,
        it: &Instruction,
        next: usize,
    ) -> Result<*const u8, Stop> {
        let (peer, label) = (u32::from(wire.peer), self.label(wire));
        let (expected, waiting) = (label.envelope(Kind::DATA, it.total), Stop::Waiting(next, Awaited::Message(peer)));
        let queued = if QUEUED { self.matching.peek(peer, label) } else { None };
        let looks = self.looks;
        loop {
            if let Some(arrival) = queued.or_else(|| self.port.links.node.peek(peer)) {
                let found = arrival.envelope;
                if found == expected && arrival.bytes == it.bytes {
                    if self.looks == looks && self.prepared.compiled.answering.is_empty() {
                        self.port.links.node.read_ahead(peer);
                    }
                    return Ok(arrival.data);
                }
                let is_other_stream =
                    (found.kind, found.signature) == (expected.kind, label.signature) && found.stream != label.number;
                return Err(if found.key != label.key || is_other_stream { waiting } else { Stop::Blocked(next) });
            }
            self.pause(waiting)?;
        }
    }

    /// The messages must be those that `gather` has just given, and are not read again.
    #[inline(always)]
    unsafe fn release<const QUEUED: bool>(&mut self, from: &[Party]) {
        for wire in from.iter().filter_map(Party::wire) {
            let peer = wire.peer.into();
            if !(QUEUED && self.matching.discard(peer, self.label(wire))) {
                let ticket = self.port.links.node.take(peer);
                // SAFETY: it was at the head of the channel, and has been used.
                unsafe { self.port.links.node.release(peer, ticket) };
            }
        }
    }
}

#[inline(never)]
fn is_eager<L: Local>(
    port: &mut Port<L>,
    prepared: &Prepared,
    address: *const u8,
    length: usize,
    to: &[Party],
) -> bool {
    let (is_whole, purpose) = (to.len() == 1, prepared.purpose);
    let offer = |wire: Wire| Offer { peer: wire.peer.into(), address, length, is_whole, purpose };
    to.iter().filter_map(Party::wire).all(|wire| select(&offer(wire), port).is_none())
}
