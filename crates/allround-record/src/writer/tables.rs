//! The sections of a live file, and how large each is.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::calls::{Event, Lane};
use super::journal::Strand;
use super::mapping::{Mapping, Table, View, first_or_private, store};
use crate::format::{
    EventRecord, Header, SampleRecord, Section, communicator, header, histogram, lane, peer, row, site,
};
use crate::{Api, files, journal, stacks};

pub(crate) const LANES: usize = 64;
pub(crate) const ROWS: usize = 8192;
pub(crate) const SITES: usize = 4096;
pub(crate) const THREADS: usize = 64;
pub(crate) const RING: usize = 512;
pub(crate) const SAMPLES: usize = 3072;

/// Those of MPI and of UCX beneath it together stay within 4 MiB up to 8,192 ranks, without a trace.
pub(crate) fn capacity(section: Section, api: Api, ranks: u32, trace: u32) -> usize {
    match section {
        _ if !api.has_journal() && section as usize > Section::Nccl as usize => 0,
        Section::Samples | Section::Nccl => 0,
        // A report holds the journals of all ranks at once.
        Section::Journal => ((1 << 22) / ranks.next_power_of_two() as usize).clamp(2048, 40_960),
        Section::Threads => THREADS,
        Section::Slices => 256,
        Section::Regions => 64,
        Section::Files => 128,
        Section::Frames => 8192,
        Section::Profile => 4096,
        Section::Positions => 8,
        Section::Requests => 4096,
        Section::Lanes => LANES,
        Section::Rows => ROWS,
        Section::Histograms => 128,
        Section::Communicators => 1024,
        Section::Sites if !api.has_journal() => 2048,
        Section::Sites => SITES,
        Section::Modules => 256,
        Section::Text if !api.has_journal() => 8192,
        Section::Text => 16384,
        Section::Peers => ranks as usize,
        Section::Events => trace as usize + RING,
    }
}

pub(crate) struct Tables {
    header: View<[AtomicU64; header::WORDS]>,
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
    pub journal: Table<{ journal::layout::WORDS }>,
    pub threads: Table<{ journal::layout::thread::WORDS }>,
    pub slices: Table<1>,
    pub regions: Table<{ journal::layout::region::WORDS }>,
    pub files: Table<{ files::layout::WORDS }>,
    pub frames: Table<{ stacks::layout::FRAME_WORDS }>,
    pub profile: Table<{ stacks::layout::HOTSPOT_WORDS }>,
    pub positions: Table<{ stacks::layout::position::WORDS }>,
    pub requests: Table<{ lane::AWAITED_WORDS }>,
}

/// The records that each call of a [usual](super::Recorder::is_usual) recorder writes.
pub(super) struct Usual {
    pub lane: View<Lane>,
    pub strand: View<Strand>,
    pub ring: View<[Event; RING]>,
}

impl Usual {
    pub fn of(tables: &Tables) -> io::Result<Self> {
        Ok(Self {
            lane: first_or_private(&tables.lanes)?.part(|[lane]| lane),
            strand: first_or_private(&tables.threads)?.part(|[strand]| strand),
            ring: first_or_private(&tables.events)?,
        })
    }
}

impl Tables {
    pub fn new(mapping: &Arc<Mapping>, header: &Header) -> Self {
        fn table<const N: usize>(mapping: &Arc<Mapping>, header: &Header, section: Section) -> Table<N> {
            Table::new(mapping, section.offset(header), section.capacity(header))
        }
        let tables = Self {
            header: Table::new(mapping, 0, 1).part(|records| &records[0]),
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
            journal: table(mapping, header, Section::Journal),
            threads: table(mapping, header, Section::Threads),
            slices: table(mapping, header, Section::Slices),
            regions: table(mapping, header, Section::Regions),
            files: table(mapping, header, Section::Files),
            frames: table(mapping, header, Section::Frames),
            profile: table(mapping, header, Section::Profile),
            positions: table(mapping, header, Section::Positions),
            requests: table(mapping, header, Section::Requests),
        };
        for section in Section::ALL {
            let used = match section {
                Section::Rows | Section::Histograms | Section::Samples | Section::Nccl => 0,
                Section::Journal | Section::Profile => 0,
                Section::Regions | Section::Files | Section::Frames => section.capacity(header).min(1),
                Section::Threads | Section::Slices | Section::Positions => section.capacity(header),
                // Index 0 means "none".
                Section::Communicators | Section::Sites | Section::Modules | Section::Text => 1,
                Section::Lanes | Section::Peers | Section::Events | Section::Requests => section.capacity(header),
            };
            tables.set_used(section, used);
        }
        tables
    }

    #[inline(always)]
    pub fn header(&self) -> &[AtomicU64; header::WORDS] {
        &self.header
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
