//! The lines and tables about UCX.

use super::table::{Builder, Cell, Table};
use crate::text::{counted, shortened, volume};
use crate::{FunctionUse, Job, Layer, Usage};

pub fn traffic(functions: &[FunctionUse]) -> String {
    let mut total = Usage::default();
    functions.iter().for_each(|function| total += function.usage);
    let [sent, received] = [total.bytes_sent, total.bytes_received].map(|bytes| volume(bytes as f64));
    format!("{sent} sent and {received} received in {}", counted(total.operations, "operation"))
}

pub fn beneath(job: &Job, layer: &Layer) -> String {
    format!(
        "{}: {}, not added to {}'s figures",
        shortened(&layer.library, 60),
        traffic(&layer.functions),
        job.api.title()
    )
}

/// The job's own, or those of its lower layer.
pub fn endpoints(job: &Job) -> Table<'_> {
    let rows = job.lower_layer.as_ref().map_or(&job.endpoints, |layer| &layer.endpoints);
    Builder::new("endpoints", "UCX endpoints and workers", rows)
        .column("rank", "rank", |row| Cell::Label(row.rank.into()))
        .column("name", "name", |row| Cell::text(&row.name))
        .column("peer", "peer", |row| Cell::maybe(row.peer, |peer| Cell::Label(peer.into())))
        .usage(|row| row.usage)
        .done()
}

pub fn layer_functions(job: &Job) -> Table<'_> {
    let rows: &[FunctionUse] = job.lower_layer.as_ref().map_or(&[], |layer| &layer.functions);
    Builder::new("layer_functions", "Functions of UCX beneath, whose time and bytes are part of those above", rows)
        .column("name", "function", |row| Cell::text(row.name))
        .usage(|row| row.usage)
        .done()
}
