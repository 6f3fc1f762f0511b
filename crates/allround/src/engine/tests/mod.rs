//! The executor on an in-memory transport, one deterministic step at a time.

mod cases;
mod fast_path;
mod giving_up;
mod network;
mod nodes;
mod pipelines;
mod programs;

use allround_plan::Overrides;

use super::message::Copier;
use super::schedule::{Executor, Status};
use super::{Form, Group, PreparedRef};
use cases::Share;
use network::{Network, Port};

/// An executor for each rank of a network.
fn executors(network: &Network, overrides: &Overrides) -> Vec<Executor<Port>> {
    network.ports().map(|port| Executor::new(port, overrides.clone().into(), Copier::fixed(1))).collect()
}

/// What the engine does to start a call. Gives its entry, unless it has ended.
///
/// # Safety
/// The call's buffers are valid until it is done.
unsafe fn start(executor: &mut Executor<Port>, group: &Group, prepared: &PreparedRef, looks: u32) -> Option<usize> {
    // SAFETY: the buffers are valid, and each step follows the last at once.
    unsafe {
        let (run, paused) = executor.start(group, (prepared, [0; 2]), looks, &mut ()).err()?;
        let mut status = executor.settle(prepared, &run, &paused, looks);
        while let Status::Reducing(next) = status {
            executor.workspace.job.run(&**prepared.call.reducer.user_op().unwrap()).unwrap();
            executor.workspace.job.store(&prepared.call);
            status = executor.go_on(prepared, &run, Ok(next), looks);
        }
        if let Status::Pending(id) = status { Some(id) } else { None }
    }
}

/// Starts a rank's share as its entry 0, on a group of all ranks. The shares must outlive the call.
fn start_share(executors: &mut [Executor<Port>], shares: &[Share], rank: usize) {
    assert_eq!(start_share_anyhow(executors, shares, rank), Some(0));
}

/// The same for a call that may end at once, and then has no entry.
fn start_share_anyhow(executors: &mut [Executor<Port>], shares: &[Share], rank: usize) -> Option<usize> {
    let group = Group::new(0, rank as u32, (0..shares.len() as u32).collect());
    let prepared = executors[rank].prepare(&group, shares[rank].call.clone(), Form::Nonblocking);
    // SAFETY: the share owns the buffers.
    unsafe { start(&mut executors[rank], &group, &prepared, 0) }
}

/// What the engine does for a rank that waits.
fn turn(executor: &mut Executor<Port>) {
    if !executor.sweep(true) {
        executor.relieve();
        // A peer that is held up would knock.
        for peer in executor.port.links.node.knocking() {
            executor.drain([peer].into_iter());
        }
        executor
            .port
            .links
            .node
            .knock_on(executor.stalls.peers.iter().filter(|(_, bytes)| *bytes == Some(0)).map(|it| it.0));
    }
    if let Some((id, mut job, op, _)) = executor.take_job() {
        let result = job.run(&*op);
        executor.return_job(id, job, result);
    }
}
