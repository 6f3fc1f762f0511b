//! Finds the loaded ELF object that holds an address, without reading any file.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;

use crate::Module;

const BUILD_ID_NOTE: u32 = 3;

struct Search {
    address: u64,
    found: Option<(Module, u64)>,
}

/// The object and the address within its file. The path of the executable is empty.
pub(crate) fn locate(address: u64) -> Option<(Module, u64)> {
    let mut search = Search { address, found: None };
    // SAFETY: `visit` takes the pointer as the `Search` that it is, and only during this call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.found
}

unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _size: usize, search: *mut c_void) -> c_int {
    // SAFETY: the loader passes a valid description, and `locate` its search.
    let (object, search) = unsafe { (&*object, &mut *search.cast::<Search>()) };
    if object.dlpi_phdr.is_null() || object.dlpi_name.is_null() {
        return 0;
    }
    // SAFETY: the loader keeps the headers and the name for as long as it holds the lock under which it calls us.
    let (segments, name) = unsafe {
        (std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()), CStr::from_ptr(object.dlpi_name))
    };
    let is_loaded = |start: u64, bytes: u64| {
        segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD).any(|segment| {
            start.checked_sub(segment.p_vaddr).is_some_and(|offset| offset.saturating_add(bytes) <= segment.p_memsz)
        })
    };
    let address = search.address.wrapping_sub(object.dlpi_addr);
    // A return address may be the first byte after the code.
    if !is_loaded(address.wrapping_sub(1), 1) {
        return 0;
    }
    let build_id = segments
        .iter()
        .filter(|segment| segment.p_type == libc::PT_NOTE && is_loaded(segment.p_vaddr, segment.p_memsz))
        .find_map(|segment| {
            let start = object.dlpi_addr.wrapping_add(segment.p_vaddr) as *const u8;
            // SAFETY: the notes lie within a loaded segment, as just checked.
            let notes = unsafe { std::slice::from_raw_parts(start, segment.p_memsz as usize) };
            find_build_id(notes, if segment.p_align == 8 { 8 } else { 4 })
        });
    let path = OsStr::from_bytes(name.to_bytes()).into();
    search.found = Some((Module { path, build_id: build_id.unwrap_or_default().to_vec() }, address));
    1
}

fn find_build_id(mut notes: &[u8], alignment: usize) -> Option<&[u8]> {
    loop {
        let [name_bytes, value_bytes, kind] = notes.as_chunks().0.first_chunk()?.map(u32::from_ne_bytes);
        let name_end = 12 + name_bytes as usize;
        let value_start = name_end.next_multiple_of(alignment);
        let value_end = value_start + value_bytes as usize;
        if kind == BUILD_ID_NOTE && notes.get(12..name_end)? == b"GNU\0" {
            return notes.get(value_start..value_end);
        }
        notes = notes.get(value_end.next_multiple_of(alignment)..)?;
    }
}
