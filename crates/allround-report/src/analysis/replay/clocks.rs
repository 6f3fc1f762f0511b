//! Puts all ranks' instants on one axis. The ranks of a host share a clock. Between hosts, offset and drift are fitted
//! to events that happen at nearly the same instant on both, and then held to what cause and effect allow.

use std::collections::{BTreeMap, VecDeque};

use allround_record::Link;

use super::rank::{End, Rank, index_of};
use super::waits::Meetings;

/// No MPI library sends more than this before the receive is there.
const SURELY_RENDEZVOUS: u64 = 512 << 10;
const SURELY_EAGER: u64 = 4000;
/// A small receive that has taken this long has waited for its message, and ended a latency after it was sent.
const WAITED: u64 = 100_000;
const MOST_POINTS: usize = 4096;

/// The clock of one host against another's: at an instant of its own, how much the other is ahead.
#[derive(Default)]
struct Evidence {
    about: Vec<(f64, f64)>,
    at_least: Vec<(f64, f64)>,
    at_most: Vec<(f64, f64)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Relation {
    Together,
    /// The first event cannot have come after the second.
    Before,
}

/// What is added to a host's instant `t`: `offset + drift * t`.
#[derive(Clone, Copy, Default)]
struct Line {
    offset: f64,
    drift: f64,
}

impl Line {
    fn at(self, instant: f64) -> f64 {
        self.offset + self.drift * instant
    }
}

/// Rewrites the ranks' instants to count from the earliest start, and gives that start since 1970.
pub fn align(ranks: &mut [Rank], meetings: &Meetings, hosts: usize) -> u64 {
    let base = ranks.first().map_or(0, |rank| rank.origin);
    let local = |rank: &Rank, instant: u64| (i128::from(rank.origin) - i128::from(base)) as f64 + instant as f64;
    let lines = match ranks.first() {
        Some(first) if hosts > 1 => fit_all(gather(ranks, meetings, local), first.host, hosts),
        _ => vec![Line::default(); hosts],
    };
    let common = |rank: &Rank| local(rank, 0) + lines[rank.host].at(local(rank, 0));
    let earliest = ranks.iter().map(common).fold(0.0, f64::min);
    for rank in ranks {
        let (origin, drift) = (((common(rank) - earliest) as u64).min(1 << 61), lines[rank.host].drift);
        let scaled = |time: u64| time.min(1 << 61).saturating_add_signed((time.min(1 << 61) as f64 * drift) as i64);
        for call in &mut rank.journal.calls {
            let [from, start, end] = [call.start - call.gap, call.start, call.end].map(|it| origin + scaled(it));
            (call.gap, call.start, call.end) = (start - from, start, end);
        }
        for link in &mut rank.journal.links {
            if let Link::Received(_, posted) = link {
                *posted = origin + scaled(*posted);
            }
        }
        (rank.origin, rank.span) = (origin, origin + scaled(rank.span.start)..origin + scaled(rank.span.end));
    }
    base.saturating_add_signed(earliest as i64)
}

/// For each host, its evidence against each host that it has dealt with.
fn gather(ranks: &[Rank], meetings: &Meetings, local: impl Fn(&Rank, u64) -> f64) -> BTreeMap<[usize; 2], Evidence> {
    let mut all = BTreeMap::<_, Evidence>::new();
    let mut note = |(one, first): (&Rank, u64), relation, (other, second): (&Rank, u64)| {
        let (first, second) = (local(one, first), local(other, second));
        let sides = [([one.host, other.host], first, second, true), ([other.host, one.host], second, first, false)];
        for (hosts, own, theirs, is_first) in sides.into_iter().filter(|_| one.host != other.host) {
            let evidence = all.entry(hosts).or_default();
            let points = match relation {
                Relation::Together => &mut evidence.about,
                Relation::Before if is_first => &mut evidence.at_most,
                Relation::Before => &mut evidence.at_least,
            };
            if points.len() == MOST_POINTS {
                *points = points.iter().step_by(2).copied().collect();
            }
            points.push((own, theirs - own));
        }
    };
    for rank in ranks {
        for call in rank.calls() {
            let received = || rank.links(call).iter().filter(|link| matches!(link, Link::Received(..)));
            for link in received() {
                let Link::Received(message, posted) = link else { continue };
                let sender = index_of(ranks, message.peer).map(|index| &ranks[index]);
                let Some(sender) = sender.filter(|it| it.host != rank.host && it.is_in_step_with(rank)) else {
                    continue;
                };
                let find = |end| sender.find(end, rank.rank, message).map(|index| &sender.calls()[index]);
                let (is_alone, has_waited) = (received().count() == 1, call.end - call.start > WAITED);
                if let Some(send) = find(End::Posted) {
                    note((sender, send.start), Relation::Before, (rank, call.end));
                    if message.bytes <= SURELY_EAGER && has_waited && is_alone {
                        note((sender, send.start), Relation::Together, (rank, call.end));
                    }
                }
                if let Some(done) = find(End::Sent).filter(|_| message.bytes >= SURELY_RENDEZVOUS) {
                    note((rank, *posted), Relation::Before, (sender, done.end));
                    if has_waited && done.end - done.start > WAITED {
                        note((sender, done.end), Relation::Together, (rank, call.end));
                    }
                }
            }
        }
    }
    for members in meetings.synchronizing() {
        let mut calls =
            members.iter().map(|it| (&ranks[it.rank as usize], &ranks[it.rank as usize].calls()[it.call as usize]));
        let Some((first, reference)) = calls.next() else { continue };
        let mut last_host = first.host;
        for (rank, call) in calls.filter(|(rank, _)| std::mem::replace(&mut last_host, rank.host) != rank.host) {
            note((first, reference.end), Relation::Together, (rank, call.end));
            note((first, reference.start), Relation::Before, (rank, call.end));
            note((rank, call.start), Relation::Before, (first, reference.end));
        }
    }
    for (root, members) in meetings.spreading() {
        let calls =
            || members.iter().map(|it| (&ranks[it.rank as usize], &ranks[it.rank as usize].calls()[it.call as usize]));
        let Some((root, sent)) = calls().find(|(rank, _)| rank.rank == root) else { continue };
        for (rank, call) in calls() {
            note((root, sent.start), Relation::Before, (rank, call.end));
            // A root that is done at once has sent little, which a rank that waited for it got a latency later.
            if sent.end - sent.start < WAITED && call.end - call.start > WAITED {
                note((root, sent.start), Relation::Together, (rank, call.end));
            }
        }
    }
    all
}

/// Fits each host to the one that is fewest steps from the first. One that has dealt with none keeps its own clock.
fn fit_all(mut all: BTreeMap<[usize; 2], Evidence>, first: usize, hosts: usize) -> Vec<Line> {
    let mut lines = vec![None; hosts];
    for root in [first].into_iter().chain(0..hosts) {
        let mut queue = VecDeque::from_iter(lines[root].is_none().then_some(root));
        lines[root].get_or_insert(Line::default());
        while let Some(known) = queue.pop_front() {
            let (theirs, near) = (lines[known].unwrap_or_default(), all.range([known, 0]..=[known, usize::MAX]));
            for host in Vec::from_iter(near.map(|([_, host], _)| *host)) {
                if let (None, Some(evidence)) = (lines[host], all.remove(&[host, known])) {
                    let own = fit(evidence);
                    lines[host] =
                        Some(Line { offset: own.offset + theirs.at(own.offset), drift: own.drift + theirs.drift });
                    queue.push_back(host);
                }
            }
        }
    }
    lines.into_iter().map(Option::unwrap_or_default).collect()
}

fn fit(Evidence { mut about, at_least, at_most }: Evidence) -> Line {
    /// Far beyond any quartz. A steeper fit has followed noise.
    const MOST_DRIFT: f64 = 0.02;
    about.sort_by(|a, b| a.0.total_cmp(&b.0));
    let middle = |points: &[(f64, f64)]| {
        (quantile(points.iter().map(|it| it.0), 0.5), quantile(points.iter().map(|it| it.1), 0.5))
    };
    let third = about.len() / 3;
    let drift = match (middle(&about[..third]), middle(&about[about.len() - third..])) {
        ((Some(early), Some(from)), (Some(late), Some(to))) if third >= 4 && late - early > 1e8 => {
            (to - from) / (late - early)
        }
        _ => 0.0,
    };
    let drift = if drift.abs() < MOST_DRIFT { drift } else { 0.0 };
    let level = |points: &[(f64, f64)], share| quantile(points.iter().map(|(at, lead)| lead - drift * at), share);
    // A few bounds may be wrong, where messages have overtaken each other.
    let (least, most) = (level(&at_least, 0.98).unwrap_or(f64::MIN), level(&at_most, 0.02).unwrap_or(f64::MAX));
    let guess = level(&about, 0.5).unwrap_or(0.0);
    Line { offset: if least <= most { guess.clamp(least, most) } else { least.midpoint(most) }, drift }
}

fn quantile(values: impl Iterator<Item = f64>, share: f64) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    let position = ((values.len().checked_sub(1)?) as f64 * share).round() as usize;
    Some(*values.select_nth_unstable_by(position, f64::total_cmp).1)
}
