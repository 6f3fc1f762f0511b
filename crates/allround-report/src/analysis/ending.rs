//! How a job ended.

use std::collections::BTreeMap;

use allround_record::{Api, Ending};

use crate::hang::RankState;
use crate::{Exit, Outcome, RankSet};

pub fn describe(api: Api, states: &[RankState], exit: Option<Exit>) -> (Outcome, String) {
    let farewell = api.farewell();
    let those = |test: fn(&RankState) -> bool| {
        states.iter().filter(|state| test(state)).map(|state| state.rank).collect::<RankSet>()
    };
    let running = those(|state| state.ending == Ending::Unfinished && state.alive());
    let gone = those(|state| state.ending == Ending::Unfinished && !state.alive());
    let mut aborts: BTreeMap<i32, Vec<u32>> = BTreeMap::new();
    for state in states {
        if let Ending::Aborted(code) = state.ending {
            aborts.entry(code).or_default().push(state.rank);
        }
    }

    let (outcome, mut words) = if !aborts.is_empty() {
        let calls = aborts
            .into_iter()
            .take(3)
            .map(|(code, ranks)| format!("{} called MPI_Abort with code {code}", RankSet::from_iter(ranks)));
        (Outcome::Aborted, format!("aborted: {}", calls.collect::<Vec<_>>().join(", ")))
    } else if running.is_empty() && gone.is_empty() {
        (Outcome::Finalized, format!("finished: every rank went through {farewell}"))
    } else if running.is_empty() {
        (Outcome::Interrupted, format!("killed or crashed: {gone} ended without {farewell}"))
    } else if gone.is_empty() {
        (Outcome::Running, "still running".into())
    } else {
        (Outcome::Running, format!("still running, but {gone} ended without {farewell}"))
    };
    if let Some(exit) = exit.filter(|exit| !exit.succeeded()) {
        words += &format!("; {exit}");
    }
    (outcome, words)
}
