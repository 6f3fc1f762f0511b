//! The requests that the engine serves, and the calls that start, complete and free requests.
//!
//! Each function here behaves as the MPI function of its name, for any mixture of the host's requests and ours.
//! `traffic` exports them and does the recording.

use std::ffi::c_int;

use crate::abi::{Handle, Handles, Statuses};
use crate::process::Anchor;
use crate::surface::Invocation;

arguments! {
    /// Also of `MPI_Request_free` and `MPI_Cancel`.
    pub struct Start { request: Handles }
    pub struct Startall { count: c_int, requests: Handles }
    pub struct Wait { request: Handles, status: Statuses }
    pub struct Waitall { count: c_int, requests: Handles, statuses: Statuses }
    pub struct Waitany { count: c_int, requests: Handles, index: *mut c_int, status: Statuses }
    /// Also of `MPI_Testsome` and `MPI_Request_get_status_some`.
    pub struct Waitsome { count: c_int, requests: Handles, done: *mut c_int, indices: *mut c_int, statuses: Statuses }
    pub struct Test { request: Handles, flag: *mut c_int, status: Statuses }
    /// Also of `MPI_Request_get_status_all`.
    pub struct Testall { count: c_int, requests: Handles, flag: *mut c_int, statuses: Statuses }
    /// Also of `MPI_Request_get_status_any`.
    pub struct Testany { count: c_int, requests: Handles, index: *mut c_int, flag: *mut c_int, status: Statuses }
    pub struct GetStatus { request: Handle, flag: *mut c_int, status: Statuses }
}

macro_rules! forwarded {
    ($($name:ident($arguments:ty),)*) => {$(
        #[inline]
        pub unsafe fn $name(call: Invocation, args: $arguments) -> c_int {
            // SAFETY: the program's own call.
            unsafe { call.forward(args) }
        }
    )*};
}

forwarded! {
    start(Start), startall(Startall), free(Start), cancel(Start),
    wait(Wait), waitall(Waitall), waitany(Waitany), waitsome(Waitsome),
    test(Test), testall(Testall), testany(Testany), testsome(Waitsome),
    get_status(GetStatus), get_status_all(Testall), get_status_any(Testany), get_status_some(Waitsome),
}

/// Drops the requests of a model that is being finalized.
pub fn forget(_anchor: &'static Anchor) {}
