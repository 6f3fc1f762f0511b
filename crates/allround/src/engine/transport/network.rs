//! Channels to ranks on other nodes, as packets on a network that someone else provides.
//!
//! Every packet that comes is received at once, so credits are what bounds a rank's memory: a sender may be a window
//! ahead of what its receiver has released. A peer costs nothing until a packet goes to it or comes from it.

use std::collections::VecDeque;

use allround_shm::{Arrival, Envelope, Notice, Ticket};
use rustc_hash::FxHashMap;

use super::Channel;
use crate::engine::call::{Fault, reserve};

/// A send or receive in progress. The network keeps these numbers small, by reusing those that are complete.
#[derive(Debug)]
pub struct Transfer(pub usize);

/// Reliable packets between ranks of the job, which may complete in any order.
///
/// It is called only from the program's own threads, one at a time, and never blocks. The packets of unfinished
/// transfers stay valid until it has been dropped.
pub trait Network: Send {
    /// Starts sending a packet.
    ///
    /// # Safety
    /// The packet is valid and unchanged until the transfer is complete.
    unsafe fn send(&mut self, rank: u32, packet: *const u8, bytes: usize) -> Transfer;

    /// Starts receiving the next packet from any rank.
    ///
    /// # Safety
    /// `room` has `bytes`, which is enough for any packet, and is left alone until the transfer is complete.
    unsafe fn receive(&mut self, room: *mut u8, bytes: usize) -> Transfer;

    /// Advances all transfers, and lists those that have completed. For a receive it gives the sender.
    fn complete(&mut self, completed: &mut Vec<(Transfer, u32)>);

    /// Says whether every rank has called this, which each does until then once it has made its last call.
    fn all_have_closed(&mut self) -> bool;
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Header {
    envelope: Envelope,
    /// The sender's call, since its board cannot be read from here.
    notice: Notice,
    /// What the sender has released of ours since it last said.
    credit: u32,
    /// 1 if the sender wants only the data that it asks for.
    congested: u32,
    /// Its place among the sender's packets to us.
    number: u32,
    /// Of the message, or [`NO_MESSAGE`].
    bytes: u32,
}

const NO_MESSAGE: u32 = u32::MAX;
const HEADER: usize = size_of::<Header>();

/// A packet then stays within the 64 KiB that MPI libraries send over TCP without a handshake.
pub(crate) const USUAL_PACKET: usize = 60 << 10;

/// The largest message, for rules that ask for larger segments.
const LARGEST_MESSAGE: usize = 256 << 10;

/// Receives that are always posted, so that the network need not buffer what comes.
const POSTED: usize = 8;
/// A message up to this size is copied out of its large packet, which can then be posted again.
const SHORT_MESSAGE: usize = 2 << 10;
/// Beyond so many that wait from one peer, a message of any size is.
const MOST_QUEUED_LONG: usize = 16;
const MOST_SPARE: usize = 64;
/// How many polls pass the network by when nothing is expected of it. It may still bring word of a mismatch.
const IDLE_POLLS: u32 = 16;
const MOST_HEARD: usize = 1024;

/// A header and a message, in the spare capacity of a vector.
struct Packet(Vec<u8>);

impl Packet {
    fn new(room: usize) -> Result<Self, Fault> {
        let mut memory = Vec::new();
        reserve(&mut memory, HEADER + room).map(|()| Self(memory))
    }

    fn header(&self) -> Header {
        // SAFETY: this is asked only of a packet that we wrote, or whose transfer is complete.
        unsafe { self.0.as_ptr().cast::<Header>().read_unaligned() }
    }

    fn bytes(&self) -> usize {
        Some(self.header().bytes).filter(|&bytes| bytes != NO_MESSAGE).unwrap_or(0) as usize
    }
}

/// Packets to reuse: short ones, and those that take any message.
#[derive(Default)]
struct Spare([Vec<Packet>; 2]);

impl Spare {
    fn take(&mut self, bytes: usize) -> Result<Packet, Fault> {
        let is_long = bytes > SHORT_MESSAGE;
        let room = if is_long { LARGEST_MESSAGE } else { SHORT_MESSAGE };
        self.0[usize::from(is_long)].pop().map_or_else(|| Packet::new(room), Ok)
    }

