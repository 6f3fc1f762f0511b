//! The executable and the libraries that are loaded.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;

#[derive(Clone, Default)]
pub struct Object {
    /// Empty for the executable.
    path: CString,
    pub span: Range<usize>,
}

impl Object {
    pub fn name_starts_with(&self, prefixes: &[&str]) -> bool {
        let name = self.path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
    }

    /// Looks a symbol up in the object and in those that it needs.
    pub fn find(&self, name: &CStr) -> Option<usize> {
        let handle = self.open()?;
        let found = symbol(handle, name);
        // SAFETY: the handle is ours, and the object has its own users.
        unsafe { libc::dlclose(handle) };
        found
    }

    /// A handle that keeps the object loaded.
    pub fn open(&self) -> Option<*mut c_void> {
        // SAFETY: the path is a C string, and nothing new is loaded. A failure leaves no message for the program.
        unsafe {
            let path = if self.path.is_empty() { std::ptr::null() } else { self.path.as_ptr() };
            let handle = libc::dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            libc::dlerror();
            Some(handle).filter(|handle| !handle.is_null())
        }
    }
}

/// `handle` is an open one, or `RTLD_NEXT`.
pub fn symbol(handle: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: as just said. A failure leaves no message for the program.
    unsafe {
        let address = libc::dlsym(handle, name.as_ptr()) as usize;
        libc::dlerror();
        Some(address).filter(|address| *address != 0)
    }
}

/// In the order in which they were loaded.
pub fn all() -> Vec<Object> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _size: usize, objects: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object that stays loaded during the call, and `objects` is our vector.
        unsafe {
            let info = &*info;
            let path = if info.dlpi_name.is_null() { c"" } else { CStr::from_ptr(info.dlpi_name) };
            let segments = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()).iter();
            let spans = segments.filter(|segment| segment.p_type == libc::PT_LOAD).map(|segment| {
                let start = info.dlpi_addr.wrapping_add(segment.p_vaddr) as usize;
                start..start + segment.p_memsz as usize
            });
            let span = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
            (*objects.cast::<Vec<Object>>()).push(Object { path: path.into(), span });
        }
        0
    }
    let mut objects: Vec<Object> = Vec::new();
    // SAFETY: the callback takes this vector.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut objects).cast()) };
    objects
}

/// Where among `objects` the one with this address is.
pub fn position(objects: &[Object], address: usize) -> Option<usize> {
    objects.iter().position(|object| object.span.contains(&address))
}
