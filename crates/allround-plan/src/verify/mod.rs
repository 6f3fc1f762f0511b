//! Runs all ranks' plans on symbols, and compares the outcome with what MPI specifies.
//!
//! It shares no code with the builder, the patterns or the algorithms.

mod form;
mod races;
mod run;
mod spec;
mod traffic;
mod value;

use std::fmt;

use crate::{Action, Order, Plan, Rank, Shape, Source, Span};
use spec::Spec;
pub use traffic::{Load, Traffic};

/// What is wrong with a set of plans.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlawKind {
    /// A step breaks a limit of [`Action`], or an edge does not join operands of its own and an earlier step.
    Malformed,
    /// A span or a scratch template names blocks that the rank does not have.
    OutOfBounds,
    /// The ranks disagree on `split` or `pipelined`, or the collective cannot be split so.
    Inconsistent,
    /// A step writes to the input, or to a block that MPI leaves untouched.
    ForbiddenWrite,
    UnwrittenRead,
    /// Blocks meet that may differ in length.
    LengthMismatch,
    /// A message is never sent or never received, or its stream is not its number.
    Unmatched,
    Deadlock,
    /// Two steps touch a block, one of them writes it, and no edges order them.
    Race,
    FalselyLendable,
    FalselyPipelined,
    WrongResult,
}

/// The first flaw found.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("rank {rank}: {detail}")]
pub struct Flaw {
    pub kind: FlawKind,
    pub rank: Rank,
    pub detail: String,
}

/// A step of some rank, to blame flaws on.
#[derive(Clone, Copy)]
struct Site<'a> {
    rank: Rank,
    step: usize,
    action: &'a Action,
}

impl Site<'_> {
    fn flaw(self, kind: FlawKind, what: impl fmt::Display) -> Flaw {
        Flaw { kind, rank: self.rank, detail: format!("step {} ({}) {what}", self.step, self.action) }
    }
}

fn sites(rank: Rank, plan: &Plan) -> impl Iterator<Item = Site<'_>> {
    plan.steps.iter().enumerate().map(move |(index, step)| Site { rank, step: index, action: &step.action })
}

/// An action's local operands, each with whether it is written.
fn operands(action: &Action) -> impl Iterator<Item = (Span, bool)> {
    let (first, sources) = match action {
        Action::Send { from, .. } => ((*from, false), &[][..]),
        Action::Fill { into, from } => ((*into, true), &from[..]),
    };
    let local = |source: &Source| if let Source::Local(span) = source { Some((*span, false)) } else { None };
    [first].into_iter().chain(sources.iter().filter_map(local))
}

fn overlap(a: Span, b: Span) -> bool {
    a.area == b.area && a.first < b.indices().end && b.first < a.indices().end
}

/// Proves that `plans` carry out the call, for any data and any block lengths that it allows, and returns the weakest
/// order in which they combine operands. Both slices are indexed by rank.
///
/// # Panics
/// If `shapes` are not those of one legal call, with a plan for each.
pub fn verify(shapes: &[Shape], plans: &[Plan]) -> Result<Order, Flaw> {
    assert!(!shapes.is_empty() && shapes.len() == plans.len(), "there is one shape and one plan for each rank");
    form::check_agreement(shapes[0].collective, plans)?;
    let spec = Spec::new(shapes, plans[0].split);
    let mut memories = Vec::new();
    for (rank, plan) in (0..).zip(plans) {
        let memory = run::Memory::new(&spec, rank, plan)?;
        form::check_steps(rank, plan, &memory, spec.ranks)?;
        races::check(rank, plan)?;
        memories.push(memory);
    }
    run::run(plans, &mut memories)?;
    (0..).zip(&memories).try_fold(Order::Canonical, |order, (rank, memory)| Ok(order.max(memory.judge(rank)?)))
}
