//! What one file says, as plain data.
//!
//! Durations are nanoseconds, and instants are nanoseconds since [`Recording::started_unix`] on the rank's own clock.
//! A `site` is an index into [`Recording::sites`], and a `communicator` is a [`Communicator::id`].

use std::path::PathBuf;

use crate::{Api, FileTraffic, Function, Journal, Op, Resources, Series, Stacks};

/// One process's recording of one API.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recording {
    pub api: Api,
    /// Equal on all ranks of a job. `None` when the launcher does not tell jobs apart.
    pub job: Option<u64>,
    pub rank: u32,
    pub ranks: u32,
    pub host: String,
    pub pid: u32,
    /// The path of the executable.
    pub program: String,
    pub arguments: Vec<String>,
    /// The name and version of the library that was recorded.
    pub library: String,
    /// Why the engine serves nothing in this process. `None` when it is on.
    pub engine_off: Option<String>,
    /// Nanoseconds since 1970 on this host's clock.
    pub started_unix: u64,
    /// Until the end, or now for a running rank, or the last sign of life of one that was killed.
    pub elapsed: u64,
    /// The part of `elapsed` in which counting was paused.
    pub paused: u64,
    pub ending: Ending,
    pub liveness: Liveness,
    /// The part of `elapsed` since the last sign of life, for a rank that runs on the reader's host.
    pub silence: u64,
    /// The longest that a healthy rank goes without one. `None` if it leaves none.
    pub sign_period: Option<u64>,
    /// The recorder met a bug of its own and stopped, so the totals end early.
    pub failed: bool,
    /// Every finished call is in exactly one row. Rows may share all their labels.
    pub rows: Vec<Row>,
    /// Exact however rows were folded. Ascending by rank, without those that saw no traffic.
    pub peers: Vec<PeerTraffic>,
    /// UCX's tags have 64 bits, so in its recordings a [`Tag::Value`] is an index into these.
    pub wide_tags: Vec<u64>,
    pub histograms: Vec<Histogram>,
    pub communicators: Vec<Communicator>,
    pub sites: Vec<CallSite>,
    pub modules: Vec<Module>,
    /// Recordings of NCCL and of format 1 have samples. Later ones of MPI have a journal.
    pub samples: Vec<Sample>,
    pub journal: Option<Journal>,
    pub stacks: Stacks,
    pub files: Vec<FileTraffic>,
    pub resources: Resources,
    /// One for each thread that is inside a call, and one more for each call nested in a callback. Oldest first.
    pub in_progress: Vec<InProgress>,
    /// Set when the rank has only polled since its last event.
    pub polling: Option<Polling>,
    /// The requests and messages that those polls look for.
    pub polled: Vec<Arguments>,
    /// Whether most of the time between those polls is the program's own.
    pub polls_are_sparse: bool,
    /// What the engine found, if the ranks' calls differed.
    pub mismatch: Option<Mismatch>,
    /// The most recent calls, after the first ones up to the cap if `traced`. Ascending by start.
    pub events: Vec<Event>,
    pub traced: bool,
    /// Calls that are in the totals but no longer in `events`.
    pub dropped_events: u64,
    /// A recording of NCCL has this in place of `peers`, `sites`, `in_progress` and `events`.
    pub nccl: Option<Box<crate::nccl::Detail>>,
}

/// How a rank said goodbye.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Ending {
    /// It is still running, was killed, or left without finalizing: see [`Liveness`].
    #[default]
    Unfinished,
    Finalized,
    /// It called `MPI_Abort` with this code.
    Aborted(i32),
}

/// Whether the writing process existed when the file was read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Liveness {
    /// It holds the file's lock, even if a debugger has stopped it.
    Running,
    #[default]
    Gone,
    /// It wrote recently, and the file system shows no lock from its host.
    Unknown,
}

/// The other side of a message or a one-sided call, or the root of a collective.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Peer {
    #[default]
    None,
    /// A world rank.
    Rank(u32),
    /// A wildcard that nothing has matched yet.
    Any,
    /// Folded away, or a process of another job.
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Tag {
    #[default]
    None,
    Value(u32),
    /// A wildcard that nothing has matched yet.
    Any,
    /// Folded away.
    Other,
}

/// Sizes within a factor of two: class 0 is no bytes, and class n is 2^(n-1) up to 2^n - 1 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SizeClass(pub u8);

