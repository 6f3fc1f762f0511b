//! Turns the start of each kind of event into calls of the recorder.
//!
//! A collective is counted at its call, since NCCL reports no launch for some. Only what has no call of its own, as in
//! a graph's replay or under version 4, is counted at its launch. So are sends and receives, whose calls name no peer.
//!
//! All functions here have one contract: the texts in the event are null or C strings.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use allround_record::Function;
use allround_record::nccl::{Call, Datatype, Launch, Name, Ticket, Timing, function_named, has_root, is_message};

use super::contexts::Context;
use super::handle::Handle;
use super::sites::site;
use super::{groups, timing};
use crate::abi::{self, Opaque, Text};
use crate::process;

/// A graph that needs no host callback reports its launches once, when it is captured, and no kernel runs then.
#[inline]
fn is_being_captured(parent: Option<Handle>) -> bool {
    matches!(parent, Some(Handle::Deferred { captured: true, .. })) && groups::captures()
}

impl Context {
    #[inline(always)]
    unsafe fn describe(self, function: Text, datatype: Text, count: usize, peer: c_int) -> Call {
        // SAFETY: the module's contract.
        let (name, datatype) = unsafe { (function.bytes(), Datatype::named(datatype.bytes())) };
        let function = function_named(name);
        let has_peer = |peer: &u32| (has_root(function) || is_message(function)) && *peer < self.communicator.ranks();
        Call {
            function,
            name: if function == Function::NcclOther { self.recorder.name(name) } else { Name::default() },
            datatype,
            bytes: (count as u64).saturating_mul(datatype.bytes()),
            peer: u32::try_from(peer).ok().filter(has_peer),
            timing: timing::usual(),
            site: 0,
            called: None,
        }
    }

    #[cold]
    fn captured(self) -> Handle {
        groups::note_capture();
        self.has_graphs().store(true, Relaxed);
        self.may_lag().store(true, Relaxed);
        if timing::usual() == Timing::Untimed {
            self.recorder.count_blind_capture();
        }
        Handle::Deferred { site: site(self), captured: true }
    }

    #[inline(always)]
    fn number(self, function: Function) -> u64 {
        if function.is_ordered() { self.recorder.next_number(self.communicator) } else { 0 }
    }

    #[inline(always)]
    fn launched(self, ticket: Option<Ticket>, launch: &Launch) -> Option<Handle> {
        self.recorder.launch(ticket?, launch);
        Some(Handle::Operation { recording: self.recording, ticket: ticket? })
    }

    /// `handle` is the place for the event's own.
    #[inline]
    pub unsafe fn collective_call(self, event: abi::CollectiveCall, handle: *mut Opaque) -> Option<Handle> {
        if event.captured != 0 {
            return Some(self.captured());
        }
        // SAFETY: the module's contract.
        let mut call = Call {
            site: site(self),
            ..unsafe { self.describe(event.function, event.datatype, event.count, event.root) }
        };
        // Replays and calls interleave differently on each rank, but are launched in one order.
        let numbered = !self.has_graphs().load(Relaxed);
        let number = if numbered { self.number(call.function) } else { 0 };
        let is_plain = match call.function {
            Function::NcclBroadcast => process::current().is_some_and(|it| !it.library.miscounts_broadcasts()),
            Function::NcclAllReduce | Function::NcclAllGather | Function::NcclReduceScatter | Function::NcclReduce => {
                true
            }
            _ => false,
        };
        if !is_plain {
            self.may_lag().store(true, Relaxed);
        }
        if number != 0 && !self.may_lag().load(Relaxed) && !self.recorder.has_lagged(self.communicator) {
            // SAFETY: the mask is NCCL's own.
            call.timing = unsafe { timing::choose(number, call.bytes, || self.recorder.now(), handle) };
            self.may_lag().fetch_or(call.timing == Timing::Untimed, Relaxed);
        }
        Some(Handle::Counted {
            recording: self.recording,
            ticket: self.recorder.collective(self.communicator, &call, number),
            numbered,
        })
    }

