//! What is timed: a collective at a size, with its data and the answer that it should give.

use std::fmt;
use std::ops::DerefMut;
use std::str::FromStr;

use allround_plan::Collective;
use anyhow::{Context, Result, ensure};

use crate::blocks::{Blocks, Counts, Weights};

/// All data is `f64`, and all reductions are sums.
pub const ELEMENT: usize = size_of::<f64>();

/// Values repeat after this many elements. It is a prime, so that data in the wrong place shows.
const PERIOD: usize = 1021;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Kind {
    Barrier,
    Allreduce,
    Bcast,
    Reduce,
    Allgather,
    Alltoall,
    ReduceScatterBlock,
    Gather,
    Scatter,
    Scan,
    Exscan,
    Allgatherv,
    Alltoallv,
    Gatherv,
    Scatterv,
    ReduceScatter,
}

impl Kind {
    /// The nine that benchmarks usually have.
    pub const USUAL: [Kind; 9] = {
        use Kind::*;
        [Barrier, Allreduce, Bcast, Reduce, Allgather, Alltoall, ReduceScatterBlock, Gather, Scatter]
    };

    /// Whether its blocks differ in size, so that no rule can depend on that.
    pub fn is_uneven(self) -> bool {
        self != Kind::Barrier && !self.collective().has_common_size()
    }

    pub fn collective(self) -> Collective {
        match self {
            Kind::Barrier => Collective::Barrier,
            Kind::Allreduce => Collective::Allreduce,
            Kind::Bcast => Collective::Bcast,
            Kind::Reduce => Collective::Reduce,
            Kind::Allgather => Collective::Allgather,
            Kind::Alltoall => Collective::Alltoall,
            Kind::ReduceScatterBlock => Collective::ReduceScatterBlock,
            Kind::Gather => Collective::Gather,
            Kind::Scatter => Collective::Scatter,
            Kind::Scan => Collective::Scan,
            Kind::Exscan => Collective::Exscan,
            Kind::Allgatherv => Collective::Allgatherv,
            Kind::Alltoallv => Collective::Alltoallv,
            Kind::Gatherv => Collective::Gatherv,
            Kind::Scatterv => Collective::Scatterv,
            Kind::ReduceScatter => Collective::ReduceScatter,
        }
    }

    pub fn name(self) -> &'static str {
        self.collective().name()
    }

    /// Bus bandwidth over algorithm bandwidth: the share of the size that each rank's link must carry.
    pub fn bus_factor(self, ranks: usize) -> f64 {
        let others = (ranks - 1) as f64 / ranks as f64;
        match self {
            Kind::Barrier | Kind::Bcast | Kind::Reduce | Kind::Scan | Kind::Exscan => 1.0,
            Kind::Allreduce => 2.0 * others,
            _ => others,
        }
    }
}

/// Byte counts, ascending and distinct.
#[derive(Clone, Debug, PartialEq)]
pub struct Sizes(pub Vec<usize>);

impl Sizes {
    /// MPI's counts are 32-bit.
    const MOST: usize = 8 << 30;

    /// Refuses sizes that would bring the kernel's killer down on this or another job.
    pub fn check_fit(&self, ranks: usize) -> Result<()> {
        let (largest, memory) = (self.0[self.0.len() - 1], rustix::system::sysinfo());
        let (needed, total) = (2 * largest * ranks, memory.totalram as usize * memory.mem_unit as usize);
        ensure!(
            needed < total,
            "{ranks} ranks need {} MiB for that size, but this node has {}",
            needed >> 20,
            total >> 20
        );
        Ok(())
    }
}

impl FromStr for Sizes {
    type Err = String;

