//! Keeps a bounded sample of blocking collectives, thinned by a hash that all ranks share. See [`crate::Sample`].

use std::sync::atomic::Ordering::{Relaxed, Release};

use super::mapping::store;
use super::tables::Tables;
use crate::format::{SampleRecord, Section, site};
use crate::sample_depth;

#[derive(Default)]
pub(crate) struct Sampler {
    /// The site and depth of what each record of the file holds, or held if it is in `free`.
    kept: Vec<(u16, u8)>,
    free: Vec<usize>,
}

/// Whether the site's sample still takes a call of this depth.
#[inline(always)]
pub(crate) fn takes(tables: &Tables, site: u16, depth: u8) -> bool {
    tables.sites.get(usize::from(site)).is_some_and(|site| u64::from(depth) >= site[site::SAMPLE_LEVEL].load(Relaxed))
}

impl Sampler {
    pub fn keep(&mut self, tables: &Tables, sample: SampleRecord) {
        let entry = (sample.site, sample_depth(sample.communicator, sample.sequence));
        while self.free.is_empty() && self.kept.len() == tables.samples.len() {
            self.thin_busiest_site(tables);
        }
        if !takes(tables, entry.0, entry.1) {
            return;
        }
        if let Some(index) = self.free.pop() {
            store(&tables.samples[index], sample.pack());
            self.kept[index] = entry;
        } else if tables.append(Section::Samples, &tables.samples, sample.pack()).is_some() {
            self.kept.push(entry);
        }
    }

    fn thin_busiest_site(&mut self, tables: &Tables) {
        let mut counts = vec![0_u16; tables.sites.len()];
        self.kept.iter().for_each(|(site, _)| counts[usize::from(*site)] += 1);
        let busiest = (0..counts.len()).max_by_key(|site| counts[*site]).unwrap_or(0);
        // The reader ignores records below the level, so this one store drops them all.
        let level = tables.sites[busiest][site::SAMPLE_LEVEL].fetch_add(1, Release) + 1;
        let is_dropped = |(site, depth): (u16, u8)| usize::from(site) == busiest && u64::from(depth) < level;
        self.free.extend((0..self.kept.len()).filter(|index| is_dropped(self.kept[*index])));
    }
}
