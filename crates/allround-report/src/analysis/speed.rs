//! Bandwidths as nccl-tests defines them, and percentiles of latency.

use std::collections::BTreeMap;

use allround_plan::Collective;
use allround_record::{Bucket, Form, Kind, Row};

use crate::Speed;

/// Finer than the ranks' own buckets, whose bounds differ, so that merging adds little error.
const BINS_PER_DOUBLING: f64 = 32.0;

#[derive(Default)]
pub struct Meter {
    algorithm_bytes: f64,
    bus_bytes: f64,
    seconds: f64,
    calls_by_bin: BTreeMap<u16, u64>,
}

impl Meter {
    pub fn add_row(&mut self, row: &Row) {
        use Collective::*;
        let Kind::Collective(collective, Form::Blocking) = row.function.kind() else { return };
        // One rank moves nothing, and a size of 0 was folded away.
        if row.ranks < 2 {
            return;
        }
        let (sent, received) = (row.totals.bytes_sent as f64, row.totals.bytes_received as f64);
        let ranks = f64::from(row.ranks);
        let remote = (ranks - 1.0) / ranks;
        let (bytes, bus_factor) = match collective {
            Allreduce => (sent, 2.0 * remote),
            Bcast => (sent + received, 1.0),
            Reduce | Scan | Exscan => (sent, 1.0),
            Gather | Gatherv => (sent * ranks, remote),
            Scatter | Scatterv => (received * ranks, remote),
            _ if collective.is_neighborhood() => (sent.max(received), 1.0),
            _ => (sent.max(received), remote),
        };
        self.algorithm_bytes += bytes;
        self.bus_bytes += bytes * bus_factor;
        self.seconds += super::seconds(row.totals.nanoseconds);
    }

    pub fn add_buckets(&mut self, buckets: &[Bucket]) {
        for bucket in buckets {
            // The last bucket may have no upper end.
            let middle = bucket.from.midpoint(bucket.to.min(bucket.from.saturating_mul(2).max(2)));
            self.count(((middle.max(1) as f64).log2() * BINS_PER_DOUBLING).round() as u16, bucket.calls);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.algorithm_bytes += other.algorithm_bytes;
        self.bus_bytes += other.bus_bytes;
        self.seconds += other.seconds;
        other.calls_by_bin.iter().for_each(|(&bin, &calls)| self.count(bin, calls));
    }

    pub fn speed(&self) -> Speed {
        let rate = |bytes: f64| (bytes > 0.0 && self.seconds > 0.0).then(|| bytes / self.seconds);
        Speed {
            algorithm_bytes_per_second: rate(self.algorithm_bytes),
            bus_bytes_per_second: rate(self.bus_bytes),
            p50_seconds: self.percentile(0.5),
            p90_seconds: self.percentile(0.9),
            p99_seconds: self.percentile(0.99),
            max_seconds: self.percentile(1.0),
        }
    }

    fn count(&mut self, bin: u16, calls: u64) {
        let count = self.calls_by_bin.entry(bin).or_default();
        *count = count.saturating_add(calls);
    }

    fn percentile(&self, fraction: f64) -> Option<f64> {
        let wanted = fraction * self.calls_by_bin.values().map(|&calls| calls as f64).sum::<f64>();
        let mut seen = 0.0;
        let (&bin, _) = self.calls_by_bin.iter().find(|&(_, &calls)| {
            seen += calls as f64;
            seen >= wanted
        })?;
        Some((f64::from(bin) / BINS_PER_DOUBLING).exp2() * 1e-9)
    }
}
