//! Reads the journal, and what a rank has noted of its files and of the machine.

use std::io;

use super::{Problem, Reader};
use crate::format::{MAX_NAME, MAX_TEXT, Section, header};
use crate::journal::layout::{self, CallRecord, region, thread, unlabel, unpack_link, unpack_windows};
use crate::{FileTraffic, Journal, JournalCall, Link, Region, Resources, ThreadTime, files};

impl Reader {
    pub(super) fn journal(&self, with_calls: bool) -> Result<Option<Journal>, Problem> {
        let (header, threads) = (&self.header, self.records::<{ thread::WORDS }>(Section::Threads)?);
        if threads.is_empty() {
            return Ok(None);
        }
        let mut slices: Vec<u64> = self.records(Section::Slices)?.into_iter().map(|[ticks]| ticks).collect();
        for record in &threads {
            let unsliced = (record[thread::TICKS].wrapping_sub(record[thread::SLICED]) as i64).max(0) as u64;
            let last = slices.get_mut((record[thread::LAST] / header[header::SLICE].max(1)) as usize);
            last.into_iter().for_each(|last| *last = last.saturating_add(unsliced));
        }
        let thread = |record: &[u64; thread::WORDS]| {
            let words = [thread::TICKS, thread::RECEIVING, thread::FIRST, thread::LAST];
            let [in_calls, receiving, first, last] = words.map(|word| self.nanoseconds(record[word]));
            ThreadTime { in_calls, receiving, first, last }
        };
        let region = |record: &[u64; region::WORDS]| {
            let [nanoseconds, in_calls] = [region::TICKS, region::IN_CALLS].map(|word| self.nanoseconds(record[word]));
            let name = self.string(record[region::NAME] as u32, MAX_NAME)?;
            Ok(Region { name, visits: record[region::VISITS], nanoseconds, in_calls })
        };
        let used = threads.iter().rposition(|record| record[thread::FIRST] != 0).map_or(0, |last| last + 1);
        let mut journal = Journal {
            windows: unpack_windows(header[header::STARTED_UNIX], &header[header::WINDOWS..]),
            startup: header[header::STARTUP],
            begun: self.nanoseconds(header[header::BEGUN]),
            slices: slices.into_iter().map(|ticks| self.nanoseconds(ticks)).collect(),
            slice: self.nanoseconds(header[header::SLICE]),
            threads: threads[..used].iter().map(thread).collect(),
            regions: self.records(Section::Regions)?.iter().skip(1).map(region).collect::<Result<_, Problem>>()?,
            ..Journal::default()
        };
        if with_calls {
            self.journal_calls(&mut journal)?;
        }
        Ok(Some(journal))
    }

    /// A journal that is being thinned shows some calls twice, and may show one with another's links.
    fn journal_calls(&self, journal: &mut Journal) -> io::Result<()> {
        let (Journal { calls, links, regions, .. }, ranks) = (journal, self.header[header::RANKS]);
        let named = |label| {
            unlabel(label).map(|(function, site)| (function, self.index(Section::Sites, site).map(|it| it as u16)))
        };
        self.visit(Section::Journal, 0..self.used(Section::Journal), |_, record: &layout::Record| {
            if let Some(CallRecord { start, end, gap, label, previous, thread, region, length }) =
                CallRecord::unpack(*record)
            {
                let Some((function, site)) = named(label).filter(|_| start <= end && gap <= start) else { return };
                let [from, start, end] = [start - gap, start, end].map(|ticks| self.nanoseconds(ticks).min(1 << 61));
                let (region, first) =
                    (region.checked_sub(1).filter(|it| usize::from(*it) < regions.len()), links.len() as u32);
                let (after, gap, links) = (named(previous), start - from, first..first);
                calls.push(JournalCall { function, site, after, thread, region, length, gap, start, end, links });
            } else if let Some((link, call)) = unpack_link(*record).zip(calls.last_mut()) {
                links.push(match link {
                    Link::Received(message, posted) => Link::Received(message, self.nanoseconds(posted).min(call.end)),
                    Link::Joined(meeting) | Link::Left(meeting) if u64::from(meeting.ranks) > 2 * ranks => return,
                    link => link,
                });
                call.links.end += 1;
            }
        })?;
        calls.sort_by_key(|call| (call.end, call.start, call.thread));
        calls.dedup_by_key(|call| (call.end, call.start, call.thread));
        Ok(())
    }

    pub(super) fn files(&self) -> Result<Vec<FileTraffic>, Problem> {
        use files::layout::*;
        let file = |record: &[u64; WORDS]| {
            Ok(FileTraffic {
                path: self.string(record[PATH] as u32, MAX_NAME)?,
                calls: record[CALLS],
                bytes_read: record[BYTES],
                bytes_written: record[BYTES + 1],
                reading_nanoseconds: record[NANOSECONDS],
                writing_nanoseconds: record[NANOSECONDS + 1],
                managing_nanoseconds: record[NANOSECONDS + 2],
            })
        };
        self.records(Section::Files)?.iter().filter(|record| record[CALLS] != 0).map(file).collect()
    }

    pub(super) fn resources(&self) -> Result<Resources, Problem> {
        let [cpu, main_cpu, core_wait, threads, peak_bytes] =
            std::array::from_fn(|word| self.header[header::RESOURCES + word]);
        let affinity = self.string(self.header[header::AFFINITY] as u32, MAX_TEXT)?;
        Ok(Resources { cpu, main_cpu, core_wait, most_threads: threads as u32, peak_bytes, affinity })
    }
}
