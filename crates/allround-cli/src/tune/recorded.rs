//! The shapes that a recorded job spent its time in.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use allround_plan::Collective;
use allround_plan::rules::Bounds;
use allround_record::{Api, Recording, Row, SizeClass};
use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::shape::{Shape, in_whole_elements};
use crate::say;
use allround_measure::blocks::Weights;
use allround_measure::case::Kind;

const MOST_SHAPES: usize = 256;

#[derive(Default)]
struct Use {
    nanoseconds: f64,
    /// The sum over the ranks, divided by their number.
    calls: f64,
    /// The size and the stride of the row with the most runs.
    busiest: (u64, u64, usize),
    /// Where blocks are uneven, each row's rank, runs, bytes of that rank's block in all of them, and time.
    blocks: Vec<(u32, f64, f64, f64)>,
}

impl Use {
    /// The mean block, the range of the rows' blocks that take a noticeable time, and each rank's part.
    fn uneven(&self) -> (u64, Bounds, Weights) {
        let mut by_rank = BTreeMap::<u32, (f64, f64)>::new();
        for &(rank, runs, bytes, _) in &self.blocks {
            let total = by_rank.entry(rank).or_default();
            *total = (total.0 + runs, total.1 + bytes);
        }
        let means = by_rank.values().map(|(runs, bytes)| bytes / runs);
        let mean = in_whole_elements((means.clone().sum::<f64>() / by_rank.len() as f64) as u64);
        let noticeable = self.blocks.iter().filter(|row| row.3 >= self.nanoseconds / (20 * by_rank.len()) as f64);
        // A row's size as the mean block of its calls, by how its rank's blocks compare with the others'.
        let sizes = noticeable.filter(|row| row.2 > 0.0).map(|&(rank, runs, bytes, _)| {
            let (all_runs, all_bytes) = by_rank[&rank];
            in_whole_elements((mean as f64 * (bytes / runs) / (all_bytes / all_runs)) as u64)
        });
        let range = Bounds { min: sizes.clone().fold(mean, u64::min), max: sizes.fold(mean, u64::max) };
        (mean, range, Weights::of(means))
    }
}

/// The costliest first. An empty `kinds` means all.
pub fn shapes(folder: &Path, kinds: &[Kind]) -> Result<Vec<Shape>> {
    let files = allround_record::files_in(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let mut uses = BTreeMap::<(Collective, u32, SizeClass), Use>::new();
    for file in files {
        match Recording::read_with_events(&file, 0) {
            Ok(recording) if recording.api == Api::Mpi => add(&recording, &mut uses),
            Ok(_) => {}
            Err(error) => say(error),
        }
    }
    let mut uses: Vec<_> = uses.into_iter().collect();
    uses.sort_by(|(_, one), (_, other)| other.nanoseconds.total_cmp(&one.nanoseconds));

    let (mut shapes, mut unmeasurable) = (Vec::new(), BTreeSet::new());
    for ((collective, ranks, class), used @ Use { calls, busiest: (_, bytes, stride), .. }) in uses {
        let shape =
            |kind, (bytes, sizes, weights)| Shape { kind, ranks: ranks as usize, stride, bytes, sizes, weights, calls };
        match Kind::value_variants().iter().find(|kind| kind.collective() == collective) {
            None => _ = unmeasurable.insert(collective.name()),
            Some(kind) if !kinds.is_empty() && !kinds.contains(kind) => {}
            Some(&Kind::Barrier) => shapes.push(shape(Kind::Barrier, (0, Bounds::ANY, Weights::default()))),
            Some(&kind) if kind.is_uneven() => shapes.push(shape(kind, used.uneven())),
            Some(_) if class == SizeClass(0) => {}
            Some(&kind) => {
                let sizes = Bounds { min: class.smallest(), max: class.largest() };
                shapes.push(shape(kind, (in_whole_elements(bytes), sizes, Weights::default())));
            }
        }
    }
    if kinds.is_empty() && !unmeasurable.is_empty() {
        say(format_args!("the job also calls {}, which cannot be tuned", Vec::from_iter(unmeasurable).join(", ")));
    }
    ensure!(!shapes.is_empty(), "{} holds no recording of a collective that can be tuned", folder.display());
    if shapes.len() > MOST_SHAPES {
        say(format_args!("measuring the {MOST_SHAPES} costliest of {} shapes", shapes.len()));
        shapes.truncate(MOST_SHAPES);
    }
    Ok(shapes)
}

fn add(recording: &Recording, uses: &mut BTreeMap<(Collective, u32, SizeClass), Use>) {
    for row in recording.rows.iter().filter(|row| row.ranks > 1 && row.totals.operations > 0) {
        let allround_record::Kind::Collective(collective, _) = row.function.kind() else { continue };
        let class = row.size.filter(|_| collective.has_common_size()).unwrap_or(SizeClass(0));
        let (runs, total) = (row.totals.operations, uses.entry((collective, row.ranks, class)).or_default());
        total.nanoseconds += row.totals.nanoseconds as f64;
        total.calls += runs as f64 / f64::from(recording.ranks.max(1));
        if !collective.has_common_size() {
            let own = match collective {
                Collective::Scatterv | Collective::ReduceScatter => row.totals.bytes_received,
                Collective::Alltoallv => row.totals.bytes_sent / u64::from(row.ranks),
                _ => row.totals.bytes_sent,
            };
            total.blocks.push((recording.rank, runs as f64, own as f64, row.totals.nanoseconds as f64));
        }
        if runs > total.busiest.0 {
            total.busiest = (runs, mean_size(row, class), stride(recording, row));
        }
    }
}

/// A rank sends or receives either one block or one for each rank, and the class tells which.
fn mean_size(row: &Row, class: SizeClass) -> u64 {
    let moved = [row.totals.bytes_sent, row.totals.bytes_received].map(|bytes| bytes / row.totals.operations);
    let mut guesses = moved.into_iter().chain(moved.map(|bytes| bytes / u64::from(row.ranks)));
    guesses.find(|&bytes| SizeClass::of(bytes) == class).unwrap_or(class.smallest())
}

/// The mean distance between the communicator's members, which decides how many nodes they span.
fn stride(recording: &Recording, row: &Row) -> usize {
    let known = recording.communicators.iter().find(|known| Some(known.id) == row.communicator);
    let members = || known.into_iter().flat_map(|known| known.members.iter()).filter(|&rank| rank < recording.ranks);
    let span = members().max().zip(members().min()).map_or(0, |(last, first)| last - first);
    (span / (row.ranks - 1)).max(1) as usize
}
