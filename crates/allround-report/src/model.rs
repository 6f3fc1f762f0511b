//! What a report says, as plain data. Serialised, it is the JSON output that docs/reports.md describes.
//!
//! Counts and seconds are summed over ranks unless their names say otherwise, and ranks are world ranks.

use std::ops::{AddAssign, Mul};
use std::path::PathBuf;
use std::sync::Arc;

use allround_record::Api;
use serde::{Serialize, Serializer};

use crate::{Diagnosis, EndpointUse, Exit, FileUse, IoSiteUse, Layer, NcclUse, Place, RankSet};

pub struct Report {
    pub folder: PathBuf,
    /// In the order in which they started. Never empty.
    pub jobs: Vec<Job>,
    /// Files that could not be read, and other things that make the report less than whole.
    pub problems: Vec<String>,
}

impl Report {
    /// The job that used the most time, which is the one shown where only one fits.
    pub fn main_job(&self) -> &Job {
        // A job of UCX beside one of NCCL is mostly the same processes.
        let is_upper = |job: &Job| job.api != Api::Ucx;
        let larger = |a: &&Job, b: &&Job| is_upper(a).cmp(&is_upper(b)).then(a.time.total().total_cmp(&b.time.total()));
        self.jobs.iter().max_by(larger).expect("a report has a job")
    }
}

#[derive(Default, Serialize)]
pub struct Job {
    /// From 1, among the jobs of the folder.
    #[serde(rename = "job")]
    pub number: usize,
    #[serde(serialize_with = "api_name")]
    pub api: Api,
    pub program: String,
    pub arguments: Vec<String>,
    pub library: String,
    pub ranks: u32,
    pub hosts: usize,
    /// Ranks with no readable recording.
    pub missing_ranks: RankSet,
    pub started_unix_seconds: f64,
    /// Of the rank that ran longest.
    pub elapsed_seconds: f64,
    pub outcome: Outcome,
    /// The outcome in words.
    pub ending: String,
    pub exit: Option<Exit>,
    /// For a job of UCX beneath an MPI whose calls were not seen, a sentence that says so and why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unseen_mpi: Option<String>,
    pub time: Split,
    /// The longest that a rank spent starting MPI, and ending it once all had come. Neither is part of `time`.
    pub startup_seconds: f64,
    pub finalize_seconds: f64,
    /// Absent where waiting cannot be told from transfer in every call: under UCX and NCCL, and in format 1.
    pub efficiency: Option<Efficiency>,
    pub savings: Option<Savings>,
    pub machine: Option<MachineFault>,
    /// The waiting for ranks that were themselves moving data.
    #[serde(skip)]
    pub(crate) waiting_for_transfers: f64,
    /// Largest first.
    pub causes: Vec<Cause>,
    /// In order of time.
    pub phases: Vec<Phase>,
    /// Longest first, as are `files` and `io_sites`.
    pub regions: Vec<RegionUse>,
    pub files: Vec<FileUse>,
    pub io_sites: Vec<IoSiteUse>,
    pub sample: Coverage,
    /// Longest first, as are `sites`, `communicators`, `paths`, `tags` and `roots`.
    pub functions: Vec<FunctionUse>,
    pub pairs: Vec<Pair>,
    /// Largest first.
    pub late: Vec<Lateness>,
    pub sites: Vec<SiteUse>,
    pub sizes: Vec<SizeUse>,
    pub communicators: Vec<CommunicatorUse>,
    pub paths: Vec<PathUse>,
    pub tags: Vec<TagUse>,
    pub roots: Vec<RootUse>,
    pub one_sided: Vec<OneSided>,
    /// Of a job of UCX, most bytes first.
    pub endpoints: Vec<EndpointUse>,
    /// What UCX did for this job's library. It is in none of the figures above.
    pub lower_layer: Option<Layer>,
    pub by_rank: Vec<RankUse>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nccl: Option<NcclUse>,
    pub traced: bool,
    pub stuck: Diagnosis,
    pub notes: Vec<String>,
}

impl Job {
    /// With the waits that have not ended.
    pub(crate) fn all_waiting(&self) -> f64 {
        self.time.waiting_seconds + self.stuck.waited_seconds
    }
}

pub(crate) fn api_name<S: Serializer>(api: &Api, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(api.name())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Running,
    #[default]
    Finalized,
    Aborted,
    /// Killed, crashed, or left without `MPI_Finalize`.
    Interrupted,
}

/// How recorded time divides.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Split {
    /// Outside MPI.
    pub compute_seconds: f64,
    /// In a call, before the rank that it needed had come.
    pub waiting_seconds: f64,
    /// The rest of the calls that communicate.
    pub transfer_seconds: f64,
    /// The rest of MPI-IO.
    pub io_seconds: f64,
    /// In calls that the recording cannot divide.
    pub other_seconds: f64,
    /// In calls that have not returned.
    pub unfinished_seconds: f64,
}

