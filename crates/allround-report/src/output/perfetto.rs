//! A trace for Perfetto: a process for each rank, with a slice for each kept call and running totals of bytes.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use allround_record::{Event, Peer, Recording, Tag};
use prost::Message;

use self::schema::*;
use crate::symbols::{PlaceId, Places, SiteMap};
use crate::text::file_name;
use crate::ucx::Tags;
use crate::{Job, RankUse, Reader, Report};

/// The part of Perfetto's published schema that we write.
mod schema {
    use prost::Message;

    pub const SLICE_BEGIN: i32 = 1;
    pub const SLICE_END: i32 = 2;
    pub const COUNTER: i32 = 4;
    pub const UNIT_BYTES: i32 = 3;

    /// Traces written one after another are one trace, so each packet is wrapped by itself.
    #[derive(Message)]
    pub struct Trace {
        #[prost(message, optional, tag = "1")]
        pub packet: Option<TracePacket>,
    }

    #[derive(Message)]
    pub struct TracePacket {
        #[prost(uint64, optional, tag = "8")]
        pub timestamp: Option<u64>,
        #[prost(uint32, tag = "10")]
        pub trusted_packet_sequence_id: u32,
        #[prost(message, optional, tag = "11")]
        pub track_event: Option<TrackEvent>,
        #[prost(message, optional, tag = "60")]
        pub track_descriptor: Option<TrackDescriptor>,
    }

    #[derive(Message)]
    pub struct TrackDescriptor {
        #[prost(uint64, tag = "1")]
        pub uuid: u64,
        #[prost(string, tag = "2")]
        pub name: String,
        #[prost(message, optional, tag = "3")]
        pub process: Option<ProcessDescriptor>,
        #[prost(uint64, tag = "5")]
        pub parent_uuid: u64,
        #[prost(message, optional, tag = "8")]
        pub counter: Option<CounterDescriptor>,
    }

    #[derive(Message)]
    pub struct ProcessDescriptor {
        #[prost(int32, tag = "1")]
        pub pid: i32,
        #[prost(string, tag = "6")]
        pub process_name: String,
    }

    #[derive(Message)]
    pub struct CounterDescriptor {
        #[prost(int32, tag = "3")]
        pub unit: i32,
    }

    #[derive(Message)]
    pub struct TrackEvent {
        #[prost(message, repeated, tag = "4")]
        pub debug_annotations: Vec<DebugAnnotation>,
        #[prost(int32, tag = "9")]
        pub r#type: i32,
        #[prost(uint64, tag = "11")]
        pub track_uuid: u64,
        #[prost(string, tag = "23")]
        pub name: String,
        #[prost(int64, optional, tag = "30")]
        pub counter_value: Option<i64>,
    }

    #[derive(Message)]
    pub struct DebugAnnotation {
        #[prost(uint64, optional, tag = "3")]
        pub uint_value: Option<u64>,
        #[prost(string, optional, tag = "6")]
        pub string_value: Option<String>,
        #[prost(string, tag = "10")]
        pub name: String,
    }
}

