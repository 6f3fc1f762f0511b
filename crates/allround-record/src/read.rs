//! Turns a file into a [`Recording`]. The file may be changing, and may hold anything.

mod journal;
mod open_calls;
mod stacks;

use std::ffi::OsString;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::format::*;
use crate::model::*;
use crate::{Api, Series, host};

/// A writer on another host may be alive if its last sign of life is more recent than this, in nanoseconds.
const RECENT: u64 = 90_000_000_000;

/// A file that cannot be read as a recording.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct ReadError {
    pub path: PathBuf,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("empty: its rank is still starting, or ended while it was")]
    Empty,
    #[error("not an allround recording")]
    Foreign,
    #[error("written in format {0} by a newer allround; this one reads up to format {VERSION}")]
    Newer(u64),
    #[error("truncated: {found} bytes where {expected} are needed")]
    Truncated { found: u64, expected: u64 },
    #[error("corrupt: {0}")]
    Corrupt(&'static str),
}

/// The recordings in a directory, sorted by name.
pub fn files_in(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = directory.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|path| path.extension().is_some_and(|extension| extension == EXTENSION));
    files.sort();
    Ok(files)
}

impl Recording {
    /// Reads a file as it is now, whether or not its rank still runs.
    pub fn read(path: &Path) -> Result<Self, ReadError> {
        Self::read_with_events(path, usize::MAX)
    }

    /// What a file records, from its header alone.
    pub fn api_of(path: &Path) -> Option<Api> {
        Api::ALL.get(open(path).ok()?.1[header::API] as usize).copied()
    }

    /// As [`read`](Self::read), but leaves out the start of a trace if that would make more than `limit` events.
    /// The few hundred most recent ones are always there, and the others count as dropped.
    pub fn read_with_events(path: &Path, limit: usize) -> Result<Self, ReadError> {
        Self::read_parts(path, limit, true)
    }

    /// What the rank is doing and its totals: as [`read`](Self::read), without a trace or the calls of its journal.
    pub fn read_state(path: &Path) -> Result<Self, ReadError> {
        Self::read_parts(path, 0, false)
    }

    fn read_parts(path: &Path, limit: usize, with_journal: bool) -> Result<Self, ReadError> {
        Reader::open(path)
            .and_then(|reader| reader.recording(limit, with_journal))
            .map_err(|problem| ReadError { path: path.to_owned(), problem })
    }
}

/// Copies with `pread` and never maps, so that a file cut short meanwhile is an error and not a signal.
pub(crate) struct Reader {
    pub(crate) file: File,
    pub(crate) header: Header,
    pub(crate) text: Vec<[u64; 1]>,
}

fn open(path: &Path) -> Result<(File, Header), Problem> {
    // Opening a named pipe would otherwise wait for a writer.
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(Problem::Foreign);
    }
    let header = read_header(&file, metadata.len())?;
    Ok((file, header))
}

impl Reader {
    pub(crate) fn open(path: &Path) -> Result<Self, Problem> {
        let (file, header) = open(path)?;
        let mut reader = Self { file, header, text: Vec::new() };
        reader.text = reader.records(Section::Text)?;
        Ok(reader)
    }

    pub(crate) fn used(&self, section: Section) -> usize {
        self.header[header::USED + section as usize] as usize
    }

    fn records<const N: usize>(&self, section: Section) -> io::Result<Vec<[u64; N]>> {
        let mut records = Vec::with_capacity(self.used(section));
        self.visit(section, 0..self.used(section), |_, record| records.push(*record))?;
        Ok(records)
    }

    fn visit<const N: usize>(
        &self,
        section: Section,
        range: std::ops::Range<usize>,
        mut visit: impl FnMut(usize, &[u64; N]),
    ) -> io::Result<()> {
        let width = section.stored_words(&self.header).max(1);
        let batch = 8192 / width;
        let mut buffer = vec![0; 8 * width * batch.min(range.len())];
        for first in range.clone().step_by(batch) {
            let bytes = &mut buffer[..8 * width * batch.min(range.end - first)];
            self.file.read_exact_at(bytes, 8 * (section.offset(&self.header) + first * width) as u64)?;
            for (index, stored) in (first..).zip(bytes.as_chunks::<8>().0.chunks_exact(width)) {
                let mut record = [0; N];
                record.iter_mut().zip(stored).for_each(|(word, bytes)| *word = u64::from_le_bytes(*bytes));
                visit(index, &record);
            }
        }
        Ok(())
    }