impl Split {
    pub fn parts(&self) -> [(&'static str, f64); 6] {
        [
            ("compute", self.compute_seconds),
            ("waiting", self.waiting_seconds),
            ("transfer", self.transfer_seconds),
            ("io", self.io_seconds),
            ("other", self.other_seconds),
            ("unfinished", self.unfinished_seconds),
        ]
    }

    pub fn total(&self) -> f64 {
        self.parts().iter().map(|(_, seconds)| seconds).sum()
    }
}

/// The efficiencies of the POP centre of excellence, each between 0 and 1.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Efficiency {
    /// Load balance times communication.
    pub parallel: f64,
    /// Mean over greatest compute time.
    pub load_balance: f64,
    /// Greatest compute time over run time, which is serialization times transfer.
    pub communication: f64,
    pub serialization: f64,
    /// The run time on an ideal network over the real one.
    pub transfer: f64,
}

/// Code on which one rank spent more time than those that then waited for it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Cause {
    pub rank: u32,
    /// The waiting that began here, on all ranks.
    pub seconds: f64,
    /// How much longer the rank took.
    pub delay_seconds: f64,
    /// Where samples tell, or the call itself if the delay lies in one.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The calls between which the code runs. They are the same if the delay lies in that call.
    pub after: CallAt,
    pub before: CallAt,
    #[serde(skip)]
    pub in_call: bool,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct CallAt {
    pub function: &'static str,
    #[serde(flatten)]
    pub place: Arc<Place>,
}

impl CallAt {
    /// Whether it stands for the start of the journal, which has no place.
    pub(crate) fn is_start(&self) -> bool {
        Api::ALL.iter().any(|api| api.greeting() == self.function)
    }
}

/// What mending each loss would take off the run, in seconds of the run itself.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Savings {
    /// If every rank had the same work between any two meetings.
    pub balance_seconds: f64,
    /// If data moved in no time, and if it did so in collectives only.
    pub network_seconds: f64,
    pub collectives_seconds: f64,
}

/// A loss that the machine has caused. `share` is the part of their run in which the ranks that matter had no core.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "fault", rename_all = "snake_case")]
pub enum MachineFault {
    /// More ranks than cores on these `cpus`.
    SharedCores { ranks: RankSet, cores: u32, cpus: String, host: String, share: f64 },
    /// Something else has taken a rank's cores: other processes, or its own `threads`.
    Starved { rank: u32, cores: u32, threads: Option<u32>, share: f64 },
    /// Its ranks take `factor` times as long as the others over every part of the code.
    SlowHost { host: String, factor: f64 },
}

/// A part of the program that it has named with `MPI_Pcontrol`, with all regions within it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct RegionUse {
    pub name: String,
    pub ranks: u32,
    pub visits: u64,
    pub seconds: f64,
    /// The part of that in calls, and the part of that in waiting.
    pub mpi_seconds: f64,
    pub waiting_seconds: f64,
}

/// A part of the run that differs from those around it. Times are from the start of the job.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Phase {
    pub from_seconds: f64,
    pub to_seconds: f64,
    #[serde(flatten)]
    pub time: Split,
    /// The rank that caused most of its waiting, if one stands out.
    pub late_rank: Option<u32>,
}

impl Mul<f64> for Split {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        let [compute_seconds, waiting_seconds, transfer_seconds, io_seconds, other_seconds, unfinished_seconds] =
            self.parts().map(|(_, seconds)| seconds * factor);
        Self { compute_seconds, waiting_seconds, transfer_seconds, io_seconds, other_seconds, unfinished_seconds }
    }
}

impl AddAssign for Split {
    fn add_assign(&mut self, other: Self) {
        self.compute_seconds += other.compute_seconds;
        self.waiting_seconds += other.waiting_seconds;
        self.transfer_seconds += other.transfer_seconds;
        self.io_seconds += other.io_seconds;
        self.other_seconds += other.other_seconds;
        self.unfinished_seconds += other.unfinished_seconds;
    }
}

/// How much of the run the waiting figures rest on.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Coverage {
    /// Whether any of them is an estimate.
    pub sampled: bool,
    pub compared_calls: u64,
    pub comparable_calls: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Usage {
    pub calls: u64,
    pub engine_calls: u64,
    /// Messages, one-sided transfers and runs of a collective.
    pub operations: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub seconds: f64,
    /// Calls that have not returned, which are not among `calls`, and their part of `seconds`.
    pub unfinished_calls: u64,
    pub unfinished_seconds: f64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.engine_calls = self.engine_calls.saturating_add(other.engine_calls);
        self.operations = self.operations.saturating_add(other.operations);
        self.bytes_sent = self.bytes_sent.saturating_add(other.bytes_sent);
        self.bytes_received = self.bytes_received.saturating_add(other.bytes_received);
        self.seconds += other.seconds;
        self.unfinished_calls += other.unfinished_calls;
        self.unfinished_seconds += other.unfinished_seconds;
    }
}

