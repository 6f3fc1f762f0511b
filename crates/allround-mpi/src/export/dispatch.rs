//! Where an exported name leads, so that every other library in the process still gets the calls that it would have.
//!
//! `PMPI_X` leads to the hook, unless the host itself is the caller. So does `MPI_X`, unless a tool after us defines
//! it. A tool that goes on to `PMPI_X` comes first, and reaches the hook that way. One that finds the host by other
//! means, as Darshan does, would never reach us, so the hook comes first and forwards to it.

use std::ffi::{CString, c_int};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use super::stubs;
use crate::handle_map::HandleMap;
use crate::host::abi::Handle;
use crate::host::{self, Tool};

/// One MPI function.
pub struct Entry {
    name: &'static str,
    thunk: AtomicPtr<()>,
    always: bool,
    /// Stored after the fields below.
    resolved: AtomicBool,
    /// The host's own function of this name, or 0.
    host: AtomicUsize,
    /// What the hook forwards to: a tool, or the host's nearest equivalent, or 0.
    pub(super) next: AtomicUsize,
    /// Whether that takes `int` where this function takes `MPI_Count`.
    pub(super) narrows: AtomicBool,
    /// Whether it is a tool that may still come back through `PMPI_X`.
    may_come_back: AtomicBool,
}

impl Entry {
    pub const fn new(name: &'static str, thunk: *mut (), always: bool) -> Self {
        Self {
            name,
            thunk: AtomicPtr::new(thunk),
            always,
            resolved: AtomicBool::new(false),
            host: AtomicUsize::new(0),
            next: AtomicUsize::new(0),
            narrows: AtomicBool::new(false),
            may_come_back: AtomicBool::new(false),
        }
    }

    /// Open MPI 4 has the persistent collectives only as `MPIX_`, Open MPI 5 only as `MPI_`, and neither has `_c`.
    #[cold]
    fn resolve(&self) {
        let stem = self.name.split_once('_').map_or(self.name, |(_, stem)| stem);
        let find = |stem: &str| {
            let names = ["PMPI_", "PMPIX_", "MPI_"].map(|prefix| CString::new(format!("{prefix}{stem}")));
            names.into_iter().find_map(|name| host::function(&name.ok()?)).map(|address| address as usize)
        };
        let tool = host::next_tool(self.name).filter(|tool| !tool.calls_profiling_name);
        let host = find(stem);
        let exact = tool.map(|tool| tool.address).or(host);
        let next = exact.or_else(|| find(stem.strip_suffix("_c")?));
        self.host.store(host.unwrap_or(0), Relaxed);
        self.next.store(next.unwrap_or(0), Relaxed);
        self.narrows.store(exact.is_none() && next.is_some(), Relaxed);
        self.may_come_back.store(tool.is_some_and(|tool| !tool.defines_profiling_name), Relaxed);
        // Pairs with the load in `route`.
        self.resolved.store(true, Release);
    }
}

/// One exported name. Its stub jumps through `target`, with the slot's address in a scratch register.
#[repr(C)]
pub struct JumpSlot {
    target: AtomicPtr<()>,
    entry: &'static Entry,
    profiling: bool,
}

impl JumpSlot {
    pub const fn new(entry: &'static Entry, profiling: bool) -> Self {
        Self { target: AtomicPtr::new(stubs::detour as *mut ()), entry, profiling }
    }

    /// Sends this call and all later ones to `target`.
    fn aim(&self, target: usize) -> usize {
        // Pairs with the stub's load, so that the hook sees the entry resolved.
        self.target.store(target as *mut (), Release);
        target
    }

    /// What the caller would have reached without us, in a process that has no MPI: a serial stand-in, most likely.
    #[cold]
    fn without_host(&self, caller: usize) -> usize {
        let name =
            CString::new(["", "P"][usize::from(self.profiling)].to_owned() + self.entry.name).unwrap_or_default();
        if let Some(address) = host::symbol(libc::RTLD_NEXT, &name) {
            return self.aim(address as usize);
        }
        let Some(address) = host::symbol_for(caller, &name) else { return unavailable as *const () as usize };
        STAND_INS.insert_if_absent(self.key(caller), &Arc::new((std::ptr::from_ref(self).addr(), caller, address)));
        address
    }

    fn key(&self, caller: usize) -> Handle {
        Handle(caller ^ std::ptr::from_ref(self).addr() << 24)
    }
}

/// The slot, the caller and the function, for callers that were loaded privately along with their stand-in.
static STAND_INS: HandleMap<(usize, usize, usize), 64> = HandleMap::new();

/// Says where a call goes. A slot is aimed at its first call, unless the answer depends on the caller.
pub(super) extern "C" fn route(slot: &JumpSlot, caller: usize) -> usize {
    let entry = slot.entry;
    // SAFETY: no entry is ever removed.
    if let Some(&(of, from, address)) = unsafe { STAND_INS.get(slot.key(caller)) }
        && (of, from) == (std::ptr::from_ref(slot).addr(), caller)
    {
        return address;
    }
    let Some(library) = host::library() else { return slot.without_host(caller) };
    if !entry.resolved.load(Acquire) {
        entry.resolve();
    }
    let host = Some(entry.host.load(Relaxed)).filter(|&host| host != 0);
    let hook = entry.thunk.load(Relaxed) as usize;
    let ours = if library.known { hook } else { host.unwrap_or(unavailable as *const () as usize) };
    if !slot.profiling {
        let tool = host::next_tool(entry.name).filter(|tool| tool.calls_profiling_name || !library.known);
        slot.aim(tool.map_or(ours, |tool| tool.address))
    } else if entry.may_come_back.load(Relaxed) && !host::is_binding(caller) {
        host.unwrap_or(unavailable as *const () as usize)
    } else if entry.always && !entry.may_come_back.load(Relaxed) || !library.known {
        slot.aim(ours)
    } else {
        host.filter(|_| host::is_internal(caller)).unwrap_or(ours)
    }
}

/// Whether a tool that the hooks forward to wraps the collectives, and so would miss those that the engine served.
pub fn tool_takes_collectives() -> bool {
    let is_behind = |tool: Tool| !tool.calls_profiling_name;
    let names = ["MPI_Allreduce", "MPI_Barrier", "MPI_Bcast", "MPI_Alltoall", "MPI_Iallreduce"];
    names.into_iter().any(|name| host::next_tool(name).is_some_and(is_behind))
}

/// For a program that found one of our names by probing, where there is nothing to forward to.
extern "C" fn unavailable() -> c_int {
    const SOME_ERROR: c_int = 16;
    SOME_ERROR
}