    /// Empty for a text that was added after the header was read.
    fn bytes(&self, reference: u32, limit: usize) -> Result<Vec<u8>, Problem> {
        let Some(([length], rest)) = self.text.get(reference as usize..).and_then(<[_]>::split_first) else {
            return Ok(Vec::new());
        };
        if *length > limit.min(8 * rest.len()) as u64 {
            return Err(Problem::Corrupt("a text is too long"));
        }
        Ok(rest.iter().flat_map(|[word]| word.to_le_bytes()).take(*length as usize).collect())
    }

    fn string(&self, reference: u32, limit: usize) -> Result<String, Problem> {
        Ok(String::from_utf8_lossy(&self.bytes(reference, limit)?).into_owned())
    }

    fn nanoseconds(&self, ticks: u64) -> u64 {
        ((u128::from(ticks) * u128::from(self.header[header::RATE])) >> RATE_PLACES).try_into().unwrap_or(u64::MAX)
    }

    /// The model's index for one of the file's, which counts from 1.
    fn index(&self, section: Section, index: impl Into<u64>) -> Option<usize> {
        Some(index.into() as usize).filter(|index| *index < self.used(section))?.checked_sub(1)
    }

    /// A rank outside the job must not reach those who index by it.
    fn envelope(&self, word: u64) -> (Peer, Tag) {
        let is_nccl = self.header[header::API] == Api::Nccl as u64;
        match unpack_envelope(word) {
            (Peer::Rank(rank), tag) if u64::from(rank) >= self.header[header::RANKS] && !is_nccl => (Peer::Other, tag),
            envelope => envelope,
        }
    }

    fn recording(&self, event_limit: usize, with_journal: bool) -> Result<Recording, Problem> {
        let header = &self.header;
        let note = |word: usize| self.string(header[word] as u32, MAX_TEXT);
        let sites = self.records(Section::Sites)?;
        let rows = self.records(Section::Rows)?;
        let communicators = self.records(Section::Communicators)?;
        let ids: Vec<Option<u64>> = communicators
            .iter()
            .map(|record| (record[communicator::RANKS] != 0).then_some(record[communicator::ID]))
            .collect();
        let mut recording = Recording {
            api: *Api::ALL.get(header[header::API] as usize).ok_or(Problem::Corrupt("an unknown API"))?,
            job: (header[header::HAS_JOB] != 0).then_some(header[header::JOB]),
            rank: header[header::RANK] as u32,
            ranks: header[header::RANKS] as u32,
            host: note(header::HOST)?,
            pid: header[header::PID] as u32,
            program: note(header::PROGRAM)?,
            arguments: note(header::ARGUMENTS)?.split_terminator('\0').map(String::from).collect(),
            library: note(header::LIBRARY)?,
            journal: self.journal(with_journal)?,
            stacks: self.stacks(&sites)?,
            files: self.files()?,
            resources: self.resources()?,
            engine_off: Some(note(header::ENGINE_OFF)?).filter(|reason| !reason.is_empty()),
            started_unix: header[header::STARTED_UNIX],
            ending: unpack_ending(header[header::ENDING]).ok_or(Problem::Corrupt("an unknown ending"))?,
            failed: header[header::FAILED] != 0,
            rows: self.rows(&rows, &ids)?,
            peers: self.peers()?,
            wide_tags: self.wide_tags()?,
            communicators: self.communicators(&communicators)?,
            sites: sites.iter().skip(1).map(|record| self.site(record)).collect::<Result<_, _>>()?,
            modules: self.modules()?,
            samples: self.samples()?,
            in_progress: self.in_progress()?,
            mismatch: self.mismatch()?,
            sign_period: Some(header[header::NEXT_SIGN]).filter(|period| *period != 0),
            events: self.events(&ids, event_limit)?,
            traced: header[header::TRACE_CAP] != 0,
            ..Recording::default()
        };
        self.add_polling(&mut recording, &rows)?;
        recording.dropped_events = header[header::EVENTS].saturating_sub(recording.events.len() as u64);
        if recording.api == Api::Nccl {
            self.add_nccl(&mut recording, &communicators, event_limit)?;
        }
        self.settle_times(&mut recording);
        recording.histograms = self.histograms(recording.elapsed)?;
        Ok(recording)
    }

