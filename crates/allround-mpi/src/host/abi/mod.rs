//! The three binary interfaces of MPI.
//!
//! Each is a type that implements [`Abi`]. A process has one, which is turned into the plain data of [`abi()`] before
//! any hook runs, so that hooks are compiled once.

mod families;
mod predefined;
mod status;
#[cfg(test)]
mod tests;
mod values;

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::Once;

pub use allround_guest::mpi_abi::Family;
pub use families::{Mpich, OpenMpi, Standard};
pub use predefined::{Predefined, PredefinedOp, PredefinedType, Spelling};
pub use status::{Status, Statuses};
pub use values::{Address, Count, Counts, Handle, HandleArray, Handles};

/// No data lies this low, whether an address is absolute or not.
pub const FIRST_PAGE: usize = 4096;

pub const SUCCESS: c_int = 0;
pub const UNDEFINED: c_int = -32766;

pub trait Abi {
    const FAMILY: Family;
    const NUMBERS: Numbers;

    /// A predefined object, if this ABI and this host have it.
    fn handle(spelling: &Spelling) -> Option<Handle>;
}

macro_rules! numbers {
    ($($field:ident: $type:ty = $source:literal,)*) => {
        /// What an ABI fixes at compile time.
        #[derive(Clone, Copy)]
        pub struct Numbers { $(#[doc = concat!("`", $source, "`")] pub $field: $type,)* }

        #[cfg(test)]
        impl Numbers {
            /// Each value, beside the C expression that it must equal.
            fn expressions(&self) -> Vec<(&'static str, i64)> {
                vec![$(($source, self.$field as i64),)*]
            }
        }
    };
}

numbers! {
    handle_size: usize = "sizeof(MPI_Comm)",
    status_size: usize = "sizeof(MPI_Status)",
    source_offset: usize = "offsetof(MPI_Status, MPI_SOURCE)",
    tag_offset: usize = "offsetof(MPI_Status, MPI_TAG)",
    error_offset: usize = "offsetof(MPI_Status, MPI_ERROR)",
    status_ignore: usize = "MPI_STATUS_IGNORE",
    in_place: usize = "MPI_IN_PLACE",
    any_source: c_int = "MPI_ANY_SOURCE",
    any_tag: c_int = "MPI_ANY_TAG",
    proc_null: c_int = "MPI_PROC_NULL",
    root: c_int = "MPI_ROOT",
    thread_multiple: c_int = "MPI_THREAD_MULTIPLE",
    cart: c_int = "MPI_CART",
    graph: c_int = "MPI_GRAPH",
    dist_graph: c_int = "MPI_DIST_GRAPH",
    combiner_named: c_int = "MPI_COMBINER_NAMED",
    err_buffer: c_int = "MPI_ERR_BUFFER",
    err_count: c_int = "MPI_ERR_COUNT",
    err_type: c_int = "MPI_ERR_TYPE",
    err_comm: c_int = "MPI_ERR_COMM",
    err_topology: c_int = "MPI_ERR_TOPOLOGY",
    err_request: c_int = "MPI_ERR_REQUEST",
    err_root: c_int = "MPI_ERR_ROOT",
    err_op: c_int = "MPI_ERR_OP",
    err_arg: c_int = "MPI_ERR_ARG",
    err_truncate: c_int = "MPI_ERR_TRUNCATE",
    err_no_mem: c_int = "MPI_ERR_NO_MEM",
    err_other: c_int = "MPI_ERR_OTHER",
    err_pending: c_int = "MPI_ERR_PENDING",
    err_in_status: c_int = "MPI_ERR_IN_STATUS",
    err_unsupported_operation: c_int = "MPI_ERR_UNSUPPORTED_OPERATION",
}

/// This process's ABI. It dereferences to its [`Numbers`].
pub struct Interface {
    pub family: Family,
    numbers: Numbers,
    /// Clears the half of a register that a 32-bit handle leaves undefined.
    handle_mask: usize,
    find: fn(&Spelling) -> Option<Handle>,
    pub comm_world: Handle,
    pub comm_self: Handle,
    pub comm_null: Handle,
    pub request_null: Handle,
    pub datatype_null: Handle,
    pub op_null: Handle,
    pub info_null: Handle,
    pub errors_return: Handle,
    pub byte: Handle,
}

impl Interface {
    /// `None` if the host lacks an object that every library of this ABI has.
    pub fn of<A: Abi>() -> Option<Self> {
        let find = |object: Predefined| A::handle(object.spelling());
        Some(Self {
            family: A::FAMILY,
            numbers: A::NUMBERS,
            handle_mask: usize::MAX >> (usize::BITS as usize - 8 * A::NUMBERS.handle_size),
            find: A::handle,
            comm_world: find(Predefined::CommWorld)?,
            comm_self: find(Predefined::CommSelf)?,
            comm_null: find(Predefined::CommNull)?,
            request_null: find(Predefined::RequestNull)?,
            datatype_null: find(Predefined::DatatypeNull)?,
            op_null: find(Predefined::OpNull)?,
            info_null: find(Predefined::InfoNull)?,
            errors_return: find(Predefined::ErrorsReturn)?,
            byte: A::handle(PredefinedType::Byte.spelling())?,
        })
    }

    /// Makes this the process's ABI, unless it has one.
    pub fn adopt(self) {
        // SAFETY: this is the one write, and nothing reads before it.
        INTERFACE.adopted.call_once(|| _ = unsafe { &mut *INTERFACE.value.get() }.write(self));
    }

    /// A predefined object, if the ABI has it. Under Open MPI this searches for a symbol, so keep the answer.
    pub fn handle(&self, spelling: &Spelling) -> Option<Handle> {
        (self.find)(spelling)
    }
}

impl std::ops::Deref for Interface {
    type Target = Numbers;

    #[inline]
    fn deref(&self) -> &Numbers {
        &self.numbers
    }
}

/// Unlike a `OnceLock` it is read without a check, which a call would otherwise make a dozen times.
struct Adopted {
    adopted: Once,
    value: UnsafeCell<MaybeUninit<Interface>>,
}

// SAFETY: it is written once, before any door leads to a hook.
unsafe impl Sync for Adopted {}

static INTERFACE: Adopted = Adopted { adopted: Once::new(), value: UnsafeCell::new(MaybeUninit::uninit()) };

/// Only for hooks and what they call.
#[inline(always)]
pub fn abi() -> &'static Interface {
    debug_assert!(INTERFACE.adopted.is_completed(), "hooks run only on a known ABI");
    // SAFETY: `surface::route` leads to a hook only once the interface has been adopted.
    unsafe { (*INTERFACE.value.get()).assume_init_ref() }
}
