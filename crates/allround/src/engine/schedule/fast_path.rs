//! The fast path: a [compiled](super::compiled) schedule run in program order, with one number for state.
//!
//! Its `unsafe` methods have one contract: the prepared call's buffers are valid once shifted, its scratch memory is as
//! it left it, and only this module has used its messages.

use std::iter;
use std::mem::MaybeUninit;

use allround_reduce::copy;
use allround_shm::INLINE_BYTES;

use super::compiled::{Instruction, Location, MOST_SOURCES, Many, Pair, Parties, Party, Wire};
use super::parked::Awaited;
use super::prepared::Prepared;
use super::user_op::{Job, Target};
use crate::engine::call::{Buffer, Caller, Shifts, shift_by};
use crate::engine::message::{Copier, Kind, Label, Matching, Offer, Port, select};
use crate::engine::transport::{ChannelHead, Local};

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

pub(super) struct FastPath<'a> {
    pub matching: &'a mut Matching,
    pub workspace: &'a mut Workspace,
    pub prepared: &'a Prepared,
    /// What is added to a location, by its base: the two shifts, and the address of the scratch memory.
    pub bases: [usize; 3],
    pub label: Label,
    pub edge_keys: &'a [u64],
    /// How many more times it may look for a message or for room.
    pub looks: u32,
    /// Whether it may stop for a user op.
    pub may_reduce: bool,
}

/// Why an instruction is the last for now: a [`Stop`] that fits a register.
#[derive(Clone, Copy)]
enum Halt {
    Waiting(Awaited),
    Reducing,
    Blocked,
}

/// A call that may look so often has a core of its own, and is in no hurry to return.
const LONG_LOOKS: u32 = 64;

type Operands = [MaybeUninit<*const u8>; MOST_SOURCES];

// Each kind of instruction is a function of its own. Within one loop, the compiler would prepare for all kinds at every call.
impl<'a> FastPath<'a> {
    #[inline(always)]
    pub unsafe fn run<L: Local>(&mut self, port: &mut Port<L>, next: usize, caller: &mut impl Caller) -> Stop {
        // SAFETY: both have the module's contract.
        unsafe {
            if self.matching.has_unexpected() {
                std::hint::cold_path();
                caller.published();
                return self.run_with_unexpected(port, next);
            }
            self.execute::<L, false>(port, next, caller)
        }
    }

    #[inline(never)]
    unsafe fn run_with_unexpected<L: Local>(&mut self, port: &mut Port<L>, next: usize) -> Stop {
        let own_key = [self.label.key];
        let keys = if self.prepared.is_numbered() { &own_key } else { self.edge_keys };
        let has = |path: &Self, is_wanted: fn(Kind) -> bool| {
            keys.iter().flat_map(|&key| path.matching.unexpected(key)).any(|it| is_wanted(Kind::of(&it.envelope)))
        };
        if has(self, |kind| kind != Kind::DATA) {
            return Stop::Blocked(next);
        }
        // SAFETY: the module's contract.
        match unsafe { self.execute::<L, true>(port, next, &mut ()) } {
            // The dataflow executor finds that no step wants it.
            Stop::Finished if has(self, |_| true) => Stop::Blocked(self.prepared.compiled.instructions.len()),
            stop => stop,
        }
    }

    /// `QUEUED` is whether a message may be in the unexpected queue.
    #[inline(always)]
    unsafe fn execute<L: Local, const QUEUED: bool>(
        &mut self,
        port: &mut Port<L>,
        mut next: usize,
        caller: &mut impl Caller,
    ) -> Stop {
        let compiled = &self.prepared.compiled;
        // SAFETY: the module's contract.
        let outcome = unsafe {
            let urgent = self.send_urgent(port, &mut next);
            caller.published();
            urgent.and_then(
                #[inline(always)]
                |()| self.run_rest::<L, QUEUED>(port, &mut next),
            )
        };
        match outcome {
            Ok(()) if compiled.is_whole => {
                compiled.next_peers.iter().for_each(|&peer| port.links.node.claim_next(peer.into()));
                Stop::Finished
            }
            Ok(()) | Err(Halt::Blocked) => Stop::Blocked(next),
            Err(Halt::Waiting(awaited)) => Stop::Waiting(next, awaited),
            Err(Halt::Reducing) => Stop::Reducing(next + 1),
        }
    }