    fn settle_times(&self, recording: &mut Recording) {
        let header = &self.header;
        let ends = recording.events.iter().map(|event| event.start.saturating_add(event.nanoseconds));
        let signs = ends.chain(recording.in_progress.iter().map(|call| call.since));
        let operations = recording.nccl.iter().flat_map(|detail| detail.open.iter().chain(&detail.log));
        let last_seen = signs
            .chain(operations.map(|operation| operation.start))
            .chain(recording.polling.map(|polling| polling.last))
            .fold(self.nanoseconds(header[header::LAST_SEEN]), u64::max);
        let age = host::unix_nanoseconds().saturating_sub(recording.started_unix);
        let same_host = header[header::BOOT] != 0 && header[header::BOOT] == host::boot();
        let unfinished = recording.ending == Ending::Unfinished;
        recording.liveness = if host::is_locked(&self.file) {
            Liveness::Running
        } else if unfinished && !(same_host && header[header::LOCKED] != 0) && age.saturating_sub(last_seen) < RECENT {
            // No kernel is named in a file that was not written by a running rank.
            if header[header::BOOT] == 0 { Liveness::Gone } else { Liveness::Unknown }
        } else {
            Liveness::Gone
        };
        let runs_here = unfinished && same_host && recording.liveness == Liveness::Running;
        recording.elapsed = if runs_here { last_seen.max(age) } else { last_seen };
        recording.silence = recording.elapsed - last_seen;
        let still_paused = match header[header::PAUSED_SINCE] {
            0 => 0,
            since => recording.elapsed.saturating_sub(self.nanoseconds(since)),
        };
        recording.paused = self.nanoseconds(header[header::PAUSED]).saturating_add(still_paused).min(recording.elapsed);
    }

    fn rows(&self, records: &[[u64; row::WORDS]], ids: &[Option<u64>]) -> Result<Vec<Row>, Problem> {
        let mut rows = Vec::with_capacity(records.len());
        for record in records {
            let (labels, totals) = record.split_at(row::CALLS);
            if totals.iter().all(|total| *total == 0) {
                continue;
            }
            // A row may lie across two pages, of which another host has seen only one.
            if !is_sealed(labels) && labels[0] == 0 && self.header[header::ENDING] == 0 {
                continue;
            }
            let shape = Shape::unpack(labels[0]).filter(|_| is_sealed(labels));
            let shape = shape.ok_or(Problem::Corrupt("the labels of a row are damaged"))?;
            let ((peer, tag), (text, site)) = (self.envelope(labels[1]), split(labels[2]));
            let text = self.string(text, MAX_NAME)?;
            rows.push(Row {
                function: shape.function,
                site: self.index(Section::Sites, site),
                communicator: ids.get(usize::from(shape.communicator)).copied().flatten(),
                ranks: shape.ranks,
                size: shape.size,
                peer,
                tag,
                served: if shape.engine { Served::Engine(text) } else { Served::Host(text) },
                totals: Totals {
                    calls: record[row::CALLS],
                    operations: record[row::OPERATIONS],
                    nanoseconds: self.nanoseconds(record[row::TICKS]),
                    bytes_sent: record[row::SENT],
                    bytes_received: record[row::RECEIVED],
                },
            });
        }
        Ok(rows)
    }

    fn peers(&self) -> io::Result<Vec<PeerTraffic>> {
        let mut peers = Vec::new();
        self.visit(Section::Peers, 0..self.used(Section::Peers), |rank, record: &[u64; peer::WORDS]| {
            if *record != [0; peer::WORDS] {
                peers.push(PeerTraffic {
                    rank: rank as u32,
                    messages_sent: record[peer::SENT],
                    bytes_sent: record[peer::SENT + 1],
                    messages_received: record[peer::RECEIVED],
                    bytes_received: record[peer::RECEIVED + 1],
                    one_sided_calls: record[peer::ONE_SIDED],
                    bytes_put: record[peer::ONE_SIDED + 1],
                    bytes_got: record[peer::ONE_SIDED + 2],
                });
            }
        })?;
        Ok(peers)
    }

