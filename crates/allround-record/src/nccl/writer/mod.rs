//! Writes a recording of NCCL. Only making and freeing a communicator can wait for another thread.
//!
//! Calls and bytes are counted as the program asks for them, so they are exact whatever NCCL reports afterwards. An
//! operation is then followed in a slot, if one is free, and adds its time to the totals when it closes.

mod close;
mod messages;
mod slots;
mod stamps;
mod tallies;
mod time;

use std::io;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub use self::messages::Message;
pub use self::slots::{Launch, Ticket};
pub use self::stamps::Doubt;
use self::stamps::Stamps;
use self::time::Time;
use crate::format::{Header, MAX_NAME, MAX_RANKS, Section, communicator, halves, header, split};
use crate::nccl::layout::{self, channel, head, lag, member, name, operation, tally};
use crate::nccl::read::Decoder;
use crate::nccl::{Datatype, InspectorFilter, InspectorLog, Membership, Operation};
use crate::writer::clock::Clock;
use crate::writer::mapping::{Table, store};
use crate::{Api, Communicator, Ending, Function, LiveFrame, Options};

/// A function, algorithm or protocol as NCCL spells it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Name(u8);

/// A communicator that the recorder knows, with this process's place in it.
#[derive(Clone, Copy, Debug)]
pub struct CommunicatorRef {
    shared: crate::CommunicatorRef,
    rank: u32,
}

impl CommunicatorRef {
    pub const fn id(self) -> u64 {
        self.shared.id
    }

    pub const fn rank(self) -> u32 {
        self.rank
    }

    pub const fn ranks(self) -> u32 {
        self.shared.ranks
    }

    /// For keeping it in atomics.
    pub const fn to_words(self) -> [u64; 3] {
        let crate::CommunicatorRef { id, ranks, entry, label } = self.shared;
        [id, halves(ranks, self.rank), halves(entry as u32, label as u32)]
    }

    #[inline]
    pub const fn from_words([id, place, entries]: [u64; 3]) -> Self {
        let ((ranks, rank), (entry, label)) = (split(place), split(entries));
        Self { shared: crate::CommunicatorRef { id, ranks, entry: entry as u16, label: label as u16 }, rank }
    }
}

/// What the program asked for.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub function: Function,
    /// Needed only for [`Function::NcclOther`].
    pub name: Name,
    pub datatype: Datatype,
    /// The count times the datatype's size.
    pub bytes: u64,
    /// The root, for a collective.
    pub peer: Option<u32>,
    pub timing: Timing,
    /// From [`Recorder::site`], or 0.
    pub site: u16,
    /// When the program asked, if that was before now.
    pub called: Option<u64>,
}

/// Whether kernel events will follow, and what they stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    Untimed,
    /// It might have been sampled, so others stand for it.
    Skipped,
    Sampled,
    Certain,
}

impl Timing {
    pub fn has_kernel_events(self) -> bool {
        matches!(self, Self::Sampled | Self::Certain)
    }
}

pub struct News {
    pub members: Vec<Membership>,
    pub operations: Vec<Operation>,
    /// The communicators at an earlier moment, if all that they count as closed has been handed out or overwritten.
    pub settled: Option<Vec<Membership>>,
}

/// The open recording of one rank, of which a process that drives several GPUs has several.
pub struct Recorder {
    file: crate::writer::Recorder,
    time: Time,
    stamps: Stamps,
    section: Table<1>,
    head: Table<{ head::WORDS }>,
    names: Table<{ name::WORDS }>,
    members: Table<{ member::WORDS }>,
    tallies: Table<{ tally::WORDS }>,
    lags: Table<{ lag::WORDS }>,
    slots: Table<{ operation::WORDS }>,
    log: Table<{ operation::WORDS }>,
    channels: Table<{ channel::WORDS }>,
}

fn log_capacity(trace: u32) -> usize {
    (trace as usize).clamp(layout::LEAST_LOG, layout::MOST_LOG)
}

/// The tables that need a lock to grow, or a call that returns when it is over, stay empty.
pub(crate) fn capacity(section: Section, trace: u32) -> usize {
    match section {
        Section::Lanes | Section::Rows | Section::Peers | Section::Events => 0,
        // The sample is thinned by communicator, whose level is in the record of the site with its number.
        Section::Sites | Section::Communicators => layout::MEMBERS,
        Section::Nccl => layout::section_words(log_capacity(trace)),
        Section::Frames => 4096,
        Section::Samples => crate::writer::tables::SAMPLES,
        _ => crate::writer::tables::capacity(section, Api::Nccl, 0, 0),
    }
}

