//! `MPI_Request_get_status_all`, `_any` and `_some` for the host's own requests, whether or not it has them.
//!
//! Each function is `unsafe` in that its arguments must be what MPI demands.

use std::ffi::c_int;

use crate::host::abi::{Handles, SUCCESS, Status, Statuses, UNDEFINED, abi};
use crate::process::progress::set_empty;

enum Found {
    Inactive,
    Running,
    Finished(Status),
}

/// Only the empty status tells an inactive request from a finished one.
unsafe fn ask(requests: Handles, index: usize) -> Result<Found, c_int> {
    let (mut flag, mut status): (c_int, _) = (0, Status::default());
    // SAFETY: the requests are those that the program passed, and a status of our own.
    unsafe {
        match host!(Request_get_status(requests.get(index), &mut flag, status.pointer())) {
            SUCCESS if flag == 0 => Ok(Found::Running),
            SUCCESS if (status.pointer().source(), status.pointer().tag()) == (abi().any_source, abi().any_tag) => {
                Ok(Found::Inactive)
            }
            SUCCESS => Ok(Found::Finished(status)),
            code => Err(code),
        }
    }
}

pub unsafe fn all(count: usize, requests: Handles, flag: &mut c_int, statuses: Statuses) -> c_int {
    // SAFETY: the program passed the requests, and the places for the results.
    unsafe {
        if host!(has Request_get_status_all) {
            return host!(Request_get_status_all(count, requests, flag, statuses));
        }
        *flag = 0;
        for index in 0..count {
            match ask(requests, index) {
                Ok(Found::Inactive) => set_empty(statuses.at(index)),
                Ok(Found::Finished(status)) => statuses.at(index).assign(&status),
                Ok(Found::Running) => return SUCCESS,
                Err(code) => return code,
            }
        }
    }
    *flag = 1;
    SUCCESS
}

pub unsafe fn any(count: usize, requests: Handles, index: &mut c_int, flag: &mut c_int, status: Statuses) -> c_int {
    // SAFETY: the program passed the requests, and the places for the results.
    unsafe {
        if host!(has Request_get_status_any) {
            return host!(Request_get_status_any(count, requests, index, flag, status));
        }
        (*index, *flag) = (UNDEFINED, 1);
        for at in 0..count {
            match ask(requests, at) {
                Ok(Found::Inactive) => {}
                Ok(Found::Running) => *flag = 0,
                Ok(Found::Finished(found)) => {
                    (*index, *flag) = (at as c_int, 1);
                    status.assign(&found);
                    break;
                }
                Err(code) => return code,
            }
        }
    }
    SUCCESS
}

pub unsafe fn some(
    count: usize,
    requests: Handles,
    done: &mut c_int,
    indices: *mut c_int,
    statuses: Statuses,
) -> c_int {
    // SAFETY: the program passed the requests, and the places for the results.
    unsafe {
        if host!(has Request_get_status_some) {
            return host!(Request_get_status_some(count, requests, done, indices, statuses));
        }
        *done = UNDEFINED;
        for index in 0..count {
            match ask(requests, index) {
                Ok(Found::Inactive) => {}
                Ok(Found::Running) => *done = (*done).max(0),
                Ok(Found::Finished(status)) => {
                    let at = (*done).max(0);
                    indices.add(at as usize).write(index as c_int);
                    statuses.at(at as usize).assign(&status);
                    *done = at + 1;
                }
                Err(code) => return code,
            }
        }
    }
    SUCCESS
}
