//! One rank's significant arguments to one collective, in a form that all 22 share, and the bytes that they move.

use std::ffi::c_int;
use std::hash::{Hash, Hasher};

use allround_plan::{Collective, Rank};
use rustc_hash::FxHasher;

use crate::host::abi::{Address, Counts, Handle, Handles, abi};
use crate::object::comm::Communicator;
use crate::object::datatype;

/// Making one reads no array and asks about no datatype.
#[derive(Clone, Copy)]
pub struct Description<'a> {
    pub collective: Collective,
    /// 0 where the collective has none.
    pub root: c_int,
    pub op: Handle,
    /// `None` where MPI ignores these arguments on this rank.
    pub send: Option<Side<'a>>,
    pub receive: Option<Side<'a>>,
}

/// A buffer with its counts and types. Where `base` is `MPI_IN_PLACE`, the rest means something only in a reduction.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub base: Address,
    pub blocks: usize,
    pub arrangement: Arrangement,
    /// The neighbour of each block. One that is `MPI_PROC_NULL` takes its place in the buffer, but moves nothing.
    pub edges: Option<&'a [Option<Rank>]>,
}

#[derive(Clone, Copy)]
pub enum Arrangement {
    /// Equal blocks, one after the other.
    Uniform { count: i64, datatype: Handle },
    /// Unequal blocks, one after the other.
    Adjacent { counts: Counts, datatype: Handle },
    /// Displacements are in elements.
    Varying { counts: Counts, displacements: Counts, datatype: Handle },
    /// Displacements are in bytes.
    Mixed { counts: Counts, displacements: Counts, datatypes: Handles },
}

impl Side<'_> {
    #[inline(always)]
    pub fn is_in_place(&self) -> bool {
        self.base as usize == abi().in_place
    }

    /// Whether none of its arrays is null.
    #[inline]
    pub fn has_arrays(&self) -> bool {
        match self.arrangement {
            Arrangement::Uniform { .. } | Arrangement::Adjacent { .. } => true,
            Arrangement::Varying { counts, displacements, .. } => !counts.is_null() && !displacements.is_null(),
            Arrangement::Mixed { counts, displacements, datatypes } => {
                !counts.is_null() && !displacements.is_null() && !datatypes.is_null()
            }
        }
    }

    /// The count and type of a block. `None` if they are invalid.
    ///
    /// # Safety
    /// The side's arguments are significant, and `index` is one of its blocks.
    #[inline(always)]
    pub unsafe fn block(&self, index: usize) -> Option<(usize, Handle)> {
        if self.edges.is_some_and(|edges| edges[index].is_none()) {
            return Some((0, abi().byte));
        }
        // SAFETY: the side's arguments are significant: the program passed an array with an entry for each block.
        let (count, datatype) = unsafe {
            match self.arrangement {
                Arrangement::Uniform { count, datatype } => (count, datatype),
                // Beside a count of zero, the other arrays are not needed.
                Arrangement::Varying { counts, .. } | Arrangement::Mixed { counts, .. } if !self.has_arrays() => {
                    return (!counts.is_null() && counts.get(index) == 0).then_some((0, abi().byte));
                }
                Arrangement::Adjacent { counts, datatype } | Arrangement::Varying { counts, datatype, .. } => {
                    (counts.get(index), datatype)
                }
                Arrangement::Mixed { counts, datatypes, .. } => (counts.get(index), datatypes.get(index)),
            }
        };
        Some((count.try_into().ok()?, datatype))
    }

    /// The packed size of a block. The type of an empty one is not looked at, as MPICH lets it be anything.
    ///
    /// # Safety
    /// As for [`Self::block`].
    #[inline(always)]
    pub unsafe fn block_bytes(&self, index: usize) -> Option<usize> {
        // SAFETY: the side's arguments are significant.
        unsafe {
            match self.block(index)? {
                (0, _) => Some(0),
                (count, datatype) => count.checked_mul(datatype::size(datatype)?),
            }
        }
    }

    #[inline(always)]
    unsafe fn visit_arrays(&self, visit: &mut impl FnMut(&[u32])) -> Option<()> {
        // SAFETY: a significant array has an entry for each block.
        let words = |array: Counts| unsafe { array.words(self.blocks) };
        match self.arrangement {
            Arrangement::Adjacent { counts, .. } if !counts.is_null() => visit(words(counts)),
            _ if self.is_in_place() => {}
            Arrangement::Uniform { .. } => {}
            Arrangement::Varying { counts, displacements, .. } if self.has_arrays() => {
                visit(words(counts));
                visit(words(displacements));
            }
            _ => return None,
        }
        Some(())
    }

    /// The packed size of all blocks, and of the largest.
    #[inline(always)]
    unsafe fn bytes(&self) -> Option<(usize, usize)> {
        // SAFETY: the side's arguments are significant, as for `block`.
        unsafe {
            if let (Arrangement::Uniform { .. }, None) = (self.arrangement, self.edges) {
                let block = self.block_bytes(0)?;
                return Some((block.checked_mul(self.blocks)?, block));
            }
            (0..self.blocks).try_fold((0usize, 0), |(all, largest), index| {
                let block = self.block_bytes(index)?;
                Some((all.checked_add(block)?, largest.max(block)))
            })
        }
    }
}

