//! Operations as the JSON lines of NVIDIA's NCCL Inspector, for the scripts that read those.
//!
//! Inspector's keys come first and in its order. The format is written out, so that the plugin needs no JSON library.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};
use std::io::{self, Write};

use super::model::*;

/// The number in `NCCL_INSPECTOR_<name>`. An error says what is there instead.
pub fn inspector_setting(name: &str) -> Result<Option<i64>, String> {
    let value = std::env::var_os(format!("NCCL_INSPECTOR_{name}")).unwrap_or_default();
    match value.to_string_lossy().trim().to_ascii_lowercase().as_str() {
        "" => Ok(None),
        "true" | "yes" | "on" => Ok(Some(1)),
        "false" | "no" | "off" => Ok(Some(0)),
        text => text.parse().map(Some).map_err(|_| format!("NCCL_INSPECTOR_{name} is {value:?}, not a whole number")),
    }
}

/// Which operations are written.
#[derive(Clone, Copy, Debug)]
pub struct InspectorFilter {
    pub messages: bool,
    pub least_bytes: u64,
    pub least_source: TimeSource,
}

impl InspectorFilter {
    pub const ALL: Self = Self { messages: true, least_bytes: 0, least_source: TimeSource::Enqueue };
    pub const INSPECTORS: Self = Self { messages: true, least_bytes: 8192, least_source: TimeSource::Gpu };

    /// With the changes that Inspector's variables ask for.
    pub fn with_settings(self, mut setting: impl FnMut(&str) -> Option<i64>) -> Self {
        let source = |required| if required == 0 { TimeSource::Enqueue } else { TimeSource::Gpu };
        Self {
            messages: setting("ENABLE_P2P").map_or(self.messages, |enabled| enabled != 0),
            least_bytes: setting("DUMP_MIN_SIZE_BYTES").map_or(self.least_bytes, |bytes| bytes.max(0) as u64),
            least_source: setting("REQUIRE_KERNEL_TIMING").map_or(self.least_source, source),
        }
    }

    pub fn takes(&self, operation: &Operation) -> bool {
        (self.messages || !operation.is_message())
            && operation.bytes >= self.least_bytes
            && operation.source >= self.least_source
    }
}

/// One rank's lines.
pub struct InspectorLog {
    host: String,
    pid: u32,
    started_unix: u64,
    filter: InspectorFilter,
    verbose: bool,
    /// By communicator, for collectives and then for sends and receives.
    accounts: HashMap<u64, [Account; 2]>,
    dropped: u64,
}

#[derive(Clone, Copy, Default)]
struct Account {
    seen: u64,
    dropped: u64,
    written_lately: u64,
}

