//! A group on the engine. Each rank shows its peers the lines of its latest collectives, so that an error can say who
//! called what where, and who never came.

use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use allround::engine::{Engine, Group, name_ranks};
use allround::member::{Home, Member, Note};

use crate::site::Line;

/// Where these lie among a rank's notes, of which the first is its [`Member`]'s.
const STARTED: usize = 1;
const ABANDONED_SEND: usize = 2;
const LINES: usize = 8;
const LINES_KEPT: u64 = 256;

pub struct Served {
    /// A forked child shares its memory, and must neither use it nor leave the group.
    member: ManuallyDrop<Member>,
    process: u32,
}

impl Served {
    /// `members` are the world ranks, in the group's order.
    pub fn new(engine: Engine, members: &[u32], rank: u32) -> Self {
        let node = engine.node();
        let indices: Arc<[u32]> =
            members.iter().map(|member| node.ranks().partition_point(|it| it < member) as u32).collect();
        let group = Group::new(0, rank, indices.clone()).with_placement(node.placement(&indices));
        let member = Member::new(Arc::new(Home::new(engine)), group, vec![Note::default(); members.len()]);
        Self { member: ManuallyDrop::new(member), process: std::process::id() }
    }

    pub fn is_own_process(&self) -> bool {
        self.process == std::process::id()
    }

    pub fn member(&self) -> &Member {
        &self.member
    }

    pub fn engine(&self) -> &Engine {
        &self.member.home.engine
    }

    pub fn world_rank(&self, rank: usize) -> u32 {
        self.engine().node().ranks()[self.member.group.members()[rank] as usize]
    }

    /// The word with a call's number, and those with its line.
    fn slot(&self, index: u32, number: u64) -> (&AtomicU64, &[AtomicU64]) {
        let words = &self.engine().node().notes(index)[LINES + (number % LINES_KEPT) as usize * (1 + Line::WORDS)..];
        (&words[0], &words[1..=Line::WORDS])
    }

    fn started(&self, index: u32) -> &AtomicU64 {
        &self.engine().node().notes(index)[STARTED]
    }

    /// Says that this rank has given up a send, whose buffer its receiver may yet read.
    pub fn abandon_send(&self) {
        let node = self.engine().node();
        node.notes(node.index())[ABANDONED_SEND].store(1, Ordering::SeqCst);
    }

    pub fn has_abandoned_send(&self, rank: u32) -> bool {
        let index = self.member.group.members()[rank as usize];
        self.engine().node().notes(index)[ABANDONED_SEND].load(Ordering::SeqCst) != 0
    }

    /// Counts a collective that is about to start, and gives its number. The interpreter's lock orders the callers.
    pub fn announce(&self, line: Line) -> u64 {
        let index = self.engine().node().index();
        let number = self.started(index).load(Ordering::Relaxed) + 1;
        let (stamp, words) = self.slot(index, number);
        stamp.store(number, Ordering::Relaxed);
        words.iter().zip(line.0).for_each(|(word, value)| word.store(value, Ordering::Release));
        self.started(index).store(number, Ordering::Release);
        self.member.count_start();
        number
    }

    fn line(&self, index: u32, number: u64) -> Option<Line> {
        let has_started = self.started(index).load(Ordering::Acquire) >= number;
        let (stamp, words) = self.slot(index, number);
        let line = Line(std::array::from_fn(|word| words[word].load(Ordering::Acquire)));
        // A later call writes its stamp before any word.
        (has_started && number > 0 && stamp.load(Ordering::Relaxed) == number).then_some(line)
    }

    /// Node indices and world ranks.
    fn ranks(&self) -> impl Iterator<Item = (u32, u32)> {
        (0..).zip(self.engine().node().ranks().iter().copied())
    }

    /// Who has made this collective where, the fewest first.
    pub fn lines_of(&self, number: u64) -> String {
        let by_line = grouped(self.ranks().filter_map(|(index, rank)| Some((self.line(index, number)?, rank))));
        by_line.iter().map(|(line, ranks)| format!("{} at {line}", name_ranks(ranks))).collect::<Vec<_>>().join(", ")
    }

    /// Who has not started this collective, and where they last were.
    pub fn absent_from(&self, number: u64) -> Option<String> {
        let last = |(index, rank)| {
            let started = self.started(index).load(Ordering::Acquire);
            (started < number).then(|| (self.line(index, started), rank))
        };
        let describe = |(line, ranks): &(Option<Line>, Vec<u32>)| {
            let last = line.map(|line| format!(" (last seen in a collective at {line})")).unwrap_or_default();
            format!("{} never arrived{last}", name_ranks(ranks))
        };
        let absent: Vec<_> = grouped(self.ranks().filter_map(last)).iter().map(describe).collect();
        (!absent.is_empty()).then(|| absent.join(", and "))
    }
}

fn grouped<T: Ord>(ranks: impl Iterator<Item = (T, u32)>) -> Vec<(T, Vec<u32>)> {
    let mut groups = BTreeMap::<T, Vec<u32>>::new();
    ranks.for_each(|(key, rank)| groups.entry(key).or_default().push(rank));
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, ranks)| (ranks.len(), ranks[0]));
    groups
}

impl Drop for Served {
    fn drop(&mut self) {
        if self.is_own_process() {
            self.member.leave();
            // SAFETY: nothing uses it after this.
            unsafe { ManuallyDrop::drop(&mut self.member) };
        }
    }
}
