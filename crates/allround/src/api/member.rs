//! A rank's membership of one communicator, and how it learns that a peer will never come.
//!
//! Each member publishes one shared word: how many calls it had completed when it last had none under way, and whether
//! it is still there. A waiting rank has lost a peer if that peer is gone and that count is below the calls that this
//! rank has started. So a peer may leave as soon as its own part is done, and one that is only slow is waited for.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::error::{Error, Fate, Result};
use crate::engine::{self, Caller, Engine, Group};

/// A word holds its note's generation, then a fate, then the count, which may wrap.
const GENERATION: u64 = 0xffff;
const FATE: u64 = 3 << 16;
const PANICKED: u64 = 1 << 16;
const DROPPED: u64 = 2 << 16;
const FAILED: u64 = 3 << 16;
const ONE_CALL: u64 = 1 << 18;

const CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// A peer's failure has a cause, which this rank gets time to find and report for itself.
const FAILURE_GRACE: Duration = Duration::from_millis(700);

/// Where a member's word is among its rank's. The default is the world communicator's.
#[derive(Clone, Copy, Default)]
pub struct Note {
    pub slot: u16,
    pub generation: u16,
}

/// What the communicators of one rank share.
pub struct Home {
    pub engine: Engine,
    book: Mutex<NoteBook>,
}

struct NoteBook {
    fresh: usize,
    /// Notes that are given up, each with the peers (node index and note) that may still read it.
    retired: Vec<(Note, Vec<(u32, Note)>)>,
}

impl Home {
    pub fn new(engine: Engine) -> Self {
        Home { engine, book: Mutex::new(NoteBook { fresh: 1, retired: Vec::new() }) }
    }

    /// The most communicators that a rank can have at once.
    pub fn capacity(&self) -> usize {
        self.engine.node().notes(0).len()
    }

    /// A note with no calls completed, unless all are taken.
    pub fn take_note(&self) -> Option<Note> {
        let mut book = allround_guest::lock(&self.book);
        let gone = |&(index, note): &(u32, Note)| self.read(index, note) & FATE != 0;
        let note = match book.retired.iter().position(|(_, readers)| readers.iter().all(gone)) {
            Some(position) => {
                let (note, _) = book.retired.swap_remove(position);
                Note { generation: note.generation.wrapping_add(1), ..note }
            }
            None if book.fresh < self.capacity() => {
                book.fresh += 1;
                Note { slot: book.fresh as u16 - 1, generation: 0 }
            }
            None => return None,
        };
        self.own_word(note).store(note.generation.into(), Ordering::Release);
        Some(note)
    }

    /// Gives up a note, which is used again once its `readers` have given up theirs.
    pub fn retire(&self, note: Note, readers: Vec<(u32, Note)>) {
        self.update(note, |word| word | DROPPED);
        allround_guest::lock(&self.book).retired.push((note, readers));
    }

    fn own_word(&self, note: Note) -> &AtomicU64 {
        let node = self.engine.node();
        &node.notes(node.index())[usize::from(note.slot)]
    }

    /// A word with a fate never changes again.
    #[inline]
    fn update(&self, note: Note, change: impl Fn(u64) -> u64) {
        let change = |word| (word & FATE == 0).then(|| change(word));
        let _ = self.own_word(note).fetch_update(Ordering::Release, Ordering::Relaxed, change);
    }

    fn read(&self, index: u32, note: Note) -> u64 {
        let word = self.engine.node().notes(index)[usize::from(note.slot)].load(Ordering::Acquire);
        if word & GENERATION == note.generation.into() { word } else { DROPPED }
    }
}

pub struct Member {
    pub home: Arc<Home>,
    pub group: Group,
    /// By rank.
    book: Vec<Note>,
    /// In units of `ONE_CALL`.
    started: AtomicU64,
    completed: AtomicU64,
    broken: OnceLock<Error>,
}

impl Member {
    pub fn new(home: Arc<Home>, group: Group, book: Vec<Note>) -> Self {
        Member { home, group, book, started: AtomicU64::new(0), completed: AtomicU64::new(0), broken: OnceLock::new() }
    }

    #[inline]
    fn note(&self) -> Note {
        self.book[self.group.rank() as usize]
    }

