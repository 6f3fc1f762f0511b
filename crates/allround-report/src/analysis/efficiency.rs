//! The efficiencies of the POP centre of excellence, and what each loss is worth.

use crate::text::ratio;
use crate::{Efficiency, Job, Savings};

pub fn of(job: &Job) -> (Efficiency, Savings) {
    let mean = |seconds: f64| ratio(seconds, job.by_rank.len() as f64);
    let most = |of: fn(&crate::Split) -> f64| job.by_rank.iter().map(|rank| of(&rank.time)).fold(0.0, f64::max);
    let (run, longest, compute) =
        (most(crate::Split::total), most(|it| it.compute_seconds), mean(job.time.compute_seconds));
    // On an ideal network the transfers would go, and so would the waiting for ranks that were in them.
    let network = mean(job.time.transfer_seconds + job.waiting_for_transfers).min(run - longest);
    let ideal = (run - network - mean(job.time.io_seconds + job.time.other_seconds)).max(longest);
    let share = |part: f64, whole: f64| if whole > 0.0 { (part / whole).min(1.0) } else { 1.0 };
    let efficiency = Efficiency {
        parallel: share(compute, run),
        load_balance: share(compute, longest),
        communication: share(longest, run),
        serialization: share(longest, ideal),
        transfer: share(ideal, run),
    };
    let is_collective = |name: &str| job.paths.iter().any(|path| path.function == name);
    let collectives = job.functions.iter().filter(|it| is_collective(it.name)).map(|it| it.breakdown.transfer_seconds);
    let all_transfers = job.functions.iter().map(|it| it.breakdown.transfer_seconds).sum();
    let savings = Savings {
        balance_seconds: (ideal - compute - mean(job.time.unfinished_seconds)).max(0.0),
        network_seconds: network,
        collectives_seconds: network * ratio(collectives.sum(), all_transfers),
    };
    (efficiency, savings)
}