impl InspectorLog {
    pub fn new(host: &str, pid: u32, started_unix: u64, filter: InspectorFilter, verbose: bool) -> Self {
        Self { host: host.into(), pid, started_unix, filter, verbose, accounts: HashMap::new(), dropped: 0 }
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    /// Ranks of one process share a file.
    pub fn file_name(&self) -> String {
        Self::name_for(&self.host, self.pid)
    }

    pub fn name_for(host: &str, pid: u32) -> String {
        format!("{}-pid{pid}.log", host.replace(['/', '\0'], "_"))
    }

    /// Notes that these were not lost, without writing them.
    pub fn count(&mut self, log: &[Operation]) {
        log.iter().for_each(|operation| self.account(operation).seen += 1);
    }

    fn account(&mut self, operation: &Operation) -> &mut Account {
        &mut self.accounts.entry(operation.communicator).or_default()[usize::from(operation.is_message())]
    }

    /// Writes a line for each operation that passes the filter, and returns how many.
    pub fn operations(&mut self, members: &[Membership], log: &[Operation], out: &mut impl Write) -> io::Result<u64> {
        let members: HashMap<_, _> = members.iter().map(|member| (member.id, member)).collect();
        let mut written = 0;
        self.count(log);
        for operation in log {
            let Some(member) = members.get(&operation.communicator) else { continue };
            if self.filter.takes(operation) {
                self.account(operation).written_lately += 1;
                written += 1;
                self.head(member, "v4.0", operation.start.saturating_add(operation.nanoseconds), out)?;
                self.performance(member, operation, out)?;
            }
        }
        Ok(written)
    }

    /// Writes a line for each communicator with new losses, and returns all losses so far. Whatever `members` count as
    /// closed has been seen or is gone.
    pub fn losses(&mut self, members: &[Membership], now: u64, out: &mut impl Write) -> io::Result<u64> {
        for member in members {
            let accounts = self.accounts.entry(member.id).or_default();
            let mut figures = Vec::new();
            for ((account, closed), kind) in accounts.iter_mut().zip(member.closed).zip(["coll", "p2p"]) {
                let new = closed.saturating_sub(account.seen).saturating_sub(account.dropped);
                account.dropped += new;
                self.dropped = self.dropped.saturating_add(new);
                figures.push((kind, std::mem::take(&mut account.written_lately), account.dropped, new));
            }
            if figures.iter().any(|&(.., new)| new != 0) {
                let figures = figures.iter().map(|(kind, written, all, new)| {
                    format!(
                        r#""{kind}_records":{written},"{kind}_dropped_total":{all},"{kind}_dropped_since_last_dump":{new}"#
                    )
                });
                self.head(member, "v4.1", now, out)?;
                writeln!(out, r#""dump_stats":{{{}}}}}"#, figures.collect::<Vec<_>>().join(","))?;
            }
        }
        Ok(self.dropped)
    }

    /// Forgets the communicators that the recording no longer lists.
    pub fn keep_only(&mut self, members: &[Membership]) {
        if self.accounts.len() > 2 * members.len() {
            self.accounts.retain(|id, _| members.iter().any(|member| member.id == *id));
        }
    }

    fn microseconds(&self, instant: u64) -> u64 {
        self.started_unix.saturating_add(instant) / 1000
    }

    fn head(&self, member: &Membership, version: &str, at: u64, out: &mut impl Write) -> io::Result<()> {
        let Membership { id, rank, ranks, nodes, .. } = member;
        let (name, host) = (Quoted(if member.name.is_empty() { "unknown" } else { &member.name }), Quoted(&self.host));
        let (revision, at, pid) = (env!("CARGO_PKG_VERSION"), self.microseconds(at), self.pid);
        write!(out, r#"{{"header":{{"id":"{id:#x}","comm_name":{name},"rank":{rank},"n_ranks":{ranks},"#)?;
        write!(out, r#""nnodes":{nodes}}},"metadata":{{"inspector_output_format_version":"{version}","#)?;
        write!(out, r#""git_rev":"allround {revision}","rec_mechanism":"nccl_profiler_interface","#)?;
        write!(out, r#""dump_timestamp_us":{at},"hostname":{host},"pid":{pid}}},"#)
    }

    fn performance(&self, member: &Membership, operation: &Operation, out: &mut impl Write) -> io::Result<()> {
        let Operation { number, bytes, nanoseconds, .. } = *operation;
        let kind = if operation.is_message() { "p2p" } else { "coll" };
        write!(out, r#""{kind}_perf":{{"{kind}":{},"#, Quoted(&operation.name))?;
        if operation.is_message() {
            write!(out, r#""p2p_sn":{number},"p2p_peer":{},"#, operation.peer.map_or(-1, i64::from))?;
        } else {
            let [algorithm, protocol] = [&operation.algorithm, &operation.protocol]
                .map(|it| Quoted(if it.is_empty() { "unknown" } else { it }));
            let sequence = operation.sequence.unwrap_or(number.saturating_sub(1));
            write!(out, r#""coll_algo":{algorithm},"coll_proto":{protocol},"coll_sn":{sequence},"#)?;
        }
        // Scripts divide by the time.
        let (time, source) = ((nanoseconds.saturating_add(500) / 1000).max(1), operation.source.name());
        let (by_algorithm, on_bus) = bandwidth_bytes(operation.function, bytes, member.ranks);
        let [by_algorithm, on_bus] =
            [by_algorithm, on_bus].map(|bytes| if nanoseconds == 0 { 0.0 } else { bytes / nanoseconds as f64 });
        write!(out, r#""{kind}_msg_size_bytes":{bytes},"{kind}_exec_time_us":{time},"#)?;
        write!(out, r#""{kind}_timing_source":"{source}","#)?;
        write!(out, r#""{kind}_algobw_gbs":{by_algorithm:.6},"{kind}_busbw_gbs":{on_bus:.6},"#)?;
        if self.verbose {
            self.trace(kind, operation, out)?;
        }
        if let Some(root) = operation.peer.filter(|_| !operation.is_message()) {
            write!(out, r#""coll_root":{root},"#)?;
        }
        if operation.exchange == Exchange::Part {
            write!(out, r#""p2p_in_alltoall":true,"#)?;
        }
        let (datatype, start) = (operation.datatype.name(), self.microseconds(operation.start));
        write!(out, r#""{kind}_datatype":"{datatype}","{kind}_start_us":{start},"#)?;
        writeln!(
            out,
            r#""{kind}_channel_skew_us":{},"{kind}_partial":{}}}}}"#,
            operation.skew / 1000,
            operation.partial
        )
    }

    fn trace(&self, kind: &str, operation: &Operation, out: &mut impl Write) -> io::Result<()> {
        // The callbacks of an operation are numbered from 1, or on from the number of a send or receive.
        let first = 1_u64.saturating_add(if operation.is_message() { operation.number } else { 0 });
        let after = operation.enqueued_after;
        let nth = |before: u16| first.saturating_add(1 + u64::from(before) + u64::from(before >= after));
        let numbers = |channel: &Channel| [nth(channel.order[0]), nth(channel.order[1] + 1), nth(channel.order[1])];
        let times = |channel: &Channel| [channel.start, channel.stop, channel.stop].map(|at| self.microseconds(at));
        let mut channels: Vec<_> = operation.channels.iter().collect();
        channels.sort_by_key(|channel| channel.id);
        let mut part = |unit: &str, [start, stop]: [u64; 2], of: &dyn Fn(&Channel) -> [u64; 3]| {
            write!(out, r#""event_trace_{unit}":{{"{kind}_start_{unit}":{start},"{kind}_stop_{unit}":{stop},"#)?;
            write!(out, r#""kernel_events":["#)?;
            for (index, channel) in channels.iter().enumerate() {
                let ([start, stop, record], comma) = (of(channel), if index == 0 { "" } else { "," });
                write!(out, r#"{comma}{{"channel_id":{},"kernel_start_{unit}":{start},"#, channel.id)?;
                write!(out, r#""kernel_stop_{unit}":{stop},"kernel_record_{unit}":{record}}}"#)?;
            }
            write!(out, "]}},")
        };
        part("sn", [first, first.saturating_add(1 + u64::from(after))], &numbers)?;
        part("ts", operation.enqueued.map(|at| self.microseconds(at)), &times)
    }
}

struct Quoted<'a>(&'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("\"")?;
        self.0.chars().try_for_each(|c| match c {
            '"' | '\\' => write!(f, "\\{c}"),
            _ if c.is_control() => write!(f, "\\u{:04x}", u32::from(c)),
            _ => write!(f, "{c}"),
        })?;
        f.write_str("\"")
    }
}
