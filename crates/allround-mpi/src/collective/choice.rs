//! Which rule serves a call. It rests only on what is equal on all ranks.

use allround::engine::{Call, Reducer};
use allround_plan::{Choice, Target};
use allround_record::Served;
use allround_reduce::{Element, Op};

use crate::comm::Seat;

#[inline]
fn choice(seat: &Seat, call: &Call) -> &'static Choice {
    seat.service.engine.choose(&seat.group, call, hosts_get_wrong(&call.reducer))
}

/// The rule that leaves the call to the host, if one does.
#[inline]
pub fn host_rule(seat: &Seat, call: &Call) -> Option<&'static str> {
    let choice = choice(seat, call);
    matches!(choice.target, Target::Host).then_some(&choice.credit)
}

/// For a call that the engine takes.
#[inline]
pub fn algorithm(seat: &Seat, call: &Call) -> Served<&'static str> {
    Served::Engine(&choice(seat, call).credit)
}

/// Open MPI's vector loops saturate sums of short integers where its scalar loop wraps, and releases of both
/// Open MPI and MPICH compare unsigned integers as signed.
#[inline]
fn hosts_get_wrong(reducer: &Reducer) -> bool {
    use Element::{I8, I16, U8, U16, U32, U64};
    let Reducer::Kernel(kernel) = reducer else { return false };
    matches!(
        (kernel.op(), kernel.element()),
        (Op::Sum, I8 | U8 | I16 | U16) | (Op::Max | Op::Min, U8 | U16 | U32 | U64)
    )
}
