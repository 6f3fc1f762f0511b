//! Finds the row that counts a call: without a lock once it exists, and with fewer labels as room runs out.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use super::mapping::{View, private_array, store};
use super::tables::{ROWS, SITES, Tables};
use super::{Books, Recorder};
use crate::format::{MAX_NAME, Section, Shape, cut, pack_labels, row};
use crate::{Call, CommunicatorRef, Envelope, Form, Function, Kind, Peer, Served, Site, SizeClass, Tag};

/// Twice the rows, so that a search always ends at an empty slot.
const SLOTS: usize = 2 * ROWS;
/// A bit for each tag that every MPI must allow.
const TAG_WORDS: usize = (1 << 15) / 64;

pub(super) type Row = [AtomicU64; row::WORDS];

type Fold = fn(&mut Call);

/// Each step drops labels, and may make new rows while there are fewer than its limit. A step that changes nothing
/// still raises the limit, so a flood of tags or peers cannot take the rows that collectives need.
const FOLDS: [(Fold, usize); 6] = [
    (|_| {}, 3072),
    (|call| call.envelope = with_other_tag(call.envelope), 4608),
    (fold_peer, 5632),
    (|call| call.communicator.label = 0, 6400),
    (|call| (call.size, call.communicator) = (None, CommunicatorRef::NONE), ROWS - 2 * Function::ALL.len()),
    (|call| (call.site, call.served) = (Site::UNKNOWN, without_text(call.served)), ROWS),
];

#[inline(always)]
fn with_other_tag(envelope: Envelope) -> Envelope {
    if envelope == envelope.with_tag(Tag::None) { envelope } else { envelope.with_tag(Tag::Other) }
}

fn fold_peer(Call { envelope, .. }: &mut Call) {
    *envelope = envelope.with_peer(if envelope.has_peer() { Peer::Other } else { Peer::None });
}

fn without_text(served: Served<&'static str>) -> Served<&'static str> {
    match served {
        Served::Engine(_) => Served::Engine(""),
        Served::Host(_) => Served::Host(""),
    }
}

/// Where a call is counted.
#[derive(Clone, Copy)]
pub(super) struct Place(u64);

impl Place {
    /// The bits that mean nothing.
    const SPARE: u64 = 0x7fff << 48;

    fn new(row: usize, site: u16, histogram: Option<usize>) -> Self {
        let histogram = histogram.map_or(u16::MAX, |index| index as u16);
        Self(1 << 63 | u64::from(histogram) << 32 | u64::from(site) << 16 | row as u64)
    }

    #[inline(always)]
    pub fn row(self) -> usize {
        usize::from(self.0 as u16)
    }

    #[inline(always)]
    pub fn site(self) -> u16 {
        (self.0 >> 16) as u16
    }

    /// Out of range if the row has none.
    #[inline(always)]
    pub fn histogram(self) -> usize {
        usize::from((self.0 >> 32) as u16)
    }
}

type Key = [u64; 4];

#[inline(always)]
fn shape(call: &Call) -> Shape {
    Shape {
        function: call.function,
        size: call.size.map(SizeClass::of),
        engine: matches!(call.served, Served::Engine(_)),
        communicator: call.communicator.label,
        ranks: call.communicator.ranks,
    }
}

#[inline(always)]
fn key(call: &Call) -> Key {
    let (Served::Engine(text) | Served::Host(text)) = call.served;
    // A static text is known by its address, whose top bits are free for its length.
    let served = if text.is_empty() { 0 } else { text.as_ptr() as u64 ^ (text.len() as u64) << 48 };
    [call.site.0, shape(call).pack(), call.envelope.0, served]
}

/// An open-addressed table that only ever gains entries. Its slots are small, so that a flood of calls that have no row
/// does not sweep the processor's caches.
pub(super) struct Index {
    /// Each is 0, or a place with some bits of its key's hash.
    slots: View<[[AtomicU64; 1]; SLOTS]>,
    /// By row.
    keys: View<[[AtomicU64; 4]; ROWS]>,
    /// By site, the place of its last call that had no labels but its function, with that function in the spare bits.
    bare: View<[[AtomicU64; 1]; SITES]>,
    /// The tags that rows have. Greater ones share the bits of the others.
    tags: [AtomicU64; TAG_WORDS],
}

/// The empty slot where a key belongs, and the bits that it is to have there.
struct Vacancy<'a>(&'a AtomicU64, u64);

