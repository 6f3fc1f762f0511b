//! What a call moves, and between whom. A request keeps this of the call that made it.

use std::ops::Add;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use allround_guest::Sharing;

use super::Recorder;
use super::links::Stream;
use super::rows::Row;
use crate::format::{pack_what, peer, row, with_function};
use crate::{Call, CommunicatorRef, Envelope, Function, Kind, Link, Meeting, Site};

/// For the recorder that made it.
#[derive(Clone, Copy)]
pub struct Movement<'a> {
    pub(super) shown: Shown,
    /// Where it counts as an operation. `None` if it is none, or if its row is not known yet.
    pub(super) row: Option<&'a Row>,
    pub(super) bytes: Bytes,
    /// Its peer's count, and then the bytes. Only those of one-sided calls have a word for each direction.
    totals: Option<&'a [AtomicU64; 3]>,
    is_one_sided: bool,
    /// Where its message is numbered, if it has one with a known peer and tag.
    pub(super) stream: Option<Stream<'a>>,
    pub(super) function: Function,
    pub(super) site: u16,
    ranks: u32,
    /// Its communicator's label.
    pub(super) communicator: u16,
}

/// The words that show a call as in progress, or its request as awaited.
#[derive(Clone, Copy)]
pub struct Shown {
    what: u64,
    pub(super) communicator: u64,
    pub(super) envelope: Envelope,
    pub(super) bytes: u64,
}

/// What the status of a receive or a read says.
#[derive(Clone, Copy)]
pub struct Arrived {
    pub envelope: Envelope,
    pub bytes: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Bytes {
    pub sent: u64,
    pub received: u64,
}

impl Bytes {
    pub const NONE: Self = Self { sent: 0, received: 0 };
}

impl Add for Bytes {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self { sent: self.sent.wrapping_add(other.sent), received: self.received.wrapping_add(other.received) }
    }
}

impl From<Bytes> for [u64; 2] {
    #[inline(always)]
    fn from(Bytes { sent, received }: Bytes) -> Self {
        [sent, received]
    }
}

impl Recorder {
    /// For a call that has this site in the file.
    #[inline(always)]
    pub(super) fn movement<'a>(&'a self, call: &Call, site: u16, row: Option<&'a Row>) -> Movement<'a> {
        let first_total = match call.function.kind() {
            _ if call.incoming => Some(peer::RECEIVED),
            Kind::Send | Kind::Exchange => Some(peer::SENT),
            Kind::Receive => Some(peer::RECEIVED),
            Kind::OneSided => Some(peer::ONE_SIDED),
            _ => None,
        };
        let totals =
            |first: usize| self.tables.peers.get(call.envelope.rank_or_beyond() as usize)?[first..].first_chunk();
        Movement {
            shown: call.into(),
            row,
            bytes: Bytes { sent: call.sent, received: call.received },
            totals: first_total.and_then(totals),
            is_one_sided: first_total == Some(peer::ONE_SIDED),
            stream: self.links.stream(call),
            function: call.function,
            site,
            ranks: call.communicator.ranks,
            communicator: call.communicator.label,
        }
    }

    /// What has come for a receive or a read.
    #[inline(always)]
    pub fn arrival<'a>(&'a self, posted: &Movement<'a>, Arrived { envelope, bytes }: Arrived) -> Option<Movement<'a>> {
        let Movement { shown, function, site, ranks, communicator: label, .. } = *posted;
        let call = Call {
            communicator: CommunicatorRef { id: shown.communicator, ranks, entry: 0, label },
            envelope,
            size: Some(bytes),
            received: bytes,
            incoming: true,
            ..Call::new(function, Site(Site::LISTED | u64::from(site)))
        };
        self.is_on().then_some(())?;
        let row = Some(self.tables.rows.get(self.labelled_place(&call)?.row())?);
        Some(match envelope == shown.envelope {
            true => {
                Movement { shown: Shown { bytes, ..shown }, row, bytes: Bytes { sent: 0, received: bytes }, ..*posted }
            }
            false => self.movement(&call, site, row),
        })
    }

