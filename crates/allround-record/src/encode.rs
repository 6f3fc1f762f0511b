//! Writes a [`Recording`] that was built in memory, as generated jobs and tests need.

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::format::*;
use crate::journal::layout::{self, CallRecord, pack_link, pack_windows};
use crate::model::*;
use crate::{Function, Journal, Resources};

impl Recording {
    /// Writes a new file with no spare room. Reading it gives this value back, except that the rank is
    /// [`Liveness::Gone`], buckets move to the format's bounds, a site's samples share their lowest level, and a row or
    /// event names only a communicator that is listed. Stacks, files, a mismatch and what only NCCL has are left out.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        let bytes = Encoder::new(self).encode()?;
        std::fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?.write_all(&bytes)
    }
}

struct Encoder<'a> {
    recording: &'a Recording,
    header: Header,
    sections: [Vec<u64>; Section::ALL.len()],
    texts: HashMap<Vec<u8>, u32>,
    labels: HashMap<u64, u16>,
}

/// The file's index for one of the model's.
fn index(index: Option<usize>) -> u16 {
    index.map_or(0, |index| (index + 1) as u16)
}

impl<'a> Encoder<'a> {
    fn new(recording: &'a Recording) -> Self {
        let mut sections: [Vec<u64>; _] = Default::default();
        for section in [Section::Communicators, Section::Sites, Section::Modules, Section::Text] {
            sections[section as usize].resize(section.record_words(), 0);
        }
        let labels = recording.communicators.iter().map(|communicator| communicator.id).zip(1..=u16::MAX).collect();
        Self { recording, header: [0; _], sections, texts: HashMap::from([(Vec::new(), 0)]), labels }
    }

    fn encode(mut self) -> io::Result<Vec<u8>> {
        let too_large = |what: &str| io::Error::new(io::ErrorKind::InvalidInput, format!("too many {what} for a file"));
        if self.recording.ranks > MAX_RANKS || self.recording.peers.iter().any(|peer| peer.rank >= self.recording.ranks)
        {
            return Err(too_large("ranks"));
        }
        self.identity();
        self.totals();
        self.descriptions();
        self.calls();
        self.recording.journal.iter().for_each(|journal| self.journal(journal));
        let capacities = Section::ALL.map(|section| self.sections[section as usize].len() / section.record_words());
        lay_out(&mut self.header, |section| capacities[section as usize]);
        for section in Section::ALL {
            let words = &mut self.sections[section as usize];
            let records = capacities[section as usize] as u64;
            if records > section.limit() {
                return Err(too_large(&format!("{section:?}").to_lowercase()));
            }
            words.resize(words.len().next_multiple_of(8), 0);
            self.header[header::USED + section as usize] = records;
        }
        self.header[header::SEAL] = seal(&self.header[..header::SEAL]);
        Ok(self.header.iter().chain(self.sections.iter().flatten()).flat_map(|word| word.to_le_bytes()).collect())
    }

    fn push(&mut self, section: Section, words: impl IntoIterator<Item = u64>) {
        self.sections[section as usize].extend(words);
    }

    fn text(&mut self, bytes: &[u8]) -> u32 {
        let section = &mut self.sections[Section::Text as usize];
        *self.texts.entry(bytes.to_vec()).or_insert_with(|| {
            let start = section.len();
            section.extend(text_words(bytes));
            start as u32
        })
    }

    fn label(&self, communicator: Option<u64>) -> u16 {
        communicator.and_then(|id| self.labels.get(&id).copied()).unwrap_or(0)
    }

