//! `host_between_nodes`: the engine within each node, and the host's own collective among the nodes' first ranks, for
//! networks that offload it.

use std::ffi::c_int;

use allround::engine::{Buffer, Call, Caller, Error, Outcome, Reducer};
use allround_plan::Collective::{self, Allreduce, Barrier, Bcast, Reduce, Scatterv};
use allround_plan::Rank;

use super::description::Description;
use crate::host::abi::{Handle, SUCCESS, abi};
use crate::object::comm::Levels;
use crate::object::comm::{Communicator, EngineGroup};
use crate::object::datatype;

/// The count, datatype and op with which the host can work on a packed copy of the call's data, if it can.
///
/// # Safety
/// `description` is that of the current call.
pub unsafe fn packed_arguments(description: &Description, call: &Call) -> Option<(c_int, Handle, Handle)> {
    let bytes = c_int::try_from(call.bytes).ok()?;
    // SAFETY: the description is that of the current call, so its arrays and handles are valid, and a reduction's send
    // side is significant even in place.
    unsafe {
        match call.reducer {
            Reducer::None => Some((bytes, abi().byte, abi().op_null)),
            Reducer::User(_) => None,
            Reducer::Kernel(_) => {
                let (count, handle) = description.send?.block(0)?;
                let datatype = datatype::lookup(handle)?;
                let is_packed = datatype.is_predefined() && datatype.extent() == datatype.size() as isize;
                is_packed.then_some((count as c_int, handle, description.op))
            }
        }
    }
}

/// # Safety
/// This is the current call, which is blocking, spans nodes and has [`packed_arguments`].
pub unsafe fn run(
    comm: &Communicator,
    served: &EngineGroup,
    description: &Description,
    call: &Call,
    caller: &mut impl Caller,
) -> Result<Outcome, Error> {
    let placement = served.group.placement().expect("the call spans nodes");
    let (own_node, root_node) = (placement.node_of(comm.shape.rank), placement.node_of(call.root));
    let root_position = placement.ranks_of(root_node).partition_point(|&rank| rank < call.root);
    // SAFETY: all members are in this blocking call. Each step uses the call's own buffers, or a copy of their size.
    unsafe {
        let Levels { near, leaders } = served.levels.get_or_init(|| Levels::new(comm, served, placement));
        // The address of an empty vector is Open MPI's `MPI_IN_PLACE`.
        let mut memory = crate::room_for(leaders.map_or(0, |_| call.bytes.max(1)))
            .map_err(|error| Error::OutOfMemory(call.collective, error))?;
        let packed = memory.as_mut_ptr();
        let copy = leaders.map(|_| Buffer::dense(packed, call.bytes));
        let mut within_node = |collective: Collective, root: usize, input, output| {
            let reducer = if collective == Reduce { call.reducer.clone() } else { Reducer::None };
            let bytes = if collective == Scatterv { 0 } else { call.bytes };
            let step = Call { collective, root: root as Rank, in_place: false, bytes, input, output, reducer };
            served.service.engine.run(near, step, caller)
        };

        match call.collective {
            Barrier => _ = within_node(Barrier, 0, Buffer::NONE, Buffer::NONE)?,
            Bcast if own_node == root_node => {
                within_node(Bcast, root_position, Buffer::NONE, call.output.clone())?;
                call.output.read(0, packed, leaders.map_or(0, |_| call.bytes));
            }
            Bcast => {}
            _ => {
                let input = if call.in_place { &call.output } else { &call.input };
                within_node(Reduce, 0, input.clone(), copy.clone().unwrap_or(Buffer::NONE))?;
            }
        }

        if let Some(leaders) = *leaders {
            let (count, datatype, op) = packed_arguments(description, call).expect("the call has them");
            let (in_place, root) = (abi().in_place, root_node as c_int);
            let code = match call.collective {
                Barrier => host!(Barrier(leaders)),
                Bcast => host!(Bcast(packed, count, datatype, root, leaders)),
                Allreduce => host!(Allreduce(in_place, packed, count, datatype, op, leaders)),
                _ if own_node == root_node => host!(Reduce(in_place, packed, count, datatype, op, root, leaders)),
                _ => host!(Reduce(packed, 0usize, count, datatype, op, root, leaders)),
            };
            if code != SUCCESS {
                return Err(Error::Failed(format!("the MPI library's {} between nodes failed", call.collective)));
            }
        }

        match call.collective {
            Barrier => within_node(Barrier, 0, Buffer::NONE, Buffer::NONE),
            Bcast if own_node == root_node => Ok(Outcome::default()),
            Reduce if own_node != root_node => Ok(Outcome::default()),
            Reduce => {
                let for_root = |buffer: &Buffer, position| {
                    if position == root_position { buffer.clone() } else { Buffer::dense(packed, 0) }
                };
                let shares = |copy| Buffer::blocks((0..near.members().len()).map(|position| for_root(&copy, position)));
                within_node(
                    Scatterv,
                    0,
                    copy.map_or(Buffer::NONE, shares),
                    for_root(&call.output, near.rank() as usize),
                )
            }
            _ => {
                call.output.write(0, packed, leaders.map_or(0, |_| call.bytes));
                within_node(Bcast, 0, Buffer::NONE, call.output.clone())
            }
        }
    }
}