impl Recorder {
    /// Starts a recording in a new file in `directory`. Its log holds the last `trace` operations, or a few thousand.
    pub fn create(directory: &Path, library: &str, device: Option<u32>, trace: Option<u32>) -> io::Result<Self> {
        let launch = crate::Launch::of_gpu_job();
        let place = launch.rank.zip(launch.ranks).filter(|(rank, ranks)| rank < ranks && *ranks <= MAX_RANKS);
        let (job, (rank, ranks)) = (place.and(launch.job), place.unwrap_or((0, 1)));
        let options = Options { api: Api::Nccl, job, rank, ranks, library, concurrent: true, trace };
        let counter = Clock::start();
        let file = crate::writer::Recorder::create(directory, &options)?;
        let fixed: Header = file.tables.header().each_ref().map(|word| word.load(Relaxed));
        let (start, log, mapping) = (Section::Nccl.offset(&fixed), log_capacity(trace.unwrap_or(0)), &file.mapping);
        let recorder = Self {
            section: Table::new(mapping, start, layout::section_words(log)),
            head: Table::new(mapping, start, 1),
            names: Table::new(mapping, start + layout::AT_NAMES, layout::NAMES),
            members: Table::new(mapping, start + layout::AT_MEMBERS, layout::MEMBERS),
            tallies: Table::new(mapping, start + layout::AT_TALLIES, layout::TALLIES),
            lags: Table::new(mapping, start + layout::AT_LAGS, layout::LAGS),
            slots: Table::new(mapping, start + layout::AT_SLOTS, layout::SLOTS),
            log: Table::new(mapping, start + layout::AT_LOG, log),
            channels: Table::new(mapping, start + layout::at_channels(log), log * layout::CHANNELS_PER_LOGGED),
            stamps: Stamps::new()?,
            time: Time::new(counter, file.clock),
            file,
        };
        recorder.reserve_last_resorts();
        recorder.head()[head::DEVICE].store(device.map_or(0, |device| u64::from(device) + 1), Relaxed);
        // Release: a reader that sees the capacity sees a whole head.
        recorder.head()[head::LOG_CAPACITY].store(log as u64, Release);
        for section in [Section::Histograms, Section::Nccl] {
            recorder.file.tables.set_used(section, section.capacity(&fixed));
        }
        recorder.file.flush()?;
        Ok(recorder)
    }

    /// Runs bookkeeping that must not harm the program: a panic in it turns recording off, and marks the file. In a
    /// forked child it does nothing. Every other method is to be called within this one.
    #[inline(always)]
    pub fn guard<T>(&self, action: impl FnOnce() -> T) -> Option<T> {
        self.file.guard(action)
    }

    #[inline(always)]
    fn head(&self) -> &[AtomicU64; head::WORDS] {
        &self.head[0]
    }

    /// Nanoseconds since the recording began.
    #[inline(always)]
    pub fn now(&self) -> u64 {
        self.time.now()
    }

    pub fn communicator(&self, id: u64, name: &str, rank: u32, ranks: u32, nodes: u32) -> CommunicatorRef {
        // The program goes on, so whatever hung on a communicator that it has freed is of no more interest.
        self.close_abandoned();
        let (tables, ranks) = (&self.file.tables, ranks.clamp(1, MAX_RANKS));
        let shared =
            self.file.with_books(|books| books.catalog.communicator(tables, id, name, &Vec::from_iter(0..ranks)));
        let shared = shared.unwrap_or(crate::CommunicatorRef { id, ranks, ..crate::CommunicatorRef::NONE });
        let record = &self.members[usize::from(shared.entry)];
        store(record, [0; member::WORDS]);
        self.stamps.reset(shared.entry);
        record[member::PLACE].store(halves(nodes.max(1), rank), Release);
        self.file.end(Ending::Unfinished);
        CommunicatorRef { shared, rank }
    }

    /// What was running on it stays open, as the evidence of a hang that ended in `ncclCommAbort`.
    pub fn free(&self, communicator: CommunicatorRef) {
        self.close_idle_on(Some(communicator.id()));
        self.file.free(communicator.shared);
    }

    /// Closes what can be, and notes a proper end unless something is still running.
    pub fn end(&self) {
        if self.close_idle_on(None) {
            self.file.end(Ending::Finalized);
        }
    }

