//! The complete tables of a job.

use std::sync::Arc;

use allround_record::Api;

use super::table::Cell::{self, *};
use super::table::{Builder, Table};
use super::ucx;
use crate::text::{file_name, ratio};
use crate::{Breakdown, CallAt, Job, Place, RankUse, Speed, TagUse, Usage};

pub const NAMES: [&str; 21] = [
    "functions",
    "sites",
    "late",
    "causes",
    "phases",
    "regions",
    "files",
    "io_sites",
    "sizes",
    "communicators",
    "paths",
    "roots",
    "tags",
    "by_rank",
    "pairs",
    "one_sided",
    "endpoints",
    "layer_functions",
    "layer_tags",
    "algorithms",
    "channels",
];

/// In the order of [`NAMES`].
pub fn of(job: &Job) -> [Table<'_>; NAMES.len()] {
    let rank = |rank: u32| Label(rank.into());
    [
        Builder::new("functions", "Functions", &job.functions)
            .column("name", "function", |row| Cell::text(row.name))
            .usage(|row| row.usage)
            .breakdown(|row| row.breakdown)
            .speed(|row| row.speed)
            .column("unfinished_seconds", "unfinished", |row| unfinished(row.usage.unfinished_seconds))
            .done(),
        Builder::new("sites", "Call sites", &job.sites)
            .column("function", "function", |row| Cell::text(row.function))
            .usage(|row| row.usage)
            .breakdown(|row| row.breakdown)
            .column("latest_rank", "late rank", move |row| Cell::maybe(row.late.first(), |late| rank(late.rank)))
            .place(|row| &row.place)
            .column("unfinished_seconds", "unfinished", |row| unfinished(row.usage.unfinished_seconds))
            .done(),
        Builder::new("late", "Waiting caused by each rank", &job.late)
            .column("rank", "rank", move |row| rank(row.rank))
            .column("seconds", "others waited", |row| {
                if job.sample.sampled { Estimate(row.seconds) } else { Seconds(row.seconds) }
            })
            .column("share", "share", |row| Fraction(ratio(row.seconds, job.all_waiting())))
            .column("unfinished_seconds", "unfinished", |row| unfinished(row.unfinished_seconds))
            .done(),
        Builder::new("causes", "Where the waiting began", &job.causes)
            .column("rank", "rank", move |row| rank(row.rank))
            .column("seconds", "others waited", |row| Seconds(row.seconds))
            .column("delay_seconds", "delay", |row| Seconds(row.delay_seconds))
            .column("function", "in", |row| Cell::maybe(row.function.as_ref(), Cell::text))
            .column("line", "line", |row| {
                Cell::maybe(row.file.as_ref().zip(row.line), |(file, line)| Text(format!("{}:{line}", file_name(file))))
            })
            .column("after", "after", |row| if row.in_call { Empty } else { call_at(&row.after) })
            .column("before", "before", |row| call_at(&row.before))
            .done(),
        Builder::new("phases", "Phases", &job.phases)
            .column("from_seconds", "from", |row| Seconds(row.from_seconds))
            .column("to_seconds", "to", |row| Seconds(row.to_seconds))
            .column("compute", "compute", |row| Fraction(ratio(row.time.compute_seconds, row.time.total())))
            .column("waiting", "waiting", |row| Fraction(ratio(row.time.waiting_seconds, row.time.total())))
            .column("transfer", "transfer", |row| Fraction(ratio(row.time.transfer_seconds, row.time.total())))
            .column("io", "I/O", |row| Fraction(ratio(row.time.io_seconds, row.time.total())))
            .column("late_rank", "late rank", move |row| Cell::maybe(row.late_rank, rank))
            .done(),
        Builder::new("regions", "Regions", &job.regions)
            .column("name", "name", |row| Cell::text(&row.name))
            .column("ranks", "ranks", |row| Count(row.ranks.into()))
            .column("visits", "visits", |row| Count(row.visits))
            .column("seconds", "time", |row| Seconds(row.seconds))
            .column("mpi_seconds", "in MPI", |row| Seconds(row.mpi_seconds))
            .column("waiting_seconds", "waiting", |row| Seconds(row.waiting_seconds))
            .done(),
        super::files::files(job),
        super::files::sites(job),
        Builder::new("sizes", "Sizes", &job.sizes)
            .column("function", "function", |row| Cell::text(row.function))
            .column("smallest_bytes", "from bytes", |row| Cell::maybe(row.smallest_bytes, Count))
            .column("largest_bytes", "to bytes", |row| Cell::maybe(row.largest_bytes, Count))
            .usage(|row| row.usage)
            .speed(|row| row.speed)
            .done(),
        Builder::new("communicators", "Communicators and windows", &job.communicators)
            .column("name", "name", |row| Cell::text(&row.name))
            .column("id", "", |row| Cell::maybe(row.id.as_ref(), |id| Text(format!("0x{id}"))))
            .column("ranks", "ranks", |row| Cell::maybe(row.ranks, |ranks| Count(ranks.into())))
            .column("nodes", "nodes", |row| Cell::maybe(row.nodes, |nodes| Count(nodes.into())))
            .usage(|row| row.usage)
            .breakdown(|row| row.breakdown)
            .done(),
        Builder::new("paths", "Who served the collectives", &job.paths)
            .column("function", "function", |row| Cell::text(row.function))
            .column("calls", "calls", |row| Count(row.usage.calls))
            .column("seconds", "time", |row| Seconds(row.usage.seconds))
            .column("smallest_bytes", "from bytes", |row| Cell::maybe(row.smallest_bytes, Count))
            .column("largest_bytes", "to bytes", |row| Cell::maybe(row.largest_bytes, Count))
            .column("served_by", "by", |row| Cell::text(if row.engine { "engine" } else { "host" }))
            .column("detail", "algorithm or reason", |row| Cell::text(&row.detail))
            .done(),
        Builder::new("roots", "Roots", &job.roots)
            .column("function", "function", |row| Cell::text(row.function))
            .column("root", "root", move |row| row.root.map_or(Cell::text("other"), rank))
            .usage(|row| row.usage)
            .done(),
        tags("tags", "Tags", &job.tags, job.api),
        Builder::new("by_rank", "Ranks", &job.by_rank)
            .column("rank", "rank", move |row| rank(row.rank))
            .column("host", "host", |row| Cell::text(&row.host))
            .column("elapsed_seconds", "elapsed", |row| Seconds(row.elapsed_seconds))
            .column("compute_seconds", "compute", |row| Seconds(row.time.compute_seconds))
            .column("waiting_seconds", "waiting", |row| Seconds(row.time.waiting_seconds))
            .column("transfer_seconds", "transfer", |row| Seconds(row.time.transfer_seconds))
            .column("io_seconds", "I/O", |row| Cell::maybe(Some(row.time.io_seconds).filter(|it| *it > 0.0), Seconds))
            .column("other_seconds", "other calls", |row| Seconds(row.time.other_seconds))
            .column("unfinished_seconds", "unfinished", |row| Seconds(row.time.unfinished_seconds))
            .column("caused_seconds", "caused", |row| Seconds(row.caused_seconds))
            .column("calls", "calls", |row| Count(row.calls))
            .column("bytes_sent", "bytes sent", |row| Count(row.bytes_sent))
            .column("bytes_received", "received", |row| Count(row.bytes_received))
            .column("cpu_seconds", "CPU", |row| known(row, Seconds(row.cpu_seconds)))
            .column("core_wait_seconds", "no core", |row| known(row, Seconds(row.core_wait_seconds)))
            .column("affinity", "CPUs", |row| known(row, Cell::text(&row.affinity)))
            .column("threads", "threads", |row| known(row, Count(row.threads.into())))
            .column("peak_bytes", "peak bytes", |row| known(row, Count(row.peak_bytes)))
            .done(),
        Builder::new("pairs", "Point-to-point traffic", &job.pairs)
            .column("from", "from", move |row| rank(row.from))
            .column("to", "to", move |row| rank(row.to))
            .column("messages", "messages", |row| Count(row.messages))
            .column("bytes", "bytes", |row| Count(row.bytes))
            .done(),
        Builder::new("one_sided", "One-sided traffic", &job.one_sided)
            .column("origin", "origin", move |row| rank(row.origin))
            .column("target", "target", move |row| rank(row.target))
            .column("calls", "calls", |row| Count(row.calls))
            .column("bytes_put", "bytes put", |row| Count(row.bytes_put))
            .column("bytes_got", "bytes got", |row| Count(row.bytes_got))
            .done(),
        ucx::endpoints(job),
        ucx::layer_functions(job),
        tags("layer_tags", "Tags in UCX beneath", job.lower_layer.as_ref().map_or(&[], |layer| &layer.tags), Api::Ucx),
        super::nccl::algorithms(job),
        super::nccl::channels(job),
    ]
}

