//! Leaves a note in the recording's folder if the process used MPI and none of its calls came here.
//!
//! No hook runs in such a process, so the only time to look is its end.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;

use super::{output_folder, process};
use crate::host;

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = at_exit;

/// The start of the loader's `link_map`.
#[repr(C)]
struct Loaded {
    base: usize,
    path: *const c_char,
    dynamic: usize,
    next: *const Loaded,
}

/// The start of `r_debug`.
#[repr(C)]
struct Loader {
    version: c_int,
    first: *const Loaded,
}

unsafe extern "C" {
    static _r_debug: Loader;
}

extern "C" fn at_exit() {
    // This runs in every process under `allround run`. One without MPI takes no lock and allocates nothing.
    if process().is_none()
        && let Some(mpi) = paths().find(|path| name(path).starts_with("libmpi") && has_started(path))
        && let Some(folder) = output_folder()
    {
        let _ = allround_record::unseen::save(&folder, &reason(mpi));
    }
}

/// Of the loaded objects, the program first. `dl_iterate_phdr` would take a lock, which a forked child may find held.
fn paths() -> impl Iterator<Item = &'static CStr> {
    // SAFETY: the loader unloads nothing while it runs the destructors, and each path is a C string.
    unsafe {
        let objects = std::iter::successors(_r_debug.first.as_ref(), |object| object.next.as_ref());
        objects.filter(|object| !object.path.is_null()).map(|object| CStr::from_ptr(object.path))
    }
}

fn name(path: &CStr) -> &str {
    path.to_str().ok().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
}

/// A function that this object or one that it needs defines, and that we do not.
fn find_mpi(path: &CStr) -> Option<*mut c_void> {
    host::symbol(host::reopen(path)?, c"PMPI_Initialized")
}

fn has_started(path: &CStr) -> bool {
    let mut flag: c_int = 0;
    // SAFETY: this signature is the same in every MPI, and the call is allowed at any time.
    let ask =
        |address| unsafe { std::mem::transmute::<*mut c_void, extern "C" fn(&mut c_int) -> c_int>(address)(&mut flag) };
    find_mpi(path).map(ask) == Some(0) && flag != 0
}

fn reason(mpi: &CStr) -> String {
    const PARTS_OF_MPI: [&str; 6] = ["libmpi", "mca_", "libmca_", "libopen", "libompi", "liballround"];
    let program = std::env::current_exe().unwrap_or_default();
    let (program, library) = (program.file_name().map_or(Path::new("the program"), Path::new).display(), name(mpi));
    let is_the_programs = |path: &&CStr| !path.is_empty() && !PARTS_OF_MPI.iter().any(|it| name(path).starts_with(it));
    // What the program needs from the start is in the default scope, where we come first.
    let is_loaded_later = host::symbol(libc::RTLD_DEFAULT, c"PMPI_Initialized").is_none();
    if host::is_unknown() {
        format!("{library} is an MPI that allround does not know")
    } else if paths().any(|path| name(path).starts_with("libjulia")) {
        format!("Julia calls {library} through a dlopen handle, which passes by any preloaded library")
    } else if let Some(module) =
        paths().filter(is_the_programs).find(|path| is_loaded_later && find_mpi(path).is_some())
    {
        let module = name(module);
        format!(
            "{program} reaches {library} through {module}, which it opened with RTLD_DEEPBIND or searched with dlsym. \
             Both pass by any preloaded library"
        )
    } else {
        format!(
            "{program} calls {library} through a dlopen handle, which passes by any preloaded library; have it look \
             the functions up with dlsym(RTLD_DEFAULT, ...), or link it to MPI"
        )
    }
}