/// Returns how many calls the trace holds, and how many the ranks had dropped.
pub fn write(reader: &mut Reader, report: &Report, out: impl Write) -> io::Result<(u64, u64)> {
    let mut trace = Writer { out, buffer: Vec::new(), tracks: 0, process: 0, offset: 0, places: HashMap::new() };
    let first_start = report.jobs.iter().map(|job| job.started_unix_seconds).fold(f64::INFINITY, f64::min);
    let (mut kept, mut dropped) = (0, 0_u64);
    for job in &report.jobs {
        for rank in &job.by_rank {
            let Some((recording, sites)) = super::events_of(reader, rank) else { continue };
            let start = i128::from(rank.offset) + ((job.started_unix_seconds - first_start) * 1e9) as i128;
            let host_offset = start - i128::from(recording.started_unix);
            let process = trace.process(job, rank, report.jobs.len() > 1)?;
            let beneath = job.lower_layer.as_ref().and_then(|layer| layer.rank(rank.rank));
            let beneath = beneath.and_then(|rank| Some((rank, super::events_of(reader, rank)?)));
            for (rank, (recording, sites)) in [(rank, (recording, sites))].into_iter().chain(beneath) {
                trace.offset = host_offset + i128::from(recording.started_unix);
                let api = recording.api.title();
                let calls = if recording.api == job.api { "calls".into() } else { format!("{api} calls") };
                trace.slices(process, &calls, &recording, &sites, &reader.places)?;
                trace.counter(process, format!("{api} Comm Send"), &recording, rank.bytes_sent, |it| it.bytes_sent)?;
                trace.counter(process, format!("{api} Comm Recv"), &recording, rank.bytes_received, |it| {
                    it.bytes_received
                })?;
                kept += recording.events.len() as u64;
                dropped = dropped.saturating_add(recording.dropped_events);
            }
        }
    }
    Ok((kept, dropped))
}

struct Writer<W> {
    out: W,
    buffer: Vec<u8>,
    tracks: u64,
    /// Numbers the ranks, as real process ids repeat across hosts.
    process: u32,
    /// Where the current recording's clock starts. A lower layer's starts before its job's.
    offset: i128,
    places: HashMap<PlaceId, String>,
}

impl<W: Write> Writer<W> {
    fn packet(&mut self, packet: TracePacket) -> io::Result<()> {
        self.buffer.clear();
        Trace { packet: Some(TracePacket { trusted_packet_sequence_id: self.process, ..packet }) }
            .encode(&mut self.buffer)?;
        self.out.write_all(&self.buffer)
    }

    fn track(&mut self, track: TrackDescriptor) -> io::Result<u64> {
        self.tracks += 1;
        let track_descriptor = Some(TrackDescriptor { uuid: self.tracks, ..track });
        self.packet(TracePacket { track_descriptor, ..TracePacket::default() }).map(|()| self.tracks)
    }

    fn event(&mut self, at: u64, event: TrackEvent) -> io::Result<()> {
        self.packet(TracePacket {
            timestamp: Some((self.offset + i128::from(at)).clamp(0, u64::MAX.into()) as u64),
            track_event: Some(event),
            ..TracePacket::default()
        })
    }

    fn process(&mut self, job: &Job, rank: &RankUse, several_jobs: bool) -> io::Result<u64> {
        self.process += 1;
        let prefix = if several_jobs { format!("job {}, ", job.number) } else { String::new() };
        let process_name = format!("{prefix}rank {} ({} on {})", rank.rank, file_name(&job.program), rank.host);
        let process = Some(ProcessDescriptor { pid: self.process as i32, process_name });
        self.track(TrackDescriptor { process, ..TrackDescriptor::default() })
    }

