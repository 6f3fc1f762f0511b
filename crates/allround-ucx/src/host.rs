//! Finds the copy of UCX that a call would have reached without us.
//!
//! Python packages bring their own copies, so a process may hold several. The functions that we do not export still
//! lead each package to its own, and a worker of one copy must never be handed to another.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_uint};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use crate::abi::*;
use crate::hooks;
use allround_guest::objects::{self, Object};

/// A function that every version has, and that no tool has a reason to wrap.
const LANDMARK: &CStr = c"ucp_get_version";
/// The first version with all of the `_nbx` functions and with ids for workers.
const OLDEST_RECORDED: [u32; 3] = [1, 12, 0];
/// From this version on, a receive that is done at once says what it got, and puts and gets heed their datatype.
const SECOND_PROTOCOLS: [u32; 3] = [1, 16, 0];

macro_rules! functions {
    ($($($name:ident)|+ ($($argument:ty),*) $(-> $result:ty)?;)*) => {
        functions!(@ $([$($name)+] unsafe extern "C-unwind" fn($($argument),*) $(-> $result)?;)*);
    };
    (@ $([$($name:ident)+] $type:ty;)*) => {
        pub struct Functions { $($(pub $name: $type,)+)* }

        impl Functions {
            fn new(find: impl Fn(&CStr) -> Option<usize>) -> Self {
                let find = |name: &str| CStr::from_bytes_with_nul(name.as_bytes()).ok().and_then(&find);
                Self {$($($name: {
                    let address = find(concat!(stringify!($name), "\0")).unwrap_or(unsupported as *const () as usize);
                    // SAFETY: the address is that of this function of UCX, or of one that takes any arguments.
                    unsafe { std::mem::transmute::<usize, $type>(address) }
                },)+)*}
            }
        }
    };
}

