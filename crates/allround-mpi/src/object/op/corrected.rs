//! Our kernels as user ops of the host's, for a call that must go to a host whose own op may give a wrong result.

use std::ffi::c_int;
use std::sync::OnceLock;

use allround_reduce::Op;

use crate::host::Argument;
use crate::host::abi::{Address, Handle, Handles, SUCCESS};
use crate::object::datatype;

/// `None` for an op that no host gets wrong.
pub fn of(op: Op) -> Option<Handle> {
    match op {
        Op::Sum => create::<{ Op::Sum as usize }>(),
        Op::Max => create::<{ Op::Max as usize }>(),
        Op::Min => create::<{ Op::Min as usize }>(),
        _ => None,
    }
}

fn create<const OP: usize>() -> Option<Handle> {
    static HANDLES: [OnceLock<Option<Handle>>; Op::ALL.len()] = [const { OnceLock::new() }; _];
    *HANDLES[OP].get_or_init(|| {
        let mut handle = Handle::default();
        // SAFETY: the function has the signature of `MPI_User_function`.
        (unsafe { host!(Op_create(combine::<OP> as *const (), 1, &mut handle)) } == SUCCESS).then_some(handle)
    })
}

unsafe extern "C" fn combine<const OP: usize>(left: Address, right: Address, count: &c_int, datatype: Address) {
    // SAFETY: the host passes so many elements of the program's type, which is a plain integer.
    unsafe {
        let kernel = datatype::lookup(Handles::from_word(datatype as usize, false).get(0))
            .and_then(|it| it.arithmetic.kernel(Op::ALL[OP]));
        let kernel = kernel.unwrap_or_else(|| crate::fatal("the MPI library changed the datatype of a reduction"));
        kernel.reduce(right, &[left, right], *count as usize);
    }
}
