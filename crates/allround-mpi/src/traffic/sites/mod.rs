//! Finds the program's own line behind a call, which a language binding may have made on its behalf.

mod bindings;
mod python;

use std::ffi::CStr;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use allround_record::Site;

use super::{WordMap, word_map};
use crate::lock;
use crate::surface::Invocation;

/// Where the program made this call.
#[inline(always)]
pub fn site(call: Invocation) -> Site {
    if owner(call.caller) == Owner::Program { Site::returning_to(call.caller) } else { behind_binding(call) }
}

/// Whether the site of this call is only that of the binding which made it.
pub fn is_in_binding(site: Site, call: Invocation) -> bool {
    site == Site::returning_to(call.caller) && owner(call.caller) != Owner::Program
}

#[inline(never)]
fn behind_binding(call: Invocation) -> Site {
    let found = match owner(call.caller) {
        Owner::Mpi4py => python::current_line(),
        _ => bindings::caller_outside(call).map(Site::returning_to),
    };
    found.unwrap_or(Site::returning_to(call.caller))
}

/// Whose code lies at an address.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Program,
    /// An MPI's library for Fortran or C++.
    Binding,
    Mpi4py,
}

#[inline(always)]
fn owner(address: usize) -> Owner {
    /// A page number, and its owner in the two lowest bits.
    static RECENT: [AtomicUsize; 1024] = [const { AtomicUsize::new(0) }; _];
    let page = address >> 12;
    let slot = &RECENT[page % RECENT.len()];
    let mut entry = slot.load(Relaxed);
    if entry >> 2 != page {
        entry = page << 2 | look_up(address) as usize;
        slot.store(entry, Relaxed);
    }
    match entry & 3 {
        0 => Owner::Program,
        1 => Owner::Binding,
        _ => Owner::Mpi4py,
    }
}

/// Asks the loader once for each page, since it searches all the symbols of the object.
#[cold]
fn look_up(address: usize) -> Owner {
    static PAGES: Mutex<WordMap<usize, Owner>> = Mutex::new(word_map());
    if let Some(known) = lock(&PAGES).get(&(address >> 12)) {
        return *known;
    }
    let owner = object_of(address).map_or(Owner::Program, |path| owner_of_file(&path.to_string_lossy()));
    lock(&PAGES).insert(address >> 12, owner);
    owner
}

/// The path of the object that holds code which is now running.
fn object_of<'a>(address: usize) -> Option<&'a CStr> {
    // SAFETY: the structure is plain data, and the loader keeps the name for as long as the object.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address as _, &raw mut info) != 0 && !info.dli_fname.is_null())
            .then(|| CStr::from_ptr(info.dli_fname))
    }
}

fn owner_of_file(path: &str) -> Owner {
    const BINDINGS: [&str; 4] = ["mpifh", "usempi", "fort", "cxx"];
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    let stem = name.split('.').next().unwrap_or_default();
    if stem == "MPI" && folder.ends_with("mpi4py") {
        Owner::Mpi4py
    } else if stem.starts_with("libmpi") && BINDINGS.iter().any(|language| stem.contains(language)) {
        Owner::Binding
    } else {
        Owner::Program
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bindings_are_known_by_their_files() {
        let bindings = ["libmpi_mpifh.so.40", "/lib/libmpi_usempif08.so", "libmpichfort.so.12", "libmpifort_gnu.so.12"];
        assert!(bindings.into_iter().all(|path| owner_of_file(path) == Owner::Binding));
        assert!(owner_of_file("/site-packages/mpi4py/MPI.mpich.cpython-311-x86_64-linux-gnu.so") == Owner::Mpi4py);
        let programs = ["", "/opt/fort/app", "libgfortran.so.5", "/libmpifort/libsolver.so", "/app/MPI.so"];
        assert!(programs.into_iter().all(|path| owner_of_file(path) == Owner::Program));
    }
}