    #[inline(always)]
    unsafe fn send_urgent<L: Local>(&mut self, port: &mut Port<L>, next: &mut usize) -> Result<(), Halt> {
        let compiled = &self.prepared.compiled;
        while *next < compiled.urgent {
            let it = &compiled.instructions[*next];
            // SAFETY: each has the module's contract.
            unsafe {
                match &it.parties {
                    Parties::To(wire) => self.send_to(port, it, wire)?,
                    Parties::Many(many) => self.send_to_many(port, it, many)?,
                    _ => break,
                }
            }
            *next += 1;
        }
        Ok(())
    }

    #[inline(always)]
    unsafe fn run_rest<L: Local, const QUEUED: bool>(
        &mut self,
        port: &mut Port<L>,
        next: &mut usize,
    ) -> Result<(), Halt> {
        let (instructions, looks) = (&self.prepared.compiled.instructions, self.looks);
        while let Some(it) = instructions.get(*next) {
            // A long stream may wait briefly for each of its messages.
            if it.start.bytes > 0 && looks >= LONG_LOOKS {
                std::hint::cold_path();
                self.looks = looks;
            }
            // SAFETY: each has the module's contract, and the instruction is one of this schedule's.
            unsafe {
                match &it.parties {
                    Parties::To(wire) => self.send_to(port, it, wire)?,
                    Parties::From(wire) => self.receive::<L, QUEUED>(port, it, wire)?,
                    Parties::Pair(pair) => self.reduce_pair::<L, QUEUED>(port, it, pair)?,
                    Parties::Own(own) => copy(self.address(it.location, it), self.address(*own, it), it.bytes),
                    Parties::Many(many) => match (many.sends, many.is_packed) {
                        (true, false) => self.send_to_many(port, it, many)?,
                        (false, false) => self.reduce_many::<L, QUEUED>(port, it, many)?,
                        (true, true) => self.pack(port, it, many)?,
                        (false, true) => self.unpack(port, it, many)?,
                    },
                }
            }
            *next += 1;
        }
        Ok(())
    }

    #[inline(always)]
    fn address(&self, location: Location, it: &Instruction) -> *mut u8 {
        address(&self.bases, location, it)
    }

    /// That of a packed location, with its shift.
    fn buffer(&self, location: Location) -> (&'a Buffer, usize) {
        (location.buffer(&self.prepared.call), self.bases[location.base as usize])
    }

    #[inline(always)]
    fn label(&self, wire: &Wire) -> Label {
        label_on(wire, self.label, self.edge_keys)
    }

    #[inline(always)]
    fn pause(&mut self, copier: &Copier, awaited: Awaited) -> Result<(), Halt> {
        self.looks = self.looks.checked_sub(1).ok_or(Halt::Waiting(awaited))?;
        if copier.is_oversubscribed {
            std::thread::yield_now()
        } else {
            std::hint::spin_loop()
        }
        Ok(())
    }

    #[inline(never)]
    unsafe fn send_to<L: Local>(&mut self, port: &mut Port<L>, it: &Instruction, wire: &Wire) -> Result<(), Halt> {
        // SAFETY: the module's contract.
        unsafe { self.send(port, it, iter::once(wire)) }
    }

