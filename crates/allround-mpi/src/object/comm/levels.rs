//! A communicator's two levels, for a rule that leaves the part between nodes to the host.

use allround::engine::Group;
use allround_plan::{Placement, Rank};

use super::{Communicator, EngineGroup};
use crate::host::abi::{Handle, SUCCESS, UNDEFINED};

/// It gets them at its first such call.
pub struct Levels {
    /// Its ranks on this node.
    pub near: Group,
    /// The first rank of each node, in the order of the nodes. Only they have it.
    pub leaders: Option<Handle>,
}

impl Levels {
    /// # Safety
    /// All ranks of the communicator are in one blocking collective.
    pub unsafe fn new(comm: &Communicator, served: &EngineGroup, placement: &Placement) -> Self {
        let ranks = placement.ranks_of(placement.node_of(comm.shape.rank));
        let position = ranks.partition_point(|&rank| rank < comm.shape.rank) as Rank;
        let members: std::sync::Arc<[u32]> = ranks.iter().map(|&rank| served.group.members()[rank as usize]).collect();
        let within = served.service.engine.node().placement(&members);
        let mut leaders = Handle::default();
        // SAFETY: all members are in one blocking collective, so all make this call.
        let code =
            unsafe { host!(Comm_split(comm.handle, if position == 0 { 0 } else { UNDEFINED }, 0, &mut leaders)) };
        if code != SUCCESS {
            crate::fatal("the MPI library has no communicator left for a host_between_nodes rule");
        }
        let near = Group::new(!comm.id(), position, members).with_placement(within);
        Self { near, leaders: (position == 0).then_some(leaders) }
    }

    /// # Safety
    /// The program has freed the communicator.
    pub unsafe fn free(&self) {
        if let Some(mut leaders) = self.leaders {
            // SAFETY: the program has freed the communicator, so no call is using it.
            unsafe { host!(Comm_free(&mut leaders)) };
        }
    }
}
