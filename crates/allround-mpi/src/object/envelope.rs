//! Describes messages to the recorder: as they were sent or asked for, and as they arrived.

use std::ffi::c_int;

use allround_record::{Arrived, Bytes, Call, Envelope, Function, Kind, Peer, Recorder, Site, Tag};

use super::comm::{self, COMMUNICATORS, STRANGER};
use super::datatype::{self, count::bytes_given};
use crate::export::Invocation;
use crate::host::abi::{Count, Family, Handle, Status, Statuses, abi};
use crate::recording::ready::{Flow, Key, Record, Room, in_room};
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
        // SAFETY: the same contract.
        unsafe { Self::at(site(call), function, comm) }
    }

    /// # Safety
    /// As for [`Self::new`].
    #[inline(always)]
    pub unsafe fn at(site: Site, function: Function, comm: Handle) -> Self {
        // SAFETY: the program passed it to the current call.
        let Some(comm) = (unsafe { comm::find(comm) }) else {
            std::hint::cold_path();
            return Self { call: Call::new(function, site), peers: &[] };
        };
        Self { call: Call { communicator: comm.recorded, ..Call::new(function, site) }, peers: comm.shape.peers() }
    }

    /// The call with its peer and tag. It has neither if `rank` is `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn with(self, rank: c_int, tag: c_int) -> Call {
        let tagged = |tag| Envelope::NONE.with_tag(tag);
        let tagged = tag.try_into().map_or(tagged(Tag::Any), |tag| tagged(Tag::Value(tag)));
        Call { envelope: addressed(tagged, self.peers, rank), ..self.call }
    }

    /// The same for a one-sided call, which has no tag.
    #[inline(always)]
    pub fn targeting(self, rank: c_int) -> Call {
        Call { envelope: addressed(Envelope::NONE, self.peers, rank), ..self.call }
    }
}

/// The record of one direction of a point-to-point call. That of a receive is of a message which fills the buffer, as
/// most do.
///
/// # Safety
/// The program passed the key's communicator and datatype to the current call.
#[inline(never)]
pub unsafe fn prepare_message<'r>(recorder: &'static Recorder, key: Key, room: &'r mut Room) -> Option<Record<'r>> {
    let Key { function, site, scope: (comm, _), rank, tag, flow, .. } = key;
    let incoming = flow == Flow::In;
    // SAFETY: the program passed both to the current call.
    unsafe {
        prepare_sized(recorder, key, |bytes| {
            let (call, Bytes { sent, received }) = (Scope::at(site, function, comm).with(rank, tag), key.moved(bytes));
            let size = (call.envelope.has_peer() && function.kind() != Kind::Probe).then_some(bytes);
            let call = Call { size, sent, received, incoming, ..call };
            Some(match is_counted_apart(function, incoming) {
                true => in_room(room, recorder.prepare_apart(&call)?),
                false => in_room(room, recorder.prepare(&call)?),
            })
        })
    }
}

/// The record of a call that has not found one ready, which `prepare` makes from its bytes unless one of a like size is.
/// A derived datatype counts only by its size.
///
/// # Safety
/// The program passed the key's datatype to the current call.
#[inline(always)]
pub unsafe fn prepare_sized<'r>(
    recorder: &Recorder,
    mut key: Key,
    prepare: impl FnOnce(u64) -> Option<Record<'r>>,
) -> Option<Record<'r>> {
    let size = datatype::predefined_size(key.datatype);
    // SAFETY: the program passed the datatype to the current call.
    let bytes = if key.rank == abi().proc_null { 0 } else { unsafe { bytes_given(key.count, key.datatype, size) } };
    if size.is_none() {
        (key.count, key.datatype) = (Count(bytes.min(i64::MAX as u64) as i64), abi().byte);
    }
    key.adapted(recorder, bytes, || prepare(bytes))
}

/// Whether a message is not counted with the call that describes or probes it, but when it starts or arrives.
fn is_counted_apart(function: Function, incoming: bool) -> bool {
    use Function::*;
    if incoming { function != Recv } else { matches!(function, SendInit | BsendInit | SsendInit | RsendInit) }
}

/// The envelope with this rank as its peer, or an empty one for `MPI_PROC_NULL`.
#[inline(always)]
fn addressed(envelope: Envelope, peers: &[u32], rank: c_int) -> Envelope {
    match peers.get(rank as usize) {
        Some(&world_rank) if world_rank != STRANGER => envelope.with_peer(Peer::Rank(world_rank)),
        _ if rank == abi().any_source => envelope.with_peer(Peer::Any),
        _ => {
            std::hint::cold_path();
            if rank == abi().proc_null { Envelope::NONE } else { envelope.with_peer(Peer::Other) }
        }
    }
}

/// The program's status, or `own` if it wants none.
#[inline(always)]
pub fn status_or(status: Statuses, own: &mut Status) -> Statuses {
    if status.0 as usize == abi().status_ignore { own.pointer() } else { status }
}

/// The peers of a communicator, or none for the null one.
///
/// # Safety
/// The program passed it to the current call, which the result does not outlast.
pub unsafe fn peers_of<'a>(comm: Handle) -> &'a [u32] {
    // SAFETY: a communicator is not freed during a call on it.
    unsafe { COMMUNICATORS.get(comm) }.map_or(&[], |comm| comm.shape.peers())
}

/// What a receive with this envelope has got, if anything. `peers` is asked only if it was posted for any source.
///
/// # Safety
/// The receive has a peer, has completed without an error, and has filled `status`.
#[inline(always)]
pub unsafe fn arrived<'a>(posted: Envelope, peers: impl FnOnce() -> &'a [u32], status: Statuses) -> Option<Arrived> {
    // SAFETY: the receive has completed, and filled the status.
    let (bytes, tag) = unsafe { (bytes_unless_cancelled(status)?, status.tag()) };
    // The empty status of an inactive request has wildcards for both.
    let mut envelope = posted.with_tag(Tag::Value(tag.try_into().ok()?));
    if posted.is_from_any() {
        // SAFETY: as above.
        envelope = addressed(envelope, peers(), unsafe { status.source() });
    }
    Some(Arrived { envelope, bytes })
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
            Family::Standard => ask_for_bytes(status),
        }
    }
}

/// # Safety
/// `status` has been filled.
#[inline(never)]
unsafe fn ask_for_bytes(status: Statuses) -> Option<u64> {
    let (mut cancelled, mut bytes): (c_int, i64) = (0, 0);
    // SAFETY: the status has been filled.
    unsafe {
        host!(Test_cancelled(status, &mut cancelled));
        host!(Get_count_c(status, abi().byte, &mut bytes));
    }
    (cancelled == 0).then_some(bytes.max(0) as u64)
}
