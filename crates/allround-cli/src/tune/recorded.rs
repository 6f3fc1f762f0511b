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
use allround_measure::case::Kind;

const MOST_SHAPES: usize = 256;

#[derive(Default)]
struct Use {
    nanoseconds: f64,
    /// The sum over the ranks, divided by their number.
    calls: f64,
    /// The size and the stride of the row with the most runs.
    busiest: (u64, u64, usize),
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
    for ((collective, ranks, class), Use { calls, busiest: (_, bytes, stride), .. }) in uses {
        let ranks = ranks as usize;
        match Kind::value_variants().iter().find(|kind| kind.collective() == collective) {
            None => _ = unmeasurable.insert(collective.name()),
            Some(kind) if !kinds.is_empty() && !kinds.contains(kind) => {}
            Some(&Kind::Barrier) => {
                shapes.push(Shape { kind: Kind::Barrier, ranks, stride, bytes: 0, sizes: Bounds::ANY, calls })
            }
            Some(_) if class == SizeClass(0) => {}
            Some(&kind) => {
                let sizes = Bounds { min: class.smallest(), max: class.largest() };
                shapes.push(Shape { kind, ranks, stride, bytes: in_whole_elements(bytes), sizes, calls });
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
        let class = row.size.filter(|_| collective != Collective::Barrier).unwrap_or(SizeClass(0));
        let (runs, total) = (row.totals.operations, uses.entry((collective, row.ranks, class)).or_default());
        total.nanoseconds += row.totals.nanoseconds as f64;
        total.calls += runs as f64 / f64::from(recording.ranks.max(1));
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