    #[inline(always)]
    unsafe fn send<'w, L: Local>(
        &mut self,
        port: &mut Port<L>,
        it: &Instruction,
        to: impl Iterator<Item = &'w Wire> + Clone,
    ) -> Result<(), Halt> {
        let from = self.address(it.location, it);
        if it.may_select && !is_eager(port, self.prepared, from, it.total, to.clone()) {
            return Err(Halt::Blocked);
        }
        // SAFETY: the location holds the instruction's bytes, and that is all that is written.
        unsafe { self.post(port, it, to, |copier, message| copier.fill(message, from, it.bytes)) }
    }

    /// `fill` must write no more than the instruction's bytes.
    #[inline(always)]
    unsafe fn post<'w, L: Local>(
        &mut self,
        port: &mut Port<L>,
        it: &Instruction,
        to: impl Iterator<Item = &'w Wire> + Clone,
        fill: impl Fn(&mut Copier, *mut u8),
    ) -> Result<(), Halt> {
        for peer in to.clone().map(|wire| u32::from(wire.peer)) {
            if !port.links.node.is_clear(peer, it.bytes) {
                self.await_room(port, peer, it.bytes)?;
            }
        }
        let peers = to.clone().map(|wire| (wire.peer.into(), self.label(wire).envelope(Kind::DATA, it.total)));
        let Port { links, copier, .. } = port;
        // SAFETY: a send's peers are distinct, each has room, and the instruction was cut to fit a message.
        unsafe { links.node.send(peers, it.bytes, |message| fill(copier, message)) };
        for wire in to {
            links.node.anticipate(wire.peer.into(), it.bytes);
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn await_room<L: Local>(&mut self, port: &mut Port<L>, peer: u32, bytes: usize) -> Result<(), Halt> {
        if self.looks >= LONG_LOOKS {
            port.links.node.let_room_gather(peer, bytes);
        }
        while !port.links.node.has_room(peer, bytes) {
            // Two ranks that both send much would only wait for each other.
            let compiled = &self.prepared.compiled;
            (compiled.is_brief || !compiled.is_two_way).then_some(()).ok_or(Halt::Blocked)?;
            self.pause(&port.copier, Awaited::Room(peer))?;
        }
        if port.links.node.is_congested(peer) { Err(Halt::Blocked) } else { Ok(()) }
    }

    #[inline(never)]
    unsafe fn receive<L: Local, const QUEUED: bool>(
        &mut self,
        port: &mut Port<L>,
        it: &Instruction,
        wire: &Wire,
    ) -> Result<(), Halt> {
        let (out, mut head) = (self.address(it.location, it), port.links.node.head(wire.peer.into()));
        let message = self.await_message::<QUEUED>((&mut head, &port.copier), wire, it)?;
        // SAFETY: both have the instruction's bytes, and the message is held until they are copied.
        unsafe {
            copy(out, message, it.bytes);
            self.release::<QUEUED>(head, wire);
        }
        Ok(())
    }

    #[inline(never)]
    unsafe fn reduce_pair<L: Local, const QUEUED: bool>(
        &mut self,
        port: &mut Port<L>,
        it: &Instruction,
        Pair { own, wire, is_own_first }: &Pair,
    ) -> Result<(), Halt> {
        let mut operands = [self.address(*own, it).cast_const(); 2];
        let mut head = port.links.node.head(wire.peer.into());
        operands[usize::from(*is_own_first)] = self.await_message::<QUEUED>((&mut head, &port.copier), wire, it)?;
        // SAFETY: both operands have the instruction's bytes, and the message is held until they are used.
        unsafe {
            let outcome = self.reduce(it, &operands);
            if let Ok(()) | Err(Halt::Reducing) = outcome {
                self.release::<QUEUED>(head, wire);
            }
            outcome
        }
    }

    /// Fills the instruction's location from operands that have its bytes. They have been used unless it is blocked.
    #[inline(always)]
    unsafe fn reduce(&mut self, it: &Instruction, operands: &[*const u8]) -> Result<(), Halt> {
        let out = self.address(it.location, it);
        // SAFETY: the location has the instruction's bytes too.
        unsafe {
            match &self.prepared.compiled.kernel {
                _ if it.bytes == 0 => {}
                Some(kernel) => kernel.reduce_bytes(out, operands, it.bytes),
                None => return Err(self.load_job(it, operands, Target::Address(out.expose_provenance()))),
            }
        }
        Ok(())
    }

    /// Leaves the same to the user op. The operands have been used unless it is blocked.
    #[inline(always)]
    unsafe fn load_job(&mut self, it: &Instruction, operands: &[*const u8], target: Target) -> Halt {
        // SAFETY: the operands have the instruction's bytes.
        match self.may_reduce && unsafe { self.workspace.job.load(operands, it.bytes, target) }.is_ok() {
            true => Halt::Reducing,
            false => Halt::Blocked,
        }
    }

    #[inline(always)]
    fn parties(&self, many: &Many) -> &'a [Party] {
        &self.prepared.compiled.parties[many.first..many.end]
    }

    #[inline(never)]
    unsafe fn send_to_many<L: Local>(&mut self, port: &mut Port<L>, it: &Instruction, many: &Many) -> Result<(), Halt> {
        let to = self.parties(many).iter().filter_map(Party::wire);
        // Stores leave the core in order, so each would otherwise wait for its line in turn.
        if it.bytes <= INLINE_BYTES && !port.copier.is_oversubscribed {
            to.clone().for_each(|wire| port.links.node.claim_cell(wire.peer.into()));
        }
        // SAFETY: the module's contract.
        unsafe { self.send(port, it, to) }
    }

    #[inline(never)]
    unsafe fn reduce_many<L: Local, const QUEUED: bool>(
        &mut self,
        port: &mut Port<L>,
        it: &Instruction,
        many: &Many,
    ) -> Result<(), Halt> {
        let (from, mut room) = (self.parties(many), [MaybeUninit::uninit(); MOST_SOURCES]);
        let operands = self.gather::<L, QUEUED>(port, it, from, &mut room, |path, _, own| path.address(own, it))?;
        // SAFETY: all operands have the instruction's bytes, and the messages are held until they are used.
        unsafe {
            let outcome = self.reduce(it, operands);
            if let Ok(()) | Err(Halt::Reducing) = outcome {
                self.release_all::<L, QUEUED>(port, from);
            }
            outcome
        }
    }

    #[inline(never)]
    unsafe fn pack<L: Local>(&mut self, port: &mut Port<L>, it: &Instruction, many: &Many) -> Result<(), Halt> {
        let ((buffer, shift), to) = (self.buffer(it.location), self.parties(many).iter().filter_map(Party::wire));
        // SAFETY: the buffer holds the instruction's bytes from its location on, and that is all that is written.
        unsafe { self.post(port, it, to, |_, message| buffer.read_shifted(shift, it.location.at, message, it.bytes)) }
    }

    /// The result is made in spare memory, so its place may overlap an operand.
    #[inline(never)]
    unsafe fn unpack<L: Local>(&mut self, port: &mut Port<L>, it: &Instruction, many: &Many) -> Result<(), Halt> {
        let (from, room) = (self.parties(many), &mut [MaybeUninit::uninit(); MOST_SOURCES]);
        self.workspace.packed.try_reserve((from.len() + 1) * it.bytes).or(Err(Halt::Blocked))?;
        let spare = self.workspace.packed.as_mut_ptr();
        // SAFETY: the spare memory has room for each operand and the result, and each buffer holds the bytes at its offset.
        // The messages are held until they are used.
        unsafe {
            let operands = self.gather::<L, true>(port, it, from, room, |path, index, own| {
                let ((buffer, shift), copy) = (path.buffer(own), spare.add((index + 1) * it.bytes));
                let direct = buffer.direct(own.at, it.bytes).map(|address| shift_by(address, shift));
                direct.unwrap_or_else(|| (buffer.read_shifted(shift, own.at, copy, it.bytes), copy).1)
            })?;
            let (buffer, shift) = self.buffer(it.location);
            let result = match (operands, &self.prepared.compiled.kernel) {
                ([_, _, ..], None) if it.bytes > 0 => {
                    let halt = self.load_job(it, operands, Target::Packed(it.location, shift));
                    if let Halt::Reducing = halt {
                        self.release_all::<L, true>(port, from);
                    }
                    return Err(halt);
                }
                ([_, _, ..], Some(kernel)) => (kernel.reduce_bytes(spare, operands, it.bytes), spare.cast_const()).1,
                _ => operands[0],
            };
            buffer.write_shifted(shift, it.location.at, result, it.bytes);
            self.release_all::<L, true>(port, from);
        }
        Ok(())
    }

    /// The addresses of an instruction's operands. `locate` gives those of this rank's own, by their index.
    #[inline(always)]
    fn gather<'r, L: Local, const QUEUED: bool>(
        &mut self,
        port: &mut Port<L>,
        it: &Instruction,
        from: &[Party],
        room: &'r mut Operands,
        locate: impl Fn(&Self, usize, Location) -> *mut u8,
    ) -> Result<&'r [*const u8], Halt> {
        let operands = &mut room[..from.len()];
        for (index, (operand, source)) in operands.iter_mut().zip(from).enumerate() {
            operand.write(match source {
                Party::Own(own) => locate(self, index, *own),
                Party::Peer(wire) => {
                    let head = &mut port.links.node.head(wire.peer.into());
                    self.await_message::<QUEUED>((head, &port.copier), wire, it)?
                }
            });
        }
        // SAFETY: the loop has written every one.
        Ok(unsafe { operands.assume_init_ref() })
    }

    /// The stream's next message, if it is what the instruction expects.
    #[inline(always)]
    fn await_message<const QUEUED: bool>(
        &mut self,
        (head, copier): (&mut impl ChannelHead, &Copier),
        wire: &Wire,
        it: &Instruction,
    ) -> Result<*const u8, Halt> {
        let (peer, looks) = (u32::from(wire.peer), self.looks);
        let (label, has_unexpected) = (self.label(wire), QUEUED && self.matching.has_unexpected());
        let queued = has_unexpected.then(|| self.matching.peek(peer, label));
        let arrival = loop {
            match queued.flatten().or_else(|| head.peek()) {
                Some(arrival) => break arrival,
                None => self.pause(copier, Awaited::Message(peer))?,
            }
        };
        let (found, expected) = (arrival.envelope, label.envelope(Kind::DATA, it.total));
        if found.words() != expected.words() || arrival.bytes != it.bytes {
            std::hint::cold_path();
            let is_other_stream =
                (found.kind, found.signature) == (expected.kind, expected.signature) && found.stream != expected.stream;
            let is_in_the_way = found.key != expected.key || is_other_stream;
            return Err(if is_in_the_way { Halt::Waiting(Awaited::Message(peer)) } else { Halt::Blocked });
        }
        if self.looks == looks && !self.prepared.compiled.is_two_way {
            head.read_ahead();
        }
        Ok(arrival.data)
    }

    /// The message must be the one that has just been awaited, and is not read again.
    #[inline(always)]
    unsafe fn release<const QUEUED: bool>(&mut self, head: impl ChannelHead, wire: &Wire) {
        if !(QUEUED && self.matching.has_unexpected() && self.matching.discard(wire.peer.into(), self.label(wire))) {
            // SAFETY: it was at the head of the channel, and has been used.
            unsafe { head.discard() };
        }
    }

    #[inline(always)]
    unsafe fn release_all<L: Local, const QUEUED: bool>(&mut self, port: &mut Port<L>, from: &[Party]) {
        for wire in from.iter().filter_map(Party::wire) {
            // SAFETY: the same contract.
            unsafe { self.release::<QUEUED>(port.links.node.head(wire.peer.into()), wire) };
        }
    }
}

