//! Totals for the parts of a program that it names itself.

use std::sync::atomic::Ordering::Relaxed;

use super::Recorder;
use crate::format::{MAX_NAME, Section, cut};
use crate::journal::layout::{region, thread};

/// A region that a thread is in, with the clock and the thread's ticks in calls on entering.
pub(super) struct Open {
    thread: usize,
    region: usize,
    since: [u64; 2],
}

impl Recorder {
    /// Enters or leaves the region of this name. One that is never left is never shown.
    pub fn cross_region(&self, name: &str, enters: bool) {
        let (Some((thread, strand)), tables) = (self.strand(), &self.tables) else { return };
        let now = [self.clock.now(), strand[thread::TICKS].load(Relaxed)];
        self.with_books(|books| {
            let (name, known) = (cut(name, MAX_NAME), &tables.regions[..tables.used(Section::Regions)]);
            let may_add = enters && known.len() < tables.regions.len();
            let text = if may_add { books.catalog.name(tables, name) } else { books.catalog.known(name)? };
            let found = known.iter().position(|record| record[region::NAME].load(Relaxed) == u64::from(text));
            let region = found.or_else(|| tables.append(Section::Regions, &tables.regions, [text.into()]))?;
            let position = books.regions.iter().position(|open| (open.thread, open.region) == (thread, region));
            let open = position.map(|position| books.regions.remove(position));
            if enters {
                books.regions.push(Open { thread, region, since: now });
            } else if let Some(Open { since, .. }) = open {
                let record = &tables.regions[region];
                record[region::VISITS].fetch_add(1, Relaxed);
                record[region::TICKS].fetch_add(now[0].saturating_sub(since[0]), Relaxed);
                record[region::IN_CALLS].fetch_add(now[1].saturating_sub(since[1]), Relaxed);
            }
            let innermost = books.regions.iter().rfind(|open| open.thread == thread);
            strand[thread::REGION].store(innermost.map_or(0, |open| open.region as u64), Relaxed);
            Some(())
        });
    }
}