impl Index {
    pub fn new() -> std::io::Result<Self> {
        let tags = [const { AtomicU64::new(0) }; _];
        Ok(Self { slots: private_array()?, keys: private_array()?, bare: private_array()?, tags })
    }

    #[inline(always)]
    fn bit_of(&self, tag: u32) -> (&AtomicU64, u64) {
        (&self.tags[tag as usize / 64 % TAG_WORDS], 1 << (tag % 64))
    }

    #[inline(always)]
    fn search(&self, key: Key) -> Result<Place, Vacancy<'_>> {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        // A site's number lands between the bits of the peer and those of the tag.
        let hash = (key[0].rotate_left(20) ^ key[1].wrapping_mul(ODD) ^ key[2] ^ key[3]).wrapping_mul(ODD);
        let (mut position, mark) =
            ((hash >> (u64::BITS - SLOTS.ilog2())) as usize, hash << SLOTS.ilog2() & Place::SPARE);
        loop {
            let [slot] = &self.slots[position % SLOTS];
            // Pairs with the release in `add`.
            let place = Place(slot.load(Acquire));
            if place.0 == 0 {
                return Err(Vacancy(slot, mark));
            }
            let is_own = |known: &[AtomicU64; 4]| (0..4).all(|word| known[word].load(Relaxed) == key[word]);
            if place.0 & Place::SPARE == mark && self.keys.get(place.row()).is_some_and(is_own) {
                return Ok(place);
            }
            position += 1;
        }
    }

    fn add(&self, Vacancy(slot, mark): Vacancy, key: Key, place: Place) {
        store(&self.keys[place.row()], key);
        // Pairs with the acquire in `search`.
        slot.store(place.0 | mark, Release);
    }
}

/// The histograms by their labels.
#[derive(Default)]
pub(super) struct Histograms(BTreeMap<u64, usize>);

impl Histograms {
    fn find(&mut self, tables: &Tables, Shape { function, size, .. }: Shape) -> Option<usize> {
        if !matches!(function.kind(), Kind::Collective(_, Form::Blocking)) {
            return None;
        }
        let sized = Shape::bare(function, size).pack();
        // Each collective can always have one histogram for all its other sizes.
        let room = self.0.len() + allround_plan::Collective::ALL.len() < tables.histograms.len();
        let label = if room || self.0.contains_key(&sized) { sized } else { Shape::bare(function, None).pack() };
        self.0.get(&label).copied().or_else(|| {
            let index = tables.append(Section::Histograms, &tables.histograms, [label])?;
            self.0.insert(label, index);
            Some(index)
        })
    }
}

impl Recorder {
    /// Whether every call with this tag is counted under other tags, now and from now on.
    #[inline(always)]
    pub fn folds_tag(&self, tag: u32) -> bool {
        let (word, bit) = self.index.bit_of(tag);
        self.tables.used(Section::Rows) >= FOLDS[0].1 && {
            // Pairs with the release of that count, before which a row's bit is set.
            fence(Acquire);
            word.load(Relaxed) & bit == 0
        }
    }

    /// The call's key, less a tag that no row can have.
    #[inline(always)]
    fn likely_key(&self, call: &Call) -> Key {
        let is_folded = call.envelope.tag_value().is_some_and(|tag| self.folds_tag(tag));
        key(&Call { envelope: if is_folded { with_other_tag(call.envelope) } else { call.envelope }, ..*call })
    }

    /// `None` only once recording has failed.
    #[inline(always)]
    pub(super) fn place(&self, call: &Call) -> Option<Place> {
        let Call { communicator, envelope, size, served, .. } = *call;
        if matches!(
            (communicator, envelope, size, served),
            (CommunicatorRef::NONE, Envelope::NONE, None, Served::Host(""))
        ) {
            return self.bare_place(call.function, call.site);
        }
        self.labelled_place(call)
    }

