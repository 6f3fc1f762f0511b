//! One rank's significant arguments to one collective, in a form that all 22 share, and the bytes that they move.

use std::ffi::c_int;
use std::hash::Hasher;

use allround::engine::Call;
use allround_plan::{Collective, Rank};
use rustc_hash::FxHasher;

use crate::host::abi::{Address, Counts, Handle, Handles, abi};
use crate::object::comm::Communicator;
use crate::object::datatype::{self, Recipes};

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
    #[inline(always)]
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
    #[inline(always)]
    unsafe fn block_bytes(&self, index: usize, sizes: &mut Sizes) -> Option<usize> {
        // SAFETY: the side's arguments are significant.
        unsafe {
            match self.block(index)? {
                (0, _) => Some(0),
                (count, datatype) => count.checked_mul(sizes.of(datatype)?),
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
            Arrangement::Uniform { count, .. } => visit(&[count as u32, (count >> 32) as u32]),
            Arrangement::Varying { counts, displacements, .. } if self.has_arrays() => {
                visit(words(counts));
                visit(words(displacements));
            }
            Arrangement::Mixed { counts, displacements, datatypes } if self.has_arrays() => {
                visit(words(counts));
                visit(words(displacements));
                // SAFETY: as above.
                visit(unsafe { datatypes.words(self.blocks) });
            }
            _ => return None,
        }
        Some(())
    }

    /// The packed size of all blocks, and of the largest.
    #[inline(always)]
    unsafe fn bytes(&self, sizes: &mut Sizes) -> Option<(usize, usize)> {
        // SAFETY: the side's arguments are significant, as for `block`.
        unsafe {
            if let (Arrangement::Uniform { .. }, None) = (self.arrangement, self.edges) {
                let block = self.block_bytes(0, sizes)?;
                return Some((block.checked_mul(self.blocks)?, block));
            }
            let (mut all, mut largest) = (0_usize, 0);
            for index in 0..self.blocks {
                let block = self.block_bytes(index, sizes)?;
                (all, largest) = (all.checked_add(block)?, largest.max(block));
            }
            Some((all, largest))
        }
    }
}

/// The sizes of one call's datatypes, which are mostly all the same.
struct Sizes {
    /// Whether the call has been translated, so that the host need not be asked again.
    are_known: bool,
    last: Option<(Handle, usize)>,
}

