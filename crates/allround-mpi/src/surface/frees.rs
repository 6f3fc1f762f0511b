//! The frees of datatypes and ops, which wait for as long as a call of ours still uses the object.

use std::ffi::c_int;

use crate::export::Invocation;
use crate::host::abi::{Handle, Handles, SUCCESS, abi};
use crate::object::comm::release_freed_types;
use crate::object::held::{self, Object};

arguments! {
    struct Free { object: Handles }
}

surface! {
    Type_free: Free => free_type;
    Op_free: Free => |call, args| free(call, args, Object::Op, abi().op_null);
}

unsafe fn free_type(call: Invocation, args: Free) -> c_int {
    // SAFETY: the program's own call.
    let code = unsafe { free(call, args, Object::Datatype, abi().datatype_null) };
    release_freed_types();
    code
}

unsafe fn free(call: Invocation, args: Free, kind: Object, null: Handle) -> c_int {
    // SAFETY: the argument is null, for the host to refuse, or leads to a handle.
    unsafe {
        if args.object.is_null() || !held::defer_free(kind, args.object.get(0)) {
            return call.forward(args);
        }
        args.object.set(0, null);
    }
    SUCCESS
}
