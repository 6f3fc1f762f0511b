//! `MPI_Pcontrol`, and a call that can block without being a send or a receive.

use std::ffi::c_int;

use allround_record::{Call, Function};

use crate::export::Invocation;
use crate::host::abi::Address;
use crate::process::recorder;
use crate::recording::{recorded, site};

arguments! {
    /// The hosts ignore all but the level. Unless the program has passed a name, `name` is whatever was in its register.
    struct Pcontrol { level: c_int, name: Address }
    struct Detach { buffer: Address, size: Address }
}

surface! {
    Pcontrol: Pcontrol => pcontrol;
    Buffer_detach: Detach =>
        |call, args| recorded(|| Call::new(Function::BufferDetach, site(call)), || call.forward(args));
}

unsafe fn pcontrol(call: Invocation, args: Pcontrol) -> c_int {
    // MPI gives level 2 to flushing, which a mapped file does not need, and leaves the others to each tool.
    if let (Some(recorder), 0 | 1) = (recorder(), args.level) {
        recorder.pause(args.level == 0);
    }
    if let (Some(recorder), 1 | -1) = (recorder(), args.level) {
        region_name(args.name).inspect(|name| recorder.cross_region(name, args.level == 1));
    }
    // SAFETY: the program's own call.
    unsafe { call.forward(args) }
}

/// The line of text at an address that may be anything. The kernel reads it, as far as it can.
fn region_name(address: Address) -> Option<String> {
    const LONGEST: usize = 64;
    let mut bytes = [0u8; LONGEST];
    let part = |base: Address, iov_len| libc::iovec { iov_base: base.cast(), iov_len };
    let in_page = (4096 - address.addr() % 4096).min(LONGEST);
    let from = [part(address, in_page), part(address.wrapping_add(in_page), LONGEST - in_page)];
    // SAFETY: it writes only to our array, and no more than that holds.
    let read =
        unsafe { libc::process_vm_readv(libc::getpid(), &part(bytes.as_mut_ptr(), LONGEST), 1, from.as_ptr(), 2, 0) };
    let name = std::ffi::CStr::from_bytes_until_nul(&bytes[..read.try_into().ok()?]).ok()?.to_str().ok()?;
    (!name.is_empty() && !name.contains(char::is_control)).then(|| name.into())
}
