//! The 22 collectives. Each only describes a call: `call` has the three ways to carry one out.

use std::marker::PhantomData;

use allround_plan::Collective::{self, *};

use super::arguments::{Arguments, Lengths, per_peer};
use super::buffer::{InPlace, Input, Inputs, Lists, Output, PerPeer, Share, View};
use super::op::Reduction;
use super::{Call, Communicator, Result};

/// # Collectives that move data
///
/// A *block* is an equal part of a buffer, one for each rank in order. The v collectives take a [`Share`] for each
/// rank instead. A buffer that a rank has no use for, such as a gather's output away from the root, is ignored.
impl Communicator {
    /// Completes on no rank before all have entered it.
    pub fn barrier(&self) -> Call<'_, InPlace, InPlace> {
        self.call(Barrier, Ok(Arguments::new(0, View::Unused, View::Unused)), InPlace, InPlace)
    }

    /// Copies the root's `buffer` into everyone's.
    pub fn bcast<T, O: Output<T>>(&self, buffer: O, root: usize) -> Call<'_, InPlace, O> {
        self.checked(Bcast, InPlace, buffer, |lengths| lengths.rooted(root, |_| lengths.bcast()))
    }

    /// Collects each rank's `input` in its block of the root's `output`.
    ///
    /// In place, a rank contributes its own block of its `output`.
    pub fn gather<T, I: Input<T>, O: Output<T>>(&self, input: I, output: O, root: usize) -> Call<'_, I, O> {
        self.checked(Gather, input, output, |lengths| lengths.rooted(root, |is_root| lengths.gather(is_root)))
    }

    /// As [`gather`](Self::gather), into the `shares` of the `output`.
    ///
    /// ```
    /// allround::threads(3, |world| {
    ///     let word = ["a", "bee", "sea"][world.rank()];
    ///     let mut all = [0; 7];
    ///     world.gatherv(word.as_bytes(), &mut all, &[1, 3, 3], 0).run()?;
    ///     assert!(world.rank() != 0 || &all == b"abeesea");
    ///     Ok(())
    /// })?;
    /// # Ok::<(), allround::Error>(())
    /// ```
    pub fn gatherv<T, I: Input<T>, O: Output<T>>(
        &self,
        input: I,
        output: O,
        shares: &[impl Share],
        root: usize,
    ) -> Call<'_, I, O> {
        self.checked(Gatherv, input, output, |lengths| lengths.rooted(root, |is_root| lengths.gatherv(shares, is_root)))
    }

    /// Gives each rank its block of the root's `input`. The root's `output` may be [`InPlace`].
    pub fn scatter<T, I: Input<T>, O: Output<T>>(&self, input: I, output: O, root: usize) -> Call<'_, I, O> {
        self.checked(Scatter, input, output, |lengths| lengths.rooted(root, |is_root| lengths.scatter(is_root)))
    }

    /// As [`scatter`](Self::scatter), from the `shares` of the `input`.
    pub fn scatterv<T, I: Input<T>, O: Output<T>>(
        &self,
        input: I,
        shares: &[impl Share],
        output: O,
        root: usize,
    ) -> Call<'_, I, O> {
        self.checked(Scatterv, input, output, |lengths| {
            lengths.rooted(root, |is_root| lengths.scatterv(shares, is_root))
        })
    }

    /// Collects each rank's `input` in its block of everyone's `output`.
    ///
    /// In place, a rank contributes its own block of its `output`.
    pub fn allgather<T, I: Input<T>, O: Output<T>>(&self, input: I, output: O) -> Call<'_, I, O> {
        self.checked(Allgather, input, output, |lengths| lengths.gather(true))
    }

    /// As [`allgather`](Self::allgather), into the `shares` of the `output`.
    pub fn allgatherv<T, I: Input<T>, O: Output<T>>(
        &self,
        input: I,
        output: O,
        shares: &[impl Share],
    ) -> Call<'_, I, O> {
        self.checked(Allgatherv, input, output, |lengths| lengths.gatherv(shares, true))
    }

    /// Sends block j of rank i's `input` to block i of rank j's `output`.
    pub fn alltoall<T, I: Input<T>, O: Output<T>>(&self, input: I, output: O) -> Call<'_, I, O> {
        self.checked(Alltoall, input, output, Lengths::alltoall)
    }

    /// As [`alltoall`](Self::alltoall), from the shares `sent` to the shares `received`. In place, `sent` is ignored.
    pub fn alltoallv<T, I: Input<T>, O: Output<T>, S: Share>(
        &self,
        input: I,
        sent: &[S],
        output: O,
        received: &[S],
    ) -> Call<'_, I, O> {
        self.checked(Alltoallv, input, output, |lengths| lengths.alltoallv(sent, received))
    }

    /// As [`alltoall`](Self::alltoall), with a buffer of its own for each rank.
    pub fn alltoallw<T, I: Inputs<T>, O: Output<T>>(&self, input: I, output: PerPeer<O>) -> Call<'_, I, PerPeer<O>> {
        self.call(Alltoallw, per_peer(self, Alltoallw, input.counts(), output.counts()), input, output)
    }
}

