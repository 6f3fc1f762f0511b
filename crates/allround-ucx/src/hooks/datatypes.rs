//! How many bytes a buffer of a UCX datatype holds.
//!
//! Only the program's callbacks know that for a generic datatype. Starting to pack may have effects, so we never do
//! it ourselves, but ask for the size when UCX does.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex};

use crate::abi::*;
use crate::host::Host;
use allround_guest::lock;

pub enum Size {
    Bytes(u64),
    /// Known once UCX has started to pack or unpack: see [`Packing`].
    Packed,
}

/// # Safety
/// The buffer is valid for `count` elements of the datatype.
#[inline(always)]
pub unsafe fn size(datatype: Datatype, buffer: Handle, count: usize) -> Size {
    match datatype & ((1 << datatype::CLASS_BITS) - 1) {
        datatype::CONTIGUOUS => Size::Bytes((datatype >> datatype::CLASS_BITS).wrapping_mul(count as u64)),
        datatype::GENERIC => Size::Packed,
        // SAFETY: the buffer is valid for `count` elements.
        class => Size::Bytes(unsafe { size_of_list(class, buffer, count) }),
    }
}

#[inline(never)]
unsafe fn size_of_list(class: u64, list: Handle, count: usize) -> u64 {
    let sum = |bytes: &dyn Fn(usize) -> usize| (0..count).map(bytes).fold(0, usize::wrapping_add) as u64;
    let sgl = list as *const Sgl;
    // SAFETY: the list has `count` entries. UCX refuses an SGL with a null pointer, or without lengths.
    unsafe {
        match class {
            _ if list == 0 || count == 0 => 0,
            datatype::IOV => sum(&|index| (*(list as *const Iov).add(index)).length),
            datatype::SGL if (*sgl).mask & Sgl::LENGTHS != 0 && !(*sgl).lengths.is_null() => sum(&|index| {
                let repeats = (*sgl).mask & Sgl::COUNTS != 0 && !(*sgl).counts.is_null();
                (*(*sgl).lengths.add(index)).wrapping_mul(if repeats { *(*sgl).counts.add(index) } else { 1 })
            }),
            _ => 0,
        }
    }
}

thread_local! {
    /// `Some(None)` from the start of a call until UCX starts on its buffer.
    static PACKED: Cell<Option<Option<u64>>> = const { Cell::new(None) };
}

/// A call that is made with a generic buffer. It keeps the state of any call that it is nested in.
pub struct Packing(Option<Option<u64>>);

impl Packing {
    #[cold]
    pub fn begin() -> Self {
        Self(PACKED.replace(Some(None)))
    }

    /// The size of the first generic buffer that UCX has started on, which is the call's own.
    #[cold]
    pub fn end(self) -> u64 {
        PACKED.replace(self.0).flatten().unwrap_or(0)
    }
}

/// What the program described a generic datatype with. UCX has this as the context.
struct Generic {
    ops: GenericOps,
    context: Handle,
}

/// MPICH makes a generic datatype for each that the program commits, which is too often to search the environment.
static MAY_RECORD: LazyLock<bool> = LazyLock::new(|| allround_guest::output_folder().is_some());

static GENERICS: Mutex<BTreeMap<Handle, Box<Generic>>> = Mutex::new(BTreeMap::new());

exports! {
    /// It needs no context, so it may be a program's first call.
    fn ucp_dt_create_generic(call, ops: *const GenericOps, context: Handle, created: *mut Handle) -> Status {
        let create = Host::among_several(call.caller).functions.ucp_dt_create_generic;
        if !*MAY_RECORD {
            return create(ops, context, created);
        }
        let generic = Box::new(Generic { ops: *ops, context });
        let ours = GenericOps {
            start_pack: generic.ops.start_pack.and(Some(start_pack)),
            start_unpack: generic.ops.start_unpack.and(Some(start_unpack)),
            ..generic.ops
        };
        let status = create(&ours, &raw const *generic as Handle, created);
        if status == OK {
            lock(&GENERICS).insert(*created, generic);
        }
        status
    }

    fn ucp_dt_destroy(call, datatype: Handle) {
        let _generic = lock(&GENERICS).remove(&datatype);
        (call.host.functions.ucp_dt_destroy)(datatype);
    }
}

unsafe extern "C-unwind" fn start_pack(generic: Handle, buffer: Handle, count: usize) -> Handle {
    // SAFETY: UCX passes the context that it was given.
    unsafe { start(generic, |ops| ops.start_pack, buffer, count) }
}

unsafe extern "C-unwind" fn start_unpack(generic: Handle, buffer: Handle, count: usize) -> Handle {
    // SAFETY: as above.
    unsafe { start(generic, |ops| ops.start_unpack, buffer, count) }
}

unsafe fn start(
    generic: Handle,
    which: fn(&GenericOps) -> Option<StartPacking>,
    buffer: Handle,
    count: usize,
) -> Handle {
    // SAFETY: the datatype is alive, and its callbacks are called as UCX calls them.
    unsafe {
        let Generic { ops, context } = &*(generic as *const Generic);
        let state = which(ops).map_or(0, |start| start(*context, buffer, count));
        if PACKED.get() == Some(None) {
            PACKED.set(Some(Some(ops.packed_size.map_or(0, |size| size(state) as u64))));
        }
        state
    }
}
