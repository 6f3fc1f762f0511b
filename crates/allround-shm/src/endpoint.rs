//! Sending and receiving. A tiny message travels in its flag's cache line, and any other in a bounce buffer, unless its bytes
//! lie where the receiver can read them.
//!
//! A bounce buffer of the sender's pool goes back to it. A *ping-pong buffer* belongs to a pair of ranks, and stays with the one that read
//! it last, whose answer is then written to lines that are already in its cache.

use std::cell::UnsafeCell;
use std::sync::Arc;

use crate::cache::{claim, demote, fetch, lines};
use crate::node::Roster;
use crate::region::{Class, Region};
use crate::ring::{Awaited, MOST_CELLS, Reader, Ring, Ticket, Writer};
use crate::{Board, Doorbell, Notice, Reason, Reference, SharedHeap, single_copy};

/// The most bytes that travel in the flag's own cache line.
pub const INLINE_BYTES: usize = 32;

const NO_BUFFER: u16 = u16::MAX;

/// In a stream of messages, each end fetches the cell so far ahead. Any further, and they take lines from each other.
const LOOKAHEAD: u32 = 1;

/// Added to the length of a message whose payload is a [`Reference`].
const REFERS: u32 = 1 << 31;

/// Added to the length of a message that lies in a ping-pong buffer.
const PING_PONG: u32 = 1 << 30;

/// What a message says about itself. The engine gives the fields their meaning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C, packed(4))]
pub struct Envelope {
    pub key: u64,
    pub total: u64,
    pub signature: u32,
    pub stream: u16,
    pub kind: u16,
}

impl Envelope {
    /// For comparing it in three steps.
    #[inline(always)]
    pub fn words(self) -> (u64, u64, u64) {
        (self.key, self.total, u64::from(self.signature) | u64::from(self.stream) << 32 | u64::from(self.kind) << 48)
    }
}

/// A message, whose bytes stay at `data` until it is released.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub envelope: Envelope,
    pub data: *const u8,
    pub bytes: usize,
}

type Payload = [u32; INLINE_BYTES / 4];

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct CellBody {
    /// The bytes themselves, a [`Reference`], or their bounce buffer's offset in the region.
    payload: Payload,
    envelope: Envelope,
    bytes: u32,
}

impl CellBody {
    #[inline(always)]
    fn words(&self) -> [u64; 4] {
        bytemuck::cast(self.payload)
    }
}

pub(crate) type CellRing = Ring<UnsafeCell<CellBody>>;

#[cfg(not(loom))]
const _: () = assert!(CellRing::bytes(1) == 128 + 64, "a body and its stamp share a line");

struct Peer {
    outbound: &'static CellRing,
    writer: Writer,
    inbound: &'static CellRing,
    reader: Reader,
    doorbell: &'static Doorbell,
    /// The offsets of the pair's ping-pong buffers that are on this side, the latest last.
    ping_pong_buffers: Vec<usize>,
    /// How many of our bounce buffers of each class it holds, and which one each message points to.
    held: [u32; 2],
    buffer_of: [u16; MOST_CELLS],
    pid: Option<u32>,
    /// The reader's position at our last send, and the writer's at the last [claim](Endpoint::claim_next). They tell a
    /// stream of messages in one direction from a conversation, since each wants other lines fetched.
    read_at_send: u32,
    written_at_claim: u32,
}

/// Our bounce buffers. One that is sent to several peers is written once, and free when all have released it.
struct Pool {
    buffers: Vec<BounceBuffer>,
    /// By class, the latest last.
    free: [Vec<u16>; 2],
}

struct BounceBuffer {
    offset: usize,
    holders: u16,
    is_large: bool,
}

/// A rank's end of all its channels. Messages between two ranks arrive in order.
pub struct Endpoint {
    base: *mut u8,
    peers: Vec<Peer>,
    pool: Pool,
    classes: [Class; 2],
    board: &'static Board,
    notices: usize,
    shared_heap: Arc<SharedHeap>,
    /// Keeps the references above valid; none of them leaves this type.
    _region: Arc<Region>,
}

// SAFETY: the pointers lead into the region, which belongs to no thread, and `&mut self` orders all use of them.
unsafe impl Send for Endpoint {}

