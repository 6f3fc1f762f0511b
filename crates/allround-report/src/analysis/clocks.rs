//! Puts the hosts' clocks on one axis, for timelines only: no figure in a report depends on it.

use std::collections::HashMap;

use allround_record::Recording;

/// Clocks drift, so they are matched on the last calls, which are the ones that every timeline has.
const CALLS_COMPARED: usize = 33;

#[derive(Default)]
pub struct Clocks {
    /// When the first host left each synchronising call. All ranks leave one at nearly the same moment.
    exits: HashMap<(u64, u64), i128>,
    ahead: HashMap<String, i128>,
}

impl Clocks {
    /// The start of the recording on the first host's clock.
    pub fn start_of(&mut self, recording: &Recording) -> i128 {
        let started = i128::from(recording.started_unix);
        if !self.ahead.contains_key(&recording.host) {
            let synchronizing = recording.samples.iter().filter(|sample| sample.synchronizing);
            let exits = synchronizing.map(|sample| {
                let exit = started + i128::from(sample.start) + i128::from(sample.nanoseconds);
                ((sample.communicator, sample.sequence), exit)
            });
            if self.ahead.is_empty() {
                self.exits = exits.clone().collect();
            }
            let mut common: Vec<_> =
                exits.filter_map(|(call, exit)| Some((exit, exit - self.exits.get(&call)?))).collect();
            common.sort_unstable();
            let mut leads: Vec<_> = common.iter().rev().take(CALLS_COMPARED).map(|&(_, lead)| lead).collect();
            leads.sort_unstable();
            self.ahead.insert(recording.host.clone(), leads.get(leads.len() / 2).copied().unwrap_or(0));
        }
        started - self.ahead[&recording.host]
    }

    pub fn hosts(&self) -> usize {
        self.ahead.len()
    }
}