impl SizeClass {
    #[inline]
    pub const fn of(bytes: u64) -> Self {
        Self((u64::BITS - bytes.leading_zeros()) as u8)
    }

    pub const fn smallest(self) -> u64 {
        self.largest() - self.largest() / 2
    }

    pub const fn largest(self) -> u64 {
        if self.0 >= 64 { u64::MAX } else { (1 << self.0) - 1 }
    }
}

/// Who carried a call out. The text is empty where it was folded away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Served<Text = String> {
    /// The engine, with this algorithm.
    Engine(Text),
    /// The host library, for this reason. Calls that are not collectives need none.
    Host(Text),
}

/// The totals of the calls that share these labels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub function: Function,
    /// `None` if unknown or folded away.
    pub site: Option<usize>,
    /// `None` if the call has none or it was folded away.
    pub communicator: Option<u64>,
    /// The size of the communicator, which outlasts the folding of its id. 0 if there is none or it was folded away.
    pub ranks: u32,
    /// `None` if the calls moved nothing themselves, or it was folded away.
    pub size: Option<SizeClass>,
    /// The root, for a collective.
    pub peer: Peer,
    pub tag: Tag,
    pub served: Served,
    pub totals: Totals,
}

impl Row {
    /// A row with no labels but the function, and nothing counted.
    pub fn new(function: Function) -> Self {
        Self {
            function,
            site: None,
            communicator: None,
            ranks: 0,
            size: None,
            peer: Peer::None,
            tag: Tag::None,
            served: Served::Host(String::new()),
            totals: Totals::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub calls: u64,
    /// Messages, one-sided transfers and runs of a collective. What arrives for `MPI_Irecv`, and each start of a
    /// persistent request, is an operation of the function and site that made the request, with no call and no time.
    pub operations: u64,
    pub nanoseconds: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
}

impl std::ops::AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.operations = self.operations.saturating_add(other.operations);
        self.nanoseconds = self.nanoseconds.saturating_add(other.nanoseconds);
        self.bytes_sent = self.bytes_sent.saturating_add(other.bytes_sent);
        self.bytes_received = self.bytes_received.saturating_add(other.bytes_received);
    }
}

/// Point-to-point and one-sided traffic with one world rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PeerTraffic {
    pub rank: u32,
    pub messages_sent: u64,
    pub bytes_sent: u64,
    pub messages_received: u64,
    pub bytes_received: u64,
    /// Calls that this rank made on the peer's windows.
    pub one_sided_calls: u64,
    pub bytes_put: u64,
    pub bytes_got: u64,
}

/// The durations of one blocking collective at one size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Histogram {
    pub function: Function,
    /// `None` where it was folded away.
    pub size: Option<SizeClass>,
    /// Ascending, without the empty ones. Four to a doubling; their bounds differ slightly between ranks.
    pub buckets: Vec<Bucket>,
}

/// The calls that took at least `from` and less than `to` nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bucket {
    pub from: u64,
    pub to: u64,
    pub calls: u64,
}

/// A communicator or a window. Of those that were freed, only the ones that rows can name are kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Communicator {
    /// Equal on all members.
    pub id: u64,
    pub name: String,
    /// How many ranks take part in its collectives: both groups of an intercommunicator.
    pub ranks: u32,
    /// Empty if there was no room for them.
    pub members: Members,
    /// How many calls of the first [`Series`] this rank has entered on it, which is the sequence number of the last.
    pub sequence: u64,
    /// How many of each other series.
    pub later_series: [u64; 3],
    pub freed: bool,
}

impl Communicator {
    /// How many calls of this series the rank has entered.
    pub fn entered(&self, series: Series) -> u64 {
        (series as usize).checked_sub(1).map_or(self.sequence, |later| self.later_series[later])
    }
}

/// World ranks in a communicator's order, kept as arithmetic runs so that a large job's lists stay small.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Members {
    pub(crate) runs: Vec<Run>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Run {
    pub first: u32,
    /// Wraps, for descending ranks.
    pub step: u32,
    pub count: u32,
}

