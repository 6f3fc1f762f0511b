//! Channels to ranks on other nodes, as packets on a network that someone else provides.
//!
//! Every packet that comes is received at once, so credits are what bounds a rank's memory: a sender may be a window
//! ahead of what its receiver has released. A peer costs nothing until a packet goes to it or comes from it.

use std::collections::VecDeque;

use allround_shm::{Arrival, Envelope, Notice, Ticket};

use super::inbox::ByKey;

/// A send or receive in progress, as the network names it.
#[derive(Debug)]
pub struct Transfer(pub usize);

/// Reliable packets between ranks of the job, matched in the order in which each rank sent them.
///
/// It is called only from the program's own threads, one at a time, and never blocks. The packets of unfinished
/// transfers stay valid until it has been dropped.
pub trait Network: Send {
    /// Starts sending a packet.
    ///
    /// # Safety
    /// The packet is valid and unchanged until the transfer is complete.
    unsafe fn send(&mut self, rank: u32, packet: *const u8, bytes: usize) -> Transfer;

    /// Starts receiving a packet, if any rank has sent one, at the address that `room` gives for its size.
    ///
    /// # Safety
    /// That memory is valid and left alone until the transfer is complete.
    unsafe fn receive(&mut self, room: &mut dyn FnMut(usize) -> *mut u8) -> Option<(u32, Transfer)>;

    /// Whether a transfer is complete. Once it is, it is not asked about again.
    fn is_complete(&mut self, transfer: &mut Transfer) -> bool;
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Header {
    envelope: Envelope,
    /// The sender's call, since its board cannot be read from here.
    notice: Notice,
    /// What the sender has released of ours since it last said.
    credit: u64,
    /// 0 in a packet that is only this header.
    has_message: u64,
}

const HEADER: usize = size_of::<Header>();

/// A packet then stays within the 64 KiB that MPI libraries send over TCP without a handshake.
pub(super) const USUAL_MESSAGE: usize = 60 << 10;

/// The largest message, for rules that ask for larger segments.
pub(super) const LARGEST_MESSAGE: usize = 1 << 20;

const MOST_SPARE: usize = 64;
const MOST_HEARD: usize = 1024;

struct Packet {
    /// Used as spare capacity.
    memory: Vec<u8>,
    bytes: usize,
    transfer: Option<Transfer>,
}

impl Packet {
    fn header(&self) -> Header {
        // SAFETY: this is asked only of a packet that we wrote, or whose transfer is complete.
        unsafe { self.memory.as_ptr().cast::<Header>().read_unaligned() }
    }
}

#[derive(Default)]
struct Peer {
    /// Each with its operation's key, if it has a message.
    sending: VecDeque<(Option<u64>, Packet)>,
    receiving: VecDeque<Packet>,
    arrived: VecDeque<Packet>,
    taken: Vec<(Ticket, Packet)>,
    next_ticket: u32,
    /// What we have sent and not been credited for, and what we have released and not given credit for.
    ahead: usize,
    owed: usize,
}

pub(super) struct Remote {
    /// First, so that it is dropped before the packets.
    network: Box<dyn Network>,
    window: usize,
    peers: ByKey<Peer>,
    /// The ranks with a transfer in progress or credit due.
    busy: Vec<u32>,
    spare: Vec<Vec<u8>>,
    /// The call whose messages are being sent.
    pub notice: Notice,
    /// The latest calls that other ranks have told of.
    pub heard: Vec<(u32, Notice)>,
}

impl Remote {
    /// Enough for a link of 100 Gbit/s with a round trip of 80 microseconds.
    pub const WINDOW: usize = 1 << 20;

    pub fn new(network: Box<dyn Network>, window: usize) -> Self {
        let (peers, busy, spare, heard) = Default::default();
        Self { network, window, peers, busy, spare, notice: Notice { key: 0, call: 0, bytes: 0 }, heard }
    }

    /// What a message takes of the window. Small ones are limited by their number.
    fn weight(&self, bytes: usize) -> usize {
        bytes.max(self.window / 64).max(1)
    }

    pub fn has_room(&self, rank: u32) -> bool {
        self.peers.get(&rank.into()).is_none_or(|peer| peer.ahead < self.window)
    }

    /// Sends the `bytes` that `fill` writes, or with no envelope just our credit and notice.
    pub fn send(&mut self, rank: u32, envelope: Option<Envelope>, bytes: usize, fill: impl FnOnce(*mut u8)) {
        let (weight, mut memory) = (self.weight(bytes), memory_for(&mut self.spare, HEADER + bytes));
        let peer = self.peers.entry(rank.into()).or_default();
        peer.ahead += envelope.map_or(0, |_| weight);
        let (credit, has_message) = (std::mem::take(&mut peer.owed) as u64, envelope.is_some().into());
        let header = Header { envelope: envelope.unwrap_or_default(), notice: self.notice, credit, has_message };
        // SAFETY: the memory has room for header and message, and is kept in `sending` until the transfer is complete.
        let transfer = unsafe {
            memory.as_mut_ptr().cast::<Header>().write_unaligned(header);
            fill(memory.as_mut_ptr().add(HEADER));
            self.network.send(rank, memory.as_ptr(), HEADER + bytes)
        };
        let packet = Packet { memory, bytes, transfer: Some(transfer) };
        peer.sending.push_back((envelope.map(|envelope| envelope.key), packet));
        self.watch(rank);
    }

