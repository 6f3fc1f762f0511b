//! One module for each way of showing a [`Report`](crate::Report).

pub mod against;
mod batch;
pub mod csv;
mod files;
pub mod html;
pub mod inspector;
pub mod json;
mod nccl;
pub mod perfetto;
pub mod prometheus;
pub mod scaling;
pub mod stuck;
pub mod summary;
pub mod table;
pub mod tables;
pub mod top;
mod ucx;
mod verdict;

use allround_record::{Event, Recording};

use crate::symbols::SiteMap;
use crate::{RankUse, Reader};

/// Reads one rank's file again, this time with all of its events. It may have gone since.
fn events_of(reader: &mut Reader, rank: &RankUse) -> Option<(Recording, SiteMap)> {
    let recording = reader.sources.read(&rank.file, usize::MAX).ok()?;
    let sites = reader.places.of(&recording);
    Some((recording, sites))
}

/// The calls that have not returned, as events that last to the end of the recording.
fn unfinished_events(recording: &Recording) -> Vec<Event> {
    let events = recording.in_progress.iter().map(|open| Event {
        function: open.call.function,
        site: open.site,
        communicator: open.call.communicator,
        sequence: open.call.sequence,
        thread: open.thread,
        peer: open.call.peer,
        tag: open.call.tag,
        start: open.since,
        nanoseconds: recording.elapsed.saturating_sub(open.since),
        bytes_sent: 0,
        bytes_received: 0,
    });
    events.collect()
}
