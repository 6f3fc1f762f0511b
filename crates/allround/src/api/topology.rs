//! Grids and graphs, which the neighbourhood collectives follow.

use allround_plan::Neighbors;

use super::Communicator;
use super::error::{Error, Result, require};

/// The length of each dimension.
pub(super) type Grid = Vec<usize>;

/// One dimension of a grid, with its number of ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dimension {
    /// The ranks at its ends lack a neighbour.
    Bounded(usize),
    /// Its ends are neighbours.
    Periodic(usize),
}

impl Dimension {
    fn length(self) -> usize {
        let (Dimension::Bounded(length) | Dimension::Periodic(length)) = self;
        length
    }
}

impl Communicator {
    /// The same ranks on a grid, in row-major order. It is a collective, and the grid must hold exactly these ranks.
    ///
    /// A rank's neighbours are, for each dimension in turn, the one before it and the one after. Where there is none,
    /// that block of the input is not sent, and that block of the output is left as it is.
    ///
    /// ```
    /// use allround::Dimension;
    ///
    /// allround::threads(4, |world| {
    ///     let ring = world.cartesian(&[Dimension::Periodic(4)])?;
    ///     let mut beside = [0; 2];
    ///     ring.neighbor_allgather(&[ring.rank()], &mut beside).run()?;
    ///     assert_eq!(beside, [(ring.rank() + 3) % 4, (ring.rank() + 1) % 4]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), allround::Error>(())
    /// ```
    pub fn cartesian(&self, dimensions: &[Dimension]) -> Result<Communicator> {
        let mut grids = vec![0; self.size()];
        self.allgather(&[super::communicator::hash(&dimensions)], &mut grids).run()?;
        if let Some(rank) = grids.iter().position(|&grid| grid != grids[0]) {
            return Err(Error::Invalid(format!("cartesian: ranks 0 and {rank} have different grids")));
        }
        let (rank, size) = (self.rank(), self.size());
        let grid: Grid = dimensions.iter().map(|dimension| dimension.length()).collect();
        let places = grid.iter().try_fold(1usize, |places, &length| places.checked_mul(length));
        require!(places == Some(size), "cartesian: a grid of {grid:?} does not hold exactly {size} ranks");

        let (mut beside, mut stride) = (Vec::new(), size);
        for &dimension in dimensions {
            let length = dimension.length();
            stride /= length;
            let here = rank / stride % length;
            for (there, wraps) in [((here + length - 1) % length, here == 0), ((here + 1) % length, here + 1 == length)]
            {
                let exists = !wraps || matches!(dimension, Dimension::Periodic(_));
                beside.push(exists.then_some((rank - here * stride + there * stride) as u32));
            }
        }
        self.duplicate_with(
            Some(Neighbors { sources: beside.clone(), destinations: beside, cartesian: true }),
            Some(grid),
        )
    }

    /// The same ranks on a directed graph, of which each names those that it receives from and sends to.
    ///
    /// It is a collective, and both ends must name every edge. Repeated edges match in order.
    pub fn graph(&self, sources: &[usize], destinations: &[usize]) -> Result<Communicator> {
        let size = self.size();
        let count = |ends: &[usize]| (0..size).map(|rank| ends.iter().filter(|&&end| end == rank).count()).collect();
        let (mut incoming, expected): (Vec<usize>, Vec<usize>) = (count(destinations), count(sources));
        self.alltoall(crate::InPlace, &mut incoming).run()?;

        // All ranks learn of a fault, so that none goes on alone.
        let stray = sources.iter().chain(destinations).copied().find(|&end| end >= size);
        let unmatched = (0..size).find(|&rank| incoming[rank] != expected[rank]);
        let mut faults = vec![[0; 2]; size];
        self.allgather(&[stray.or(unmatched).map_or([0; 2], |end| [1, end])], &mut faults).run()?;
        for (rank, &[faulty, end]) in faults.iter().enumerate() {
            require!(faulty == 0 || end < size, "graph: rank {rank} names rank {end}, but there are {size}");
            require!(faulty == 0, "graph: ranks {end} and {rank} disagree on the edges from the first to the second");
        }
        let ranks = |ends: &[usize]| ends.iter().map(|&end| Some(end as u32)).collect();
        self.duplicate_with(
            Some(Neighbors { sources: ranks(sources), destinations: ranks(destinations), cartesian: false }),
            None,
        )
    }

    /// This rank's place on its grid, if it has one.
    pub fn coordinates(&self) -> Option<Vec<usize>> {
        let mut stride = self.size();
        let coordinate = |length: &usize| {
            stride /= length;
            self.rank() / stride % length
        };
        Some(self.grid.as_ref()?.iter().map(coordinate).collect())
    }

    /// The rank behind each block of a neighbourhood collective's output. `None` is beyond the edge of a grid.
    pub fn sources(&self) -> Vec<Option<usize>> {
        widen(self.member.group.neighbors().map_or(&[], |neighbors| &neighbors.sources))
    }

    /// The rank that each block of a neighbourhood collective's input goes to. `None` is beyond the edge of a grid.
    pub fn destinations(&self) -> Vec<Option<usize>> {
        widen(self.member.group.neighbors().map_or(&[], |neighbors| &neighbors.destinations))
    }

    /// The number of sources and of destinations.
    pub(super) fn degrees(&self) -> Result<(usize, usize)> {
        let neighbors = self.member.group.neighbors();
        let degrees = neighbors.map(|neighbors| (neighbors.sources.len(), neighbors.destinations.len()));
        degrees.ok_or_else(|| Error::Invalid("the communicator has no topology: see `cartesian` and `graph`".into()))
    }
}

fn widen(ranks: &[Option<u32>]) -> Vec<Option<usize>> {
    ranks.iter().map(|rank| rank.map(|rank| rank as usize)).collect()
}
