//! The calls that make, name and free communicators.

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::Ordering::Relaxed;

use allround_record::{Call, Function};

use crate::export::Invocation;
use crate::host::abi::{Address, Handle, Handles, SUCCESS, abi};
use crate::object::comm::identity::{Identity, Origin, combine};
use crate::object::comm::{COMMUNICATORS, Communicator, STRANGER, Shape, find, recorded};
use crate::object::request::pending::{self, State};
use crate::process::lifetime::{self, Kind};
use crate::process::{Anchor, bootstrap, process, recorder};
use crate::{host, recording};

arguments! {
    struct Dup { comm: Handle, new: Handles }
    struct DupWithInfo { comm: Handle, info: Handle, new: Handles }
    struct Idup { comm: Handle, new: Handles, request: Handles }
    struct IdupWithInfo { comm: Handle, info: Handle, new: Handles, request: Handles }
    struct Create { comm: Handle, group: Handle, new: Handles }
    struct Split { comm: Handle, color: c_int, key: c_int, new: Handles }
    struct SplitType { comm: Handle, kind: c_int, key: c_int, info: Handle, new: Handles }
    struct Cart { comm: Handle, dimensions: c_int, sizes: Address, periods: Address, reorder: c_int, new: Handles }
    struct CartSub { comm: Handle, remain: Address, new: Handles }
    struct Graph { comm: Handle, nodes: c_int, index: Address, edges: Address, reorder: c_int, new: Handles }
    struct DistGraph {
        comm: Handle, count: c_int, sources: Address, degrees: Address, destinations: Address, weights: Address,
        info: Handle, reorder: c_int, new: Handles,
    }
    struct DistGraphAdjacent {
        comm: Handle, indegree: c_int, sources: Address, source_weights: Address,
        outdegree: c_int, destinations: Address, destination_weights: Address,
        info: Handle, reorder: c_int, new: Handles,
    }
    struct CreateGroup { comm: Handle, group: Handle, tag: c_int, new: Handles }
    struct Intercomm { comm: Handle, leader: c_int, bridge: Handle, remote_leader: c_int, tag: c_int, new: Handles }
    struct Merge { comm: Handle, high: c_int, new: Handles }
    struct FromGroup { group: Handle, tag: *const c_char, info: Handle, handler: Handle, new: Handles }
    struct Free { comm: Handles }
    struct SetName { comm: Handle, name: *const c_char }
}

/// The hook of a constructor whose arguments have `comm` and `new`.
macro_rules! constructor {
    ($function:ident, $lineage:ident) => {
        |call, args| construct(call, Function::$function, Lineage::$lineage, args.comm, args.new, || call.forward(args))
    };
}

surface! {
    Comm_dup: Dup => constructor!(CommDup, Duplicate);
    Comm_dup_with_info: DupWithInfo => constructor!(CommDupWithInfo, Duplicate);
    Comm_idup: Idup => |call, args| idup(call, Function::CommIdup, args, || call.forward(args));
    Comm_idup_with_info: IdupWithInfo => idup_with_info;
    Comm_create: Create => constructor!(CommCreate, Child);
    Comm_split: Split => constructor!(CommSplit, Child);
    Comm_split_type: SplitType => constructor!(CommSplitType, Child);
    Cart_create: Cart => constructor!(CartCreate, Child);
    Cart_sub: CartSub => constructor!(CartSub, Child);
    Graph_create: Graph => constructor!(GraphCreate, Child);
    Dist_graph_create: DistGraph => constructor!(DistGraphCreate, Child);
    Dist_graph_create_adjacent: DistGraphAdjacent => constructor!(DistGraphCreateAdjacent, Child);
    Comm_create_group: CreateGroup => constructor!(CommCreateGroup, Unrelated);
    Intercomm_create: Intercomm => constructor!(IntercommCreate, Unrelated);
    Intercomm_merge: Merge => constructor!(IntercommMerge, Unrelated);
    Comm_create_from_group: FromGroup => from_group;
    #[always] Comm_free: Free => |call, args| free(call, args, Function::CommFree);
    #[always] Comm_disconnect: Free => |call, args| free(call, args, Function::CommDisconnect);
    Comm_set_name: SetName => set_name;
}

/// How a new communicator relates to the one that it was made from.
#[derive(Clone, Copy, PartialEq)]
enum Lineage {
    Duplicate,
    /// A duplicate that may not be used, or asked about, until a request completes.
    Pending,
    /// Made by all members of the parent together, in the order of its other collective calls.
    Child,
    Unrelated,
}

unsafe fn construct(
    call: Invocation,
    function: Function,
    lineage: Lineage,
    parent: Handle,
    new: Handles,
    forward: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: the program passed it.
    let Some(parent) = (unsafe { find(parent) }) else { return forward() };
    // Taken first, since an attribute's copy callback may make communicators too.
    let turn = (lineage != Lineage::Unrelated).then(|| parent.children.fetch_add(1, Relaxed));
    recorded(function, call, Some(parent), || {
        if !new.is_null() {
            // SAFETY: the call's output. MPICH 5 may report success without filling it, after the program's handler has
            // run.
            unsafe { new.set(0, abi().comm_null) };
        }
        let code = forward();
        if code == SUCCESS && !new.is_null() {
            // SAFETY: the host has stored a handle there.
            unsafe { adopt(new.get(0), parent, lineage, turn) };
        } else if let Some(turn) = turn {
            // A call that was refused for its arguments may have been made by this rank alone.
            let _ = parent.children.compare_exchange(turn + 1, turn, Relaxed, Relaxed);
        }
        code
    })
}