functions! {
    ucp_get_version(*mut c_uint, *mut c_uint, *mut c_uint);
    ucp_init_version(c_uint, c_uint, Handle, Handle, Handle) -> Status;
    ucp_worker_create(Handle, Handle, *mut Handle) -> Status;
    ucp_worker_destroy | ucp_ep_destroy | ucp_dt_destroy | ucp_request_free | ucp_request_release(Handle);
    ucp_worker_get_address(Handle, *mut Handle, *mut usize) -> Status;
    ucp_worker_release_address | ucp_am_data_release(Handle, Handle);
    ucp_worker_address_query(Handle, *mut FirstAttribute<u64>) -> Status;
    ucp_conn_request_query(Handle, *mut FirstAttribute<libc::sockaddr_storage>) -> Status;
    ucp_ep_create(Handle, *const EndpointParams, *mut Handle) -> Status;
    ucp_ep_close_nbx | ucp_ep_flush_nbx | ucp_worker_flush_nbx(Handle, *const Param) -> Outcome;
    ucp_ep_close_nb(Handle, c_uint) -> Outcome;
    ucp_disconnect_nb(Handle) -> Outcome;
    ucp_dt_create_generic(*const GenericOps, Handle, *mut Handle) -> Status;
    ucp_request_check_status | ucp_worker_wait | ucp_worker_arm | ucp_ep_flush | ucp_worker_flush(Handle) -> Status;
    ucp_worker_progress(Handle) -> c_uint;

    ucp_tag_send_nbx | ucp_tag_send_sync_nbx(Handle, Handle, usize, u64, *const Param) -> Outcome;
    ucp_tag_recv_nbx(Handle, Handle, usize, u64, u64, *const Param) -> Outcome;
    ucp_tag_msg_recv_nbx(Handle, Handle, usize, Handle, *const Param) -> Outcome;
    ucp_tag_probe_nb(Handle, u64, u64, c_int, *mut TagInfo) -> Handle;
    ucp_put_nbx | ucp_get_nbx(Handle, Handle, usize, u64, Handle, *const Param) -> Outcome;
    ucp_atomic_op_nbx(Handle, c_uint, Handle, usize, u64, Handle, *const Param) -> Outcome;
    ucp_am_send_nbx(Handle, c_uint, Handle, usize, Handle, usize, *const Param) -> Outcome;
    ucp_am_recv_data_nbx(Handle, Handle, Handle, usize, *const Param) -> Outcome;
    ucp_worker_set_am_recv_handler(Handle, *const HandlerParam) -> Status;
    ucp_worker_set_am_handler(Handle, u16, Handle, Handle, u32) -> Status;
    ucp_stream_send_nbx(Handle, Handle, usize, *const Param) -> Outcome;
    ucp_stream_recv_nbx(Handle, Handle, usize, *mut usize, *const Param) -> Outcome;
    ucp_stream_recv_data_nb(Handle, *mut usize) -> Outcome;

    ucp_tag_send_nb | ucp_tag_send_sync_nb(Handle, Handle, usize, Datatype, u64, Handle) -> Outcome;
    ucp_tag_send_nbr(Handle, Handle, usize, Datatype, u64, Handle) -> Status;
    ucp_tag_recv_nb(Handle, Handle, usize, Datatype, u64, u64, Handle) -> Outcome;
    ucp_tag_recv_nbr(Handle, Handle, usize, Datatype, u64, u64, Handle) -> Status;
    ucp_tag_msg_recv_nb(Handle, Handle, usize, Datatype, Handle, Handle) -> Outcome;
    ucp_put_nb | ucp_get_nb(Handle, Handle, usize, u64, Handle, Handle) -> Outcome;
    ucp_atomic_fetch_nb(Handle, c_uint, u64, Handle, usize, u64, Handle, Handle) -> Outcome;
    ucp_am_send_nb(Handle, u16, Handle, usize, Datatype, Handle, c_uint) -> Outcome;
    ucp_stream_send_nb(Handle, Handle, usize, Datatype, Handle, c_uint) -> Outcome;
    ucp_stream_recv_nb(Handle, Handle, usize, Datatype, Handle, *mut usize, c_uint) -> Outcome;
    ucp_ep_flush_nb | ucp_worker_flush_nb(Handle, c_uint, Handle) -> Outcome;

    ucp_put | ucp_put_nbi | ucp_get | ucp_get_nbi(Handle, Handle, usize, u64, Handle) -> Status;
    ucp_atomic_post(Handle, c_uint, u64, usize, u64, Handle) -> Status;
    ucp_atomic_add32(Handle, u32, u64, Handle) -> Status;
    ucp_atomic_add64(Handle, u64, u64, Handle) -> Status;
    ucp_atomic_fadd32 | ucp_atomic_swap32(Handle, u32, u64, Handle, Handle) -> Status;
    ucp_atomic_fadd64 | ucp_atomic_swap64(Handle, u64, u64, Handle, Handle) -> Status;
    ucp_atomic_cswap32(Handle, u32, u32, u64, Handle, Handle) -> Status;
    ucp_atomic_cswap64(Handle, u64, u64, u64, Handle, Handle) -> Status;
}

/// Stands for a function that the host lacks, which a program can only have found by looking our name up.
extern "C-unwind" fn unsupported() -> isize {
    UNSUPPORTED.into()
}

/// One copy of UCX. It stays loaded.
pub struct Host {
    pub functions: Functions,
    pub version: [u32; 3],
    pub is_recorded: bool,
    pub describes_immediate_receives: bool,
    /// Whether the count of a put or a get is one of elements of its datatype, and not one of bytes.
    pub types_remote_access: bool,
    /// Its code and ours, from which the calls come that it makes itself.
    inside: [Range<usize>; 2],
}

static COPIES: [OnceLock<Host>; 16] = [const { OnceLock::new() }; _];
/// Null until a copy has been found, and again when a second has.
static ONLY: AtomicPtr<Host> = AtomicPtr::new(std::ptr::null_mut());
/// A page of calling code, and in the lowest byte the number of its copy.
static BY_PAGE: [AtomicUsize; 256] = [const { AtomicUsize::new(0) }; _];
/// In place of a number: the code needs no UCX itself, so the call was the last thing that some other function did.
const UNTOLD: usize = 0xff;

thread_local! {
    static LAST_USED: Cell<usize> = const { Cell::new(0) };
}

