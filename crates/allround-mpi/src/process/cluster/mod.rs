//! Joins the nodes of a job, each of which has the engine, so that communicators may span them.

mod bootstrap;
mod network;

use std::collections::HashMap;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use allround_plan::{Place, Placement};
use allround_shm::{Mask, Node, affinity, own_place, share_cores};

use self::bootstrap::{Answer, Bootstrap, Verdict};
use self::network::HostNetwork;
use super::{Process, output_folder};
use crate::fatal;
use crate::host::abi::{Handle, SUCCESS, abi};
use allround_guest::warn;

pub struct Cluster {
    /// Of the world's ranks.
    pub placement: Arc<Placement>,
    /// Those that every rank of the job has.
    pub abilities: u64,
    pub network: HostNetwork,
}

/// What each rank tells all others.
#[derive(Clone, Copy)]
#[repr(C)]
struct Entry {
    abilities: u64,
    /// Equal under one running kernel.
    machine: u64,
    /// The lowest rank of its node.
    node: u32,
    /// Socket, NUMA node, cache, and a word of padding that is never left undefined.
    place: [u16; 6],
}

fn bootstrap(process: &Process) -> Option<Bootstrap<'static>> {
    // All ranks are past `MPI_Init`, so this need only cover their meetings and a busy file system.
    let backoff = Duration::from_secs(5) + Duration::from_millis(process.ranks.into());
    Some(Bootstrap::new(&output_folder()?, process.job?, backoff))
}

/// For a node that has no engine. Says whether this rank is the first of the job to say so.
pub fn decline(process: &Process) -> bool {
    bootstrap(process).is_some_and(|bootstrap| bootstrap.decline())
}

/// Gives a cluster on all ranks of the job, or on none.
///
/// # Safety
/// All ranks of the node call this within `MPI_Init`, and drop the network within `MPI_Finalize`.
pub unsafe fn join(process: &Process, node: &mut Node, settings: u64) -> Option<Cluster> {
    if !all_have_the_engine(process, node, settings) {
        return None;
    }
    let Place { socket, numa, cache, .. } = own_place();
    let (abilities, machine) = (node.abilities(), allround_record::boot_id());
    let own = Entry { abilities, machine, node: node.ranks()[0], place: [socket, numa, cache, 0, 0, 0] };
    let mut comm = Handle::default();
    // SAFETY: every rank of the job is here, so these calls match.
    unsafe {
        check(host!(Comm_dup(abi().comm_world, &mut comm)));
        let entries = gather(own, comm);
        if process.rank == 0 {
            bootstrap(process).inspect(Bootstrap::clear);
        }
        if nodes_share_cores(&entries, machine, comm) {
            node.set_oversubscribed();
        }
        let place = |&Entry { node, place: [socket, numa, cache, ..], .. }| Place { node, socket, numa, cache };
        Some(Cluster {
            placement: Arc::new(Placement::new(entries.iter().map(place))),
            abilities: entries.iter().fold(!0, |all, entry| all & entry.abilities),
            network: HostNetwork::new(comm),
        })
    }
}

/// The node's first rank asks the other nodes, and tells its own.
fn all_have_the_engine(process: &Process, node: &Node, settings: u64) -> bool {
    const YES: u64 = 1;
    const NO: u64 = 2;
    let told = &node.notes(0)[0];
    if node.index() == 0 {
        let own = Answer { first: process.rank, ranks: node.ranks().len() as u32, settings };
        let homeless = || Verdict::No((process.rank == 0).then(|| "they have no ALLROUND_OUTPUT to meet in".into()));
        let verdict = bootstrap(process).map_or_else(homeless, |bootstrap| bootstrap.answer(own, process.ranks));
        if let Verdict::No(Some(cause)) = &verdict {
            warn(format_args!("the collectives between nodes stay with the MPI library: {cause}"));
        }
        told.store(if verdict == Verdict::Yes { YES } else { NO }, Relaxed);
    }
    while told.load(Relaxed) == 0 && node.is_alive(0) {
        std::thread::sleep(Duration::from_micros(500));
    }
    told.load(Relaxed) == YES
}

/// Containers on one machine are nodes of their own, yet compete for its cores.
///
/// # Safety
/// All ranks of `comm` call this with its entries.
unsafe fn nodes_share_cores(entries: &[Entry], machine: u64, comm: Handle) -> bool {
    let mut first_nodes = HashMap::new();
    let mut known = entries.iter().filter(|entry| entry.machine != 0);
    if known.all(|entry| *first_nodes.entry(entry.machine).or_insert(entry.node) == entry.node) {
        return false;
    }
    let color = entries.iter().position(|entry| entry.machine == machine).unwrap_or(0) as c_int;
    let mut neighbors = Handle::default();
    // SAFETY: all ranks of `comm` make this call, and all ranks have come this far alike.
    unsafe {
        check(host!(Comm_split(comm, color, 0, &mut neighbors)));
        let masks: Vec<Mask> = gather(affinity(), neighbors);
        host!(Comm_free(&mut neighbors));
        machine != 0 && share_cores(&masks)
    }
}

/// # Safety
/// All ranks of `comm` call this with one type, which is plain data.
unsafe fn gather<T: Copy>(mut own: T, comm: Handle) -> Vec<T> {
    let (mut ranks, bytes): (c_int, _) = (0, size_of::<T>());
    // SAFETY: all ranks of `comm` make this call, and there is room for each rank's value.
    unsafe {
        check(host!(Comm_size(comm, &mut ranks)));
        let mut all = vec![own; ranks as usize];
        check(host!(Allgather(&mut own, bytes, abi().byte, all.as_mut_ptr(), bytes, abi().byte, comm)));
        all
    }
}

fn check(code: c_int) {
    if code != SUCCESS {
        fatal(format_args!("the MPI library failed to join the nodes, with error {code}"));
    }
}
