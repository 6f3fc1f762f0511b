//! Counts MPI-IO by path.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Recorder;
use crate::files::layout;
use crate::format::{MAX_NAME, Section};
use crate::{Direction, FileRef};

impl Recorder {
    /// The totals of a path. Once there is no more room, new paths share theirs.
    pub fn file(&self, path: &str) -> FileRef {
        let tables = &self.tables;
        let index = self.with_books(|books| {
            // The end of a path tells more than its start.
            let end = &path[path.ceil_char_boundary(path.len().saturating_sub(MAX_NAME))..];
            let has_room = tables.used(Section::Files) < tables.files.len();
            let text = if has_room {
                books.catalog.name(tables, end.as_bytes())
            } else {
                books.catalog.known(end.as_bytes())?
            };
            let mut known = tables.files[..tables.used(Section::Files)].iter();
            let found = known.position(|record| record[layout::PATH].load(Relaxed) == u64::from(text));
            found.or_else(|| tables.append(Section::Files, &tables.files, [text.into()]))
        });
        FileRef(index.flatten().unwrap_or(0) as u16)
    }

    /// Adds to a file's totals. Time without a direction moves no data.
    pub fn count_io(&self, file: FileRef, direction: Option<Direction>, calls: u64, bytes: u64, time: Duration) {
        let Some(record) = self.tables.files.get(usize::from(file.0)).filter(|_| self.is_counting()) else { return };
        self.add(&record[layout::CALLS], calls);
        if let Some(direction) = direction {
            self.add(&record[layout::BYTES + direction as usize], bytes);
        }
        let purpose = direction.map_or(2, |direction| direction as usize);
        self.add(&record[layout::NANOSECONDS + purpose], time.as_nanos() as u64);
    }
}
