//! Divides each site's exact time into waiting and transfer, with the help of the sampled calls.
//!
//! A sample alone would miss a few long waits among a million calls. But where all members make the same synchronising
//! calls they share the transfer time, so whatever a rank spent beyond the quickest rank's total is waiting for
//! certain. The sample has to divide only that smallest total, and to say who was late.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use allround_record::{Form, Function, Kind, Recording, Sample};

use super::calls::{Calls, Wait};
use super::seconds;
use crate::symbols::{PlaceId, SiteMap};
use crate::text::ratio;
use crate::{Breakdown, Coverage};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub function: Function,
    pub place: PlaceId,
    pub communicator: Option<u64>,
}

pub struct Estimate {
    pub key: Key,
    pub by_rank: Vec<(u32, Breakdown)>,
    /// The waiting that each rank caused.
    pub caused: BTreeMap<u32, f64>,
}

#[derive(Default)]
pub struct Waiting {
    calls: Calls,
    groups: BTreeMap<Key, Group>,
    missing_ranks: u64,
}

#[derive(Default)]
struct Group {
    /// The size of the communicator.
    ranks: u32,
    /// Ascending by rank after the first pass.
    shares: Vec<Share>,
    any_unsynchronized: bool,
    sampled: bool,
    caused: BTreeMap<u32, Blame>,
}

/// One rank's part in a group of calls, in seconds.
#[derive(Default)]
struct Share {
    rank: u32,
    calls: u64,
    time: f64,
    compared_calls: u64,
    /// What the sample makes of `time`.
    sample_time: f64,
    sample_waiting: f64,
}

#[derive(Clone, Copy, Default)]
struct Blame {
    /// What the sample alone says.
    sampled: f64,
    /// The same, with each waiting rank's part scaled to that rank's exact time.
    scaled: f64,
}

impl Waiting {
    pub fn first_pass(&mut self, recording: &Recording, sites: &SiteMap) {
        self.calls.add(recording);
        for row in &recording.rows {
            if !matches!(row.function.kind(), Kind::Collective(_, Form::Blocking) | Kind::Management) {
                continue;
            }
            let key = Key { function: row.function, place: sites.get(row.site), communicator: row.communicator };
            let group = self.groups.entry(key).or_default();
            group.ranks = group.ranks.max(row.ranks);
            let last = group.shares.pop_if(|share| share.rank == recording.rank);
            let mut share = last.unwrap_or(Share { rank: recording.rank, ..Share::default() });
            share.calls = share.calls.saturating_add(row.totals.calls);
            share.time += seconds(row.totals.nanoseconds);
            group.shares.push(share);
        }
    }

    pub fn end_first_pass(&mut self, missing_ranks: u64) {
        self.missing_ranks = missing_ranks;
        self.calls.close(missing_ranks);
        self.groups.values_mut().for_each(|group| group.shares.sort_by_key(|share| share.rank));
    }

    pub fn second_pass(&mut self, recording: &Recording, sites: &SiteMap) {
        let mut waits: BTreeMap<Key, Vec<_>> = BTreeMap::new();
        for (sample, wait) in self.calls.waits(recording) {
            let key = Key {
                function: sample.function,
                place: sites.get(sample.site),
                communicator: Some(sample.communicator),
            };
            waits.entry(key).or_default().push((sample, wait));
        }
        // The rows may have lost labels that the samples still have.
        let mut by_row: BTreeMap<Key, Vec<_>> = BTreeMap::new();
        for (key, waits) in waits {
            let folded = Key { communicator: None, ..key };
            let mut keys = [key, folded, Key { place: PlaceId::default(), ..folded }].into_iter();
            if let Some(key) =
                keys.find(|key| self.groups.get(key).is_some_and(|group| group.find(recording.rank).is_some()))
            {
                by_row.entry(key).or_default().extend(waits);
            }
        }

        for (key, mut waits) in by_row {
            let Some(group) = self.groups.get_mut(&key) else { continue };
            let Some(index) = group.find(recording.rank) else { continue };
            let share = &mut group.shares[index];
            share.compared_calls = waits.len() as u64;
            group.sampled |= waits.iter().any(|(_, wait)| wait.weight > 1.0);
            share.sample_time = discount_outliers(&mut waits, share.time);
            for (sample, wait) in waits {
                let waited = wait.weight * wait.nanoseconds * 1e-9;
                share.sample_waiting += waited;
                group.any_unsynchronized |= !sample.synchronizing;
                if let Some(culprit) = wait.culprit.filter(|_| waited > 0.0) {
                    let blame = group.caused.entry(culprit).or_default();
                    blame.sampled += waited;
                    blame.scaled += waited * ratio(share.time, share.sample_time);
                }
            }
        }
    }