    fn identity(&mut self) {
        let recording = self.recording;
        let mut note = |text: &str| u64::from(self.text(cut(text, MAX_TEXT)));
        let words = [
            (header::MAGIC, MAGIC),
            (header::VERSION, VERSION),
            (header::API, recording.api as u64),
            (header::HAS_JOB, recording.job.is_some().into()),
            (header::JOB, recording.job.unwrap_or(0)),
            (header::RANK, recording.rank.into()),
            (header::RANKS, recording.ranks.into()),
            (header::PID, recording.pid.into()),
            (header::STARTED_UNIX, recording.started_unix),
            (header::TRACE_CAP, if recording.traced { recording.events.len().max(1) as u64 } else { 0 }),
            (header::RATE, 1 << RATE_PLACES),
            (header::LAST_SEEN, recording.elapsed),
            (header::NEXT_SIGN, recording.sign_period.unwrap_or(0)),
            (header::ENDING, pack_ending(recording.ending)),
            (header::FAILED, recording.failed.into()),
            (header::PAUSED, recording.paused),
            (header::HOST, note(&recording.host)),
            (header::PROGRAM, note(&recording.program)),
            (header::LIBRARY, note(&recording.library)),
            (header::ARGUMENTS, note(&recording.arguments.iter().flat_map(|word| [word, "\0"]).collect::<String>())),
            (header::AFFINITY, note(&recording.resources.affinity)),
            (header::ENGINE_OFF, note(recording.engine_off.as_deref().unwrap_or(""))),
            (header::EVENTS, recording.dropped_events.saturating_add(recording.events.len() as u64)),
        ];
        words.into_iter().for_each(|(position, word)| self.header[position] = word);
        let Resources { cpu, main_cpu, core_wait, most_threads, peak_bytes, .. } = recording.resources;
        self.header[header::RESOURCES..][..5].copy_from_slice(&[
            cpu,
            main_cpu,
            core_wait,
            most_threads.into(),
            peak_bytes,
        ]);
    }

    fn journal(&mut self, journal: &Journal) {
        self.header[header::WINDOWS..][..layout::WINDOW_WORDS].copy_from_slice(&pack_windows(&journal.windows));
        self.header[header::STARTUP..][..3].copy_from_slice(&[journal.startup, journal.begun, journal.slice]);
        self.push(Section::Slices, journal.slices.iter().copied());
        for thread in &journal.threads {
            let words = [thread.in_calls, thread.receiving, thread.first, thread.last, thread.in_calls];
            self.push(Section::Threads, words.into_iter().chain(std::iter::repeat(0)).take(layout::thread::WORDS));
        }
        self.push(Section::Regions, [0; layout::region::WORDS]);
        for region in &journal.regions {
            let name = self.text(cut(&region.name, MAX_NAME)).into();
            self.push(Section::Regions, [name, region.visits, region.nanoseconds, region.in_calls]);
        }
        let label = |(function, site): (Function, Option<u16>)| layout::label(function, index(site.map(usize::from)));
        for call in &journal.calls {
            let (start, end, gap, thread, length) = (call.start, call.end, call.gap, call.thread, call.length);
            let (label, previous) = (label((call.function, call.site)), call.after.map_or(0, label));
            let region = call.region.map_or(0, |region| region + 1);
            self.push(Section::Journal, CallRecord { start, end, gap, label, previous, thread, region, length }.pack());
            let links = &journal.links[call.links.start as usize..call.links.end as usize];
            self.push(Section::Journal, links.iter().copied().flat_map(pack_link));
        }
    }

    fn row(&mut self, row: &Row) {
        let (Served::Engine(text) | Served::Host(text)) = &row.served;
        let (engine, communicator) = (matches!(row.served, Served::Engine(_)), self.label(row.communicator));
        let shape = Shape { function: row.function, size: row.size, engine, communicator, ranks: row.ranks };
        let labels =
            pack_labels(shape, pack_envelope(row.peer, row.tag), self.text(cut(text, MAX_NAME)), index(row.site));
        let Totals { calls, operations, nanoseconds, bytes_sent, bytes_received } = row.totals;
        self.push(
            Section::Rows,
            labels.into_iter().chain([calls, operations, nanoseconds, bytes_sent, bytes_received]),
        );
    }

    fn totals(&mut self) {
        let recording = self.recording;
        recording.rows.iter().for_each(|row| self.row(row));
        let tags: Vec<u8> = recording.wide_tags.iter().flat_map(|tag| tag.to_le_bytes()).take(MAX_TEXT).collect();
        self.header[header::WIDE_TAGS] = self.text(&tags).into();
        for traffic in &recording.peers {
            let (section, start) = (&mut self.sections[Section::Peers as usize], traffic.rank as usize * peer::WORDS);
            section.resize(section.len().max(start + peer::WORDS), 0);
            section[start..][..peer::WORDS].copy_from_slice(&[
                traffic.messages_sent,
                traffic.bytes_sent,
                traffic.messages_received,
                traffic.bytes_received,
                traffic.one_sided_calls,
                traffic.bytes_put,
                traffic.bytes_got,
            ]);
        }
        for Histogram { function, size, buckets } in &recording.histograms {
            let mut record = [0; histogram::WORDS];
            record[0] = Shape::bare(*function, *size).pack();
            for bucket in buckets {
                let count = &mut record[histogram::bucket(bucket.from.midpoint(bucket.to))];
                *count = count.saturating_add(bucket.calls);
            }
            self.push(Section::Histograms, record);
        }
    }

