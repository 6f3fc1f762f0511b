//! Checks one rank's edges against every pair of steps that touch the same block.
//!
//! A step goes through all its operands side by side, so the unit of ordering is a step at one position: the same block
//! number within each operand. Only chains of edges between such units count. That a step passes its positions in order
//! proves nothing, since the blocks between them may be empty.

use super::FlawKind::{FalselyLendable, Malformed, Race};
use super::{Flaw, Site, operands, overlap, sites};
use crate::{Action, Area, Edge, Plan, Rank, Span};

/// A step at one position.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Unit {
    step: usize,
    position: u32,
}

struct Touch {
    /// The area's number, then the block's.
    block: (u32, u32),
    unit: Unit,
    writes: bool,
}

pub fn check(rank: Rank, plan: &Plan) -> Result<(), Flaw> {
    let mut touches = Vec::new();
    for site in sites(rank, plan) {
        if let Some(edge) = plan.steps[site.step].after.iter().find(|edge| !joins_operands(plan, site, edge)) {
            return Err(site.flaw(Malformed, format!("has {edge:?}, which does not join it to an earlier step")));
        }
        for (span, writes) in operands(site.action) {
            let unit = |position| Unit { step: site.step, position };
            touches.extend((0..span.count).map(|at| Touch {
                block: (number(span.area), span.first + at),
                unit: unit(at),
                writes,
            }));
        }
    }
    touches.sort_by_key(|touch| touch.block);
    for history in touches.chunk_by(|a, b| a.block == b.block) {
        for (index, later) in history.iter().enumerate() {
            let conflicts = |earlier: &&Touch| earlier.unit.step < later.unit.step && (earlier.writes || later.writes);
            for earlier in history[..index].iter().filter(conflicts) {
                let (step, other) = (&plan.steps[earlier.unit.step], later.unit.step);
                let site = Site { rank, step: earlier.unit.step, action: &step.action };
                if step.lendable && matches!(step.action, Action::Send { .. }) {
                    return Err(site.flaw(FalselyLendable, format!("is lendable, but step {other} overwrites it")));
                }
                if !waits_for(plan, later.unit, earlier.unit) {
                    return Err(site.flaw(Race, format!("races with step {other}")));
                }
            }
        }
    }
    Ok(())
}

fn number(area: Area) -> u32 {
    match area {
        Area::Input => 0,
        Area::Output => 1,
        Area::Scratch(index) => 2 + index,
    }
}

fn joins_operands(plan: &Plan, site: Site, edge: &Edge) -> bool {
    let has = |action, operand: Span| operands(action).any(|(span, _)| span == operand);
    let earlier = plan.steps[..site.step].get(edge.step as usize);
    earlier.is_some_and(|step| has(&step.action, edge.theirs))
        && has(site.action, edge.mine)
        && overlap(edge.theirs, edge.mine)
}

fn waits_for(plan: &Plan, later: Unit, earlier: Unit) -> bool {
    let mut reached = vec![later];
    let mut visited = 0;
    while let Some(&unit) = reached.get(visited) {
        visited += 1;
        for edge in &plan.steps[unit.step].after {
            let block = edge.mine.first + unit.position;
            if !edge.theirs.indices().contains(&block) {
                continue;
            }
            let before = Unit { step: edge.step as usize, position: block - edge.theirs.first };
            if before == earlier {
                return true;
            }
            if before.step > earlier.step && !reached.contains(&before) {
                reached.push(before);
            }
        }
    }
    false
}
