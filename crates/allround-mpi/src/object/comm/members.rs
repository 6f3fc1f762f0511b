//! Who is in a communicator. Equal lists are shared.

mod open_mpi_group;

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use allround::engine::{Leniency, remote_member};
use allround_plan::Collective;
use allround_plan::Placement;

use super::identity::combine;
use crate::host::abi::{Family, Handle, SUCCESS, abi};
use crate::process::Anchor;
use crate::process::bootstrap::Service;
use allround_guest::lock;

/// Stands for a process of another job.
pub const STRANGER: u32 = u32::MAX;

pub struct Members {
    /// The world rank of each, or [`STRANGER`].
    pub world_ranks: Box<[u32]>,
    pub digest: u64,
    places: OnceLock<Result<Places, &'static str>>,
}

/// The members as the engine knows them.
pub struct Places {
    pub members: Arc<[u32]>,
    pub placement: Option<Arc<Placement>>,
}

impl Places {
    fn of(world_ranks: &[u32], service: &Service) -> Result<Self, &'static str> {
        let node = service.engine.node();
        let index = |rank: &u32| node.ranks().binary_search(rank).ok().map(|index| index as u32);
        if let Some(members) = world_ranks.iter().map(index).collect::<Option<Arc<[u32]>>>() {
            return Ok(Self { placement: node.placement(&members), members });
        } else if world_ranks.contains(&STRANGER) {
            return Err("members in another job");
        }
        let world = service.world.clone()?;
        let is_world = world_ranks.iter().copied().eq(0..world.ranks());
        let placement = match is_world {
            true => world,
            false => Arc::new(Placement::new(world_ranks.iter().map(|&rank| world.place(rank)))),
        };
        let members = world_ranks.iter().map(|rank| index(rank).unwrap_or(remote_member(*rank))).collect();
        Ok(Self { members, placement: Some(placement) })
    }

    pub fn spans_nodes(&self) -> bool {
        self.placement.as_ref().is_some_and(|placement| placement.nodes() > 1)
    }
}

static LISTS: Mutex<BTreeMap<u64, Weak<Members>>> = Mutex::new(BTreeMap::new());

impl Members {
    pub fn of(world_ranks: Box<[u32]>) -> Arc<Self> {
        let digest = world_ranks.iter().fold(0, |digest, &rank| combine(digest, rank.into()));
        let known = lock(&LISTS).get(&digest).and_then(Weak::upgrade);
        known.filter(|known| known.world_ranks == world_ranks).unwrap_or_else(|| {
            let members = Arc::new(Self { world_ranks, digest, places: OnceLock::new() });
            lock(&LISTS).insert(digest, Arc::downgrade(&members));
            members.linger();
            members
        })
    }

    /// Keeps it until a few others have been made, since programs free a communicator and make its like again.
    fn linger(self: &Arc<Self>) {
        const MOST_LINGERING: usize = 8;
        static LINGERING: Mutex<VecDeque<Arc<Members>>> = Mutex::new(VecDeque::new());
        let mut lingering = lock(&LINGERING);
        lingering.truncate(MOST_LINGERING - 1);
        lingering.push_front(self.clone());
    }

    /// The local or the remote group of a communicator.
    ///
    /// # Safety
    /// `comm` is valid, and an intercommunicator if `remote`.
    pub unsafe fn ask(comm: Handle, remote: bool, anchor: &Anchor) -> Option<Arc<Self>> {
        let (world, mut group, mut size) = (anchor.world()?, Handle::default(), 0 as c_int);
        // SAFETY: the communicator is valid, and the group lives until it is freed here.
        unsafe {
            let code =
                if remote { host!(Comm_remote_group(comm, &mut group)) } else { host!(Comm_group(comm, &mut group)) };
            if code != SUCCESS {
                return None;
            }
            // MPICH 5 gives a grid that leaves out the last ranks the whole group of its parent.
            if remote {
                host!(Comm_remote_size(comm, &mut size))
            } else {
                host!(Comm_size(comm, &mut size))
            };
            let world_ranks = read_in_place(group, world).unwrap_or_else(|| translate(group, size, world));
            host!(Group_free(&mut group));
            Some(Self::of(world_ranks))
        }
    }

    /// Where each one sits, or why the engine does not reach them all.
    pub fn places(&self, service: &Service) -> Result<&Places, &'static str> {
        self.places.get_or_init(|| Places::of(&self.world_ranks, service)).as_ref().map_err(|reason| *reason)
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.world_ranks.len()
    }
}

/// The world ranks of a group's first `size` members. MPICH finds each in constant time.
///
/// # Safety
/// Both groups are valid.
unsafe fn translate(group: Handle, size: c_int, world: Handle) -> Box<[u32]> {
    let ranks: Vec<c_int> = (0..size).collect();
    let mut translated = vec![-1 as c_int; ranks.len()];
    // SAFETY: the groups are valid, and arrays of that size.
    unsafe { host!(Group_translate_ranks(group, size, ranks.as_ptr(), world, translated.as_mut_ptr())) };
    translated.into_iter().map(|rank| rank.try_into().unwrap_or(STRANGER)).collect()
}

/// The same for all members, in linear time under Open MPI.
///
/// # Safety
/// Both groups are valid.
unsafe fn read_in_place(group: Handle, world: Handle) -> Option<Box<[u32]>> {
    static OWN_JOB: OnceLock<Option<u32>> = OnceLock::new();
    if abi().family != Family::OpenMpi {
        return None;
    }
    let names = |group: Handle| {
        let mut size: c_int = 0;
        let mut own_rank: c_int = 0;
        // SAFETY: the groups are valid, and under Open MPI a handle is the object's address.
        unsafe {
            host!(Group_size(group, &mut size));
            host!(Group_rank(group, &mut own_rank));
            (*std::ptr::with_exposed_provenance::<open_mpi_group::Group>(group.0)).names(size, own_rank)
        }
    };
    let job = (*OWN_JOB.get_or_init(|| open_mpi_group::job_of_world(names(world)?)))?;
    Some(names(group)?.map(|name| if name.job == job { name.rank } else { STRANGER }).collect())
}

impl Drop for Members {
    fn drop(&mut self) {
        let mut lists = lock(&LISTS);
        if lists.get(&self.digest).is_some_and(|list| list.strong_count() == 0) {
            lists.remove(&self.digest);
        }
    }
}

/// What the host lets programs get away with. Each case was found by trying it on every host.
pub fn leniency() -> Leniency {
    use Collective::*;
    const OPEN_MPI_4: &[Collective] = &[Gatherv, Scatterv, Alltoallw, NeighborAllgather, NeighborAlltoall];
    const OPEN_MPI: &[Collective] = &[Gatherv, Scatterv, Alltoallv, Alltoallw, NeighborAllgather, NeighborAlltoall];
    const MPICH: &[Collective] = &[Gatherv, Scatterv, Alltoallv, Alltoallw];
    let omits_empty_blocks = match crate::host::library().and_then(|library| library.version.strip_prefix("Open MPI v"))
    {
        Some(release) if release.starts_with(['2', '3', '4']) => OPEN_MPI_4,
        Some(_) => OPEN_MPI,
        None => MPICH,
    };
    Leniency { omits_empty_blocks, gathers_empty_blocks: abi().family == Family::OpenMpi }
}
