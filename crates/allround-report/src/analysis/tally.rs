//! Adds the ranks' rows up along each of their labels.

use std::collections::{BTreeMap, BTreeSet};

use allround_plan::rules::credited_rule;
use allround_record::{Arguments, Function, Kind, Peer, Recording, Row, Served, SizeClass, Tag};

use super::speed::Meter;
use super::waiting::{Estimate, Key};
use super::{Communicators, ranked, seconds};
use crate::symbols::{PlaceId, Places, SiteMap};
use crate::ucx::Tags;
use crate::{Breakdown, CommunicatorUse, FunctionUse, Job, PathUse, RootUse, SiteUse, SizeUse, TagUse, Usage};

const LATE_RANKS_PER_SITE: usize = 5;

#[derive(Default)]
pub struct Tally {
    sites: BTreeMap<(Function, PlaceId), SiteTally>,
    sizes: BTreeMap<(Function, Option<SizeClass>), (Usage, Meter)>,
    communicators: BTreeMap<Option<u64>, (Usage, Breakdown)>,
    paths: BTreeMap<(Function, Served), (Usage, BTreeSet<SizeClass>)>,
    tags: BTreeMap<(Function, Option<u32>), Usage>,
    roots: BTreeMap<(Function, Option<u32>), Usage>,
}

#[derive(Default)]
struct SiteTally {
    usage: Usage,
    breakdown: Breakdown,
    caused: BTreeMap<u32, f64>,
}

impl Tally {
    /// Returns the rank's own total.
    pub fn add(&mut self, recording: &Recording, sites: &SiteMap) -> Usage {
        let mut total = Usage::default();
        for row in &recording.rows {
            total += self.add_row(row, sites.get(row.site), recording.engine_off.as_deref());
        }
        for histogram in &recording.histograms {
            self.sizes.entry((histogram.function, histogram.size)).or_default().1.add_buckets(&histogram.buckets);
        }
        total
    }

    fn add_row(&mut self, row: &Row, place: PlaceId, engine_off: Option<&str>) -> Usage {
        let Row { function, totals, .. } = *row;
        let usage = Usage {
            calls: totals.calls,
            engine_calls: if matches!(row.served, Served::Engine(_)) { totals.calls } else { 0 },
            operations: totals.operations,
            bytes_sent: totals.bytes_sent,
            bytes_received: totals.bytes_received,
            seconds: seconds(totals.nanoseconds),
            ..Usage::default()
        };
        self.sites.entry((function, place)).or_default().usage += usage;
        self.communicators.entry(row.communicator).or_default().0 += usage;
        if row.size.is_some() || totals.operations > 0 {
            let (by_size, meter) = self.sizes.entry((function, row.size)).or_default();
            *by_size += usage;
            meter.add_row(row);
        }
        match row.tag {
            Tag::None => {}
            Tag::Value(tag) => *self.tags.entry((function, Some(tag))).or_default() += usage,
            Tag::Any | Tag::Other => *self.tags.entry((function, None)).or_default() += usage,
        }
        if let Kind::Collective(collective, _) = function.kind() {
            // The process's own reason is the fuller one: the row only knows that the engine is off.
            let served = match (&row.served, engine_off) {
                (Served::Host(_), Some(reason)) => Served::Host(reason.into()),
                (served, _) => served.clone(),
            };
            let (total, sizes) = self.paths.entry((function, served)).or_default();
            *total += usage;
            sizes.extend(row.size);
            if collective.is_rooted() {
                let root = if let Peer::Rank(root) = row.peer { Some(root) } else { None };
                *self.roots.entry((function, root)).or_default() += usage;
            }
        }
        usage
    }

    pub fn add_unfinished(&mut self, call: &Arguments, place: PlaceId, nanoseconds: u64) {
        let time = seconds(nanoseconds);
        let usage = Usage { seconds: time, unfinished_calls: 1, unfinished_seconds: time, ..Usage::default() };
        self.sites.entry((call.function, place)).or_default().usage += usage;
        self.communicators.entry(call.communicator).or_default().0 += usage;
    }

