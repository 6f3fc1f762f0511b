//! Other people's libraries, loaded at run time.

use std::ffi::{c_int, c_void};
use std::path::Path;

use allround_guest::objects::Object;
use anyhow::{Context, Result};
use libloading::os::unix::Library;

/// Where symbols are looked up: in one library and those that it needs, or as a program's would be.
#[derive(Clone, Copy)]
pub struct Scope(&'static Library);

impl Scope {
    pub fn program() -> Scope {
        Scope(Box::leak(Box::new(Library::this())))
    }

    /// Loads a library for good. `flags` are those of `dlopen`.
    pub fn open(library: &Path, flags: c_int) -> Result<Scope> {
        // SAFETY: the library is one that the user's jobs load, and it is never unloaded.
        Ok(Scope(Box::leak(Box::new(unsafe { Library::open(Some(library), flags) }?))))
    }

    pub fn address(self, name: &str) -> Result<*mut c_void> {
        // SAFETY: any symbol has an address.
        unsafe { self.function(name) }
    }

    /// # Safety
    /// `F` is a pointer to a function with that name's signature.
    pub unsafe fn function<F: Copy>(self, name: &str) -> Result<F> {
        // SAFETY: the type fits the symbol, whose library stays loaded.
        unsafe { self.0.get::<F>(name.as_bytes()) }
            .ok()
            .map(|it| *it)
            .with_context(|| format!("the library has no {name}"))
    }

    /// The file that defines a symbol.
    pub fn file_of(self, name: &str) -> Result<String> {
        let object = Object::containing(self.address(name)?.addr()).context("the library has no file")?;
        Ok(object.path.to_string_lossy().into_owned())
    }
}
