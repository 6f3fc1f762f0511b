//! Explains a job's waiting by replaying the journals of all its ranks side by side.
//!
//! The hosts' [`clocks`] are put on one axis. Each kept call's links then say how long it [waited](waits), and for which
//! call of which rank. The kept calls are [scaled](shares) to each site's exact time, and every wait is followed to its
//! [cause](causes).

mod causes;
mod clocks;
mod phases;
mod rank;
mod shares;
mod slow_host;
mod waits;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use allround_record::{Ending, Journal, Recording, Series};

use self::rank::Rank;
use super::seconds;
use super::tally::Tally;
use crate::symbols::{Places, SiteMap};
use crate::{Job, RegionUse};

#[derive(Default)]
pub struct Replay {
    /// Ascending by rank, once all have been added.
    ranks: Vec<Rank>,
    hosts: Vec<String>,
    /// For each communicator, how many calls that ranks may leave out its first member has made.
    optional_calls: HashMap<u64, [u64; 2]>,
    /// Those whose members differ in that, so that a number does not mean one call.
    out_of_step: HashSet<u64>,
}

impl Replay {
    pub fn is_empty(&self) -> bool {
        self.ranks.is_empty()
    }

    /// `span` is the part of the recording that is asked about.
    pub fn add(&mut self, recording: &Recording, journal: Journal, sites: &SiteMap, span: Range<u64>) {
        let host = self.hosts.iter().position(|host| *host == recording.host).unwrap_or_else(|| {
            self.hosts.push(recording.host.clone());
            self.hosts.len() - 1
        });
        for communicator in recording.communicators.iter().filter(|_| recording.ending == Ending::Finalized) {
            let own = [Series::OptionalBlocking, Series::OptionalNonblocking].map(|it| communicator.entered(it));
            if *self.optional_calls.entry(communicator.id).or_insert(own) != own {
                self.out_of_step.insert(communicator.id);
            }
        }
        self.ranks.push(Rank::new(recording, journal, sites, host, span));
    }

    /// Divides the time of each of the job's ranks, which are in order, and fills in all that follows from that.
    pub fn finish(mut self, job: &mut Job, tally: &mut Tally, places: &Places) -> BTreeMap<u32, f64> {
        self.ranks.sort_by_key(|rank| rank.rank);
        let meetings = waits::Meetings::of(&self.ranks, &self.out_of_step);
        let epoch = clocks::align(&mut self.ranks, &meetings, self.hosts.len());
        job.started_unix_seconds = seconds(epoch);
        let waits = waits::judge(&self.ranks, meetings);
        let shares: Vec<_> =
            self.ranks.iter().zip(&waits).map(|(rank, waits)| shares::of(&self.ranks, rank, waits, tally)).collect();
        let mut timeline = phases::Timeline::new(&self.ranks);
        let blame = causes::follow(&self.ranks, &waits, &shares, &mut timeline);

        let mut regions = BTreeMap::<&str, RegionUse>::new();
        for ((rank, waits), shares) in self.ranks.iter().zip(&waits).zip(&shares) {
            let Ok(index) = job.by_rank.binary_search_by_key(&rank.rank, |row| row.rank) else { continue };
            let row = &mut job.by_rank[index];
            row.time = shares.split(rank, row.time.unfinished_seconds);
            row.offset = rank.origin;
            row.over_time = timeline.add_rank(rank, waits, shares, &row.time);
            job.startup_seconds = job.startup_seconds.max(seconds(rank.journal.startup));
            job.finalize_seconds = job.finalize_seconds.max(shares.finalize_seconds);
            job.sample.sampled |= rank.weights.iter().any(|weight| *weight != 1.0);
            job.sample.compared_calls += waits.iter().filter(|wait| wait.is_judged).count() as u64;
            job.sample.comparable_calls = job.sample.comparable_calls.saturating_add(rank.comparable_calls);
            shares.add_regions(rank, waits, &mut regions);
        }
        job.sample.comparable_calls = job.sample.comparable_calls.max(job.sample.compared_calls);
        job.regions = regions.into_values().collect();
        job.regions.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        job.phases = timeline.phases();
        job.machine = slow_host::find(&self.ranks, &self.hosts, &blame.by_rank);
        job.waiting_for_transfers = blame.for_transfers;
        job.causes = blame.causes(job.api, places);
        blame.by_rank
    }
}
