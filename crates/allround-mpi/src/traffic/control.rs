//! `MPI_Pcontrol`, and a call that can block without being a send or a receive.

use std::ffi::c_int;

use allround_record::{Call, Function};

use super::{recorded, site};
use crate::abi::Address;
use crate::process::recorder;
use crate::surface::Invocation;

arguments! {
    /// Any further arguments are for other tools, and the hosts ignore them.
    struct Pcontrol { level: c_int }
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
    // SAFETY: the program's own call.
    unsafe { call.forward(args) }
}
