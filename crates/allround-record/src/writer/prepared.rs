//! A call in the words that the file takes, worked out once for however many times it is made.

use std::sync::atomic::AtomicU64;

use super::Recorder;
use super::links::Stream;
use crate::format::{EventRecord, communicator, histogram, pack_what, peer, row, with_function};
use crate::{Call, CommunicatorRef, Envelope, Function, Kind, Meeting, Series, Site, SizeClass};

type Row = [AtomicU64; row::WORDS];

/// For the recorder that made it.
#[derive(Clone, Copy)]
pub struct Prepared<'a> {
    pub(super) row: &'a Row,
    pub(super) histogram: Option<&'a [AtomicU64; histogram::WORDS]>,
    /// Its communicator's last sequence number and last entry, if it takes a number.
    pub(super) numbering: Option<[&'a AtomicU64; 2]>,
    /// Where its message is numbered, if it has one with a known peer and tag.
    pub(super) stream: Option<Stream<'a>>,
    pub(super) shown: Shown,
    /// As [`EventRecord::label`] gives it.
    pub(super) label: u64,
    pub(super) moved: Moved<'a>,
    pub(super) ranks: u32,
    pub(super) site: u16,
    pub(super) function: Function,
}

/// The words that show a call as in progress, or its request as awaited.
#[derive(Clone, Copy)]
pub struct Shown {
    what: u64,
    pub(super) communicator: u64,
    pub(super) envelope: Envelope,
    pub(super) bytes: u64,
}

/// What a call's operation adds to the totals of a row and of its peer.
#[derive(Clone, Copy)]
pub(super) struct Moved<'a> {
    pub row: &'a Row,
    pub sent: u64,
    pub received: u64,
    /// Out of range where no peer's totals change.
    pub peer: u32,
    /// The word of those totals that counts it.
    pub word: u8,
    pub counted: Counted,
}

/// When an operation is counted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Counted {
    WithItsCall,
    /// When its request starts or completes.
    Apart,
    /// The call has none, or its row is not known yet.
    Never,
}

impl Recorder {
    /// `None` when recording is off.
    #[inline(always)]
    pub fn prepare(&self, call: &Call) -> Option<Prepared<'_>> {
        self.is_on().then_some(())?;
        let (place, function, tables) = (self.place(call)?, call.function, &self.tables);
        let CommunicatorRef { entry, label, ranks, .. } = call.communicator;
        let (mut histogram, mut numbering) = (None, None);
        if function.is_ordered() {
            histogram = tables.histograms.get(place.histogram());
            let series = Series::of(function, call.size).filter(|_| entry != 0);
            let record = tables.communicators.get(usize::from(entry));
            let words = series.map(|series| [communicator::last_sequence(series), communicator::LAST_ENTRY]);
            numbering = record.zip(words).map(|(record, words)| words.map(|word| &record[word]));
        }
        let row = tables.rows.get(place.row())?;
        Some(Prepared {
            row,
            histogram,
            numbering,
            stream: self.links.stream(call),
            shown: call.into(),
            label: EventRecord::label(function, place.site(), label),
            moved: Moved::of(call, row),
            ranks,
            site: place.site(),
            function,
        })
    }

    /// Makes a prepared collective that of `call`, which differs from it only in its bytes.
    #[inline(always)]
    pub fn resize<'a>(&'a self, prepared: &mut Prepared<'a>, call: &Call) {
        #[inline(never)]
        fn prepare_anew<'a>(recorder: &'a Recorder, prepared: &mut Prepared<'a>, call: &Call) {
            *prepared = recorder.prepare(call).unwrap_or(*prepared);
        }
        match call.size {
            Some(size) if SizeClass::of(size) == SizeClass::of(prepared.shown.bytes) => {
                (prepared.shown.bytes, prepared.moved.sent, prepared.moved.received) = (size, call.sent, call.received)
            }
            _ => prepare_anew(self, prepared, call),
        }
    }

    /// For a request, or the receiving half of an exchange. What it describes is counted as an
    /// [operation](super::Entered::operation) of a call, if it is [expected](Prepared::expects).
    #[inline(always)]
    pub fn prepare_apart(&self, call: &Call) -> Option<Prepared<'_>> {
        // An exchange's calls count with its other half.
        let envelope = if call.function.kind() == Kind::Exchange { Envelope::NONE } else { call.envelope };
        let own = self.prepare(&Call { size: None, envelope, ..*call })?;
        let place = call.size.and_then(|_| if call.incoming { self.likely_place(call) } else { self.place(call) });
        let row = place.and_then(|place| self.tables.rows.get(place.row()));
        let moved = row.map_or(own.moved, |row| Moved { counted: Counted::Apart, ..Moved::of(call, row) });
        Some(Prepared { stream: self.links.stream(call), shown: call.into(), moved, ..own })
    }
}