impl Prepared {
    /// Sends the first messages for as long as they fit their cells, and gives the instruction that is next. The fast path is
    /// set up only afterwards, while they are on their way.
    #[inline(always)]
    pub(super) unsafe fn send_inline(
        &self,
        node: &mut impl Local,
        [input, output]: Shifts,
        (label, edge_keys): (Label, &[u64]),
    ) -> usize {
        let mut next = 0;
        while let Some(it @ Instruction { parties: Parties::To(wire), may_select: false, .. }) =
            self.compiled.instructions.get(next)
        {
            let envelope = label_on(wire, label, edge_keys).envelope(Kind::DATA, it.total);
            // SAFETY: the location holds the instruction's bytes, and no plan sends scratch memory before it has filled that.
            let fill = |cell| unsafe { copy(cell, address(&[input, output, 0], it.location, it), it.bytes) };
            // SAFETY: it writes only those bytes.
            if !unsafe { node.try_send_inline(wire.peer.into(), envelope, it.bytes, fill) } {
                break;
            }
            next += 1;
        }
        next
    }

    /// Runs a call that [is alone](Self::is_alone), and so needs nothing of the executor.
    pub(crate) unsafe fn run_alone(&self, [input, output]: Shifts) {
        let bases = &[input, output, 0];
        for it in &self.compiled.instructions {
            if let Parties::Own(own) = it.parties {
                // SAFETY: both locations have the instruction's bytes, and neither is in scratch memory unless those are none.
                unsafe { copy(address(bases, it.location, it), address(bases, own, it), it.bytes) };
            }
        }
    }
}

#[inline(always)]
fn label_on(wire: &Wire, call: Label, edge_keys: &[u64]) -> Label {
    Label { key: edge_keys.get(usize::from(wire.edge)).map_or(call.key, |key| *key), number: wire.stream, ..call }
}

#[inline(always)]
fn address(bases: &[usize; 3], location: Location, it: &Instruction) -> *mut u8 {
    let base = bases[location.base as usize];
    std::ptr::with_exposed_provenance_mut(location.at.wrapping_add(base).wrapping_add(it.start.bytes))
}

#[inline(never)]
fn is_eager<'w, L: Local>(
    port: &mut Port<L>,
    prepared: &Prepared,
    address: *const u8,
    length: usize,
    mut to: impl Iterator<Item = &'w Wire> + Clone,
) -> bool {
    let (is_whole, purpose) = (to.clone().nth(1).is_none(), prepared.purpose);
    to.all(|wire| select(&Offer { peer: wire.peer.into(), address, length, is_whole, purpose }, port).is_none())
}