/// What a call moves on one rank, by the rules of docs/counting.md.
#[derive(Clone, Copy, Default)]
pub struct Volume {
    pub sent: u64,
    pub received: u64,
    /// What decides the size class.
    pub size: u64,
}

impl Description<'_> {
    /// Whether `MPI_IN_PLACE` was passed. `None` if it was passed where it is not allowed.
    #[inline(always)]
    pub fn in_place(&self) -> Option<bool> {
        let (marked, other) = match self.collective {
            Collective::Scatter | Collective::Scatterv => (&self.receive, &self.send),
            _ => (&self.send, &self.receive),
        };
        match (marked.as_ref().is_some_and(Side::is_in_place), other) {
            (_, Some(other)) if other.is_in_place() => None,
            (true, Some(_)) if !self.collective.is_neighborhood() => Some(true),
            (true, _) => None,
            (false, _) => Some(false),
        }
    }

    /// Visits the arrays of counts and displacements that are significant. `None` if one of those arrays is null, or has types.
    ///
    /// # Safety
    /// This describes the current call.
    #[inline(always)]
    pub unsafe fn visit_arrays(&self, mut visit: impl FnMut(&[u32])) -> Option<()> {
        // SAFETY: both sides are significant.
        unsafe {
            if let Some(side) = &self.send {
                side.visit_arrays(&mut visit)?;
            }
            if let Some(side) = &self.receive {
                side.visit_arrays(&mut visit)?;
            }
        }
        Some(())
    }

    /// Whether those arrays, one after the other, are these words.
    ///
    /// # Safety
    /// This describes the current call.
    #[inline(always)]
    pub unsafe fn matches_arrays(&self, mut words: &[u32]) -> bool {
        /// Up to here a loop is quicker than a call of `memcmp`.
        const FEW: usize = 8;
        let mut are_same = true;
        // SAFETY: the same contract.
        let visited = unsafe {
            self.visit_arrays(
                #[inline(always)]
                |array| {
                    are_same &= match words.split_off(..array.len()) {
                        Some(known) if array.len() <= FEW => known.iter().zip(array).all(|(known, own)| known == own),
                        known => known == Some(array),
                    }
                },
            )
        };
        visited.is_some() && are_same && words.is_empty()
    }

    /// `None` as for [`Self::visit_arrays`].
    ///
    /// # Safety
    /// This describes the current call.
    #[inline(never)]
    pub unsafe fn hash_arrays(&self) -> Option<usize> {
        let mut hasher = FxHasher::default();
        // SAFETY: the same contract.
        unsafe { self.visit_arrays(|array| array.hash(&mut hasher)) }?;
        Some(hasher.finish() as usize)
    }

    /// Whether all blocks on all ranks have one size.
    #[inline(always)]
    pub fn is_regular(&self) -> bool {
        use Collective::*;
        self.collective.is_vector()
            || matches!(self.collective, Gather | Scatter | Allgather | Alltoall | ReduceScatterBlock)
    }

    /// `None` if the arguments are invalid.
    ///
    /// # Safety
    /// This describes the current call, on `comm`.
    #[inline(always)]
    pub unsafe fn volume(&self, comm: &Communicator) -> Option<Volume> {
        use Collective::*;
        let (rank, in_place) = (comm.shape.rank as usize, self.in_place()?);
        if in_place && comm.shape.is_inter() {
            return None;
        }
        // SAFETY: the description is that of the current call, so its arrays and handles are valid. The arguments that
        // `MPI_IN_PLACE` replaces are not read.
        let ((sent, sent_block), (received, received_block)) = unsafe {
            let bytes = |side: &Option<Side>| side.as_ref().map_or(Some((0, 0)), |side| side.bytes());
            let own = |side: &Option<Side>| side.as_ref()?.block_bytes(rank).map(|bytes| (bytes, bytes));
            match self.collective {
                Gather | Gatherv | Allgather | Allgatherv if in_place => (own(&self.receive)?, bytes(&self.receive)?),
                Scatter | Scatterv if in_place => (bytes(&self.send)?, own(&self.send)?),
                Alltoall | Alltoallv | Alltoallw if in_place => bytes(&self.receive).map(|both| (both, both))?,
                Exscan if rank == 0 => (bytes(&self.send)?, (0, 0)),
                _ => (bytes(&self.send)?, bytes(&self.receive)?),
            }
        };
        let by_block = self.is_regular() || matches!(self.collective, NeighborAllgather | NeighborAlltoall);
        let size = if by_block { sent_block.max(received_block) } else { sent.max(received) };
        Some(Volume { sent: sent as u64, received: received as u64, size: size as u64 })
    }
}
