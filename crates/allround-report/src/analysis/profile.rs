//! Names the function behind a cause: the one on which the late rank spent more of a gap than its peers did.
//!
//! Only the files of the few late ranks and of some peers are read for this, however large the job is.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use allround_record::{Recording, Sampling};

use crate::symbols::{Frame, PlaceId, Places};
use crate::text::ratio;
use crate::{Cause, Job, RankUse};

const CAUSES_NAMED: usize = 20;
const PEERS_COMPARED: usize = 8;
/// Of the excess of the outermost function, what an inner one needs to be named in its place.
const MOST_OF_IT: f64 = 0.6;
/// Of the delay, what the samples must account for.
const EXPLAINED: f64 = 0.4;
/// Of a gap's time, what makes a function the only place where a delay in it can have been.
const NEARLY_ALL: f64 = 0.8;

/// Samples with like stacks and gaps.
#[derive(Clone)]
struct Spot {
    /// Innermost first.
    stack: Vec<Arc<Frame>>,
    gap: [PlaceId; 2],
    gap_class: u8,
    samples: f64,
    seconds: f64,
    gaps: f64,
}

/// Fills in the functions of a job's causes, as far as the samples show them.
pub fn name_functions(job: &mut Job, places: &mut Places, read: impl Fn(&RankUse) -> Option<Recording>) {
    let mut profiles: HashMap<u32, Option<Vec<Spot>>> = HashMap::new();
    let mut is_denied = false;
    let stride = job.by_rank.len().div_ceil(PEERS_COMPARED + 1).max(1);
    let is_late = |rank: u32| job.causes.iter().take(CAUSES_NAMED).any(|cause| cause.rank == rank);
    let peers: Vec<u32> = job.by_rank.iter().step_by(stride).map(|row| row.rank).collect();
    for row in job.by_rank.iter().filter(|row| is_late(row.rank) || !job.causes.is_empty() && peers.contains(&row.rank))
    {
        let recording = read(row);
        is_denied |= recording.as_ref().is_some_and(|recording| recording.stacks.sampling == Sampling::Denied);
        profiles.insert(row.rank, recording.map(|recording| spots(&recording, places)));
    }
    for cause in job.causes.iter_mut().take(CAUSES_NAMED).filter(|cause| !cause.in_call) {
        let Some(Some(own)) = profiles.get(&cause.rank) else { continue };
        let others = peers.iter().filter(|rank| **rank != cause.rank).filter_map(|rank| profiles[rank].as_deref());
        let is_in_gap = |spot: &Spot| spot.gap.map(|id| places.get(id)) == [&cause.after.place, &cause.before.place];
        if let Some(frame) = culprit(own, &others.collect::<Vec<_>>(), is_in_gap, cause.delay_seconds) {
            (cause.function, cause.file, cause.line) = (Some(frame.name()), frame.file.clone(), frame.line);
        }
    }
    merge_by_function(&mut job.causes);
    if is_denied && job.causes.first().is_some_and(|cause| cause.function.is_none()) {
        job.notes.push(
            "the kernel denied perf events, so running code is named only by the calls around it; \
             kernel.perf_event_paranoid=2 allows them"
                .into(),
        );
    }
}

/// A function may be reached between several pairs of calls. The pair with most of its waiting stands for all.
fn merge_by_function(causes: &mut Vec<Cause>) {
    for cause in std::mem::take(causes) {
        let is_same = |other: &&mut Cause| {
            !cause.in_call && cause.function.is_some() && (other.rank, &other.function) == (cause.rank, &cause.function)
        };
        match causes.iter_mut().find(is_same) {
            Some(kept) => {
                (kept.seconds, kept.delay_seconds) =
                    (kept.seconds + cause.seconds, kept.delay_seconds + cause.delay_seconds)
            }
            None => causes.push(cause),
        }
    }
    causes.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
}

