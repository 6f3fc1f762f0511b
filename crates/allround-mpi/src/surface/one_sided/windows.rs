//! Windows and their epochs. A window is recorded as a communicator of its own, since its fences have their own order.

use std::ffi::{CStr, c_char, c_int};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use allround_record::{Call, CommunicatorRef, Function, Recorder, Site, mix};

use crate::export::Invocation;
use crate::handle_map::HandleMap;
use crate::host::abi::{Address, Count, Handle, Handles, SUCCESS, abi};
use crate::object::comm::{self, Shape};
use crate::object::envelope::Scope;
use crate::process::lifetime::{self, Kind};
use crate::process::{progress, recorder};
use crate::recording::ready::{Flow, Key, Record, Room, in_room};
use crate::recording::{leave, recorded, site};
use crate::surface::memory;
use crate::surface::point_to_point::probes::poll;

arguments! {
    struct Create { base: Address, size: isize, unit: Count, info: Handle, comm: Handle, new: Handles }
    struct Allocate { size: isize, unit: Count, info: Handle, comm: Handle, base: Address, new: Handles }
    struct Dynamic { info: Handle, comm: Handle, new: Handles }
    struct Free { window: Handles }
    struct SetName { window: Handle, name: *const c_char }
    struct Whole { window: Handle }
    struct Asserting { assertion: c_int, window: Handle }
    struct OfGroup { group: Handle, assertion: c_int, window: Handle }
    struct OfRank { rank: c_int, window: Handle }
    struct Lock { kind: c_int, rank: c_int, assertion: c_int, window: Handle }
    struct Test { window: Handle, flag: *mut c_int }
}

macro_rules! constructor {
    ($function:ident) => {
        |call, args| construct(call, Function::$function, args.comm, args.new, || call.forward(args))
    };
}

