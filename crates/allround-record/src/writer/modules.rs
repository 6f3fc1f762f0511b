//! Finds the loaded ELF object that holds an address, without reading any file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use allround_guest::loaded;

use crate::Module;

const BUILD_ID_NOTE: u32 = 3;

/// The object and the address within its file. The path of the executable is empty.
pub(crate) fn locate(address: u64) -> Option<(Module, u64)> {
    // A return address may be the first byte after the code.
    loaded::with_object(address.wrapping_sub(1) as usize, |image| {
        let build_id = image.segments.iter().filter(|segment| segment.p_type == libc::PT_NOTE).find_map(|segment| {
            let notes = image.bytes_from(image.base.wrapping_add(segment.p_vaddr as usize))?;
            find_build_id(notes.get(..segment.p_memsz as usize)?, if segment.p_align == 8 { 8 } else { 4 })
        });
        let (path, build_id) = (OsStr::from_bytes(image.path.to_bytes()).into(), build_id.unwrap_or_default().to_vec());
        Some((Module { path, build_id }, address.wrapping_sub(image.base as u64)))
    })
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
