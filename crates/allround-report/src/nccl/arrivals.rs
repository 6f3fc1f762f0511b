//! Finds a straggler without kernel times, from when each rank made its calls. That shows a rank whose host is late,
//! and not one whose GPU is.

use std::collections::{BTreeMap, HashMap};

use allround_record::Recording;
use allround_record::nccl::Detail;

use super::roster::is_numbered;
use crate::Lateness;
use crate::analysis::seconds;

/// What the clocks of two hosts may differ by, in nanoseconds.
const CLOCK_ERROR: u64 = 5_000_000;
/// Of the time that the compared calls span, what a straggler must have cost; and of all lateness, its own share.
const NOTABLE: f64 = 0.15;
const MOST_OF_IT: f64 = 0.6;
/// Less than this, in nanoseconds, is the scheduler's doing.
const LEAST: u64 = 50_000_000;

/// By communicator and number.
#[derive(Default)]
pub struct Arrivals(HashMap<(u64, u64), Call>);

#[derive(Default)]
struct Call {
    absent: i64,
    /// The two latest instants, with their ranks.
    last: [(u64, u32); 2],
}

impl Arrivals {
    pub fn add(&mut self, recording: &Recording, detail: &Detail) {
        let ranks: HashMap<_, _> = detail.communicators.iter().map(|member| (member.id, member.ranks)).collect();
        for operation in detail.log.iter().filter(|it| is_numbered(it) && it.called != 0) {
            let Some(&ranks @ 2..) = ranks.get(&operation.communicator) else { continue };
            let call = self.0.entry((operation.communicator, operation.number));
            let call = call.or_insert(Call { absent: ranks.into(), ..Call::default() });
            let own = (recording.started_unix.saturating_add(operation.called), recording.rank);
            call.absent -= 1;
            call.last = [own.max(call.last[0]), own.min(call.last[0]).max(call.last[1])];
        }
    }

    /// The rank that stands out, with how far behind the next it was in all, and the number of calls compared.
    pub fn straggler(&self, spans_hosts: bool) -> Option<(Lateness, usize)> {
        let mut whole: Vec<_> = self.0.values().filter(|call| call.absent == 0).map(|call| call.last).collect();
        whole.sort_unstable();
        let (mut behind, mut previous) = (BTreeMap::<u32, u64>::new(), [0; 2]);
        for &[(last, rank), (next, _)] in &whole {
            let [last_before, next_before] = std::mem::replace(&mut previous, [last, next]);
            // Ranks that run ahead have not been held up by the lead that they had already.
            let kept = if next < last_before { last_before - next_before } else { 0 };
            let lead = (last - next).saturating_sub(kept);
            *behind.entry(rank).or_default() += lead.saturating_sub(if spans_hosts { CLOCK_ERROR } else { 0 });
        }
        let span = whole.last()?[0].0 - whole.iter().map(|[_, (next, _)]| *next).min()?;
        let (&rank, &most) = behind.iter().max_by_key(|(_, lead)| **lead)?;
        let stands_out = most as f64 > (NOTABLE * span as f64).max(MOST_OF_IT * behind.values().sum::<u64>() as f64);
        (stands_out && most >= LEAST && whole.len() >= 8)
            .then(|| (Lateness { rank, seconds: seconds(most), ..Lateness::default() }, whole.len()))
    }
}