    fn from_str(text: &str) -> Result<Sizes, String> {
        let size = |word: &str| {
            let bytes =
                parse_size::Config::new().with_binary().parse_size(word.trim()).ok().map(|bytes| bytes as usize);
            bytes.filter(|bytes| (1..=Self::MOST).contains(bytes)).ok_or(format!("{word:?} is not a size from 1 to 8G"))
        };
        let mut sizes = Vec::new();
        for item in text.split(',') {
            let (first, last) = item.split_once("..").unwrap_or((item, item));
            let (first, last) = (size(first)?, size(last)?);
            if first > last {
                return Err(format!("{item:?} ends before it begins"));
            }
            sizes.extend((0..).map(|doublings| first << doublings).take_while(|&size| size <= last));
        }
        sizes.sort_unstable();
        sizes.dedup();
        Ok(Sizes(sizes))
    }
}

impl fmt::Display for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.iter().map(usize::to_string).collect::<Vec<_>>().join(","))
    }
}

pub type Memory = Box<dyn DerefMut<Target = [f64]>>;

pub fn heap_memory(length: usize) -> Result<Memory> {
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(length).with_context(|| format!("no memory for {} bytes", length * ELEMENT))?;
    buffer.resize(length, 0.0);
    Ok(Box::new(buffer))
}

/// One rank's buffers for one collective at one size.
pub struct Case {
    pub kind: Kind,
    pub counts: Counts,
    /// Where this rank's block, or each block that it gets, begins in its sender's input.
    origins: Vec<usize>,
    pub input: Memory,
    /// Also the one buffer of a bcast.
    pub output: Memory,
    pub root: usize,
    rank: usize,
    ranks: usize,
    /// Changes the data and the root from one call to the next.
    turn: usize,
}

impl Case {
    /// The count for each size, rounded down to whole elements and blocks but at least one, without repeats.
    pub fn counts(kind: Kind, sizes: &Sizes, ranks: usize) -> Vec<usize> {
        let blocks = if kind.collective().is_vector() { 1 } else { ranks };
        let count = |size: &usize| if kind == Kind::Barrier { 0 } else { (size / ELEMENT / blocks).max(1) };
        let mut counts: Vec<usize> = sizes.0.iter().map(count).collect();
        counts.dedup();
        counts
    }

    pub fn new(kind: Kind, count: usize, rank: usize, ranks: usize) -> Result<Case> {
        Self::in_memory_from(heap_memory, kind, (count, &Weights::default()), rank, ranks)
    }

    pub fn in_memory_from(
        allocate: impl Fn(usize) -> Result<Memory>,
        kind: Kind,
        (count, weights): (usize, &Weights),
        rank: usize,
        ranks: usize,
    ) -> Result<Case> {
        use Kind::*;
        let factors = if kind.is_uneven() { weights.factors(ranks) } else { vec![1.0; ranks] };
        let length = |factor: f64| (count as f64 * factor).round() as usize;
        let is_exchange = matches!(kind, Alltoall | Alltoallv);
        // An exchange is symmetric.
        let blocks_of = |rank: usize| {
            let own = if is_exchange { factors[rank] } else { 1.0 };
            factors.iter().map(move |factor| length(own * factor))
        };
        let (all, own) = (|| blocks_of(rank).collect::<Blocks>(), length(factors[rank]));
        let (sent, received, lengths) = match kind {
            Barrier | Bcast => (Blocks::default(), Blocks::default(), [0, count]),
            Allreduce | Reduce | Scan | Exscan => (Blocks::default(), Blocks::default(), [count; 2]),
            Allgather | Gather | Allgatherv | Gatherv => (Blocks::default(), all(), [own, all().total()]),
            Alltoall | Alltoallv => (all(), all(), [all().total(); 2]),
            ReduceScatterBlock | ReduceScatter | Scatter | Scatterv => (all(), Blocks::default(), [all().total(), own]),
        };
        ensure!(!kind.is_uneven() || all().total() <= i32::MAX as usize, "MPI cannot count so many elements");
        let senders = if is_exchange { 0..ranks } else { 0..1 };
        let origins = senders.map(|sender| blocks_of(sender).take(rank).sum()).collect();
        let (mut input, mut output) = (allocate(lengths[0])?, allocate(lengths[1])?);
        input.fill(-1.0);
        output.fill(-1.0);
        Ok(Case {
            kind,
            counts: Counts { count, sent, received },
            origins,
            input,
            output,
            root: 0,
            rank,
            ranks,
            turn: 0,
        })
    }

