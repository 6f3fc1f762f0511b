//! Cuts a recording's totals down to a part of the run, in proportion to the journal's calls in that part.

use std::collections::HashMap;
use std::ops::Range;

use allround_record::{Function, Journal, Recording};

use crate::text::ratio;

pub fn narrow(recording: &mut Recording, journal: &mut Journal, span: &Range<u64>) {
    let within = |from: u64, to: u64| to.min(span.end).saturating_sub(from.max(span.start));
    // For each site: its calls and its time, each within the span and in all.
    let mut sites = HashMap::<(Function, Option<usize>), [f64; 4]>::new();
    for call in &journal.calls {
        let (weight, time) = (journal.windows.weight(call), (call.end - call.start) as f64);
        let own = [span.contains(&call.end).into(), 1.0, within(call.start, call.end) as f64, time];
        let sums = sites.entry((call.function, call.site.map(usize::from))).or_default();
        *sums = std::array::from_fn(|index| sums[index] + weight * own[index]);
    }
    let usual = ratio(within(0, recording.elapsed) as f64, recording.elapsed as f64);
    let shares = |function, site| match sites.get(&(function, site)) {
        Some(&[calls, all_calls, time, all_time]) if all_calls > 0.0 => (calls / all_calls, ratio(time, all_time)),
        _ => (usual, usual),
    };
    let scale = |value: &mut u64, share: f64| *value = (*value as f64 * share).round() as u64;
    // What is left of the messages and of MPI-IO, which their own tables are scaled by.
    let mut kinds = [[0.0; 2]; 2];
    for row in &mut recording.rows {
        let ((calls, time), totals) = (shares(row.function, row.site), &mut row.totals);
        let (kind, operations) = (&mut kinds[usize::from(row.function.is_io())], totals.operations as f64);
        *kind = [kind[0] + calls * operations, kind[1] + operations];
        let counts = [&mut totals.calls, &mut totals.operations, &mut totals.bytes_sent, &mut totals.bytes_received];
        counts.into_iter().for_each(|count| scale(count, calls));
        scale(&mut totals.nanoseconds, time);
        totals.calls = totals.calls.max((totals.nanoseconds > 0).into());
    }
    recording.rows.retain(|row| row.totals.calls > 0 || row.totals.operations > 0);
    let [messages, io] = kinds.map(|[left, all]| ratio(left, all));
    for it in &mut recording.peers {
        let counts = [&mut it.messages_sent, &mut it.bytes_sent, &mut it.messages_received, &mut it.bytes_received];
        counts
            .into_iter()
            .chain([&mut it.one_sided_calls, &mut it.bytes_put, &mut it.bytes_got])
            .for_each(|it| scale(it, messages));
    }
    for it in &mut recording.files {
        let times = [&mut it.reading_nanoseconds, &mut it.writing_nanoseconds, &mut it.managing_nanoseconds];
        times
            .into_iter()
            .chain([&mut it.calls, &mut it.bytes_read, &mut it.bytes_written])
            .for_each(|it| scale(it, io));
    }
    recording.files.retain(|file| file.calls > 0);
    scale(&mut recording.paused, usual);
    recording.histograms.clear();
    journal.regions.clear();
}
