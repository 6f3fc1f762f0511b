//! The engine's packets between nodes, as the host's messages on one private duplicate of the world.

use std::ffi::c_int;

use allround::engine::{Network, Transfer};

use crate::abi::{Handle, PredefinedOp, PredefinedType, SUCCESS, Status, Statuses, abi};
use crate::fatal;

const TAG: c_int = 0;

pub struct HostNetwork {
    comm: Handle,
    /// A [`Transfer`] is an index here. Those that are complete hold the null request, and are listed in `vacant`.
    requests: Vec<Handle>,
    vacant: Vec<usize>,
    /// Packets sent, less packets received.
    balance: i64,
}

fn check(code: c_int) {
    if code != SUCCESS {
        fatal(format_args!("the MPI library failed to carry a message between nodes, with error {code}"));
    }
}

impl HostNetwork {
    /// # Safety
    /// Nothing else uses `comm`, which has the world's ranks. All of them drop their networks within `MPI_Finalize`.
    pub unsafe fn new(comm: Handle) -> Self {
        Self { comm, requests: Vec::new(), vacant: Vec::new(), balance: 0 }
    }

    fn keep(&mut self, request: Handle) -> Transfer {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.requests.push(request);
            self.requests.len() - 1
        });
        self.requests[index] = request;
        Transfer(index)
    }
}

impl Network for HostNetwork {
    unsafe fn send(&mut self, rank: u32, packet: *const u8, bytes: usize) -> Transfer {
        let mut request = Handle::default();
        // SAFETY: the caller keeps the packet, which is far below 2 GiB.
        check(unsafe { host!(Isend(packet, bytes, abi().byte, rank as c_int, TAG, self.comm, &mut request)) });
        self.balance += 1;
        self.keep(request)
    }

    unsafe fn receive(&mut self, room: &mut dyn FnMut(usize) -> *mut u8) -> Option<(u32, Transfer)> {
        let (mut found, mut bytes): (c_int, c_int) = (0, 0);
        let (mut message, mut request, mut status) = (Handle::default(), Handle::default(), Status::default());
        // SAFETY: our own communicator, and the caller keeps the memory that `room` gives.
        unsafe {
            check(host!(Improbe(abi().any_source, TAG, self.comm, &mut found, &mut message, status.pointer())));
            if found == 0 {
                return None;
            }
            check(host!(Get_count(status.pointer(), abi().byte, &mut bytes)));
            check(host!(Imrecv(room(bytes as usize), bytes, abi().byte, &mut message, &mut request)));
            self.balance -= 1;
            Some((status.pointer().source() as u32, self.keep(request)))
        }
    }

    fn is_complete(&mut self, transfer: &mut Transfer) -> bool {
        let mut complete: c_int = 0;
        // SAFETY: a request that only we hold.
        check(unsafe { host!(Test(&mut self.requests[transfer.0], &mut complete, Statuses::ignore())) });
        if complete != 0 {
            self.vacant.push(transfer.0);
        }
        complete != 0
    }
}

impl Drop for HostNetwork {
    /// MPI may not end with messages under way, and credits may be. So all ranks receive until none is.
    fn drop(&mut self) {
        let predefined = |spelling| abi().handle(spelling).unwrap_or_default();
        let (int64, sum) = (predefined(PredefinedType::Int64.spelling()), predefined(PredefinedOp::Sum.spelling()));
        let (mut discarded, mut under_way) = (Vec::new(), 1i64);
        // SAFETY: all ranks are here, as `new` was promised, and each packet is kept until its request has completed.
        unsafe {
            while under_way != 0 {
                let mut room = |bytes| discarded.push_mut(Vec::<u8>::with_capacity(bytes)).as_mut_ptr();
                while self.receive(&mut room).is_some() {}
                check(host!(Allreduce(&mut self.balance, &mut under_way, 1, int64, sum, self.comm)));
            }
            for request in &mut self.requests {
                check(host!(Wait(request, Statuses::ignore())));
            }
            host!(Comm_free(&mut self.comm));
        }
    }
}