impl Endpoint {
    pub(crate) fn new(region: Arc<Region>, shared_heap: Arc<SharedHeap>, own: u32, roster: &Roster) -> Self {
        // SAFETY: the `Arc` kept in `_region` outlives every reference taken from this one.
        let shared: &'static Region = unsafe { &*Arc::as_ptr(&region) };
        // SAFETY: the region has an aligned ring for each pair, valid as zeros and changed only through its cells.
        let channel = |from, to| unsafe { &*shared.channel(from, to) };
        let peer = |index: u32| Peer {
            outbound: channel(own, index),
            writer: Writer::default(),
            inbound: channel(index, own),
            reader: Reader::default(),
            doorbell: &shared.desk(index).doorbell.0,
            ping_pong_buffers: shared.ping_pong_buffers(own, index).collect(),
            held: [0; 2],
            buffer_of: [NO_BUFFER; MOST_CELLS],
            read_at_send: 0,
            written_at_claim: 0,
            pid: roster.readable_pids.as_ref().map(|pids| pids[index as usize]),
        };
        Self {
            base: shared.base(),
            peers: (0..roster.ranks.len() as u32).map(peer).collect(),
            pool: Pool::new(shared, own),
            classes: shared.geometry.classes,
            board: &shared.desk(own).board.0,
            notices: 0,
            shared_heap,
            _region: region,
        }
    }

