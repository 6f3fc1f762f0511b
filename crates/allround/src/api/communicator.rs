//! Joining a job, and making communicators from others.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::{env, fmt, panic, thread};

use allround_plan::{Neighbors, Rules};
use allround_shm::{Card, Node};

use super::error::{Error, Result, require};
use super::joining;
use super::member::{Home, Member, Note};
use super::topology::Grid;
use crate::engine::{Engine, Group};

/// Some processes or threads of one node, each known by its rank, that call collectives together.
///
/// A rank may drop it as soon as its own calls are complete. Peers that then wait for a call that it never made get
/// [`Error::PeerLost`].
pub struct Communicator {
    pub(super) member: Arc<Member>,
    pub(super) grid: Option<Grid>,
    id: u64,
    children: AtomicU64,
}

impl Communicator {
    /// The most processes or threads that can work together.
    pub const MAX_RANKS: usize = allround_shm::MAX_RANKS as usize;

    /// All the processes that `allround launch` started, or this one alone if it was started in another way.
    ///
    /// It waits up to a minute for the others, and can be called once in a launched process.
    pub fn world() -> Result<Communicator> {
        static JOINED: AtomicBool = AtomicBool::new(false);
        let Some(key) = number_in("ALLROUND_LAUNCH")? else {
            return Ok(Self::for_threads(1)?.remove(0));
        };
        let (Some(rank), Some(expected)) = (number_in("ALLROUND_RANK")?, number_in("ALLROUND_RANKS")?) else {
            return Err(Error::Invalid("ALLROUND_LAUNCH is set without ALLROUND_RANK and ALLROUND_RANKS".into()));
        };
        require!(rank < expected, "ALLROUND_RANK is {rank}, but ALLROUND_RANKS is {expected}");
        let rules = rules()?;
        require!(!JOINED.swap(true, Ordering::Relaxed), "this process has joined its world already");
        let card = Card { rank, expected, abilities: 0, settings: hash(&rules) };
        Ok(Self::of_node(joining::meet(key, card)?, rules))
    }

    /// One communicator for each of `ranks` threads of this process, in rank order. [`threads`] also runs them.
    pub fn for_threads(ranks: usize) -> Result<Vec<Communicator>> {
        let most = Self::MAX_RANKS;
        require!((1..=most).contains(&ranks), "a communicator has 1 to {most} ranks, not {ranks}");
        let rules = rules()?;
        let nodes =
            Node::for_threads(ranks as u32).map_err(|error| Error::Failed(format!("no shared memory: {error}")))?;
        Ok(nodes.into_iter().map(|node| Self::of_node(node, rules.clone())).collect())
    }

    fn of_node(node: Node, rules: Rules) -> Communicator {
        let ranks = node.ranks().len();
        let group = placed_group(&node, 0, node.index(), (0..ranks as u32).collect());
        let home = Arc::new(Home::new(Engine::new(node, rules)));
        Self::new(0, Member::new(home, group, vec![Note::default(); ranks]))
    }

    fn new(id: u64, member: Member) -> Communicator {
        Communicator { member: Arc::new(member), grid: None, id, children: AtomicU64::new(0) }
    }