fn spots(recording: &Recording, places: &mut Places) -> Vec<Spot> {
    let sites = places.of(recording);
    let mut resolver = places.resolver(recording);
    let spots = recording.stacks.profile.iter().map(|hotspot| {
        let stack = resolver.sample(hotspot.frame, hotspot.offset.unwrap_or(0));
        let mut stack = resolver.places.frames(stack);
        if let Some(innermost) = stack.first_mut().filter(|_| hotspot.offset.is_none()) {
            Arc::make_mut(innermost).line = None;
        }
        Spot {
            stack,
            gap: [hotspot.after, hotspot.before].map(|site| sites.get(site)),
            gap_class: hotspot.gap_class,
            samples: hotspot.samples as f64,
            seconds: super::seconds(hotspot.nanoseconds),
            gaps: hotspot.gaps,
        }
    });
    spots.collect()
}

/// The frame in which `own` lost at least `delay` seconds within a gap.
fn culprit(own: &[Spot], peers: &[&[Spot]], is_in_gap: impl Fn(&Spot) -> bool, delay: f64) -> Option<Arc<Frame>> {
    let own_here: Vec<&Spot> = own.iter().filter(|spot| is_in_gap(spot)).collect();
    let all_peers = || peers.iter().copied().flatten();
    let peers_here: Vec<&Spot> = all_peers().filter(|spot| is_in_gap(spot)).collect();
    let a_peer = -ratio(1.0, peers.len() as f64);
    let here = || Excess::default().with(own_here.iter().copied(), 1.0);

    // Peers may do the same work between other calls, so it must be more in the whole run too.
    let more_than_peers = || {
        let overall = Excess::default().with(own, 1.0).with(all_peers(), a_peer);
        here().with(peers_here.iter().copied(), a_peer).within(&overall).innermost(MOST_OF_IT, delay)
    };
    // Where ranks take turns, each has as much as its peers. It then has more than in a quick gap of any rank.
    let more_than_usual = || {
        let quick = quickest_third(own_here.iter().chain(&peers_here).copied().collect());
        let gaps = |spots: &[&Spot]| spots.iter().map(|spot| spot.gaps).sum();
        here().with(quick.iter().copied(), -ratio(gaps(&own_here), gaps(&quick))).innermost(MOST_OF_IT, delay)
    };
    more_than_peers().or_else(more_than_usual).or_else(|| here().innermost(NEARLY_ALL, delay))
}

fn quickest_third(mut spots: Vec<&Spot>) -> Vec<&Spot> {
    spots.sort_by_key(|spot| spot.gap_class);
    let mut wanted = spots.iter().map(|spot| spot.gaps).sum::<f64>() / 3.0;
    let classes = spots.chunk_by(|a, b| a.gap_class == b.gap_class).take_while(|class| {
        let is_wanted = wanted > 0.0;
        wanted -= class.iter().map(|spot| spot.gaps).sum::<f64>();
        is_wanted
    });
    classes.flatten().copied().collect()
}

/// A weighted sum of profiles, by function. Each function's time includes that of the ones that it calls.
#[derive(Default)]
struct Excess(BTreeMap<String, FunctionExcess>);

#[derive(Default)]
struct FunctionExcess {
    seconds: f64,
    /// Of `seconds`, were the samples drawn at random.
    variance: f64,
    /// Its own time, and the same weighted by the number of frames that it had called.
    time: f64,
    height: f64,
    lines: BTreeMap<Arc<Frame>, f64>,
}

