//! One rank's journal, with what it takes to look calls up in it.

use std::collections::BTreeMap;
use std::ops::Range;

use allround_record::{Ending, Function, Journal, JournalCall, Kind, Link, Message, Recording};

use crate::symbols::{PlaceId, SiteMap};

/// A function where it is called.
pub type Label = (Function, PlaceId);

/// One end of a message.
#[derive(Clone, Copy)]
pub enum End {
    Posted,
    Sent,
    Received,
}

/// The exact totals of a site on one communicator.
pub struct Exact {
    pub label: Label,
    pub communicator: Option<u64>,
    pub nanoseconds: u64,
    pub calls: u64,
    pub bytes: u64,
}

pub struct Rank {
    pub rank: u32,
    pub host: usize,
    /// Its instants are on the job's axis once the clocks are aligned, but for those of slices and threads.
    pub journal: Journal,
    /// The start of its recording: since 1970 at first, and then on the job's axis.
    pub origin: u64,
    /// The part of the run that is asked about, and how much of it was not recorded.
    pub span: Range<u64>,
    pub paused: u64,
    pub main_cpu: u64,
    /// How many calls each kept one stands for.
    pub weights: Vec<f32>,
    /// Ascending by label.
    pub exact: Vec<Exact>,
    pub comparable_calls: u64,
    sites: SiteMap,
    /// For each call, the index of the first from which none is missing up to it.
    unbroken_since: Vec<u32>,
    /// The key of each message's end, and its call.
    ends: Vec<(u64, u32)>,
    /// By peer, the messages sent and received, if it has finished.
    traffic: Option<Vec<(u32, [u64; 2])>>,
}

fn key(end: End, peer: u32, number: u32) -> u64 {
    (end as u64) << 62 | u64::from(peer & 0x3fff_ffff) << 32 | u64::from(number)
}

impl Rank {
    pub fn new(recording: &Recording, mut journal: Journal, sites: &SiteMap, host: usize, span: Range<u64>) -> Self {
        let mut exact = BTreeMap::<_, [u64; 3]>::new();
        for row in recording.rows.iter().filter(|row| row.totals.calls > 0) {
            let sums = exact.entry(((row.function, sites.get(row.site)), row.communicator)).or_default();
            let own = [row.totals.nanoseconds, row.totals.calls, row.totals.bytes_sent.max(row.totals.bytes_received)];
            *sums = std::array::from_fn(|index| sums[index].saturating_add(own[index]));
        }
        let exact = exact.into_iter().map(|((label, communicator), [nanoseconds, calls, bytes])| Exact {
            label,
            communicator,
            nanoseconds,
            calls,
            bytes,
        });
        let exact: Vec<_> = exact.collect();
        let (mut ends, mut unbroken_since) = (Vec::new(), Vec::with_capacity(journal.calls.len()));
        for (call, index) in journal.calls.iter().zip(0_u32..) {
            let follows = |previous: &JournalCall| call.start - call.gap <= previous.end + 2;
            let previous = index.checked_sub(1).filter(|previous| follows(&journal.calls[*previous as usize]));
            unbroken_since.push(previous.map_or(index, |previous| unbroken_since[previous as usize]));
            for link in &journal.links[call.links.start as usize..call.links.end as usize] {
                let (message, kinds): (_, &[End]) = match link {
                    Link::Posted(message) => (message, &[End::Posted]),
                    Link::Sent(message) => (message, &[End::Sent]),
                    Link::Blocking(message) => (message, &[End::Posted, End::Sent]),
                    Link::Received(message, _) => (message, &[End::Received]),
                    _ => continue,
                };
                ends.extend(kinds.iter().map(|end| (key(*end, message.peer, message.number), index)));
            }
        }
        ends.sort_unstable();
        ends.shrink_to_fit();
        journal.calls.shrink_to_fit();
        journal.links.shrink_to_fit();
        let traffic = recording.peers.iter().map(|peer| (peer.rank, [peer.messages_sent, peer.messages_received]));
        let is_whole = recording.ending == Ending::Finalized && recording.paused == 0 && span == (0..u64::MAX);
        let comparable = exact.iter().filter(|it| it.label.0.kind() != Kind::Poll);
        Self {
            rank: recording.rank,
            host,
            origin: recording.started_unix,
            span: span.start.max(journal.begun).min(recording.elapsed)..span.end.min(recording.elapsed),
            paused: recording.paused,
            main_cpu: recording.resources.main_cpu,
            weights: journal.calls.iter().map(|call| journal.windows.weight(call) as f32).collect(),
            comparable_calls: comparable.fold(0, |calls, it| it.calls.saturating_add(calls)),
            exact,
            sites: sites.clone(),
            unbroken_since,
            ends,
            traffic: is_whole.then(|| traffic.collect()),
            journal,
        }
    }