    /// Ties the call in progress to a message that has come for a receive which was posted `at` that instant, and
    /// [counts](Self::count_apart) it. Gives the bytes that it has counted.
    #[inline(always)]
    pub fn receive_apart<'a>(&'a self, posted: &Movement<'a>, arrived: Arrived, at: u64) -> u64 {
        #[inline(never)]
        fn receive_other<'a>(recorder: &'a Recorder, posted: &Movement<'a>, arrived: Arrived, at: u64) -> u64 {
            recorder.arrival(posted, arrived).map_or(0, |message| recorder.receive(&message, at))
        }
        if posted.expects(arrived) { self.receive(posted, at) } else { receive_other(self, posted, arrived, at) }
    }

    #[inline(always)]
    fn receive(&self, message: &Movement, at: u64) -> u64 {
        #[cold]
        #[inline(never)]
        fn receive_anyhow(recorder: &Recorder, message: &Movement, at: u64) -> u64 {
            recorder.link_message(message, |message| Link::Received(message, at));
            recorder.count_apart(message).received
        }
        let Movement { row, totals, stream, .. } = *message;
        let (Some(row), Some([messages, bytes, _]), Some(stream), true) = (row, totals, stream, self.is_usual()) else {
            // A copy made here lets the usual way keep a new movement in registers.
            return receive_anyhow(self, &{ *message }, at);
        };
        let way = |message| Link::Received(message, at);
        self.link_message_on((0, &self.usual.strand), Sharing::Alone, (stream, message.size()), way);
        let received = message.size();
        for (counter, amount) in
            [(&row[row::OPERATIONS], 1), (&row[row::RECEIVED], received), (messages, 1), (bytes, received)]
        {
            Sharing::Alone.add(counter, amount);
        }
        received
    }

    /// Takes back a send that was counted when it started, and has been cancelled.
    #[cold]
    pub fn retract(&self, &Movement { row, bytes: Bytes { sent, .. }, totals, .. }: &Movement) {
        // A send that started during a pause was never counted, and totals must not wrap below zero.
        let take = |count: &AtomicU64, bytes: &AtomicU64| {
            if self.is_on() && count.load(Relaxed) != 0 && bytes.load(Relaxed) >= sent {
                self.add(count, 1_u64.wrapping_neg());
                self.add(bytes, sent.wrapping_neg());
            }
        };
        row.inspect(|row| take(&row[row::OPERATIONS], &row[row::SENT]));
        totals.inspect(|[count, bytes, _]| take(count, bytes));
    }

    /// Counts it during a call other than its own, and gives its bytes.
    #[inline(always)]
    pub fn count_apart(&self, movement: &Movement) -> Bytes {
        #[inline(never)]
        fn count_anyhow(recorder: &Recorder, movement: &Movement, row: &Row) -> Bytes {
            if recorder.is_counting() { movement.count(recorder.sharing(), row) } else { Bytes::NONE }
        }
        match movement.row {
            Some(row) if self.is_usual() => movement.count(Sharing::Alone, row),
            Some(row) => {
                std::hint::cold_path();
                count_anyhow(self, movement, row)
            }
            None => Bytes::NONE,
        }
    }
}

impl Movement<'_> {
    #[inline(always)]
    pub(super) fn count(&self, sharing: Sharing, row: &Row) -> Bytes {
        let Self { bytes: bytes @ Bytes { sent, received }, totals, is_one_sided, .. } = *self;
        sharing.add(&row[row::OPERATIONS], 1);
        sharing.add_any(&row[row::SENT], sent);
        sharing.add_any(&row[row::RECEIVED], received);
        if let Some(totals) = totals {
            sharing.add(&totals[0], 1);
            sharing.add_any(&totals[1], sent);
            sharing.add_any(&totals[1 + usize::from(is_one_sided)], received);
        }
        bytes
    }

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
    pub(super) fn expects(&self, Arrived { envelope, bytes }: Arrived) -> bool {
        (self.shown.envelope, self.shown.bytes) == (envelope, bytes) && self.row.is_some()
    }

    /// For a receive, its room.
    #[inline(always)]
    pub fn size(&self) -> u64 {
        self.shown.bytes
    }

    /// Its call with this sequence number, as its communicator's other members know it.
    #[inline(always)]
    pub fn meeting(&self, sequence: u64) -> Meeting {
        let (Self { function, ranks, .. }, Shown { communicator, envelope, .. }) = (*self, self.shown);
        Meeting { communicator, sequence, function, root: envelope.rank(), ranks }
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

impl From<&Movement<'_>> for Shown {
    #[inline(always)]
    fn from(movement: &Movement) -> Self {
        movement.shown
    }
}
