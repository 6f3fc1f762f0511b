//! Finds the site of a call: the stack of the program's own frames, without those of a language binding.

use std::cell::RefCell;
use std::sync::Mutex;

use allround_record::{LiveFrame, Recorder, Site};
use allround_stack::{Callers, Frame, Name, Origin};

use super::SAMPLING;
use crate::export::Invocation;
use crate::process::recorder;
use allround_guest::lock;
use rustc_hash::FxHashMap;

thread_local! {
    static CALLERS: RefCell<Callers<Site>> = {
        recorder().and_then(|recorder| recorder.guard(|| SAMPLING.enlist(recorder)));
        RefCell::default()
    };
}

/// Where the program made this call.
#[inline(always)]
pub fn site(call: Invocation) -> Site {
    #[inline(never)]
    fn of(recorder: &Recorder, origin: Origin) -> Site {
        site_in(recorder, origin)
    }
    recorder().map_or(Site::returning_to(call.caller), |recorder| of(recorder, call.origin()))
}

/// The same, in the caller's own code.
#[inline(always)]
pub fn site_in(recorder: &Recorder, origin: Origin) -> Site {
    // SAFETY: the stub has passed on the origin of the call that this thread is in.
    let expected = CALLERS.try_with(|callers| unsafe { callers.try_borrow_mut().ok()?.expected(origin) });
    expected.ok().flatten().unwrap_or_else(|| search(recorder, origin))
}

/// Gives the return address alone once the thread has begun to exit, and during a fork.
#[inline(never)]
fn search(recorder: &Recorder, origin: Origin) -> Site {
    let identify = |callers: &RefCell<Callers<Site>>| {
        // SAFETY: the stub has passed on the origin of the call that this thread is in.
        unsafe { callers.try_borrow_mut().ok()?.identify(origin, |frames, calls| name(recorder, frames, calls)) }
    };
    recorder.guard(|| CALLERS.try_with(identify).ok()?).flatten().unwrap_or(Site::returning_to(origin.return_address))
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
