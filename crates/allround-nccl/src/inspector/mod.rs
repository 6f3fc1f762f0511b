//! The files that NVIDIA's NCCL Inspector would write, under its own settings. Only the keeper's thread writes them.

mod metrics;

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use allround_record::nccl::{InspectorFilter, InspectorLog, TimeSource, inspector_setting};

use self::metrics::Metrics;
use crate::host::Library;
use crate::process::{self, GpuRecording};
use allround_guest::warn;

/// Operations that the recording keeps for the keeper, unless Inspector's rings are set to be larger.
const LEAST_LOG: i64 = 16_384;
/// Lines are written before their time once they take this many bytes.
const MOST_PENDING: usize = 1 << 20;

pub struct Settings {
    pub folder: PathBuf,
    pub log: u32,
    /// `None` to write only when a communicator or the process ends.
    interval: Option<Duration>,
    filter: InspectorFilter,
    verbose: bool,
    prometheus: bool,
}

impl Settings {
    /// `None` unless Inspector is asked for.
    pub fn from_environment(library: &Library) -> Option<Self> {
        let setting = |name: &str| {
            inspector_setting(name).unwrap_or_else(|problem| {
                warn(format_args!("{problem}; it is ignored"));
                None
            })
        };
        let is_on = |name| setting(name).map(|value| value != 0);
        is_on("ENABLE").filter(|is_on| *is_on)?;
        let prometheus = is_on("PROM_DUMP").unwrap_or(false);
        let usual = Duration::from_secs(if prometheus { 30 } else { 1 });
        let interval = setting("DUMP_THREAD_INTERVAL_MICROSECONDS").and_then(|interval| interval.try_into().ok());
        let rings = ["DUMP_COLL_RING_SIZE", "DUMP_P2P_RING_SIZE"].map(|name| setting(name).unwrap_or(0).max(0));
        let mut filter = InspectorFilter::INSPECTORS.with_settings(setting);
        if !library.stamps_nanoseconds() {
            filter.least_source = filter.least_source.min(TimeSource::KernelOnHost);
        }
        Some(Self {
            folder: folder(),
            log: rings[0].saturating_add(rings[1]).clamp(LEAST_LOG, 1 << 22) as u32,
            interval: is_on("DUMP_THREAD_ENABLE")
                .unwrap_or(true)
                .then(|| interval.map_or(usual, Duration::from_micros)),
            filter,
            verbose: is_on("DUMP_VERBOSE").unwrap_or(false),
            prometheus,
        })
    }
}

fn folder() -> PathBuf {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let folder = variable("NCCL_INSPECTOR_DUMP_DIR").map(PathBuf::from).unwrap_or_else(|| {
        format!("nccl-inspector-{}", variable("SLURM_JOBID").unwrap_or("unknown-jobid".into()).display()).into()
    });
    // The recording would make it private, which shuts out a node exporter. A failure shows at the first write.
    let _ = fs::create_dir_all(&folder);
    // The program may change its working folder.
    std::path::absolute(&folder).unwrap_or(folder)
}

pub struct Dumps {
    settings: &'static Settings,
    /// Parallel to the recordings.
    ranks: Vec<Rank>,
    /// Whole lines, of all ranks.
    pending: Vec<u8>,
    written: Instant,
    has_failed: bool,
}

struct Rank {
    position: u64,
    log: InspectorLog,
    metrics: Option<Metrics>,
}

impl Dumps {
    pub fn new(settings: &'static Settings) -> Self {
        Self { settings, ranks: Vec::new(), pending: Vec::new(), written: Instant::now(), has_failed: false }
    }

    pub fn update(&mut self, is_flush: bool) {
        if self.settings.interval.is_none() && !is_flush {
            return;
        }
        let is_due = self.settings.interval.is_some_and(|interval| self.written.elapsed() >= interval);
        if is_due {
            self.written = Instant::now();
        }
        for (index, recording) in process::recordings().enumerate() {
            let result =
                self.gather(index, recording, is_due || is_flush).and_then(|()| self.write(index, is_due, is_flush));
            if let Err(error) = result
                && !std::mem::replace(&mut self.has_failed, true)
            {
                warn(format_args!("cannot write Inspector's files in {}: {error}", self.settings.folder.display()));
            }
        }
    }

    fn gather(&mut self, index: usize, recording: &GpuRecording, with_losses: bool) -> io::Result<()> {
        let Settings { filter, verbose, prometheus, .. } = *self.settings;
        if self.ranks.len() == index {
            let log = recording.recorder.inspector_log(filter, verbose);
            let metrics = prometheus.then(|| Metrics::new(&self.settings.folder, log.host(), recording.gpu, index));
            self.ranks.push(Rank { position: 0, log, metrics });
        }
        let Rank { position, log, metrics } = &mut self.ranks[index];
        let news = recording.recorder.follow(position, verbose && !prometheus)?;
        match metrics {
            Some(metrics) => {
                log.count(&news.operations);
                metrics.add(&news.members, news.operations.iter().filter(|operation| filter.takes(operation)));
            }
            None => _ = log.operations(&news.members, &news.operations, &mut self.pending)?,
        }
        if let Some(settled) = news.settled.filter(|_| with_losses) {
            match metrics {
                Some(metrics) => metrics.dropped = log.losses(&settled, 0, &mut io::sink())?,
                None => _ = log.losses(&settled, recording.recorder.now(), &mut self.pending)?,
            }
            log.keep_only(&news.members);
        }
        Ok(())
    }

    fn write(&mut self, index: usize, is_due: bool, is_flush: bool) -> io::Result<()> {
        let (Rank { log, metrics, .. }, is_wanted) = (&mut self.ranks[index], is_due || is_flush);
        if let Some(metrics) = metrics.as_mut().filter(|_| is_wanted) {
            let result = metrics.write();
            // The end of one communicator does not cut the others' window short.
            if !is_flush {
                metrics.start_window();
            }
            return result;
        }
        if self.pending.is_empty() || !(is_wanted || self.pending.len() >= MOST_PENDING) {
            return Ok(());
        }
        let (lines, path) = (std::mem::take(&mut self.pending), self.settings.folder.join(log.file_name()));
        // Opened each time, so that the log can be rotated.
        OpenOptions::new().append(true).create(true).open(path)?.write_all(&lines)
    }
}