/// The part of a row's time that is in calls which have not returned.
pub(super) fn unfinished(seconds: f64) -> Cell {
    if seconds > 0.0 { Seconds(seconds) } else { Empty }
}

fn call_at(call: &CallAt) -> Cell {
    Text(if call.is_start() { call.function.into() } else { call.place.call(call.function) })
}

/// Empty where the recording has nothing on the machine.
fn known(rank: &RankUse, cell: Cell) -> Cell {
    if rank.threads == 0 { Empty } else { cell }
}

fn tags<'a>(name: &'static str, title: &'static str, rows: &'a [TagUse], api: Api) -> Table<'a> {
    // UCX's are made of bit fields.
    let cell = move |tag: u64| if api == Api::Ucx { Text(format!("{tag:#x}")) } else { Label(tag) };
    Builder::new(name, title, rows)
        .column("function", "function", |row| Cell::text(row.function))
        .column("tag", "tag", move |row| row.tag.map_or(Cell::text("other"), cell))
        .usage(|row| row.usage)
        .done()
}

impl<'a, T: 'a> Builder<'a, T> {
    pub(super) fn usage(self, of: fn(&T) -> Usage) -> Self {
        self.column("calls", "calls", move |row| Count(of(row).calls))
            .column("engine_calls", "", move |row| Count(of(row).engine_calls))
            .column("operations", "", move |row| Count(of(row).operations))
            .column("bytes_sent", "bytes sent", move |row| Count(of(row).bytes_sent))
            .column("bytes_received", "received", move |row| Count(of(row).bytes_received))
            .column("seconds", "time", move |row| Seconds(of(row).seconds))
    }

    pub(super) fn place(self, of: fn(&T) -> &Arc<Place>) -> Self {
        self.column("site", "site", move |row| Cell::text(of(row)))
            .column("caller", "", move |row| Cell::maybe(of(row).caller.as_ref(), Cell::text))
            .column("", "in", move |row| Cell::maybe(of(row).function(), Cell::text))
            .column("called_from", "called from", move |row| Cell::maybe(of(row).route(), Text))
    }

    fn breakdown(self, of: fn(&T) -> Breakdown) -> Self {
        self.column("waiting_seconds", "waiting", move |row| part(of(row), of(row).waiting_seconds))
            .column("transfer_seconds", "transfer", move |row| part(of(row), of(row).transfer_seconds))
            .column("sampled", "", move |row| Cell::text(of(row).sampled))
    }

    fn speed(self, of: fn(&T) -> Speed) -> Self {
        self.column("algorithm_bytes_per_second", "algbw", move |row| {
            Cell::maybe(of(row).algorithm_bytes_per_second, BytesPerSecond)
        })
        .column("bus_bytes_per_second", "busbw", move |row| Cell::maybe(of(row).bus_bytes_per_second, BytesPerSecond))
        .column("p50_seconds", "p50", move |row| Cell::maybe(of(row).p50_seconds, Seconds))
        .column("p90_seconds", "p90", move |row| Cell::maybe(of(row).p90_seconds, Seconds))
        .column("p99_seconds", "p99", move |row| Cell::maybe(of(row).p99_seconds, Seconds))
        .column("max_seconds", "max", move |row| Cell::maybe(of(row).max_seconds, Seconds))
    }
}

/// Empty for calls that cannot be divided, where 0 would say that nobody waited.
pub(super) fn part(breakdown: Breakdown, seconds: f64) -> Cell {
    match breakdown {
        Breakdown { waiting_seconds: 0.0, transfer_seconds: 0.0, .. } => Empty,
        Breakdown { sampled: true, .. } => Estimate(seconds),
        _ => Seconds(seconds),
    }
}
