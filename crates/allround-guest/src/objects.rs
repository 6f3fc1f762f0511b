//! The executable and the libraries that are loaded, and their symbols.

use std::ffi::{CStr, CString, c_void};
use std::ops::Range;

use crate::loaded::{self, Image};

#[derive(Clone, Default)]
pub struct Object {
    /// Empty for the executable.
    pub path: CString,
    pub span: Range<usize>,
}

impl Object {
    fn of(image: &Image) -> Self {
        Self { path: image.path.into(), span: image.span() }
    }

    pub fn containing(address: usize) -> Option<Self> {
        loaded::find(|image| image.span().contains(&address).then(|| Self::of(image)))
    }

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
        reopen(&self.path)
    }
}

/// A handle to an object that is loaded already.
pub fn reopen(path: &CStr) -> Option<*mut c_void> {
    // SAFETY: the path is a C string, and nothing new is loaded. A failure leaves no message for the program.
    unsafe {
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        libc::dlerror();
        Some(handle).filter(|handle| !handle.is_null())
    }
}

/// `handle` is an open one, `RTLD_DEFAULT` or `RTLD_NEXT`.
#[allow(clippy::not_unsafe_ptr_arg_deref)]
pub fn symbol(handle: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the loader knows the handle, and the name is a C string. A failure leaves no message for the program.
    unsafe {
        let address = libc::dlsym(handle, name.as_ptr()) as usize;
        libc::dlerror();
        Some(address).filter(|address| *address != 0)
    }
}

/// In the order in which they were loaded.
pub fn all() -> Vec<Object> {
    let mut objects = Vec::new();
    loaded::find(|image| {
        objects.push(Object::of(image));
        None::<()>
    });
    objects
}

/// Where among `objects` the one with this address is.
pub fn position(objects: &[Object], address: usize) -> Option<usize> {
    objects.iter().position(|object| object.span.contains(&address))
}
