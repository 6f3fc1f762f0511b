//! The run over time: equal bins whose time in calls is exact, and the phases into which they fall.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::rank::Rank;
use super::shares::{Shares, divide};
use super::waits::Wait;
use crate::analysis::seconds;
use crate::text::ratio;
use crate::{Phase, Split};

const BINS: usize = 128;
const SHORTEST_PHASE: usize = 5;
const MOST_PHASES: usize = 8;
/// Two phases differ by this much in some share of the run.
const DISTINCT: f64 = 0.12;
/// The latest ranks are features of their own.
const RANKS_FOLLOWED: usize = 4;

pub struct Timeline {
    span: Range<u64>,
    bins: Vec<Split>,
    caused: HashMap<u32, Vec<f32>>,
}

impl Timeline {
    pub fn new(ranks: &[Rank]) -> Self {
        let start = ranks.iter().map(|rank| rank.span.start).min().unwrap_or(0);
        // The end of MPI_Finalize is no part of the run.
        let finalize = |rank: &Rank| {
            rank.calls().last().filter(|it| it.function == allround_record::Function::Finalize).map(|it| it.start)
        };
        let end = ranks
            .iter()
            .map(|rank| finalize(rank).map_or(rank.span.end, |it| it.min(rank.span.end)))
            .max()
            .unwrap_or(0);
        Self { span: start..end.max(start + BINS as u64), bins: vec![Split::default(); BINS], caused: HashMap::new() }
    }

    fn width(&self) -> f64 {
        (self.span.end - self.span.start) as f64 / BINS as f64
    }

    /// The bins that a time overlaps, each with its share of that time.
    fn spread(&self, from: u64, to: u64) -> impl Iterator<Item = (usize, f64)> + use<> {
        let [from, to] =
            [from, to.max(from + 1)].map(|instant| (instant as f64 - self.span.start as f64) / self.width());
        let share = move |bin: usize| ratio(to.min(bin as f64 + 1.0) - from.max(bin as f64), to - from);
        (from.max(0.0) as usize..(to.ceil().max(0.0) as usize).min(BINS)).map(move |bin| (bin, share(bin)))
    }

    /// The time that a kept call stands for: its own, or else the period around it.
    fn reach(&self, rank: &Rank, call: usize, from: u64, to: u64) -> (u64, u64) {
        let half = rank.journal.windows.period(to.saturating_sub(rank.origin)) / 2;
        match rank.weights[call] {
            1.0 => (from.max(rank.span.start), to.min(rank.span.end)),
            _ => (to.saturating_sub(half).max(self.span.start), (to + half).min(self.span.end)),
        }
    }

    pub fn charge(&mut self, late: u32, (waiter, call): (&Rank, usize), until: u64, seconds: f64) {
        let (from, to) = self.reach(waiter, call, waiter.calls()[call].start, until);
        let (bins, caused) = (self.spread(from, to), self.caused.entry(late).or_insert_with(|| vec![0.0; BINS]));
        bins.for_each(|(bin, share)| caused[bin] += (share * seconds) as f32);
    }

    /// Adds a rank whose whole `time` is this, and gives the shares of each bin.
    pub fn add_rank(&mut self, rank: &Rank, waits: &[Wait], shares: &Shares, time: &Split) -> Vec<[u8; 5]> {
        let mut kept = [Split::default(); BINS];
        for (index, (call, wait)) in
            rank.calls().iter().zip(waits).enumerate().filter(|(index, _)| shares.counts[*index] > 0.0)
        {
            for (from, to, waits) in [(call.start, wait.until, 1.0), (wait.until, call.end, 0.0)] {
                let part = divide(call.function, wait.is_io, waits, 1.0 - waits)
                    * (f64::from(shares.counts[index]) * seconds(rank.within(from, to)));
                let (from, to) = self.reach(rank, index, from, to);
                self.spread(from, to).for_each(|(bin, share)| kept[bin] += part * share);
            }
        }
        let (mut in_calls, mut alive) = ([0.0; BINS], [0.0; BINS]);
        for (slice, index) in rank.journal.slices.iter().zip(0_u64..).filter(|(slice, _)| **slice > 0) {
            let [from, to] =
                [index, index + 1].map(|it| rank.origin + it.saturating_mul(rank.journal.slice).min(1 << 61));
            self.spread(from, to).for_each(|(bin, share)| in_calls[bin] += share * seconds(*slice));
        }
        let life = seconds(rank.span.end.saturating_sub(rank.span.start));
        self.spread(rank.span.start, rank.span.end).for_each(|(bin, share)| alive[bin] = share * life);
        let (mut unfinished, open) = ([0.0; BINS], time.unfinished_seconds);
        let since = rank.span.end.saturating_sub((open * 1e9) as u64);
        self.spread(since, rank.span.end).for_each(|(bin, share)| unfinished[bin] = share * open);
        let usual = Split { compute_seconds: 0.0, unfinished_seconds: 0.0, ..*time };
        // Slices count every thread in full.
        let overlap = ratio(usual.total(), in_calls.iter().sum()).min(1.0);
        let is_whole = rank.weights.iter().all(|weight| *weight == 1.0);
        let of_bin = |bin: usize| {
            let parts = if kept[bin].total() > 0.0 { kept[bin] } else { usual };
            let exact = if is_whole { kept[bin].total() } else { overlap * in_calls[bin] };
            let parts = parts * ratio(exact.min(alive[bin]), parts.total());
            let parts = Split { unfinished_seconds: unfinished[bin].min(alive[bin] - parts.total()), ..parts };
            self.bins[bin] += Split { compute_seconds: (alive[bin] - parts.total()).max(0.0), ..parts };
            let [_, shown @ ..] = parts.parts().map(|(_, seconds)| seconds);
            shown.map(|seconds| (255.0 * ratio(seconds, alive[bin])).round() as u8)
        };
        (0..BINS).map(of_bin).collect()
    }

