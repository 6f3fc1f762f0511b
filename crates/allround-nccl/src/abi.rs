//! What NCCL and its plugins pass each other. Versions 4 to 6 of the profiler agree on all fields that we read.
//!
//! `scripts/test-nccl` compares these layouts with the debug information in NVIDIA's library.

use std::ffi::{CStr, c_char, c_int, c_void};

pub type Status = c_int;
pub const SUCCESS: Status = 0;
pub const INVALID_USAGE: Status = 5;

/// A context or an event's handle, which NCCL only hands back.
pub type Opaque = usize;
/// Only its address is used, to find the library that it is in.
pub type Logger = *const c_void;

/// The types of events, which are also their bits in the mask.
pub mod event {
    pub const GROUP: u64 = 1;
    pub const COLLECTIVE: u64 = 1 << 1;
    pub const MESSAGE: u64 = 1 << 2;
    pub const CHANNEL: u64 = 1 << 6;
    // From version 5.
    pub const GROUP_CALL: u64 = 1 << 8;
    pub const COLLECTIVE_CALL: u64 = 1 << 9;
    pub const MESSAGE_CALL: u64 = 1 << 10;
    // From version 6.
    pub const COPY_ENGINE: u64 = 1 << 12;
}

pub mod state {
    use std::ffi::c_int;

    /// Its argument is the GPU's stamp.
    pub const CHANNEL_STOP: c_int = 22;
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(*const c_char);

// SAFETY: the tables hold only literals, and other texts stay on the thread that NCCL gave them to.
unsafe impl Sync for Text {}

impl Text {
    pub const fn new(text: &'static CStr) -> Self {
        Self(text.as_ptr())
    }

    /// Empty for a null pointer.
    ///
    /// # Safety
    /// It is null or a C string that lasts for `'a`.
    #[inline]
    pub unsafe fn bytes<'a>(self) -> &'a [u8] {
        // SAFETY: it is not null, so it is a C string that outlasts the result.
        if self.0.is_null() { &[] } else { unsafe { CStr::from_ptr(self.0) }.to_bytes() }
    }
}

#[repr(C)]
pub struct Profiler<Init> {
    pub name: Text,
    pub init: Init,
    pub start_event: unsafe extern "C" fn(Opaque, *mut Opaque, *const Descriptor) -> Status,
    pub stop_event: extern "C" fn(Opaque) -> Status,
    pub record_event_state: unsafe extern "C" fn(Opaque, c_int, *const u64) -> Status,
    pub finalize: extern "C" fn(Opaque) -> Status,
}

pub type ProfilerInit4 =
    unsafe extern "C" fn(*mut Opaque, *mut c_int, Text, u64, c_int, c_int, c_int, Logger) -> Status;
pub type ProfilerInit5 =
    unsafe extern "C" fn(*mut Opaque, u64, *mut c_int, Text, c_int, c_int, c_int, Logger) -> Status;

/// Only the arm of the event's type is initialised, and its size differs between versions: never make a reference.
#[repr(C)]
pub struct Descriptor {
    /// One byte in version 4, followed by garbage.
    pub kind: u64,
    pub parent: Opaque,
    pub rank: c_int,
    pub arm: Arm,
}

#[repr(C)]
pub union Arm {
    pub collective: Collective,
    pub message: Message,
    pub channel: Channel,
    pub collective_call: CollectiveCall,
    pub message_call: MessageCall,
    pub copy_engine: CopyEngine,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Collective {
    pub sequence: u64,
    pub function: Text,
    pub send_buffer: usize,
    pub receive_buffer: usize,
    pub count: usize,
    pub root: c_int,
    pub datatype: Text,
    pub channels: u8,
    pub warps: u8,
    pub algorithm: Text,
    pub protocol: Text,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Message {
    pub function: Text,
    pub buffer: usize,
    pub datatype: Text,
    pub count: usize,
    pub peer: c_int,
    /// Later libraries leave it unset when they call a plugin of version 4.
    pub channels: std::mem::MaybeUninit<u8>,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Channel {
    pub id: u8,
    pub stamp: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CollectiveCall {
    pub function: Text,
    pub count: usize,
    pub datatype: Text,
    pub root: c_int,
    pub stream: usize,
    pub captured: u8,
}

/// It does not name the peer.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct MessageCall {
    pub function: Text,
    pub count: usize,
    pub datatype: Text,
    pub stream: usize,
    pub captured: u8,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CopyEngine {
    pub sequence: u64,
    pub function: Text,
    pub send_buffer: usize,
    pub receive_buffer: usize,
    pub count: usize,
    pub root: c_int,
    pub datatype: Text,
    pub strategy: Text,
}

/// What NCCL 2.28 to 2.32 keep for the call that a thread is in. It is no part of the interface, but the places for the
/// handles of a call's events lie in it.
#[repr(C)]
pub struct CallState {
    pub depth: c_int,
    /// Read from the process's mask as the call begins, and given to its task after its event has started.
    pub mask: c_int,
    pub state: c_int,
    pub group_call: Opaque,
    pub message_call: Opaque,
    pub collective_call: Opaque,
}

#[repr(C)]
pub struct Tuner<Init> {
    pub name: Text,
    pub init: Init,
    /// The collective, bytes, grouped operations, costs, their rows and columns, registered buffers, channels.
    pub get_coll_info:
        unsafe extern "C" fn(Opaque, c_int, usize, c_int, *mut f32, c_int, c_int, c_int, *mut c_int) -> Status,
    pub finalize: extern "C" fn(Opaque) -> Status,
    /// Only version 6 looks this far, and it accepts null.
    pub get_chunk_size: Option<extern "C" fn()>,
}

pub type TunerInit4 = unsafe extern "C" fn(usize, usize, Logger, *mut Opaque) -> Status;
pub type TunerInit5 = unsafe extern "C" fn(*mut Opaque, u64, usize, usize, Logger, *mut c_void, *mut c_void) -> Status;