    fn wide_tags(&self) -> Result<Vec<u64>, Problem> {
        let bytes = self.bytes(self.header[header::WIDE_TAGS] as u32, MAX_TEXT)?;
        Ok(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }

    fn histograms(&self, elapsed: u64) -> Result<Vec<Histogram>, Problem> {
        let mut histograms = Vec::new();
        for record in self.records::<{ histogram::WORDS }>(Section::Histograms)? {
            let Shape { function, size, .. } =
                Shape::unpack(record[0]).ok_or(Problem::Corrupt("the label of a histogram is damaged"))?;
            let bucket = |index: usize| {
                let [from, to] = [index, index + 1].map(|index| self.nanoseconds(histogram::floor(index)));
                let open_ended = index == histogram::WORDS - 1;
                Bucket { from, to: if open_ended { to.max(elapsed) } else { to }, calls: record[index] }
            };
            let buckets: Vec<_> = (1..histogram::WORDS).filter(|index| record[*index] != 0).map(bucket).collect();
            if !buckets.is_empty() {
                histograms.push(Histogram { function, size, buckets });
            }
        }
        Ok(histograms)
    }

    fn communicators(&self, records: &[[u64; communicator::WORDS]]) -> Result<Vec<Communicator>, Problem> {
        let communicator = |record: &[u64; communicator::WORDS]| {
            let (members, name) = split(record[communicator::TEXTS]);
            let ranks = u32::try_from(record[communicator::RANKS]).ok().filter(|ranks| *ranks <= MAX_RANKS);
            let ranks = ranks.ok_or(Problem::Corrupt("a communicator is too large"))?;
            // They disagree when the record was reused while it was being read.
            let members = Some(unpack_members(&self.bytes(members, 12 * MAX_RUNS)?))
                .filter(|members| members.len() == ranks as usize);
            Ok(Communicator {
                id: record[communicator::ID],
                name: self.string(name, MAX_NAME)?,
                ranks,
                members: members.unwrap_or_default(),
                sequence: record[communicator::SEQUENCE],
                later_series: std::array::from_fn(|later| Series::split(record[communicator::LATER_SERIES + later]).1),
                freed: record[communicator::FREED] != 0,
            })
        };
        records.iter().filter(|record| record[communicator::RANKS] != 0).map(communicator).collect()
    }

    fn site(&self, record: &[u64; site::WORDS]) -> Result<CallSite, Problem> {
        let (origin, place) = (record[site::ORIGIN], record[site::PLACE]);
        if origin & site::IS_SOURCE == 0 {
            return Ok(CallSite::Code { module: self.index(Section::Modules, origin as u32), address: place });
        }
        let (function, file) = split(place);
        let (file, function) = (self.string(file, MAX_TEXT)?, self.string(function, MAX_NAME)?);
        Ok(CallSite::Source { file, line: origin as u32, function })
    }

    fn modules(&self) -> Result<Vec<Module>, Problem> {
        let module = |[record]: [u64; 1]| {
            let (build_id, path) = split(record);
            let path = OsString::from_vec(self.bytes(path, MAX_TEXT)?).into();
            Ok(Module { path, build_id: self.bytes(build_id, MAX_NAME)? })
        };
        self.records(Section::Modules)?.into_iter().skip(1).map(module).collect()
    }

    fn samples(&self) -> io::Result<Vec<Sample>> {
        // NCCL keeps levels also in records that are no site yet.
        let (mut levels, is_nccl) = (Vec::new(), self.header[header::API] == Api::Nccl as u64);
        let sites = if self.used(Section::Samples) == 0 { 0 } else { Section::Sites.capacity(&self.header) };
        self.visit(Section::Sites, 0..sites, |_, site: &[u64; site::WORDS]| levels.push(site[site::SAMPLE_LEVEL]))?;
        let sample = |words: &[u64; SampleRecord::WORDS]| {
            let record = SampleRecord::unpack(words).filter(|_| is_sealed(words))?;
            let level = u8::try_from(*levels.get(usize::from(record.site))?).ok()?;
            let site = match self.envelope(record.envelope) {
                (_, Tag::Value(caller)) if is_nccl => caller as u16,
                _ => record.site * u16::from(!is_nccl),
            };
            (sample_depth(record.communicator, record.sequence) >= level).then(|| Sample {
                communicator: record.communicator,
                sequence: record.sequence,
                ranks: record.ranks,
                function: record.function,
                site: self.index(Section::Sites, site),
                root: self.envelope(record.envelope).0,
                synchronizing: record.synchronizing,
                level,
                start: self.nanoseconds(record.start),
                nanoseconds: self.nanoseconds(record.ticks),
            })
        };
        let mut samples: Vec<_> = self.records(Section::Samples)?.iter().filter_map(sample).collect();
        samples.sort_by_key(|sample| sample.start);
        Ok(samples)
    }

    fn events(&self, ids: &[Option<u64>], limit: usize) -> io::Result<Vec<Event>> {
        /// Enough for the ring, or for the end of a trace that is not yet full.
        const ALWAYS: usize = 512;
        let written = self.used(Section::Events).min(self.header[header::EVENTS] as usize);
        let mut events = Vec::new();
        let first = written.saturating_sub(limit.max(ALWAYS));
        self.visit(Section::Events, first..written, |_, words| {
            if let Some(record) = EventRecord::unpack(words).filter(|_| is_sealed(words)) {
                let (peer, tag) = self.envelope(record.envelope);
                events.push(Event {
                    function: record.function,
                    site: self.index(Section::Sites, record.site),
                    communicator: ids.get(usize::from(record.communicator)).copied().flatten(),
                    sequence: (record.sequence != 0).then_some(record.sequence),
                    thread: record.thread.into(),
                    peer,
                    tag,
                    start: self.nanoseconds(record.start),
                    nanoseconds: self.nanoseconds(record.ticks),
                    bytes_sent: record.sent,
                    bytes_received: record.received,
                });
            }
        })?;
        events.sort_by_key(|event| event.start);
        Ok(events)
    }
}

fn read_header(file: &File, found: u64) -> Result<Header, Problem> {
    let mut bytes = [0; 8 * header::WORDS];
    let present = bytes.len().min(found as usize);
    file.read_exact_at(&mut bytes[..present], 0)?;
    let header: Header = std::array::from_fn(|word| u64::from_le_bytes(bytes.as_chunks().0[word]));
    if header[header::MAGIC] == 0 && header[header::VERSION] <= VERSION {
        return Err(Problem::Empty);
    }
    if !bytes.starts_with(&MAGIC.to_le_bytes()[..present.min(8)]) {
        return Err(Problem::Foreign);
    }
    if header[header::VERSION] > VERSION {
        return Err(Problem::Newer(header[header::VERSION]));
    }
    let is_first = header[header::VERSION] <= 1;
    let needed = 8 * if is_first { version_1::HEADER_WORDS } else { header::WORDS };
    if present < needed {
        return Err(Problem::Truncated { found, expected: needed as u64 });
    }
    let header = if is_first { version_1::upgrade(&header) } else { header };
    let is_sound = is_sealed(&header[..=header::SEAL])
        && (is_first || header[header::DIRECTORY_SEAL] == directory_seal(&header))
        && header[header::RANK] < header[header::RANKS]
        && (Section::Peers.capacity(&header) as u64..=MAX_RANKS.into()).contains(&header[header::RANKS])
        && (1 << (RATE_PLACES - 8)..1 << (RATE_PLACES + 8)).contains(&header[header::RATE])
        && Section::ALL.into_iter().all(|section| section.is_sound(&header));
    if !is_sound {
        return Err(Problem::Corrupt("the header is damaged"));
    }
    let expected = file_bytes(&header) as u64;
    if found < expected { Err(Problem::Truncated { found, expected }) } else { Ok(header) }
}
