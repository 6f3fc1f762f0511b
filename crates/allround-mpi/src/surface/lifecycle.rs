//! The calls that start and end MPI.

use std::ffi::c_int;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Instant;

use allround_guest::Bias;
use allround_record::{Ending, Function};

use super::slow_start::SlowStart;
use crate::export::Invocation;
use crate::host::Pass;
use crate::host::abi::{Address, Handle, Handles, SUCCESS, abi};
use crate::object::{comm, request};
use crate::process::lifetime::{self, Kind};
use crate::process::{Anchor, bootstrap, recorder};
use crate::recording;

arguments! {
    struct Init { argc: Address, argv: Address }
    struct InitThread { argc: Address, argv: Address, required: c_int, provided: Address }
    struct Finalize {}
    struct SessionInit { info: Handle, handler: Handle, session: Handles }
    struct SessionFinalize { session: Handles }
    struct Abort { comm: Handle, code: c_int }
}

surface! {
    Init: Init => init;
    Init_thread: InitThread => init;
    Finalize: Finalize => finalize;
    Session_init: SessionInit => session_init;
    Session_finalize: SessionFinalize => session_finalize;
    Abort: Abort => abort;
}

/// How many of the program's sessions are open.
static SESSIONS: AtomicUsize = AtomicUsize::new(0);

/// Passed by the start of the world and of each session, before those use anything that has a [`Bias`].
static FIRST_MODEL: Once = Once::new();

/// Whether `MPI_Finalize` was called through us.
static FINALIZING: AtomicBool = AtomicBool::new(false);

unsafe fn init(call: Invocation, args: impl Pass) -> c_int {
    let entered = Instant::now();
    bootstrap::publish();
    // SAFETY: the program's own call, after which the world model is usable.
    unsafe {
        let slow_start = SlowStart::watch(call.origin.return_address);
        let code = call.forward(args);
        drop(slow_start);
        let anchor = Anchor::of_world();
        // What we have forwarded to may be a stand-in that leaves the host alone.
        let mut has_started: c_int = 0;
        host!(Initialized(&mut has_started));
        if code == SUCCESS && has_started != 0 && anchor.open_world().is_some() {
            let mut level = 0;
            host!(Query_thread(&mut level));
            let concurrent = level == abi().thread_multiple;
            // No other thread may call until this has returned, unless it has a session.
            FIRST_MODEL.call_once(|| _ = concurrent.then(|| Bias::toward_this_thread()));
            begin(anchor, concurrent);
            close_world_last();
            bootstrap::meet(anchor);
            comm::adopt_predefined();
            go_on(entered);
        }
        code
    }
}

/// # Safety
/// The anchor is open.
unsafe fn begin(anchor: &Anchor, concurrent: bool) {
    let (world, mut rank, mut ranks) = (anchor.world().unwrap_or_default(), 0, 1);
    // SAFETY: the anchor is open, so its communicators are valid.
    unsafe {
        host!(Group_rank(world, &mut rank));
        host!(Group_size(world, &mut ranks));
    }
    if concurrent {
        crate::exclusive::expect_threads(crate::process::process().is_some());
    }
    lifetime::ON_END.get_or_init(|| forget);
    bootstrap::set_open(true);
    crate::process::begin(rank as u32, ranks as u32, concurrent);
    if let Some(recorder) = recorder() {
        recorder.end(Ending::Unfinished);
        if concurrent {
            recorder.expect_threads();
        }
    }
}

/// For an object that has ended without a call of ours.
fn forget(kind: Kind, handle: Handle) {
    match kind {
        Kind::Communicator => comm::lost(handle),
        Kind::Datatype => crate::object::datatype::forget(handle),
        Kind::Window => super::one_sided::windows::lost_window(handle),
        Kind::TypeOfRequest => request::lost(handle),
    }
}

/// For when the program gets control back from a call that has started MPI.
fn go_on(entered: Instant) {
    if let Some(recorder) = recorder() {
        recording::SAMPLING.start(recorder);
        recorder.started(entered.elapsed());
    }
}

