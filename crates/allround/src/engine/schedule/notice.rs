//! A call's *notice*: the two words that a rank shows to the others, so that they can tell whether their calls differ.

use allround_plan::{Collective, Rank};
use allround_reduce::Op;
use allround_shm::Notice;

use crate::engine::call::{Call, Reducer};

const OP_SHIFT: u32 = 5;
const USER_OP: u8 = u8::MAX;
const ROOT_SHIFT: u32 = 13;

/// Flags in a notice's call. This one is for a call that has only the key of the number which it would have taken.
pub(crate) const UNNUMBERED: u64 = 1 << 63;
/// The call is nonblocking or persistent, and numbered apart from the blocking ones.
pub(crate) const REQUESTED: u64 = 1 << 62;
/// From here on lies a mark of the algorithm, for a call whose size may differ between ranks that choose the same.
const ALGORITHM_SHIFT: u32 = 45;
const ALGORITHM: u64 = 0xffff << ALGORITHM_SHIFT;

/// What must be equal on all ranks, for the group to give a key.
#[inline]
pub(crate) fn of(call: &Call) -> Notice {
    let op = match &call.reducer {
        Reducer::None => 0,
        Reducer::Kernel(kernel) => kernel.op() as u8,
        Reducer::User(_) => USER_OP,
    };
    Notice {
        key: 0,
        call: call.collective as u64 | u64::from(op) << OP_SHIFT | u64::from(call.root) << ROOT_SHIFT,
        bytes: bytes_of(call),
    }
}

/// Sizes that a receiver may overstate are left to each message's own length.
#[inline]
pub(crate) fn bytes_of(call: &Call) -> u64 {
    use Collective::*;
    match call.collective {
        Allgather | Allreduce | Alltoall | Exscan | Reduce | ReduceScatterBlock | Scan => call.bytes as u64,
        ReduceScatter => call.input.bytes() as u64,
        _ => 0,
    }
}

/// The notice of a call that every rank runs with this algorithm, at whatever size.
pub(crate) fn of_any_size(notice: Notice, algorithm: &str) -> Notice {
    let mark = algorithm.bytes().fold(0, |mark: u64, byte| mark.wrapping_mul(31) ^ u64::from(byte)) % 0xffff + 1;
    Notice { call: notice.call | mark << ALGORITHM_SHIFT, ..notice }
}

/// The part of a notice, besides its key, that must be equal on all ranks.
#[inline]
pub(crate) fn essence(notice: &Notice) -> [u64; 2] {
    [notice.call & !UNNUMBERED, if notice.call & ALGORITHM == 0 { notice.bytes } else { 0 }]
}

/// Its [`essence`] in one word.
#[inline]
pub(crate) fn digest(notice: &Notice) -> u64 {
    let [what, bytes] = essence(notice);
    what ^ bytes << 24
}

pub(crate) fn collective(notice: &Notice) -> Collective {
    Collective::ALL[(notice.call % (1 << OP_SHIFT)) as usize]
}

/// `None` for a user op.
pub(crate) fn op(notice: &Notice) -> Option<Op> {
    Op::ALL.get(usize::from((notice.call >> OP_SHIFT) as u8)).copied()
}

pub(crate) fn root(notice: &Notice) -> Rank {
    (notice.call >> ROOT_SHIFT) as Rank
}