    fn descriptions(&mut self) {
        let recording = self.recording;
        for Communicator { id, name, ranks, members, sequence, later_series, freed } in &recording.communicators {
            let texts = halves(self.text(&pack_members(members)), self.text(cut(name, MAX_NAME)));
            self.push(Section::Communicators, [*id, (*ranks).into(), texts, *sequence, (*freed).into()]);
            self.push(Section::Communicators, later_series.iter().copied().chain([0]));
        }
        for Module { path, build_id } in &recording.modules {
            let record = halves(self.text(build_id), self.text(path.as_os_str().as_bytes()));
            self.push(Section::Modules, [record]);
        }
        let mut levels: HashMap<Option<usize>, u8> = HashMap::new();
        for sample in &recording.samples {
            levels.entry(sample.site).and_modify(|level| *level = sample.level.min(*level)).or_insert(sample.level);
        }
        let level = |site| levels.get(&site).copied().unwrap_or(0).into();
        self.sections[Section::Sites as usize][site::SAMPLE_LEVEL] = level(None);
        for (position, site) in recording.sites.iter().enumerate() {
            let (origin, place) = match site {
                CallSite::Code { module, address } => (index(*module).into(), *address),
                CallSite::Label(_) => (0, 0),
                CallSite::Source { file, line, function } => (
                    site::IS_SOURCE | u64::from(*line),
                    halves(self.text(cut(function, MAX_NAME)), self.text(cut(file, MAX_TEXT))),
                ),
            };
            self.push(Section::Sites, [origin, place, level(Some(position))]);
        }
    }

    fn calls(&mut self) {
        let recording = self.recording;
        for sample in &recording.samples {
            let Sample { communicator, sequence, function, synchronizing, ranks, start, nanoseconds: ticks, .. } =
                *sample;
            let (site, envelope) = (index(sample.site), pack_envelope(sample.root, Tag::None));
            let record =
                SampleRecord { communicator, sequence, function, synchronizing, site, ranks, envelope, start, ticks };
            self.push(Section::Samples, record.pack());
        }
        for call in &recording.in_progress {
            let head = with_seal(lane_head(call.since, call.thread, index(call.site), pack_arguments(&call.call)));
            let count = call.awaited.len() as u64 + u64::from(call.more_awaited);
            let mut awaited = call.awaited.iter().map(|request| pack_awaited(call.since, pack_arguments(request)));
            let words = head.into_iter().chain([count]).chain(awaited.by_ref().take(lane::MAX_AWAITED).flatten());
            self.push(Section::Lanes, words.chain(std::iter::repeat(0)).take(lane::WORDS));
            self.push(Section::Requests, awaited.flatten());
        }
        if let Some(Polling { function, site, since, last }) = recording.polling {
            self.row(&Row { site, ..Row::new(function) });
            self.header[header::POLL_ROW] = recording.rows.len() as u64 + 1;
            self.header[header::POLL_SINCE] = since;
            self.header[header::POLL_LAST] = last;
            self.header[header::POLL_EVENTS] = self.header[header::EVENTS];
            let stamp = !self.header[header::EVENTS];
            self.push(
                Section::Requests,
                recording.polled.iter().flat_map(|request| pack_awaited(stamp, pack_arguments(request))),
            );
        }
        for event in &recording.events {
            let record = EventRecord {
                function: event.function,
                site: index(event.site),
                communicator: self.label(event.communicator),
                thread: event.thread as u16,
                sequence: event.sequence.unwrap_or(0),
                envelope: pack_envelope(event.peer, event.tag),
                start: event.start,
                ticks: event.nanoseconds,
                sent: event.bytes_sent,
                received: event.bytes_received,
            };
            self.push(Section::Events, record.pack());
        }
    }
}