    fn slices(
        &mut self,
        process: u64,
        calls: &str,
        recording: &Recording,
        sites: &SiteMap,
        places: &Places,
    ) -> io::Result<()> {
        let names: HashMap<u64, &str> =
            recording.communicators.iter().map(|known| (known.id, known.name.as_str())).collect();
        let unfinished = super::unfinished_events(recording);
        let mut by_thread: BTreeMap<u32, Vec<(&Event, bool)>> = BTreeMap::new();
        for (event, finished) in
            recording.events.iter().map(|event| (event, true)).chain(unfinished.iter().map(|event| (event, false)))
        {
            by_thread.entry(event.thread).or_default().push((event, finished));
        }
        for (thread, mut events) in by_thread {
            let name = if thread == 0 { calls.into() } else { format!("{calls} of thread {thread}") };
            let track_uuid =
                self.track(TrackDescriptor { name, parent_uuid: process, ..TrackDescriptor::default() })?;
            let end = || TrackEvent { r#type: SLICE_END, track_uuid, ..TrackEvent::default() };
            // A call made from a callback lies inside another.
            events.sort_by_key(|(event, _)| (event.start, std::cmp::Reverse(event.nanoseconds)));
            let mut open: Vec<u64> = Vec::new();
            for (event, finished) in events {
                while let Some(at) = open.pop_if(|at| *at <= event.start) {
                    self.event(at, end())?;
                }
                let place = sites.get(event.site);
                let site = self.places.entry(place).or_insert_with(|| places.get(place).brief());
                let communicator =
                    event.communicator.and_then(|id| names.get(&id).copied()).filter(|name| !name.is_empty());
                let debug_annotations = annotations(event, site, communicator, finished, Tags(&recording.wide_tags));
                let name = event.function.name().into();
                self.event(
                    event.start,
                    TrackEvent { r#type: SLICE_BEGIN, track_uuid, name, debug_annotations, counter_value: None },
                )?;
                open.push(event.start.saturating_add(event.nanoseconds).min(open.last().copied().unwrap_or(u64::MAX)));
            }
            open.into_iter().rev().try_for_each(|at| self.event(at, end()))?;
        }
        Ok(())
    }

    /// Ends at the exact total. A trace counts up from its first call, and the ring of recent calls up to its last.
    fn counter(
        &mut self,
        process: u64,
        name: String,
        recording: &Recording,
        total: u64,
        bytes: fn(&Event) -> u64,
    ) -> io::Result<()> {
        let counter = Some(CounterDescriptor { unit: UNIT_BYTES });
        let track_uuid =
            self.track(TrackDescriptor { name, parent_uuid: process, counter, ..TrackDescriptor::default() })?;
        let steps = recording.events.iter().map(|event| (event.start.saturating_add(event.nanoseconds), bytes(event)));
        let mut steps: Vec<_> = steps.filter(|&(_, bytes)| bytes > 0).collect();
        steps.sort_unstable();
        let kept = steps.iter().fold(0_u64, |sum, &(_, bytes)| sum.saturating_add(bytes));
        let mut sum = if recording.traced { 0 } else { total.saturating_sub(kept) };
        let first = (recording.events.first().map_or(0, |event| event.start), 0);
        for (at, bytes) in [first]
            .into_iter()
            .chain(steps)
            .chain([(recording.elapsed, total.saturating_sub(kept.saturating_add(sum)))])
        {
            sum = sum.saturating_add(bytes);
            let counter_value = Some(sum.try_into().unwrap_or(i64::MAX));
            self.event(at, TrackEvent { r#type: COUNTER, track_uuid, counter_value, ..TrackEvent::default() })?;
        }
        Ok(())
    }
}

fn annotations(
    event: &Event,
    site: &str,
    communicator: Option<&str>,
    finished: bool,
    tags: Tags,
) -> Vec<DebugAnnotation> {
    let texts =
        [("site", Some(site)), ("communicator", communicator), ("state", (!finished).then_some("never returned"))];
    let numbers = [
        ("sequence", event.sequence),
        (
            if event.function.is_ordered() { "root" } else { "peer" },
            if let Peer::Rank(rank) = event.peer { Some(rank.into()) } else { None },
        ),
        ("tag", if let Tag::Value(tag) = event.tag { Some(tags.value(tag)) } else { None }),
        ("bytes_sent", Some(event.bytes_sent).filter(|&bytes| bytes > 0)),
        ("bytes_received", Some(event.bytes_received).filter(|&bytes| bytes > 0)),
    ];
    let texts = texts.into_iter().filter_map(|(name, text)| Some((name, None, Some(text?.into()))));
    let numbers = numbers.into_iter().filter_map(|(name, number)| Some((name, Some(number?), None)));
    texts
        .chain(numbers)
        .map(|(name, uint_value, string_value)| DebugAnnotation { name: name.into(), uint_value, string_value })
        .collect()
}
