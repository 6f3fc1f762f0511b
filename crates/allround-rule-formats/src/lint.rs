//! What is legal in our own format, but probably a slip.

use allround_plan::rules::{Rule, RuleFile};
use allround_plan::{Arrangement, Collective, Order, Target};

use super::findings::Findings;
use super::open_mpi::catalog;

pub fn review(file: &RuleFile, findings: &mut Findings) {
    let mut earlier: [Vec<&Rule>; Collective::ALL.len()] = Default::default();
    // An entry with several collectives is of use if it is so for one of them.
    for entry in file.rules.chunk_by(|one, next| one.origin.line == next.origin.line) {
        let hider = |rule: &Rule| {
            let hides = |other: &&&Rule| other.scope.covers(&rule.scope) && takes_all_of(other, rule);
            earlier[rule.collective as usize].iter().find(hides).map(|other| other.origin.line)
        };
        if let Some([line, ..]) = entry.iter().map(hider).collect::<Option<Vec<_>>>().as_deref() {
            let text = format!("never used, since line {line} takes its calls; put the narrower rule first");
            findings.warn(entry[0].origin.line, text);
        }
        entry.iter().for_each(|rule| earlier[rule.collective as usize].push(rule));
    }
    for Rule { algorithm, parameters, origin, .. } in &file.rules {
        if parameters.window != 0 && algorithm.algorithm().is_some_and(|algorithm| !algorithm.pipelined) {
            findings.warn(origin.line, format!("{algorithm} is not pipelined, so its window has no effect"));
        }
    }
    for rule in &file.open_mpi {
        if let Err(cause) = catalog::named(rule.collective, &rule.algorithm) {
            findings.unreadable(rule.origin.line, cause);
        }
    }
}

/// Whether `earlier` fits every call that `later` fits.
fn takes_all_of(earlier: &Rule, later: &Rule) -> bool {
    earlier.algorithm == later.algorithm
        || match earlier.algorithm {
            Target::Engine(algorithm) if algorithm.max_ranks != u32::MAX => false,
            Target::Engine(_) | Target::Host if !later.collective.reduces() => true,
            // It yields where an op that does not commute has to see its vector whole.
            Target::Engine(algorithm)
                if algorithm.splits && later.algorithm.algorithm().is_some_and(|it| !it.splits) =>
            {
                false
            }
            Target::Engine(algorithm) => algorithm.order_on(Arrangement::Consecutive) == Order::Canonical,
            Target::Host | Target::HostBetweenNodes => false,
        }
}
