//! The one sentence that matters most: what costs most, where, and what mending it would save.

use allround_record::Api;

use super::files;
use crate::text::{counted, duration, file_name, percent, ratio};
use crate::{Cause, Job, MachineFault, RankSet, SiteUse};

/// Below this share of the run, communication is not what to work on.
pub(super) const NOTABLE: f64 = 0.05;
/// A shorter run shows how the ranks started, and little else.
const SHORTEST_JUDGED: f64 = 0.02;

pub fn verdict(job: &Job) -> String {
    let time = &job.time;
    let share = |seconds: f64| percent(ratio(seconds, time.total()));
    // What is not divided in an untimed run is no loss.
    let losses = time.parts().into_iter().skip(1).filter(|(name, _)| *name != "other" || !super::nccl::is_untimed(job));
    let largest = losses.map(|(_, seconds)| seconds).fold(0.0, f64::max);
    let is_mostly_stuck = job.stuck.waited_seconds.max(time.unfinished_seconds) >= 0.9 * largest;
    let stuck = job.stuck.findings.first().filter(|_| job.stuck.hung || job.stuck.waiting && is_mostly_stuck);
    if let Some(sentence) = &job.unseen_mpi {
        sentence.clone()
    } else if let Some(finding) = stuck {
        finding.clone()
    } else if job.functions.is_empty() {
        format!("no {} call has been recorded", job.api.title())
    } else if job.efficiency.is_some() && ratio(time.total(), job.by_rank.len() as f64) < SHORTEST_JUDGED {
        format!(
            "the run is too short to judge: {} after {} had started",
            duration(ratio(time.total(), job.by_rank.len() as f64)),
            job.api.title()
        )
    } else if let Some(sentence) = super::nccl::untimed_verdict(job) {
        sentence
    } else if let Some(fault) = &job.machine {
        machine(fault)
    } else if ratio(largest, time.total()) < NOTABLE {
        format!("communication is not the problem: {} of the run is compute", share(time.compute_seconds))
    } else if largest == time.waiting_seconds {
        waiting(job)
    } else if largest == time.transfer_seconds {
        let place = most_at(job, |site| site.breakdown.transfer_seconds);
        match job.savings {
            Some(savings) => format!(
                "moving data takes {} of the run{place}; an ideal network would save {}",
                share(largest),
                saving(job, savings.network_seconds)
            ),
            None => format!("collectives move data for {} of the run{place}", share(largest)),
        }
    } else if largest == time.io_seconds {
        files::verdict(job, ratio(largest, time.total()))
    } else if largest == time.other_seconds {
        let rest = |site: &SiteUse| {
            site.usage.seconds
                - site.usage.unfinished_seconds
                - site.breakdown.waiting_seconds
                - site.breakdown.transfer_seconds
        };
        let calls = match job.api {
            Api::Ucx => "UCX calls and polling",
            _ if job.efficiency.is_some() => "making and freeing communicators and windows",
            _ => "calls other than blocking collectives",
        };
        format!("{calls} take {} of the run{}", share(largest), most_at(job, rest))
    } else {
        format!("{} of the run is in calls that have not returned", share(largest))
    }
}

/// Seconds of the run itself, and their share.
pub(super) fn saving(job: &Job, seconds: f64) -> String {
    let run = job.by_rank.iter().map(|rank| rank.time.total()).fold(0.0, f64::max);
    format!("{} ({})", duration(seconds), percent(ratio(seconds, run)))
}

fn most_at(job: &Job, part: fn(&SiteUse) -> f64) -> String {
    let sites = job.sites.iter().filter(|site| site.function != "MPI_Finalize" || job.efficiency.is_none());
    let site = sites.max_by(|a, b| part(a).total_cmp(&part(b))).filter(|site| part(site) > 0.0);
    site.map_or(String::new(), |site| format!(", most in {}", site.place.call(site.function)))
}

fn waiting(job: &Job) -> String {
    let (waited, total) = (job.time.waiting_seconds, job.time.total());
    let amount = format!(
        "{} of waiting, {} of the run{}",
        duration(waited),
        percent(ratio(waited, total)),
        most_at(job, |it| it.breakdown.waiting_seconds)
    );
    let groups = groups(job);
    let Some((first, savings)) = groups.first().zip(job.savings) else {
        let who = if job.efficiency.is_some() { "the recording cannot tell who is late".into() } else { culprits(job) };
        return format!("{who}: {amount}");
    };
    if job.late.iter().map(|late| late.seconds).sum::<f64>() < waited / 2.0 {
        return format!("the recording cannot tell who is late: {amount}");
    }
    let gain = if first.causes[0].in_call { f64::MAX } else { savings.balance_seconds };
    let gain = saving(job, ratio(first.seconds, job.by_rank.len() as f64).min(gain));
    match first.seconds >= waited / 3.0 {
        true => format!(
            "{}; {} would save {gain}",
            first.sentence(job),
            if first.causes[0].in_call { "without that delay the run" } else { "balancing it" }
        ),
        false => format!(
            "{}, for several reasons; balancing all would save {}. The largest: {}",
            culprits(job),
            saving(job, savings.balance_seconds),
            first.sentence(job)
        ),
    }
}

