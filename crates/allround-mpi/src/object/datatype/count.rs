//! A count of a datatype: its size, and how it reaches a host that has no large counts.

use std::ffi::c_int;

use crate::export::Invocation;
use crate::host::abi::{Count, Handle, HandleArray, SUCCESS, abi};

/// The packed size, or 0 for arguments that the host is about to refuse.
///
/// # Safety
/// The program passed `datatype` to the current call, in a place where MPI does not ignore it.
#[inline(always)]
pub unsafe fn bytes(count: Count, datatype: Handle) -> u64 {
    // SAFETY: the program passed the datatype to the current call.
    unsafe { bytes_given(count, datatype, super::predefined_size(datatype)) }
}

/// The same, for a caller that has asked for the type's [predefined size](super::predefined_size).
///
/// # Safety
/// As for [`bytes`].
#[inline(always)]
pub unsafe fn bytes_given(Count(count): Count, datatype: Handle, predefined_size: Option<usize>) -> u64 {
    // SAFETY: the program passed the datatype to the current call.
    let size = predefined_size.unwrap_or_else(|| unsafe { ask_size(count, datatype) });
    (count.max(0) as u64).saturating_mul(size as u64)
}

/// # Safety
/// As for [`bytes`].
#[inline(never)]
unsafe fn ask_size(count: i64, datatype: Handle) -> usize {
    let mut size = 0_i64;
    if count > 0 && datatype.0 != 0 && datatype != abi().datatype_null {
        // SAFETY: the program passed the datatype to the current call.
        unsafe { host!(Type_size_x(datatype, &mut size)) };
    }
    size.max(0) as usize
}

/// A datatype that is freed when dropped. The host keeps it for as long as a request needs it.
pub struct TemporaryType(Handle);

impl TemporaryType {
    fn make(constructor: impl FnOnce(&mut Handle) -> c_int) -> Option<Self> {
        let mut handle = Handle::default();
        (constructor(&mut handle) == SUCCESS).then(|| Self(handle))
    }
}

impl Drop for TemporaryType {
    /// It keeps its address to itself, so that a hook which never makes one needs no code for it.
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn free(mut datatype: Handle) {
            // SAFETY: the type is ours, and this happens within the call that made it.
            unsafe { host!(Type_free(&mut datatype)) };
        }
        free(self.0);
    }
}

/// Replaces a count that the host's function cannot take by one element of an equivalent type, to be kept until the
/// function returns.
///
/// # Safety
/// As for [`bytes`].
#[inline(always)]
#[must_use]
pub unsafe fn fit(call: Invocation, count: &mut Count, datatype: &mut Handle) -> Option<TemporaryType> {
    if count.0 <= c_int::MAX.into() || !call.narrows() {
        return None;
    }
    // SAFETY: the program passed the datatype to the current call.
    unsafe { as_one_element(count, datatype) }
}

/// # Safety
/// As for [`bytes`].
#[cold]
unsafe fn as_one_element(count: &mut Count, datatype: &mut Handle) -> Option<TemporaryType> {
    const CHUNK: i64 = 1 << 30;
    let element = Some(*datatype).filter(|datatype| *datatype != abi().datatype_null)?;
    let lengths = [c_int::try_from(count.0 / CHUNK).ok()?, (count.0 % CHUNK) as c_int];
    let (mut lower_bound, mut extent, mut parts) = (0_isize, 0_isize, HandleArray::new(2));
    // SAFETY: the program passed the datatype to the current call, and each array has the two entries that the
    // constructor is told of.
    unsafe {
        host!(Type_get_extent(element, &mut lower_bound, &mut extent));
        let offsets = [0, extent.checked_mul((count.0 - count.0 % CHUNK) as isize)?];
        let chunk = TemporaryType::make(|new| host!(Type_contiguous(CHUNK, element, new)))?;
        parts.handles().set(0, chunk.0);
        parts.handles().set(1, element);
        let mut whole = TemporaryType::make(|new| {
            host!(Type_create_struct(2, lengths.as_ptr(), offsets.as_ptr(), parts.handles(), new))
        })?;
        host!(Type_commit(&mut whole.0));
        (*count, *datatype) = (Count(1), whole.0);
        Some(whole)
    }
}
