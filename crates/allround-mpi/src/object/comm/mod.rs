//! The registry of communicators.

pub mod call_cache;
mod errors;
pub mod identity;
mod levels;
mod members;
mod topology;

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use allround::engine::Group;
use allround_plan::Neighbors;
use allround_record::{Call, CommunicatorRef, Function};

use self::call_cache::CallCache;
use self::identity::{Identity, Origin};
use self::members::{Members, Places};
use crate::export::Invocation;
use crate::handle_map::HandleMap;
use crate::host::abi::{Handle, SUCCESS, abi};
use crate::object::datatype;
use crate::process::bootstrap::{self, Service};
use crate::process::lifetime::{self, Kind};
use crate::process::{Anchor, process, recorder};
use crate::recording;
pub use errors::class_of;
pub use levels::Levels;
pub use members::STRANGER;

pub struct Communicator {
    pub handle: Handle,
    pub shape: Shape,
    /// Its name in the recording.
    pub recorded: CommunicatorRef,
    pub anchor: &'static Anchor,
    /// Its place on the engine, or why its collectives go to the host.
    pub engine_group: Result<EngineGroup, &'static str>,
    /// Whether an error of the engine has been printed. Later ones follow from it.
    pub complained: AtomicBool,
    pub calls: CallCache,
    neighbors: OnceLock<Option<Neighbors>>,
    pub identity: Identity,
    /// How many communicators have been made from this one by all its members together.
    pub children: AtomicU64,
    windows: AtomicU64,
}

pub struct EngineGroup {
    pub service: &'static Service,
    pub group: Group,
    pub levels: OnceLock<Levels>,
}

/// What a duplicate shares with the original.
#[derive(Clone)]
pub struct Shape {
    pub rank: u32,
    members: Arc<Members>,
    /// The other group of an intercommunicator.
    remote: Option<Arc<Members>>,
}

impl Shape {
    /// # Safety
    /// `comm` is one that the program has passed or been given.
    pub unsafe fn ask(comm: Handle, anchor: &Anchor) -> Option<Self> {
        let (mut inter, mut rank): (c_int, c_int) = (0, 0);
        // SAFETY: the communicator is valid.
        unsafe {
            if host!(Comm_test_inter(comm, &mut inter)) != SUCCESS || host!(Comm_rank(comm, &mut rank)) != SUCCESS {
                return None;
            }
            let remote = if inter == 0 { None } else { Some(Members::ask(comm, true, anchor)?) };
            Some(Self { rank: rank as u32, members: Members::ask(comm, false, anchor)?, remote })
        }
    }

    /// The size of the local group.
    #[inline]
    pub fn size(&self) -> usize {
        self.members.count()
    }

    #[inline]
    pub fn is_inter(&self) -> bool {
        self.remote.is_some()
    }

    /// The world rank, or [`STRANGER`], of each process that a call can name: the remote group, if there is one.
    #[inline]
    pub fn peers(&self) -> &[u32] {
        &self.remote.as_ref().unwrap_or(&self.members).world_ranks
    }

    /// The engine and the members' places in it, if it covers them all. Every member gets the same answer.
    pub fn coverage(&self) -> Result<(&'static Service, &Places), &'static str> {
        let service = bootstrap::service()?;
        if self.is_inter() {
            return Err("intercommunicator");
        }
        Ok((service, self.members.places(service)?))
    }

    /// The same on both sides of an intercommunicator.
    pub fn digest(&self) -> u64 {
        self.members.digest.wrapping_add(self.remote.as_ref().map_or(0, |remote| remote.digest))
    }
}

pub static COMMUNICATORS: HandleMap<Communicator> = HandleMap::new();

/// `None` for an invalid handle, or when MPI is not running.
///
/// # Safety
/// The program passed `comm` to the current call, and the reference does not outlast that call.
#[inline]
pub unsafe fn find<'a>(comm: Handle) -> Option<&'a Communicator> {
    // SAFETY: the program passed it to the current call: a communicator is not freed during a call on it.
    unsafe { COMMUNICATORS.get(comm).or_else(|| adopt_unknown(comm)) }
}

/// Like [`find`], for what may outlast the communicator, such as a request.
///
/// # Safety
/// The program passed `comm` to the current call.
pub unsafe fn share(comm: Handle) -> Option<Arc<Communicator>> {
    // SAFETY: the program passed it to the current call.
    unsafe { find(comm).and_then(|_| COMMUNICATORS.share(comm)) }
}

/// One that came from a call that we do not hook, such as `MPI_Comm_spawn`.
#[cold]
unsafe fn adopt_unknown<'a>(comm: Handle) -> Option<&'a Communicator> {
    let anchor = Anchor::any().filter(|_| process().is_some() && comm.0 != 0 && comm != abi().comm_null)?;
    // SAFETY: as for `find`.
    unsafe {
        let shape = Shape::ask(comm, anchor)?;
        let identity = Identity::counted(Origin::Found, shape.digest());
        lifetime::watch(anchor, Kind::Communicator, comm, comm);
        COMMUNICATORS.insert_if_absent(comm, &Communicator::new(comm, shape, identity, anchor, ""));
        COMMUNICATORS.get(comm)
    }
}

impl Communicator {
    pub fn new(handle: Handle, shape: Shape, identity: Identity, anchor: &'static Anchor, name: &str) -> Arc<Self> {
        let recorded = recorder().map_or(CommunicatorRef::NONE, |recorder| match &shape.remote {
            None => recorder.communicator(identity.id, name, &shape.members.world_ranks),
            Some(remote) => {
                // Both sides must list them alike.
                let mut groups = [&*shape.members.world_ranks, &*remote.world_ranks];
                groups.sort();
                recorder.communicator(identity.id, name, &groups.concat())
            }
        });
        let engine_group =
            shape.coverage().and_then(|(service, Places { members, placement })| match identity.agreed {
                true => {
                    let group = Group::new(identity.id, shape.rank, members.clone());
                    let group = group.with_placement(placement.clone()).with_leniency(members::leniency());
                    Ok(EngineGroup { service, group, levels: OnceLock::new() })
                }
                false => Err("communicator of unknown origin"),
            });
        let (complained, calls, neighbors, children, windows) = Default::default();
        Arc::new(Self {
            handle,
            shape,
            recorded,
            anchor,
            engine_group,
            complained,
            calls,
            neighbors,
            identity,
            children,
            windows,
        })
    }

