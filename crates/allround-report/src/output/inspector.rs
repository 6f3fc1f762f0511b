//! The logs that NVIDIA's NCCL Inspector would have written with `NCCL_INSPECTOR_DUMP_VERBOSE=1`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use allround_record::Recording;
use allround_record::nccl::{InspectorFilter, InspectorLog, Stage};

use crate::{RankUse, Report};

/// The ranks of one process, which share a file.
pub struct Log<'a> {
    pub file_name: String,
    ranks: Vec<&'a RankUse>,
}

/// None, unless the report has a job that was recorded from NCCL.
pub fn logs(report: &Report) -> Vec<Log<'_>> {
    let mut logs: BTreeMap<String, Vec<&RankUse>> = BTreeMap::new();
    let jobs = report.jobs.iter().filter(|job| job.nccl.as_ref().is_some_and(|nccl| !nccl.imported));
    for rank in jobs.flat_map(|job| &job.by_rank) {
        logs.entry(InspectorLog::name_for(&rank.host, rank.pid)).or_default().push(rank);
    }
    logs.into_iter().map(|(file_name, ranks)| Log { file_name, ranks }).collect()
}

impl Log<'_> {
    /// Returns how many operations it holds, and how many the ranks had dropped.
    pub fn write(&self, filter: InspectorFilter, mut out: impl Write) -> io::Result<(u64, u64)> {
        let (mut kept, mut dropped) = (0, 0_u64);
        for rank in &self.ranks {
            let recording = Recording::read_with_events(&rank.file, 0).map_err(io::Error::other)?;
            let (Some(detail), elapsed) = (recording.nccl, recording.elapsed) else { continue };
            let mut log = InspectorLog::new(&rank.host, rank.pid, recording.started_unix, filter, true);
            let operations = Recording::read_nccl_log(&rank.file).map_err(io::Error::other)?;
            kept += log.operations(&detail.communicators, &operations, &mut out)?;
            dropped = dropped.saturating_add(log.losses(&detail.communicators, elapsed, &mut out)?);
            // After a kill, some that have run are still waiting for channels that NCCL announced.
            if recording.liveness == allround_record::Liveness::Gone {
                let finished: Vec<_> = detail.open.into_iter().filter(|open| open.stage == Stage::Finished).collect();
                kept += log.operations(&detail.communicators, &finished, &mut out)?;
            }
        }
        Ok((kept, dropped))
    }
}
