//! What `allround report --json` says.

use serde_json::Value;

pub struct Report {
    pub json: Value,
}

impl Report {
    /// A counter of one function, summed over the ranks: 0 if it was never called.
    pub fn count(&self, function: &str, counter: &str) -> u64 {
        let rows = self.json["functions"].as_array().expect("a list of functions");
        rows.iter().filter(|row| row["name"] == function).map(|row| row[counter].as_u64().expect(counter)).sum()
    }

    pub fn calls(&self, function: &str) -> u64 {
        self.count(function, "calls")
    }

    pub fn engine_calls(&self, function: &str) -> u64 {
        self.count(function, "engine_calls")
    }

    /// Each of these functions was called, and the engine served every call.
    #[track_caller]
    pub fn assert_served(&self, functions: &[impl AsRef<str>]) -> &Self {
        for function in functions.iter().map(AsRef::as_ref) {
            assert_ne!(self.calls(function), 0, "no call of {function} was recorded");
            assert_eq!(self.engine_calls(function), self.calls(function), "calls of {function} served, and made");
        }
        self
    }

    /// Each of these functions was called, and the host served every call.
    #[track_caller]
    pub fn assert_left_to_host(&self, functions: &[impl AsRef<str>]) -> &Self {
        for function in functions.iter().map(AsRef::as_ref) {
            assert_ne!(self.calls(function), 0, "no call of {function} was recorded");
            assert_eq!(self.engine_calls(function), 0, "calls of {function} that the engine served");
        }
        self
    }
}
