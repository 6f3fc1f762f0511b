//! Whether this node's ranks use the engine. They decide together, and without sending anything through MPI, since
//! one message from a rank that has this library to one that lacks it would break the job.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, Once, OnceLock};
use std::time::Duration;

use allround::engine::{Engine, HostLibrary};
use allround_plan::rules::Network;
use allround_plan::{Placement, Rules};
use allround_record::Launch;
use allround_shm::{Card, Marker, Node, Pace};

use super::cluster::{self, Cluster};
use super::progress::{self, Polling};
use super::{Anchor, Process, fabric, is_switched_on, process, progress_hook};
use crate::host::abi::{Family, abi};
use crate::{device, exclusive, export, host};
use allround_guest::{lock, warn};

/// The engine, and what all its ranks have agreed on.
pub struct Service {
    pub engine: Engine,
    /// Whether every rank's host can advance the engine while the program is blocked in it.
    pub has_progress_hook: bool,
    /// Where the world's ranks are, or why communicators cannot span nodes.
    pub world: Result<Arc<Placement>, &'static str>,
}

// Abilities, which count when every rank has them.
const PROGRESS_HOOK: u64 = 1;
const HOST_MEMORY_ONLY: u64 = 2;
const NO_FAULT_TOLERANCE: u64 = 4;
const GOOD_RULES: u64 = 8;
const NO_OFFLOAD: u64 = 1 << 4;
const TCP_ONLY: u64 = 1 << 5;
const NO_TOOL_BEHIND: u64 = 1 << 6;

static MARKER: Mutex<Option<Marker>> = Mutex::new(None);
static SERVICE: OnceLock<Result<Service, &'static str>> = OnceLock::new();

/// The engine, or why there is none.
#[inline]
pub fn service() -> Result<&'static Service, &'static str> {
    match SERVICE.get() {
        Some(verdict) => verdict.as_ref().map_err(|reason| *reason),
        None => Err("no communicator has held all ranks yet"),
    }
}

/// Shows the other ranks that this one has the library. Called before the host starts.
pub fn publish() {
    static PUBLISHED: Once = Once::new();
    PUBLISHED.call_once(|| {
        if is_switched_on("ALLROUND_OBSERVE") {
            let _ = SERVICE.set(Err("only observing"));
        } else if descriptors_are_scarce() {
            let _ = SERVICE.set(Err(SCARCE));
        } else {
            *lock(&MARKER) = Launch::detect().job.map(Marker::publish);
        }
    });
}

const SCARCE: &str = "the limit on open files is below 64";

/// The host needs most of its descriptors while it starts, and ours could be one too many.
fn descriptors_are_scarce() -> bool {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: it fills the structure.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 && limit.rlim_cur < 64 }
}

/// Called within a call of this model that all ranks make. Only the first time counts.
pub fn meet(anchor: &Anchor) {
    static MET: Once = Once::new();
    let mut first = false;
    MET.call_once(|| first = true);
    let Some(process) = process().filter(|_| first) else { return };
    let mut said = None;
    if SERVICE.get().is_none() {
        let joins_nodes =
            std::ptr::eq(anchor, Anchor::of_world()) && process.local_ranks.is_some_and(|local| local < process.ranks);
        let _ = SERVICE.set(start(process, joins_nodes).map_err(|Declined { reason, detail, speaks }| {
            let text = detail.unwrap_or_else(|| reason.into());
            // Of many nodes with one fault, the first to have it says so.
            if speaks && (!joins_nodes || cluster::decline(process) || process.rank == 0) {
                warn(format_args!("the collectives stay with the MPI library: {text}"));
            }
            said = Some(text);
            reason
        }));
    } else if process.rank == 0 && service().err() == Some(SCARCE) {
        warn(format_args!("the collectives stay with the MPI library: {SCARCE}"));
    }
    if let (Err(reason), Some(recorder)) = (service(), super::recorder()) {
        recorder.set_engine_off(said.as_deref().unwrap_or(reason));
    }
}

/// Ends the traffic between nodes. Called by all ranks within `MPI_Finalize`.
pub fn part() {
    if let Ok(service) = service() {
        service.engine.disconnect(&mut Polling);
    }
}

/// Called when the program's last model is about to end, and when it has started another.
pub fn set_open(open: bool) {
    if let Ok(service) = service() {
        if open {
            service.engine.open()
        } else {
            service.engine.close(&mut Polling)
        }
        progress_hook::set_standing(open);
    }
}

/// A fresh id, on all the `members` ranks that call this with one key, or on none.
pub fn agree(key: u64, members: u32) -> Option<u64> {
    if members == 1 {
        Some(key)
    } else {
        Marker::publish(key).waiting_up_to(Duration::from_secs(10)).agree(members, true)
    }
}

struct Declined {
    reason: &'static str,
    detail: Option<String>,
    /// Whether this is the one rank of its node that says so.
    speaks: bool,
}

