//! Scales a rank's kept calls to the exact time of each site, and divides the rank's time by them.

use std::collections::{BTreeMap, HashMap};

use allround_record::{Function, Kind, ThreadTime};

use super::rank::{Label, Rank};
use super::waits::Wait;
use crate::analysis::seconds;
use crate::analysis::tally::Tally;
use crate::analysis::waiting::Key;
use crate::text::ratio;
use crate::{Breakdown, RegionUse, Split};

pub struct Shares {
    /// How many times each kept call counts in the rank's time.
    pub counts: Vec<f32>,
    /// With only the parts that are in calls.
    time: Split,
    pub finalize_seconds: f64,
}

/// Kept calls by how much they can be trusted to stand for the others. The first that weighs enough is used.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    /// It stands for itself alone.
    Certain,
    Judged,
    Guessed,
    /// It was kept for another's sake.
    Spare,
}

#[derive(Default)]
struct Site {
    exact: f64,
    /// The weighted time of each class, and then the factor that scales it.
    classes: [f64; 4],
    /// What the scaled calls make of the site, and of the rank's time where threads overlap.
    divided: Split,
    in_rank: Split,
    is_sampled: bool,
    late: BTreeMap<u32, f64>,
}

pub fn of(ranks: &[Rank], rank: &Rank, waits: &[Wait], tally: &mut Tally) -> Shares {
    let mut sites = HashMap::<Label, Site>::new();
    rank.exact.iter().for_each(|it| sites.entry(it.label).or_default().exact += seconds(it.nanoseconds));
    let class = |index: usize| match (rank.weights[index], waits[index].is_judged) {
        (1.0, _) => (Class::Certain, 1.0),
        (0.0, _) => (Class::Spare, 1.0),
        (weight, true) => (Class::Judged, f64::from(weight)),
        (weight, false) => (Class::Guessed, f64::from(weight)),
    };
    for (index, call) in rank.calls().iter().enumerate() {
        let (class, weight) = class(index);
        sites.entry(rank.label(call)).or_default().classes[class as usize] +=
            weight * seconds(rank.within(call.start, call.end));
    }
    sites.iter_mut().for_each(|((function, _), site)| site.scale(*function));

    let (threads, mut counts) = (thread_shares(rank), Vec::with_capacity(waits.len()));
    for (index, (call, wait)) in rank.calls().iter().zip(waits).enumerate() {
        let ((class, weight), site) = (class(index), sites.entry(rank.label(call)).or_default());
        let (count, share) =
            (weight * site.classes[class as usize], threads.get(usize::from(call.thread)).unwrap_or(&1.0));
        let [waited, rest] =
            [(call.start, wait.until), (wait.until, call.end)].map(|(from, to)| count * seconds(rank.within(from, to)));
        site.divided += divide(call.function, wait.is_io, waited, rest);
        site.in_rank += divide(call.function, wait.is_io, share * waited, share * rest);
        site.is_sampled |= count > 0.0 && (class != Class::Certain || !wait.is_judged);
        if let Some(late) = wait.late.filter(|_| waited > 0.0) {
            *site.late.entry(ranks[late.rank as usize].rank).or_default() += waited;
        }
        counts.push((count * share) as f32);
    }

    let mut shares = Shares { counts, time: Split::default(), finalize_seconds: 0.0 };
    let usual_share = threads.iter().copied().reduce(f64::max).unwrap_or(1.0);
    for of_site in rank.exact.chunk_by(|a, b| a.label == b.label) {
        let (function, place) = of_site[0].label;
        let Some(mut site) = sites.remove(&of_site[0].label) else { continue };
        // What no kept call stands for is short, so little of it can be waiting.
        let rest = (site.exact - site.divided.total()).max(0.0);
        site.divided += divide(function, function.is_io(), 0.0, rest);
        site.in_rank += divide(function, function.is_io(), 0.0, rest * usual_share);
        if function == Function::Finalize {
            // No other thread is in MPI by then, so this time is not shared.
            shares.finalize_seconds += site.divided.other_seconds;
            site.in_rank.other_seconds = 0.0;
        }
        shares.time += site.in_rank;
        for exact in of_site {
            let part = ratio(seconds(exact.nanoseconds), site.exact);
            let [waiting_seconds, transfer_seconds] =
                [site.divided.waiting_seconds, site.divided.transfer_seconds].map(|it| it * part);
            let breakdown = Breakdown { waiting_seconds, transfer_seconds, sampled: site.is_sampled };
            tally.add_division(
                Key { function, place, communicator: exact.communicator },
                breakdown,
                std::mem::take(&mut site.late),
            );
        }
    }
    shares
}