    /// Hands over an estimate for each group of calls that can be divided.
    pub fn finish(self, mut each: impl FnMut(Estimate)) -> Coverage {
        let mut coverage = Coverage::default();
        for (key, group) in self.groups {
            let is_collective = key.function.kind() != Kind::Management;
            let compared: u64 = group.shares.iter().map(|share| share.compared_calls).sum();
            let calls = group.shares.iter().fold(0_u64, |calls, share| calls.saturating_add(share.calls));
            let synchronizes = if compared > 0 { !group.any_unsynchronized } else { key.function.synchronizes() };
            let (waits, caused) = if synchronizes && key.communicator.is_some() && group.is_whole(self.missing_ranks) {
                group.by_totals()
            } else if compared > 0 || group.ranks == 1 {
                group.by_sample()
            } else {
                continue;
            };
            let sampled = group.ranks != 1 && (group.sampled || (compared == 0 && is_collective));
            if group.ranks != 1 && is_collective {
                coverage.sampled |= sampled;
                coverage.compared_calls += compared;
                coverage.comparable_calls = coverage.comparable_calls.saturating_add(calls);
            }
            let by_rank = group.shares.iter().zip(waits).map(|(share, waiting_seconds)| {
                // No faster collective would shorten the making of a communicator.
                let transfer_seconds = if is_collective { (share.time - waiting_seconds).max(0.0) } else { 0.0 };
                (share.rank, Breakdown { waiting_seconds, transfer_seconds, sampled })
            });
            each(Estimate { key, by_rank: by_rank.collect(), caused });
        }
        coverage
    }
}

/// A rare long call that the sample happened to catch stands for more time than there was. Lowers the weights of such
/// calls towards the exact `time`, and returns what the sample then makes of it.
fn discount_outliers(waits: &mut [(&Sample, Wait)], time: f64) -> f64 {
    const OUTLYING_SHARE: f64 = 0.05;
    let mut estimate: f64 = waits.iter().map(|(sample, wait)| wait.weight * seconds(sample.nanoseconds)).sum();
    waits.sort_by_key(|(sample, _)| Reverse(sample.nanoseconds));
    for (sample, wait) in waits {
        let duration = seconds(sample.nanoseconds);
        if estimate <= time || wait.weight * duration <= OUTLYING_SHARE * estimate {
            break;
        }
        let surplus = ((estimate - time) / duration).min(wait.weight - 1.0);
        wait.weight -= surplus;
        estimate -= surplus * duration;
    }
    estimate
}

impl Share {
    fn waiting_by_sample(&self) -> f64 {
        self.time * ratio(self.sample_waiting, self.sample_time).min(1.0)
    }
}

impl Group {
    fn find(&self, rank: u32) -> Option<usize> {
        self.shares.binary_search_by_key(&rank, |share| share.rank).ok()
    }

    /// Whether all members made the same calls here, give or take the one that a kill interrupted. The files of a
    /// running job are read at different moments, and so may differ by more.
    fn is_whole(&self, missing_ranks: u64) -> bool {
        let present = self.shares.len() as u64;
        let calls = || self.shares.iter().map(|share| share.calls);
        let (fewest, most) = (calls().min().unwrap_or(0), calls().max().unwrap_or(0));
        let complete = (present..=present + missing_ranks).contains(&u64::from(self.ranks));
        present >= 2 && complete && most - fewest <= u64::from(self.sampled)
    }

    fn by_sample(&self) -> (Vec<f64>, BTreeMap<u32, f64>) {
        let caused = self.caused.iter().map(|(&rank, blame)| (rank, blame.scaled));
        (self.shares.iter().map(Share::waiting_by_sample).collect(), caused.collect())
    }

    fn by_totals(&self) -> (Vec<f64>, BTreeMap<u32, f64>) {
        let quickest = self.shares.iter().min_by(|a, b| a.time.total_cmp(&b.time));
        let transfer = quickest.map_or(0.0, |share| share.time - share.waiting_by_sample());
        let waits: Vec<f64> = self.shares.iter().map(|share| share.time - transfer).collect();

        let (total, in_sample) =
            (waits.iter().sum::<f64>(), self.shares.iter().map(|share| share.sample_waiting).sum());
        let scale = ratio(total, in_sample).min(1.0);
        // The waiting that the sample missed was caused by the ranks that had least of it themselves.
        let missed = total - scale * in_sample;
        let mean = missed / waits.len() as f64;
        let spared =
            self.shares.iter().zip(&waits).map(|(share, wait)| (mean - (wait - scale * share.sample_waiting)).max(0.0));
        let spared: Vec<f64> = spared.collect();
        // If all were spared alike, the sample is the only evidence of who was late.
        let certain = missed.min(spared.iter().sum::<f64>() * waits.len() as f64);
        let (per_spared, scale) = (ratio(certain, spared.iter().sum()), ratio(total - certain, in_sample));

        let caused = self.shares.iter().zip(spared).map(|(share, spared)| {
            let sampled = self.caused.get(&share.rank).map_or(0.0, |blame| blame.sampled);
            (share.rank, scale * sampled + per_spared * spared)
        });
        (waits, caused.collect())
    }
}