/// The causes of all ranks that lie in the same code.
pub(super) struct Group<'a> {
    /// Largest first.
    pub causes: Vec<&'a Cause>,
    pub seconds: f64,
}

/// Largest first.
pub(super) fn groups(job: &Job) -> Vec<Group<'_>> {
    let mut groups: Vec<Group> = Vec::new();
    for cause in &job.causes {
        match groups.iter_mut().find(|group| code(group.causes[0]) == code(cause)) {
            Some(group) => {
                group.causes.push(cause);
                group.seconds += cause.seconds;
            }
            None => groups.push(Group { causes: vec![cause], seconds: cause.seconds }),
        }
    }
    groups.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    groups
}

impl Group<'_> {
    pub fn sentence(&self, job: &Job) -> String {
        let first = self.causes[0];
        let mut by_rank = std::collections::BTreeMap::<u32, (f64, f64)>::new();
        for cause in &self.causes {
            let (seconds, delay) = by_rank.entry(cause.rank).or_default();
            (*seconds, *delay) = (*seconds + cause.seconds, *delay + cause.delay_seconds);
        }
        let most = by_rank.values().copied().fold((0.0, 0.0), |most, it| if it.0 > most.0 { it } else { most });
        let late: RankSet = by_rank.iter().filter(|(_, it)| it.0 > 0.4 * most.0).map(|(rank, _)| *rank).collect();
        let place = match (&first.file, first.line) {
            (Some(file), Some(line)) => format!("{} ({}:{line})", code(first), file_name(file)),
            _ => code(first),
        };
        // Beyond the causes that are listed, there may be any number of ranks.
        let listed: f64 = job.causes.iter().map(|cause| cause.seconds).sum();
        let is_all = listed > 0.5 * job.late.iter().map(|late| late.seconds).sum::<f64>();
        match late.len() as usize {
            few if 2 * few <= job.by_rank.len() && is_all => {
                format!("{} {} more than the others {place}", late.with("spends", "each spend up to"), duration(most.1))
            }
            _ => format!("ranks take turns at being late {place}"),
        }
    }
}

/// Where a delay lies, as exactly as is known, but for the line within a function.
fn code(cause: &Cause) -> String {
    match &cause.function {
        _ if cause.in_call => format!("in {}", cause.before.place.call(cause.before.function)),
        Some(function) => format!("in {function}"),
        None => between(cause),
    }
}

pub(super) fn between(Cause { after, before, .. }: &Cause) -> String {
    let at = if after.is_start() { String::new() } else { format!(" at {}", after.place.brief_line()) };
    format!("between {}{at} and {}", after.function, before.place.call(before.function))
}

fn machine(fault: &MachineFault) -> String {
    match fault {
        MachineFault::SharedCores { ranks, cores: 1, cpus, host, share } => format!(
            "{ranks} are bound to the same core, CPU {cpus} of {host}, and wait for it for {} of the run; mend the binding before judging the code",
            percent(*share)
        ),
        MachineFault::SharedCores { ranks, cores, host, share, .. } => format!(
            "{} share {cores} cores on {host}, and wait for a core for {} of the run; use fewer ranks or more cores before judging the code",
            counted(ranks.len(), "rank"),
            percent(*share)
        ),
        MachineFault::Starved { rank, cores, threads, share } => {
            let rivals = threads.map_or("other processes use".into(), |threads| format!("its {threads} threads share"));
            format!(
                "rank {rank} waits for a core for {} of the run, since {rivals} its {}",
                percent(*share),
                counted((*cores).into(), "core")
            )
        }
        MachineFault::SlowHost { host, factor } => {
            format!(
                "the node {host} is slow: its ranks take {factor:.2} times as long as the others over every part of the code"
            )
        }
    }
}

/// Blames the few ranks that caused most of the waiting, and far more than an even share.
fn culprits(job: &Job) -> String {
    let (total, mut caused) = (job.time.waiting_seconds, 0.0);
    if job.late.iter().map(|late| late.seconds).sum::<f64>() < total / 2.0 {
        return "ranks arrive at different times".into();
    }
    let needed = job.late.iter().take_while(|late| {
        caused += late.seconds;
        caused - late.seconds < total * 2.0 / 3.0
    });
    let mut few = needed.count();
    // Those that are nearly as late belong with them.
    few += job.late[few..].iter().take_while(|late| late.seconds > job.late[0].seconds * 0.6).count();
    if 2 * few > job.by_rank.len() {
        return "ranks take turns at being late".into();
    }
    job.late[..few].iter().map(|late| late.rank).collect::<RankSet>().with("is late", "are late")
}
