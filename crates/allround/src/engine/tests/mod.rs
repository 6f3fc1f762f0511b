//! The executor on an in-memory transport, one deterministic step at a time.

mod cases;
mod giving_up;
mod network;
mod nodes;
mod pipelines;
mod programs;

use allround_plan::Overrides;

use super::executor::Executor;
use super::staging::Staging;
use super::{Group, mismatch};
use cases::Share;
use network::{Network, Port};

/// An executor for each rank of a network.
fn executors(network: &Network, overrides: &Overrides) -> Vec<Executor<Port>> {
    network.ports().map(|port| Executor::new(port, overrides.clone().into(), Staging::fixed(usize::MAX))).collect()
}

/// Makes each rank's share its entry 0, on a group of all ranks.
fn prepare(executors: &mut [Executor<Port>], shares: &[Share]) {
    for (rank, (executor, share)) in executors.iter_mut().zip(shares).enumerate() {
        let group = Group::new(0, rank as u32, (0..shares.len() as u32).collect());
        executor.prepare(&group, share.call.clone(), group.admit(mismatch::notice(&share.call)));
    }
}

/// What the runtime does for a rank that waits.
fn turn(executor: &mut Executor<Port>) {
    if !executor.sweep(true) {
        executor.relieve();
    }
    if let Some((id, mut job, mode)) = executor.take_job() {
        job.run(mode);
        executor.return_job(id, job);
    }
}
