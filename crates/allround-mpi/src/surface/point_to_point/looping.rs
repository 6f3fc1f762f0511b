//! Blocking sends and receives as their nonblocking forms and a loop, for when the host's own wait [would not do](progress).

use std::ffi::c_int;

use super::message::Message;
use crate::exclusive;
use crate::host::abi::{Handle, Handles, SUCCESS, Status, Statuses, UNDEFINED, abi};
use crate::object::datatype::count::bytes;
use crate::object::envelope::bytes_unless_cancelled;
use crate::process::progress::{is_looping, until, wait};

impl Message {
    /// Whether its blocking call should loop. One with a large count is left alone.
    #[inline(always)]
    pub fn loops(&self) -> bool {
        is_looping() && c_int::try_from(self.count.0).is_ok()
    }

    /// Starts sending, and waits for that once `meanwhile` has returned.
    ///
    /// # Safety
    /// These are the program's arguments.
    pub unsafe fn send(self, synchronous: bool, meanwhile: impl FnOnce() -> c_int) -> c_int {
        let (Self { buffer, count, datatype, peer, tag, comm }, mut request) = (self, abi().request_null);
        // SAFETY: the buffers, datatypes and communicator are those of the program's current call.
        unsafe {
            let code = match synchronous {
                true => host!(Issend(buffer, count, datatype, peer, tag, comm, &mut request)),
                false => host!(Isend(buffer, count, datatype, peer, tag, comm, &mut request)),
            };
            if request == abi().request_null { code } else { finish_send(request, meanwhile()) }
        }
    }

    /// Whether MPI takes these arguments for a receive, as far as can be told without an error being raised. If not,
    /// the host should get the call as it is.
    pub fn is_plausible_receive(&self) -> bool {
        let has_type = self.datatype.0 != 0 && self.datatype != abi().datatype_null;
        let has_envelope =
            (self.peer >= 0 || self.peer == abi().any_source) && (self.tag >= 0 || self.tag == abi().any_tag);
        self.count.0 >= 0 && has_type && has_envelope
    }

    /// MPICH hands the error of a request to the world's handler, and that of a blocking receive to its own
    /// communicator's. So the receive is posted only once its message is there, and is known to fit.
    ///
    /// # Safety
    /// These are the program's arguments, and so is `status`.
    pub unsafe fn receive(self, status: Statuses) -> c_int {
        /// The rest of a longer message may still need its sender to run.
        const SURELY_EAGER: u64 = 1024;
        let (Self { buffer, count, datatype, peer, tag, comm }, mut found) = (self, Status::default());
        // SAFETY: the buffers, datatypes and communicator are those of the program's current call. A probe that
        // succeeds fills its status.
        unsafe {
            let mut is_long_and_fits = false;
            if self.is_plausible_receive() {
                let mut answer = 0;
                let code = until(|flag| {
                    let code = host!(Iprobe(peer, tag, comm, &mut *flag, found.pointer()));
                    answer = *flag;
                    code
                });
                if code != SUCCESS || answer == UNDEFINED {
                    return code;
                }
                let fitting = SURELY_EAGER..=bytes(count, datatype);
                is_long_and_fits =
                    bytes_unless_cancelled(found.pointer()).is_some_and(|bytes| fitting.contains(&bytes));
            }
            if !is_long_and_fits {
                return host!(Recv(buffer, count, datatype, peer, tag, comm, status));
            }
            let (found, mut request) = (found.pointer(), abi().request_null);
            let source = if peer == abi().any_source && !exclusive::has_threads() { found.source() } else { peer };
            match host!(Irecv(buffer, count, datatype, source, tag, comm, &mut request)) {
                SUCCESS => wait(Handles::of(&mut request), status),
                code => code,
            }
        }
    }
}

/// Waits for a send, and gives its error unless there is an `earlier` one.
///
/// # Safety
/// `request` is the caller's own.
pub unsafe fn finish_send(mut request: Handle, earlier: c_int) -> c_int {
    // SAFETY: the request is our own, and still active.
    let code = unsafe { wait(Handles::of(&mut request), Statuses::ignore()) };
    if earlier == SUCCESS { code } else { earlier }
}