    #[inline]
    pub fn usable(&self) -> Result<()> {
        self.broken.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    #[inline]
    pub fn count_start(&self) {
        self.started.fetch_add(ONE_CALL, Ordering::Relaxed);
    }

    #[inline]
    pub fn count_completion(&self) {
        let completed = self.completed.fetch_add(ONE_CALL, Ordering::AcqRel).wrapping_add(ONE_CALL);
        // Calls complete in any order, so until all have, a count would not say which.
        if completed == self.started.load(Ordering::Relaxed) {
            let is_news = |word: u64| completed.wrapping_sub(word).cast_signed() > 0;
            self.home.update(self.note(), |word| if is_news(word) { completed | word & GENERATION } else { word });
        }
    }

    /// Breaks the communicator, and returns the first error that did.
    pub fn fail(&self, error: Error) -> Error {
        self.home.update(self.note(), |word| word | FAILED);
        self.broken.get_or_init(|| error).clone()
    }

    pub fn thread_panicked(&self) {
        self.home.update(self.note(), |word| word | PANICKED);
        self.fail(self.lost(self.group.rank() as usize, Fate::Panicked));
    }

    pub fn leave(&self) {
        self.home.retire(self.note(), self.group.members().iter().copied().zip(self.book.iter().copied()).collect());
    }

    /// Fails if a peer gave up in a call that this rank may have completed, and so may have passed on bad data.
    pub fn check_nobody_gave_up(&self) -> Result<()> {
        let gave_up = self.fates(|_| true).filter(|&(fate, _)| fate != Fate::Dropped);
        let Some((fate, rank)) = gave_up.min() else { return Ok(()) };
        Err(self.worst_loss().map_or(self.lost(rank, fate), |(error, _)| error))
    }

    fn worst_loss(&self) -> Option<(Error, Fate)> {
        let (fate, rank) = self.fates(|index| self.home.engine.node().is_alive(index)).min()?;
        Some((self.lost(rank, fate), fate))
    }

    /// The fate and rank of each peer that is gone with calls left undone.
    fn fates(&self, is_alive: impl Fn(u32) -> bool) -> impl Iterator<Item = (Fate, usize)> {
        let started = self.started.load(Ordering::Relaxed);
        let behind = move |word: u64| started.wrapping_sub(word & !(ONE_CALL - 1)).cast_signed() > 0;
        let peers = self.group.members().iter().zip(&self.book).enumerate();
        peers.filter(|&(rank, _)| rank != self.group.rank() as usize).filter_map(move |(rank, (&index, &note))| {
            // Liveness first: only a word that is read after the death is final.
            let alive = !behind(self.home.read(index, note)) || is_alive(index);
            let word = self.home.read(index, note);
            let fate = match word & FATE {
                PANICKED => Fate::Panicked,
                DROPPED => Fate::Dropped,
                FAILED => Fate::Failed,
                _ if alive => return None,
                _ => Fate::Died,
            };
            behind(word).then_some((fate, rank))
        })
    }

    fn lost(&self, rank: usize, fate: Fate) -> Error {
        Error::PeerLost { rank, world_rank: self.group.members()[rank] as usize, fate }
    }
}

/// Looks for lost peers during one wait.
pub struct Watch<'a> {
    member: &'a Member,
    /// When the wait began, and how far into it the next check is due.
    clock: Option<(Instant, Duration)>,
}

impl<'a> Watch<'a> {
    #[inline]
    pub fn new(member: &'a Member) -> Self {
        Watch { member, clock: None }
    }
}

impl Caller for Watch<'_> {
    /// The error itself stays with the member.
    fn poll(&mut self) -> Result<(), engine::Error> {
        let (began, due) = self.clock.get_or_insert_with(|| (Instant::now(), CHECK_INTERVAL));
        let waited = began.elapsed();
        if waited >= *due {
            *due = waited + CHECK_INTERVAL;
            if let Some((error, fate)) = self.member.worst_loss()
                && (fate != Fate::Failed || waited >= FAILURE_GRACE)
            {
                self.member.fail(error);
            }
        }
        self.member.usable().map_err(|error| engine::Error::Failed(error.to_string()))
    }
}