    /// The most bytes in one message.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.classes[1].bytes
    }

    /// The bytes that can be on their way to one peer.
    pub fn depth(&self) -> usize {
        self.capacity() * self.classes[1].quota as usize
    }

    #[inline(always)]
    fn class_of(&self, bytes: usize) -> usize {
        usize::from(bytes > self.classes[0].bytes)
    }

    /// Whether a message of `bytes` fits, by what `peer` was last known to have released.
    #[inline(always)]
    fn fits(&self, peer: &Peer, bytes: usize) -> bool {
        let is_under_quota = |class: usize| peer.held[class] < self.classes[class].quota;
        peer.writer.room(peer.outbound) > 0 && (bytes <= INLINE_BYTES || is_under_quota(self.class_of(bytes)))
    }

    /// Whether a message of `bytes` can be sent to `peer` now.
    #[inline(always)]
    pub fn has_room(&mut self, peer: u32, bytes: usize) -> bool {
        self.fits(&self.peers[peer as usize], bytes) || {
            self.pool.reclaim(&mut self.peers[peer as usize]);
            self.fits(&self.peers[peer as usize], bytes)
        }
    }

    /// Whether `peer` is known to have room for `bytes`, and not to be congested.
    #[inline(always)]
    pub fn is_clear(&self, peer: u32, bytes: usize) -> bool {
        let peer = &self.peers[peer as usize];
        self.fits(peer, bytes) && !peer.writer.is_congested()
    }

    /// Whether `peer` wants only the data that it asks for.
    #[inline(always)]
    pub fn is_congested(&mut self, peer: u32) -> bool {
        let peer = &mut self.peers[peer as usize];
        peer.writer.is_congested() && {
            self.pool.reclaim(peer);
            peer.writer.is_congested()
        }
    }

    /// Tells `peer` whether this rank wants only the data that it asks for.
    pub fn set_congested(&mut self, peer: u32, congested: bool) {
        let peer = &self.peers[peer as usize];
        peer.inbound.set_congested(congested);
        peer.doorbell.ring(Reason::Room);
    }

    /// Sends the `bytes` that `fill` writes to each of `peers`.
    ///
    /// # Safety
    /// `peers` are distinct, at least one, and [`Endpoint::has_room`] holds for each. `bytes` is within the capacity,
    /// and `fill` writes no more than that.
    #[inline(always)]
    pub unsafe fn send(
        &mut self,
        mut peers: impl Iterator<Item = (u32, Envelope)>,
        bytes: usize,
        fill: impl FnOnce(*mut u8),
    ) {
        if bytes <= INLINE_BYTES {
            // SAFETY: the same contract.
            return unsafe { self.send_inline(peers, bytes, fill) };
        }
        let (Some((mut peer, mut envelope)), mut next) = (peers.next(), peers.next()) else { return };
        if next.is_none()
            && let peer = &mut self.peers[peer as usize]
            && let Some(offset) = peer.ping_pong_buffers.pop()
        {
            fill(self.base.wrapping_add(offset));
            peer.post_buffer(envelope, PING_PONG | bytes as u32, NO_BUFFER, offset);
            return;
        }
        let class = self.class_of(bytes);
        let buffer = self.pool.free[class].pop().expect("a peer under its quota leaves a buffer free");
        let BounceBuffer { offset, ref mut holders, .. } = self.pool.buffers[usize::from(buffer)];
        let start = self.base.wrapping_add(offset);
        fill(start);
        if class == 0 {
            lines(start, bytes).for_each(demote);
        }
        loop {
            let receiver = &mut self.peers[peer as usize];
            receiver.held[class] += 1;
            *holders += 1;
            receiver.post_buffer(envelope, bytes as u32, buffer, offset);
            let Some(following) = next else { return };
            ((peer, envelope), next) = (following, peers.next());
        }
    }

    /// Sends a message that fits its cell and [anticipates](Self::anticipate) the next, if `peer` [is clear](Self::is_clear).
    ///
    /// # Safety
    /// `fill` writes no more than `bytes`.
    #[inline(always)]
    pub unsafe fn try_send_inline(
        &mut self,
        peer: u32,
        envelope: Envelope,
        bytes: usize,
        fill: impl FnOnce(*mut u8),
    ) -> bool {
        let is_clear = bytes <= INLINE_BYTES && self.is_clear(peer, 0);
        if is_clear {
            let peer = &mut self.peers[peer as usize];
            peer.post(envelope, bytes as u32, NO_BUFFER, |payload| fill(payload.as_mut_ptr().cast()));
            peer.anticipate(&mut self.pool);
        }
        is_clear
    }

    /// The first peer's cell is filled where it lies, since a copy would stall on the stores that made it.
    #[inline(always)]
    unsafe fn send_inline(
        &mut self,
        peers: impl Iterator<Item = (u32, Envelope)>,
        bytes: usize,
        fill: impl FnOnce(*mut u8),
    ) {
        let (mut fill, mut first) = (Some(fill), Payload::default());
        for (peer, envelope) in peers {
            self.peers[peer as usize].post(envelope, bytes as u32, NO_BUFFER, |payload| match fill.take() {
                Some(fill) => {
                    fill(payload.as_mut_ptr().cast());
                    first = *payload;
                }
                None => *payload = first,
            });
        }
    }

    /// How to refer `peer` to these bytes, if it can see them and they are many.
    #[inline]
    pub fn locate(&self, peer: u32, address: *const u8, bytes: usize) -> Option<Reference> {
        self.shared_heap.locate(peer, address, bytes)
    }

    /// Sends bytes that stay where they are, if there is room. They must not change until [`Endpoint::is_released`].
    pub fn refer(&mut self, peer: u32, envelope: Envelope, reference: Reference, bytes: usize) -> Option<Ticket> {
        self.has_room(peer, 0).then_some(())?;
        let words = bytemuck::cast([reference.area, reference.offset, 0, 0]);
        Some(self.peers[peer as usize].post(envelope, REFERS | bytes as u32, NO_BUFFER, |payload| *payload = words))
    }

    /// Whether `peer` is done with this message and all before it.
    pub fn is_released(&mut self, peer: u32, ticket: Ticket) -> bool {
        let peer = &mut self.peers[peer as usize];
        self.pool.reclaim(peer);
        peer.writer.is_released(ticket)
    }

    /// Whether a message that we hold keeps `peer` from learning that we are done with a later one.
    pub fn holds_back(&self, peer: u32) -> bool {
        self.peers[peer as usize].reader.holds_back()
    }

    /// Gets ready to send `peer` another message of `bytes`, so that its cache misses overlap with those of the last.
    #[inline(always)]
    pub fn anticipate(&mut self, peer: u32, bytes: usize) {
        const MOST_CLAIMED: usize = 1024;
        let is_stream = self.peers[peer as usize].anticipate(&mut self.pool);
        if (INLINE_BYTES + 1..=MOST_CLAIMED).contains(&bytes) {
            self.claim_buffer(peer, bytes, is_stream);
        }
    }

    #[inline(never)]
    fn claim_buffer(&mut self, peer: u32, bytes: usize, is_stream: bool) {
        if (self.is_clear(peer, bytes) || !is_stream && self.has_room(peer, bytes))
            && self.peers[peer as usize].ping_pong_buffers.is_empty()
            && let Some(&buffer) = self.pool.free[self.class_of(bytes)].last()
        {
            let start = self.base.wrapping_add(self.pool.buffers[usize::from(buffer)].offset);
            lines(start, bytes).for_each(claim);
        }
    }

    /// Starts taking the line of the next message to `peer`, if one has gone since the last time. This pays only at the
    /// end of a call: any earlier, it delays the line that the call waits for.
    #[inline(always)]
    pub fn claim_next(&mut self, peer: u32) {
        let channel = &mut self.peers[peer as usize];
        let written = channel.writer.position();
        if std::mem::replace(&mut channel.written_at_claim, written) != written {
            self.claim_cell(peer);
        }
    }

    /// Starts taking the line of the next message to `peer`.
    #[inline(always)]
    pub fn claim_cell(&self, peer: u32) {
        let peer = &self.peers[peer as usize];
        peer.writer.upcoming(peer.outbound, 0).into_iter().for_each(claim);
    }

    /// For a sender of small messages that has used up its room. Each look takes the line that tells of releases, which
    /// would hold the receiver to one message for each trip of that line. So it looks again only after a microsecond or so.
    #[cold]
    pub fn let_room_gather(&mut self, peer: u32, bytes: usize) {
        const ENOUGH_MESSAGES: u32 = 16;
        const PAUSES: u32 = 64;
        let is_small = bytes <= self.classes[0].bytes.max(INLINE_BYTES);
        if is_small && self.pool.reclaim(&mut self.peers[peer as usize]) < ENOUGH_MESSAGES {
            (0..PAUSES).for_each(|_| std::hint::spin_loop());
            self.pool.reclaim(&mut self.peers[peer as usize]);
        }
    }

    /// The place of the oldest message from `peer` that has not been taken.
    #[inline(always)]
    pub fn head(&mut self, peer: u32) -> Head<'_> {
        let peer = &mut self.peers[peer as usize];
        Head { awaited: peer.reader.await_next(peer.inbound), peer, base: &self.base, shared_heap: &self.shared_heap }
    }

    /// That message, if it has come.
    #[inline(always)]
    pub fn peek(&mut self, peer: u32) -> Option<Arrival> {
        self.head(peer).peek()
    }

    /// Moves past the message that [`Endpoint::peek`] showed.
    #[inline]
    pub fn take(&mut self, peer: u32) -> Ticket {
        self.peers[peer as usize].reader.take()
    }

    /// Gives a message's room back to its sender.
    ///
    /// # Safety
    /// The ticket was taken from `peer` for a message that had arrived, is released once, and its data is not read again.
    #[inline(always)]
    pub unsafe fn release(&mut self, peer: u32, ticket: Ticket) {
        let peer = &mut self.peers[peer as usize];
        // SAFETY: the same contract.
        unsafe { peer.release(ticket, peer.inbound.body(ticket)) }
    }

    /// Whether `peer` and this rank can read each other's own memory.
    #[inline]
    pub fn has_single_copy(&self, peer: u32) -> bool {
        self.peers[peer as usize].pid.is_some()
    }

    /// Copies from `peer`'s own memory. The kernel may refuse at any time: some mappings cannot be read this way.
    ///
    /// # Safety
    /// `to` is valid for writing `bytes`.
    pub unsafe fn read(&self, peer: u32, address: u64, to: *mut u8, bytes: usize) -> bool {
        // SAFETY: as the caller vouches.
        self.peers[peer as usize].pid.is_some_and(|pid| unsafe { single_copy::read(pid, address, to, bytes) })
    }

    /// Shows a call on this rank's [`Board`].
    #[inline]
    pub fn post(&mut self, notice: Notice, is_numbered: bool) {
        if !is_numbered {
            return self.board.post_unnumbered(notice);
        }
        self.board.post(self.notices, notice);
        self.notices = self.notices.wrapping_add(1);
    }
}

