//! One line of Inspector's log, of any version, or of ours.

use allround_record::Function;
use allround_record::nccl::{Exchange, Membership, Operation, TimeSource, function_named};
use serde::Deserialize;
use serde_json::Value;

/// As in a recording.
const MOST_RANKS: u32 = 1 << 22;

pub struct Line {
    pub host: String,
    pub pid: u32,
    pub member: Membership,
    /// Nanoseconds since 1970, as are the instants of the operation.
    pub written: u64,
    pub operation: Option<Operation>,
    /// Otherwise the operation is placed just before the line was written.
    pub has_start: bool,
}

/// Who wrote a line. From format v4.3 on, only the first line of each dump says so.
#[derive(Default)]
pub struct Writer(Option<(Header, Metadata)>);

#[derive(Deserialize)]
struct Json {
    header: Option<Header>,
    metadata: Option<Metadata>,
    #[serde(alias = "p2p_perf")]
    coll_perf: Option<Performance>,
}

#[derive(Clone, Deserialize)]
struct Header {
    id: String,
    #[serde(default)]
    comm_name: String,
    rank: u32,
    n_ranks: u32,
    nnodes: u32,
}

#[derive(Clone, Deserialize)]
struct Metadata {
    dump_timestamp_us: u64,
    hostname: String,
    pid: u32,
}

#[derive(Deserialize)]
struct Performance {
    #[serde(alias = "p2p")]
    coll: String,
    #[serde(alias = "p2p_sn")]
    coll_sn: u64,
    #[serde(alias = "p2p_msg_size_bytes")]
    coll_msg_size_bytes: u64,
    #[serde(alias = "p2p_exec_time_us")]
    coll_exec_time_us: u64,
    #[serde(default, alias = "p2p_timing_source")]
    coll_timing_source: String,
    #[serde(default)]
    coll_algo: String,
    #[serde(default)]
    coll_proto: String,
    #[serde(alias = "coll_root")]
    p2p_peer: Option<i64>,
    #[serde(alias = "p2p_start_us")]
    coll_start_us: Option<u64>,
    #[serde(default)]
    p2p_in_alltoall: bool,
    event_trace_ts: Option<Trace>,
}

#[derive(Deserialize)]
struct Trace {
    #[serde(default)]
    kernel_events: Vec<KernelEvent>,
}

#[derive(Deserialize)]
struct KernelEvent {
    kernel_start_ts: u64,
}

impl Line {
    pub fn parse(text: &str, writer: &mut Writer) -> Result<Self, String> {
        let with_whole_numbers = |_| serde_json::from_value(whole_numbers(serde_json::from_str(text)?));
        let Json { header, metadata, coll_perf } =
            serde_json::from_str(text).or_else(with_whole_numbers).map_err(|error| {
                // The lines that follow belong to this one's communicator, and not to the last.
                writer.0.take_if(|_| text.contains("\"header\""));
                // The position within the line is of no use beside the line's own number.
                error.to_string().split(" at line ").next().unwrap_or_default().to_owned()
            })?;
        if header.is_some() {
            writer.0 = header.zip(metadata);
        }
        let (header, metadata) =
            writer.0.clone().ok_or("neither it nor the line of its dump has a header and metadata")?;
        let Header { rank, n_ranks: ranks, nnodes: nodes, .. } = header;
        let id =
            u64::from_str_radix(header.id.trim_start_matches("0x"), 16).map_err(|_| "the id is not hexadecimal")?;
        if rank >= ranks || ranks > MOST_RANKS {
            return Err(format!("there is no rank {rank} of {ranks}"));
        }
        let name = if header.comm_name == "unknown" { String::new() } else { header.comm_name };
        let written = metadata.dump_timestamp_us.saturating_mul(1000);
        let start = coll_perf.as_ref().and_then(Performance::start);
        Ok(Self {
            host: metadata.hostname,
            pid: metadata.pid,
            member: Membership { id, name, rank, ranks, nodes, ..Membership::default() },
            written,
            operation: coll_perf.map(|performance| performance.operation(id, start, written)),
            has_start: start.is_some(),
        })
    }
}

/// Tools such as pandas write `5663.0`, and a time may have gained a fraction.
fn whole_numbers(value: Value) -> Value {
    match value {
        Value::Number(number) if number.is_f64() => (number.as_f64().unwrap_or_default().round() as i64).into(),
        Value::Array(items) => items.into_iter().map(whole_numbers).collect(),
        Value::Object(fields) => fields.into_iter().map(|(key, value)| (key, whole_numbers(value))).collect(),
        other => other,
    }
}

impl Performance {
    fn start(&self) -> Option<u64> {
        let kernels = self.event_trace_ts.iter().flat_map(|trace| &trace.kernel_events);
        // A channel that never ran is listed with zeroes.
        let first_kernel = kernels.map(|kernel| kernel.kernel_start_ts).filter(|start| *start != 0).min();
        self.coll_start_us.or(first_kernel).map(|start| start.saturating_mul(1000))
    }

    fn operation(self, communicator: u64, start: Option<u64>, written: u64) -> Operation {
        let function =
            if self.coll == "All2All" { Function::NcclAlltoAll } else { function_named(self.coll.as_bytes()) };
        let nanoseconds = self.coll_exec_time_us.saturating_mul(1000);
        let source = TimeSource::ALL.into_iter().find(|source| source.name() == self.coll_timing_source);
        Operation {
            name: self.coll,
            sequence: Some(self.coll_sn),
            // Inspector takes the size of a uint8 to be -1.
            bytes: (self.coll_msg_size_bytes as i64).unsigned_abs(),
            peer: self.p2p_peer.and_then(|peer| peer.try_into().ok()),
            algorithm: self.coll_algo,
            protocol: self.coll_proto,
            exchange: if self.p2p_in_alltoall { Exchange::Part } else { Exchange::None },
            start: start.unwrap_or(written.saturating_sub(nanoseconds)),
            nanoseconds,
            source: source.unwrap_or(TimeSource::Gpu),
            ..Operation::new(function, communicator)
        }
    }
}
