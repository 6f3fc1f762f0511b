//! coll/tuned's rules as it holds them: a call takes the first block for its communicator, and there the first step
//! for its size, or else Open MPI's own choice.

use std::collections::BTreeMap;

use allround_plan::Collective;
use allround_plan::rules::{Bounds, MAX_ENTRIES, Origin, Parameters, Rule, Scope};

use super::catalog::{self, Algorithm, IGNORE, Key};
use super::{Release, Review};

#[derive(Debug, Default)]
pub struct Table(pub BTreeMap<Collective, Vec<Block>>);

/// How a communicator's ranks lie on the nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spread {
    SingleNode,
    OnePerNode,
    Any,
}

impl Spread {
    /// The narrower ones first.
    pub const ALL: [Self; 3] = [Self::SingleNode, Self::OnePerNode, Self::Any];

    pub fn name(self) -> &'static str {
        ["single-node", "one-per-node", "any"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub ranks: Bounds,
    pub spread: Spread,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// Where it was read, or where the rule that it was made from is.
    pub line: usize,
    pub keys: Bounds,
    /// `None` leaves the choice to Open MPI.
    pub algorithm: Option<&'static Algorithm>,
    pub parameters: Parameters,
}

impl Step {
    pub fn ignoring(keys: Bounds) -> Self {
        Self { line: 0, keys, algorithm: None, parameters: Parameters::default() }
    }
}

/// Cuts all numbers into ascending ranges, each with the first claim on it.
pub fn first_claims<T: Copy>(claims: impl IntoIterator<Item = (Bounds, T)>) -> Vec<(Bounds, Option<T>)> {
    // From each free range's end to its start.
    let mut free = BTreeMap::from([(u64::MAX, 0)]);
    let mut pieces = Vec::new();
    for (claim, owner) in claims.into_iter().filter(|(claim, _)| !claim.is_empty()) {
        while let Some((&max, &min)) = free.range(claim.min..).next().filter(|&(_, &min)| min <= claim.max) {
            let taken = claim.and(Bounds { min, max });
            free.remove(&max);
            free.extend((min < taken.min).then(|| (taken.min - 1, min)));
            free.extend((taken.max < max).then(|| (max, taken.max + 1)));
            pieces.push((taken, Some(owner)));
        }
    }
    pieces.extend(free.into_iter().map(|(max, min)| (Bounds { min, max }, None)));
    pieces.sort_by_key(|(bounds, _)| bounds.min);
    pieces
}

impl Table {
    /// Entries that choose as the table does. It gives up a little past the limit of a file.
    pub fn entries(&self, path: &str, review: &mut Review) -> Vec<Rule<String>> {
        let mut entries = Vec::new();
        for (&collective, blocks) in &self.0 {
            for spread in Spread::ALL {
                let serving = blocks.iter().filter(|block| [spread, Spread::Any].contains(&block.spread));
                for (ranks, block) in first_claims(serving.map(|block| (block.ranks, block))) {
                    let Some(block) = block.filter(|block| block.spread == spread && ranks.max > 0) else { continue };
                    // Where this block has no algorithm, those for any spread must not take over.
                    let masks = spread != Spread::Any
                        && blocks.iter().any(|other| other.spread == Spread::Any && !other.ranks.and(ranks).is_empty());
                    let steps = reachable(collective, block);
                    review_steps(collective, ranks, &steps, review);
                    let kept = steps.into_iter().filter(|step| masks || step.algorithm.is_some());
                    entries.extend(kept.map(|step| entry(path, collective, ranks, spread, &step)));
                    if entries.len() > MAX_ENTRIES {
                        return entries;
                    }
                }
            }
            review_use(collective, blocks, &entries, review);
        }
        entries
    }
}

/// Ascending steps that cover every key that a call can have.
fn reachable(collective: Collective, block: &Block) -> Vec<Step> {
    let pieces = first_claims(block.steps.iter().map(|step| (step.keys, step))).into_iter();
    let mut steps: Vec<_> =
        pieces.map(|(keys, step)| step.map_or(Step::ignoring(keys), |step| Step { keys, ..step.clone() })).collect();
    if catalog::key(collective) == Key::Nothing {
        steps.truncate(1);
        steps[0].keys = Bounds::ANY;
    }
    steps
}

fn entry(path: &str, collective: Collective, ranks: Bounds, spread: Spread, step: &Step) -> Rule<String> {
    let (size, total) =
        if catalog::key(collective) == Key::Size { (step.keys, Bounds::ANY) } else { (Bounds::ANY, step.keys) };
    let ranks = Bounds { min: if ranks.min > 1 { ranks.min } else { 0 }, ..ranks };
    let [nodes, per_node] = [Spread::SingleNode, Spread::OnePerNode]
        .map(|one| if spread == one { Bounds::exactly(1) } else { Bounds::ANY });
    Rule {
        collective,
        scope: Scope { ranks, nodes, per_node, size, total },
        algorithm: step.algorithm.map_or(IGNORE, |algorithm| algorithm.name).into(),
        parameters: step.algorithm.map(|algorithm| algorithm.used(step.parameters)).unwrap_or_default(),
        origin: Origin::at(path, step.line),
    }
}

/// What can go wrong when Open MPI follows these steps.
fn review_steps(collective: Collective, ranks: Bounds, steps: &[Step], review: &mut Review) {
    for (step, algorithm) in steps.iter().filter_map(|step| Some((step, step.algorithm?))) {
        let (line, name, since) = (step.line, algorithm.name, algorithm.since);
        if algorithm.reorders {
            let text = "gives wrong results with an op that does not commute, and Open MPI does not check";
            review.findings.warn(line, format!("{collective}'s {name} {text}"));
        }
        if algorithm.needs_two_ranks() && ranks.max > 2 {
            review.findings.misread(line, "two_proc fails on more than 2 ranks; add a block for 3 ranks without it");
        }
        if since > Release::V4 {
            let text = format!("{collective}'s {name} is new in Open MPI {since}; before that the call fails");
            review.in_releases(|release| release < since, line, text);
        }
        if algorithm.has_radix() && step.parameters.fanout < 2 {
            let text =
                format!("Open MPI 6.0 takes the fan-out of {collective}'s {name} as a radix; make it at least 2");
            review.in_releases(|release| release >= Release::V6, line, text);
        }
        if catalog::key(collective) == Key::Elements && step.keys != Bounds::ANY {
            let text = "is one element's times the number of ranks, whatever the count";
            review.findings.warn(line, format!("for {collective}, Open MPI's message size {text}"));
        }
        if catalog::key_can_differ(collective) && steps.iter().any(|other| other.algorithm != step.algorithm) {
            let text = "takes the size from arguments that MPI ignores on some ranks, so they may choose differently";
            review.findings.warn(line, format!("for {collective}, Open MPI {text} and hang"));
        }
    }
}

/// Points out the steps that gave no entry.
fn review_use(collective: Collective, blocks: &[Block], entries: &[Rule<String>], review: &mut Review) {
    let used: std::collections::HashSet<_> = entries.iter().map(|entry| entry.origin.line).collect();
    let steps = blocks.iter().flat_map(|block| &block.steps);
    for step in steps.filter(|step| step.algorithm.is_some() && !used.contains(&step.line)) {
        let why = match catalog::key(collective) {
            Key::Nothing if step.keys.min > 0 => format!("Open MPI gives every {collective} the size 0"),
            _ => "other rules take all its calls".into(),
        };
        review.findings.warn(step.line, format!("the rule is never used, since {why}"));
    }
}
