//! Which of the loaded objects belong to the host.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use allround_guest::loaded;
use allround_guest::objects::Object;

/// Whether the object that holds this address exports or imports the name.
pub fn mentions(address: usize, name: &CStr) -> bool {
    const DT_STRTAB: usize = 5;
    const DT_STRSZ: usize = 10;
    let search = |image: &loaded::Image| {
        let (dynamic, _) = image.ranges(libc::PT_DYNAMIC).next()?;
        let words = image.bytes_from(dynamic.start)?.get(..dynamic.len())?.as_chunks().0;
        let mut entries = words.as_chunks().0.iter().map(|entry: &[_; 2]| entry.map(usize::from_ne_bytes));
        let [_, table] = entries.clone().find(|[tag, _]| *tag == DT_STRTAB)?;
        let [_, length] = entries.find(|[tag, _]| *tag == DT_STRSZ)?;
        // The loader relocates the entry only where the segment is writable.
        let names =
            image.bytes_from(table).or_else(|| image.bytes_from(image.base.wrapping_add(table)))?.get(..length)?;
        names.windows(name.count_bytes() + 1).find(|window| *window == name.to_bytes_with_nul()).map(drop)
    };
    loaded::with_object(address, search).is_some()
}

/// With links resolved, since a program may have opened plain `libmpi.so`.
pub fn file_name(object: &Object) -> String {
    let path = Path::new(OsStr::from_bytes(object.path.to_bytes()));
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Whether code at this address works for the host: its main library, a component, or this library, to which a
/// host function's tail call returns. The Fortran and C++ bindings work for the program.
#[inline]
pub fn is_internal(address: usize) -> bool {
    role(address) == INTERNAL
}

/// Whether code at this address is the host's Fortran or C++ binding.
pub fn is_binding(address: usize) -> bool {
    role(address) == BINDING
}

const INTERNAL: usize = 1;
const BINDING: usize = 2;

#[inline]
fn role(address: usize) -> usize {
    /// A page number, and the answer for it in the lowest two bits. Components are loaded at any time.
    static ANSWERS: [AtomicUsize; 512] = [const { AtomicUsize::new(0) }; 512];
    let page = address >> 12;
    let slot = &ANSWERS[page % ANSWERS.len()];
    let mut answer = slot.load(Relaxed);
    if answer >> 2 != page {
        answer = page << 2 | classify(address);
        slot.store(answer, Relaxed);
    }
    answer & 3
}

#[cold]
fn classify(address: usize) -> usize {
    const COMPONENTS: [&str; 5] = ["mca_", "libmca_", "libopen-pal", "libopen_mpi", "libompi_"];
    const BINDINGS: [&str; 5] = ["libmpi_mpifh", "libmpi_usempi", "libmpifort", "libmpichfort", "libmpi_cxx"];
    let Some(object) = Object::containing(address) else { return 0 };
    let is_host = super::LIBRARY.get().is_some_and(|host| host.object.span.contains(&address));
    if is_host || object.span.contains(&(classify as *const () as usize)) || object.name_starts_with(&COMPONENTS) {
        INTERNAL
    } else {
        BINDING * usize::from(object.name_starts_with(&BINDINGS))
    }
}
