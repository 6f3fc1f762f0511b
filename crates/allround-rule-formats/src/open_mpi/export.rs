//! From our rules to a file for coll/tuned.

use std::collections::BTreeSet;
use std::str::FromStr;

use allround_plan::rules::{Bounds, MAX_ENTRIES, Parameters, Rule, RuleFile, Scope, quoted};
use allround_plan::{Collective, Target};
use anyhow::{Result, ensure};

use super::catalog::{self, Algorithm, Key};
use super::table::{Block, Spread, Step, Table, first_claims};
use super::{Release, classic, json};
use crate::findings::Findings;

/// A rule by the size of one block needs a block of the file for each number of ranks.
const MOST_RANKS_SPELT_OUT: u64 = 64;
/// The engine's number of chains.
const USUAL_CHAINS: u32 = 4;

/// One of Open MPI's algorithms, which the user takes with its risk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allowance(pub &'static Algorithm);

impl FromStr for Allowance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let syntax = || format!("expected COLLECTIVE=ALGORITHM, such as allreduce=ring, but found {}", quoted(text));
        let (collective, name) = text.split_once('=').ok_or_else(syntax)?;
        let collective = collective.parse::<Collective>().map_err(|error| error.to_string())?;
        catalog::named(collective, name)?.map(Self).ok_or_else(syntax)
    }
}

impl std::fmt::Display for Allowance {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}={}", self.0.collective, self.0.name)
    }
}

pub struct Settings<'a> {
    pub release: Release,
    pub nodes: Option<u32>,
    pub allowed: &'a [Allowance],
}

pub struct Exported {
    /// `None` if no rule is left.
    pub text: Option<String>,
    /// What was left out or widened, by the line of its rule.
    pub notes: Findings,
}

/// A rule with its algorithm in Open MPI. `None` is Open MPI's own choice.
type Pick = Rule<Option<&'static Algorithm>>;

/// The `[[open_mpi]]` entries come first, then those of the engine's rules whose algorithm Open MPI has too.
pub fn export(file: &RuleFile, settings: &Settings) -> Result<Exported> {
    let mut notes = Findings::default();
    let own = file.open_mpi.iter().map(|rule| (with(rule, ()), catalog::named(rule.collective, &rule.algorithm)));
    let ours = file.rules.iter().map(|rule| (with(rule, ()), counterpart(rule)));
    let mut picks = Vec::new();
    for (rule, algorithm) in own.chain(ours).filter(|(rule, _)| settings.wants(rule)) {
        match algorithm.and_then(|algorithm| settings.vet(with(&rule, algorithm), &mut notes)) {
            Ok(pick) => picks.push(pick),
            Err(why) => notes.warn(rule.origin.line, format!("left out: {why}")),
        }
    }

    let mut table = Table::default();
    for collective in Collective::ALL {
        let picks: Vec<_> = picks.iter().filter(|pick| pick.collective == collective).collect();
        let blocks = settings.blocks(&picks, &mut notes)?;
        if blocks.iter().any(chooses) {
            table.0.insert(collective, blocks);
        }
    }
    let mut text = String::new();
    if settings.is_json() { json::write(&table, &mut text) } else { classic::write(&table, &mut text) }?;
    Ok(Exported { text: (!table.0.is_empty()).then_some(text), notes })
}

fn with<A, B>(rule: &Rule<A>, algorithm: B) -> Rule<B> {
    let &Rule { collective, scope, parameters, .. } = rule;
    Rule { collective, scope, algorithm, parameters, origin: rule.origin.clone() }
}

fn chooses(block: &Block) -> bool {
    block.steps.iter().any(|step| step.algorithm.is_some())
}

fn counterpart(rule: &Rule) -> Result<Option<&'static Algorithm>, String> {
    let Rule { collective, algorithm: ours, .. } = *rule;
    if ours == Target::Host {
        return Ok(None);
    } else if catalog::key(collective) == Key::Elements && rule.scope.depends_on_size() {
        return Err(format!("Open MPI cannot choose a {collective} by its count"));
    }
    let same = catalog::of(collective).filter(|theirs| theirs.is_same && theirs.nearest() == ours);
    let best = same.min_by_key(|theirs| theirs.segments != (rule.parameters.segment > 0));
    best.map(Some).ok_or_else(|| format!("Open MPI has nothing like {collective}'s {ours}"))
}