    fn give(&mut self, packet: Packet) {
        let kind = &mut self.0[usize::from(packet.0.capacity() >= HEADER + LARGEST_MESSAGE)];
        if kind.len() < MOST_SPARE {
            kind.push(packet);
        }
    }
}

enum Flight {
    /// With its operation's key, if it has a message.
    Sending(Option<u64>, Packet),
    Receiving(Packet),
}

#[derive(Default)]
struct Peer {
    /// How many packets have gone to it, and how many of its own have come in their order.
    sent: u32,
    received: u32,
    /// Those that have overtaken another.
    early: Vec<Packet>,
    arrived: VecDeque<Packet>,
    taken: Vec<(Ticket, Packet)>,
    next_ticket: u32,
    /// What we have sent and not been credited for, and what we have released and not given credit for.
    ahead: usize,
    owed: usize,
    /// Whether it has told us so, and whether we tell it so.
    is_congested: bool,
    congests_us: bool,
    /// Whether our next message may go in spite of the window and of congestion.
    is_excused: bool,
}

pub(crate) struct NetworkChannel {
    /// First, so that it is dropped before the packets.
    network: Box<dyn Network>,
    peers: FxHashMap<u32, Peer>,
    /// By their transfers' numbers.
    flights: Vec<Option<Flight>>,
    completed: Vec<(Transfer, u32)>,
    posted: usize,
    sending: usize,
    /// The ranks that are due credit, or word of congestion.
    to_inform: Vec<u32>,
    pub fault: Option<Fault>,
    /// How many more polls may pass the network by.
    idle_polls: u32,
    /// Whether the last poll asked the network.
    pub has_asked: bool,
    spare: Spare,
    /// The call whose messages are being sent.
    pub notice: Notice,
    /// The latest calls that other ranks have told of.
    pub heard: Vec<(u32, Notice)>,
}

impl NetworkChannel {
    /// Enough for a link of 100 Gbit/s with a round trip of 80 microseconds.
    pub const WINDOW: usize = 1 << 20;

    pub fn new(network: Box<dyn Network>) -> Self {
        let (peers, flights, completed, posted, sending, to_inform, fault, idle_polls, has_asked, spare, heard) =
            Default::default();
        let notice = Notice { key: 0, call: 0, bytes: 0 };
        Self {
            network,
            peers,
            flights,
            completed,
            posted,
            sending,
            to_inform,
            fault,
            idle_polls,
            has_asked,
            spare,
            notice,
            heard,
        }
    }

    /// What a message takes of the window. Small ones are limited by their number.
    fn weight(bytes: usize) -> usize {
        bytes.max(Self::WINDOW / 512)
    }

    /// Lets a small message that has been held up go, for the host to buffer as it would the program's own.
    pub fn excuse(&mut self, rank: u32) {
        self.peers.entry(rank).or_default().is_excused = true;
    }

    pub fn all_have_closed(&mut self) -> bool {
        self.network.all_have_closed()
    }

    /// Sends the `bytes` that `fill` writes, or with no envelope just our credit and notice.
    pub fn send_packet(&mut self, rank: u32, envelope: Option<Envelope>, bytes: usize, fill: impl FnOnce(*mut u8)) {
        let Ok(mut packet) = self.spare.take(bytes).inspect_err(|fault| self.fault = Some(*fault)) else { return };
        let weight = Self::weight(bytes);
        let peer = self.peers.entry(rank).or_default();
        peer.is_excused &= envelope.is_none();
        peer.ahead += envelope.map_or(0, |_| weight);
        let credit = peer.owed.min(u32::MAX as usize) as u32;
        peer.owed -= credit as usize;
        self.to_inform.retain(|&other| other != rank);
        let header = Header {
            envelope: envelope.unwrap_or_default(),
            notice: self.notice,
            credit,
            congested: peer.congests_us.into(),
            number: peer.sent,
            bytes: envelope.map_or(NO_MESSAGE, |_| bytes as u32),
        };
        peer.sent = peer.sent.wrapping_add(1);
        // SAFETY: the packet has room for header and message, and is kept until the transfer is complete.
        let transfer = unsafe {
            packet.0.as_mut_ptr().cast::<Header>().write_unaligned(header);
            fill(packet.0.as_mut_ptr().add(HEADER));
            self.network.send(rank, packet.0.as_ptr(), HEADER + bytes)
        };
        self.sending += 1;
        self.keep(transfer, Flight::Sending(envelope.map(|envelope| envelope.key), packet));
    }

    fn keep(&mut self, Transfer(index): Transfer, flight: Flight) {
        self.flights.resize_with(self.flights.len().max(index + 1), || None);
        self.flights[index] = Some(flight);
    }

    /// Moves packets in both directions, and says whether any transfer was completed.
    pub fn poll(&mut self) -> bool {
        while let Some(rank) = self.to_inform.pop() {
            self.send_packet(rank, None, 0, |_| {});
        }
        self.has_asked = self.sending > 0 || self.idle_polls == 0;
        self.idle_polls = if self.has_asked { IDLE_POLLS } else { self.idle_polls - 1 };
        if !self.has_asked {
            return false;
        }
        while self.posted < POSTED {
            let mut packet = match self.spare.take(LARGEST_MESSAGE) {
                Ok(packet) => packet,
                Err(fault) => {
                    self.fault = self.fault.or((self.posted == 0).then_some(fault));
                    break;
                }
            };
            // SAFETY: it takes any packet, and is kept until the transfer is complete.
            let transfer = unsafe { self.network.receive(packet.0.as_mut_ptr(), HEADER + LARGEST_MESSAGE) };
            self.posted += 1;
            self.keep(transfer, Flight::Receiving(packet));
        }
        let mut completed = std::mem::take(&mut self.completed);
        self.network.complete(&mut completed);
        let moved = !completed.is_empty();
        for (Transfer(index), rank) in completed.drain(..) {
            match self.flights[index].take().expect("a transfer completes once") {
                Flight::Sending(_, packet) => {
                    self.sending -= 1;
                    self.spare.give(packet);
                }
                Flight::Receiving(packet) => {
                    self.posted -= 1;
                    self.accept(rank, packet);
                }
            }
        }
        self.completed = completed;
        moved
    }

