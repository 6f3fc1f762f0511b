//! What the library knows about the program's datatypes.

use crate::abi::{Handle, SUCCESS, abi};

pub struct Datatype {
    size: usize,
}

impl Datatype {
    /// The packed size of one element.
    pub fn size(&self) -> usize {
        self.size
    }
}

/// `None` for a handle that is not a valid datatype.
///
/// # Safety
/// The program passed `handle` to the current call, in a place where MPI does not ignore it.
pub unsafe fn lookup(handle: Handle) -> Option<Datatype> {
    let mut size = 0i64;
    // SAFETY: the caller's promise.
    let valid = handle != abi().datatype_null && unsafe { host!(Type_size_x(handle, &mut size)) } == SUCCESS;
    valid.then_some(Datatype { size: size as usize })
}
