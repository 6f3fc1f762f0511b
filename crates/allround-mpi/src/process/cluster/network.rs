//! The engine's packets between nodes, as the host's messages on one private duplicate of the world.

use std::ffi::c_int;

use allround::engine::{Network, Transfer};

use crate::fatal;
use crate::host::abi::{
    Family, Handle, HandleArray, Handles, PredefinedOp, PredefinedType, SUCCESS, Status, Statuses, abi,
};

const TAG: c_int = 0;

pub struct HostNetwork {
    comm: Handle,
    /// A [`Transfer`] is an index into these. Those that are complete hold the null request, and are listed in `vacant`.
    requests: HandleArray,
    is_receive: Vec<bool>,
    vacant: Vec<usize>,
    /// Receives that wait for a probe to find their packet, and hold the null request until then. MPICH 5 now and
    /// then never completes a posted receive from any source, so only Open MPI is given those.
    unmatched: Vec<Room>,
    /// Room for `MPI_Testsome` to answer in.
    indices: Vec<c_int>,
    statuses: Vec<Status>,
    /// Packets sent, less packets received.
    balance: i64,
    /// The barrier that this rank has entered on closing.
    closing: Option<Handle>,
}

struct Room {
    index: usize,
    address: usize,
    bytes: usize,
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
        let (is_receive, vacant, unmatched, indices, statuses) = Default::default();
        Self {
            comm,
            requests: HandleArray::new(0),
            is_receive,
            vacant,
            unmatched,
            indices,
            statuses,
            balance: 0,
            closing: None,
        }
    }

    /// `start` fills the request.
    fn begin(&mut self, is_receive: bool, start: impl FnOnce(Handles) -> c_int) -> Transfer {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.requests.grow();
            self.is_receive.push(false);
            self.indices.push(0);
            self.statuses.push(Status::default());
            self.indices.len() - 1
        });
        self.is_receive[index] = is_receive;
        check(start(self.requests.handles().at(index)));
        Transfer(index)
    }

    /// Starts the unmatched receives for which a packet has come.
    fn match_arrivals(&mut self) {
        while let Some(&Room { index, address, bytes }) = self.unmatched.last() {
            let (mut found, mut message): (c_int, _) = (0, Handle::default());
            // SAFETY: our own communicator, and the room is kept until its transfer is complete.
            unsafe {
                check(host!(Improbe(abi().any_source, TAG, self.comm, &mut found, &mut message, Statuses::ignore())));
                if found == 0 {
                    return;
                }
                check(host!(Imrecv(address, bytes, abi().byte, &mut message, self.requests.handles().at(index))));
            }
            self.unmatched.pop();
        }
    }
}

impl Network for HostNetwork {
    unsafe fn send(&mut self, rank: u32, packet: *const u8, bytes: usize) -> Transfer {
        let comm = self.comm;
        self.balance += 1;
        // SAFETY: the caller keeps the packet, which is far below 2 GiB.
        self.begin(false, |request| unsafe {
            host!(Isend(packet, bytes, abi().byte, rank as c_int, TAG, comm, request))
        })
    }

    unsafe fn receive(&mut self, room: *mut u8, bytes: usize) -> Transfer {
        let comm = self.comm;
        if abi().family != Family::OpenMpi {
            let Transfer(index) = self.begin(true, |_| SUCCESS);
            // SAFETY: `begin` has made room for this index.
            unsafe { self.requests.handles().set(index, abi().request_null) };
            self.unmatched.push(Room { index, address: room.expose_provenance(), bytes });
            return Transfer(index);
        }
        // SAFETY: as above.
        self.begin(true, |request| unsafe {
            host!(Irecv(room, bytes, abi().byte, abi().any_source, TAG, comm, request))
        })
    }

    fn all_have_closed(&mut self) -> bool {
        let (mut request, mut flag): (_, c_int) = (self.closing.unwrap_or_default(), 0);
        // SAFETY: our own communicator and request.
        unsafe {
            if self.closing.is_none() {
                check(host!(Ibarrier(self.comm, &mut request)));
            }
            check(host!(Test(&mut request, &mut flag, Statuses::ignore())));
        }
        self.closing = Some(request);
        flag != 0
    }

    fn complete(&mut self, completed: &mut Vec<(Transfer, u32)>) {
        self.match_arrivals();
        if self.vacant.len() + self.unmatched.len() == self.indices.len() {
            return;
        }
        let (mut done, statuses): (c_int, _) = (0, Statuses(self.statuses.as_mut_ptr().cast()));
        // SAFETY: requests that only we hold, with room for an index and a status each.
        unsafe {
            check(host!(Testsome(
                self.indices.len(),
                self.requests.handles(),
                &mut done,
                self.indices.as_mut_ptr(),
                statuses
            )));
            for (position, &index) in self.indices.iter().enumerate().take(done.max(0) as usize) {
                self.balance -= i64::from(self.is_receive[index as usize]);
                self.vacant.push(index as usize);
                completed.push((Transfer(index as usize), statuses.at(position).source() as u32));
            }
        }
    }
}

impl Drop for HostNetwork {
    /// MPI may not end with messages under way, and credits may be. So all ranks receive until none is.
    fn drop(&mut self) {
        let predefined = |spelling| abi().handle(spelling).unwrap_or_default();
        let (int64, sum) = (predefined(PredefinedType::Int64.spelling()), predefined(PredefinedOp::Sum.spelling()));
        let (mut discarded, mut under_way) = (Vec::new(), 1i64);
        self.vacant.extend(self.unmatched.drain(..).map(|room| room.index));
        // SAFETY: all ranks are here, as `new` was promised, and each packet is kept until its request has completed.
        unsafe {
            while under_way != 0 {
                let (mut found, mut bytes, mut status): (c_int, c_int, _) = (0, 0, Status::default());
                check(host!(Iprobe(abi().any_source, TAG, self.comm, &mut found, status.pointer())));
                if found != 0 {
                    check(host!(Get_count(status.pointer(), abi().byte, &mut bytes)));
                    let (room, comm) =
                        (discarded.push_mut(Vec::<u8>::with_capacity(bytes as usize)).as_mut_ptr(), self.comm);
                    let sender = status.pointer().source();
                    self.begin(true, |request| host!(Irecv(room, bytes, abi().byte, sender, TAG, comm, request)));
                    continue;
                }
                self.complete(&mut Vec::new());
                check(host!(Allreduce(&mut self.balance, &mut under_way, 1, int64, sum, self.comm)));
            }
            for index in (0..self.indices.len()).filter(|index| !self.vacant.contains(index)) {
                let request = self.requests.handles().at(index);
                if self.is_receive[index] {
                    check(host!(Cancel(request)));
                }
                check(host!(Wait(request, Statuses::ignore())));
            }
            host!(Comm_free(&mut self.comm));
        }
    }
}