    #[inline]
    pub unsafe fn collective(self, parent: Option<Handle>, event: abi::Collective) -> Option<Handle> {
        // SAFETY: the module's contract.
        let [algorithm, protocol] =
            [event.algorithm, event.protocol].map(|name| self.recorder.name(unsafe { name.bytes() }));
        let launch = Launch {
            number: None,
            sequence: Some(event.sequence),
            algorithm,
            protocol,
            channels: Some(event.channels),
        };
        match parent {
            Some(Handle::Counted { recording, ticket, numbered }) if recording == self.recording => {
                // SAFETY: the module's contract.
                let number = (!numbered).then(|| self.number(function_named(unsafe { event.function.bytes() })));
                self.launched(ticket, &Launch { number, ..launch })
            }
            _ if is_being_captured(parent) => None,
            _ => {
                // SAFETY: the module's contract.
                let call = self.deferred(parent, unsafe {
                    self.describe(event.function, event.datatype, event.count, event.root)
                });
                self.launched(self.recorder.collective(self.communicator, &call, self.number(call.function)), &launch)
            }
        }
    }

    /// Adds what was learnt at its call to an operation that is counted at its launch. That may come after its kernel
    /// has begun, except in a replay.
    #[inline]
    fn deferred(self, parent: Option<Handle>, call: Call) -> Call {
        let Some(Handle::Deferred { site, captured }) = parent else { return call };
        Call { site, called: (!captured).then(|| self.last_call().load(Relaxed)), ..call }
    }

    /// No event tells when the copy engine runs. For a captured call this one comes at the capture, not at a replay.
    pub unsafe fn copy_engine(self, parent: Option<Handle>, event: abi::CopyEngine) -> Option<Handle> {
        // SAFETY: the module's contract.
        let [algorithm, protocol] =
            [&b"CE"[..], unsafe { event.strategy.bytes() }].map(|name| self.recorder.name(name));
        let launch = Launch { number: None, sequence: Some(event.sequence), algorithm, protocol, channels: None };
        match parent {
            Some(Handle::Counted { recording, ticket, .. }) if recording == self.recording => {
                self.launched(ticket, &launch)
            }
            Some(Handle::Deferred { .. }) => {
                self.recorder.count_blind_capture();
                None
            }
            _ => {
                // SAFETY: the module's contract.
                let call = unsafe { self.describe(event.function, event.datatype, event.count, event.root) };
                self.launched(self.recorder.collective(self.communicator, &call, self.number(call.function)), &launch)
            }
        }
    }

    #[inline]
    pub unsafe fn message_call(self, event: abi::MessageCall) -> Option<Handle> {
        if event.captured != 0 {
            return Some(self.captured());
        }
        // The GPU counts a send to the rank itself, and the host does not. The peer is not known yet.
        self.may_lag().store(true, Relaxed);
        self.last_call().store(self.recorder.now(), Relaxed);
        let site = site(self);
        // SAFETY: the module's contract.
        groups::announce(
            self,
            &Call { site, ..unsafe { self.describe(event.function, event.datatype, event.count, -1) } },
        );
        Some(Handle::Deferred { site, captured: false })
    }

    /// `channels` is 0 if it is not known.
    #[inline]
    pub unsafe fn message(self, parent: Option<Handle>, event: abi::Message, channels: u8) -> Option<Handle> {
        if is_being_captured(parent) {
            return None;
        }
        // SAFETY: the module's contract.
        let call =
            self.deferred(parent, unsafe { self.describe(event.function, event.datatype, event.count, event.peer) });
        let message = self.recorder.message(self.communicator, &call);
        let channels = (call.peer != Some(self.communicator.rank())).then_some(channels);
        let handle = self.launched(message.ticket, &Launch { channels, ..Launch::default() });
        groups::add(self, message);
        handle
    }
}
