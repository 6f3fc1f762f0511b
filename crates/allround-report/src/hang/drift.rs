//! Finds where two ranks' calls parted, however long ago, from how often each has made a call at each line.

use std::collections::BTreeMap;

use allround_record::{Function, Recording};

use super::state::{RankState, needs};
use crate::symbols::{PlaceId, SiteMap};

/// The ordered calls that have returned, by communicator, function and place.
pub type Lines = Vec<((u64, Function, PlaceId), u64)>;

pub fn lines(recording: &Recording, sites: &SiteMap) -> Lines {
    let mut lines = BTreeMap::<_, u64>::new();
    for row in recording.rows.iter().filter(|row| row.function.is_ordered() && recording.paused == 0) {
        let Some(communicator) = row.communicator else { continue };
        let calls = lines.entry((communicator, row.function, sites.get(row.site))).or_default();
        *calls = calls.saturating_add(row.totals.calls);
    }
    lines.into_iter().collect()
}

/// A call that one rank has made so many more times than another, apart from the `disputed` ones that they are at.
pub fn surplus(
    [one, other]: [&RankState; 2],
    communicator: u64,
    disputed: &[(Function, PlaceId)],
) -> Option<((Function, PlaceId), i128)> {
    let mut surplus = BTreeMap::<_, i128>::new();
    for (state, sign) in [(one, 1), (other, -1)] {
        let returned = state.lines.iter().filter(|((id, ..), _)| *id == communicator);
        let returned = returned.map(|&((_, function, place), calls)| ((function, place), calls));
        let open = state.calls().filter(|(_, call)| needs(call).any(|it| it.communicator == Some(communicator)));
        let open = open
            .filter(|(_, call)| call.call.function.is_ordered())
            .map(|(it, call)| ((call.call.function, it.place), 1));
        returned.chain(open).for_each(|(line, calls)| *surplus.entry(line).or_default() += sign * i128::from(calls));
    }
    surplus.retain(|line, more| *more != 0 && !disputed.contains(line));
    // A root often makes the same call as the others from a line of its own.
    let is_offset = |(function, _): &(Function, PlaceId), more: i128| {
        surplus.iter().any(|((theirs, _), fewer)| theirs == function && *fewer == -more)
    };
    let unexplained = surplus.iter().filter(|(line, more)| !is_offset(line, **more));
    unexplained.min_by_key(|(_, more)| more.abs()).map(|(line, more)| (*line, *more))
}
