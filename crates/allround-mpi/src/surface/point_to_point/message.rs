//! One half of a point-to-point call, and its record.

use std::ffi::c_int;

use allround_record::{Function, Recorder, Site};

use crate::host::abi::{Address, Count, Handle};
use crate::object::comm::COMMUNICATORS;
use crate::object::envelope::prepare_message;
use crate::recording::ready::{Flow, Key, Record, Room};

/// The arguments that say what to send or receive.
#[derive(Clone, Copy)]
pub struct Message {
    pub buffer: Address,
    pub count: Count,
    pub datatype: Handle,
    pub peer: c_int,
    pub tag: c_int,
    pub comm: Handle,
}

impl Message {
    /// Its record, as a send or as a receive.
    ///
    /// # Safety
    /// These are the program's arguments.
    #[inline(always)]
    pub unsafe fn record<'r>(
        self,
        (recorder, room): (&'static Recorder, &'r mut Room),
        (function, site): (Function, Site),
        flow: Flow,
    ) -> Option<Record<'r>> {
        let Self { count, datatype, peer: rank, tag, comm, .. } = self;
        let scope = (comm, COMMUNICATORS.changes());
        let key = Key { function, site, scope, rank, tag, is_folded: false, count, datatype, flow };
        // SAFETY: the program passed the communicator and the datatype.
        key.record(|key| unsafe { prepare_message(recorder, key, room) })
    }
}
