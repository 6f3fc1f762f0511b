//! The images of the loaded objects in memory. Each is read only under the loader's lock, without which it cannot be unloaded.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;

use libc::{Elf64_Phdr, PF_R, PT_GNU_EH_FRAME, PT_LOAD, dl_phdr_info};

pub struct Image<'a> {
    /// Empty for the executable.
    pub path: &'a CStr,
    pub base: usize,
    pub segments: &'a [Elf64_Phdr],
    loads: u64,
    unloads: u64,
}

impl<'a> Image<'a> {
    /// The addresses and flags of its segments of one kind.
    pub fn ranges(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, u32)> {
        self.segments.iter().filter(move |segment| segment.p_type == kind).map(|segment| {
            let start = self.base.wrapping_add(segment.p_vaddr as usize);
            (start..start.saturating_add(segment.p_memsz as usize), segment.p_flags)
        })
    }

    pub fn span(&self) -> Range<usize> {
        let join = |all: Range<usize>, next: Range<usize>| all.start.min(next.start)..all.end.max(next.end);
        self.ranges(PT_LOAD).map(|(range, _)| range).reduce(join).unwrap_or(0..0)
    }

    /// From `address` to the end of its segment.
    pub fn bytes_from(&self, address: usize) -> Option<&'a [u8]> {
        let (range, _) = self.ranges(PT_LOAD).find(|(range, flags)| range.contains(&address) && flags & PF_R != 0)?;
        // SAFETY: the segment is readable, and stays mapped for as long as the loader's lock is held.
        Some(unsafe { std::slice::from_raw_parts(address as *const u8, range.end - address) })
    }

    /// `.eh_frame_hdr`.
    pub fn unwind_index(&self) -> Option<&'a [u8]> {
        let (range, _) = self.ranges(PT_GNU_EH_FRAME).next()?;
        self.bytes_from(range.start)?.get(..range.len())
    }
}

/// What `read` makes of the object that holds `address`.
pub fn with_object<T>(address: usize, mut read: impl FnMut(&Image) -> Option<T>) -> Option<T> {
    let holds = |object: &Image| object.ranges(PT_LOAD).any(|(range, _)| range.contains(&address));
    find(|object| holds(object).then(|| read(object)))?
}

/// The addresses of the object that holds `address`, or none.
pub fn span_of(address: usize) -> Range<usize> {
    with_object(address, |object| Some(object.span())).unwrap_or(0..0)
}

/// Changes whenever an address may have come to mean other code.
pub fn unloads() -> u64 {
    find(|object| Some(object.unloads)).unwrap_or(0)
}

/// How many objects have ever been loaded.
pub fn loads() -> u64 {
    find(|object| Some(object.loads)).unwrap_or(0)
}

/// The first result of `test`, in the order in which the objects were loaded.
pub fn find<T>(mut test: impl FnMut(&Image) -> Option<T>) -> Option<T> {
    type Visitor<'a> = &'a mut dyn FnMut(&Image) -> bool;

    unsafe extern "C" fn visit(info: *mut dl_phdr_info, _size: usize, visitor: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and `find` its visitor.
        let (info, visitor) = unsafe { (&*info, &mut *visitor.cast::<Visitor>()) };
        if info.dlpi_phdr.is_null() {
            return 0;
        }
        // SAFETY: the loader keeps the headers for as long as it holds the lock under which it calls us.
        let segments = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        // SAFETY: it keeps the name too.
        let path = if info.dlpi_name.is_null() { c"" } else { unsafe { CStr::from_ptr(info.dlpi_name) } };
        let object =
            Image { path, loads: info.dlpi_adds, base: info.dlpi_addr as usize, segments, unloads: info.dlpi_subs };
        // A panic over a malformed table must not cross the loader, which would abort the program.
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| visitor(&object))).unwrap_or(true).into()
    }

    let mut found = None;
    let mut visitor: Visitor = &mut |object| {
        found = test(object);
        found.is_some()
    };
    // SAFETY: `visit` takes the pointer as the visitor that it is, and only during this call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut visitor).cast()) };
    found
}
