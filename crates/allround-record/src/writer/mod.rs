//! Writes a recording from inside the job.

mod background;
mod bursts;
mod calls;
pub(crate) mod catalog;
pub(crate) mod clock;
mod copier;
mod entered;
mod files;
mod frames;
mod journal;
mod links;
pub(crate) mod mapping;
mod modules;
mod movement;
mod polls;
mod prepared;
mod profile;
mod regions;
mod resources;
mod rows;
pub(crate) mod sampler;
mod sampling_thread;
pub(crate) mod tables;
mod tallies;
mod watcher;
mod wide_tags;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, Once};

use allround_guest::Heap;
pub use background::{Background, Stop};
pub use entered::{Awaited, Entered};
pub use frames::LiveFrame;
pub use movement::{Arrived, Bytes, Movement, Shown};
pub use polls::Poll;
pub use prepared::Prepared;
pub use profile::{Observation, Profiler};
pub use sampling_thread::SamplingThread;
pub use tallies::{Tallies, Tally, Timed};
pub use wide_tags::WideTags;

use self::catalog::Catalog;
use self::clock::Clock;
use self::mapping::{Mapping, Table, store};
use self::rows::{Histograms, Index};
use self::sampler::Sampler;
use self::tables::{Tables, Usual};
use self::watcher::Watcher;
use crate::format::{self, Header, MAX_RANKS, MAX_TEXT, MAX_TRACE, header, lane};
use crate::{Api, CommunicatorRef, Ending, Windows, host};

/// How many calls a trace keeps, unless `ALLROUND_TRACE_CALLS` says otherwise. Each takes 64 bytes.
pub const TRACE_CALLS: u32 = 500_000;

/// What a new recording is of.
#[derive(Clone, Debug, Default)]
pub struct Options<'a> {
    pub api: Api,
    pub job: Option<u64>,
    pub rank: u32,
    pub ranks: u32,
    /// The name and version of the library that is recorded.
    pub library: &'a str,
    /// Whether threads may be in calls at the same time. If they are although this is false, counts are lost.
    pub concurrent: bool,
    /// Keep this many calls from the start, beside the recent ones.
    pub trace: Option<u32>,
}

impl Options<'_> {
    /// The cap that `ALLROUND_TRACE` and `ALLROUND_TRACE_CALLS` ask for.
    pub fn trace_from_environment() -> Option<u32> {
        allround_guest::is_switched_on("ALLROUND_TRACE").then_some(())?;
        let calls = std::env::var("ALLROUND_TRACE_CALLS").ok().and_then(|calls| calls.trim().parse::<u64>().ok());
        Some(calls.map_or(TRACE_CALLS, |calls| calls.min(MAX_TRACE.into()) as u32))
    }
}

// The low bits of `Recorder::state`. The others are those that `FORKS` had when it was made.
const PAUSED: u32 = 1;
const FAILED: u32 = 2;
const CONCURRENT: u32 = 4;
/// It has a trace, no journal, or a clock other than the usual one.
const UNUSUAL: u32 = 8;
const ONE_FORK: u32 = 16;

/// [`ONE_FORK`] for each fork between the first process and this one.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// One process's open recording. No method panics, and in a forked child none does anything.
pub struct Recorder {
    state: AtomicU32,
    pub(crate) clock: Clock,
    index: Index,
    pub(crate) tables: Tables,
    usual: Usual,
    trace: usize,
    threads: AtomicU32,
    clock_overhead: u64,
    /// By row, when a poll was last timed.
    poll_times: Table<1>,
    recent_polls: polls::Recent,
    burst: bursts::Burst,
    recent_gaps: profile::RecentGaps,
    links: links::Links,
    /// From this length on the journal keeps a call wherever it is.
    long_ticks: AtomicU64,
    /// Below this length a call or a gap is of no interest to the journal or to the profile.
    notable_ticks: AtomicU64,
    alarm: sampling_thread::Alarm,
    pub(crate) books: Mutex<Books>,
    pub(crate) mapping: Arc<Mapping>,
    watcher: Arc<Watcher>,
}

