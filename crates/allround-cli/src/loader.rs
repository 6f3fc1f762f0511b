//! Other people's libraries, loaded at run time.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::{MaybeUninit, transmute_copy};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

/// Where symbols are looked up: in one library and those that it needs, or as a program's would be.
#[derive(Clone, Copy)]
pub struct Scope(*mut c_void);

impl Scope {
    pub const PROGRAM: Scope = Scope(libc::RTLD_DEFAULT);

    /// Loads a library for good. `flags` are those of `dlopen`.
    pub fn open(library: &Path, flags: c_int) -> Result<Scope> {
        let name = CString::new(library.as_os_str().as_bytes())?;
        // SAFETY: `name` is a C string, and so is what `dlerror` returns after a failure. The library is one that the
        // user's jobs load.
        unsafe {
            match libc::dlopen(name.as_ptr(), flags) {
                handle if handle.is_null() => bail!("{}", CStr::from_ptr(libc::dlerror()).to_string_lossy()),
                handle => Ok(Scope(handle)),
            }
        }
    }

    pub fn address(self, name: &str) -> Result<*mut c_void> {
        let symbol = CString::new(name)?;
        // SAFETY: the handle is open, and the name is a C string.
        let address = unsafe { libc::dlsym(self.0, symbol.as_ptr()) };
        ensure!(!address.is_null(), "the library has no {name}");
        Ok(address)
    }

    /// # Safety
    /// `F` is a pointer to a function with that name's signature.
    pub unsafe fn function<F>(self, name: &str) -> Result<F> {
        // SAFETY: the caller's promise.
        Ok(unsafe { transmute_copy(&self.address(name)?) })
    }

    /// The file that defines a symbol.
    pub fn file_of(self, name: &str) -> Result<String> {
        let (address, mut info) = (self.address(name)?, MaybeUninit::uninit());
        // SAFETY: on success the loader has filled `info`, with a C string for the file.
        let file: Option<*const c_char> =
            unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init().dli_fname) };
        // SAFETY: as above.
        file.map(|file| unsafe { CStr::from_ptr(file) }.to_string_lossy().into_owned())
            .context("the library has no file")
    }
}