impl Sizes {
    /// # Safety
    /// The program passed the datatype to the current call, in a place where MPI does not ignore it.
    #[inline(always)]
    unsafe fn of(&mut self, handle: Handle) -> Option<usize> {
        if self.last.is_none_or(|(last, _)| last != handle) {
            let known = self.are_known.then(|| datatype::known(handle)).flatten().map(|it| it.size());
            // SAFETY: the same contract.
            self.last = Some((handle, known.or_else(|| unsafe { datatype::size(handle) })?));
        }
        self.last.map(|(_, size)| size)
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

impl Volume {
    /// That of a call with arrays of counts, if its buffers tell it.
    #[inline(always)]
    pub fn of_uneven(call: &Call) -> Option<Self> {
        let [sent, received] = [&call.input, &call.output].map(|buffer| buffer.bytes() as u64);
        (!call.in_place || call.collective.reduces()).then_some(Self { sent, received, size: sent.max(received) })
    }
}

impl<'a> Description<'a> {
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

    /// Whether it sends from the buffer that it receives in.
    #[inline(always)]
    pub fn is_aliased(&self) -> bool {
        self.send.as_ref().zip(self.receive.as_ref()).is_some_and(|(send, receive)| send.base == receive.base)
    }

    /// The side for sending. In place, that of a reduction lies where the result goes.
    #[inline(always)]
    pub fn input(&self) -> Option<Side<'a>> {
        match (self.send, self.receive) {
            (Some(send), Some(Side { base, .. })) if self.collective.reduces() && send.is_in_place() => {
                Some(Side { base, ..send })
            }
            (send, _) => send,
        }
    }

    /// Whether its counts and types mean anything. Those of a reduction do even beside `MPI_IN_PLACE`.
    #[inline(always)]
    pub fn is_significant(&self, side: &Side) -> bool {
        self.collective.reduces() || !side.is_in_place()
    }

    /// Visits the arrays and counts that are significant. `None` if an array is null.
    ///
    /// # Safety
    /// This describes the current call.
    #[inline(always)]
    unsafe fn visit_arrays(&self, mut visit: impl FnMut(&[u32])) -> Option<()> {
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

    /// Puts them in an empty list, which stays so on `None`.
    ///
    /// # Safety
    /// This describes the current call.
    #[inline(always)]
    pub unsafe fn keep_arrays(&self, words: &mut Vec<u32>) -> Option<()> {
        // SAFETY: the same contract.
        let visited = unsafe {
            self.visit_arrays(
                #[inline(always)]
                |array| words.extend_from_slice(array),
            )
        };
        visited.or_else(|| (words.clear(), None).1)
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
                    are_same = are_same
                        && match words.split_off(..array.len()) {
                            Some(known) if array.len() <= FEW => {
                                known.iter().zip(array).all(|(known, own)| known == own)
                            }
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
    #[inline(always)]
    pub unsafe fn hash_arrays(&self) -> Option<usize> {
        let mut hasher = FxHasher::default();
        // SAFETY: the same contract.
        unsafe {
            self.visit_arrays(
                #[inline(always)]
                |array| array.iter().for_each(|word| hasher.write_u32(*word)),
            )
        }?;
        Some(hasher.finish() as usize)
    }

    /// Visits the datatypes of the blocks that have data, for as long as `visit` wants. Beside a count of zero, a type may be
    /// anything. `None` also for an invalid count.
    ///
    /// # Safety
    /// This describes the current call.
    pub unsafe fn visit_datatypes(&self, mut visit: impl FnMut(Handle) -> Option<()>) -> Option<()> {
        let (sides, mut last) = (self.send.iter().chain(&self.receive), None);
        for side in sides.filter(|side| self.is_significant(side)) {
            for index in 0..side.blocks {
                // SAFETY: the side is significant.
                let (count, handle) = unsafe { side.block(index) }?;
                if count > 0 && last.replace(handle) != Some(handle) {
                    visit(handle)?;
                }
                if count > 0 && !matches!(side.arrangement, Arrangement::Mixed { .. }) {
                    break;
                }
            }
        }
        Some(())
    }

    /// [`datatype::read_recipe`] for all of those.
    ///
    /// # Safety
    /// This describes the current call.
    pub unsafe fn read_recipes(&self, recipes: &mut Recipes) -> Option<bool> {
        let mut has_changed = false;
        // SAFETY: the types of blocks that have data are significant.
        unsafe { self.visit_datatypes(|handle| datatype::read_recipe(handle, recipes).map(|it| has_changed |= it)) }?;
        Some(has_changed)
    }

    /// Whether it is known to name no derived type.
    #[inline(always)]
    pub fn has_predefined_types(&self) -> bool {
        self.is_predefined(&self.send) && self.is_predefined(&self.receive)
    }

    #[inline(always)]
    fn is_predefined(&self, side: &Option<Side>) -> bool {
        use Arrangement::*;
        match side {
            Some(side) if self.is_significant(side) => match side.arrangement {
                Uniform { datatype, .. } | Adjacent { datatype, .. } | Varying { datatype, .. } => {
                    datatype::known_size(datatype).is_some()
                }
                Mixed { .. } => false,
            },
            _ => true,
        }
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
    pub unsafe fn volume(&self, comm: &Communicator, is_translated: bool) -> Option<Volume> {
        use Collective::*;
        let (rank, in_place) = (comm.shape.rank as usize, self.in_place()?);
        if in_place && comm.shape.is_inter() {
            return None;
        }
        let sizes = &mut Sizes { are_known: is_translated, last: None };
        // SAFETY: the description is that of the current call, so its arrays and handles are valid. The arguments that
        // `MPI_IN_PLACE` replaces are not read.
        let ((sent, sent_block), (received, received_block)) = unsafe {
            let mut both = [(0, 0); 2];
            for (bytes, side) in both.iter_mut().zip([&self.send, &self.receive]) {
                if let Some(side) = side.as_ref().filter(|side| self.is_significant(side)) {
                    *bytes = side.bytes(sizes)?;
                }
            }
            let ([sent, received], mut own) =
                (both, |side: &Option<Side>| side.as_ref()?.block_bytes(rank, sizes).map(|bytes| (bytes, bytes)));
            match self.collective {
                Gather | Gatherv | Allgather | Allgatherv if in_place => (own(&self.receive)?, received),
                Scatter | Scatterv if in_place => (sent, own(&self.send)?),
                Alltoall | Alltoallv | Alltoallw if in_place => (received, received),
                Exscan if rank == 0 => (sent, (0, 0)),
                _ => (sent, received),
            }
        };
        let by_block = self.is_regular() || matches!(self.collective, NeighborAllgather | NeighborAlltoall);
        let size = if by_block { sent_block.max(received_block) } else { sent.max(received) };
        Some(Volume { sent: sent as u64, received: received as u64, size: size as u64 })
    }
}
