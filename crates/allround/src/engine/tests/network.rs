//! A transport with tiny channels that delays messages, reorders streams, takes some bytes by reference, and refuses
//! some single copies.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use allround_shm::{Arrival, Envelope, Reference, Ticket};
use fastrand::Rng;

use crate::engine::message::Kind;
use crate::engine::transport::{self, Local, RemoteMemory};

struct Message {
    ticket: Ticket,
    envelope: Envelope,
    bytes: Vec<u8>,
    /// The address and length of bytes that stay with the sender.
    lent: Option<(*const u8, usize)>,
    taken: bool,
    released: bool,
}

#[derive(Default)]
struct Channel {
    messages: VecDeque<Message>,
    sent: u32,
    shown: Option<Ticket>,
    is_knocking: bool,
    /// Whether its room comes only just after the next look.
    is_room_late: bool,
    congested: bool,
}

impl Channel {
    fn message(&mut self, ticket: Ticket) -> &mut Message {
        self.messages.iter_mut().find(|message| message.ticket == ticket).unwrap()
    }
}

#[derive(Clone)]
pub struct Network {
    ranks: usize,
    capacity: usize,
    quota: usize,
    pub shares_memory: bool,
    shared: Rc<RefCell<(Rng, Vec<Channel>)>>,
}

impl Network {
    pub fn new(ranks: usize, capacity: usize, quota: usize, seed: u64) -> Self {
        let channels = (0..ranks * ranks).map(|_| Channel::default()).collect();
        Self {
            ranks,
            capacity,
            quota,
            shares_memory: false,
            shared: Rc::new(RefCell::new((Rng::with_seed(seed), channels))),
        }
    }

    pub fn ports(&self) -> impl Iterator<Item = Port> {
        (0..self.ranks as u32).map(|rank| Port { network: self.clone(), rank })
    }

    /// But for clearances that their senders have not waited for.
    pub fn is_empty(&self) -> bool {
        let is_spent = |message: &Message| message.released || Kind::of(&message.envelope) == Kind::CLEAR;
        self.shared.borrow().1.iter().all(|channel| channel.messages.iter().all(is_spent))
    }

    fn with<R>(&self, from: u32, to: u32, visit: impl FnOnce(&mut Channel, &mut Rng) -> R) -> R {
        assert_ne!(from, to);
        let (rng, channels) = &mut *self.shared.borrow_mut();
        visit(&mut channels[from as usize * self.ranks + to as usize], rng)
    }
}

pub struct Port {
    network: Network,
    rank: u32,
}

impl Port {
    fn peers(&self) -> impl Iterator<Item = u32> {
        (0..self.network.ranks as u32).filter(|&peer| peer != self.rank)
    }

    /// The peers that have knocked since the last time.
    pub fn knocking(&self) -> Vec<u32> {
        self.peers()
            .filter(|&peer| self.network.with(peer, self.rank, |it, _| std::mem::take(&mut it.is_knocking)))
            .collect()
    }

    pub fn delay_room(&self, peer: u32) {
        self.network.with(self.rank, peer, |channel, _| channel.is_room_late = true);
    }

    pub fn knock_on(&self, peers: impl Iterator<Item = u32>) {
        peers.for_each(|peer| self.network.with(self.rank, peer, |channel, _| channel.is_knocking = true));
    }
}

impl Local for Port {
    fn depth(&self) -> usize {
        self.network.capacity * self.network.quota
    }

    fn holds_back(&self, peer: u32) -> bool {
        self.network.with(peer, self.rank, |channel, _| channel.messages.iter().any(|message| message.released))
    }
}

impl transport::Channel for Port {
    fn capacity(&self, _: u32) -> usize {
        self.network.capacity
    }

    fn has_room(&mut self, peer: u32, _: usize) -> bool {
        self.network.with(self.rank, peer, |channel, _| {
            !std::mem::take(&mut channel.is_room_late) && channel.messages.len() < self.network.quota
        })
    }

    fn is_congested(&mut self, peer: u32) -> bool {
        self.network.with(self.rank, peer, |channel, _| channel.congested)
    }

    fn set_congested(&mut self, peer: u32, congested: bool) {
        self.network.with(peer, self.rank, |channel, _| channel.congested = congested);
    }