    /// Equal on all members of a communicator that the engine serves.
    pub fn id(&self) -> u64 {
        self.identity.id
    }

    /// Also equal on all members, since they make their windows in one order.
    pub fn next_window_id(&self) -> u64 {
        identity::combine(!self.id(), self.windows.fetch_add(1, Relaxed))
    }

    /// This rank's edges, if the communicator has a topology.
    ///
    /// # Safety
    /// The program passed it to the current call.
    pub unsafe fn neighbors(&self) -> Option<&Neighbors> {
        if self.neighbors.get().is_none() {
            // SAFETY: the program passed it to the current call.
            let neighbors = unsafe { topology::ask(self.handle, self.shape.rank) };
            if let (Ok(served), Some(neighbors)) = (&self.engine_group, &neighbors) {
                served.group.set_neighbors(neighbors.clone());
            }
            let _ = self.neighbors.set(neighbors);
        }
        self.neighbors.get()?.as_ref()
    }

    /// Hands an error to the communicator's handler, or to the world's if the program has freed it.
    #[cold]
    pub fn raise(&self, class: c_int) -> c_int {
        // SAFETY: only the address is used.
        let live = unsafe { COMMUNICATORS.get(self.handle) }.is_some_and(|entry| std::ptr::eq(entry, self));
        let handler = if live { Some(self.handle) } else { Anchor::of_world().comm().map(|_| abi().comm_world) };
        // SAFETY: a registered communicator is valid, and so is the world while its anchor is open.
        handler.map_or(class, |comm| unsafe { crate::process::raise(comm, class) })
    }

    pub fn register(self: Arc<Self>) {
        COMMUNICATORS.insert(self.handle, self);
    }

    /// For when the host has freed it. Another thread may already have been given its handle.
    pub fn unregister(&self) {
        COMMUNICATORS.remove_if(self.handle, |entry| std::ptr::eq(entry, self));
        if let Some(recorder) = recorder() {
            recorder.free(self.recorded);
        }
    }
}

/// For a communicator that the program is freeing without us. The predefined ones last until MPI has ended.
pub fn lost(comm: Handle) {
    // SAFETY: only this free removes the entry.
    let known = unsafe { COMMUNICATORS.share(comm) }.filter(|_| comm != abi().comm_world && comm != abi().comm_self);
    known.inspect(|known| known.unregister());
}

/// Registers `MPI_COMM_WORLD` and `MPI_COMM_SELF`.
pub fn adopt_predefined() {
    let Some(process) = process() else { return };
    let anchor = Anchor::of_world();
    let world = Shape { rank: process.rank, members: Members::of((0..process.ranks).collect()), remote: None };
    Communicator::new(abi().comm_world, world, Identity::of(Origin::World, 0), anchor, "MPI_COMM_WORLD").register();
    let alone = Shape { rank: 0, members: Members::of([process.rank].into()), remote: None };
    let identity = Identity::of(Origin::Alone, process.rank.into());
    Communicator::new(abi().comm_self, alone, identity, anchor, "MPI_COMM_SELF").register();
    for comm in [abi().comm_world, abi().comm_self] {
        // SAFETY: both are valid once MPI has been initialized.
        unsafe { lifetime::watch(anchor, Kind::Communicator, comm, comm) };
    }
}

/// Keeps cached calls from piling up the layouts of long datatypes that the program has freed.
#[inline(always)]
pub fn release_freed_types() {
    if datatype::has_retired_much() {
        std::hint::cold_path();
        COMMUNICATORS.for_each(|comm| comm.calls.drop_retired());
    }
}

/// Drops the communicators of a model that has been finalized.
pub fn forget(anchor: &'static Anchor) {
    COMMUNICATORS.drain_if(|comm| std::ptr::eq(comm.anchor, anchor));
}

/// Records `work` as one call that moves no data.
pub fn recorded(
    function: Function,
    call: Invocation,
    comm: Option<&Communicator>,
    work: impl FnOnce() -> c_int,
) -> c_int {
    let communicator = comm.map_or(CommunicatorRef::NONE, |comm| comm.recorded);
    recording::recorded(|| Call { communicator, ..Call::new(function, recording::site(call)) }, work)
}