/// # Safety
/// A constructor has just returned `new`.
unsafe fn adopt(new: Handle, parent: &Communicator, lineage: Lineage, turn: Option<u64>) {
    let shape = match lineage {
        _ if new == abi().comm_null => None,
        Lineage::Duplicate | Lineage::Pending => Some(parent.shape.clone()),
        // SAFETY: a constructor has just returned `new`.
        Lineage::Child | Lineage::Unrelated => unsafe { Shape::ask(new, parent.anchor) },
    };
    let Some(shape) = shape else { return };
    let derived = turn.map(|turn| parent.identity.child(turn, shape.digest()));
    let identity = match derived {
        Some(identity) if identity.agreed || lineage == Lineage::Pending => identity,
        // SAFETY: every member has the engine, and so is making this same call.
        _ if shape.coverage().is_ok() => unsafe { broadcast_identity(new) },
        _ => derived.unwrap_or_else(|| Identity::counted(Origin::Counted, shape.digest())),
    };
    if matches!(lineage, Lineage::Child | Lineage::Unrelated) {
        // SAFETY: a constructor has just returned `new`.
        unsafe { lifetime::watch(parent.anchor, Kind::Communicator, new, new) };
    }
    Communicator::new(new, shape, identity, parent.anchor, "").register();
}

/// # Safety
/// All members of a new communicator call this before the program has it.
unsafe fn broadcast_identity(new: Handle) -> Identity {
    let mut id = Identity::fresh().id;
    // SAFETY: all members make this call before the program has the communicator, and eight bytes.
    let code = unsafe { host!(Bcast(&mut id, 8, abi().byte, 0, new)) };
    Identity { id, agreed: code == SUCCESS }
}

unsafe fn idup(call: Invocation, function: Function, args: Idup, forward: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: the program's own arguments, of which success fills the request.
    unsafe {
        let code = construct(call, function, Lineage::Pending, args.comm, args.new, forward);
        if let (SUCCESS, Some(recorder), Some(parent)) = (code, recorder(), find(args.comm)) {
            let origin = Call { communicator: parent.recorded, ..Call::new(function, recording::site(call)) };
            recorder
                .prepare(&origin)
                .inspect(|origin| pending::insert(args.request.get(0), &origin.movement, State::OUTGOING));
        }
        code
    }
}

/// Hints may be ignored, so a host without this call makes a plain duplicate.
unsafe fn idup_with_info(call: Invocation, args: IdupWithInfo) -> c_int {
    let plain = Idup { comm: args.comm, new: args.new, request: args.request };
    // SAFETY: the program's own arguments.
    unsafe {
        let forward = || if call.is_missing() { host!(Comm_idup(plain)) } else { call.forward(args) };
        idup(call, Function::CommIdupWithInfo, plain, forward)
    }
}

unsafe fn from_group(call: Invocation, args: FromGroup) -> c_int {
    // SAFETY: the program's own call, whose success makes the tag a string and stores a handle.
    recorded(Function::CommCreateFromGroup, call, None, || unsafe {
        let code = call.forward(args);
        if code != SUCCESS || args.new.get(0) == abi().comm_null {
            return code;
        }
        let new = args.new.get(0);
        let anchor = Some(Anchor::of_sessions()).filter(|anchor| anchor.comm().is_some()).or_else(Anchor::any);
        if let Some((anchor, shape)) = anchor.and_then(|anchor| Some((anchor, Shape::ask(new, anchor)?))) {
            let tag = CStr::from_ptr(args.tag).to_bytes();
            let key = tag.iter().fold(shape.digest(), |key, &byte| combine(key, byte.into()));
            let identity = match shape.coverage() {
                Ok((_, places)) if places.spans_nodes() => broadcast_identity(new),
                _ => agree(&shape, Identity::counted(Origin::Counted, key)),
            };
            lifetime::watch(anchor, Kind::Communicator, new, new);
            Communicator::new(new, shape, identity, anchor, "").register();
        }
        code
    })
}

/// Under sessions the first call that all ranks make together is a constructor, so that is where they meet.
fn agree(shape: &Shape, counted: Identity) -> Identity {
    if process().is_some_and(|process| shape.size() == process.ranks as usize) && !shape.peers().contains(&STRANGER) {
        bootstrap::meet(Anchor::of_sessions());
    }
    // Another thread may be at the meeting, in which case members differ on whether there is an engine yet.
    let id = shape.coverage().ok().and_then(|_| bootstrap::agree(counted.id, shape.size() as u32));
    id.map_or(counted, Identity::agreed)
}

unsafe fn free(call: Invocation, args: Free, function: Function) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe {
        let known = if args.comm.is_null() { None } else { COMMUNICATORS.share(args.comm.get(0)) };
        // The entry stays during the call, in which the attributes' delete callbacks may use the communicator.
        let forward = || match &known {
            Some(known) => lifetime::handling(Kind::Communicator, known.handle, || call.forward(args)),
            None => call.forward(args),
        };
        let code = if known.is_none() && host::is_internal(call.origin.return_address) {
            forward()
        } else {
            recorded(function, call, known.as_deref(), forward)
        };
        if let (SUCCESS, Some(known)) = (code, known) {
            known.unregister();
            if let Some(levels) = known.engine_group.as_ref().ok().and_then(|served| served.levels.get()) {
                levels.free();
            }
        }
        code
    }
}

unsafe fn set_name(call: Invocation, args: SetName) -> c_int {
    // SAFETY: the program's own call, whose success makes the name a string.
    unsafe {
        let code = call.forward(args);
        if let (SUCCESS, Some(recorder)) = (code, recorder())
            && let Some(comm) = find(args.comm)
        {
            recorder.rename(comm.recorded, &CStr::from_ptr(args.name).to_string_lossy());
        }
        code
    }
}