    pub fn add_estimate(&mut self, estimate: &Estimate) {
        let mut breakdown = Breakdown::default();
        estimate.by_rank.iter().for_each(|(_, part)| breakdown += *part);
        self.add_division(estimate.key, breakdown, estimate.caused.clone());
    }

    /// `late` is the waiting for each rank.
    pub fn add_division(&mut self, key: Key, breakdown: Breakdown, late: BTreeMap<u32, f64>) {
        let site = self.sites.entry((key.function, key.place)).or_default();
        site.breakdown += breakdown;
        self.communicators.entry(key.communicator).or_default().1 += breakdown;
        late.into_iter().for_each(|(rank, seconds)| *site.caused.entry(rank).or_default() += seconds);
    }

    pub fn fill(self, job: &mut Job, places: &Places, known: &Communicators, tags: Tags) {
        let mut functions: BTreeMap<Function, (Usage, Breakdown, Meter)> = BTreeMap::new();
        for ((function, place), SiteTally { usage, breakdown, caused }) in self.sites {
            let total = functions.entry(function).or_default();
            total.0 += usage;
            total.1 += breakdown;
            let mut late = ranked(caused);
            late.truncate(LATE_RANKS_PER_SITE);
            late.shrink_to_fit();
            job.sites.push(SiteUse {
                function: function.name(),
                place: places.get(place).clone(),
                usage,
                breakdown,
                late,
            });
        }
        for ((function, size), (usage, meter)) in self.sizes {
            functions.entry(function).or_default().2.merge(&meter);
            job.sizes.push(SizeUse {
                function: function.name(),
                smallest_bytes: size.map(SizeClass::smallest),
                largest_bytes: size.map(SizeClass::largest),
                usage,
                speed: meter.speed(),
            });
        }
        for (function, (usage, breakdown, meter)) in functions {
            job.functions.push(FunctionUse {
                api: job.api.name(),
                name: function.name(),
                usage,
                breakdown,
                speed: meter.speed(),
            });
        }
        for (id, (usage, breakdown)) in self.communicators {
            job.communicators.push(CommunicatorUse {
                name: id.map_or("other".into(), |id| known.name(id)),
                id: id.map(|id| format!("{id:016x}")),
                ranks: id.and_then(|id| known.get(id)).map(|communicator| communicator.ranks),
                nodes: None,
                members: Vec::new(),
                usage,
                breakdown,
            });
        }
        for ((function, served), (usage, sizes)) in self.paths {
            let engine = matches!(served, Served::Engine(_));
            let (Served::Engine(detail) | Served::Host(detail)) = served;
            let detail = if detail.is_empty() { "other".into() } else { detail };
            job.paths.push(PathUse {
                function: function.name(),
                engine,
                rule: credited_rule(&detail).map(String::from),
                detail,
                smallest_bytes: sizes.first().map(|size| size.smallest()),
                largest_bytes: sizes.last().map(|size| size.largest()),
                usage,
            });
        }
        for ((function, tag), usage) in self.tags {
            job.tags.push(TagUse { function: function.name(), tag: tag.map(|tag| tags.value(tag)), usage });
        }
        for ((function, root), usage) in self.roots {
            job.roots.push(RootUse { function: function.name(), root, usage });
        }
        longest_first(&mut job.functions, |row| row.usage);
        longest_first(&mut job.sites, |row| row.usage);
        longest_first(&mut job.communicators, |row| row.usage);
        longest_first(&mut job.paths, |row| row.usage);
        longest_first(&mut job.tags, |row| row.usage);
        longest_first(&mut job.roots, |row| row.usage);
    }
}

fn longest_first<T>(rows: &mut [T], usage: impl Fn(&T) -> Usage) {
    rows.sort_by(|a, b| usage(b).seconds.total_cmp(&usage(a).seconds));
}
