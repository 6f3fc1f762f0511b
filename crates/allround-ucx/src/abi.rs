//! The types and constants of `ucp.h` that the hooks need. UCX only ever appends to its structures.

use std::ffi::c_uint;
use std::mem::MaybeUninit;

/// A pointer that is only passed on or compared: a worker, an endpoint, a buffer, a callback and the like.
pub type Handle = usize;
pub type Datatype = u64;

/// `ucs_status_t`, which is a packed enumeration.
pub type Status = i8;
pub const OK: Status = 0;
pub const IN_PROGRESS: Status = 1;
pub const UNSUPPORTED: Status = -22;
const LAST_ERROR: isize = -100;

/// `ucs_status_ptr_t`: done, an error, or a request.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Outcome(pub isize);

impl Outcome {
    pub fn is_done(self) -> bool {
        self.0 == 0
    }

    pub fn failed(self) -> bool {
        (LAST_ERROR..0).contains(&self.0)
    }

    pub fn request(self) -> Option<Handle> {
        (!self.is_done() && !self.failed()).then_some(self.0 as Handle)
    }

    pub fn status(self) -> Status {
        if self.request().is_some() { IN_PROGRESS } else { self.0 as Status }
    }
}

pub mod datatype {
    pub const CLASS_BITS: u32 = 3;
    pub const CONTIGUOUS: u64 = 0;
    pub const IOV: u64 = 2;
    pub const SGL: u64 = 4;
    pub const GENERIC: u64 = 7;
    pub const BYTES: u64 = contiguous(1);

    pub const fn contiguous(element: usize) -> u64 {
        (element as u64) << CLASS_BITS
    }
}

/// The bits of [`Param::mask`].
pub mod attribute {
    pub const REQUEST: u32 = 1 << 0;
    pub const CALLBACK: u32 = 1 << 1;
    pub const USER_DATA: u32 = 1 << 2;
    pub const DATATYPE: u32 = 1 << 3;
    pub const FLAGS: u32 = 1 << 4;
    pub const REPLY_BUFFER: u32 = 1 << 5;
    pub const RECV_INFO: u32 = 1 << 7;
    /// Those of [`Param::later`](super::Param::later).
    pub const LATER: u32 = 0x3f << 6;
    pub const NO_IMMEDIATE: u32 = 1 << 16;
    pub const FAST_COMPLETION: u32 = 1 << 17;
    pub const FORCE_IMMEDIATE: u32 = 1 << 18;
    /// All that UCX 1.22 has.
    pub const KNOWN: u32 = 0xf_0fff;
}

/// `ucp_request_param_t`. A program that was built for an older UCX passes only the start of it, and may leave any
/// field that the mask does not name unset, so the program's own is read field by field and never through a reference.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Param {
    pub mask: u32,
    pub flags: u32,
    pub request: Handle,
    pub callback: Handle,
    pub datatype: Datatype,
    pub user_data: Handle,
    pub reply_buffer: Handle,
    /// The fields of the mask's bits 6 to 11: memory type, receive info, memory handle, and three for remote lists.
    pub later: [usize; 6],
}

impl Param {
    const RECV_INFO: usize = 1;

    /// Fills in a copy, unless there are fields that are newer than this library.
    ///
    /// # Safety
    /// `theirs` is valid for UCX.
    #[inline(always)]
    pub unsafe fn copy(theirs: *const Self, room: &mut MaybeUninit<Self>) -> Option<&mut Self> {
        // SAFETY: every version has the named fields, and a later one is read only if the mask names it. Volatile
        // reads keep the sizes in which the program has just stored the fields; wider ones would stall.
        unsafe {
            let mask = (*theirs).mask;
            if mask & !attribute::KNOWN != 0 {
                admit_ignorance();
                return None;
            }
            let copy = room.write(Self {
                mask,
                flags: (&raw const (*theirs).flags).read_volatile(),
                request: (&raw const (*theirs).request).read_volatile(),
                callback: (&raw const (*theirs).callback).read_volatile(),
                datatype: (&raw const (*theirs).datatype).read_volatile(),
                user_data: (&raw const (*theirs).user_data).read_volatile(),
                reply_buffer: (&raw const (*theirs).reply_buffer).read_volatile(),
                later: [0; 6],
            });
            let mut later = (mask & attribute::LATER) >> attribute::LATER.trailing_zeros();
            while let Some(field) = copy.later.get_mut(later.trailing_zeros() as usize) {
                *field =
                    (&raw const (*theirs).later).cast::<usize>().add(later.trailing_zeros() as usize).read_volatile();
                later &= later - 1;
            }
            Some(copy)
        }
    }