    fn watch(&mut self, rank: u32) {
        if let Err(position) = self.busy.binary_search(&rank) {
            self.busy.insert(position, rank);
        }
    }

    /// Moves packets in both directions, and says whether any transfer was completed.
    pub fn poll(&mut self) -> bool {
        while self.start_receiving() {}
        let (mut busy, mut moved) = (std::mem::take(&mut self.busy), false);
        busy.retain(|&rank| {
            moved |= self.complete_transfers(rank);
            if self.peers[&rank.into()].owed >= self.window.div_ceil(2) {
                self.send(rank, None, 0, |_| {});
            }
            let peer = &self.peers[&rank.into()];
            !peer.sending.is_empty() || !peer.receiving.is_empty()
        });
        self.busy = busy;
        moved
    }

    fn start_receiving(&mut self) -> bool {
        let (mut memory, mut bytes) = (Vec::new(), 0);
        let mut room = |size: usize| {
            (memory, bytes) = (memory_for(&mut self.spare, size), size - HEADER);
            memory.as_mut_ptr()
        };
        // SAFETY: the memory is kept in `receiving` until the transfer is complete.
        let Some((rank, transfer)) = (unsafe { self.network.receive(&mut room) }) else { return false };
        let packet = Packet { memory, bytes, transfer: Some(transfer) };
        self.peers.entry(rank.into()).or_default().receiving.push_back(packet);
        self.watch(rank);
        true
    }

    fn complete_transfers(&mut self, rank: u32) -> bool {
        let (peer, mut moved) = (self.peers.get_mut(&rank.into()).expect("a busy rank is a peer"), false);
        let mut is_complete =
            |packet: &mut Packet| packet.transfer.take_if(|transfer| self.network.is_complete(transfer)).is_some();
        while let Some((_, packet)) = peer.sending.pop_front_if(|(_, packet)| is_complete(packet)) {
            recycle(&mut self.spare, packet);
            moved = true;
        }
        while let Some(packet) = peer.receiving.pop_front_if(&mut is_complete) {
            let header = packet.header();
            peer.ahead -= header.credit as usize;
            if self.heard.last() != Some(&(rank, header.notice)) {
                if self.heard.len() == MOST_HEARD {
                    self.heard.drain(..MOST_HEARD / 2);
                }
                self.heard.push((rank, header.notice));
            }
            if header.has_message == 0 {
                recycle(&mut self.spare, packet);
            } else {
                peer.arrived.push_back(packet);
            }
            moved = true;
        }
        moved
    }

    /// Whether the network still needs our polls to deliver a message of this operation.
    pub fn is_sending(&self, key: u64) -> bool {
        let sends = self.busy.iter().flat_map(|&rank| &self.peers[&rank.into()].sending);
        sends.into_iter().any(|(of, _)| *of == Some(key))
    }

    pub fn peek(&self, rank: u32) -> Option<Arrival> {
        let packet = self.peers.get(&rank.into())?.arrived.front()?;
        let data = packet.memory.as_ptr().wrapping_add(HEADER);
        Some(Arrival { envelope: packet.header().envelope, data, bytes: packet.bytes })
    }

    pub fn take(&mut self, rank: u32) -> Ticket {
        let peer = self.peers.get_mut(&rank.into()).expect("a message has arrived");
        peer.next_ticket = peer.next_ticket.wrapping_add(1);
        peer.taken.extend(peer.arrived.pop_front().map(|packet| (Ticket(peer.next_ticket), packet)));
        Ticket(peer.next_ticket)
    }

    /// The credit goes out with a later packet or poll, since this may be the background thread.
    pub fn release(&mut self, rank: u32, ticket: Ticket) {
        let taken = &mut self.peers.get_mut(&rank.into()).expect("a message was taken").taken;
        let (_, packet) = taken.swap_remove(taken.iter().position(|(held, _)| *held == ticket).expect("it is held"));
        let weight = self.weight(packet.bytes);
        self.peers.entry(rank.into()).and_modify(|peer| peer.owed += weight);
        recycle(&mut self.spare, packet);
        self.watch(rank);
    }
}

fn memory_for(spare: &mut Vec<Vec<u8>>, bytes: usize) -> Vec<u8> {
    let mut memory = spare.pop().unwrap_or_default();
    memory.reserve_exact(bytes);
    memory
}

fn recycle(spare: &mut Vec<Vec<u8>>, packet: Packet) {
    if spare.len() < MOST_SPARE {
        spare.push(packet.memory);
    }
}
