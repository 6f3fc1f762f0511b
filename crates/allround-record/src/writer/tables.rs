//! The sections of a live file, and how large each is.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::mapping::{Mapping, Table, store};
use crate::format::{
    EventRecord, Header, SampleRecord, Section, communicator, header, histogram, lane, peer, row, site,
};

pub(super) const LANES: usize = 64;
pub(super) const ROWS: usize = 4096;
pub(super) const RING: usize = 512;

/// Together they stay within 1 MiB up to 4,096 ranks, without a trace.
pub(super) fn capacity(section: Section, ranks: u32, trace: u32) -> usize {
    match section {
        Section::Lanes => LANES,
        Section::Rows => ROWS,
        Section::Histograms => 128,
        Section::Communicators => 1024,
        Section::Sites => 2048,
        Section::Modules => 256,
        Section::Text => 8192,
        Section::Samples => 3072,
        Section::Peers => ranks as usize,
        Section::Events => trace as usize + RING,
        Section::Nccl => 0,
    }
}

pub(super) struct Tables {
    header: Table<{ header::WORDS }>,
    pub lanes: Table<{ lane::WORDS }>,
    pub rows: Table<{ row::WORDS }>,
    pub histograms: Table<{ histogram::WORDS }>,
    pub communicators: Table<{ communicator::WORDS }>,
    pub sites: Table<{ site::WORDS }>,
    pub modules: Table<1>,
    pub text: Table<1>,
    pub samples: Table<{ SampleRecord::WORDS }>,
    pub peers: Table<{ peer::WORDS }>,
    pub events: Table<{ EventRecord::WORDS }>,
}

impl Tables {
    pub fn new(mapping: &Arc<Mapping>, header: &Header) -> Self {
        fn table<const N: usize>(mapping: &Arc<Mapping>, header: &Header, section: Section) -> Table<N> {
            Table::new(mapping, section.offset(header), section.capacity(header))
        }
        let tables = Self {
            header: Table::new(mapping, 0, 1),
            lanes: table(mapping, header, Section::Lanes),
            rows: table(mapping, header, Section::Rows),
            histograms: table(mapping, header, Section::Histograms),
            communicators: table(mapping, header, Section::Communicators),
            sites: table(mapping, header, Section::Sites),
            modules: table(mapping, header, Section::Modules),
            text: table(mapping, header, Section::Text),
            samples: table(mapping, header, Section::Samples),
            peers: table(mapping, header, Section::Peers),
            events: table(mapping, header, Section::Events),
        };
        for section in Section::ALL {
            let used = match section {
                Section::Rows | Section::Histograms | Section::Samples | Section::Nccl => 0,
                // Index 0 means "none".
                Section::Communicators | Section::Sites | Section::Modules | Section::Text => 1,
                Section::Lanes | Section::Peers | Section::Events => section.capacity(header),
            };
            tables.set_used(section, used);
        }
        tables
    }

    #[inline(always)]
    pub fn header(&self) -> &[AtomicU64; header::WORDS] {
        &self.header[0]
    }

    pub fn used(&self, section: Section) -> usize {
        self.header()[header::USED + section as usize].load(Relaxed) as usize
    }

    pub fn set_used(&self, section: Section, records: usize) {
        // Release: a reader that sees the count, even after a kill, sees the records below it.
        self.header()[header::USED + section as usize].store(records as u64, Release);
    }

    /// Adds a record that starts with `words`, if there is room. Callers hold the section's lock.
    pub fn append<const N: usize, const M: usize>(
        &self,
        section: Section,
        table: &Table<N>,
        words: [u64; M],
    ) -> Option<usize> {
        let index = self.used(section);
        store(table.get(index)?, words);
        self.set_used(section, index + 1);
        Some(index)
    }
}
