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
use network::{Network, Port};

/// An executor for each rank of a network.
fn executors(network: &Network, overrides: &Overrides) -> Vec<Executor<Port>> {
    network.ports().map(|port| Executor::new(port, overrides.clone().into(), Staging::fixed(usize::MAX))).collect()
}

/// What the runtime does for a rank that waits.
fn turn(executor: &mut Executor<Port>) {
    if !executor.sweep(true) {
        executor.relieve(|_, _| {});
    }
}