    pub fn set_rules(&self, hash: u64) {
        self.head()[head::RULES].store(hash, Relaxed);
    }

    /// Says for how many operations a [sampled](Timing::Sampled) one stands.
    pub fn set_sampling(&self, every: u64) {
        self.head()[head::SAMPLE_EVERY].store(every, Relaxed);
    }

    /// As [`stack_site`](crate::writer::Recorder::stack_site), which takes a lock.
    pub fn site(&self, stack: &[LiveFrame], calls: u32) -> Result<u16, u16> {
        self.file.stack_site(stack, calls).map(|site| site.0 as u16).map_err(|site| site.0 as u16)
    }

    pub fn count_blind_capture(&self) {
        self.head()[head::BLIND_CAPTURES].fetch_add(1, Relaxed);
    }

    /// The number of the communicator's next collective, or 0 if the file had no room for the communicator.
    #[inline]
    pub fn next_number(&self, communicator: CommunicatorRef) -> u64 {
        match usize::from(communicator.shared.entry) {
            0 => 0,
            entry => self.file.tables.communicators[entry][communicator::SEQUENCE].fetch_add(1, Relaxed) + 1,
        }
    }

    /// Keeps the first 24 bytes of the first 64 names.
    #[inline]
    pub fn name(&self, text: &[u8]) -> Name {
        let mut words = [0; name::WORDS - 1];
        for (word, chunk) in words.iter_mut().zip(text.chunks(8)) {
            *word = chunk.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
        }
        let hash = crate::mix(words[0] ^ words[1].rotate_left(21) ^ words[2].rotate_left(42)) | 1;
        let found = (0..layout::NAMES).map(|step| ((hash >> 8) as usize + step) % layout::NAMES).find(|index| {
            let record = &self.names[*index];
            tallies::claim(&record[0], hash, true).is_some_and(|is_new| {
                if is_new {
                    store(&record[1..], words);
                }
                true
            })
        });
        Name(found.map_or(0, |index| index as u8 + 1))
    }

    pub fn inspector_log(&self, filter: InspectorFilter, verbose: bool) -> InspectorLog {
        let started = self.file.tables.header()[header::STARTED_UNIX].load(Relaxed);
        InspectorLog::new(&crate::host::name(), std::process::id(), started, filter, verbose)
    }

    /// What the log still holds from a position on, which is moved past that.
    ///
    /// This reads the mapping: if the process opened its own file, closing that would release its lock.
    pub fn follow(&self, position: &mut u64, channels: bool) -> io::Result<News> {
        let words = |offset: usize, buffer: &mut [u64]| {
            // Pairs with the release in `count_closed`.
            buffer.iter_mut().zip(&self.section[offset..]).for_each(|(word, [cell])| *word = cell.load(Acquire));
            Ok(())
        };
        let mut decoder = Decoder::new(&words, self.section.len())?.ok_or(io::ErrorKind::InvalidData)?;
        let logged = || self.file.tables.header()[header::EVENTS].load(Acquire);
        let before = decoder.memberships(&self.communicators())?;
        let end = logged();
        // Only now are the names and communicators of all those operations sure to be there.
        decoder.read_names()?;
        let (members, mut operations) = (decoder.memberships(&self.communicators())?, Vec::new());
        for (at, operation) in decoder.log(*position..end, channels)? {
            // One that is being written is there next time.
            if operation.is_none() && at + self.log.len() as u64 >= logged() {
                break;
            }
            operations.extend(operation);
            *position = at + 1;
        }
        Ok(News { members, operations, settled: (*position == end).then_some(before) })
    }

    fn communicators(&self) -> Vec<(usize, Communicator)> {
        let tables = &self.file.tables;
        let describe = |entry: usize| {
            let [id, ranks, texts, sequence, freed, ..] =
                tables.communicators[entry].each_ref().map(|it| it.load(Acquire));
            let text = &tables.text[split(texts).1 as usize..];
            let bytes = text[1..].iter().flat_map(|[word]| word.load(Relaxed).to_le_bytes());
            let bytes: Vec<_> = bytes.take(MAX_NAME.min(text[0][0].load(Relaxed) as usize)).collect();
            let (name, ranks, freed) = (String::from_utf8_lossy(&bytes).into_owned(), ranks as u32, freed != 0);
            (entry, Communicator { id, name, ranks, sequence, freed, ..Communicator::default() })
        };
        (1..tables.used(Section::Communicators)).map(describe).collect()
    }
}