impl Host {
    #[inline(always)]
    pub fn of(caller: usize) -> &'static Self {
        Self::only().unwrap_or_else(|| Self::among_several(caller))
    }

    #[inline(always)]
    pub fn only() -> Option<&'static Self> {
        // SAFETY: the pointer is null, or one into `COPIES`.
        unsafe { ONLY.load(Acquire).as_ref() }
    }

    /// For the calls with which a program can start to use a copy.
    #[inline(never)]
    pub fn among_several(caller: usize) -> &'static Self {
        let (page, known) = (caller >> 12, &BY_PAGE[(caller >> 12) % BY_PAGE.len()]);
        let mut answer = known.load(Acquire);
        if answer >> 8 != page {
            let Some(number) = identify(caller) else { return Self::none() };
            answer = page << 8 | number;
            known.store(answer, Release);
        }
        if answer & 0xff != UNTOLD {
            LAST_USED.set(answer & 0xff);
        }
        COPIES[LAST_USED.get()].get().unwrap_or_else(Self::none)
    }

    /// Code that has been unloaded may have left its pages to other code.
    pub fn forget_callers() {
        BY_PAGE.iter().for_each(|known| known.store(0, Relaxed));
    }

    pub fn is_inside(&self, address: usize) -> bool {
        self.inside.iter().any(|span| span.contains(&address))
    }

    fn none() -> &'static Self {
        static NONE: OnceLock<Host> = OnceLock::new();
        NONE.get_or_init(|| Self::new(Functions::new(|_| None), Default::default()))
    }

    fn new(functions: Functions, inside: [Range<usize>; 2]) -> Self {
        let mut version = [0; 3];
        let [major, minor, release] = &mut version;
        // SAFETY: the function only fills in three numbers.
        unsafe { (functions.ucp_get_version)(major, minor, release) };
        let protocols = std::env::var("UCX_PROTO_ENABLE").map(|value| value.to_ascii_lowercase());
        Self {
            functions,
            version,
            is_recorded: version >= OLDEST_RECORDED,
            describes_immediate_receives: version >= SECOND_PROTOCOLS,
            types_remote_access: protocols
                .map_or(version >= SECOND_PROTOCOLS, |value| ["y", "yes", "on", "1"].contains(&value.as_str())),
            inside,
        }
    }
}

/// The number of the caller's copy. `None` if there is no UCX in the process.
#[cold]
fn identify(caller: usize) -> Option<usize> {
    let objects = objects::all();
    let position = |address| objects::position(&objects, address);
    let ours = &objects[position(identify as *const () as usize)?];
    let global = objects::symbol(libc::RTLD_NEXT, LANDMARK).and_then(position);
    let needed = position(caller).and_then(|caller| Some((caller, position(objects[caller].find(LANDMARK)?)?)));
    let copy = match (needed, global) {
        // The loader prefers a global copy, unless it had bound the caller before that came.
        (Some((caller, own)), Some(global)) if caller.max(own) < global => own,
        (Some((_, own)), _) => global.unwrap_or(own),
        (None, _) if COPIES[0].get().is_some() => return Some(UNTOLD),
        (None, _) => global.or_else(|| objects.iter().find_map(|object| position(object.find(LANDMARK)?)))?,
    };
    adopt(&objects[copy], Some(copy) == global, ours)
}

fn adopt(copy: &Object, is_global: bool, ours: &Object) -> Option<usize> {
    let is_it = |host: &Host| host.inside[0] == copy.span;
    if let Some(number) = COPIES.iter().position(|host| host.get().is_some_and(is_it)) {
        return Some(number);
    }
    let handle = copy.open()?;
    // Another preloaded tool may come between us and a global copy.
    let functions = Functions::new(|name| objects::symbol(if is_global { libc::RTLD_NEXT } else { handle }, name));
    let mut new = Some(Host::new(functions, [copy.span.clone(), ours.span.clone()]));

    static ADOPTING: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _alone = allround_guest::lock(&ADOPTING);
    for (number, place) in COPIES.iter().enumerate() {
        if place.get().is_none() {
            let host = new.take()?;
            let host = place.get_or_init(|| host);
            ONLY.store(if number == 0 { std::ptr::from_ref(host).cast_mut() } else { std::ptr::null_mut() }, Release);
            hooks::aim_progress();
        }
        if place.get().is_some_and(is_it) {
            return Some(number);
        }
    }
    None
}