impl Prepared<'_> {
    #[inline(always)]
    pub fn function(&self) -> Function {
        self.function
    }

    #[inline(always)]
    pub fn envelope(&self) -> Envelope {
        self.shown.envelope
    }

    /// Whether it can count a message that has arrived so.
    #[inline(always)]
    pub fn expects(&self, envelope: Envelope, bytes: u64) -> bool {
        (self.shown.envelope, self.shown.bytes) == (envelope, bytes) && self.moved.counted != Counted::Never
    }

    /// Its size, or the room of a receive.
    #[inline(always)]
    pub fn bytes(&self) -> u64 {
        self.shown.bytes
    }

    /// Its call with this sequence number, as its communicator's other members know it.
    #[inline(always)]
    pub fn meeting(&self, sequence: u64) -> Meeting {
        let (Self { function, ranks, .. }, Shown { communicator, envelope, .. }) = (*self, self.shown);
        Meeting { communicator, sequence, function, root: envelope.rank(), ranks }
    }

    /// A call of the same function, site and communicator that has got so many bytes.
    #[inline(always)]
    pub fn having_received(&self, bytes: u64) -> Call {
        let (id, ranks, label) = (self.shown.communicator, self.ranks, (self.label >> 32) as u16);
        let call = Call::new(self.function, Site(Site::LISTED | u64::from(self.site)));
        Call {
            communicator: CommunicatorRef { id, ranks, entry: 0, label },
            size: Some(bytes),
            received: bytes,
            ..call
        }
    }
}

impl Shown {
    pub fn under(self, function: Function) -> Self {
        Self { what: with_function(self.what, function), ..self }
    }

    /// `sequence` is 0 for none.
    #[inline(always)]
    pub(super) fn arguments(&self, sequence: u64) -> [u64; 5] {
        [self.what, self.communicator, sequence, self.envelope.0, self.bytes]
    }
}

impl From<&Call> for Shown {
    #[inline(always)]
    fn from(call: &Call) -> Self {
        Self {
            what: pack_what(call.function, call.op, call.communicator.ranks != 0),
            communicator: call.communicator.id,
            envelope: call.envelope,
            bytes: call.size.unwrap_or(call.sent.max(call.received)),
        }
    }
}

impl From<&Prepared<'_>> for Shown {
    #[inline(always)]
    fn from(call: &Prepared) -> Self {
        call.shown
    }
}

impl<'a> Moved<'a> {
    #[inline(always)]
    fn of(call: &Call, row: &'a Row) -> Self {
        let word = match call.function.kind() {
            _ if call.incoming => Some(peer::RECEIVED),
            Kind::Send | Kind::Exchange => Some(peer::SENT),
            Kind::Receive => Some(peer::RECEIVED),
            Kind::OneSided => Some(peer::ONE_SIDED),
            _ => None,
        };
        let (peer, word) = word.map_or((u32::MAX, 0), |word| (call.envelope.rank_or_beyond(), word as u8));
        let counted = if call.size.is_some() { Counted::WithItsCall } else { Counted::Never };
        Self { row, sent: call.sent, received: call.received, peer, word, counted }
    }
}