    unsafe fn send(
        &mut self,
        peers: impl Iterator<Item = (u32, Envelope)>,
        bytes: usize,
        mut fill: impl FnMut(*mut u8),
    ) {
        let mut data = vec![0xee; bytes];
        fill(data.as_mut_ptr());
        for (peer, envelope) in peers {
            assert!(bytes <= self.network.capacity);
            assert!(self.has_room(peer, bytes));
            self.network.with(self.rank, peer, |channel, _| {
                channel.sent += 1;
                let (ticket, bytes) = (Ticket(channel.sent), data.clone());
                channel.messages.push_back(Message {
                    ticket,
                    envelope,
                    bytes,
                    lent: None,
                    taken: false,
                    released: false,
                });
            });
        }
    }

    fn peek(&mut self, peer: u32) -> Option<Arrival> {
        self.network.with(peer, self.rank, |channel, rng| {
            if channel.shown.is_none() && rng.u8(..4) > 0 {
                let waiting: Vec<_> = channel.messages.iter().filter(|message| !message.taken).collect();
                let stream = |message: &Message| (message.envelope.key, message.envelope.stream);
                // Nobody may be waiting for a clearance, so on a real channel only what follows it has it read.
                let clearance = waiting.iter().find(|message| Kind::of(&message.envelope) == Kind::CLEAR);
                let chosen = clearance.or(rng.choice(&waiting))?;
                // Tagged messages count on the order of their announcements.
                let announcement = waiting.iter().find(|message| Kind::of(&message.envelope) == Kind::ANNOUNCE);
                let chosen = stream(announcement.filter(|_| clearance.is_none()).unwrap_or(chosen));
                channel.shown = waiting.iter().find(|message| stream(message) == chosen).map(|message| message.ticket);
            }
            let message = channel.message(channel.shown?);
            let (data, bytes) = message.lent.unwrap_or((message.bytes.as_ptr(), message.bytes.len()));
            Some(Arrival { envelope: message.envelope, data, bytes })
        })
    }

    fn take(&mut self, peer: u32) -> Ticket {
        self.network.with(peer, self.rank, |channel, _| {
            let ticket = channel.shown.take().unwrap();
            channel.message(ticket).taken = true;
            ticket
        })
    }

    unsafe fn release(&mut self, peer: u32, ticket: Ticket) {
        self.network.with(peer, self.rank, |channel, _| {
            let message = channel.message(ticket);
            assert!(message.taken && !std::mem::replace(&mut message.released, true));
            message.bytes.fill(0xdd);
            while channel.messages.pop_front_if(|message| message.released).is_some() {}
        });
    }
}

impl RemoteMemory for Port {
    fn locate(&self, peer: u32, address: *const u8, _: usize) -> Option<Reference> {
        let is_visible = self.network.shares_memory && self.network.with(self.rank, peer, |_, rng| rng.bool());
        is_visible.then(|| Reference { area: 0, offset: address.expose_provenance() as u64 })
    }

    fn refer(&mut self, peer: u32, envelope: Envelope, reference: Reference, bytes: usize) -> Option<Ticket> {
        transport::Channel::has_room(self, peer, 0).then_some(())?;
        self.network.with(self.rank, peer, |channel, _| {
            channel.sent += 1;
            let (ticket, lent) = (Ticket(channel.sent), Some((reference.offset as *const u8, bytes)));
            channel.messages.push_back(Message {
                ticket,
                envelope,
                bytes: vec![],
                lent,
                taken: false,
                released: false,
            });
            Some(ticket)
        })
    }

    fn is_released(&mut self, peer: u32, ticket: Ticket) -> bool {
        self.network.with(self.rank, peer, |channel, _| channel.messages.iter().all(|message| message.ticket != ticket))
    }

    fn has_single_copy(&self, _: u32) -> bool {
        true
    }

    unsafe fn read(&self, peer: u32, address: u64, to: *mut u8, bytes: usize) -> bool {
        let allowed = self.network.with(peer, self.rank, |_, rng| rng.u8(..5) > 0);
        if allowed {
            // SAFETY: all ranks are in this process, and a sender keeps its buffer until the FIN.
            unsafe { to.copy_from(address as *const u8, bytes) };
        }
        allowed
    }
}