    /// # Safety
    /// `theirs` is valid for UCX.
    #[inline(always)]
    pub unsafe fn datatype(theirs: *const Self) -> Datatype {
        // SAFETY: the mask names the field.
        unsafe { if (*theirs).mask & attribute::DATATYPE == 0 { datatype::BYTES } else { (*theirs).datatype } }
    }

    pub fn has(&self, attributes: u32) -> bool {
        self.mask & attributes != 0
    }

    /// Where UCX describes a tagged message that it received at once: the program's place, or else `ours`.
    pub fn tag_info_or(&mut self, ours: *mut TagInfo) -> *mut TagInfo {
        if !self.has(attribute::RECV_INFO) {
            self.mask |= attribute::RECV_INFO;
            self.later[Self::RECV_INFO] = ours as usize;
        }
        self.later[Self::RECV_INFO] as *mut TagInfo
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct TagInfo {
    pub sender_tag: u64,
    pub length: usize,
}

#[repr(C)]
pub struct Iov {
    pub buffer: Handle,
    pub length: usize,
}

/// `ucp_dt_local_sgl_t`
#[repr(C)]
pub struct Sgl {
    pub mask: u64,
    pub buffers: Handle,
    pub lengths: *const usize,
    pub memory_handles: Handle,
    pub counts: *const usize,
}

impl Sgl {
    pub const LENGTHS: u64 = 1 << 1;
    pub const COUNTS: u64 = 1 << 3;
}

pub type StartPacking = unsafe extern "C-unwind" fn(context: Handle, buffer: Handle, count: usize) -> Handle;

/// `ucp_generic_dt_ops_t`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct GenericOps {
    pub start_pack: Option<StartPacking>,
    pub start_unpack: Option<StartPacking>,
    pub packed_size: Option<unsafe extern "C-unwind" fn(state: Handle) -> usize>,
    /// `pack`, `unpack` and `finish`.
    pub others: [Handle; 3],
}

/// `ucp_am_handler_param_t`
#[repr(C)]
pub struct HandlerParam {
    pub mask: u64,
    pub id: c_uint,
    pub flags: u32,
    pub callback: Handle,
    pub argument: Handle,
}

impl HandlerParam {
    pub const ID: u64 = 1 << 0;
    pub const FLAGS: u64 = 1 << 1;
    pub const CALLBACK: u64 = 1 << 2;
    pub const ARGUMENT: u64 = 1 << 3;
}

/// In the first word of a `ucp_am_recv_param_t`: the data is still with the sender.
pub const ARRIVED_BY_RENDEZVOUS: u64 = 1 << 17;
pub const SEND_EAGERLY: u32 = 1 << 1;
pub const COMPARE_AND_SWAP: c_uint = 2;

/// The start of `ucp_ep_params_t`.
#[repr(C)]
pub struct EndpointParams {
    pub mask: u64,
    pub address: Handle,
    pub error_mode: c_uint,
    pub error_handler: [Handle; 2],
    pub user_data: Handle,
    pub flags: c_uint,
    pub socket: *const libc::sockaddr,
    pub socket_length: libc::socklen_t,
    pub connection_request: Handle,
}

impl EndpointParams {
    pub const ADDRESS: u64 = 1 << 0;
    pub const SOCKET: u64 = 1 << 4;
    pub const FLAGS: u64 = 1 << 5;
    pub const CONNECTION_REQUEST: u64 = 1 << 6;
    /// Among the flags.
    pub const CLIENT_SERVER: c_uint = 1 << 0;
}

/// The start of a structure that a query fills, when only the first field is asked for.
#[repr(C)]
pub struct FirstAttribute<T> {
    mask: u64,
    pub value: T,
}

impl<T> FirstAttribute<T> {
    pub fn new(value: T) -> Self {
        Self { mask: 1, value }
    }
}

#[cold]
fn admit_ignorance() {
    static SAID: std::sync::Once = std::sync::Once::new();
    SAID.call_once(|| {
        allround_guest::warn("a call of UCX has a field that is newer than allround, so some bytes go uncounted")
    });
}
