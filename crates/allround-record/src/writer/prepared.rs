//! A call in the words that the file takes, worked out once for however many times it is made.

use std::sync::atomic::AtomicU64;

use super::Recorder;
use super::rows::Place;
use crate::format::{EventRecord, communicator, histogram, pack_what, peer, row};
use crate::{Call, CommunicatorRef, Function, Kind, Series};

/// For [`Recorder::begin`] of the recorder that made it.
#[derive(Clone, Copy)]
pub struct Prepared<'a> {
    pub(super) row: &'a [AtomicU64; row::WORDS],
    pub(super) histogram: Option<&'a [AtomicU64; histogram::WORDS]>,
    /// Its communicator's last sequence number and last entry, if it takes a number.
    pub(super) numbering: Option<[&'a AtomicU64; 2]>,
    /// As [`arguments`] gives them, less the sequence number.
    pub(super) what: u64,
    pub(super) communicator: u64,
    pub(super) envelope: u64,
    pub(super) bytes: u64,
    /// As [`EventRecord::label`] gives it.
    pub(super) label: u64,
    pub(super) moved: Moved,
    pub(super) ranks: u32,
    pub(super) site: u16,
    pub(super) function: Function,
}

/// What a call adds to the totals of its row and of its peer.
#[derive(Clone, Copy)]
pub(super) struct Moved {
    pub sent: u64,
    pub received: u64,
    /// Out of range where no peer's totals change.
    pub peer: u32,
    /// The word of those totals that counts it.
    pub word: u8,
    pub is_operation: bool,
}

impl Moved {
    pub const NOTHING: Self = Self { sent: 0, received: 0, peer: u32::MAX, word: 0, is_operation: false };

    #[inline(always)]
    pub fn of(call: &Call) -> Self {
        let word = match call.function.kind() {
            _ if call.incoming => Some(peer::RECEIVED),
            Kind::Send | Kind::Exchange => Some(peer::SENT),
            Kind::Receive => Some(peer::RECEIVED),
            Kind::OneSided => Some(peer::ONE_SIDED),
            _ => None,
        };
        let (peer, word) = word.map_or((u32::MAX, 0), |word| (call.envelope.rank_or_beyond(), word as u8));
        let moved = Self { sent: call.sent, received: call.received, peer, word, is_operation: true };
        if call.size.is_some() { moved } else { Self::NOTHING }
    }
}

impl Recorder {
    /// `None` when recording is off.
    #[inline(always)]
    pub fn prepare(&self, call: &Call) -> Option<Prepared<'_>> {
        self.is_on().then_some(())?;
        self.prepare_at(self.place(call)?, call)
    }

    #[inline(always)]
    pub(super) fn prepare_at(&self, place: Place, call: &Call) -> Option<Prepared<'_>> {
        let (function, tables) = (call.function, &self.tables);
        let [what, communicator, _, envelope, bytes] = arguments(call, 0);
        let CommunicatorRef { entry, label, ranks, .. } = call.communicator;
        let (mut histogram, mut numbering) = (None, None);
        if function.is_ordered() {
            histogram = tables.histograms.get(place.histogram());
            let series = Series::of(function, call.size).filter(|_| entry != 0);
            let record = tables.communicators.get(usize::from(entry));
            let words = series.map(|series| [communicator::last_sequence(series), communicator::LAST_ENTRY]);
            numbering = record.zip(words).map(|(record, words)| words.map(|word| &record[word]));
        }
        Some(Prepared {
            row: tables.rows.get(place.row())?,
            histogram,
            numbering,
            what,
            communicator,
            envelope,
            bytes,
            label: EventRecord::label(function, place.site(), label),
            moved: Moved::of(call),
            ranks,
            site: place.site(),
            function,
        })
    }
}

/// The words that show a call in progress, or a request. `sequence` is 0 for none.
#[inline(always)]
pub(super) fn arguments(call: &Call, sequence: u64) -> [u64; 5] {
    let what = pack_what(call.function, call.op, call.communicator.ranks != 0);
    [what, call.communicator.id, sequence, call.envelope.0, call.size.unwrap_or(call.sent.max(call.received))]
}
