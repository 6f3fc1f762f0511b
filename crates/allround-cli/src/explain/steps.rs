//! Plans as numbered lines, shortened where they repeat themselves.

use std::io::{self, Write};
use std::ops::Range;

use allround_plan::{Action, Plan, Rank, RankList, Source};

use super::counted;

/// Up to this many ranks, each is shown by itself.
const FEW_RANKS: usize = 16;
/// Among more ranks, at most this many kinds of plan are shown.
const MOST_GROUPS: usize = 10;
/// A run of like steps is shortened when it is longer than this.
const LONG_RUN: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Send,
    Receive,
    Copy,
    Reduce,
}

fn kinds(plan: &Plan) -> Vec<Kind> {
    let kind = |action: &Action| match action {
        Action::Send { .. } => Kind::Send,
        Action::Fill { from, .. } => match from[..] {
            [Source::Remote(_)] => Kind::Receive,
            [Source::Local(_)] => Kind::Copy,
            _ => Kind::Reduce,
        },
    };
    plan.steps.iter().map(|step| kind(&step.action)).collect()
}

/// Ranks whose plans have the same kinds of step, and the first one's plan.
struct Group {
    ranks: Vec<Rank>,
    kinds: Vec<Kind>,
    plan: Plan,
}

pub fn in_full(out: &mut impl Write, rank: Rank, plan: &Plan) -> io::Result<()> {
    heading(out, &[rank], plan)?;
    lines(out, plan, 0..plan.steps.len())
}

/// `plans` are all the ranks', in order.
pub fn overview(out: &mut impl Write, plans: impl ExactSizeIterator<Item = Plan>) -> io::Result<()> {
    let is_crowded = plans.len() > FEW_RANKS;
    let mut groups: Vec<Group> = Vec::new();
    for (rank, plan) in (0..).zip(plans) {
        let kinds = kinds(&plan);
        match groups.iter_mut().find(|group| is_crowded && group.kinds == kinds) {
            Some(group) => group.ranks.push(rank),
            None => groups.push(Group { ranks: vec![rank], kinds, plan }),
        }
    }
    let left_out = if is_crowded { groups.split_off(MOST_GROUPS.min(groups.len())) } else { Vec::new() };
    let mut is_shortened = !left_out.is_empty();
    for Group { ranks, kinds, plan } in &groups {
        heading(out, ranks, plan)?;
        let mut next = 0;
        for gap in gaps(kinds) {
            lines(out, plan, next..gap.start)?;
            writeln!(out, "       ... {} more like these", gap.len())?;
            next = gap.end;
        }
        lines(out, plan, next..kinds.len())?;
        is_shortened |= next > 0 || ranks.len() > 1;
    }
    if !left_out.is_empty() {
        let ranks = left_out.iter().map(|group| group.ranks.len() as u64).sum();
        writeln!(out, "\n... and {} with other plans", counted(ranks, "rank"))?;
    }
    if is_shortened {
        writeln!(out, "\nShortened: --rank R shows every step of one rank, and --rank all of each.")?;
    }
    Ok(())
}

/// The middles of long runs in which one kind of step repeats, or two take turns.
fn gaps(kinds: &[Kind]) -> Vec<Range<usize>> {
    let mut gaps = Vec::new();
    let mut start = 0;
    while start < kinds.len() {
        let rest = &kinds[start..];
        let run =
            |period| (period, period + rest.iter().zip(rest.iter().skip(period)).take_while(|(a, b)| a == b).count());
        match [1, 2].into_iter().map(run).find(|&(_, length)| length > LONG_RUN) {
            Some((period, length)) => {
                gaps.push(start + 2 * period..start + length - period);
                start += length;
            }
            None => start += 1,
        }
    }
    gaps
}

fn heading(out: &mut impl Write, ranks: &[Rank], plan: &Plan) -> io::Result<()> {
    write!(out, "\nRank {}: {}", ranks[0], counted(plan.steps.len() as u64, "step"))?;
    match &ranks[1..] {
        [] => writeln!(out),
        others => writeln!(out, " (likewise {})", RankList(others)),
    }
}

fn lines(out: &mut impl Write, plan: &Plan, steps: Range<usize>) -> io::Result<()> {
    for index in steps {
        let step = &plan.steps[index];
        write!(out, "{index:5}  {}", step.action)?;
        let mut after: Vec<_> = step.after.iter().map(|edge| edge.step).collect();
        after.dedup();
        match after[..] {
            [] => writeln!(out)?,
            [first, _, _, _, .., last] => writeln!(out, "  (after {} steps from {first} to {last})", after.len())?,
            _ => writeln!(out, "  (after {})", after.iter().map(u32::to_string).collect::<Vec<_>>().join(", "))?,
        }
    }
    Ok(())
}
