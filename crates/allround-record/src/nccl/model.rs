//! The NCCL part of a recording, as plain data. Instants and durations are as in [`crate::Recording`].
//!
//! A process knows only its own rank in each communicator, so every peer and root of an NCCL recording is a rank of
//! the communicator. It takes all files of a job to turn them into world ranks.

use crate::{Function, SizeClass};

/// Each with NCCL's own name for it.
pub const FUNCTIONS: [(Function, &str); 11] = [
    (Function::NcclAllReduce, "AllReduce"),
    (Function::NcclSend, "Send"),
    (Function::NcclRecv, "Recv"),
    (Function::NcclAllGather, "AllGather"),
    (Function::NcclReduceScatter, "ReduceScatter"),
    (Function::NcclBroadcast, "Broadcast"),
    (Function::NcclReduce, "Reduce"),
    (Function::NcclAlltoAll, "AlltoAll"),
    (Function::NcclGather, "Gather"),
    (Function::NcclScatter, "Scatter"),
    (Function::NcclOther, "Invalid"),
];

pub fn function_named(name: &[u8]) -> Function {
    FUNCTIONS.iter().find(|(_, known)| known.as_bytes() == name).map_or(Function::NcclOther, |(function, _)| *function)
}

/// The bytes that a rank sends and receives in an operation whose count makes `bytes`.
#[inline]
pub fn traffic(function: Function, bytes: u64, ranks: u32, is_root: bool) -> (u64, u64) {
    let (all, at_root) = (bytes.saturating_mul(ranks.into()), |bytes| if is_root { bytes } else { 0 });
    match function {
        Function::NcclSend => (bytes, 0),
        Function::NcclRecv => (0, bytes),
        Function::NcclBroadcast => (at_root(bytes), bytes - at_root(bytes)),
        Function::NcclReduce => (bytes, at_root(bytes)),
        Function::NcclAllGather => (bytes, all),
        Function::NcclReduceScatter => (all, bytes),
        Function::NcclAlltoAll => (all, all),
        Function::NcclGather => (bytes, at_root(all)),
        Function::NcclScatter => (at_root(all), bytes),
        _ => (bytes, bytes),
    }
}

/// The bytes by which nccl-tests reckons the algorithm's bandwidth, and the bus's.
pub fn bandwidth_bytes(function: Function, bytes: u64, ranks: u32) -> (f64, f64) {
    use Function::*;
    let (bytes, ranks) = (bytes as f64, f64::from(ranks.max(1)));
    match function {
        NcclAllReduce => (bytes, bytes * 2.0 * (ranks - 1.0) / ranks),
        NcclAllGather | NcclReduceScatter | NcclAlltoAll | NcclGather | NcclScatter => {
            (bytes * ranks, bytes * (ranks - 1.0))
        }
        _ => (bytes, bytes),
    }
}

/// A position in NCCL's list of types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Datatype(pub(crate) u8);

impl Datatype {
    const ALL: [(&str, u64); 12] = [
        ("ncclInt8", 1),
        ("ncclUint8", 1),
        ("ncclInt32", 4),
        ("ncclUint32", 4),
        ("ncclInt64", 8),
        ("ncclUint64", 8),
        ("ncclFloat16", 2),
        ("ncclFloat32", 4),
        ("ncclFloat64", 8),
        ("ncclBfloat16", 2),
        ("ncclFloat8e4m3", 1),
        ("ncclFloat8e5m2", 1),
    ];
    pub const UNKNOWN: Self = Self(u8::MAX);

    #[inline]
    pub fn named(name: &[u8]) -> Self {
        // This is the only one of its types that NCCL has no name for.
        let name = if name == b"Unknown" { b"ncclUint8" } else { name };
        Self::ALL.iter().position(|(known, _)| known.as_bytes() == name).map_or(Self::UNKNOWN, |at| Self(at as u8))
    }

    pub fn name(self) -> &'static str {
        Self::ALL.get(usize::from(self.0)).map_or("unknown", |(name, _)| name)
    }

    #[inline]
    pub fn bytes(self) -> u64 {
        Self::ALL.get(usize::from(self.0)).map_or(1, |(_, bytes)| *bytes)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Detail {
    /// It was made from Inspector's logs, and no file holds it.
    pub imported: bool,
    /// CUDA's ordinal for the rank's GPU.
    pub device: Option<u32>,
    /// A hash of the tuner's rules, or 0 if there is no tuner.
    pub rules: u64,
    /// Operations that kernel events timed, and those that the rows' times hold an estimate for.
    pub timed: u64,
    pub estimated: u64,
    /// Of that estimate, in square seconds.
    pub variance: f64,
    /// Those of them that lacked the GPU's stamps, and were timed on the host.
    pub timed_on_host: u64,
    /// Operations that were captured in a CUDA graph without kernel events, so that replays may go unseen.
    pub blind_captures: u64,
    pub communicators: Vec<Membership>,
    pub algorithms: Vec<AlgorithmTotals>,
    pub channels: Vec<ChannelLag>,
    /// The operations that are not known to be over, oldest first.
    pub open: Vec<Operation>,
    /// The most recent of the others, in the order in which they were found to be over.
    pub log: Vec<Operation>,
}

/// This rank's place in a communicator.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    pub id: u64,
    pub name: String,
    pub rank: u32,
    pub ranks: u32,
    pub nodes: u32,
    /// How many collectives it has called there, which is the number of the last.
    pub collectives: u64,
    /// How many of its groups were recognised as an all-to-all.
    pub exchanges: u64,
    /// How many collectives, and how many sends and receives, are over or were never followed.
    pub closed: [u64; 2],
    pub freed: bool,
}

