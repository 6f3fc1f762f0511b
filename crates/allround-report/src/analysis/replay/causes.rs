//! Charges each wait to the *delay* behind it: the code on which the late rank spent more time than the waiting one
//! since they last met. What the late rank itself spent waiting passes the charge on. The method is that of Böhme,
//! Geimer, Arnold, Voigtländer and Wolf (ACM TOPC 3(2), 2016).

use std::collections::{BTreeMap, HashMap};

use allround_record::{Api, Link};

use super::phases::Timeline;
use super::rank::{Label, Rank};
use super::shares::Shares;
use super::waits::{Spot, UNKEPT, Wait};
use crate::analysis::seconds;
use crate::symbols::Places;
use crate::{CallAt, Cause};

/// How many calls are gone through on each side. Further back, a delay is more likely to have been absorbed.
const LOOK_BACK: usize = 256;
const MOST_CAUSES: usize = 100;

/// What a rank spends time on.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Code {
    /// Its own, between two calls. The first gap has none before it.
    Gap(Option<Label>, Label),
    Call(Label),
}

#[derive(Default)]
pub struct Blame {
    pub by_rank: BTreeMap<u32, f64>,
    /// The waiting for ranks that were themselves moving data.
    pub for_transfers: f64,
    /// With the part that each waiting rank suffered directly.
    by_code: HashMap<(u32, Code), (f64, HashMap<u32, f64>)>,
}

/// A rank's time between two instants, in nanoseconds.
#[derive(Default)]
struct Profile {
    spent: Vec<(Code, f64)>,
    waits: Vec<(usize, f64)>,
}

impl Profile {
    /// Goes back from call `last`, on its thread.
    fn take(&mut self, rank: &Rank, waits: &[Wait], last: usize, (from, to): (u64, u64)) {
        self.spent.clear();
        self.waits.clear();
        let (calls, is_whole) = (&rank.calls()[..=last], rank.unbroken_since(last) <= from);
        let overlap = |start: u64, end: u64| end.min(to).saturating_sub(start.max(from)) as f64;
        let recent = calls.iter().enumerate().rev().take(LOOK_BACK).take_while(|(_, call)| call.end > from);
        for (index, call) in recent.filter(|(_, call)| call.thread == calls[last].thread) {
            let (weight, label) =
                (if is_whole { 1.0 } else { f64::from(rank.weights[index]).max(1.0) }, rank.label(call));
            self.spent.push((Code::Gap(rank.after(call), label), weight * overlap(call.start - call.gap, call.start)));
            self.spent.push((Code::Call(label), weight * overlap(waits[index].until, call.end)));
            self.waits.push((index, weight * overlap(call.start, waits[index].until)));
        }
        self.spent.sort_unstable_by_key(|(code, _)| *code);
        self.spent.dedup_by(|next, kept| {
            kept.1 += if next.0 == kept.0 { next.1 } else { 0.0 };
            next.0 == kept.0
        });
    }

    fn waited(&self) -> f64 {
        self.waits.iter().map(|(_, time)| time).sum()
    }

    /// Leaves only what it has more of.
    fn subtract(&mut self, other: &Self) {
        for (code, time) in &mut self.spent {
            *time -= other.spent.binary_search_by_key(code, |(code, _)| *code).map_or(0.0, |at| other.spent[at].1);
        }
        self.spent.retain(|(_, time)| *time > 0.0);
        let left = 1.0 - (other.waited() / self.waited().max(1.0)).min(1.0);
        self.waits.iter_mut().for_each(|(_, time)| *time *= left);
        self.waits.retain(|(_, time)| *time > 0.0);
    }
}