/// Where a peer's next message arrives.
pub struct Head<'a> {
    peer: &'a mut Peer,
    awaited: Awaited<'static, UnsafeCell<CellBody>>,
    base: &'a *mut u8,
    shared_heap: &'a Arc<SharedHeap>,
}

impl Head<'_> {
    /// The message, if it has come.
    #[inline(always)]
    pub fn peek(&self) -> Option<Arrival> {
        // SAFETY: the writer leaves a stamped cell alone until we release it.
        let body = unsafe { &*self.awaited.peek()?.get() };
        let bytes = (body.bytes & !(REFERS | PING_PONG)) as usize;
        let data = match body.bytes as usize {
            0..=INLINE_BYTES => body.payload.as_ptr().cast(),
            _ if body.bytes & REFERS != 0 => {
                std::hint::cold_path();
                let [area, offset, ..] = body.words();
                self.shared_heap.follow(Reference { area, offset })?
            }
            _ => self.base.wrapping_add(body.words()[0] as usize),
        };
        Some(Arrival { envelope: body.envelope, data, bytes })
    }

    /// Starts fetching later messages, for a receiver that has fallen behind the peer. One that keeps up would only take the
    /// lines that the sender is about to write.
    #[inline(always)]
    pub fn read_ahead(&self) {
        let Peer { written_at_claim, writer, reader, inbound, .. } = &*self.peer;
        if *written_at_claim == writer.position() {
            fetch(reader.upcoming(inbound, LOOKAHEAD));
        }
    }

    /// Takes the message and releases it.
    ///
    /// # Safety
    /// It has come, and its data is not read again.
    #[inline(always)]
    pub unsafe fn discard(self) {
        let ticket = self.peer.reader.take();
        // SAFETY: the same contract.
        unsafe { self.peer.release(ticket, self.awaited.body()) }
    }
}