/// What only the rare paths use.
#[derive(Default)]
pub(crate) struct Books {
    pub(crate) catalog: Catalog,
    histograms: Histograms,
    pub(crate) sampler: Sampler,
    frames: frames::Frames,
    windows: Windows,
    keeps_until: journal::KeepsUntil,
    regions: Vec<regions::Open>,
}

impl Recorder {
    /// Starts a recording in a new file in `directory`, which is made if it is missing.
    pub fn create(directory: &Path, options: &Options) -> io::Result<Self> {
        if options.rank >= options.ranks || options.ranks > MAX_RANKS {
            let problem = format!("rank {} of {} cannot be recorded", options.rank, options.ranks);
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        }
        if Heap::is_exhausted() {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let index = Index::new()?;
        let poll_times = Table::private(tables::ROWS)?;
        let (recent_gaps, links) = (profile::RecentGaps::new()?, links::Links::new(options.ranks as usize)?);
        // A GPU's stamps are nanoseconds, and go into the same totals.
        let clock = if options.api == Api::Nccl { Clock::in_nanoseconds() } else { Clock::start() };
        let mut fixed = fixed_header(options, clock);
        let job = options.job.map_or_else(|| format!("pid{}", fixed[header::PID]), |job| format!("{job:016x}"));
        let stem = format!("{}-{job}-rank{}", options.api.name(), options.rank);
        let mapping = Arc::new(Mapping::create(directory, &stem, format::file_bytes(&fixed), options.ranks)?);
        fixed[header::LOCKED] = mapping.locked.into();
        fixed[header::SEAL] = format::seal(&fixed[..header::SEAL]);

        let mut books = Books::default();
        books.catalog.program = std::env::current_exe().unwrap_or_default();
        let tables = Tables::new(&mapping, &fixed);
        let (host, program) = (host::name(), books.catalog.program.to_string_lossy().into_owned());
        let (affinity, arguments) = (resources::affinity(), resources::arguments());
        let periods = (tables.journal.len() / 256).clamp(8, 32).ilog2() as u8;
        books.windows = Windows { origin: fixed[header::STARTED_UNIX], periods, ..Windows::default() };
        store(&tables.header()[header::WINDOWS..], crate::journal::layout::pack_windows(&books.windows));
        tables.header()[header::SLICE].store(journal::FIRST_SLICE, Relaxed);
        let texts = [(header::HOST, &*host), (header::PROGRAM, &program), (header::LIBRARY, options.library)];
        for (word, text) in texts.into_iter().chain([(header::AFFINITY, &*affinity), (header::ARGUMENTS, &arguments)]) {
            tables.header()[word].store(books.catalog.text(&tables, format::cut(text, MAX_TEXT)).into(), Relaxed);
        }
        let recorder = Self {
            state: AtomicU32::new(
                count_forks()
                    + CONCURRENT * u32::from(options.concurrent)
                    + UNUSUAL * u32::from(options.trace.is_some() || !options.api.has_journal() || !clock.is_usual()),
            ),
            clock,
            index,
            trace: fixed[header::TRACE_CAP] as usize,
            threads: AtomicU32::new(0),
            clock_overhead: clock.overhead(),
            poll_times,
            recent_polls: polls::Recent::new(),
            alarm: Default::default(),
            burst: bursts::Burst::default(),
            recent_gaps,
            links,
            long_ticks: AtomicU64::new(0),
            notable_ticks: AtomicU64::new(0),
            watcher: Watcher::new(&mapping, tables.rows.clone(), clock),
            usual: Usual::of(&tables).inspect_err(|_| drop(std::fs::remove_file(&mapping.path)))?,
            tables,
            books: Mutex::new(books),
            mapping,
        };
        let header = recorder.tables.header();
        let unchanging = (1..=header::SEAL).chain(header::RECORD_WORDS..header::USED);
        unchanging.for_each(|word| header[word].store(fixed[word], Relaxed));
        store(&header[header::RATE..], [clock.rate(), clock.now()]);
        // Release: a reader that sees the magic number sees a whole header.
        header[header::MAGIC].store(format::MAGIC, Release);
        recorder.flush().inspect_err(|_| drop(std::fs::remove_file(recorder.path())))?;
        recorder.watcher.start();
        Ok(recorder)
    }

    /// Reads the variables that [`Self::create`] needs, which then may run while another thread changes the environment.
    pub fn read_environment() {
        std::sync::LazyLock::force(&mapping::IS_WANTED);
    }

    /// Sets [`Options::concurrent`], while no other thread is in a call.
    pub fn expect_threads(&self) {
        self.state.fetch_or(CONCURRENT, Relaxed);
    }

    /// Brings a file that is not mapped up to date now, where the process may be about to die.
    pub fn flush(&self) -> io::Result<()> {
        if self.is_own_process() { self.mapping.write_out() } else { Ok(()) }
    }

    pub fn path(&self) -> &Path {
        &self.mapping.path
    }

    /// Describes a new communicator or window. `id` is equal on all members and never reused. `members` are the world
    /// ranks of all that take part in its collectives, with [`Members::FOREIGN`](crate::Members::FOREIGN) for others.
    pub fn communicator(&self, id: u64, name: &str, members: &[u32]) -> CommunicatorRef {
        self.with_books(|books| books.catalog.communicator(&self.tables, id, name, members))
            .unwrap_or(CommunicatorRef::NONE)
    }

    pub fn rename(&self, communicator: CommunicatorRef, name: &str) {
        self.with_books(|books| books.catalog.rename(&self.tables, communicator, name));
    }

    pub fn free(&self, communicator: CommunicatorRef) {
        self.with_books(|books| books.catalog.free(&self.tables, communicator));
    }

    /// Notes why the engine serves nothing in this process.
    pub fn set_engine_off(&self, reason: &str) {
        self.with_books(|books| {
            let text = books.catalog.text(&self.tables, format::cut(reason, MAX_TEXT));
            self.tables.header()[header::ENGINE_OFF].store(text.into(), Release);
        });
    }

    /// Keeps the first finding that the ranks' calls differ, with the call that this thread is in.
    pub fn note_mismatch(&self, message: &str) {
        let (header, thread) = (self.tables.header(), self.thread());
        let lanes = self.tables.lanes.iter().map(|lane| lane.each_ref().map(|word| word.load(Relaxed)));
        let own =
            lanes.filter(|it| format::is_sealed(&it[..=lane::SEAL]) && format::split(it[lane::PLACE]).0 == thread);
        let call = own.max_by_key(|it| it[lane::SINCE]);
        self.with_books(|books| {
            if header[header::MISMATCH].load(Relaxed) == 0 {
                let call: Vec<u8> = call.iter().flatten().flat_map(|word| word.to_le_bytes()).collect();
                for (word, text) in
                    [(header::FAILED_CALL, &call[..]), (header::MISMATCH, format::cut(message, MAX_TEXT))]
                {
                    header[word].store(books.catalog.text(&self.tables, text).into(), Release);
                }
            }
        });
        // The error handler is about to end the process.
        let _ = self.flush();
    }

    /// While paused, calls are still shown as in progress, but those that end are not counted.
    pub fn pause(&self, paused: bool) {
        self.with_books(|_| {
            let (header, now) = (self.tables.header(), self.clock.now().max(1));
            match (paused, header[header::PAUSED_SINCE].load(Relaxed)) {
                (true, 0) => {
                    self.state.fetch_or(PAUSED, Relaxed);
                    self.burst.end();
                    header[header::PAUSED_SINCE].store(now, Relaxed);
                }
                (false, since @ 1..) => {
                    self.state.fetch_and(!PAUSED, Relaxed);
                    header[header::PAUSED_SINCE].store(0, Relaxed);
                    header[header::PAUSED].fetch_add(now.saturating_sub(since), Release);
                }
                _ => {}
            }
        });
    }

    /// Notes how the rank ends, and stops its clock and its thread. [`Ending::Unfinished`] starts them again.
    pub fn end(&self, ending: Ending) {
        if self.is_own_process() {
            let header = self.tables.header();
            store(&header[header::RATE..], [self.clock.rate(), self.clock.now()]);
            header[header::ENDING].store(format::pack_ending(ending), Release);
            if ending == Ending::Unfinished { self.watcher.start() } else { self.watcher.stop() }
        }
    }

    /// Runs bookkeeping that must not harm the program: a panic in it turns recording off, and marks the file.
    #[inline]
    pub fn guard<T>(&self, action: impl FnOnce() -> T) -> Option<T> {
        if !self.is_on() {
            return None;
        }
        catch_unwind(AssertUnwindSafe(action)).map_err(|_| self.fail()).ok()
    }

    #[cold]
    fn fail(&self) {
        self.state.fetch_or(FAILED, Relaxed);
        self.tables.header()[header::FAILED].store(1, Relaxed);
    }

    /// For all that allocates. Without the memory for it, recording stops.
    pub(crate) fn with_books<T>(&self, action: impl FnOnce(&mut Books) -> T) -> Option<T> {
        if self.is_on() && Heap::is_exhausted() {
            self.fail();
        }
        self.guard(|| Some(action(&mut *self.books.lock().ok()?)))?
    }

    /// Whether this is no forked child, and none of these bits of the state is set.
    #[inline(always)]
    fn is_free_of(&self, bits: u32) -> bool {
        (self.state.load(Relaxed) ^ FORKS.load(Relaxed)) & (bits | !(ONE_FORK - 1)) == 0
    }

    #[inline(always)]
    fn is_own_process(&self) -> bool {
        self.is_free_of(0)
    }

    /// False after a fault, and in a forked child.
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.is_free_of(FAILED)
    }