/// `MPI_Finalize` first deletes the attributes of `MPI_COMM_SELF`, newest first, and their callbacks may still
/// communicate. Ours is the oldest.
unsafe fn close_world_last() {
    unsafe extern "C" fn copy(_: usize, _: c_int, _: Address, _: Address, _: Address, copied: *mut c_int) -> c_int {
        // SAFETY: the host passes a flag to fill.
        unsafe { copied.write(0) };
        SUCCESS
    }
    unsafe extern "C" fn delete(_: usize, _: c_int, _: Address, _: Address) -> c_int {
        // SAFETY: this runs inside `MPI_Finalize`.
        unsafe { close(Anchor::of_world()) };
        if !FINALIZING.load(SeqCst) {
            closed(Anchor::of_world());
        }
        SUCCESS
    }
    let mut key: c_int = 0;
    // SAFETY: the callbacks have MPI's signatures.
    unsafe {
        if host!(Comm_create_keyval(copy as *const (), delete as *const (), &mut key, 0usize)) == SUCCESS {
            host!(Comm_set_attr(abi().comm_self, key, 0usize));
            host!(Comm_free_keyval(&mut key));
        }
    }
}

/// # Safety
/// The anchor's model is being finalized.
unsafe fn close(anchor: &'static Anchor) {
    let is_last = [Anchor::of_world(), Anchor::of_sessions()].iter().any(|other| other.comm().is_none());
    if is_last {
        // The host's shutdown is no part of the run, and often most of a short job.
        recording::SAMPLING.stop();
    }
    if std::ptr::eq(anchor, Anchor::of_world()) {
        bootstrap::part();
    }
    if is_last {
        bootstrap::set_open(false);
    }
    request::forget(anchor, is_last);
    crate::object::comm::call_cache::forget_all();
    // SAFETY: MPI is being finalized, so no call uses the anchor.
    unsafe { anchor.close() };
}

/// After the host has finalized a model.
fn closed(anchor: &'static Anchor) {
    comm::forget(anchor);
    if Anchor::any().is_none() {
        crate::object::datatype::forget_all();
    }
    if let (None, Some(recorder)) = (Anchor::any(), recorder()) {
        recording::SAMPLING.stop();
        recorder.end(Ending::Finalized);
    }
}

unsafe fn finalize(call: Invocation, args: Finalize) -> c_int {
    let running = Anchor::of_world().comm().is_some();
    FINALIZING.store(true, SeqCst);
    // SAFETY: the program's own call. The world is valid while its anchor is open.
    let code = unsafe {
        let world = if running { comm::find(abi().comm_world) } else { None };
        comm::recorded(Function::Finalize, call, world, || call.forward(args))
    };
    if running && code == SUCCESS {
        closed(Anchor::of_world());
    }
    code
}

unsafe fn session_init(call: Invocation, args: SessionInit) -> c_int {
    let entered = Instant::now();
    if !call.is_missing() {
        bootstrap::publish();
    }
    // SAFETY: the program's own call, whose success makes its info valid.
    unsafe {
        let code = call.forward(args);
        let anchor = Anchor::of_sessions();
        FIRST_MODEL.call_once(|| ());
        if code == SUCCESS && SESSIONS.fetch_add(1, SeqCst) == 0 && anchor.open_sessions(args.info).is_some() {
            // A later session may ask for more threads than this one.
            begin(anchor, true);
            go_on(entered);
        }
        code
    }
}

unsafe fn session_finalize(call: Invocation, args: SessionFinalize) -> c_int {
    // SAFETY: the program's own call. If it ends the last session, nothing uses their anchor.
    unsafe {
        let code = call.forward(args);
        if code == SUCCESS && SESSIONS.fetch_update(SeqCst, SeqCst, |open| open.checked_sub(1)) == Ok(1) {
            close(Anchor::of_sessions());
            closed(Anchor::of_sessions());
        }
        code
    }
}

unsafe fn abort(call: Invocation, args: Abort) -> c_int {
    if let Some(recorder) = recorder() {
        recorder.end(Ending::Aborted(args.code));
    }
    // SAFETY: the program's own call.
    unsafe { call.forward(args) }
}
