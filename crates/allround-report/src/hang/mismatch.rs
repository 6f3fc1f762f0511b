//! Finds the first call on a communicator about which its members disagree.

use std::collections::{BTreeMap, BTreeSet};

use allround_plan::Collective::*;
use allround_record::{Arguments, Ending, Function, Kind, Op, Peer, Series};

use super::state::{Doing, needs};
use super::{Diagnosis, Scene};
use crate::RankSet;
use crate::symbols::PlaceId;
use crate::text::counted;

const SIDES_SHOWN: usize = 4;

/// One rank's version of a call. Of a call that has returned, only the function and the root are known.
struct Version {
    rank: u32,
    function: Function,
    place: PlaceId,
    root: Peer,
    op: Option<Op>,
    bytes: Option<u64>,
}

/// The size of a call, if MPI requires it to be the same on all ranks.
pub(super) fn shared_size(call: &Arguments) -> Option<u64> {
    let Kind::Collective(collective, _) = call.function.kind() else { return None };
    let vector = matches!(collective, Allreduce | Bcast | Reduce | Scan | Exscan);
    let block = matches!(collective, Allgather | Alltoall | Gather | Scatter | ReduceScatterBlock);
    (vector || block).then_some(call.bytes)
}

pub(super) fn find(scene: &Scene, diagnosis: &mut Diagnosis) {
    let aborted = scene.states.iter().any(|state| matches!(state.ending, Ending::Aborted(_)));
    if !aborted && scene.states.iter().all(|state| state.blocked(scene.alive).next().is_none()) {
        return;
    }
    let mut calls: BTreeMap<(u64, u64), Vec<Version>> = BTreeMap::new();
    for state in scene.states {
        let rank = state.rank;
        for past in &state.history {
            let version =
                Version { rank, function: past.function, place: past.place, root: past.root, op: None, bytes: None };
            calls.entry((past.communicator, past.sequence)).or_default().push(version);
        }
        for activity in &state.activities {
            let Doing::Call(call) = &activity.doing else { continue };
            for need in needs(call).filter(|need| need.function.is_ordered()) {
                let Some(key) = need.communicator.zip(need.sequence) else { continue };
                let Arguments { function, peer: root, op, .. } = *need;
                calls.entry(key).or_default().push(Version {
                    rank,
                    function,
                    place: activity.place,
                    root,
                    op,
                    bytes: shared_size(need),
                });
            }
        }
    }

    let (mut explained, mut odd) = (BTreeSet::new(), Vec::new());
    for (&(communicator, sequence), versions) in &calls {
        let (series, sequence) = Series::split(sequence);
        if explained.contains(&communicator) || series.is_optional() {
            continue;
        }
        let Some((what, sides)) = difference(scene, versions) else { continue };
        explained.insert(communicator);
        let voters: u64 = sides.iter().map(|(ranks, _)| ranks.len()).sum();
        let has_majority = sides.last().is_some_and(|(ranks, _)| 2 * ranks.len() > voters);
        odd.extend(sides[..sides.len() - usize::from(has_majority)].iter().flat_map(|(ranks, _)| ranks.iter()));

        let said = |(ranks, did): &(RankSet, String)| format!("{ranks} {did}");
        let few: Vec<_> = sides[..sides.len() - 1].iter().take(SIDES_SHOWN - 1).map(said).collect();
        let (most, name) = (said(&sides[sides.len() - 1]), scene.communicators.name(communicator));
        diagnosis.findings.push(format!("{what}: {}, but {most} (call {sequence} on {name})", few.join(", ")));
    }
    diagnosis.odd_ranks = odd.into_iter().collect();
}

/// What differs, and who did what, the smallest side first.
fn difference(scene: &Scene, versions: &[Version]) -> Option<(String, Vec<(RankSet, String)>)> {
    let called = |function: Function, first: &Version| format!("called {}", scene.call_at(function, first.place));
    if let Some(sides) = sides(versions, |version| Some(version.function), called) {
        return Some(("the calls differ".into(), sides));
    }
    let root = |version: &Version| if let Peer::Rank(root) = version.root { Some(root) } else { None };
    let (argument, sides) = None
        .or_else(|| Some(("root", sides(versions, root, |root, _| format!("passed root {root}"))?)))
        .or_else(|| Some(("op", sides(versions, |version| version.op, |op, _| format!("passed {}", op.name()))?)))
        .or_else(|| {
            Some((
                "size",
                sides(versions, |version| version.bytes, |bytes, _| format!("passed {}", counted(bytes, "byte")))?,
            ))
        })?;
    Some((format!("the {argument} differs in {}", scene.call_at(versions[0].function, versions[0].place)), sides))
}

fn sides<T: Ord + Copy>(
    versions: &[Version],
    value: impl Fn(&Version) -> Option<T>,
    words: impl Fn(T, &Version) -> String,
) -> Option<Vec<(RankSet, String)>> {
    let mut by_value: BTreeMap<T, Vec<&Version>> = BTreeMap::new();
    for version in versions {
        if let Some(value) = value(version) {
            by_value.entry(value).or_default().push(version);
        }
    }
    (by_value.len() > 1).then(|| {
        let side = |(value, side): (T, Vec<&Version>)| {
            (side.iter().map(|version| version.rank).collect(), words(value, side[0]))
        };
        let mut sides: Vec<(RankSet, String)> = by_value.into_iter().map(side).collect();
        sides.sort_by_key(|(ranks, _)| ranks.len());
        sides
    })
}
