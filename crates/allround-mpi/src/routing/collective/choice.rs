//! Which rule serves a call. It rests only on what is equal on all ranks.

use std::ffi::c_int;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use allround::engine::{Call, Reducer};
use allround_plan::Collective::{NeighborAlltoall, NeighborAlltoallv, NeighborAlltoallw};
use allround_plan::{Choice, Neighbors, Target};
use allround_record::{Function, Served};
use allround_reduce::{Element, Op};

use super::description::Description;
use super::two_levels::packed_arguments;
use crate::host;
use crate::host::abi::Handle;
use crate::object::comm::{Communicator, EngineGroup};
use crate::object::op::corrected;
use crate::process::is_switched_on;
use allround_guest::warn;

/// # Safety
/// `comm` and `description` are those of the current call.
#[inline]
pub unsafe fn choose(
    comm: &Communicator,
    served: &EngineGroup,
    description: &Description,
    call: &Call,
    blocking: bool,
) -> &'static Choice {
    let choose = |host_unfit| served.service.engine.choose(&served.group, call, host_unfit);
    let is_exchange = matches!(call.collective, NeighborAlltoall | NeighborAlltoallv | NeighborAlltoallw);
    // SAFETY: the description is that of the current call, so its arrays and handles are valid.
    let swaps =
        is_exchange && served.group.spans_nodes() && unsafe { comm.neighbors() }.is_some_and(host_may_swap_blocks);
    let choice = choose(swaps || hosts_get_wrong(&call.reducer));
    // SAFETY: the description is that of the current call, so its arrays and handles are valid.
    let has_two_levels = || blocking && unsafe { packed_arguments(description, call) }.is_some();
    if matches!(choice.target, Target::HostBetweenNodes) && !has_two_levels() { choose(true) } else { choice }
}

/// The op to give the host in place of the program's, for a call that the engine cannot take.
pub fn correction(call: &Call) -> Option<Handle> {
    // A user op is told its count as an `int`.
    let fits = c_int::try_from(call.input.bytes().max(call.output.bytes())).is_ok();
    match &call.reducer {
        Reducer::Kernel(kernel) if fits && hosts_get_wrong(&call.reducer) => corrected::of(kernel.op()),
        _ => None,
    }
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

/// Where two edges lead to one rank, the blocks must match in the order that MPI gives them. On a periodic dimension
/// of size 1 or 2, which all ranks of a grid have or none, most hosts swap them in some calls. MPICH 4 also reverses a
/// graph's repeated edges, of which only their own ranks know.
fn host_may_swap_blocks(neighbors: &Neighbors) -> bool {
    match neighbors.cartesian {
        true => neighbors.sources.as_chunks().0.iter().any(|[below, above]| below.is_some() && below == above),
        false => host::library().is_some_and(|library| library.version.contains("ICH Version: 4.")),
    }
}

/// Says once that a reduction has gone to the host although `--reproducible` was asked for.
pub fn admit_irreproducible(function: Function, served: Served<&str>, comm: &Communicator) {
    static PROMISED: LazyLock<AtomicBool> = LazyLock::new(|| is_switched_on("ALLROUND_REPRODUCIBLE").into());
    if let Served::Host(reason) = served
        && reason != super::INVALID
        && comm.shape.rank == 0
        && PROMISED.load(Relaxed)
        && PROMISED.swap(false, Relaxed)
    {
        warn(format_args!("{} is not reproducible, since it goes to the MPI library: {reason}", function.name()));
    }
}
