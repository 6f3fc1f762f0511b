//! One rank's view of the ranks that share its memory.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use allround_plan::{Place, Placement};

use crate::contention::Contention;
use crate::region::Region;
use crate::{Board, Doorbell, Endpoint, Offer, Pace, Reason, SharedHeap, Wakeup, cores, single_copy};

/// What all ranks of a node know alike.
#[derive(Clone)]
pub(crate) struct Roster {
    pub ranks: Vec<u32>,
    pub places: Vec<Place>,
    /// Equal for ranks in one process, which PIDs cannot tell across namespaces.
    pub processes: Vec<u64>,
    /// Present if every rank can read every other's memory.
    pub readable_pids: Option<Vec<u32>>,
    pub abilities: u64,
    pub crowded: bool,
}

impl Roster {
    pub fn shares_process(&self, one: u32, other: u32) -> bool {
        self.processes[one as usize] == self.processes[other as usize]
    }
}

/// A rank's membership of its node. Peers are named by their index in [`Node::ranks`]. Dropping it is leaving.
pub struct Node {
    region: Arc<Region>,
    index: u32,
    roster: Roster,
    shared_heap: Arc<SharedHeap>,
    endpoint_taken: AtomicBool,
    contention: Contention,
    pace: Pace,
}

impl Node {
    /// The number of words in [`Node::notes`].
    pub const NOTES: usize = 4096;

    pub(crate) fn new(region: Arc<Region>, index: u32, roster: Roster) -> Self {
        let shared_heap = SharedHeap::new(region.clone(), index);
        Self {
            pace: if roster.crowded { Pace::Oversubscribed } else { Pace::Dedicated },
            region,
            index,
            roster,
            shared_heap,
            endpoint_taken: AtomicBool::new(false),
            contention: Contention::default(),
        }
    }

    /// A node for `ranks` threads of this process.
    pub fn for_threads(ranks: u32) -> io::Result<Vec<Self>> {
        if !(1..=crate::MAX_RANKS).contains(&ranks) {
            let message = format!("a node has 1 to {} ranks, not {ranks}", crate::MAX_RANKS);
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let count = ranks as usize;
        let region = Arc::new(Region::map(Region::create(count)?, count)?);
        (0..ranks).try_for_each(|rank| region.reserve(rank))?;
        let (pid, token) = (std::process::id(), 1u64);
        let roster = Roster {
            ranks: (0..ranks).collect(),
            places: vec![Place::on(0); count],
            processes: vec![0; count],
            readable_pids: single_copy::probe(pid, &raw const token as u64, token).then(|| vec![pid; count]),
            abilities: !0,
            crowded: cores::crowded(&vec![cores::affinity(); count]),
        };
        Ok((0..ranks).map(|index| Self::new(region.clone(), index, roster.clone())).collect())
    }

    /// This rank's index.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// The rank on each one's card, ascending.
    pub fn ranks(&self) -> &[u32] {
        &self.roster.ranks
    }

    /// Where some of the node's ranks were bound when they met, unless that is the same for all of them.
    pub fn placement(&self, members: &[u32]) -> Option<Arc<Placement>> {
        let places = || members.iter().map(|&member| self.roster.places[member as usize]);
        places().zip(places().skip(1)).any(|(one, next)| one != next).then(|| Arc::new(Placement::new(places())))
    }

    /// The abilities that every rank has.
    pub fn abilities(&self) -> u64 {
        self.roster.abilities
    }

    /// Whether the kernel lets the ranks read each other's memory.
    pub fn has_single_copy(&self) -> bool {
        self.roster.readable_pids.is_some()
    }

    /// Whether its ranks outnumber their cores. Unlike the pace, this is the same for all of them.
    pub fn is_crowded(&self) -> bool {
        self.roster.crowded
    }

    /// How the program's own threads should wait.
    #[inline]
    pub fn pace(&self) -> Pace {
        self.pace
    }

    /// For a wait that has gone on for a while. It yields unless that would only feed other programs.
    pub fn offer_core(&self) -> Offer {
        if self.pace == Pace::Oversubscribed || self.shares_cpu() {
            std::thread::yield_now();
            return Offer::Made;
        }
        self.contention.offer_core()
    }

    /// Whether the scheduler seems to have put a peer on this thread's CPU.
    fn shares_cpu(&self) -> bool {
        let (own, cpu_of) = (rustix::thread::sched_getcpu() + 1, |index| &self.region.desk(index).cpu.0);
        if cpu_of(self.index).load(Ordering::Relaxed) != own {
            cpu_of(self.index).store(own, Ordering::Relaxed);
        }
        (0..self.ranks().len() as u32).any(|peer| peer != self.index && cpu_of(peer).load(Ordering::Relaxed) == own)
    }

    /// Notes that ranks of other nodes need its cores too.
    pub fn set_oversubscribed(&mut self) {
        self.pace = Pace::Oversubscribed;
    }

    /// This rank's end of all its channels.
    ///
    /// # Panics
    /// On a second call: a ring has one writer and one reader.
    pub fn endpoint(&self) -> Endpoint {
        assert!(!self.endpoint_taken.swap(true, Ordering::Relaxed), "a rank has one endpoint");
        Endpoint::new(self.region.clone(), self.shared_heap.clone(), self.index, &self.roster)
    }

    /// The memory that this rank shares beside its channels.
    pub fn shared_heap(&self) -> &Arc<SharedHeap> {
        &self.shared_heap
    }

    #[inline]
    pub fn doorbell(&self) -> &Doorbell {
        &self.region.desk(self.index).doorbell.0
    }

    /// Asks a peer to make room in its channels, which a thread of its own then does if it is in the library.
    pub fn knock(&self, index: u32) {
        self.wakeup(index).knock();
        self.region.desk(index).doorbell.0.ring(Reason::Message);
    }

    #[inline]
    pub fn wakeup(&self, index: u32) -> &Wakeup {
        &self.region.desk(index).wakeup.0
    }

    pub fn board(&self, index: u32) -> &Board {
        &self.region.desk(index).board.0
    }

    /// Words that start as zeros and that only rank `index` writes, for the engine's user to give a meaning.
    pub fn notes(&self, index: u32) -> &[AtomicU64; Self::NOTES] {
        &self.region.desk(index).notes
    }

    /// False once the rank has left or its process has ended; all that it sent is visible by then. A stopped
    /// process is alive.
    pub fn is_alive(&self, index: u32) -> bool {
        is_alive(&self.region, index, self.roster.shares_process(self.index, index))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.region.desk(self.index).left.0.store(true, Ordering::Release);
    }
}

/// As [`Node::is_alive`]. A process does not see its own locks.
pub(crate) fn is_alive(region: &Region, index: u32, in_this_process: bool) -> bool {
    // Pairs with the store in `drop`.
    !region.desk(index).left.0.load(Ordering::Acquire)
        && (in_this_process || life_lock(region, index, libc::F_GETLK).map_or(true, |held| held != libc::F_UNLCK))
}

/// Takes or tests the lock on the file's `index`-th byte, which the kernel drops when its process ends.
pub(crate) fn life_lock(region: &Region, index: u32, command: libc::c_int) -> io::Result<libc::c_int> {
    let mut lock = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: index.into(),
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: both commands take a `flock`, and the region keeps its descriptor open.
    match unsafe { libc::fcntl(region.file().as_raw_fd(), command, &mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock.l_type.into()),
    }
}