    #[inline(always)]
    fn is_counting(&self) -> bool {
        self.is_free_of(PAUSED | FAILED)
    }

    /// Counting, for one thread at a time, by the usual clock, with a journal and without a trace.
    #[inline(always)]
    fn is_usual(&self) -> bool {
        self.is_free_of(u32::MAX)
    }

    #[inline(always)]
    fn is_concurrent(&self) -> bool {
        self.state.load(Relaxed) & CONCURRENT != 0
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if self.is_own_process() {
            self.watcher.stop();
        }
    }
}

fn fixed_header(options: &Options, clock: Clock) -> Header {
    let trace = options.trace.map_or(0, |calls| calls.clamp(1, MAX_TRACE));
    let mut words = [0; header::WORDS];
    words[header::MAGIC] = format::MAGIC;
    words[header::VERSION] = format::VERSION;
    words[header::API] = options.api as u64;
    words[header::HAS_JOB] = options.job.is_some().into();
    words[header::JOB] = options.job.unwrap_or(0);
    words[header::RANK] = options.rank.into();
    words[header::RANKS] = options.ranks.into();
    words[header::PID] = std::process::id().into();
    words[header::STARTED_UNIX] = clock.origin_unix();
    words[header::TRACE_CAP] = trace.into();
    words[header::BOOT] = host::boot();
    format::lay_out(&mut words, |section| match options.api {
        Api::Nccl => crate::nccl::writer::capacity(section, trace),
        _ => tables::capacity(section, options.api, options.ranks, trace),
    });
    words
}

fn count_forks() -> u32 {
    extern "C" fn in_child() {
        FORKS.fetch_add(ONE_FORK, Relaxed);
    }
    static REGISTER: Once = Once::new();
    // SAFETY: the handler only touches an atomic, which is allowed in the child of a threaded process.
    REGISTER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
    FORKS.load(Relaxed)
}
