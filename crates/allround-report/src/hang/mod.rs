//! Says what each rank is doing, and why those that wait are waiting.

mod graph;
mod groups;
mod mismatch;
mod state;

use allround_record::{Ending, Function};
use serde::Serialize;

pub use self::groups::RankGroup;
use self::state::Doing;
pub(crate) use self::state::RankState;
use crate::RankSet;
use crate::analysis::{Communicators, seconds};
use crate::symbols::{PlaceId, Places};
use crate::ucx::Tags;

#[derive(Default, Serialize)]
pub struct Diagnosis {
    /// Whether any rank has waited for long in one call.
    pub waiting: bool,
    pub longest_wait_seconds: f64,
    /// In words, the likeliest cause first.
    pub findings: Vec<String>,
    /// Ranks that others wait for, and that wait for nobody.
    pub absent_ranks: RankSet,
    /// Ranks whose call differs from the majority's, or all sides where there is none.
    pub odd_ranks: RankSet,
    /// Ranks of which each waits for the next, and the last for the first.
    pub cycle: Vec<u32>,
    pub groups: Vec<RankGroup>,
}

/// A job at one moment.
struct Scene<'a> {
    /// Ascending by rank.
    states: &'a [RankState],
    ranks: u32,
    alive: bool,
    communicators: &'a Communicators,
    places: &'a Places,
    tags: Tags<'a>,
}

impl Scene<'_> {
    fn state(&self, rank: u32) -> Option<&RankState> {
        self.states.binary_search_by_key(&rank, |state| state.rank).ok().map(|index| &self.states[index])
    }

    fn call_at(&self, function: Function, place: PlaceId) -> String {
        self.places.get(place).call(function.name())
    }
}

pub(crate) fn diagnose(
    states: &[RankState],
    ranks: u32,
    communicators: &Communicators,
    places: &Places,
    tags: Tags,
) -> Diagnosis {
    let unfinished = || states.iter().filter(|state| state.ending == Ending::Unfinished);
    let scene = Scene { states, ranks, alive: unfinished().any(RankState::alive), communicators, places, tags };
    let activities = unfinished().filter(|state| state.alive() == scene.alive).flat_map(|state| &state.activities);
    let longest = activities.filter(|activity| !matches!(activity.doing, Doing::Outside(_) | Doing::Queued(_)));
    let longest = longest.max_by_key(|activity| activity.nanoseconds);

    let mut diagnosis = Diagnosis {
        waiting: longest.is_some_and(|activity| activity.is_long()),
        longest_wait_seconds: longest.map_or(0.0, |activity| seconds(activity.nanoseconds)),
        groups: groups::group(&scene),
        ..Diagnosis::default()
    };
    mismatch::find(&scene, &mut diagnosis);
    graph::find(&scene, &mut diagnosis);
    diagnosis
}
