//! Who is in a communicator. Equal lists are shared.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use allround_shm::Node;

use super::identity::combine;
use crate::abi::{Handle, SUCCESS};
use crate::lock;
use crate::process::Anchor;

/// Stands for a process of another job.
pub const STRANGER: u32 = u32::MAX;

pub struct Members {
    /// The world rank of each, or [`STRANGER`].
    pub world_ranks: Box<[u32]>,
    pub digest: u64,
    node_indices: OnceLock<Option<Arc<[u32]>>>,
}

static LISTS: Mutex<BTreeMap<u64, Weak<Members>>> = Mutex::new(BTreeMap::new());

impl Members {
    pub fn of(world_ranks: Box<[u32]>) -> Arc<Self> {
        let digest = world_ranks.iter().fold(0, |digest, &rank| combine(digest, rank.into()));
        let known = lock(&LISTS).get(&digest).and_then(Weak::upgrade);
        known.filter(|known| known.world_ranks == world_ranks).unwrap_or_else(|| {
            let members = Arc::new(Self { world_ranks, digest, node_indices: OnceLock::new() });
            lock(&LISTS).insert(digest, Arc::downgrade(&members));
            members
        })
    }

    /// The local or the remote group of a communicator.
    ///
    /// # Safety
    /// `comm` is valid, and an intercommunicator if `remote`.
    pub unsafe fn ask(comm: Handle, remote: bool, anchor: &Anchor) -> Option<Arc<Self>> {
        let (world, mut group, mut size) = (anchor.world()?, Handle::default(), 0 as c_int);
        // SAFETY: the caller's promise, and arrays as long as the group.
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
            let ranks: Vec<c_int> = (0..size).collect();
            let mut translated = vec![-1 as c_int; ranks.len()];
            host!(Group_translate_ranks(group, size, ranks.as_ptr(), world, translated.as_mut_ptr()));
            host!(Group_free(&mut group));
            Some(Self::of(translated.into_iter().map(|rank| rank.try_into().unwrap_or(STRANGER)).collect()))
        }
    }

    /// Each one's index in the node, if all of them are on it.
    pub fn on(&self, node: &Node) -> Option<&Arc<[u32]>> {
        let index = |rank| node.ranks().binary_search(rank).ok().map(|index| index as u32);
        self.node_indices.get_or_init(|| self.world_ranks.iter().map(index).collect()).as_ref()
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.world_ranks.len()
    }
}

impl Drop for Members {
    fn drop(&mut self) {
        let mut lists = lock(&LISTS);
        if lists.get(&self.digest).is_some_and(|list| list.strong_count() == 0) {
            lists.remove(&self.digest);
        }
    }
}