impl Members {
    /// Stands for a process of another job.
    pub const FOREIGN: u32 = u32::MAX;

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.runs.iter().flat_map(|run| (0..run.count).map(|i| run.first.wrapping_add(run.step.wrapping_mul(i))))
    }

    pub fn len(&self) -> usize {
        self.runs.iter().map(|run| run.count as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Empty if the ranks make more than `most_runs` runs.
    pub(crate) fn within(most_runs: usize, ranks: impl IntoIterator<Item = u32>) -> Self {
        let mut runs: Vec<Run> = Vec::new();
        for rank in ranks {
            let is_full = runs.len() == most_runs;
            match runs.last_mut() {
                Some(run) if run.count == 1 => (run.step, run.count) = (rank.wrapping_sub(run.first), 2),
                Some(run) if run.first.wrapping_add(run.step.wrapping_mul(run.count)) == rank => run.count += 1,
                _ if is_full => return Self::default(),
                _ => runs.push(Run { first: rank, step: 0, count: 1 }),
            }
        }
        Self { runs }
    }
}

impl FromIterator<u32> for Members {
    fn from_iter<I: IntoIterator<Item = u32>>(ranks: I) -> Self {
        Self::within(usize::MAX, ranks)
    }
}

/// Where the program made a call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CallSite {
    /// A return address, so the call is the instruction before it. With a module (an index into
    /// [`Recording::modules`]) it is the address in that ELF file, equal on all ranks; without, the one in memory.
    Code { module: Option<usize>, address: u64 },
    /// A line of an interpreted program.
    Source { file: String, line: u32, function: String },
    /// What stands in for a site where the interface shows no caller. Files do not hold these.
    Label(String),
}

/// An executable or shared library that holds a call site.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: PathBuf,
    /// Empty if it has none.
    pub build_id: Vec<u8>,
}

/// One blocking collective, kept so that its durations on all ranks can be compared.
///
/// A rank keeps a site's calls whose [`sample_depth`] is at least the site's `level`, and raises the level of its
/// busiest site when it runs out of room. So a call that all `ranks` members kept stands for 2^level calls, with the
/// highest level among them, and a rare site keeps all of its calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub communicator: u64,
    pub sequence: u64,
    pub ranks: u32,
    pub function: Function,
    pub site: Option<usize>,
    pub root: Peer,
    /// No rank could leave before all had entered. Not so for rooted, neighbourhood, prefix and empty calls.
    pub synchronizing: bool,
    pub level: u8,
    pub start: u64,
    pub nanoseconds: u64,
}

/// How many halvings of the sample a call survives. It is the same on every rank.
#[inline]
pub const fn sample_depth(communicator: u64, sequence: u64) -> u8 {
    crate::mix(communicator ^ sequence.wrapping_mul(0x9e37_79b9_7f4a_7c15)).leading_zeros() as u8
}

/// A call that has not returned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InProgress {
    /// Threads are numbered from 0 by their first call. Always 0 unless they may call concurrently.
    pub thread: u32,
    pub site: Option<usize>,
    pub since: u64,
    pub call: Arguments,
    /// The requests of a wait, some of which may be complete by now, or the receiving half of an exchange.
    pub awaited: Vec<Arguments>,
    /// How many more there was no room for.
    pub more_awaited: u32,
}

/// What a call, or a request that it made, is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Arguments {
    pub function: Function,
    pub communicator: Option<u64>,
    /// For [ordered](Function::is_ordered) calls. [`Series::split`] takes it apart.
    pub sequence: Option<u64>,
    /// The root, for a collective.
    pub peer: Peer,
    pub tag: Tag,
    pub op: Option<Op>,
    /// The size of the message, vector or block, or the room for a receive. Local for the v and w collectives.
    pub bytes: u64,
}

impl Arguments {
    pub const fn new(function: Function) -> Self {
        Self { function, communicator: None, sequence: None, peer: Peer::None, tag: Tag::None, op: None, bytes: 0 }
    }
}

/// Calls that should have been alike on all ranks, and were not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mismatch {
    pub message: String,
    /// The call of this rank that failed.
    pub call: Option<InProgress>,
}

/// A run of polls that found nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Polling {
    pub function: Function,
    pub site: Option<usize>,
    pub since: u64,
    /// A recent one of them.
    pub last: u64,
}

/// One finished call. Polls that found nothing leave no event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub function: Function,
    pub site: Option<usize>,
    pub communicator: Option<u64>,
    pub sequence: Option<u64>,
    pub thread: u32,
    pub peer: Peer,
    pub tag: Tag,
    pub start: u64,
    pub nanoseconds: u64,
    /// Bytes are given to the call that learnt of them: what arrives for `MPI_Irecv` is in the wait's event.
    pub bytes_sent: u64,
    pub bytes_received: u64,
}
