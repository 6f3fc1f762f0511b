//! Turns an op and a datatype into what the engine reduces with.

pub mod corrected;
mod user;

use std::ffi::c_int;
use std::sync::{Arc, OnceLock};

use allround::engine::Reducer;
use allround_reduce::Op;

use super::datatype::Datatype;
use crate::host::abi::{Family, Handle, PredefinedOp, SUCCESS, abi};

/// `None` leaves the call to the host, which will most often refuse it. MPI makes all ranks pass the same op and type,
/// so they all get the same answer. `vector` is the count, if each rank's buffer is one vector.
///
/// # Safety
/// The program passed `op` to the current call.
#[inline]
pub unsafe fn reducer(op: Handle, datatype: &Datatype, vector: Option<usize>) -> Option<Reducer> {
    match predefined(op) {
        Some(op) => datatype.arithmetic.kernel(op).map(Reducer::Kernel),
        None => user_reducer(op, datatype, vector),
    }
}

/// The op, if it is one of MPI's twelve reductions.
#[inline]
pub fn predefined(op: Handle) -> Option<Op> {
    Op::ALL.into_iter().zip(&handles().reductions).find(|&(_, &handle)| handle == op).map(|(op, _)| op)
}

/// For an op that the program has made.
#[inline]
pub fn commutes(op: Handle) -> Option<bool> {
    let mut commutes: c_int = 0;
    // SAFETY: the host checks the handle as it would in the program's own call.
    (unsafe { host!(Op_commutative(op, &mut commutes)) } == SUCCESS).then_some(commutes != 0)
}

fn user_reducer(op: Handle, datatype: &Datatype, vector: Option<usize>) -> Option<Reducer> {
    if !is_user_op(op) {
        return None;
    }
    Some(Reducer::User(Arc::new(user::Function::new(op, datatype, vector)?)))
}

/// Judged by the handle alone: any question to the host about an invalid op would call the program's error handler.
pub fn is_user_op(op: Handle) -> bool {
    match abi().family {
        // The top two bits are 0 for null and 1 for a built-in; the next four are the kind of object.
        Family::Mpich => op.0 >> 31 == 1 && (op.0 ^ abi().op_null.0) & 0x3c00_0000 == 0,
        Family::OpenMpi | Family::Standard => op.0 >= 4096 && !handles().others.contains(&op),
    }
}

struct PredefinedHandles {
    /// In the order of [`Op::ALL`].
    reductions: [Handle; Op::ALL.len()],
    others: [Handle; 3],
}

static HANDLES: OnceLock<PredefinedHandles> = OnceLock::new();

#[inline]
fn handles() -> &'static PredefinedHandles {
    HANDLES.get().unwrap_or_else(find_handles)
}

/// Searches outside `get_or_init`, since it takes the loader's lock.
#[cold]
fn find_handles() -> &'static PredefinedHandles {
    use PredefinedOp::*;
    let find = |op: PredefinedOp| abi().handle(op.spelling()).unwrap_or(Handle(usize::MAX));
    let reductions = [Sum, Prod, Max, Min, Land, Lor, Lxor, Band, Bor, Bxor, MaxLoc, MinLoc].map(find);
    let others = [find(Replace), find(NoOp), abi().op_null];
    HANDLES.get_or_init(|| PredefinedHandles { reductions, others })
}
