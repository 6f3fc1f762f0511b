//! Finds the first call on a communicator about which its members disagree.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use allround_plan::Collective::*;
use allround_record::{Arguments, Ending, Function, InProgress, Kind, Op, Peer, Recording, Series};

use super::state::{Past, RankState, needs};
use super::{Diagnosis, Scene, drift};
use crate::RankSet;
use crate::symbols::{PlaceId, Places};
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
    (vector || block || collective == ReduceScatter && call.function.is_torch()).then_some(call.bytes)
}

/// For calls that the engine has refused.
pub(super) fn find_recorded(scene: &Scene, diagnosis: &mut Diagnosis) {
    let Some((state, (message, call))) = scene.states.iter().find_map(|it| Some((it, it.mismatch.as_ref()?))) else {
        return;
    };
    let key = call.as_ref().and_then(|(call, _)| versions_of(state.rank, call, PlaceId::default()).next());
    find(scene, diagnosis, key.as_ref().map(|((communicator, _), _)| *communicator));
    if diagnosis.findings.is_empty() {
        let at = call.as_ref().map(|(call, place)| scene.call_at(call.call.function, *place));
        let at = at.map(|at| format!("; rank {} learned of it in {at}", state.rank));
        diagnosis.add(format!("{message}{}", at.unwrap_or_default()), None);
    }
}

/// For calls that the host has been given.
pub(super) fn find_unnoticed(scene: &Scene, diagnosis: &mut Diagnosis) {
    let is_cut_short =
        |state: &RankState| state.ending != Ending::Finalized && (!scene.alive || state.blocked().next().is_some());
    if scene.states.iter().all(|state| state.mismatch.is_none()) && scene.states.iter().any(is_cut_short) {
        find(scene, diagnosis, None);
    }
}

/// Of the ordered calls that a call is or waits for, each with its communicator and sequence number.
fn versions_of(rank: u32, call: &InProgress, place: PlaceId) -> impl Iterator<Item = ((u64, u64), Version)> {
    needs(call).filter(|need| need.function.is_ordered()).filter_map(move |need| {
        let Arguments { function, peer: root, op, .. } = *need;
        Some((
            need.communicator.zip(need.sequence)?,
            Version { rank, function, place, root, op, bytes: shared_size(need) },
        ))
    })
}

/// All that a rank is known to have made lately, those with most detail first.
fn versions(state: &RankState) -> impl Iterator<Item = ((u64, u64), Version)> {
    let rank = state.rank;
    let failed = state.mismatch.iter().filter_map(|(_, call)| call.as_ref()).map(|(call, place)| (call, *place));
    let open = failed.chain(state.calls().map(|(activity, call)| (call, activity.place)));
    let past = state.history.iter().map(move |&Past { communicator, sequence, function, root, place }| {
        ((communicator, sequence), Version { rank, function, place, root, op: None, bytes: None })
    });
    open.flat_map(move |(call, place)| versions_of(rank, call, place)).chain(past)
}

fn find(scene: &Scene, diagnosis: &mut Diagnosis, only: Option<u64>) {
    let mut calls: BTreeMap<(u64, u64), Vec<Version>> = BTreeMap::new();
    for (key, version) in scene.states.iter().flat_map(versions).filter(|(key, _)| only.is_none_or(|id| id == key.0)) {
        calls.entry(key).or_default().push(version);
    }
    let (mut explained, mut all_odd) = (BTreeSet::new(), Vec::new());
    for (&(communicator, sequence), versions) in &calls {
        let (series, sequence) = Series::split(sequence);
        if explained.contains(&communicator) || series.is_optional() {
            continue;
        }
        let Some((what, sides)) = difference(scene, versions) else { continue };
        explained.insert(communicator);
        let voters: u64 = sides.iter().map(|(ranks, _)| ranks.len()).sum();
        let has_majority = sides.last().is_some_and(|(ranks, _)| 2 * ranks.len() > voters);
        let odd = sides[..sides.len() - usize::from(has_majority)].iter().flat_map(|(ranks, _)| ranks.iter());
        let odd: Vec<_> = odd.collect();
        all_odd.extend(&odd);

        let said = |(ranks, did): &(RankSet, String)| format!("{ranks} {did}");
        let few: Vec<_> = sides[..sides.len() - 1].iter().take(SIDES_SHOWN - 1).map(said).collect();
        let (most, name) = (said(&sides[sides.len() - 1]), scene.communicators.name(communicator));
        let finding = format!("{what}: {}, but {most} (call {sequence} on {name})", few.join(", "));
        let parting = parting(scene, communicator, [&sides[0].0, &sides[sides.len() - 1].0], versions);
        diagnosis.add(parting.map_or(finding.clone(), |parting| format!("{parting}; so {finding}")), odd);
    }
    diagnosis.odd_ranks = all_odd.into_iter().collect();
}

