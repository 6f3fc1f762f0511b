//! Gathers the sends and receives of a group, to count them as one all-to-all if that is what they are.
//!
//! A group begins and ends on one thread. Where a kernel's group lies within a group of calls, the outer one counts.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use allround_record::Function;
use allround_record::nccl::{Call, Message, Recorder, Ticket};

use super::contexts::Context;
use crate::abi::Opaque;

/// What a group holds of one communicator.
#[derive(Default)]
pub struct Batch {
    messages: Vec<Message>,
    /// There were more messages than an all-to-all has.
    overflowed: bool,
    /// The group's next communicator, or 0.
    next: Opaque,
}

/// It has no destructor, so it can be used while the thread or the process ends.
struct Group {
    depth: Cell<u32>,
    captures: Cell<bool>,
    /// Its first communicator, or 0.
    first: Cell<Opaque>,
    announcement: Cell<Option<(&'static Recorder, Ticket)>>,
}

thread_local! {
    static GROUP: Group = const { Group { depth: Cell::new(0), captures: Cell::new(false), first: Cell::new(0), announcement: Cell::new(None) } };
}

/// Unique among the threads that exist, and never 0.
#[inline]
fn thread() -> usize {
    GROUP.with(|group| std::ptr::from_ref(group).addr())
}

/// NCCL drops the end of a group that fails, so a group of calls does not trust the depth that it finds.
#[inline]
pub fn begin(is_outermost: bool) {
    GROUP.with(|group| {
        group.depth.set(if is_outermost { 1 } else { group.depth.get() + 1 });
        group.captures.set(group.captures.get() && !is_outermost);
    });
}

#[inline]
pub fn end() {
    GROUP.with(|group| {
        group.withdraw();
        group.depth.set(group.depth.get().saturating_sub(1));
        if group.depth.get() > 0 {
            return;
        }
        group.captures.set(false);
        let mut next = group.first.take();
        while let Some(context) = Context::find(next) {
            // No other thread takes the lock of a batch that has an owner, except to free the communicator.
            let mut batch = allround_guest::lock(context.batch());
            next = batch.next;
            batch.settle(context);
            drop(batch);
            // Pairs with the acquire in `Group::keep`.
            context.batch_owner().store(0, Release);
        }
    });
}

pub fn note_capture() {
    GROUP.with(|group| group.captures.set(true));
}

/// Whether the thread is in a group of calls that a CUDA graph captures.
#[inline]
pub fn captures() -> bool {
    GROUP.with(|group| group.captures.get())
}

/// Shows the group's first send or receive until NCCL launches something.
#[inline]
pub fn announce(context: Context, call: &Call) {
    GROUP.with(|group| {
        if group.depth.get() > 0 && group.announcement.get().is_none() {
            let ticket = context.recorder.announce(context.communicator, call);
            group.announcement.set(ticket.map(|ticket| (context.recorder, ticket)));
        }
    });
}

#[inline]
pub fn add(context: Context, message: Message) {
    let is_kept = GROUP.with(|group| {
        group.withdraw();
        group.depth.get() > 0 && group.keep(context, message)
    });
    if !is_kept {
        context.recorder.count_message(context.communicator, &message);
    }
}

impl Group {
    #[inline]
    fn withdraw(&self) {
        if let Some((recorder, ticket)) = self.announcement.take() {
            recorder.guard(|| recorder.withdraw(ticket));
        }
    }

    fn keep(&self, context: Context, message: Message) -> bool {
        let claim = context.batch_owner().compare_exchange(0, thread(), Acquire, Relaxed);
        if claim.is_err_and(|owner| owner != thread()) {
            return false;
        }
        let mut batch = allround_guest::lock(context.batch());
        if claim.is_ok() {
            batch.next = self.first.replace(context.handle);
        }
        batch.overflowed |= batch.messages.len() == 2 * context.communicator.ranks() as usize;
        if !batch.overflowed {
            batch.messages.push(message);
        }
        !batch.overflowed
    }
}

impl Batch {
    pub fn settle(&mut self, Context { recorder, communicator, .. }: Context) {
        recorder.guard(|| {
            if !self.overflowed && is_all_to_all(&mut self.messages, communicator.rank(), communicator.ranks()) {
                recorder.count_exchange(communicator, &self.messages);
            } else {
                self.messages.iter().for_each(|message| recorder.count_message(communicator, message));
            }
        });
        self.messages.clear();
        self.overflowed = false;
    }
}

/// One send to and one receive from every rank. The rank itself may be left out, unless that leaves a mere pair.
fn is_all_to_all(messages: &mut [Message], rank: u32, ranks: u32) -> bool {
    let with_self = messages.len() == 2 * ranks as usize;
    if ranks < 2 || !(with_self || (ranks > 2 && messages.len() == 2 * (ranks as usize - 1))) {
        return false;
    }
    let key = |message: &Message| (message.call.peer, message.call.function);
    messages.sort_unstable_by_key(key);
    let peers = (0..ranks).filter(|peer| with_self || *peer != rank);
    messages
        .iter()
        .map(key)
        .eq(peers.flat_map(|peer| [(Some(peer), Function::NcclSend), (Some(peer), Function::NcclRecv)]))
}
