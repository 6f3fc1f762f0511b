//! The tables and the line of the summary that only a job of NCCL has.

use super::table::Cell::{self, *};
use super::table::{Builder, Table};
use crate::Job;
use crate::text::{counted, duration, percent, ratio};

pub fn algorithms(job: &Job) -> Table<'_> {
    let rows = job.nccl.as_ref().map_or(&[][..], |nccl| &nccl.algorithms);
    Builder::new("algorithms", "NCCL's algorithms", rows)
        .column("function", "function", |row| Cell::text(row.function))
        .column("algorithm", "algorithm", |row| Cell::text(&row.algorithm))
        .column("protocol", "protocol", |row| Cell::text(&row.protocol))
        .column("smallest_bytes", "from bytes", |row| Cell::maybe(row.smallest_bytes, Count))
        .column("largest_bytes", "to bytes", |row| Cell::maybe(row.largest_bytes, Count))
        .column("calls", "calls", |row| Count(row.calls))
        .column("timed_calls", "timed", |row| Count(row.timed_calls))
        .column("seconds", "time", |row| Seconds(row.seconds))
        .column("algorithm_bytes_per_second", "algbw", |row| {
            Cell::maybe(row.algorithm_bytes_per_second, BytesPerSecond)
        })
        .column("bus_bytes_per_second", "busbw", |row| Cell::maybe(row.bus_bytes_per_second, BytesPerSecond))
        .column("skew_seconds", "channel skew", |row| Seconds(row.skew_seconds))
        .column("max_skew_seconds", "most in a call", |row| Seconds(row.max_skew_seconds))
        .done()
}

pub fn channels(job: &Job) -> Table<'_> {
    let rows = job.nccl.as_ref().map_or(&[][..], |nccl| &nccl.channels);
    Builder::new("channels", "Skew between channels", rows)
        .column("rank", "rank", |row| Label(row.rank.into()))
        .column("host", "host", |row| Cell::text(&row.host))
        .column("skew_seconds", "skew", |row| Seconds(row.skew_seconds))
        .column("channel", "slowest channel", |row| Label(row.channel.into()))
        .column("channel_calls", "last in calls", |row| Count(row.channel_calls))
        .column("channel_skew_seconds", "its skew", |row| Seconds(row.channel_skew_seconds))
        .done()
}

pub fn skew(job: &Job) -> Option<String> {
    let nccl = job.nccl.as_ref()?;
    let worst = nccl.channels.first()?;
    let skew: f64 = nccl.algorithms.iter().map(|row| row.skew_seconds).sum();
    let share = ratio(skew, nccl.algorithms.iter().map(|row| row.seconds).sum()).min(1.0);
    Some(format!(
        "{} of skew, {} of the collectives' time; most on rank {} ({}), where channel {} ended last in {}",
        duration(skew),
        percent(share),
        worst.rank,
        worst.host,
        worst.channel,
        counted(worst.channel_calls, "call")
    ))
}

pub(super) fn is_untimed(job: &Job) -> bool {
    job.nccl.as_ref().is_some_and(|used| used.is_mostly_untimed && !used.imported)
}

/// For a run with too few kernel times, unless those already show a loss.
pub(super) fn untimed_verdict(job: &Job) -> Option<String> {
    let (used, time) = (job.nccl.as_ref().filter(|_| is_untimed(job))?, &job.time);
    let shows_loss = time.waiting_seconds.max(time.transfer_seconds) >= super::verdict::NOTABLE * time.total();
    match used.calls_compared_on_host.zip(job.late.first()) {
        Some((calls, late)) => Some(format!(
            "rank {} is late by {} in {calls} collectives; the evidence is when each rank made its calls, since their kernels are untimed",
            late.rank,
            duration(late.seconds)
        )),
        None if shows_loss => None,
        None => {
            Some("the recording cannot tell what communication costs: too many of NCCL's operations are untimed".into())
        }
    }
}