/// Where two sides' calls drifted apart, if that was before the call about which they disagree.
fn parting(scene: &Scene, communicator: u64, sides: [&RankSet; 2], versions: &[Version]) -> Option<String> {
    let [one, other] = sides.map(|ranks| scene.state(ranks.iter().next()?));
    let disputed: Vec<_> = versions.iter().map(|version| (version.function, version.place)).collect();
    // A side that has gone past the call has made others since, which are no cause of it.
    let is_at_it = |state: &RankState| {
        let last = self::versions(state).filter(|(key, _)| key.0 == communicator).max_by_key(|(key, _)| key.1);
        last.is_some_and(|(_, last)| disputed.contains(&(last.function, last.place)))
    };
    let states = Some([one?, other?]).filter(|states| states.iter().all(|state| is_at_it(state)))?;
    let ((function, place), more) = drift::surplus(states, communicator, &disputed)?;
    let (times, than) = (counted(more.unsigned_abs() as u64, "time"), if more > 0 { "more" } else { "less" });
    let call = scene.call_at(function, place);
    Some(format!("the ranks parted at {call}, which {} called {times} {than} than {}", sides[0], sides[1]))
}

/// The places at which some ranks have made the call that has failed on the rank of this file.
pub fn mismatch_lines(file: &Path, ranks: &[u32]) -> String {
    let mut places = Places::new();
    let mut read = |path: &Path| {
        let recording = Recording::read_state(path).ok()?;
        Some(RankState::new(&recording, &places.of(&recording)))
    };
    let Some(own) = read(file) else { return String::new() };
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let sibling = |rank| file.with_file_name(name.replace(&format!("-rank{}", own.rank), &format!("-rank{rank}")));
    let states: Vec<_> = ranks.iter().take(SIDES_SHOWN).filter_map(|rank| read(&sibling(rank))).collect();
    places.tell_apart();
    let failed = versions(&own).next().map(|(key, _)| key);
    let lines = states.iter().filter_map(|state| {
        let (_, version) = versions(state).find(|(key, _)| Some(*key) == failed)?;
        Some(format!("rank {} at {}", state.rank, places.get(version.place).brief()))
    });
    lines.collect::<Vec<_>>().join(", ")
}

/// What differs, and who did what, the smallest side first.
fn difference(scene: &Scene, versions: &[Version]) -> Option<(String, Vec<(RankSet, String)>)> {
    let called = |_, first: &Version| format!("called {}", scene.call_at(first.function, first.place));
    if let Some(sides) = sides(versions, |version| Some(version.function.counterpart()), called) {
        return Some(("the calls differ".into(), sides));
    }
    let root = |version: &Version| if let Peer::Rank(root) = version.root { Some(root) } else { None };
    let is_one_line = versions.iter().all(|version| version.place == versions[0].place);
    let passed = |value: String, first: &Version| match is_one_line {
        true => format!("passed {value}"),
        false => format!("passed {value} at {}", scene.places.get(first.place).brief()),
    };
    let passed_op = |op: Op, first: &Version| passed(op.name_in(first.function).into(), first);
    let (argument, sides) = None
        .or_else(|| Some(("root", sides(versions, root, |root, first| passed(format!("root {root}"), first))?)))
        .or_else(|| Some(("op", sides(versions, |version| version.op, passed_op)?)))
        .or_else(|| {
            Some((
                "size",
                sides(versions, |version| version.bytes, |bytes, first| passed(counted(bytes, "byte"), first))?,
            ))
        })?;
    let Version { function, place, .. } = versions[0];
    let call = if is_one_line { scene.call_at(function, place) } else { function.name().into() };
    Some((format!("the {argument} differs in {call}"), sides))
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