    /// Cuts the run where its shares or its late rank change most, for as long as the two sides are distinct.
    pub fn phases(&self) -> Vec<Phase> {
        let mut latest: Vec<_> =
            self.caused.iter().map(|(rank, bins)| (bins.iter().sum::<f32>(), rank, bins)).collect();
        latest.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
        let features = |bin: usize| {
            let late = latest.iter().take(RANKS_FOLLOWED).map(|(_, _, bins)| f64::from(bins[bin]));
            let parts = self.bins[bin].parts().into_iter().skip(1).map(|(_, seconds)| seconds).chain(late);
            parts.map(|seconds| ratio(seconds, self.bins[bin].total()).min(1.0)).collect::<Vec<_>>()
        };
        let features: Vec<_> = (0..BINS).map(features).collect();
        let mut sums_before = vec![vec![0.0; features[0].len()]];
        for (index, bin) in features.iter().enumerate() {
            sums_before.push(bin.iter().zip(&sums_before[index]).map(|(own, before)| own + before).collect());
        }
        let mut cuts = vec![0, BINS];
        while cuts.len() <= MOST_PHASES {
            let best = cuts.array_windows().filter_map(|&[from, to]| best_cut(&features, &sums_before, from..to));
            let Some((_, cut)) = best.max_by(|a, b| a.0.total_cmp(&b.0)) else { break };
            cuts.insert(cuts.partition_point(|other| *other < cut), cut);
        }
        cuts.array_windows().map(|&[from, to]| self.phase(from..to)).collect()
    }

    fn phase(&self, bins: Range<usize>) -> Phase {
        let mut time = Split::default();
        self.bins[bins.clone()].iter().for_each(|bin| time += *bin);
        let caused: BTreeMap<_, f32> =
            self.caused.iter().map(|(rank, of)| (*rank, of[bins.clone()].iter().sum())).collect();
        let latest = caused.iter().max_by(|a, b| a.1.total_cmp(b.1));
        let stands_out =
            |seconds: f32| seconds > 0.6 * caused.values().sum::<f32>() && f64::from(seconds) > 0.01 * time.total();
        let [from_seconds, to_seconds] =
            [bins.start, bins.end].map(|bin| (self.span.start as f64 + bin as f64 * self.width()) / 1e9);
        Phase {
            from_seconds,
            to_seconds,
            time,
            late_rank: latest.filter(|(_, it)| stands_out(**it)).map(|(rank, _)| *rank),
        }
    }
}

/// The cut that explains most of the variance in these bins, and how much. It must stand out from their noise.
fn best_cut(features: &[Vec<f64>], sums_before: &[Vec<f64>], bins: Range<usize>) -> Option<(f64, usize)> {
    const SIGNIFICANT: f64 = 30.0;
    let all = 0..features[0].len();
    let mean =
        |bins: Range<usize>, at: usize| (sums_before[bins.end][at] - sums_before[bins.start][at]) / bins.len() as f64;
    // Neighbouring bins differ by noise alone, but for the few places where phases meet.
    let step = |[one, next]: &[Vec<f64>; 2]| one.iter().zip(next).map(|(a, b)| (a - b).powi(2)).sum::<f64>() / 2.0;
    let mut steps: Vec<_> = features[bins.clone()].array_windows().map(step).collect();
    steps.sort_by(f64::total_cmp);
    let noise = ratio(steps[..steps.len().saturating_sub(2)].iter().sum(), steps.len() as f64);
    let gain = |cut: usize| {
        let gaps = all.clone().map(|at| (mean(bins.start..cut, at) - mean(cut..bins.end, at)).abs());
        let gain = gaps.clone().map(|gap| gap * gap).sum::<f64>() * ((cut - bins.start) * (bins.end - cut)) as f64
            / bins.len() as f64;
        (gain, cut, gaps.fold(0.0, f64::max))
    };
    let cuts = bins.start + SHORTEST_PHASE..(bins.end + 1).saturating_sub(SHORTEST_PHASE);
    let distinct = cuts.map(gain).filter(|(gain, _, gap)| *gap >= DISTINCT && *gain > SIGNIFICANT * noise);
    distinct.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(gain, cut, _)| (gain, cut))
}
