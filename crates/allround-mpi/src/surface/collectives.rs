//! The parameters of the 22 collectives, their exports, and which arguments matter on which rank.

use std::ffi::c_int;

use allround::engine::Form;
use allround_plan::Collective;

use crate::host::abi::{Address, Count, Counts, Handle, Handles, abi};
use crate::object::comm::Communicator;
use crate::routing::collective::description::{Arrangement, Description, Side};
use crate::routing::collective::{Arguments, blocking, requested};

/// Declares a list of parameters, and exports every form of each collective that has it.
macro_rules! collectives {
    ($($arguments:ident $fields:tt $suffixes:tt: $($collective:ident $upper:literal $lower:literal),+;)*) => {$(
        arguments! { struct $arguments $fields }
        $(collectives!(@forms $arguments $fields $suffixes $collective $upper $lower);)+
    )*};
    (@forms $arguments:ident { $($field:ident: $type:ty),* $(,)? } [$($suffix:literal),*]
     $collective:ident $upper:literal $lower:literal) => {
        const _: () = {
            const COLLECTIVE: usize = Collective::$collective as usize;

            arguments! {
                struct Nonblocking { $($field: $type,)* request: Handles }
                struct Persistent { $($field: $type,)* info: Handle, request: Handles }
            }

            #[inline(always)]
            unsafe fn start(call: $crate::export::Invocation, all: Nonblocking) -> c_int {
                // SAFETY: the program's own call.
                let forward = &|args| unsafe { call.forward((args, all.request)) };
                // SAFETY: the program's own arguments.
                unsafe { requested::<_, COLLECTIVE>(call, Form::Nonblocking, $arguments { $($field: all.$field),* }, all.request, forward) }
            }

            unsafe fn init(call: $crate::export::Invocation, all: Persistent) -> c_int {
                // SAFETY: the program's own call.
                let forward = &|args| unsafe { call.forward((args, all.info, all.request)) };
                // SAFETY: the program's own arguments.
                unsafe { requested::<_, COLLECTIVE>(call, Form::Persistent, $arguments { $($field: all.$field),* }, all.request, forward) }
            }

            $(
                surface!(@row concat!("MPI_", $upper, $suffix), false, $arguments => blocking::<_, COLLECTIVE>);
                surface!(@row concat!("MPI_I", $lower, $suffix), false, Nonblocking => start);
                surface!(@row concat!("MPI_", $upper, "_init", $suffix), false, Persistent => init);
            )*
            surface!(@row concat!("MPIX_", $upper, "_init"), false, Persistent => init);
        };
    };
}