    /// The same, without the short cut for a call that has no labels but its function.
    #[inline(always)]
    pub(super) fn labelled_place(&self, call: &Call) -> Option<Place> {
        let key = self.likely_key(call);
        let known = self.index.search(key).ok().or_else(|| {
            std::hint::cold_path();
            self.place_under_other_tags(key[0], key[1], Envelope(key[2]), key[3])
        });
        known.or_else(|| self.new_or_folded_place(*call))
    }

    /// For a key that has no row, and can get none. Its words come in registers.
    #[inline(never)]
    fn place_under_other_tags(&self, site: u64, shape: u64, envelope: Envelope, served: u64) -> Option<Place> {
        let folded = with_other_tag(envelope);
        (folded != envelope && self.tables.used(Section::Rows) >= FOLDS[0].1).then_some(())?;
        self.index.search([site, shape, folded.0, served]).ok()
    }

    /// For a wait or a poll, whose site spares it the search.
    #[inline(always)]
    fn bare_place(&self, function: Function, site: Site) -> Option<Place> {
        #[cold]
        #[inline(never)]
        fn search(recorder: &Recorder, function: Function, site: Site) -> Option<Place> {
            recorder.place_among(&FOLDS, Call::new(function, site), key)
        }
        let Some([known]) = self.index.bare.get((site.0 ^ Site::LISTED) as usize) else {
            return search(self, function, site);
        };
        let (place, mark) = (Place(known.load(Acquire)), (function as u64 + 1) << Place::SPARE.trailing_zeros());
        if place.0 & Place::SPARE == mark {
            return Some(place);
        }
        // Pairs with the acquire above.
        search(self, function, site).inspect(|place| known.store(place.0 & !Place::SPARE | mark, Release))
    }

    /// The row of a message that may never come as it is described. One is made for it only while rows are plentiful.
    #[inline(always)]
    pub(super) fn likely_place(&self, call: &Call) -> Option<Place> {
        const PLENTY_UNTIL: usize = 512;
        call.envelope.rank().and(call.envelope.tag_value())?;
        let is_plenty = || self.tables.used(Section::Rows) < PLENTY_UNTIL;
        self.index
            .search(self.likely_key(call))
            .ok()
            .or_else(|| is_plenty().then(|| self.new_or_folded_place(*call))?)
    }

    #[cold]
    #[inline(never)]
    fn new_or_folded_place(&self, call: Call) -> Option<Place> {
        self.place_among(&FOLDS, call, key)
    }

    /// A row that nobody but `owner` counts in. Rather than lose the size and site too, callers share a row.
    pub(super) fn private_place(&self, call: Call, owner: u16) -> Option<Place> {
        // No text has so small an address.
        let owned = |call: &Call| {
            let [site, shape, envelope, _] = key(call);
            [site, shape, envelope, u64::from(owner) << 48 | 1]
        };
        self.place_among(&FOLDS[..3], call, owned)
    }

    fn place_among(&self, folds: &[(Fold, usize)], mut call: Call, key: impl Fn(&Call) -> Key) -> Option<Place> {
        folds.iter().find_map(|&(fold, limit)| {
            fold(&mut call);
            self.index.search(key(&call)).ok().or_else(|| {
                let has_room = || self.tables.used(Section::Rows) < limit;
                has_room().then_some(())?;
                self.with_books(|books| {
                    // Another thread may have added it meanwhile.
                    match self.index.search(key(&call)) {
                        Ok(place) => Some(place),
                        Err(vacancy) if has_room() => {
                            self.add_row(books, &call).inspect(|it| self.index.add(vacancy, key(&call), *it))
                        }
                        Err(_) => None,
                    }
                })?
            })
        })
    }

    fn add_row(&self, books: &mut Books, call: &Call) -> Option<Place> {
        let (tables, Books { catalog, histograms, .. }) = (&self.tables, books);
        let (Served::Engine(text) | Served::Host(text)) = call.served;
        let site = catalog.site(tables, call.site);
        let text = catalog.text(tables, cut(text, MAX_NAME));
        let labels = pack_labels(shape(call), call.envelope.0, text, site);
        if let Some((word, bit)) = call.envelope.tag_value().map(|tag| self.index.bit_of(tag)) {
            word.fetch_or(bit, Relaxed);
        }
        let row = tables.append(Section::Rows, &tables.rows, labels)?;
        Some(Place::new(row, site, histograms.find(tables, shape(call))))
    }
}
