//! Finds the site of a call: the stack of the program's own frames, without those of a language binding.

use std::cell::RefCell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use allround_record::{LiveFrame, Recorder, Site};
use allround_stack::{Callers, Frame, Name, Origin};

use super::SAMPLING;
use crate::export::Invocation;
use crate::process::recorder;
use allround_guest::{lock, thread_pointer};
use rustc_hash::FxHashMap;

thread_local! {
    static CALLERS: RefCell<Callers<Site>> = {
        recorder().and_then(|recorder| recorder.guard(|| SAMPLING.enlist(recorder)));
        if allround_guest::is_main_thread() {
            let _ = MAIN.pointer.compare_exchange(0, thread_pointer(), Relaxed, Relaxed);
        }
        RefCell::default()
    };
}

/// The main thread makes nearly all calls, and a shared library pays a call of the loader for each use of a thread's own
/// storage.
static MAIN: MainThread = MainThread { pointer: AtomicUsize::new(0), callers: RefCell::new(Callers::new()) };

struct MainThread {
    /// No other thread ever gets it, even once this one has ended. It is 0 before the first call.
    pointer: AtomicUsize,
    callers: RefCell<Callers<Site>>,
}

// SAFETY: only the thread with that pointer uses `callers`, which is never dropped.
unsafe impl Sync for MainThread {}

/// Where the program made this call.
#[inline(always)]
pub fn site(call: Invocation) -> Site {
    site_at(call.origin)
}

#[inline(always)]
pub fn site_at(origin: Origin) -> Site {
    if MAIN.pointer.load(Relaxed) != thread_pointer() {
        std::hint::cold_path();
        return site_on_any_thread(origin);
    }
    site_among(&MAIN.callers, origin)
}

/// Gives the return address alone once the thread has begun to exit.
#[inline(never)]
fn site_on_any_thread(origin: Origin) -> Site {
    CALLERS.try_with(|callers| site_among(callers, origin)).unwrap_or(Site::returning_to(origin.return_address))
}

#[inline(always)]
fn site_among(callers: &RefCell<Callers<Site>>, origin: Origin) -> Site {
    // SAFETY: the stub has passed on the origin of the call that this thread is in.
    let expected = callers.try_borrow_mut().ok().and_then(|mut callers| unsafe { callers.expected(origin) });
    expected.unwrap_or_else(|| {
        std::hint::cold_path();
        search(callers, origin)
    })
}

/// Gives the return address alone during a fork.
#[inline(never)]
fn search(callers: &RefCell<Callers<Site>>, origin: Origin) -> Site {
    let identify = |recorder: &Recorder| {
        let name = |frames: &[Frame], calls| name(recorder, frames, calls);
        // SAFETY: the stub has passed on the origin of the call that this thread is in.
        recorder.guard(|| unsafe { callers.try_borrow_mut().ok()?.identify_unexpected(origin, name) })?
    };
    recorder().and_then(identify).unwrap_or(Site::returning_to(origin.return_address))
}

#[cold]
fn name(recorder: &Recorder, frames: &[Frame], calls: u32) -> Name<Site> {
    let first = frames.iter().position(|frame| !is_in_binding(frame)).unwrap_or(0);
    match recorder.stack_site(&LiveFrame::of_site(&frames[first..]), calls) {
        Ok(site) => Name::Final(site),
        Err(site) => Name::ForNow(site),
    }
}

/// Whether the frame is of mpi4py, or of an MPI's library for Fortran or C++.
fn is_in_binding(frame: &Frame) -> bool {
    /// The loader is asked once for each page, since it searches all the symbols of the object.
    static PAGES: Mutex<FxHashMap<usize, bool>> = Mutex::new(FxHashMap::with_hasher(rustc_hash::FxBuildHasher));
    let address = match frame {
        Frame::Code { address, .. } => *address,
        Frame::Source(line) => return line.file.contains("/mpi4py/util/"),
    };
    if let Some(known) = lock(&PAGES).get(&(address >> 12)) {
        return *known;
    }
    let is_binding = allround_guest::objects::Object::containing(address)
        .is_some_and(|it| is_binding_file(&it.path.to_string_lossy()));
    lock(&PAGES).insert(address >> 12, is_binding);
    is_binding
}

fn is_binding_file(path: &str) -> bool {
    const BINDINGS: [&str; 4] = ["mpifh", "usempi", "fort", "cxx"];
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    let stem = name.split('.').next().unwrap_or_default();
    stem == "MPI" && folder.ends_with("mpi4py")
        || stem.starts_with("libmpi") && BINDINGS.iter().any(|language| stem.contains(language))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bindings_are_known_by_their_files() {
        let bindings = ["libmpi_mpifh.so.40", "/lib/libmpi_usempif08.so", "libmpichfort.so.12", "libmpifort_gnu.so.12"];
        assert!(bindings.into_iter().all(is_binding_file));
        assert!(is_binding_file("/site-packages/mpi4py/MPI.mpich.cpython-311-x86_64-linux-gnu.so"));
        let programs = ["", "/opt/fort/app", "libgfortran.so.5", "/libmpifort/libsolver.so", "/app/MPI.so"];
        assert!(!programs.into_iter().any(is_binding_file));
    }
}