impl Excess {
    fn with<'a>(mut self, spots: impl IntoIterator<Item = &'a Spot>, factor: f64) -> Self {
        for spot in spots {
            let names: Vec<_> = spot.stack.iter().map(|frame| frame.name()).collect();
            let frames = spot.stack.iter().enumerate();
            for (height, frame) in frames.filter(|(height, _)| !names[..*height].contains(&names[*height])) {
                let (function, seconds) = (self.0.entry(names[height].clone()).or_default(), factor * spot.seconds);
                function.seconds += seconds;
                function.variance += ratio(seconds * seconds, spot.samples);
                function.time += seconds.max(0.0);
                function.height += seconds.max(0.0) * height as f64;
                *function.lines.entry(frame.clone()).or_default() += seconds;
            }
        }
        self
    }

    fn within(mut self, limits: &Self) -> Self {
        for (name, function) in &mut self.0 {
            function.seconds = function.seconds.min(limits.0.get(name).map_or(0.0, |limit| limit.seconds));
        }
        self
    }

    /// The hottest line of the innermost function that has this share of the largest excess.
    fn innermost(self, share: f64, delay: f64) -> Option<Arc<Frame>> {
        let largest = self.0.values().map(|function| function.seconds).fold(0.0, f64::max);
        let is_certain = |function: &FunctionExcess| {
            function.seconds >= (share * largest).max(EXPLAINED * delay).max(2.0 * function.variance.sqrt())
        };
        let candidates = self.0.into_values().filter(is_certain).filter_map(|function| {
            let lines = function.lines.into_iter();
            let hottest = lines.max_by(|a, b| a.0.line.is_some().cmp(&b.0.line.is_some()).then(a.1.total_cmp(&b.1)))?.0;
            // A user can find a name in the source, and mend it there only if it is no part of the runtime.
            let obscurity = (hottest.is_runtime(), hottest.function.is_none());
            Some((obscurity, ratio(function.height, function.time), hottest))
        });
        candidates.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).map(|(.., frame)| frame)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// So many gaps, each with these milliseconds in stacks like `exp@libm.so chemistry:7 main`.
    fn gaps(count: f64, parts: &[(&str, f64)]) -> Vec<Spot> {
        let length: f64 = parts.iter().map(|(_, milliseconds)| milliseconds).sum();
        let frame = |word: &str| {
            let (word, module) = word.split_once('@').unwrap_or((word, "app"));
            let (name, line) = word.split_once(':').unwrap_or((word, "1"));
            let (function, module) = (Some(name.into()), Some(module.into()));
            Arc::new(Frame { function, module, file: Some("f.c".into()), line: line.parse().ok(), ..Frame::default() })
        };
        let spot = |&(stack, milliseconds): &(&str, f64)| Spot {
            stack: stack.split(' ').map(frame).collect(),
            gap: Default::default(),
            gap_class: (2.0 * (length * 1e6).log2()) as u8,
            samples: count * milliseconds / 2.5,
            seconds: count * milliseconds / 1e3,
            gaps: count * milliseconds / length,
        };
        parts.iter().map(spot).collect()
    }

    fn named(own: &[Spot], peer: &[Spot], delay: f64) -> Option<String> {
        culprit(own, &[peer], |_| true, delay).map(|frame| frame.to_string())
    }

    #[test]
    fn the_function_is_the_one_that_peers_have_less_of() {
        let peer = gaps(500.0, &[("forces main", 9.0), ("chemistry:7 main", 1.0)]);
        let own = gaps(500.0, &[("forces main", 9.0), ("chemistry:7 main", 1.2), ("chemistry:8 main", 1.0)]);
        assert_eq!(named(&own, &peer, 0.6).unwrap(), "chemistry (f.c:8)");
    }

    #[test]
    fn the_runtime_and_small_helpers_count_for_their_caller() {
        let peer = gaps(500.0, &[("forces main", 1.0)]);
        let own = gaps(500.0, &[("forces main", 1.0), ("exp@libm.so.6 rates:4 main", 2.0)]);
        assert_eq!(named(&own, &peer, 1.0).unwrap(), "rates (f.c:4)");
        let own = gaps(500.0, &[("forces main", 1.0), ("a rates:4 main", 1.1), ("b rates:5 main", 0.9)]);
        assert_eq!(named(&own, &peer, 1.0).unwrap(), "rates (f.c:4)");
    }

    #[test]
    fn ranks_that_take_turns_are_compared_with_their_quick_gaps() {
        let slow = gaps(250.0, &[("forces main", 3.0), ("chemistry main", 2.0)]);
        let each = [gaps(250.0, &[("forces main", 3.0)]), slow].concat();
        assert_eq!(named(&each, &each, 0.5).unwrap(), "chemistry (f.c:1)");
        let alone = gaps(250.0, &[("chemistry main", 2.0)]);
        assert_eq!(named(&alone, &alone, 0.5).unwrap(), "chemistry (f.c:1)");
    }

    #[test]
    fn samples_that_are_few_or_explain_little_name_nothing() {
        assert_eq!(named(&gaps(1.0, &[("chemistry main", 5.0)]), &[], 0.005), None);
        assert_eq!(named(&gaps(50.0, &[("nap main", 2.0)]), &[], 1.0), None);
    }
}
