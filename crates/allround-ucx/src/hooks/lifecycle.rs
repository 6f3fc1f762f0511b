//! The calls that make and destroy workers and endpoints.

use std::ffi::c_uint;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::Ordering::SeqCst;

use allround_record::Launch;

use super::waits::{IS_UNWATCHED, aim_progress};
use super::{Call, active_messages};
use crate::abi::*;
use crate::host::{Functions, Host};
use crate::parties::Origin;
use crate::process::{self, process};
use crate::{lookout, requests};
use allround_guest::objects;

exports! {
    fn ucp_init_version(call, major: c_uint, minor: c_uint, params: Handle, config: Handle, context: Handle) -> Status {
        Host::forget_callers();
        (Host::among_several(call.caller).functions.ucp_init_version)(major, minor, params, config, context)
    }

    fn ucp_worker_create(call, context: Handle, params: Handle, created: *mut Handle) -> Status {
        let status = (call.host.functions.ucp_worker_create)(context, params, created);
        if status == OK {
            add_worker(call, *created);
        }
        status
    }

    fn ucp_worker_destroy(call, worker: Handle) {
        let destroy = call.host.functions.ucp_worker_destroy;
        let Some(process) = process().filter(|_| call.host.is_recorded) else { return destroy(worker) };
        // Afterwards another thread's new worker may have the same address.
        let (handles, _handlers) = (process.parties.remove_all_of(worker), active_messages::take_all_of(worker));
        let unmatched = requests::search(usize::MAX, |pending| handles.contains(&pending.labels().handle()));
        destroy(worker);
        unmatched.into_iter().for_each(|pending| pending.abandon(None));
        process.count_workers(-1);
    }

    fn ucp_ep_create(call, worker: Handle, params: *const EndpointParams, created: *mut Handle) -> Status {
        let functions = &call.host.functions;
        let Some(process) = process().filter(|_| call.host.is_recorded) else {
            return (functions.ucp_ep_create)(worker, params, created);
        };
        let has = |field| (*params).mask & field != 0;
        // The call uses the request up.
        let client =
            has(EndpointParams::CONNECTION_REQUEST).then(|| client_of(functions, (*params).connection_request));
        let status = (functions.ucp_ep_create)(worker, params, created);
        if status == OK {
            let connects = has(EndpointParams::FLAGS) && (*params).flags & EndpointParams::CLIENT_SERVER != 0;
            let origin = match client {
                _ if connects && has(EndpointParams::SOCKET) => socket_address((*params).socket).map(Origin::Server),
                Some(client) => client.map(Origin::Client),
                None if has(EndpointParams::ADDRESS) => worker_id(functions, (*params).address).map(Origin::Address),
                None => None,
            };
            process.parties.add(*created, worker, origin);
        }
        status
    }

    fn ucp_ep_close_nbx(call, ep: Handle, param: *const Param) -> Outcome {
        forget(ep);
        (call.host.functions.ucp_ep_close_nbx)(ep, param)
    }

    fn ucp_ep_close_nb(call, ep: Handle, mode: c_uint) -> Outcome {
        forget(ep);
        (call.host.functions.ucp_ep_close_nb)(ep, mode)
    }

    fn ucp_disconnect_nb(call, ep: Handle) -> Outcome {
        forget(ep);
        (call.host.functions.ucp_disconnect_nb)(ep)
    }

    fn ucp_ep_destroy(call, ep: Handle) {
        forget(ep);
        (call.host.functions.ucp_ep_destroy)(ep);
    }
}

fn forget(ep: Handle) {
    process().inspect(|process| process.parties.remove(ep));
}

unsafe fn add_worker(call: Call, worker: Handle) {
    let process = process::begin(call.host);
    if process.is_none() || serves_another_library(call.caller) {
        IS_UNWATCHED.store(true, SeqCst);
        aim_progress();
    }
    let Some(process) = process else { return };
    let (functions, mut address, mut length) = (&call.host.functions, 0, 0);
    // SAFETY: the worker has just been made, and nobody else has it yet.
    let id = unsafe {
        ((functions.ucp_worker_get_address)(worker, &mut address, &mut length) == OK).then(|| {
            let id = worker_id(functions, address);
            (functions.ucp_worker_release_address)(worker, address);
            id
        })
    };
    process.parties.add(worker, worker, Some(Origin::Worker(id.flatten().unwrap_or(worker as u64))));
    // Others' endpoints are traced to it even if it never makes a call.
    process.parties.label(process.recorder, worker);
    process.count_workers(1);
    if !IS_UNWATCHED.load(SeqCst) {
        lookout::start(process);
    }
}

fn serves_another_library(caller: usize) -> bool {
    let objects = objects::all();
    let maker = objects::position(&objects, caller).map(|position| &objects[position]);
    // An MPI may also get its workers through UCC or libfabric.
    let is_in_mpi_job = || objects.iter().any(|it| it.name_starts_with(&["libmpi"])) && Launch::detect().rank.is_some();
    maker.is_some_and(|maker| maker.name_starts_with(&["libmpi", "mca_", "libnccl", "librccl"])) || is_in_mpi_job()
}

unsafe fn worker_id(functions: &Functions, address: Handle) -> Option<u64> {
    let mut id = FirstAttribute::new(0);
    // SAFETY: UCX has accepted the address, and fills only the field that is asked for.
    let status = unsafe { (functions.ucp_worker_address_query)(address, &mut id) };
    (status == OK && id.value != 0).then_some(id.value)
}

unsafe fn client_of(functions: &Functions, request: Handle) -> Option<SocketAddr> {
    // SAFETY: the request is the program's, UCX fills only the field that is asked for, and that is plain data.
    unsafe {
        let mut client = FirstAttribute::new(std::mem::zeroed());
        ((functions.ucp_conn_request_query)(request, &mut client) == OK).then_some(())?;
        socket_address((&raw const client.value).cast())
    }
}

unsafe fn socket_address(socket: *const libc::sockaddr) -> Option<SocketAddr> {
    // SAFETY: an address is as long as its family demands.
    unsafe {
        match i32::from(socket.cast::<libc::sa_family_t>().read_unaligned()) {
            libc::AF_INET => {
                let socket = socket.cast::<libc::sockaddr_in>().read_unaligned();
                Some((Ipv4Addr::from(u32::from_be(socket.sin_addr.s_addr)), u16::from_be(socket.sin_port)).into())
            }
            libc::AF_INET6 => {
                let socket = socket.cast::<libc::sockaddr_in6>().read_unaligned();
                Some((socket.sin6_addr.s6_addr, u16::from_be(socket.sin6_port)).into())
            }
            _ => None,
        }
    }
}
