//! The limits that can be checked without running anything.

use std::collections::HashSet;

use super::FlawKind::{FalselyPipelined, ForbiddenWrite, Inconsistent, Malformed, OutOfBounds, Unmatched};
use super::run::Memory;
use super::spec::Goal;
use super::{Flaw, Site, operands, overlap, sites};
use crate::{Action, Collective, Link, Plan, Rank, Source};

pub fn check_agreement(collective: Collective, plans: &[Plan]) -> Result<(), Flaw> {
    let Plan { split, pipelined, .. } = plans[0];
    // A barrier has one byte: its other pieces would be empty, and carry no news.
    if split == 0 || split > 1 && (!collective.is_vector() || collective == Collective::Barrier) {
        return Err(Flaw { kind: Inconsistent, rank: 0, detail: format!("{collective} cannot be split in {split}") });
    }
    match (0..).zip(plans).find(|(_, plan)| (plan.split, plan.pipelined) != (split, pipelined)) {
        Some((rank, _)) => {
            Err(Flaw { kind: Inconsistent, rank, detail: "split or pipelined differs from rank 0's".into() })
        }
        None => Ok(()),
    }
}

pub fn check_steps(rank: Rank, plan: &Plan, memory: &Memory, ranks: u32) -> Result<(), Flaw> {
    let mut streams = vec![0_u32; ranks as usize];
    for site in sites(rank, plan) {
        check_spans(site, plan.pipelined, memory)?;
        match site.action {
            Action::Send { to, .. } => {
                check_peers(site, to.len(), to.iter().copied(), ranks)?;
                for link in to {
                    let next = &mut streams[link.peer as usize];
                    if u32::from(link.stream) != *next {
                        return Err(site.flaw(Unmatched, format!("is message {next} to its peer, but has {link:?}")));
                    }
                    *next += 1;
                }
            }
            Action::Fill { into, from } => {
                let link = |source: &Source| if let Source::Remote(link) = source { Some(*link) } else { None };
                check_peers(site, from.len(), from.iter().filter_map(link), ranks)?;
                if operands(site.action).any(|(span, _)| span != *into && overlap(span, *into)) {
                    return Err(site.flaw(Malformed, "has a source that partly overlaps its target"));
                }
            }
        }
    }
    Ok(())
}

fn check_spans(site: Site, pipelined: bool, memory: &Memory) -> Result<(), Flaw> {
    for (span, written) in operands(site.action) {
        let blocks =
            memory.get(span).ok_or_else(|| site.flaw(OutOfBounds, format!("names {span}, which is not there")))?;
        if blocks.is_empty() {
            return Err(site.flaw(Malformed, "has a span of no blocks"));
        }
        if pipelined && blocks.len() > 1 {
            return Err(site.flaw(FalselyPipelined, "spans several blocks in a pipelined plan"));
        }
        if written && blocks.iter().any(|block| matches!(block.goal, Goal::Untouched)) {
            return Err(site.flaw(ForbiddenWrite, "writes a block that must stay untouched"));
        }
    }
    Ok(())
}

/// `ends` counts a send's destinations, or a fill's sources.
fn check_peers(site: Site, ends: usize, mut links: impl Iterator<Item = Link>, ranks: u32) -> Result<(), Flaw> {
    let mut seen = HashSet::new();
    if ends == 0 {
        Err(site.flaw(Malformed, "has no destination or no source"))
    } else if links.any(|Link { peer, .. }| peer == site.rank || peer >= ranks || ends > 1 && !seen.insert(peer)) {
        Err(site.flaw(Malformed, "has peers that are not distinct other ranks"))
    } else {
        Ok(())
    }
}