collectives! {
    Barrier { comm: Handle } [""]: Barrier "Barrier" "barrier";

    Bcast { buffer: Address, count: Count, datatype: Handle, root: c_int, comm: Handle } ["", "_c"]:
        Bcast "Bcast" "bcast";

    Reduce {
        send: Address, receive: Address, count: Count, datatype: Handle, op: Handle, root: c_int, comm: Handle,
    } ["", "_c"]: Reduce "Reduce" "reduce";

    Allreduce { send: Address, receive: Address, count: Count, datatype: Handle, op: Handle, comm: Handle } ["", "_c"]:
        Allreduce "Allreduce" "allreduce", Scan "Scan" "scan", Exscan "Exscan" "exscan",
        ReduceScatterBlock "Reduce_scatter_block" "reduce_scatter_block";

    ReduceScatter {
        send: Address, receive: Address, counts: Counts, datatype: Handle, op: Handle, comm: Handle,
    } ["", "_c"]: ReduceScatter "Reduce_scatter" "reduce_scatter";

    Gather {
        send: Address, send_count: Count, send_type: Handle,
        receive: Address, receive_count: Count, receive_type: Handle, root: c_int, comm: Handle,
    } ["", "_c"]: Gather "Gather" "gather", Scatter "Scatter" "scatter";

    Gatherv {
        send: Address, send_count: Count, send_type: Handle,
        receive: Address, counts: Counts, displacements: Counts, receive_type: Handle, root: c_int, comm: Handle,
    } ["", "_c"]: Gatherv "Gatherv" "gatherv";

    Scatterv {
        send: Address, counts: Counts, displacements: Counts, send_type: Handle,
        receive: Address, receive_count: Count, receive_type: Handle, root: c_int, comm: Handle,
    } ["", "_c"]: Scatterv "Scatterv" "scatterv";

    Allgather {
        send: Address, send_count: Count, send_type: Handle,
        receive: Address, receive_count: Count, receive_type: Handle, comm: Handle,
    } ["", "_c"]:
        Allgather "Allgather" "allgather", NeighborAllgather "Neighbor_allgather" "neighbor_allgather",
        Alltoall "Alltoall" "alltoall", NeighborAlltoall "Neighbor_alltoall" "neighbor_alltoall";

    Allgatherv {
        send: Address, send_count: Count, send_type: Handle,
        receive: Address, counts: Counts, displacements: Counts, receive_type: Handle, comm: Handle,
    } ["", "_c"]: Allgatherv "Allgatherv" "allgatherv", NeighborAllgatherv "Neighbor_allgatherv" "neighbor_allgatherv";

    Alltoallv {
        send: Address, send_counts: Counts, send_displacements: Counts, send_type: Handle,
        receive: Address, counts: Counts, displacements: Counts, receive_type: Handle, comm: Handle,
    } ["", "_c"]: Alltoallv "Alltoallv" "alltoallv", NeighborAlltoallv "Neighbor_alltoallv" "neighbor_alltoallv";

    Alltoallw {
        send: Address, send_counts: Counts, send_displacements: Counts, send_types: Handles,
        receive: Address, counts: Counts, displacements: Counts, receive_types: Handles, comm: Handle,
    } ["", "_c"]: Alltoallw "Alltoallw" "alltoallw";

    NeighborAlltoallw {
        send: Address, send_counts: Counts, send_displacements: *const isize, send_types: Handles,
        receive: Address, counts: Counts, displacements: *const isize, receive_types: Handles, comm: Handle,
    } ["", "_c"]: NeighborAlltoallw "Neighbor_alltoallw" "neighbor_alltoallw";
}

/// A call in which this rank has no part but to be there.
#[inline(always)]
fn bare<'a>(collective: Collective) -> Description<'a> {
    Description { collective, root: 0, op: Handle::default(), send: None, receive: None }
}

#[inline(always)]
fn uniform<'a>(base: Address, count: Count, datatype: Handle, blocks: usize) -> Side<'a> {
    Side { base, blocks, arrangement: Arrangement::Uniform { count: count.0, datatype }, edges: None }
}

#[inline(always)]
fn varying<'a>(base: Address, counts: Counts, displacements: Counts, datatype: Handle, blocks: usize) -> Side<'a> {
    Side { base, blocks, arrangement: Arrangement::Varying { counts, displacements, datatype }, edges: None }
}

fn mixed<'a>(base: Address, counts: Counts, displacements: Counts, datatypes: Handles, blocks: usize) -> Side<'a> {
    Side { base, blocks, arrangement: Arrangement::Mixed { counts, displacements, datatypes }, edges: None }
}

#[inline(always)]
fn peers(comm: &Communicator) -> usize {
    comm.shape.peers().len()
}

/// Whether this rank is the root, and whether it is one of those that the root deals with. `None` for a bad root.
#[inline(always)]
fn roles(root: c_int, comm: &Communicator) -> Option<(bool, bool)> {
    match ((root as usize) < peers(comm), comm.shape.is_inter()) {
        (true, inter) => Some((!inter && root as u32 == comm.shape.rank, true)),
        (false, true) if root == abi().root => Some((true, false)),
        (false, true) if root == abi().proc_null => Some((false, false)),
        (false, _) => None,
    }
}

/// Each rank's `part`, and the root's `whole`.
#[inline(always)]
fn rooted<'a>(
    collective: Collective,
    root: c_int,
    comm: &Communicator,
    part: Side<'a>,
    whole: Side<'a>,
) -> Option<Description<'a>> {
    let (is_root, is_member) = roles(root, comm)?;
    let (part, whole) = (is_member.then_some(part), is_root.then_some(whole));
    let outward = matches!(collective, Collective::Scatter | Collective::Scatterv);
    let (send, receive) = if outward { (whole, part) } else { (part, whole) };
    Some(Description { root, send, receive, ..bare(collective) })
}