impl Settings<'_> {
    fn is_json(&self) -> bool {
        self.release >= Release::V6
    }

    fn wants(&self, rule: &Rule<()>) -> bool {
        self.nodes.is_none_or(|nodes| rule.scope.nodes.contains(nodes.into()))
    }

    /// The pick as Open MPI can take it, or why it cannot.
    fn vet(&self, mut pick: Pick, notes: &mut Findings) -> Result<Pick, String> {
        let (collective, line, release) = (pick.collective, pick.origin.line, self.release);
        let scope = &mut pick.scope;
        if let Some(nodes) = self.nodes.map(u64::from) {
            let Bounds { min, max } = scope.per_node;
            let ranks = Bounds {
                min: min.saturating_sub(1).saturating_mul(nodes).saturating_add(1),
                max: max.saturating_mul(nodes),
            };
            *scope = Scope { ranks: scope.ranks.and(ranks), nodes: Bounds::ANY, per_node: Bounds::ANY, ..*scope };
        }
        if catalog::key(collective) == Key::Nothing && scope.depends_on_size() {
            return Err(format!("Open MPI cannot choose a {collective} by size"));
        } else if varies_with_ranks(&pick)
            && pick.scope.ranks.max.saturating_sub(pick.scope.ranks.min.max(1)) >= MOST_RANKS_SPELT_OUT
        {
            let key = if catalog::key(collective) == Key::Size { "size" } else { "total" };
            return Err(format!(
                "Open MPI sizes {collective} by {key}; give that, or at most {MOST_RANKS_SPELT_OUT} numbers of ranks"
            ));
        }
        if let Some(algorithm) = pick.algorithm {
            let name = algorithm.name;
            if release < algorithm.since {
                return Err(format!(
                    "Open MPI {release} lacks {collective}'s {name}, which is new in {}",
                    algorithm.since
                ));
            } else if algorithm.needs_two_ranks() && pick.scope.ranks.max > 2 {
                return Err(format!("{name} fails on more than 2 ranks; give the rule ranks = 2"));
            } else if algorithm.reorders && !self.allowed.contains(&Allowance(algorithm)) {
                let keep = Allowance(algorithm);
                return Err(format!(
                    "Open MPI's {name} corrupts a non-commutative op; to keep it, pass --allow {keep}"
                ));
            }
            pick.parameters = self.parameters(algorithm, pick.parameters, line, notes);
        }
        let Scope { nodes, per_node, .. } = pick.scope;
        let is_several = |count: Bounds| count.min <= 2 && count.max == u64::MAX;
        let is_told_apart = nodes.max == 1 || per_node.max == 1 || (is_several(nodes) && is_several(per_node));
        if !(self.is_json() && is_told_apart) && [nodes, per_node] != [Bounds::ANY; 2] {
            notes.warn(
                line,
                format!("Open MPI {release} cannot count nodes, so the rule applies more widely; see --nodes"),
            );
        }
        Ok(pick)
    }

    fn parameters(&self, algorithm: &Algorithm, asked: Parameters, line: usize, notes: &mut Findings) -> Parameters {
        let mut parameters = algorithm.used(asked);
        if parameters != asked {
            notes.warn(line, format!("Open MPI's {} lacks some of the rule's parameters", algorithm.name));
        }
        if algorithm.has_radix() {
            parameters.fanout = parameters.fanout.max(2);
        } else if algorithm.fans_out && parameters.fanout == 0 {
            parameters.fanout = USUAL_CHAINS;
        }
        if parameters.window > 0 && !self.release.reads_version_2() {
            notes.warn(line, "the window is left out: Open MPI reads one only from 4.1.8 and 5.0.7");
            parameters.window = 0;
        }
        parameters
    }

    /// One collective's blocks. JSON has a set for each spread that differs from the general one.
    fn blocks(&self, picks: &[&Pick], notes: &mut Findings) -> Result<Vec<Block>> {
        let general = self.blocks_for(Spread::Any, picks, notes)?;
        if !self.is_json() {
            return Ok(general);
        }
        let mut blocks = Vec::new();
        for spread in [Spread::SingleNode, Spread::OnePerNode] {
            let special = self.blocks_for(spread, picks, notes)?;
            if special != general {
                blocks.extend(special.into_iter().map(|block| Block { spread, ..block }));
            }
        }
        blocks.extend(general.into_iter().filter(chooses));
        Ok(blocks)
    }

    /// Ascending blocks for all numbers of ranks.
    fn blocks_for(&self, spread: Spread, picks: &[&Pick], notes: &mut Findings) -> Result<Vec<Block>> {
        let ranks_of = |Scope { ranks, nodes, per_node, .. }: Scope| match spread {
            _ if !self.is_json() => Some(ranks),
            Spread::SingleNode => nodes.contains(1).then(|| ranks.and(per_node)),
            Spread::OnePerNode => per_node.contains(1).then(|| ranks.and(nodes)),
            Spread::Any => (nodes.max > 1 && per_node.max > 1).then_some(ranks),
        };
        let picks: Vec<_> = picks.iter().filter_map(|&pick| Some((ranks_of(pick.scope)?, pick))).collect();
        let mut starts = BTreeSet::from([1]);
        for (ranks, pick) in picks.iter().filter(|(ranks, _)| !ranks.is_empty()) {
            starts.extend([ranks.min, ranks.max.saturating_add(1)]);
            if varies_with_ranks(pick) {
                starts.extend(ranks.min..=ranks.max);
            }
        }
        let (mut blocks, mut steps_made) = (Vec::<Block>::new(), 0);
        for &min in starts.range(1..=i32::MAX as u64) {
            let covering = picks.iter().filter(|(ranks, _)| ranks.contains(min)).map(|&(_, pick)| pick);
            let steps = self.steps(covering, min, notes);
            steps_made += steps.len();
            ensure!(steps_made <= 4 * MAX_ENTRIES, "the rules overlap in too many ways for one file of Open MPI's");
            match blocks.last_mut() {
                Some(last) if last.steps == steps => continue,
                Some(last) => last.ranks.max = min - 1,
                None => {}
            }
            blocks.push(Block { ranks: Bounds { min, max: u64::MAX }, spread: Spread::Any, steps });
        }
        Ok(blocks)
    }

    /// Ascending steps for all sizes, on this many ranks.
    fn steps<'p>(&self, picks: impl Iterator<Item = &'p Pick>, ranks: u64, notes: &mut Findings) -> Vec<Step> {
        let pieces = first_claims(picks.map(|pick| (keys(pick, ranks), pick))).into_iter();
        let step = |(keys, pick): (Bounds, Option<&Pick>)| match pick.filter(|pick| pick.algorithm.is_some()) {
            Some(&Rule { algorithm, parameters, ref origin, .. }) => {
                Step { line: origin.line, keys, algorithm, parameters }
            }
            None => Step::ignoring(keys),
        };
        let mut steps: Vec<_> = pieces.filter(|(keys, _)| keys.min <= i64::MAX as u64).map(step).collect();
        if steps.iter().any(|step| step.algorithm != steps[0].algorithm) {
            for step in &mut steps {
                let risky = step.algorithm.filter(|algorithm| catalog::key_can_differ(algorithm.collective));
                if let Some(keep) = risky.map(Allowance).filter(|keep| !self.allowed.contains(keep)) {
                    let why =
                        format!("the ranks of Open MPI's {} can disagree on its size and hang", keep.0.collective);
                    notes.warn(step.line, format!("left out: {why}; to keep it, pass --allow {keep}"));
                    *step = Step::ignoring(step.keys);
                }
            }
        }
        steps.dedup_by(|next, last| {
            let is_same = Step { keys: last.keys, ..next.clone() } == *last;
            last.keys.max = if is_same { next.keys.max } else { last.keys.max };
            is_same
        });
        steps
    }
}

/// Whether the rule bounds a size that is not the one that Open MPI goes by.
fn varies_with_ranks(pick: &Pick) -> bool {
    Bounds::ANY != if catalog::key(pick.collective) == Key::Size { pick.scope.total } else { pick.scope.size }
}

/// The rule's sizes as Open MPI measures them on this many ranks.
fn keys(pick: &Pick, ranks: u64) -> Bounds {
    let Scope { size, total, .. } = pick.scope;
    if catalog::key(pick.collective) == Key::Size {
        let max = if total.max == u64::MAX { u64::MAX } else { total.max / ranks };
        size.and(Bounds { min: total.min.div_ceil(ranks), max })
    } else {
        // Up to the next block's total, so that adjacent rules leave no gap.
        total.and(Bounds {
            min: size.min.saturating_mul(ranks),
            max: size.max.saturating_mul(ranks).saturating_add(ranks - 1),
        })
    }
}
