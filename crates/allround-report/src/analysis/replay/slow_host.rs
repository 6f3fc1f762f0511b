//! Tells a slow node from uneven work. Uneven work shows in one part of the code, and a slow node in all alike.

use std::collections::{BTreeMap, HashMap};

use super::causes::Code;
use super::rank::Rank;
use crate::MachineFault;
use crate::text::ratio;

const SLOW: f64 = 1.12;
/// How far the parts' factors may lie apart, as a share of what the mean one exceeds 1 by.
const ALIKE: f64 = 0.6;
/// Of a rank's compute time, what makes a part worth comparing.
const LARGE: f64 = 0.05;
/// So many ranks that are slow alike prove as much as several parts do.
const MANY_RANKS: usize = 4;

pub fn find(ranks: &[Rank], hosts: &[String], caused: &BTreeMap<u32, f64>) -> Option<MachineFault> {
    let mut by_host = vec![0.0; hosts.len()];
    ranks.iter().for_each(|rank| by_host[rank.host] += caused.get(&rank.rank).unwrap_or(&0.0));
    let (host, most) = by_host.iter().copied().enumerate().max_by(|a, b| a.1.total_cmp(&b.1))?;
    (hosts.len() > 1 && most > 0.7 * by_host.iter().sum::<f64>()).then_some(())?;
    let (own, others): (Vec<_>, Vec<_>) = ranks.iter().partition(|rank| rank.host == host);
    let [here, elsewhere] = [&own, &others].map(|ranks| mean_gaps(ranks));
    let total: f64 = here.values().sum();
    let large = here.iter().filter(|(_, time)| **time > LARGE * total);
    let mut factors: Vec<_> =
        large.map(|(code, time)| ratio(*time, elsewhere.get(code).copied().unwrap_or(0.0))).collect();
    let (parts, usual) = (factors.len(), elsewhere.values().sum());
    factors.extend(own.iter().map(|rank| ratio(mean_gaps(&[rank]).values().sum(), usual)));
    let factor = ratio(total, usual);
    let are_alike = factors.iter().all(|each| (each - factor).abs() < ALIKE * (factor - 1.0) / 2.0);
    (factor > SLOW && are_alike && (parts > 1 || own.len() >= MANY_RANKS))
        .then(|| MachineFault::SlowHost { host: hosts[host].clone(), factor })
}

/// A rank's time in each gap, on average.
fn mean_gaps(ranks: &[&Rank]) -> HashMap<Code, f64> {
    let mut gaps = HashMap::new();
    for rank in ranks {
        for (call, weight) in rank.calls().iter().zip(&rank.weights) {
            let time = f64::from(*weight) * rank.within(call.start - call.gap, call.start) as f64;
            *gaps.entry(Code::Gap(rank.after(call), rank.label(call))).or_default() += time / ranks.len() as f64;
        }
    }
    gaps
}
