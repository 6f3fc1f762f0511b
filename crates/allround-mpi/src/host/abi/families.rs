//! What sets each ABI apart.

use super::{Abi, Family, Handle, Numbers, Spelling};
use crate::host;

/// A handle is the address of an object in the library.
pub struct OpenMpi;

impl Abi for OpenMpi {
    const FAMILY: Family = Family::OpenMpi;
    const NUMBERS: Numbers = Numbers {
        handle_size: 8,
        status_size: 24,
        source_offset: 0,
        tag_offset: 4,
        error_offset: 8,
        status_ignore: 0,
        in_place: 1,
        any_source: -1,
        any_tag: -1,
        proc_null: -2,
        root: -4,
        thread_multiple: 3,
        cart: 1,
        graph: 2,
        dist_graph: 3,
        combiner_named: 0,
        err_buffer: 1,
        err_count: 2,
        err_type: 3,
        err_comm: 5,
        err_topology: 11,
        err_request: 7,
        err_root: 8,
        err_op: 10,
        err_arg: 13,
        err_truncate: 15,
        err_no_mem: 39,
        err_other: 16,
        err_pending: 19,
        err_in_status: 18,
        err_unsupported_operation: 52,
    };

    fn handle(spelling: &Spelling) -> Option<Handle> {
        spelling.open_mpi.and_then(host::data).map(|object| Handle(object as usize))
    }
}

/// A handle is a 32-bit integer.
pub struct Mpich;

impl Abi for Mpich {
    const FAMILY: Family = Family::Mpich;
    const NUMBERS: Numbers = Numbers {
        handle_size: 4,
        status_size: 20,
        source_offset: 8,
        tag_offset: 12,
        error_offset: 16,
        status_ignore: 1,
        in_place: usize::MAX,
        any_source: -2,
        any_tag: -1,
        proc_null: -1,
        root: -3,
        thread_multiple: 3,
        cart: 2,
        graph: 1,
        dist_graph: 3,
        combiner_named: 1,
        err_buffer: 1,
        err_count: 2,
        err_type: 3,
        err_comm: 5,
        err_topology: 10,
        err_request: 19,
        err_root: 7,
        err_op: 9,
        err_arg: 12,
        err_truncate: 14,
        err_no_mem: 34,
        err_other: 15,
        err_pending: 18,
        err_in_status: 17,
        err_unsupported_operation: 44,
    };

    fn handle(spelling: &Spelling) -> Option<Handle> {
        spelling.mpich.map(|value| Handle(value as usize))
    }
}

/// A handle is as wide as a pointer, and a predefined one is a small number.
pub struct Standard;

impl Abi for Standard {
    const FAMILY: Family = Family::Standard;
    const NUMBERS: Numbers = Numbers {
        handle_size: 8,
        status_size: 32,
        source_offset: 0,
        tag_offset: 4,
        error_offset: 8,
        status_ignore: 0,
        in_place: 1,
        any_source: -1,
        any_tag: -2,
        proc_null: -3,
        root: -4,
        thread_multiple: 4096,
        cart: 211,
        graph: 212,
        dist_graph: 213,
        combiner_named: 101,
        err_buffer: 1,
        err_count: 2,
        err_type: 3,
        err_comm: 5,
        err_topology: 11,
        err_request: 7,
        err_root: 8,
        err_op: 10,
        err_arg: 13,
        err_truncate: 15,
        err_no_mem: 39,
        err_other: 16,
        err_pending: 18,
        err_in_status: 19,
        err_unsupported_operation: 55,
    };

    fn handle(spelling: &Spelling) -> Option<Handle> {
        spelling.standard.map(|value| Handle(value as usize))
    }
}