/// Both sides are given as they would be among all peers. `None` if the call needs a topology that is not there.
#[inline(always)]
unsafe fn exchange<'a>(
    collective: Collective,
    comm: &'a Communicator,
    mut send: Side<'a>,
    mut receive: Side<'a>,
) -> Option<Description<'a>> {
    let mut sends = true;
    if collective.is_neighborhood() {
        // SAFETY: the program passed the communicator.
        let neighbors = unsafe { comm.neighbors() }?;
        (receive.blocks, receive.edges) = (neighbors.sources.len(), Some(&neighbors.sources[..]));
        if matches!(collective, Collective::NeighborAllgather | Collective::NeighborAllgatherv) {
            sends = neighbors.destinations.iter().any(Option::is_some);
        } else {
            (send.blocks, send.edges) = (neighbors.destinations.len(), Some(&neighbors.destinations[..]));
        }
    }
    Some(Description { send: sends.then_some(send), receive: Some(receive), ..bare(collective) })
}

/// Implements [`Arguments`]: any op, each side's arrays, the fields of its `words`, and the body of `describe`.
macro_rules! decoders {
    ($($arguments:ident $({ $op:ident })? [$($send:ident)*] [$($receive:ident)*]
       ($from:ident $to:ident; $($root:ident)?; $($word:ident)*)
       |$args:tt, $collective:ident, $comm:tt| $body:expr;)*) => {$(
        impl Arguments for $arguments {
            const HAS_ARRAYS: bool = !stringify!($($send)* $($receive)*).is_empty();

            #[inline(always)]
            fn comm(&self) -> Handle {
                self.comm
            }

            #[inline(always)]
            #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe)]
            unsafe fn describe<'a>(&self, $collective: Collective, $comm: &'a Communicator) -> Option<Description<'a>> {
                let $args = *self;
                // SAFETY: the arguments are those of the current call, and only significant ones are read.
                unsafe { $body }
            }

            #[inline(always)]
            #[allow(clippy::identity_op, clippy::unnecessary_cast)]
            fn words(&self) -> ([Address; 2], c_int, [usize; 4]) {
                let (given, mut words) = ([$(self.$word.0 as usize),*], [0; 4]);
                words[..given.len()].copy_from_slice(&given);
                ([self.$from, self.$to], 0 $(| self.$root)?, words)
            }

            $(fn set_op(&mut self, op: Handle) {
                self.$op = op;
            })?

            fn arrays(&mut self) -> [Vec<&mut Counts>; 2] {
                [vec![$(&mut self.$send),*], vec![$(&mut self.$receive),*]]
            }
        }
    )*};
}

impl Arguments for Barrier {
    const HAS_ARRAYS: bool = false;

    #[inline(always)]
    fn comm(&self) -> Handle {
        self.comm
    }

    #[inline(always)]
    unsafe fn describe<'a>(&self, collective: Collective, _: &'a Communicator) -> Option<Description<'a>> {
        Some(bare(collective))
    }

    #[inline(always)]
    fn words(&self) -> ([Address; 2], c_int, [usize; 4]) {
        ([std::ptr::null_mut(); 2], 0, [0; 4])
    }

    fn arrays(&mut self) -> [Vec<&mut Counts>; 2] {
        Default::default()
    }
}