/// The parts of some calls' time that are known to be waiting and transfer.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Breakdown {
    pub waiting_seconds: f64,
    pub transfer_seconds: f64,
    /// Whether the two are estimated from a sample of the calls.
    pub sampled: bool,
}

impl AddAssign for Breakdown {
    fn add_assign(&mut self, other: Self) {
        self.waiting_seconds += other.waiting_seconds;
        self.transfer_seconds += other.transfer_seconds;
        self.sampled |= other.sampled;
    }
}

/// Of blocking collectives only.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Speed {
    pub algorithm_bytes_per_second: Option<f64>,
    pub bus_bytes_per_second: Option<f64>,
    pub p50_seconds: Option<f64>,
    pub p90_seconds: Option<f64>,
    pub p99_seconds: Option<f64>,
    pub max_seconds: Option<f64>,
}

#[derive(Serialize)]
pub struct FunctionUse {
    pub api: &'static str,
    pub name: &'static str,
    #[serde(flatten)]
    pub usage: Usage,
    #[serde(flatten)]
    pub breakdown: Breakdown,
    #[serde(flatten)]
    pub speed: Speed,
}

#[derive(Serialize)]
pub struct SiteUse {
    pub function: &'static str,
    #[serde(flatten)]
    pub place: Arc<Place>,
    #[serde(flatten)]
    pub usage: Usage,
    #[serde(flatten)]
    pub breakdown: Breakdown,
    /// The few ranks that caused the most waiting here.
    pub late: Vec<Lateness>,
}

#[derive(Serialize)]
pub struct SizeUse {
    pub function: &'static str,
    /// Absent for calls whose size was folded away.
    pub smallest_bytes: Option<u64>,
    pub largest_bytes: Option<u64>,
    #[serde(flatten)]
    pub usage: Usage,
    #[serde(flatten)]
    pub speed: Speed,
}

#[derive(Serialize)]
pub struct CommunicatorUse {
    pub name: String,
    /// In hexadecimal. Absent for the row of calls that have none, or whose communicator was folded away.
    pub id: Option<String>,
    pub ranks: Option<u32>,
    /// These two only for NCCL. A member that left no recording may be unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<Option<u32>>,
    #[serde(flatten)]
    pub usage: Usage,
    #[serde(flatten)]
    pub breakdown: Breakdown,
}

/// The calls of a collective that took one way.
#[derive(Serialize)]
pub struct PathUse {
    pub function: &'static str,
    pub engine: bool,
    /// The engine's algorithm, or why the host got the calls.
    pub detail: String,
    /// The user's rule that chose this way. Absent for a built-in one.
    pub rule: Option<String>,
    /// The sizes of the calls, to within a factor of two.
    pub smallest_bytes: Option<u64>,
    pub largest_bytes: Option<u64>,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Serialize)]
pub struct TagUse {
    pub function: &'static str,
    /// Or the id of an active message's handler. Absent for unmatched wildcards and for tags that were folded away.
    pub tag: Option<u64>,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Serialize)]
pub struct RootUse {
    pub function: &'static str,
    pub root: Option<u32>,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Pair {
    pub from: u32,
    pub to: u32,
    pub messages: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct OneSided {
    pub origin: u32,
    pub target: u32,
    pub calls: u64,
    pub bytes_put: u64,
    pub bytes_got: u64,
}

/// The time that other ranks spent waiting for one.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Lateness {
    pub rank: u32,
    pub seconds: f64,
    /// The part of that in waits that have not ended.
    pub unfinished_seconds: f64,
}

#[derive(Default, Serialize)]
pub struct RankUse {
    pub rank: u32,
    pub host: String,
    pub pid: u32,
    pub elapsed_seconds: f64,
    #[serde(flatten)]
    pub time: Split,
    pub caused_seconds: f64,
    pub calls: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    /// On a core, of all threads; and waiting for one, of the main thread.
    pub cpu_seconds: f64,
    pub core_wait_seconds: f64,
    pub threads: u32,
    pub peak_bytes: u64,
    /// The CPUs that it may use, such as `0-3,8`.
    pub affinity: String,
    /// For equal parts of the job's phases: the shares of all parts of a [`Split`] but compute, in 255ths.
    #[serde(skip)]
    pub over_time: Vec<[u8; 5]>,
    #[serde(skip)]
    pub(crate) file: PathBuf,
    /// Nanoseconds from the start of the job to the start of this rank's recording.
    #[serde(skip)]
    pub(crate) offset: u64,
}
