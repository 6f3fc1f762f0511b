//! Reads what a rank is in the middle of: calls that have not returned, and runs of polls.

use std::io;

use super::{Problem, Reader};
use crate::format::*;
use crate::journal::layout::thread;
use crate::{Arguments, InProgress, Mismatch, Polling, Recording, Tag};

impl Reader {
    pub(super) fn in_progress(&self) -> io::Result<Vec<InProgress>> {
        let lanes = self.records(Section::Lanes)?;
        let mut calls = lanes.iter().filter_map(|lane| self.call(lane).transpose()).collect::<io::Result<Vec<_>>>()?;
        calls.sort_by_key(|call| call.since);
        Ok(calls)
    }

    pub(super) fn mismatch(&self) -> Result<Option<Mismatch>, Problem> {
        let message = self.string(self.header[header::MISMATCH] as u32, MAX_TEXT)?;
        let lane = self.bytes(self.header[header::FAILED_CALL] as u32, MAX_TEXT)?;
        let lane: Vec<u64> = lane.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        let call = lane.first_chunk().map_or(Ok(None), |lane| self.call(lane))?;
        Ok((!message.is_empty()).then_some(Mismatch { message, call }))
    }

    fn call(&self, lane: &[u64; lane::WORDS]) -> io::Result<Option<InProgress>> {
        let call = self.arguments(&lane[lane::ARGUMENTS..]).filter(|_| is_sealed(&lane[..=lane::SEAL]));
        let Some(call) = call else { return Ok(None) };
        let (since, count, (thread, site)) = (lane[lane::SINCE], lane[lane::AWAITED_COUNT], split(lane[lane::PLACE]));
        let own = lane[lane::AWAITED..].as_chunks().0.iter().take(count as usize);
        let mut awaited: Vec<_> = own.filter_map(|words| self.request(words, since)).collect();
        awaited.extend(self.requests((count as usize).saturating_sub(lane::MAX_AWAITED), since)?);
        Ok(Some(InProgress {
            thread,
            site: self.index(Section::Sites, site),
            since: self.nanoseconds(since),
            call,
            more_awaited: (count - awaited.len() as u64).try_into().unwrap_or(u32::MAX),
            awaited,
        }))
    }

    fn arguments(&self, words: &[u64]) -> Option<Arguments> {
        let arguments = unpack_arguments(words)?;
        Some(Arguments { peer: self.envelope(pack_envelope(arguments.peer, Tag::None)).0, ..arguments })
    }

    /// `None` unless it was sealed with `stamp`.
    fn request(&self, words: &[u64; lane::AWAITED_WORDS], stamp: u64) -> Option<Arguments> {
        unpack_arguments(words).filter(|request| pack_awaited(stamp, pack_arguments(request)) == *words)?;
        self.arguments(words)
    }

    /// Among the first `count` of the shared table.
    fn requests(&self, count: usize, stamp: u64) -> io::Result<Vec<Arguments>> {
        let (mut found, range) = (Vec::new(), 0..count.min(self.used(Section::Requests)));
        self.visit(Section::Requests, range, |_, words| found.extend(self.request(words, stamp)))?;
        Ok(found)
    }

    pub(super) fn add_polling(&self, recording: &mut Recording, rows: &[[u64; row::WORDS]]) -> io::Result<()> {
        /// More than an interpreter needs for a turn of a loop.
        const SPINNING: u64 = 3000;
        let header = &self.header;
        let row = rows.get((header[header::POLL_ROW] as usize).wrapping_sub(1));
        let row = row.filter(|_| header[header::POLL_EVENTS] == header[header::EVENTS]);
        let Some((row, Shape { function, .. })) = row.and_then(|row| Some((row, Shape::unpack(row[0])?))) else {
            return Ok(());
        };
        let [since, last] = [header::POLL_SINCE, header::POLL_LAST].map(|word| self.nanoseconds(header[word]));
        recording.polling = Some(Polling { function, site: self.index(Section::Sites, row[2] as u32), since, last });
        recording.polled = self.requests(usize::MAX, !header[header::EVENTS])?;
        let threads = self.records::<{ thread::WORDS }>(Section::Threads)?;
        recording.polls_are_sparse = threads.iter().max_by_key(|it| it[thread::POLLS]).is_some_and(|it| {
            let [start, polling] = [thread::POLLS_SINCE, thread::POLL_TICKS].map(|word| self.nanoseconds(it[word]));
            let span = last.saturating_sub(start);
            span.checked_div(it[thread::POLLS]).is_some_and(|turn| turn > SPINNING) && polling < span / 4
        });
        Ok(())
    }
}