decoders! {
    Bcast [] [] (buffer buffer; root; count datatype) |args, collective, comm| {
        let (is_root, is_member) = roles(args.root, comm)?;
        let data = uniform(args.buffer, args.count, args.datatype, 1);
        let (send, receive) = (is_root.then_some(data), (is_member && !is_root).then_some(data));
        Some(Description { root: args.root, send, receive, ..bare(collective) })
    };

    Reduce { op } [] [] (send receive; root; count datatype op) |args, collective, comm| {
        let [part, whole] = [args.send, args.receive].map(|base| uniform(base, args.count, args.datatype, 1));
        Some(Description { op: args.op, ..rooted(collective, args.root, comm, part, whole)? })
    };

    Allreduce { op } [] [] (send receive; ; count datatype op) |args, collective, comm| {
        let blocks = if collective == Collective::ReduceScatterBlock { comm.shape.size() } else { 1 };
        let send = Some(uniform(args.send, args.count, args.datatype, blocks));
        let has_result = collective != Collective::Exscan || comm.shape.rank != 0;
        let receives = has_result || args.send as usize == abi().in_place;
        let receive = receives.then_some(uniform(args.receive, args.count, args.datatype, 1));
        Some(Description { op: args.op, send, receive, ..bare(collective) })
    };

    ReduceScatter { op } [counts] [] (send receive; ; datatype op) |args, collective, comm| {
        let (counts, datatype) = ((!args.counts.is_null()).then_some(args.counts)?, args.datatype);
        let arrangement = Arrangement::Adjacent { counts, datatype };
        let send = Some(Side { base: args.send, blocks: comm.shape.size(), arrangement, edges: None });
        let receive = Some(uniform(args.receive, Count(counts.get(comm.shape.rank as usize)), datatype, 1));
        Some(Description { op: args.op, send, receive, ..bare(collective) })
    };

    Gather [] [] (send receive; root; send_count send_type receive_type receive_count) |args, collective, comm| {
        let send = uniform(args.send, args.send_count, args.send_type, 1);
        let receive = uniform(args.receive, args.receive_count, args.receive_type, 1);
        let (part, whole) = if collective == Collective::Gather { (send, receive) } else { (receive, send) };
        rooted(collective, args.root, comm, part, Side { blocks: peers(comm), ..whole })
    };

    Gatherv [] [counts displacements] (send receive; root; send_type receive_type) |args, collective, comm| {
        let whole = varying(args.receive, args.counts, args.displacements, args.receive_type, peers(comm));
        rooted(collective, args.root, comm, uniform(args.send, args.send_count, args.send_type, 1), whole)
    };

    Scatterv [counts displacements] [] (send receive; root; send_type receive_type) |args, collective, comm| {
        let whole = varying(args.send, args.counts, args.displacements, args.send_type, peers(comm));
        rooted(collective, args.root, comm, uniform(args.receive, args.receive_count, args.receive_type, 1), whole)
    };

    Allgather [] [] (send receive; ; send_count send_type receive_type receive_count) |args, collective, comm| {
        let gathers = matches!(collective, Collective::Allgather | Collective::NeighborAllgather);
        let send = uniform(args.send, args.send_count, args.send_type, if gathers { 1 } else { peers(comm) });
        exchange(collective, comm, send, uniform(args.receive, args.receive_count, args.receive_type, peers(comm)))
    };

    Allgatherv [] [counts displacements] (send receive; ; send_type receive_type) |args, collective, comm| {
        let receive = varying(args.receive, args.counts, args.displacements, args.receive_type, peers(comm));
        exchange(collective, comm, uniform(args.send, args.send_count, args.send_type, 1), receive)
    };

    Alltoallv [send_counts send_displacements] [counts displacements] (send receive; ; send_type receive_type) |args, collective, comm| {
        let send = varying(args.send, args.send_counts, args.send_displacements, args.send_type, peers(comm));
        let receive = varying(args.receive, args.counts, args.displacements, args.receive_type, peers(comm));
        exchange(collective, comm, send, receive)
    };

    Alltoallw [send_counts send_displacements] [counts displacements] (send receive; ;) |args, collective, comm| {
        let send = mixed(args.send, args.send_counts, args.send_displacements, args.send_types, peers(comm));
        let receive = mixed(args.receive, args.counts, args.displacements, args.receive_types, peers(comm));
        exchange(collective, comm, send, receive)
    };

    NeighborAlltoallw [send_counts] [counts] (send receive; ;) |args, collective, comm| {
        let send = mixed(args.send, args.send_counts, Counts::wide(args.send_displacements), args.send_types, 0);
        let receive = mixed(args.receive, args.counts, Counts::wide(args.displacements), args.receive_types, 0);
        exchange(collective, comm, send, receive)
    };
}
