//! From Open MPI's algorithms to the engine's.

use allround_plan::rules::{Bounds, Origin, Parameters, Rule, Scope};
use allround_plan::{Collective, Target};

use super::catalog::{self, Key};
use crate::findings::Findings;

/// The size of element assumed where Open MPI goes by that.
const ELEMENT: u64 = 8;

/// `changes` hears of each entry that is left out or means something else.
pub fn rules(entries: &[Rule<String>], changes: &mut Findings) -> Vec<Rule> {
    entries.iter().filter_map(|entry| rule(entry, changes)).collect()
}

fn rule(entry: &Rule<String>, changes: &mut Findings) -> Option<Rule> {
    let (collective, scope) = (entry.collective, scope(entry, changes)?);
    let (algorithm, parameters, note) = match catalog::named(collective, &entry.algorithm).ok()? {
        None => (Target::Host, Parameters::default(), "the file leaves these calls to Open MPI's own choice".into()),
        Some(theirs) => {
            let within = |value: u32, limits: Bounds| {
                if value == 0 { 0 } else { value.clamp(limits.min as u32, limits.max as u32) }
            };
            let Parameters { segment, fanout, window } = entry.parameters;
            let parameters = Parameters {
                segment: within(segment, Parameters::SEGMENT),
                // Open MPI's chains are at least one.
                fanout: if theirs.fans_out { within(fanout.max(1), Parameters::FANOUT) } else { 0 },
                window: if collective == Collective::Reduce { within(window, Parameters::WINDOW) } else { 0 },
            };
            let kin = if theirs.is_same { "the same as" } else { "the nearest to" };
            (theirs.nearest(), parameters, format!("{kin} Open MPI's {}", theirs.name))
        }
    };
    Some(Rule { collective, scope, algorithm, parameters, origin: Origin { note, ..entry.origin.clone() } })
}

fn scope(entry: &Rule<String>, changes: &mut Findings) -> Option<Scope> {
    let (collective, scope, line) = (entry.collective, entry.scope, entry.origin.line);
    if !scope.depends_on_size() {
        Some(scope)
    } else if catalog::key(collective) == Key::Elements {
        let text =
            format!("Open MPI sizes {collective} by its element and ranks alone; {ELEMENT}-byte elements are assumed");
        changes.warn(line, text);
        let Bounds { min, max } = scope.total;
        let ranks = scope
            .ranks
            .and(Bounds { min: min.div_ceil(ELEMENT), max: if max == u64::MAX { max } else { max / ELEMENT } });
        (!ranks.is_empty() && ranks.max > 0).then_some(Scope { ranks, total: Bounds::ANY, ..scope })
    } else if collective.has_common_size() {
        Some(scope)
    } else {
        changes.warn(line, format!("left out: the engine takes no rule by size for {collective}"));
        None
    }
}