    /// This process's or thread's position, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.member.group.rank() as usize
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.member.group.members().len()
    }

    /// Divides the ranks into one communicator for each `color`, ordered by `key` and then by their rank here.
    ///
    /// It is a collective. The new communicator has no topology, and may outlive this one.
    ///
    /// ```
    /// allround::threads(5, |world| {
    ///     let half = world.split(world.rank() % 2, 0)?;
    ///     assert_eq!((half.rank(), half.size()), (world.rank() / 2, 3 - world.rank() % 2));
    ///     Ok(())
    /// })?;
    /// # Ok::<(), allround::Error>(())
    /// ```
    pub fn split(&self, color: usize, key: isize) -> Result<Communicator> {
        let home = &self.member.home;
        let note = home.take_note();
        let made = self.split_with(note, color, key);
        if let (Err(_), Some(note)) = (&made, note) {
            home.retire(note, Vec::new());
        }
        made
    }

    fn split_with(&self, note: Option<Note>, color: usize, key: isize) -> Result<Communicator> {
        const NO_SEAT: usize = usize::MAX;
        let Note { slot, generation } = note.unwrap_or_default();
        let mine = [color, key.cast_unsigned(), note.map_or(NO_SEAT, |_| slot.into()), generation.into()];
        let mut all = vec![[0; 4]; self.size()];
        self.allgather(&[mine], &mut all).run()?;
        let id = hash(&(self.id, self.children.fetch_add(1, Ordering::Relaxed), color));
        let home = self.member.home.clone();
        if let Some(rank) = all.iter().position(|&[_, _, slot, _]| slot == NO_SEAT) {
            return Err(Error::Invalid(format!("rank {rank} has the most communicators at once, {}", home.capacity())));
        }

        let mut ranks: Vec<usize> = (0..self.size()).filter(|&rank| all[rank][0] == color).collect();
        ranks.sort_by_key(|&rank| all[rank][1].cast_signed());
        let position = ranks.iter().position(|&rank| rank == self.rank()).expect("a rank has its own color");
        let members = ranks.iter().map(|&rank| self.member.group.members()[rank]).collect();
        let book = ranks.iter().map(|&rank| Note { slot: all[rank][2] as u16, generation: all[rank][3] as u16 });
        let group = placed_group(home.engine.node(), id, position as u32, members);
        Ok(Self::new(id, Member::new(home, group, book.collect())))
    }

    /// The same ranks and topology with a sequence of calls of their own, as a library or another thread needs.
    ///
    /// It is a collective.
    pub fn duplicate(&self) -> Result<Communicator> {
        self.duplicate_with(self.member.group.neighbors().cloned(), self.grid.clone())
    }

    pub(super) fn duplicate_with(&self, neighbors: Option<Neighbors>, grid: Option<Grid>) -> Result<Communicator> {
        let mut copy = self.split(0, 0)?;
        copy.grid = grid;
        if let Some(neighbors) = neighbors {
            copy.member.group.set_neighbors(neighbors);
        }
        Ok(copy)
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        if thread::panicking() {
            self.member.thread_panicked();
        }
        self.member.leave();
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator").field("rank", &self.rank()).field("size", &self.size()).finish_non_exhaustive()
    }
}

/// Runs `work` on `ranks` new threads, each with its communicator, and returns their results in rank order.
///
/// If some fail, the error is one that is not merely the loss of a peer, where there is such. A panic resumes here once
/// all threads have ended.
pub fn threads<R: Send>(ranks: usize, work: impl Fn(Communicator) -> Result<R> + Sync) -> Result<Vec<R>> {
    let communicators = Communicator::for_threads(ranks)?;
    let work = &work;
    let mut results: Vec<Result<R>> = thread::scope(|scope| {
        let spawn = |world: Communicator| {
            thread::Builder::new().name(format!("rank {}", world.rank())).spawn_scoped(scope, move || work(world))
        };
        let threads: Vec<_> = communicators.into_iter().map(spawn).collect();
        let results = threads.into_iter().map(|thread| match thread {
            Ok(thread) => thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload)),
            Err(error) => Err(Error::Failed(format!("no thread for a rank: {error}"))),
        });
        results.collect()
    });
    if let Some(cause) = results.iter().position(|result| matches!(result, Err(Error::Invalid(_) | Error::Failed(_)))) {
        results.swap(0, cause);
    }
    results.into_iter().collect()
}

pub(super) fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn number_in<N: std::str::FromStr>(name: &str) -> Result<Option<N>> {
    let parse = |value: &OsStr| {
        let number = value.to_str().and_then(|text| text.parse().ok());
        number.ok_or_else(|| Error::Invalid(format!("{name} is {value:?}, which is not a number in range")))
    };
    env::var_os(name).as_deref().map(parse).transpose()
}

fn rules() -> Result<Rules> {
    Rules::from_environment().map_err(|error| Error::Invalid(error.to_string()))
}

fn placed_group(node: &Node, id: u64, rank: u32, members: Arc<[u32]>) -> Group {
    let placement = node.placement(&members);
    Group::new(id, rank, members).with_placement(placement)
}