impl Peer {
    /// # Safety
    /// As for [`Endpoint::release`], and this is the ticket's cell.
    #[inline(always)]
    unsafe fn release(&mut self, ticket: Ticket, cell: &UnsafeCell<CellBody>) {
        // SAFETY: the writer leaves the cell alone until the release below.
        let body = unsafe { &*cell.get() };
        if body.bytes & PING_PONG != 0 {
            self.ping_pong_buffers.push(body.words()[0] as usize);
        }
        self.reader.release(self.inbound, ticket);
        self.doorbell.ring(Reason::Room);
    }

    /// See [`Endpoint::anticipate`]. Says whether this is a stream of messages, and not a conversation.
    #[inline(always)]
    fn anticipate(&mut self, pool: &mut Pool) -> bool {
        let read = self.reader.position();
        let is_stream = std::mem::replace(&mut self.read_at_send, read) == read;
        match self.writer.upcoming(self.outbound, LOOKAHEAD) {
            Some(line) if is_stream => claim(line),
            // The next call would otherwise wait for the peer's feedback before it could send.
            None if !is_stream && self.writer.room(self.outbound) == 0 => _ = pool.reclaim(self),
            _ => {}
        }
        is_stream
    }

    #[inline(always)]
    fn post_buffer(&mut self, envelope: Envelope, bytes: u32, buffer: u16, offset: usize) {
        self.post(envelope, bytes, buffer, |payload| *payload = bytemuck::cast([offset as u64, 0, 0, 0]));
    }

    /// Writes a cell, for which there is room.
    #[inline(always)]
    fn post(&mut self, envelope: Envelope, bytes: u32, buffer: u16, fill: impl FnOnce(&mut Payload)) -> Ticket {
        let line = self.outbound.line(self.writer.position());
        let ticket = self.writer.write(self.outbound, |cell| {
            // SAFETY: the ring gives its writer this cell alone until the stamp is stored, and any bits are a cell.
            let body = unsafe { &mut *cell.get() };
            fill(&mut body.payload);
            (body.envelope, body.bytes) = (envelope, bytes);
        });
        demote(line);
        self.doorbell.ring(Reason::Message);
        self.buffer_of[ticket.0 as usize % MOST_CELLS] = buffer;
        ticket
    }
}

impl Pool {
    fn new(region: &Region, own: u32) -> Self {
        let mut buffers = Vec::new();
        let free = [0, 1].map(|class| {
            let first = buffers.len() as u16;
            let buffer = |offset| BounceBuffer { offset, holders: 0, is_large: class == 1 };
            buffers.extend(region.bounce_buffers(own, class).map(buffer));
            (first..buffers.len() as u16).rev().collect()
        });
        Self { buffers, free }
    }

    /// Gives the number of messages that `peer` has released since the last time.
    #[inline(never)]
    fn reclaim(&mut self, peer: &mut Peer) -> u32 {
        let room = peer.writer.room(peer.outbound);
        peer.writer.reclaim(peer.outbound, |ticket| {
            let index = peer.buffer_of[ticket.0 as usize % MOST_CELLS];
            let Some(buffer) = self.buffers.get_mut(usize::from(index)) else { return };
            peer.held[usize::from(buffer.is_large)] -= 1;
            buffer.holders -= 1;
            if buffer.holders == 0 {
                self.free[usize::from(buffer.is_large)].push(index);
            }
        });
        peer.writer.room(peer.outbound) - room
    }
}