/// The launched collectives of one size class that took one way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AlgorithmTotals {
    pub function: Function,
    pub communicator: Option<u64>,
    pub size: Option<SizeClass>,
    pub algorithm: String,
    pub protocol: String,
    pub calls: u64,
    /// The rest is about this many of the calls.
    pub timed: u64,
    pub bytes: u64,
    pub nanoseconds: u64,
    pub skew: u64,
    pub largest_skew: u64,
}

/// The collectives in which one channel finished after all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChannelLag {
    pub channel: u8,
    pub operations: u64,
    pub skew: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The program has asked for it. Of some operations NCCL says nothing more.
    Called,
    /// It is on its stream, and the GPU has not begun.
    Enqueued,
    /// A channel is running.
    Running,
    /// No channel is running, though more may start.
    Finished,
    /// It was enqueued without kernel events.
    Unobserved,
}

/// Ascending by quality.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimeSource {
    /// Only how long it took to enqueue.
    Enqueue,
    /// The host's clock at the kernel's events.
    KernelOnHost,
    Gpu,
}

impl TimeSource {
    pub const ALL: [Self; 3] = [Self::Enqueue, Self::KernelOnHost, Self::Gpu];

    /// As Inspector calls it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Enqueue => "collective_cpu",
            Self::KernelOnHost => "kernel_cpu",
            Self::Gpu => "kernel_gpu",
        }
    }
}

/// How an operation belongs to an all-to-all that was made of sends and receives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exchange {
    None,
    Whole,
    /// The totals count the whole in its place.
    Part,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operation {
    pub function: Function,
    /// NCCL's name for the function, which tells apart those that are [`Function::NcclOther`].
    pub name: String,
    pub communicator: u64,
    pub site: Option<usize>,
    /// From 1, among the communicator's collectives, or its sends and receives, or its exchanges. 0 if it has none.
    pub number: u64,
    /// NCCL's own count, from 0 for each communicator and function.
    pub sequence: Option<u64>,
    /// The count times the datatype's size. For an exchange, the mean of the blocks sent.
    pub bytes: u64,
    pub datatype: Datatype,
    /// The root, for a collective.
    pub peer: Option<u32>,
    pub algorithm: String,
    pub protocol: String,
    pub exchange: Exchange,
    pub stage: Stage,
    /// Fewer channels ran than NCCL had announced.
    pub partial: bool,
    /// Kernel events were asked for.
    pub expects_kernel: bool,
    pub called: u64,
    /// When NCCL began to enqueue it, and when it had.
    pub enqueued: [u64; 2],
    /// How many callbacks of channels came before the second of those.
    pub enqueued_after: u16,
    /// When the first channel was seen to start, or else when it was enqueued.
    pub start: u64,
    /// From the first channel's start to the last one's end.
    pub nanoseconds: u64,
    pub source: TimeSource,
    /// From the first channel's end to the last one's.
    pub skew: u64,
    /// In the order in which they started. Only if asked for, and without those that were overwritten.
    pub channels: Vec<Channel>,
}

impl Operation {
    /// An operation of which nothing is known but that it is over.
    pub fn new(function: Function, communicator: u64) -> Self {
        Self {
            function,
            name: String::new(),
            communicator,
            site: None,
            number: 0,
            sequence: None,
            bytes: 0,
            datatype: Datatype::UNKNOWN,
            peer: None,
            algorithm: String::new(),
            protocol: String::new(),
            exchange: Exchange::None,
            stage: Stage::Finished,
            partial: false,
            expects_kernel: false,
            called: 0,
            enqueued: [0; 2],
            enqueued_after: 0,
            start: 0,
            nanoseconds: 0,
            source: TimeSource::Enqueue,
            skew: 0,
            channels: Vec::new(),
        }
    }

    pub fn is_message(&self) -> bool {
        is_message(self.function)
    }
}

pub const fn is_message(function: Function) -> bool {
    matches!(function, Function::NcclSend | Function::NcclRecv)
}

pub const fn has_root(function: Function) -> bool {
    matches!(function, Function::NcclBroadcast | Function::NcclReduce | Function::NcclGather | Function::NcclScatter)
}

/// What a [`crate::Sample`] has for a sequence number: NCCL's own for a collective, or the number of an exchange.
pub const fn sample_sequence(function: Function, sequence: u64, is_exchange: bool) -> u64 {
    sequence << 11 | (is_exchange as u64) << 10 | function as u64
}

pub const fn is_exchange_sample(sample_sequence: u64) -> bool {
    sample_sequence >> 10 & 1 == 1
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Channel {
    pub id: u8,
    /// The GPU's stamps, moved to the host's clock by the start of the operation.
    pub start: u64,
    pub stop: u64,
    /// How many callbacks of the operation's channels came before this one's start, and before its end.
    pub order: [u16; 2],
}
