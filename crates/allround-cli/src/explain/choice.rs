//! Which rule serves a call, and which yielded to it.

use std::io::{self, Write};

use allround_plan::rules::{BUILT_IN, Parameters};
use allround_plan::{Choice, Query, Rules, Target};
use allround_report::printable;

/// Whether some size would bring another rule into play.
pub fn depends_on_size(rules: &Rules, query: &Query) -> bool {
    let mut candidates = rules.of(query.collective);
    let first = candidates
        .find(|(scope, choice)| scope.has_communicator(query.ranks, query.nodes) && choice.target.fits(query));
    first.is_some_and(|(scope, _)| scope.depends_on_size())
}

pub fn describe(out: &mut impl Write, rules: &Rules, query: &Query) -> io::Result<()> {
    let choice = rules.choose(query);
    let &Choice { target, segment, fanout, window, .. } = choice;
    let summary = match target {
        Target::Engine(algorithm) => algorithm.summary,
        Target::Host => "the MPI library's own collective",
        Target::HostBetweenNodes => "shared memory within each node, and the MPI library's collective between them",
    };
    writeln!(out, "Algorithm  {target}{}: {summary}", Parameters { segment, fanout, window })?;
    if &*choice.label != BUILT_IN {
        writeln!(out, "Rule       {}", printable(&choice.label))?;
    }
    if !choice.reason.is_empty() {
        writeln!(out, "Reason     {}", printable(&choice.reason))?;
    }
    for passed in rules.passed_over(query) {
        let (label, why) = (printable(&passed.label), why_unfit(passed.target, query));
        writeln!(out, "Note       {} is not used, because {why} ({label})", passed.target)?;
    }
    Ok(())
}

fn why_unfit(target: Target, query: &Query) -> &'static str {
    if target.algorithm().is_some_and(|algorithm| query.ranks > algorithm.max_ranks) {
        "it cannot serve so many ranks"
    } else if target.fits(&Query { bytes: u64::MAX, ..*query }) {
        "it would cut a short vector, which an op that does not commute sees whole"
    } else if target.fits(&Query { commutative: true, ..*query }) {
        "it needs an op that commutes"
    } else if target.fits(&Query { commutative: true, reproducible: false, ..*query }) {
        "its results are not reproducible"
    } else {
        "it does not suit the ranks' places"
    }
}