    /// The size of the larger buffer.
    pub fn bytes(&self) -> usize {
        self.input.len().max(self.output.len()) * ELEMENT
    }

    /// A batch has room for the root to move on, even if that takes longer than its share of the time.
    pub fn fewest_calls(&self) -> usize {
        if self.kind.collective().is_rooted() { self.ranks.min(4) } else { 1 }
    }

    /// A whole number, so that sums are exact in any order.
    fn value(&self, rank: usize, index: usize) -> f64 {
        (rank * PERIOD + self.turn % 1_000_003 * 7 + index % PERIOD) as f64
    }

    /// Moves the root on and writes new input, so that no peer has it in cache and no root can run ahead.
    pub fn advance(&mut self) {
        self.turn += 1;
        self.root = self.turn % self.ranks;
        let first = self.value(self.rank, 0);
        let sent = match self.kind {
            Kind::Bcast | Kind::Scatter | Kind::Scatterv if self.rank != self.root => return,
            Kind::Bcast => &mut self.output,
            _ => &mut self.input,
        };
        for period in sent.chunks_mut(PERIOD) {
            period.iter_mut().zip(0i32..).for_each(|(element, index)| *element = first + f64::from(index));
        }
    }

    /// Describes the first wrong element of the last call's output.
    pub fn mistake(&self) -> Option<String> {
        use Kind::*;
        let Case { root, rank, ranks, ref origins, .. } = *self;
        let sum = |ranks: usize, index| (self.value(0, index) + self.value(ranks - 1, index)) * ranks as f64 / 2.0;
        let starts: Vec<usize> = self
            .counts
            .received
            .lengths
            .iter()
            .scan(0, |end, length| Some(std::mem::replace(end, *end + length)))
            .collect();
        let block_of = |index: usize| starts.partition_point(|&start| start <= index) - 1;
        let expected = |index: usize| match self.kind {
            Barrier | Bcast => self.value(root, index),
            Allreduce | Reduce => sum(ranks, index),
            Scan => sum(rank + 1, index),
            Exscan => sum(rank, index),
            Allgather | Gather | Allgatherv | Gatherv => self.value(block_of(index), index - starts[block_of(index)]),
            Alltoall | Alltoallv => {
                let sender = block_of(index);
                self.value(sender, origins[sender] + index - starts[sender])
            }
            ReduceScatterBlock | ReduceScatter => sum(ranks, origins[0] + index),
            Scatter | Scatterv => self.value(root, origins[0] + index),
        };
        let has_result = match self.kind {
            Reduce | Gather | Gatherv => rank == root,
            Exscan => rank > 0,
            _ => true,
        };
        let output = if has_result { &self.output[..] } else { &[] };
        let (index, actual) = output.iter().enumerate().find(|&(index, &actual)| actual != expected(index))?;
        Some(format!("element {index} on rank {rank} is {actual}, not {}", expected(index)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_lists_and_doubling_ranges() {
        assert_eq!("1k, 8,2 MiB,512..2KB".parse(), Ok(Sizes(vec![8, 512, 1024, 2048, 2 << 20])));
        for wrong in ["", "0", "-1", "9G", "8X", "4K..1K", "8..", "99999999999999999999", "é"] {
            assert!(wrong.parse::<Sizes>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_stale_or_misplaced_result_is_a_mistake() {
        let mut case = Case::new(Kind::Allreduce, 3000, 0, 1).unwrap();
        case.advance();
        case.output.copy_from_slice(&case.input);
        assert_eq!(case.mistake(), None);
        case.output.swap(2048, 1024);
        assert!(case.mistake().unwrap().starts_with("element 1024 on rank 0"));
        case.output.copy_from_slice(&case.input);
        case.advance();
        assert!(case.mistake().is_some());
    }
}
