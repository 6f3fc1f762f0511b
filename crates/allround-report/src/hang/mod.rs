//! Says what each rank is doing, and why those that wait are waiting.

mod drift;
mod findings;
mod graph;
mod groups;
mod ledger;
mod mismatch;
mod position;
mod state;

use allround_record::{Ending, Function};
use serde::Serialize;

use self::graph::Graph;
pub use self::groups::RankGroup;
pub use self::mismatch::mismatch_lines;
pub(crate) use self::state::RankState;
use self::state::{Doing, Life};
use crate::analysis::{Communicators, seconds};
use crate::symbols::{PlaceId, Places};
use crate::ucx::Tags;
use crate::{Job, Pair, RankSet};

#[derive(Default, Serialize)]
pub struct Diagnosis {
    /// Whether any rank has waited for long in one call, and for more than work that goes on.
    pub waiting: bool,
    /// Whether there is evidence of more than a rank that is late.
    pub hung: bool,
    /// Whether some rank has made a call lately, and none is waiting.
    pub progressing: bool,
    pub longest_wait_seconds: f64,
    /// In words, the likeliest cause first.
    pub findings: Vec<String>,
    /// The ranks to look at first. Empty if the recording cannot tell.
    pub culprit_ranks: Vec<u32>,
    /// Ranks that others wait for, and that wait for nobody.
    pub absent_ranks: RankSet,
    /// Ranks whose call differs from the majority's, or all sides where there is none.
    pub odd_ranks: RankSet,
    /// Ranks of which each waits for the next, and the last for the first.
    pub cycle: Vec<u32>,
    pub groups: Vec<RankGroup>,
    /// The time of all the long waits together.
    #[serde(skip)]
    pub(crate) waited_seconds: f64,
}

impl Diagnosis {
    /// The first finding that knows its culprits names those of the job.
    fn add(&mut self, finding: String, culprits: impl IntoIterator<Item = u32>) {
        self.findings.push(finding);
        if self.culprit_ranks.is_empty() {
            self.culprit_ranks = RankSet::from_iter(culprits).iter().collect();
        }
    }
}

/// A job at one moment.
struct Scene<'a> {
    /// Ascending by rank.
    states: &'a [RankState],
    ranks: u32,
    alive: bool,
    /// Ascending by sender and receiver.
    pairs: &'a [Pair],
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

    fn members(&self, communicator: Option<u64>) -> impl Iterator<Item = u32> {
        let known = communicator.and_then(|id| self.communicators.get(id));
        known.into_iter().flat_map(|known| known.members.iter()).filter(|rank| *rank < self.ranks)
    }

    /// The ranks, and that they wait or did so.
    fn wait(&self, ranks: &RankSet) -> String {
        if self.alive { ranks.with("waits", "wait") } else { format!("{ranks} waited") }
    }
}

pub(crate) fn diagnose(
    job: &Job,
    states: &mut [RankState],
    communicators: &Communicators,
    places: &Places,
    tags: Tags,
) -> Diagnosis {
    let alive = states.iter().any(|state| state.ending == Ending::Unfinished && state.alive());
    state::find_the_lost(states, alive);
    let scene = Scene { states, ranks: job.ranks, alive, pairs: &job.pairs, communicators, places, tags };
    let active =
        || scene.states.iter().filter(|state| state.ending == Ending::Unfinished && state.life == Life::Active);
    let waits = active().flat_map(|state| &state.activities).filter(|activity| activity.is_wait());
    let long_waits = active().filter_map(|state| state.blocked().map(|(activity, _)| activity.nanoseconds).max());

    let mut diagnosis = Diagnosis {
        waiting: long_waits.clone().next().is_some(),
        longest_wait_seconds: seconds(waits.map(|activity| activity.nanoseconds).max().unwrap_or(0)),
        waited_seconds: long_waits.map(seconds).sum(),
        groups: groups::group(&scene),
        ..Diagnosis::default()
    };
    mismatch::find_recorded(&scene, &mut diagnosis);
    findings::find_lost(&scene, &mut diagnosis);
    mismatch::find_unnoticed(&scene, &mut diagnosis);
    diagnosis.hung = !diagnosis.findings.is_empty();
    findings::explain(&scene, &Graph::new(&scene), &mut diagnosis);
    let is_moving = |state: &RankState| {
        state.activities.iter().any(|it| !it.is_long() && !matches!(it.doing, Doing::Outside(None)))
    };
    diagnosis.progressing = diagnosis.findings.is_empty() && !diagnosis.waiting && active().any(is_moving);
    diagnosis
}