/// The hook of a call that moves no data. `$rank` is its field for the target, if it has one.
macro_rules! epoch {
    ($function:ident $(, $rank:ident)?) => {
        |call, args| {
            let target = None$(.or(Some(args.$rank)))?.unwrap_or(abi().proc_null);
            synchronize(call, Function::$function, (args.window, target), #[inline(always)] move || call.forward(args))
        }
    };
}

surface! {
    Win_create, Win_create_c: Create => constructor!(WinCreate);
    Win_allocate, Win_allocate_c: Allocate => constructor!(WinAllocate);
    Win_allocate_shared, Win_allocate_shared_c: Allocate => allocate_shared;
    Win_create_dynamic: Dynamic => constructor!(WinCreateDynamic);
    Win_free: Free => free;
    Win_set_name: SetName => set_name;
    Win_fence: Asserting => epoch!(WinFence);
    Win_post: OfGroup => epoch!(WinPost);
    Win_start: OfGroup => epoch!(WinStart);
    Win_complete: Whole => epoch!(WinComplete);
    Win_wait: Whole => epoch!(WinWait);
    Win_test: Test => |call, args| {
        let wanted = || scope(Site::UNKNOWN, Function::WinWait, args.window).call;
        poll(call, Function::WinTest, args.flag, wanted, || call.forward(args), || {})
    };
    Win_lock: Lock => epoch!(WinLock, rank);
    Win_unlock: OfRank => epoch!(WinUnlock, rank);
    Win_lock_all: Asserting => epoch!(WinLockAll);
    Win_unlock_all: Whole => epoch!(WinUnlockAll);
    Win_flush: OfRank => epoch!(WinFlush, rank);
    Win_flush_all: Whole => epoch!(WinFlushAll);
    Win_flush_local: OfRank => epoch!(WinFlushLocal, rank);
    Win_flush_local_all: Whole => epoch!(WinFlushLocalAll);
    Win_sync: Whole => epoch!(WinSync);
}

struct Window {
    /// That of its communicator, which the program may free first.
    shape: Shape,
    recorded: CommunicatorRef,
}

static WINDOWS: HandleMap<Window, 256> = HandleMap::new();

/// # Safety
/// The program passed `window` to the current call, which the result does not outlast.
#[inline(always)]
unsafe fn scope<'a>(site: Site, function: Function, window: Handle) -> Scope<'a> {
    let call = Call::new(function, site);
    // SAFETY: the program passed the window to the current call: a window is not freed during a call on it.
    match unsafe { WINDOWS.get(window) } {
        Some(window) => Scope { call: Call { communicator: window.recorded, ..call }, peers: window.shape.peers() },
        None => Scope { call, peers: &[] },
    }
}

/// Of a call on a window and a target that has no data.
#[inline(always)]
pub fn key(call: Invocation, function: Function, (window, rank): (Handle, c_int)) -> Key {
    let (scope, count, datatype) = ((window, WINDOWS.changes()), Count(0), Handle(0));
    Key { function, site: site(call), scope, rank, tag: 0, is_folded: false, count, datatype, flow: Flow::Out }
}

/// The call with this key, before anything is known of its data.
///
/// # Safety
/// The program passed its window to the current call.
#[inline(always)]
pub unsafe fn describe(key: Key) -> Call {
    // SAFETY: the same contract.
    unsafe { scope(key.site, key.function, key.scope.0) }.targeting(key.rank)
}

/// # Safety
/// `work` is the program's call on this window and target.
#[inline(always)]
unsafe fn synchronize(
    call: Invocation,
    function: Function,
    on: (Handle, c_int),
    work: impl FnOnce() -> c_int,
) -> c_int {
    #[inline(never)]
    unsafe fn prepare<'r>(recorder: &'static Recorder, key: Key, room: &'r mut Room) -> Option<Record<'r>> {
        // SAFETY: the program passed the window to the current call.
        let prepared = in_room(room, recorder.prepare(&unsafe { describe(key) })?);
        key.offer(&prepared);
        Some(prepared)
    }
    let (Some(recorder), room) = (recorder(), &mut Room::uninit()) else { return work() };
    // SAFETY: as above.
    let Some(prepared) = &key(call, function, on).record(|key| unsafe { prepare(recorder, key, room) }) else {
        return work();
    };
    use Function::{WinFlush, WinFlushAll, WinFlushLocal, WinFlushLocalAll};
    if !matches!(function, WinFlush | WinFlushAll | WinFlushLocal | WinFlushLocalAll) {
        return leave(&mut recorder.enter_prepared(prepared), work());
    }
    let mut code = SUCCESS;
    recorder.record_flush(
        prepared,
        #[inline(always)]
        |_| {
            code = work();
            code == SUCCESS
        },
    );
    code
}

/// # Safety
/// `work` is the program's call on `comm`, and fills `new` if it succeeds.
unsafe fn construct(
    call: Invocation,
    function: Function,
    comm: Handle,
    new: Handles,
    work: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: `comm` is the program's, and `new` is read only once the call has filled it.
    unsafe {
        let entered = recorder().map(|recorder| recorder.enter(&Scope::new(call, function, comm).call));
        let turn = entered.as_ref().and_then(|entered| entered.sequence()).unwrap_or(0);
        let code = work();
        let code = entered.map_or(code, |mut entered| leave(&mut entered, code));
        if let (SUCCESS, Some(comm)) = (code, comm::find(comm)) {
            let id = mix(!comm.recorded.id() ^ mix(turn));
            let recorded =
                recorder().map_or(CommunicatorRef::NONE, |it| it.communicator(id, "window", comm.shape.peers()));
            lifetime::watch(comm.anchor, Kind::Window, new.get(0), new.get(0));
            progress::WINDOWS.fetch_add(1, Relaxed);
            WINDOWS.insert(new.get(0), Arc::new(Window { shape: comm.shape.clone(), recorded }));
        }
        code
    }
}

unsafe fn allocate_shared(call: Invocation, args: Allocate) -> c_int {
    // SAFETY: the program's own call and arguments. Success fills the window.
    unsafe {
        construct(call, Function::WinAllocateShared, args.comm, args.new, || {
            let code = call.forward(args);
            if code == SUCCESS {
                memory::share_window(args.comm, args.new.get(0));
            }
            code
        })
    }
}

unsafe fn free(call: Invocation, args: Free) -> c_int {
    // SAFETY: the program's own call and arguments.
    unsafe {
        if args.window.is_null() {
            return call.forward(args);
        }
        let handle = args.window.get(0);
        let known = WINDOWS.share(handle);
        let work = || memory::free_window(handle, || lifetime::handling(Kind::Window, handle, || call.forward(args)));
        let code = recorded(|| scope(site(call), Function::WinFree, handle).call, work);
        if let (SUCCESS, Some(known)) = (code, known) {
            forget(handle, |window| std::ptr::eq(window, &*known));
        }
        code
    }
}

/// For a window that the program is freeing without us.
pub fn lost_window(window: Handle) {
    memory::free_window(window, || SUCCESS);
    forget(window, |_| true);
}

fn forget(window: Handle, is_stale: impl FnOnce(&Window) -> bool) {
    if let Some(window) = WINDOWS.remove_if(window, is_stale) {
        progress::WINDOWS.fetch_sub(1, Relaxed);
        recorder().inspect(|recorder| recorder.free(window.recorded));
    }
}

unsafe fn set_name(call: Invocation, args: SetName) -> c_int {
    // SAFETY: the program's own call and arguments. The host has accepted the name as a C string.
    unsafe {
        let code = call.forward(args);
        if let (SUCCESS, Some(recorder), Some(window)) = (code, recorder(), WINDOWS.get(args.window))
            && !args.name.is_null()
        {
            recorder.rename(window.recorded, &CStr::from_ptr(args.name).to_string_lossy());
        }
        code
    }
}