    pub fn calls(&self) -> &[JournalCall] {
        &self.journal.calls
    }

    pub fn links(&self, call: &JournalCall) -> &[Link] {
        &self.journal.links[call.links.start as usize..call.links.end as usize]
    }

    pub fn label(&self, call: &JournalCall) -> Label {
        (call.function, self.sites.get(call.site.map(usize::from)))
    }

    /// That of the call before.
    pub fn after(&self, call: &JournalCall) -> Option<Label> {
        call.after.map(|(function, site)| (function, self.sites.get(site.map(usize::from))))
    }

    /// The index of the call at this end of a message that `peer` has.
    pub fn find(&self, end: End, peer: u32, message: &Message) -> Option<usize> {
        let found = self.ends.binary_search_by_key(&key(end, peer, message.number), |(key, _)| *key);
        found.ok().map(|position| self.ends[position].1 as usize)
    }

    /// False if the two have counted their messages differently, as after a receive that was freed unseen. Messages
    /// that were never received do no harm, since they are the last.
    pub fn is_in_step_with(&self, receiver: &Self) -> bool {
        const NEVER_RECEIVED: u64 = 2;
        let count = |rank: &Self, peer: u32, way: usize| {
            let traffic = rank.traffic.as_ref()?;
            Some(traffic.binary_search_by_key(&peer, |(peer, _)| *peer).map_or(0, |index| traffic[index].1[way]))
        };
        let counts = count(self, receiver.rank, 0).zip(count(receiver, self.rank, 1));
        counts.is_none_or(|(sent, received)| sent.checked_sub(received).is_some_and(|lost| lost <= NEVER_RECEIVED))
    }

    /// The index of the first call that ends at this instant or later.
    pub fn at(&self, instant: u64) -> usize {
        self.calls().partition_point(|call| call.end < instant)
    }

    /// Since when no call is missing, up to this one.
    pub fn unbroken_since(&self, index: usize) -> u64 {
        let first = &self.calls()[self.unbroken_since[index] as usize];
        if first.after.is_none() { 0 } else { first.start.saturating_sub(first.gap) }
    }

    /// Whether every call between these instants has been kept.
    pub fn covers(&self, from: u64, to: u64) -> bool {
        let is_last = |last: &JournalCall| last.function == Function::Finalize;
        let index = Some(self.at(to)).filter(|index| *index < self.calls().len());
        let index = index.or_else(|| self.calls().last().is_some_and(is_last).then(|| self.calls().len() - 1));
        index.is_some_and(|index| self.unbroken_since(index) <= from)
    }

    /// How much of this time lies within the part of the run that is asked about.
    pub fn within(&self, from: u64, to: u64) -> u64 {
        to.min(self.span.end).saturating_sub(from.max(self.span.start))
    }
}

/// The index of a rank among those that have a recording.
pub fn index_of(ranks: &[Rank], rank: u32) -> Option<usize> {
    let is_in_place = ranks.get(rank as usize).is_some_and(|found| found.rank == rank);
    if is_in_place { Some(rank as usize) } else { ranks.binary_search_by_key(&rank, |it| it.rank).ok() }
}
