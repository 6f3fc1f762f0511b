//! The loaded objects, and which of them belong to the host.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub struct Object {
    /// Empty for the program itself.
    pub path: CString,
    span: Range<usize>,
}

impl Object {
    pub fn containing(address: usize) -> Option<Self> {
        all().into_iter().find(|object| object.span.contains(&address))
    }

    /// With links resolved, since a program may have opened plain `libmpi.so`.
    pub fn file_name(&self) -> String {
        let path = Path::new(OsStr::from_bytes(self.path.to_bytes()));
        let path = path.canonicalize().unwrap_or_else(|_| path.into());
        path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

fn all() -> Vec<Object> {
    unsafe extern "C" fn collect(info: *mut libc::dl_phdr_info, _size: usize, objects: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object that stays loaded during the call, and `objects` is our vector.
        let (info, objects) = unsafe { (&*info, &mut *objects.cast::<Vec<Object>>()) };
        // SAFETY: as above.
        let (path, headers) = unsafe {
            let path = if info.dlpi_name.is_null() { c"" } else { CStr::from_ptr(info.dlpi_name) };
            (path, std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()))
        };
        let segments = headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        let start = segments.clone().map(|header| header.p_vaddr).min().unwrap_or(0);
        let end = segments.map(|header| header.p_vaddr + header.p_memsz).max().unwrap_or(0);
        let span = info.dlpi_addr.wrapping_add(start) as usize..info.dlpi_addr.wrapping_add(end) as usize;
        objects.push(Object { path: path.into(), span });
        0
    }
    let mut objects: Vec<Object> = Vec::new();
    // SAFETY: the callback takes this vector.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut objects).cast()) };
    objects
}

pub fn paths() -> Vec<CString> {
    all().into_iter().map(|object| object.path).collect()
}

/// Whether code at this address works for the host: its main library, a component, or this library, to which a
/// host function's tail call returns. The Fortran and C++ bindings work for the program.
#[inline]
pub fn is_internal(address: usize) -> bool {
    /// A page number, and the answer for it in the lowest bit. Components are loaded at any time.
    static ANSWERS: [AtomicUsize; 512] = [const { AtomicUsize::new(0) }; 512];
    let page = address >> 12;
    let slot = &ANSWERS[page % ANSWERS.len()];
    let mut answer = slot.load(Relaxed);
    if answer >> 1 != page {
        answer = page << 1 | usize::from(classify(address));
        slot.store(answer, Relaxed);
    }
    answer & 1 == 1
}

#[cold]
fn classify(address: usize) -> bool {
    const COMPONENTS: [&str; 5] = ["mca_", "libmca_", "libopen-pal", "libopen_mpi", "libompi_"];
    if super::library().is_some_and(|host| host.object.span.contains(&address)) {
        return true;
    }
    Object::containing(address).is_some_and(|object| {
        let name = object.path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        object.span.contains(&(classify as *const () as usize))
            || COMPONENTS.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
    })
}