impl Site {
    fn scale(&mut self, function: Function) {
        let [certain, judged, guessed, spare] = self.classes;
        let rest = (self.exact - certain).max(0.0);
        // Much of a site's time may be in polls that found nothing, and that no kept call is like.
        let factor =
            |sample| if function.kind() == Kind::Poll { ratio(rest, sample).min(2.0) } else { ratio(rest, sample) };
        let own = ratio(self.exact, certain).min(1.0);
        self.classes = match (judged >= guessed, judged + guessed > 0.0) {
            (true, true) => [own, factor(judged), 0.0, 0.0],
            (false, _) => [own, factor(judged + guessed), factor(judged + guessed), 0.0],
            (true, false) => [own, 0.0, 0.0, factor(spare)],
        };
    }
}

/// A call's time as parts of the rank's.
pub fn divide(function: Function, is_io: bool, waiting_seconds: f64, rest: f64) -> Split {
    let waiting = Split { waiting_seconds, ..Split::default() };
    match function.kind() {
        _ if is_io => Split { io_seconds: rest, ..waiting },
        // No network would shorten the making of a communicator by much.
        Kind::Management | Kind::Other if function != Function::WinFence => Split { other_seconds: rest, ..waiting },
        _ => Split { transfer_seconds: rest, ..waiting },
    }
}

/// What a second in each thread's calls counts for in the rank's time. Threads that work side by side share it. One
/// that only listens while the main thread works counts for nothing.
fn thread_shares(rank: &Rank) -> Vec<f64> {
    let threads = &rank.journal.threads;
    let run = threads.iter().map(|thread| thread.last).max().unwrap_or(0).saturating_sub(rank.journal.begun) as f64;
    let life = |thread: &ThreadTime| thread.last.saturating_sub(thread.first) as f64;
    let main_works =
        threads.first().is_some_and(|main| rank.main_cpu as f64 > 0.2 * run || main.in_calls as f64 > 0.2 * run);
    let listens = |(number, thread): (usize, &ThreadTime)| {
        number > 0 && main_works && life(thread) > 0.5 * run && thread.receiving as f64 > 0.9 * life(thread)
    };
    let workers = || threads.iter().enumerate().filter(|thread| !listens(*thread)).map(|(_, thread)| thread);
    let busiest = workers().map(|thread| thread.in_calls).max().unwrap_or(0);
    let side_by_side = ratio(workers().filter(|it| it.in_calls >= busiest / 10).map(life).sum(), run);
    let overlap = ratio(workers().map(|it| it.in_calls as f64).sum(), run);
    threads
        .iter()
        .enumerate()
        .map(|it| if listens(it) { 0.0 } else { 1.0 / side_by_side.max(overlap).max(1.0) })
        .collect()
}

impl Shares {
    /// All of the rank's time, given how long its oldest unfinished call has lasted.
    pub fn split(&self, rank: &Rank, unfinished: f64) -> Split {
        let run =
            seconds(rank.span.end.saturating_sub(rank.span.start).saturating_sub(rank.paused)) - self.finalize_seconds;
        let time = self.time * ratio(run.max(0.0), self.time.total()).min(1.0);
        let outside = (run - time.total()).max(0.0);
        let unfinished_seconds = unfinished.min(outside);
        Split { compute_seconds: outside - unfinished_seconds, unfinished_seconds, ..time }
    }

    pub fn add_regions<'a>(&self, rank: &'a Rank, waits: &[Wait], all: &mut BTreeMap<&'a str, RegionUse>) {
        for (region, index) in rank.journal.regions.iter().zip(0..).filter(|(region, _)| region.visits > 0) {
            let (mut time, mut waited) = (0.0, 0.0);
            for ((call, wait), count) in
                rank.calls().iter().zip(waits).zip(&self.counts).filter(|((call, _), _)| call.region == Some(index))
            {
                time += f64::from(*count) * seconds(call.end - call.start);
                waited += f64::from(*count) * seconds(wait.until - call.start);
            }
            let total = all
                .entry(&region.name)
                .or_insert_with(|| RegionUse { name: region.name.clone(), ..RegionUse::default() });
            total.ranks += 1;
            total.visits = total.visits.saturating_add(region.visits);
            total.seconds += seconds(region.nanoseconds);
            total.mpi_seconds += seconds(region.in_calls);
            total.waiting_seconds += seconds(region.in_calls) * ratio(waited, time);
        }
    }
}