pub fn follow(ranks: &[Rank], waits: &[Vec<Wait>], shares: &[Shares], timeline: &mut Timeline) -> Blame {
    let mut order = Vec::new();
    for (waits, rank) in waits.iter().zip(0..) {
        order.extend(
            waits
                .iter()
                .zip(0..)
                .filter(|(wait, _)| wait.late.is_some())
                .map(|(wait, call)| (wait.until, Spot { rank, call })),
        );
    }
    // Latest first, so that a wait has been charged with all that followed from it when its turn comes.
    order.sort_unstable_by_key(|(until, _)| std::cmp::Reverse(*until));
    let mut inherited: Vec<Vec<f32>> = waits.iter().map(|waits| vec![0.0; waits.len()]).collect();
    let (mut blame, mut own, mut theirs) = (Blame::default(), Profile::default(), Profile::default());
    for (until, Spot { rank, call }) in order {
        let (index, call_index) = (rank as usize, call as usize);
        let (waiter, Some(late)) = (&ranks[index], waits[index][call_index].late) else { continue };
        let (call, culprit, their_waits) =
            (&waiter.calls()[call_index], &ranks[late.rank as usize], &waits[late.rank as usize]);
        let direct = f64::from(shares[index].counts[call_index]) * seconds(waiter.within(call.start, until));
        let cost = direct + f64::from(inherited[index][call_index]);
        if cost <= 0.0 {
            continue;
        }
        let met = last_met(waiter, &waits[index], call_index, (culprit.rank, late.rank), ranks.len());
        let last = if late.call == UNKEPT { culprit.at(until) } else { late.call as usize };
        theirs = Profile { spent: cleared(theirs.spent), waits: cleared(theirs.waits) };
        if let Some(last) = culprit.calls().len().checked_sub(1).map(|end| last.min(end)) {
            own.take(waiter, &waits[index], call_index, (met, call.start));
            theirs.take(culprit, their_waits, last, (met, until));
            theirs.subtract(&own);
        }
        let excess = theirs.waited() + theirs.spent.iter().map(|(_, time)| time).sum::<f64>();
        let mut charged = if excess > 0.0 { 0.0 } else { cost };
        for &(earlier, time) in &theirs.waits {
            // A wait that the clocks put after this one has had its turn.
            match their_waits[earlier].late.is_some() && their_waits[earlier].until < until {
                true => inherited[late.rank as usize][earlier] += (cost * time / excess) as f32,
                false if their_waits[earlier].late.is_some() => charged += cost * time / excess,
                false => {}
            }
        }
        for &(code, time) in &theirs.spent {
            let (seconds, by_waiter) = blame.by_code.entry((culprit.rank, code)).or_default();
            *seconds += cost * time / excess;
            *by_waiter.entry(waiter.rank).or_default() += direct * time / excess;
            charged += cost * time / excess;
            if matches!(code, Code::Call((function, _)) if !function.is_io()) {
                blame.for_transfers += cost * time / excess;
            }
        }
        *blame.by_rank.entry(culprit.rank).or_default() += charged;
        timeline.charge(culprit.rank, (waiter, call_index), until, charged);
    }
    blame
}

fn cleared<T>(mut items: Vec<T>) -> Vec<T> {
    items.clear();
    items
}

/// When the waiting rank was last in step with the late one, which is given by its rank and its index.
fn last_met(waiter: &Rank, waits: &[Wait], call: usize, (late, late_index): (u32, u32), ranks: usize) -> u64 {
    let (calls, since) = (waiter.calls(), waiter.unbroken_since(call));
    let communicator = waiter.links(&calls[call]).iter().find_map(|link| match link {
        Link::Joined(meeting) | Link::Left(meeting) => Some(meeting.communicator),
        _ => None,
    });
    let meets = |link: &Link| match link {
        Link::Received(message, _) => message.peer == late,
        Link::Left(it) => Some(it.communicator) == communicator,
        Link::Joined(it) => {
            it.function.synchronizes() && (Some(it.communicator) == communicator || it.ranks as usize >= ranks)
        }
        _ => false,
    };
    let earlier = (0..call).rev().take(LOOK_BACK).take_while(|index| calls[*index].end >= since);
    let mut earliest = calls[call].start - calls[call].gap;
    for index in earlier.filter(|index| calls[*index].thread == calls[call].thread) {
        let has_waited = waits[index].late.is_some_and(|spot| spot.rank == late_index);
        if has_waited || waiter.links(&calls[index]).iter().any(meets) {
            return calls[index].end;
        }
        earliest = calls[index].start - calls[index].gap;
    }
    earliest
}

impl Blame {
    /// Largest first.
    pub fn causes(&self, api: Api, places: &Places) -> Vec<Cause> {
        let mut all: Vec<_> = self.by_code.iter().collect();
        all.sort_by(|a, b| b.1.0.total_cmp(&a.1.0).then(a.0.cmp(b.0)));
        let at = |(function, place): Label| CallAt { function: function.name(), place: places.get(place).clone() };
        let cause = |(&(rank, code), (seconds, by_waiter)): (_, &(f64, HashMap<u32, f64>))| {
            let (after, before, in_call) = match code {
                Code::Gap(after, before) => {
                    (after.map_or(CallAt { function: api.greeting(), ..CallAt::default() }, at), at(before), false)
                }
                Code::Call(label) => (at(label), at(label), true),
            };
            let delay_seconds = by_waiter.values().copied().fold(0.0, f64::max);
            let function = in_call.then(|| before.function.into());
            Cause { rank, seconds: *seconds, delay_seconds, function, after, before, in_call, ..Cause::default() }
        };
        all.into_iter().take(MOST_CAUSES).take_while(|(_, (seconds, _))| *seconds >= 1e-6).map(cause).collect()
    }
}
