//! Memory that peers can read without a copy: that of shared windows, and that of `MPI_Alloc_mem` if it is asked for.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use allround::engine::{Buffer, Call, Reducer};
use allround_plan::Collective;
use allround_record::mix;
use allround_reduce::{Element, Kernel, Op};
use allround_shm::{Block, SharedHeap};

use crate::export::Invocation;
use crate::host::abi::{Address, Handle, SUCCESS, abi};
use crate::object::comm::{self, EngineGroup};
use crate::process::bootstrap;
use crate::process::progress::Polling;
use allround_guest::lock;

arguments! {
    struct Allocate { bytes: isize, info: Handle, base: *mut Address }
    struct Free { base: Address }
}

surface! {
    Alloc_mem: Allocate => allocate;
    Free_mem: Free => free;
}

/// By address.
static BLOCKS: Mutex<BTreeMap<usize, Block>> = Mutex::new(BTreeMap::new());
/// Spares the lock to programs that have never had one.
static HAS_BLOCKS: AtomicBool = AtomicBool::new(false);

/// The ids of each shared window's views, by its handle.
static WINDOWS: Mutex<BTreeMap<usize, Vec<u64>>> = Mutex::new(BTreeMap::new());

/// # Safety
/// The program passed `info` to the current call.
unsafe fn asks_for_shared_memory(info: Handle) -> bool {
    const KEY: &CStr = c"allround_shared";
    let (mut value, mut room, mut found): (_, c_int, c_int) = ([0u8; 8], 7, 0);
    // SAFETY: the program passed `info` to the current call, and the value has room for so many characters and a null.
    info.0 != 0
        && unsafe {
            let code = match host!(has Info_get_string) {
                true => host!(Info_get_string(info, KEY.as_ptr(), &mut room, value.as_mut_ptr(), &mut found)),
                false => host!(Info_get(info, KEY.as_ptr(), room, value.as_mut_ptr(), &mut found)),
            };
            code == SUCCESS && found != 0 && value.starts_with(b"true\0")
        }
}

/// Programs count on the host's memory being like `malloc`'s: quick to get, private after a fork, and fit for `free`.
unsafe fn allocate(call: Invocation, args: Allocate) -> c_int {
    let service = (args.info != abi().info_null).then(|| bootstrap::service().ok()).flatten();
    let node = service.map(|service| service.engine.node()).filter(|node| node.ranks().len() > 1);
    // SAFETY: the program's own argument.
    let wanted = node.filter(|_| !args.base.is_null() && unsafe { asks_for_shared_memory(args.info) });
    let block = wanted.and_then(|node| node.shared_heap().allocate(args.bytes.try_into().ok()?));
    // SAFETY: the program's own call and arguments. Fortran passes an integer's address.
    unsafe {
        let Some(block) = block else { return call.forward(args) };
        args.base.write_unaligned(block.address());
        HAS_BLOCKS.store(true, Relaxed);
        lock(&BLOCKS).insert(block.address().addr(), block);
    }
    SUCCESS
}

unsafe fn free(call: Invocation, args: Free) -> c_int {
    let block = HAS_BLOCKS.load(Relaxed).then(|| lock(&BLOCKS).remove(&args.base.addr())).flatten();
    // SAFETY: the program's own call and arguments.
    block.map_or_else(|| unsafe { call.forward(args) }, |_| SUCCESS)
}

/// Lets collectives refer to a window's memory, which the host has mapped into all its members.
///
/// # Safety
/// `MPI_Win_allocate_shared` has just made `window` on `comm`. All members call this.
pub unsafe fn share_window(comm: Handle, window: Handle) {
    // SAFETY: the program passed it to the current call.
    let Some(comm) = (unsafe { comm::find(comm) }) else { return };
    let Some(served) = comm.engine_group.as_ref().ok().filter(|served| !served.group.spans_nodes()) else { return };
    let (shared_heap, members) = (served.service.engine.node().shared_heap(), served.group.members());
    let part = |rank: usize| {
        let (mut bytes, mut unit, mut base): (isize, c_int, Address) = (0, 0, std::ptr::null_mut());
        // SAFETY: a valid window, and one of its ranks.
        let code = unsafe { host!(Win_shared_query(window, rank, &mut bytes, &mut unit, &mut base)) };
        (code == SUCCESS).then_some((base, bytes as usize))
    };
    let parts: Option<Vec<_>> = (0..members.len()).map(part).collect();
    let first_id = comm.next_window_id();
    let numbered = parts.iter().flatten().zip(0..).map(|(&(base, bytes), rank)| (mix(first_id ^ rank), base, bytes));
    let views: Vec<_> = numbered.filter(|&(_, _, bytes)| bytes >= SharedHeap::SMALLEST).collect();
    views.iter().for_each(|&(id, base, _)| shared_heap.add_view(id, base));
    // MPICH 4.0 may give each rank private memory, and then names that as every rank's part.
    let mut starts: Vec<_> = views.iter().map(|&(_, base, _)| base).collect();
    starts.sort_unstable();
    if holds_on_all(served, parts.is_some() && starts.array_windows().all(|[one, next]| one != next)) {
        views.iter().for_each(|&(id, _, bytes)| shared_heap.offer_view(id, bytes, members.clone()));
    }
    lock(&WINDOWS).insert(window.0, views.into_iter().map(|(id, ..)| id).collect());
}

fn holds_on_all(served: &EngineGroup, holds: bool) -> bool {
    let mut verdict = u8::from(holds);
    let call = Call {
        collective: Collective::Allreduce,
        root: 0,
        in_place: true,
        bytes: 1,
        input: Buffer::NONE,
        output: Buffer::dense(&raw mut verdict, 1),
        reducer: Kernel::new(Op::Min, Element::U8).map_or(Reducer::None, Reducer::Kernel),
    };
    // SAFETY: the byte outlasts the call.
    unsafe { served.service.engine.run(&served.group, call, &mut Polling) }.is_ok() && verdict == 1
}

/// Wraps `MPI_Win_free`. Until that returns, peers that have yet to call it may still refer to the window.
pub fn free_window(window: Handle, free: impl FnOnce() -> c_int) -> c_int {
    let ids = lock(&WINDOWS).remove(&window.0);
    let (Some(ids), Ok(service)) = (ids, bootstrap::service()) else { return free() };
    let shared_heap = service.engine.node().shared_heap();
    ids.iter().for_each(|&id| shared_heap.withdraw_view(id));
    let code = free();
    if code == SUCCESS {
        ids.iter().for_each(|&id| shared_heap.remove_view(id));
    }
    code
}