/// # Reductions
///
/// These combine the ranks' inputs element by element. With the default algorithms the result depends only on the
/// inputs and the number of ranks, down to the last bit of a floating-point sum.
impl Communicator {
    /// Leaves the result in everyone's `output`.
    pub fn allreduce<T, I: Input<T>, O: Output<T>>(
        &self,
        input: I,
        output: O,
        op: impl Reduction<T>,
    ) -> Call<'_, I, O> {
        self.reducing(Allreduce, input, output, op, Lengths::vector)
    }

    /// Leaves the result in the root's `output`. In place, the other ranks contribute their `output` and keep it.
    pub fn reduce<T, I: Input<T>, O: Output<T>>(
        &self,
        input: I,
        output: O,
        op: impl Reduction<T>,
        root: usize,
    ) -> Call<'_, I, O> {
        self.reducing(Reduce, input, output, op, |lengths| lengths.rooted(root, |is_root| lengths.reduce(is_root)))
    }

    /// Leaves each rank its block of the result. In place, that is the start of `output`, and the rest is undefined.
    pub fn reduce_scatter_block<T, I: Input<T>, O: Output<T>>(
        &self,
        input: I,
        output: O,
        op: impl Reduction<T>,
    ) -> Call<'_, I, O> {
        self.reducing(ReduceScatterBlock, input, output, op, Lengths::reduce_scatter_block)
    }

    /// As [`reduce_scatter_block`](Self::reduce_scatter_block), with `counts[i]` elements for rank i.
    pub fn reduce_scatter<T, I: Input<T>, O: Output<T>>(
        &self,
        input: I,
        output: O,
        counts: &[usize],
        op: impl Reduction<T>,
    ) -> Call<'_, I, O> {
        self.reducing(ReduceScatter, input, output, op, |lengths| lengths.reduce_scatter(counts))
    }

    /// Leaves each rank the result over itself and the ranks below it.
    pub fn scan<T, I: Input<T>, O: Output<T>>(&self, input: I, output: O, op: impl Reduction<T>) -> Call<'_, I, O> {
        self.reducing(Scan, input, output, op, Lengths::vector)
    }

    /// Leaves each rank the result over the ranks below it. Rank 0's `output` stays as it is.
    pub fn exscan<T, I: Input<T>, O: Output<T>>(&self, input: I, output: O, op: impl Reduction<T>) -> Call<'_, I, O> {
        self.reducing(Exscan, input, output, op, Lengths::vector)
    }
}

/// # Neighbourhood collectives
///
/// These need a [`cartesian`](Self::cartesian) or [`graph`](Self::graph) topology. An output has a block for each of
/// the [`sources`](Self::sources), and an all-to-all's input one for each of the [`destinations`](Self::destinations).
/// None can be in place.
impl Communicator {
    /// Sends `input` to every destination.
    pub fn neighbor_allgather<T, I: Input<T>, O: Output<T>>(&self, input: I, output: O) -> Call<'_, I, O> {
        self.checked(NeighborAllgather, input, output, Lengths::neighbor_allgather)
    }

    /// As [`neighbor_allgather`](Self::neighbor_allgather), into the `shares` of the `output`.
    pub fn neighbor_allgatherv<T, I: Input<T>, O: Output<T>>(
        &self,
        input: I,
        output: O,
        shares: &[impl Share],
    ) -> Call<'_, I, O> {
        self.checked(NeighborAllgatherv, input, output, |lengths| lengths.neighbor_v(None, shares))
    }

    /// Sends each destination its block of `input`.
    pub fn neighbor_alltoall<T, I: Input<T>, O: Output<T>>(&self, input: I, output: O) -> Call<'_, I, O> {
        self.checked(NeighborAlltoall, input, output, Lengths::neighbor_alltoall)
    }

    /// As [`neighbor_alltoall`](Self::neighbor_alltoall), from the shares `sent` to the shares `received`.
    pub fn neighbor_alltoallv<T, I: Input<T>, O: Output<T>, S: Share>(
        &self,
        input: I,
        sent: &[S],
        output: O,
        received: &[S],
    ) -> Call<'_, I, O> {
        self.checked(NeighborAlltoallv, input, output, |lengths| lengths.neighbor_v(Some(sent), received))
    }

    /// As [`neighbor_alltoall`](Self::neighbor_alltoall), with a buffer of its own for each neighbour.
    pub fn neighbor_alltoallw<T, I: Input<T>, O: Output<T>>(
        &self,
        input: PerPeer<I>,
        output: PerPeer<O>,
    ) -> Call<'_, PerPeer<I>, PerPeer<O>> {
        self.call(NeighborAlltoallw, per_peer(self, NeighborAlltoallw, input.counts(), output.counts()), input, output)
    }
}

impl Communicator {
    #[inline]
    fn call<I, O>(&self, collective: Collective, arguments: Result<Arguments>, input: I, output: O) -> Call<'_, I, O> {
        Call { member: &self.member, collective, arguments, input, output }
    }

    #[inline]
    fn checked<'c, T, I: Input<T>, O: Output<T>>(
        &'c self,
        collective: Collective,
        input: I,
        output: O,
        check: impl FnOnce(&Lengths<'c, T>) -> Result<Arguments>,
    ) -> Call<'c, I, O> {
        let lengths =
            Lengths { communicator: self, input: input.count(), output: output.count(), element: PhantomData };
        self.call(collective, check(&lengths), input, output)
    }

    #[inline]
    fn reducing<'c, T, I: Input<T>, O: Output<T>>(
        &'c self,
        collective: Collective,
        input: I,
        output: O,
        op: impl Reduction<T>,
        check: impl FnOnce(&Lengths<'c, T>) -> Result<Arguments>,
    ) -> Call<'c, I, O> {
        self.checked(collective, input, output, |lengths| Ok(check(lengths)?.combining(op.combiner())))
    }
}
