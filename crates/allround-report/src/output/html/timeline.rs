//! The page's timeline, which has a bounded size however many ranks and calls there are.

use std::collections::{BTreeSet, HashMap};

use allround_record::Event;
use serde_json::{Value, json};

use crate::output::{events_of, unfinished_events};
use crate::{Job, RankUse, Reader};

const MOST_LANES: usize = 48;
const LATE_LANES: usize = 8;
const MOST_SLICES: usize = 100_000;
/// How many of its last calls a recording keeps.
const RECENT: usize = 512;

/// One call, or a run of short ones under the name of the longest.
struct Slice<'a> {
    start: u64,
    end: u64,
    /// The time inside the calls.
    busy: u64,
    calls: u64,
    longest: &'a Event,
}

pub fn of(reader: &mut Reader, job: &Job, jobs: usize) -> Value {
    let chosen = choose(job);
    let budget = (MOST_SLICES / jobs / chosen.len().max(1)).max(64);
    let (mut labels, mut label_numbers, mut lanes, mut dropped) = (Vec::new(), HashMap::new(), Vec::new(), 0_u64);
    for rank in chosen {
        let Some((mut recording, sites)) = events_of(reader, rank) else { continue };
        recording.events.extend(unfinished_events(&recording));
        recording.events.sort_by_key(|event| event.start);
        dropped = dropped.saturating_add(recording.dropped_events);
        let slices = merge(&recording.events, budget).into_iter().map(|slice| {
            let (function, place) = (slice.longest.function, sites.get(slice.longest.site));
            let label = *label_numbers.entry((function, place)).or_insert_with(|| {
                labels.push((function.name(), reader.places.get(place).brief()));
                labels.len() - 1
            });
            (rank.offset.saturating_add(slice.start), slice.end - slice.start, label, slice.calls, slice.busy)
        });
        // Calls were dropped before the most recent ones, which follow the trace if there is one.
        let first_recent = recording.events.len().saturating_sub(RECENT + recording.in_progress.len());
        let unkept = recording.events.get(first_recent).filter(|_| recording.dropped_events > 0).map(|next| {
            let traced =
                recording.events[..first_recent].last().map_or(0, |it| it.start.saturating_add(it.nanoseconds));
            [traced, next.start].map(|instant| rank.offset.saturating_add(instant))
        });
        lanes.push(json!({ "rank": rank.rank, "slices": slices.collect::<Vec<_>>(), "unkept": unkept }));
    }
    json!({ "labels": labels, "lanes": lanes, "dropped": dropped, "traced": job.traced })
}

/// The latest ranks, and others spread evenly.
fn choose(job: &Job) -> Vec<&RankUse> {
    let late: BTreeSet<u32> = job.late.iter().take(LATE_LANES).map(|late| late.rank).collect();
    let stride = if job.by_rank.len() <= MOST_LANES { 1 } else { job.by_rank.len().div_ceil(MOST_LANES - LATE_LANES) };
    let chosen =
        job.by_rank.iter().enumerate().filter(|(index, rank)| index % stride == 0 || late.contains(&rank.rank));
    chosen.map(|(_, rank)| rank).collect()
}

/// About `budget` slices. Long calls and long gaps survive, since those are what one looks for.
fn merge(events: &[Event], budget: usize) -> Vec<Slice<'_>> {
    let end = |event: &Event| event.start.saturating_add(event.nanoseconds);
    let span = events.iter().map(end).max().unwrap_or(0) - events.first().map_or(0, |event| event.start);
    let resolution = if events.len() <= budget { 0 } else { 2 * (span / budget as u64) + 1 };
    let mut slices: Vec<Slice> = Vec::new();
    for event in events {
        match slices.last_mut() {
            Some(slice) if end(event) - slice.start < resolution => {
                (slice.end, slice.calls) = (slice.end.max(end(event)), slice.calls + 1);
                slice.busy = slice.busy.saturating_add(event.nanoseconds);
                if event.nanoseconds > slice.longest.nanoseconds {
                    slice.longest = event;
                }
            }
            _ => slices.push(Slice {
                start: event.start,
                end: end(event),
                busy: event.nanoseconds,
                calls: 1,
                longest: event,
            }),
        }
    }
    slices
}
