//! Describes messages to the recorder: as they were sent or asked for, and as they arrived.

use std::ffi::c_int;

use allround_record::{Call, CommunicatorRef, Function, Peer, Tag};

use super::comm::{self, STRANGER};
use super::datatype::count::bytes;
use crate::export::Invocation;
use crate::host::abi::{Count, Family, Handle, Status, Statuses, abi};
use crate::recording::site;

/// A call on a communicator or window, before anything is known of its data.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub call: Call,
    /// The world rank of each rank that the call can name.
    pub peers: &'a [u32],
}

impl Scope<'_> {
    /// # Safety
    /// The program passed `comm` to the current call, which the result does not outlast.
    #[inline(always)]
    pub unsafe fn new(call: Invocation, function: Function, comm: Handle) -> Self {
        // SAFETY: the program passed it to the current call.
        let comm = unsafe { comm::find(comm) };
        let communicator = comm.map_or(CommunicatorRef::NONE, |comm| comm.recorded);
        let peers = comm.map_or(&[][..], |comm| comm.shape.peers());
        Self { call: Call { communicator, ..Call::new(function, site(call)) }, peers }
    }

    /// The call with its peer and tag. It has neither if `rank` is `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn with(self, rank: c_int, tag: c_int) -> Call {
        match peer(self.peers, rank) {
            Peer::None => self.call,
            peer => Call { peer, tag: tag.try_into().map_or(Tag::Any, Tag::Value), ..self.call },
        }
    }

    /// # Safety
    /// The program passed `datatype` to the current call.
    #[inline(always)]
    pub unsafe fn sending(self, count: Count, datatype: Handle, to: c_int, tag: c_int) -> Call {
        let call = self.with(to, tag);
        // SAFETY: the program passed the datatype to the current call.
        let size = (call.peer != Peer::None).then(|| unsafe { bytes(count, datatype) });
        Call { size, sent: size.unwrap_or(0), ..call }
    }

    /// A receive as it is posted: `received` is its room, and it has no size yet.
    ///
    /// # Safety
    /// The program passed `datatype` to the current call.
    #[inline(always)]
    pub unsafe fn receiving(self, count: Count, datatype: Handle, from: c_int, tag: c_int) -> Call {
        let call = self.with(from, tag);
        // SAFETY: the program passed the datatype to the current call.
        let received = if call.peer == Peer::None { 0 } else { unsafe { bytes(count, datatype) } };
        Call { received, incoming: true, ..call }
    }
}

#[inline(always)]
pub fn peer(peers: &[u32], rank: c_int) -> Peer {
    match peers.get(rank as usize) {
        Some(&STRANGER) => Peer::Other,
        Some(world_rank) => Peer::Rank(*world_rank),
        None if rank == abi().proc_null => Peer::None,
        None if rank == abi().any_source => Peer::Any,
        None => Peer::Other,
    }
}

/// The program's status, or `own` if it wants none.
#[inline(always)]
pub fn status_or(status: Statuses, own: &mut Status) -> Statuses {
    if status.0 as usize == abi().status_ignore { own.pointer() } else { status }
}

/// The message that a receive got. `peers` is needed only if it was posted for any source.
///
/// # Safety
/// `status` is that of the receive, which has completed without an error.
#[inline(always)]
pub unsafe fn arrival(posted: &Call, peers: &[u32], status: Statuses) -> Option<Call> {
    if posted.peer == Peer::None || status.is_ignored() {
        return None;
    }
    // SAFETY: the receive has completed, and filled the status.
    let (bytes, source, tag) = unsafe { (bytes_unless_cancelled(status)?, status.source(), status.tag()) };
    // The empty status of an inactive request has wildcards for both.
    let tag = Tag::Value(tag.try_into().ok()?);
    let peer = if posted.peer == Peer::Any { peer(peers, source) } else { posted.peer };
    Some(Call { peer, tag, size: Some(bytes), received: bytes, ..*posted })
}

/// Needs no datatype, which the program may have freed. The two older ABIs fix these fields, though they are private.
///
/// # Safety
/// `status` has been filled.
#[inline(always)]
pub unsafe fn bytes_unless_cancelled(status: Statuses) -> Option<u64> {
    // SAFETY: the status has been filled. The offsets lie within the ABI's status.
    unsafe {
        let word = |index: usize| u64::from(status.0.cast::<u32>().add(index).read());
        match abi().family {
            Family::OpenMpi => (word(3) == 0).then(|| word(5) << 32 | word(4)),
            Family::Mpich => (word(1) & 1 == 0).then(|| word(1) >> 1 << 32 | word(0)),
            Family::Standard => {
                let (mut cancelled, mut bytes): (c_int, i64) = (0, 0);
                host!(Test_cancelled(status, &mut cancelled));
                host!(Get_count_c(status, abi().byte, &mut bytes));
                (cancelled == 0).then_some(bytes.max(0) as u64)
            }
        }
    }
}