fn start(process: &Process, joins_nodes: bool) -> Result<Service, Declined> {
    let (mut node, rules, mut abilities) = meet_on_node(process)?;
    // SAFETY: the node's ranks are all in `MPI_Init`, and `part` drops the network.
    let cluster = joins_nodes.then(|| unsafe { cluster::join(process, &mut node, settings(&rules)) });
    if node.index() == 0 && process.rank == 0 && node.ranks().len() > 1 && !node.has_single_copy() {
        warn("the ranks may not read each other's memory, so large messages are copied twice");
    }
    if node.pace() == Pace::Oversubscribed {
        progress::give_way();
    }
    let rules = match &cluster {
        Some(Some(cluster)) if cluster.abilities & NO_OFFLOAD == 0 => rules.on(Network::Offload),
        Some(Some(cluster)) if cluster.abilities & TCP_ONLY != 0 => rules.on(Network::Tcp),
        Some(Some(_)) => rules.on(Network::Rdma),
        _ => rules,
    };
    let library = HostLibrary {
        yields: progress::host_yields(),
        spins: true,
        eager_bytes: if abi().family == Family::OpenMpi { 4 << 10 } else { 16 << 10 },
        is_occupied: || exclusive::has_threads() || host::has_been_in_host(),
        needs_polls: progress::needs_polls,
    };
    let engine = Engine::beside(library, node, rules);
    progress_hook::set_standing(true);
    let world = match cluster {
        Some(Some(Cluster { placement, abilities: shared, network })) => {
            engine.connect(Box::new(network));
            abilities = shared;
            Ok(placement)
        }
        Some(None) => Err("the nodes could not start the engine together"),
        None => Err("members on another node, under sessions"),
    };
    Ok(Service { engine, has_progress_hook: abilities & PROGRESS_HOOK != 0, world })
}

/// What must be equal on all ranks.
fn settings(rules: &Rules) -> u64 {
    let mut settings = DefaultHasher::new();
    (env!("CARGO_PKG_VERSION"), rules).hash(&mut settings);
    settings.finish()
}

/// The node, its rules, and the abilities that all its ranks have.
fn meet_on_node(process: &Process) -> Result<(Node, Rules, u64), Declined> {
    let declined = |reason, speaks| Declined { reason, detail: None, speaks };
    // A rank with bad rules still meets the others, so that all step aside together.
    let (rules, bad_rules) = match Rules::from_environment() {
        Ok(rules) => (rules, None),
        Err(error) => (Rules::builtin(), Some(error.to_string())),
    };
    let spans_nodes = process.local_ranks.is_some_and(|local| local < process.ranks);
    let network = if spans_nodes { fabric::network(process.ranks) } else { Network::default() };
    let abilities = [
        (PROGRESS_HOOK, progress_hook::is_usable(exclusive::has_threads())),
        (HOST_MEMORY_ONLY, !device::host_prefers_itself()),
        (GOOD_RULES, bad_rules.is_none()),
        (NO_FAULT_TOLERANCE, !tolerates_faults()),
        (NO_TOOL_BEHIND, !export::tool_takes_collectives()),
        (NO_OFFLOAD, network != Network::Offload),
        (TCP_ONLY, network == Network::Tcp),
    ];
    let mut abilities = abilities.iter().filter(|(_, has)| *has).map(|(bit, _)| bit).sum();
    let marker = lock(&MARKER).take();
    let node = if process.ranks == 1 {
        Node::for_threads(1).ok().and_then(|mut nodes| nodes.pop()).ok_or_else(|| declined("no shared memory", true))?
    } else {
        let marker = marker
            .filter(|_| process.job.is_some())
            .ok_or_else(|| declined("the launcher is not known", process.rank == 0))?;

        let expected = process.local_ranks.unwrap_or(process.ranks);
        let card = Card { rank: process.rank, expected, abilities, settings: settings(&rules) };
        let node = marker.meet(card).map_err(|refusal| Declined {
            reason: "the ranks could not start the engine together",
            detail: bad_rules.clone().or_else(|| Some(refusal.to_string())),
            speaks: refusal.speaks_for_all(),
        })?;
        abilities = node.abilities();
        node
    };
    let declined = |reason| declined(reason, node.index() == 0);
    if abilities & GOOD_RULES == 0 {
        Err(Declined { detail: bad_rules, ..declined("a rank could not read its rules") })
    } else if abilities & NO_FAULT_TOLERANCE == 0 {
        Err(declined("fault tolerance is on"))
    } else if abilities & NO_TOOL_BEHIND == 0 {
        Err(declined("another tool takes them straight to it"))
    } else if abilities & HOST_MEMORY_ONLY == 0 {
        Err(declined("the MPI library is GPU-aware and a device is present"))
    } else {
        Ok((node, rules, abilities))
    }
}

/// Under ULFM a collective must end when a peer dies or its communicator is revoked, which only the host learns.
fn tolerates_faults() -> bool {
    // SAFETY: Open MPI's flag is a `bool`, set during its start-up.
    let open_mpi = host::data(c"ompi_ftmpi_enabled").is_some_and(|flag| unsafe { flag.cast::<u8>().read() } != 0);
    open_mpi || fabric::is_on_in_mpich("ENABLE_FT")
}
