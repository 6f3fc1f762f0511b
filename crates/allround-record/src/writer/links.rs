//! Ties calls to those of other ranks. Both ends count a pair's messages, so nothing is added to the wire.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use allround_guest::Sharing;

use super::journal::Strand;
use super::mapping::{Table, View, private_array, store};
use super::tables::THREADS;
use super::{Movement, Recorder};
use crate::format::{halves, split};
use crate::journal::layout::{self, Record, pack_link, thread};
use crate::{Call, Link, Meeting, Message, mix};

/// A call that has more keeps the last ones.
const MOST_LINKS: usize = 64;

/// Messages with different communicators or tags may overtake each other, so they are mostly counted apart.
const STREAMS: u64 = 7;

pub(super) struct Links {
    /// For each peer and direction, each stream's count and then the time of the last message.
    counts: Table<{ STREAMS as usize + 1 }>,
    /// Those of each thread's call in progress.
    noted: View<[[AtomicU64; layout::WORDS]; THREADS * MOST_LINKS]>,
}

/// The messages that are counted together.
#[derive(Clone, Copy)]
pub(super) struct Stream<'a> {
    counts: &'a [AtomicU64; STREAMS as usize + 1],
    /// The peer above the number of the first message, whose highest bits are the stream's index.
    first: u64,
}

const COUNT_BITS: u32 = 29;

impl<'a> Stream<'a> {
    #[inline(always)]
    fn new(counts: &'a [AtomicU64; STREAMS as usize + 1], peer: u32, communicator: u64, tag: u32) -> Self {
        let hash = (communicator ^ u64::from(tag)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        Self { counts, first: halves(peer, (((hash * STREAMS) >> 32) as u32) << COUNT_BITS) }
    }

    /// That of the same peer and direction for this communicator and tag.
    #[inline(always)]
    pub fn beside(self, communicator: u64, tag: u32) -> Self {
        Self::new(self.counts, split(self.first).0, communicator, tag)
    }
}

impl Links {
    #[inline(always)]
    pub fn stream(&self, call: &Call) -> Option<Stream<'_>> {
        let (peer, tag) = (call.envelope.rank_or_beyond(), call.envelope.tag_value()?);
        let counts = self.counts.get(2 * peer as usize + usize::from(call.incoming))?;
        Some(Stream::new(counts, peer, call.communicator.id, tag))
    }

    pub fn new(ranks: usize) -> io::Result<Self> {
        Ok(Self { counts: Table::private(2 * ranks.max(1))?, noted: private_array()? })
    }

    /// `counts` is the thread's word of them. Those of untimed calls are known to have been made just now only if their
    /// `burst_goes_on`.
    pub fn of(&self, thread: usize, counts: u64, burst_goes_on: bool) -> impl ExactSizeIterator<Item = Record> {
        let (all, untimed) = (counts as u32 as usize, if burst_goes_on { 0 } else { (counts >> 32) as usize });
        let records = &self.noted[thread * MOST_LINKS..][..MOST_LINKS];
        let kept = untimed.max(all.saturating_sub(MOST_LINKS))..all;
        kept.map(|index| records[index % MOST_LINKS].each_ref().map(|word| word.load(Relaxed)))
    }
}

impl Movement<'_> {
    /// Its message with this number.
    #[inline(always)]
    pub fn message(&self, number: u32) -> Message {
        Message { peer: self.envelope().rank_or_beyond(), number, bytes: self.size() }
    }
}

impl Meeting {
    /// For a call with this sequence number.
    #[inline(always)]
    pub fn of(call: &Call, sequence: u64) -> Self {
        let (communicator, ranks, root) = (call.communicator.id, call.communicator.ranks, call.envelope.rank());
        Self { communicator, sequence, function: call.function, root, ranks }
    }

    /// The `start`-th run of this persistent call.
    pub fn run(self, start: u64) -> Self {
        Self { communicator: mix(self.communicator ^ self.sequence), sequence: start, ..self }
    }
}

impl Recorder {
    /// Counts a message that this rank is sending or has received, and ties the call in progress to it in this way. Gives
    /// its [number](Movement::message), or `None` if its peer is not known.
    #[inline(always)]
    pub fn link_message(&self, call: &Movement, way: impl FnOnce(Message) -> Link) -> Option<u32> {
        if !self.is_usual() {
            return self.link_message_anyhow(call.stream?, call.size(), way);
        }
        self.link_message_on((0, &self.usual.strand), Sharing::Alone, (call.stream?, call.size()), way).into()
    }

    #[cold]
    #[inline(never)]
    fn link_message_anyhow(&self, stream: Stream, bytes: u64, way: impl FnOnce(Message) -> Link) -> Option<u32> {
        self.link_message_on(self.strand()?, self.sharing(), (stream, bytes), way).into()
    }

    #[inline(always)]
    pub(super) fn link_message_on(
        &self,
        (thread, strand): (usize, &Strand),
        sharing: Sharing,
        (stream, bytes): (Stream, u64),
        way: impl FnOnce(Message) -> Link,
    ) -> u32 {
        let message = self.number(stream, (sharing, strand), bytes, 1);
        self.note_link((thread, strand), way(message));
        message.number
    }

    /// Adds `step` to a stream's count, and gives the message whose number that was.
    #[inline(always)]
    fn number(
        &self,
        Stream { counts, first }: Stream,
        (sharing, strand): (Sharing, &Strand),
        bytes: u64,
        step: u64,
    ) -> Message {
        let count = sharing.add(&counts[(first as u32 >> COUNT_BITS) as usize], step);
        self.end_silence(strand, &counts[STREAMS as usize], strand[thread::LAST].load(Relaxed));
        let (peer, number) = split(first | (count % (1 << COUNT_BITS)));
        Message { peer, number, bytes }
    }

    /// Ties a probe to the message that it has seen, and that is yet to be received.
    #[inline(always)]
    pub fn link_found(&self, call: &Call) {
        if let Some((thread, strand)) = self.strand()
            && let Some(stream) = self.links.stream(call)
        {
            self.note_link((thread, strand), Link::Found(self.number(stream, (self.sharing(), strand), 0, 0)));
        }
    }

    /// Adds a link to this thread's call in progress.
    #[inline(always)]
    pub fn link(&self, link: Link) {
        if let Some(strand) = self.strand() {
            self.note_link(strand, link);
        }
    }

    #[inline(always)]
    fn note_link(&self, (thread, strand): (usize, &Strand), link: Link) {
        let count = strand[thread::LINKS].load(Relaxed);
        strand[thread::LINKS].store(count + 1, Relaxed);
        if let Some(record) = self.links.noted.get(thread * MOST_LINKS + count as usize % MOST_LINKS) {
            store(record, pack_link(link));
        }
    }
}
