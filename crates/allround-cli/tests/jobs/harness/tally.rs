//! Compares a recording with the calls that the program counted for itself (`programs/common/calls.h`).

use super::{Library, Run};
use std::collections::BTreeMap;
use std::fs;

#[derive(Default)]
struct Made {
    calls: u64,
    /// Nonblocking or persistent, with a user op.
    needing_a_hook: u64,
}

impl Run {
    /// The job succeeded, each collective call was recorded once, and the engine served all that it can on this
    /// library. Returns how many different functions were called.
    #[track_caller]
    pub fn assert_all_served(&self, library: Library) -> usize {
        let report = self.assert_success().report();
        let tally = self.tally();
        assert!(!tally.is_empty(), "the program left no tally");
        for (function, made) in &tally {
            let servable = made.calls - if library.has_progress_hook() { 0 } else { made.needing_a_hook };
            assert_eq!(report.calls(function), made.calls, "calls of {function} recorded, and made");
            let served = report.engine_calls(function);
            assert!(served >= servable, "the engine served {served} calls of {function}, not {servable}");
        }
        tally.len()
    }

    fn tally(&self) -> BTreeMap<String, Made> {
        let mut tally = BTreeMap::<String, Made>::new();
        for entry in fs::read_dir(self.folder()).unwrap().map(Result::unwrap) {
            if entry.path().file_stem().is_some_and(|stem| stem == "tally") {
                for line in fs::read_to_string(entry.path()).unwrap().lines() {
                    let words: Vec<_> = line.split(' ').collect();
                    let made = tally.entry(words[0].into()).or_default();
                    made.calls += words[1].parse::<u64>().unwrap();
                    made.needing_a_hook += words[2].parse::<u64>().unwrap();
                }
            }
        }
        tally.retain(|_, made| made.calls > 0);
        tally
    }
}
