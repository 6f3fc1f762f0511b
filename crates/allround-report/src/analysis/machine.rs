//! Finds ranks that lost time waiting for a core, which is no fault of their code.

use std::collections::{BTreeMap, BTreeSet};

use crate::text::ratio;
use crate::{Job, MachineFault, RankUse};

/// Of a rank's run.
const STARVED: f64 = 0.2;

pub fn lack_of_cores(job: &Job) -> Option<MachineFault> {
    let lost = |rank: &RankUse| ratio(rank.core_wait_seconds, rank.elapsed_seconds).min(1.0);
    // A rank that waits gives its core away, and loses nothing by that. So it is the late ranks that tell.
    let mostly_waits = job.time.waiting_seconds > job.time.transfer_seconds.max(0.05 * job.time.total());
    let weight = |rank: &RankUse| if mostly_waits { rank.caused_seconds } else { rank.elapsed_seconds };
    let share = ratio(job.by_rank.iter().map(|it| weight(it) * lost(it)).sum(), job.by_rank.iter().map(weight).sum());
    (share >= STARVED).then_some(())?;
    let worst = job.by_rank.iter().max_by(|a, b| (weight(a) * lost(a)).total_cmp(&(weight(b) * lost(b))))?;
    let neighbours: BTreeMap<_, _> =
        job.by_rank.iter().filter(|it| it.host == worst.host).map(|it| (it.rank, cpus(&it.affinity))).collect();
    let own = &neighbours[&worst.rank];
    let rivals = neighbours.iter().filter(|(_, theirs)| !theirs.is_empty() && theirs.is_subset(own));
    let (ranks, cores) = (rivals.map(|(rank, _)| *rank).collect::<crate::RankSet>(), own.len() as u32);
    Some(if ranks.len() > cores.into() {
        MachineFault::SharedCores { ranks, cores, cpus: worst.affinity.clone(), host: worst.host.clone(), share }
    } else {
        let is_its_own_doing = worst.cpu_seconds > 0.85 * f64::from(cores) * worst.elapsed_seconds;
        MachineFault::Starved { rank: worst.rank, cores, threads: is_its_own_doing.then_some(worst.threads), share }
    })
}

/// From a list such as `0-3,8`.
fn cpus(list: &str) -> BTreeSet<u16> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.split(',').filter_map(range).flatten().take(1 << 14).collect()
}
