//! MPI-IO in words and in tables.

use super::table::{Builder, Cell, Table};
use crate::text::{counted, duration, percent, ratio, volume};
use crate::{FileUse, Job};

fn name(path: &Option<String>) -> &str {
    path.as_deref().unwrap_or("other files")
}

/// What became of a file's time.
fn traffic(file: &FileUse) -> String {
    let moved = |bytes: u64, verb: &str, rate: Option<f64>| {
        Some(format!("{} {verb} at {}/s", volume(bytes as f64), volume(rate?)))
    };
    let managing = ratio(file.managing_seconds, file.seconds);
    let parts = [
        moved(file.bytes_written, "written", file.write_bytes_per_second),
        moved(file.bytes_read, "read", file.read_bytes_per_second),
        (managing >= 0.25).then(|| format!("{} of the time in opening, closing and the like", percent(managing))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// The summary's first line, for a job whose largest loss is this share of I/O.
pub(super) fn verdict(job: &Job, share: f64) -> String {
    let site = job.io_sites.first().map(|site| format!(", most in {}", site.place.call(site.function)));
    let file = job.files.first().map(|file| format!("; {}: {}", name(&file.path), traffic(file)));
    format!("MPI-IO takes {} of the run{}{}", percent(share), site.unwrap_or_default(), file.unwrap_or_default())
}

/// The summary's line on I/O.
pub(super) fn fact(job: &Job) -> Option<String> {
    let (file, others) = job.files.split_first()?;
    let mut fact = format!("{} in {}: {}", duration(file.seconds), name(&file.path), traffic(file));
    if !others.is_empty() {
        let seconds = others.iter().map(|file| file.seconds).sum();
        fact += &format!("; {} in {}", duration(seconds), counted(others.len() as u64, "other file"));
    }
    Some(fact)
}

pub(super) fn files(job: &Job) -> Table<'_> {
    let rate = |rate| Cell::maybe(rate, Cell::BytesPerSecond);
    Builder::new("files", "Files", &job.files)
        .column("path", "file", |row| Cell::text(name(&row.path)))
        .column("ranks", "ranks", |row| Cell::Count(row.ranks.into()))
        .column("calls", "calls", |row| Cell::Count(row.calls))
        .column("bytes_written", "bytes written", |row| Cell::Count(row.bytes_written))
        .column("bytes_read", "read", |row| Cell::Count(row.bytes_read))
        .column("seconds", "time", |row| Cell::Seconds(row.seconds))
        .column("managing_seconds", "managing", |row| Cell::Seconds(row.managing_seconds))
        .column("write_bytes_per_second", "writing", move |row| rate(row.write_bytes_per_second))
        .column("read_bytes_per_second", "reading", move |row| rate(row.read_bytes_per_second))
        .done()
}

pub(super) fn sites(job: &Job) -> Table<'_> {
    Builder::new("io_sites", "I/O by site", &job.io_sites)
        .column("function", "function", |row| Cell::text(row.function))
        .column("calls", "calls", |row| Cell::Count(row.calls))
        .column("bytes_written", "bytes written", |row| Cell::Count(row.bytes_written))
        .column("bytes_read", "read", |row| Cell::Count(row.bytes_read))
        .column("seconds", "time", |row| Cell::Seconds(row.seconds))
        .column("bytes_per_second", "bandwidth", |row| Cell::maybe(row.bytes_per_second, Cell::BytesPerSecond))
        .column("path", "file", |row| Cell::maybe(row.path.as_ref(), Cell::text))
        .place(|row| &row.place)
        .done()
}
