//! A call in the words that the file takes, worked out once for however many times it is made.

use std::sync::atomic::AtomicU64;

use super::rows::Row;
use super::{Bytes, Movement, Recorder};
use crate::format::{EventRecord, Seal, communicator, histogram, lane_head};
use crate::journal::layout::label;
use crate::{Call, Envelope, Kind, Series, SizeClass, Tag};

/// For the recorder that made it.
#[derive(Clone, Copy)]
pub struct Prepared<'a> {
    pub movement: Movement<'a>,
    /// Whether that is counted with the call, and not when its request starts or completes.
    pub(super) moves: bool,
    pub(super) row: &'a Row,
    pub(super) histogram: Option<&'a [AtomicU64; histogram::WORDS]>,
    /// Its communicator's last sequence number and last entry, if it takes a number.
    pub(super) numbering: Option<[&'a AtomicU64; 2]>,
    /// As [`EventRecord::label`] gives it, and as the journal's [`label`] does.
    pub(super) event_label: u64,
    pub(super) journal_label: u64,
    /// Of the words that are the same each time that it succeeds.
    pub(super) lane_seal: Seal,
    pub(super) event_seal: Seal,
}

impl Recorder {
    /// `None` when recording is off.
    #[inline(always)]
    pub fn prepare(&self, call: &Call) -> Option<Prepared<'_>> {
        self.is_on().then_some(())?;
        let (place, function, tables) = (self.place(call)?, call.function, &self.tables);
        let (entry, mut histogram, mut numbering) = (call.communicator.entry, None, None);
        if function.is_ordered() {
            histogram = tables.histograms.get(place.histogram());
            let series = Series::of(function, call.size).filter(|_| entry != 0);
            let record = tables.communicators.get(usize::from(entry));
            let words = series.map(|series| [communicator::last_sequence(series), communicator::LAST_ENTRY]);
            numbering = record.zip(words).map(|(record, words)| words.map(|word| &record[word]));
        }
        let row = tables.rows.get(place.row())?;
        let movement = self.movement(call, place.site(), call.size.map(|_| row));
        Some(Prepared { histogram, numbering, ..Prepared::new(movement, row, call.size.is_some()) })
    }

    /// Makes `prepared` that of `call`, which differs from its own in nothing but its site, its size and its bytes.
    #[inline(always)]
    pub fn amend<'a>(&'a self, prepared: &mut Prepared<'a>, call: &Call) -> Option<()> {
        #[cold]
        #[inline(never)]
        fn prepare_anew<'a>(recorder: &'a Recorder, prepared: &mut Prepared<'a>, call: &Call) -> Option<()> {
            recorder.prepare(call).map(|anew| *prepared = anew)
        }
        // Whether it takes a number depends on whether it has data.
        let Some(size) = call.size.filter(|size| (*size == 0) == (prepared.movement.size() == 0)) else {
            return prepare_anew(self, prepared, call);
        };
        self.is_on().then_some(())?;
        let place = self.labelled_place(call)?;
        let (row, site) = (self.tables.rows.get(place.row())?, place.site());
        let Prepared { movement, histogram, .. } = prepared;
        (movement.row, movement.site, movement.shown.bytes) = (Some(row), site, size);
        (movement.bytes.sent, movement.bytes.received) = (call.sent, call.received);
        *histogram = self.tables.histograms.get(place.histogram());
        prepared.row = row;
        prepared.label();
        Some(())
    }

    /// For a request, a probe, or the receiving half of an exchange. What it describes is counted as an
    /// [operation](super::Entered::operation) of a call, or once it [has arrived](Self::receive_apart).
    #[inline(always)]
    pub fn prepare_apart(&self, call: &Call) -> Option<Prepared<'_>> {
        self.is_on().then_some(())?;
        // An exchange's calls count with its other half.
        let envelope = if call.function.kind() == Kind::Exchange { Envelope::NONE } else { call.envelope };
        let own = self.place(&Call { size: None, envelope, ..*call })?;
        let place = call.size.and_then(|_| if call.incoming { self.likely_place(call) } else { self.place(call) });
        let movement = self.movement(call, own.site(), place.and_then(|place| self.tables.rows.get(place.row())));
        let row = self.tables.rows.get(own.row())?;
        Some(Prepared::new(movement, row, false))
    }
}

impl<'a> Prepared<'a> {
    /// A call that takes no sequence number.
    #[inline(always)]
    fn new(movement: Movement<'a>, row: &'a Row, moves: bool) -> Self {
        let (event_label, journal_label, lane_seal, event_seal) = (0, 0, Seal::NONE, Seal::NONE);
        let (histogram, numbering) = (None, None);
        let mut prepared =
            Self { movement, moves, row, histogram, numbering, event_label, journal_label, lane_seal, event_seal };
        prepared.label();
        prepared
    }

    /// The same call, which has turned out to move this.
    #[inline(always)]
    pub(super) fn moving(&self, movement: Movement<'a>) -> Self {
        let mut moving =
            Self { movement, moves: movement.row.is_some(), row: movement.row.unwrap_or(self.row), ..*self };
        moving.seal();
        moving
    }

    /// Gives it another size and other bytes sent and received, unless that needs another row.
    #[inline(always)]
    pub fn resize(&mut self, size: u64, bytes: Bytes) -> Option<()> {
        let movement = &mut self.movement;
        (SizeClass::of(size) == SizeClass::of(movement.shown.bytes)).then_some(())?;
        (movement.shown.bytes, movement.bytes) = (size, bytes);
        self.seal();
        Some(())
    }

    /// Gives it another tag, if it has one. Its recorder must [fold](Recorder::folds_tag) both.
    #[inline(always)]
    pub fn retag(&mut self, tag: u32) {
        let Movement { shown, stream, .. } = &mut self.movement;
        if shown.envelope.tag_value().is_some() {
            shown.envelope = shown.envelope.with_tag(Tag::Value(tag));
            *stream = stream.map(|stream| stream.beside(shown.communicator, tag));
            self.seal();
        }
    }

    /// Tells it from a call of another function, site, communicator, peer, tag or size.
    #[inline(always)]
    pub(super) fn fingerprint(&self) -> u64 {
        self.lane_seal.sum()
    }

    /// Works out its labels from its movement, and then its seals.
    #[inline(always)]
    fn label(&mut self) {
        let Movement { function, site, communicator, .. } = self.movement;
        self.event_label = EventRecord::label(function, site, communicator);
        self.journal_label = label(function, site);
        self.seal();
    }

    #[inline(always)]
    fn seal(&mut self) {
        let bytes = if self.moves { self.movement.bytes } else { Bytes::NONE };
        self.lane_seal = Seal::of(&self.lane_words(0, 0, 0));
        self.event_seal = Seal::of(&self.event_words(0, 0, [0; 2], bytes));
    }

    #[inline(always)]
    pub(super) fn lane_words(&self, thread: u32, sequence: u64, since: u64) -> [u64; 7] {
        lane_head(since, thread, self.movement.site, self.movement.shown.arguments(sequence))
    }

    #[inline(always)]
    pub(super) fn event_words(&self, thread: u32, sequence: u64, time: [u64; 2], bytes: Bytes) -> [u64; 7] {
        EventRecord::words(
            (self.event_label, thread as u16),
            [sequence, self.movement.shown.envelope.0],
            time,
            bytes.into(),
        )
    }
}