    fn accept(&mut self, rank: u32, mut packet: Packet) {
        let is_queued = self.peers.get(&rank).is_some_and(|peer| peer.arrived.len() > MOST_QUEUED_LONG);
        let smaller = match packet.bytes() {
            ..=SHORT_MESSAGE => self.spare.take(0).ok(),
            bytes => is_queued.then(|| Packet::new(bytes).ok()).flatten(),
        };
        if let Some(mut short) = smaller {
            // SAFETY: both packets have room for the header and so many bytes.
            unsafe { short.0.as_mut_ptr().copy_from_nonoverlapping(packet.0.as_ptr(), HEADER + packet.bytes()) };
            self.spare.give(std::mem::replace(&mut packet, short));
        }
        let peer = self.peers.entry(rank).or_default();
        peer.early.push(packet);
        while let Some(next) = peer.early.iter().position(|packet| packet.header().number == peer.received) {
            let packet = peer.early.swap_remove(next);
            let header = packet.header();
            peer.received = peer.received.wrapping_add(1);
            peer.ahead -= header.credit as usize;
            peer.is_congested = header.congested != 0;
            if self.heard.last() != Some(&(rank, header.notice)) {
                if self.heard.len() == MOST_HEARD {
                    self.heard.drain(..MOST_HEARD / 2);
                }
                self.heard.push((rank, header.notice));
            }
            if header.bytes == NO_MESSAGE { self.spare.give(packet) } else { peer.arrived.push_back(packet) }
        }
    }

    /// Whether the network still needs our polls to deliver a message of this operation.
    pub fn is_sending(&self, key: u64) -> bool {
        let is_its = |flight: &Flight| matches!(flight, Flight::Sending(Some(of), _) if *of == key);
        self.sending > 0 && self.flights.iter().flatten().any(is_its)
    }
}

impl Channel for NetworkChannel {
    fn capacity(&self, _rank: u32) -> usize {
        LARGEST_MESSAGE
    }

    fn has_room(&mut self, rank: u32, _bytes: usize) -> bool {
        let has_room = self.peers.get(&rank).is_none_or(|peer| peer.ahead < Self::WINDOW || peer.is_excused);
        if !has_room {
            self.idle_polls = 0;
        }
        has_room
    }

    unsafe fn send(
        &mut self,
        ranks: impl Iterator<Item = (u32, Envelope)>,
        bytes: usize,
        mut fill: impl FnMut(*mut u8),
    ) {
        ranks.for_each(|(rank, envelope)| self.send_packet(rank, Some(envelope), bytes, &mut fill));
    }

    fn peek(&mut self, rank: u32) -> Option<Arrival> {
        let Some(packet) = self.peers.get(&rank).and_then(|peer| peer.arrived.front()) else {
            self.idle_polls = 0;
            return None;
        };
        let data = packet.0.as_ptr().wrapping_add(HEADER);
        Some(Arrival { envelope: packet.header().envelope, data, bytes: packet.bytes() })
    }

    fn take(&mut self, rank: u32) -> Ticket {
        let peer = self.peers.get_mut(&rank).expect("a message has arrived");
        peer.next_ticket = peer.next_ticket.wrapping_add(1);
        peer.taken.extend(peer.arrived.pop_front().map(|packet| (Ticket(peer.next_ticket), packet)));
        Ticket(peer.next_ticket)
    }

    /// The credit goes out with a later packet or poll, since this may be the background thread.
    unsafe fn release(&mut self, rank: u32, ticket: Ticket) {
        let taken = &mut self.peers.get_mut(&rank).expect("a message was taken").taken;
        let (_, packet) = taken.swap_remove(taken.iter().position(|(held, _)| *held == ticket).expect("it is held"));
        let (weight, due) = (Self::weight(packet.bytes()), Self::WINDOW.div_ceil(2));
        let owed = &mut self.peers.get_mut(&rank).expect("a message was taken").owed;
        if (*owed + 1..=*owed + weight).contains(&due) {
            self.to_inform.push(rank);
        }
        *owed += weight;
        self.spare.give(packet);
    }

    fn is_congested(&mut self, rank: u32) -> bool {
        self.peers.get(&rank).is_some_and(|peer| peer.is_congested && !peer.is_excused)
    }

    fn set_congested(&mut self, rank: u32, congested: bool) {
        self.peers.entry(rank).or_default().congests_us = congested;
        self.to_inform.push(rank);
    }
}
