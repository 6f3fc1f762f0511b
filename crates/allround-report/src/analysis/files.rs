//! Adds MPI-IO up by file, and by file and site.

use std::collections::BTreeMap;
use std::sync::Arc;

use allround_record::{Function, Recording};
use serde::Serialize;

use super::seconds;
use crate::symbols::{PlaceId, Places, SiteMap};
use crate::{Job, Place};

/// What all ranks did with one path.
#[derive(Default, Serialize)]
pub struct FileUse {
    /// As the program gave it. Absent for the paths that a recording had no room for.
    pub path: Option<String>,
    pub ranks: u32,
    pub calls: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    /// Of all calls, and of the waits for nonblocking ones.
    pub seconds: f64,
    /// The part of that in calls that move no data, such as opening and closing.
    pub managing_seconds: f64,
    /// The bytes of all ranks over the time of the rank that took longest.
    pub read_bytes_per_second: Option<f64>,
    pub write_bytes_per_second: Option<f64>,
}

/// The calls of one function at one site on one file.
#[derive(Serialize)]
pub struct IoSiteUse {
    pub function: &'static str,
    /// Absent for opening and deleting, and where it was folded away.
    pub path: Option<String>,
    #[serde(flatten)]
    pub place: Arc<Place>,
    pub calls: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    pub seconds: f64,
    /// As for a file. Absent where the data moves in a later call.
    pub bytes_per_second: Option<f64>,
}

#[derive(Default)]
pub struct Files {
    /// With the longest times of a rank in reading and in writing.
    files: BTreeMap<String, (FileUse, [f64; 2])>,
    sites: BTreeMap<(Function, PlaceId, Option<String>), SiteTotals>,
}

#[derive(Default)]
struct SiteTotals {
    totals: allround_record::Totals,
    longest: u64,
}

impl Files {
    pub fn add(&mut self, recording: &Recording, sites: &SiteMap) {
        for traffic in &recording.files {
            let (file, longest) = self.files.entry(traffic.path.clone()).or_default();
            let [reading, writing, managing] =
                [traffic.reading_nanoseconds, traffic.writing_nanoseconds, traffic.managing_nanoseconds].map(seconds);
            file.ranks += 1;
            file.calls = file.calls.saturating_add(traffic.calls);
            file.bytes_read = file.bytes_read.saturating_add(traffic.bytes_read);
            file.bytes_written = file.bytes_written.saturating_add(traffic.bytes_written);
            file.seconds += reading + writing + managing;
            file.managing_seconds += managing;
            *longest = [longest[0].max(reading), longest[1].max(writing)];
        }
        let mut own = BTreeMap::<_, allround_record::Totals>::new();
        for row in recording.rows.iter().filter(|row| row.function.is_io()) {
            let file = recording.communicators.iter().find(|file| Some(file.id) == row.communicator);
            let path = file.filter(|file| row.function != Function::FileOpen && !file.name.is_empty());
            *own.entry((row.function, sites.get(row.site), path.map(|file| file.name.clone()))).or_default() +=
                row.totals;
        }
        for (key, totals) in own {
            let site = self.sites.entry(key).or_default();
            site.totals += totals;
            site.longest = site.longest.max(totals.nanoseconds);
        }
    }

    pub fn fill(self, job: &mut Job, places: &Places) {
        let rate = |bytes: u64, seconds: f64| (bytes > 0 && seconds > 0.0).then(|| bytes as f64 / seconds);
        for (path, (file, [reading, writing])) in self.files {
            job.files.push(FileUse {
                path: Some(path).filter(|path| !path.is_empty()),
                read_bytes_per_second: rate(file.bytes_read, reading),
                write_bytes_per_second: rate(file.bytes_written, writing),
                ..file
            });
        }
        for ((function, place, path), SiteTotals { totals, longest }) in self.sites {
            let name = function.name();
            let is_whole = !name.starts_with("MPI_File_i") && !name.ends_with("_begin") && !name.ends_with("_end");
            let bytes = totals.bytes_sent.saturating_add(totals.bytes_received);
            job.io_sites.push(IoSiteUse {
                function: name,
                path,
                place: places.get(place).clone(),
                calls: totals.calls,
                bytes_read: totals.bytes_received,
                bytes_written: totals.bytes_sent,
                seconds: seconds(totals.nanoseconds),
                bytes_per_second: rate(bytes, seconds(longest)).filter(|_| is_whole),
            });
        }
        job.files.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        job.io_sites.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    }
}
