//! How long each kept call waited, and for which call of which rank. The patterns are Scalasca's: late sender, late
//! receiver, late root, and waiting for all.

use std::collections::{HashMap, HashSet};

use allround_plan::Collective::{Bcast, Gather, Gatherv, Reduce, Scatter, Scatterv};
use allround_record::{Form, Function, JournalCall, Kind, Link, Meeting, Message, Series};

use super::rank::{End, Rank, index_of};

/// Up to this size every MPI library sends without the receiver.
const EAGER: u64 = 4000;
/// No memory is faster, in bytes a nanosecond.
const FASTEST: u64 = 50;

/// A call of a rank, by their indices.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Spot {
    pub rank: u32,
    pub call: u32,
}

#[derive(Clone, Copy)]
pub struct Wait {
    /// The call waited from its start until then.
    pub until: u64,
    /// Whom it waited for. The call is [`UNKEPT`] if only the rank is known.
    pub late: Option<Spot>,
    /// False if a partner's call was not kept, so that the wait is a guess from the call's duration.
    pub is_judged: bool,
    /// Whether the rest of its time is MPI-IO.
    pub is_io: bool,
}

pub const UNKEPT: u32 = u32::MAX;

/// The kept entries into each collective.
pub struct Meetings(HashMap<(u64, u64), (Meeting, Vec<Spot>)>);

impl Meetings {
    pub fn of(ranks: &[Rank], out_of_step: &HashSet<u64>) -> Self {
        let mut all = HashMap::<_, (_, Vec<_>)>::new();
        for (rank, rank_index) in ranks.iter().zip(0..) {
            for (call, index) in rank.calls().iter().zip(0..) {
                for link in rank.links(call) {
                    if let Link::Joined(it) = link
                        && !(Series::split(it.sequence).0.is_optional() && out_of_step.contains(&it.communicator))
                    {
                        let (_, members) = all.entry((it.communicator, it.sequence)).or_insert((*it, Vec::new()));
                        members.push(Spot { rank: rank_index, call: index });
                    }
                }
            }
        }
        Self(all)
    }

    /// The blocking broadcasts and scatters, by their root and their members.
    pub fn spreading(&self) -> impl Iterator<Item = (u32, &[Spot])> {
        let spreads = |it: &Meeting| matches!(it.function.kind(), Kind::Collective(Bcast | Scatter, Form::Blocking));
        self.0.values().filter(move |(it, _)| spreads(it)).filter_map(|(it, members)| Some((it.root?, &members[..])))
    }

    /// The members of the calls that none could leave before all had entered.
    pub fn synchronizing(&self) -> impl Iterator<Item = &[Spot]> {
        self.0.values().filter(|(meeting, _)| meeting.function.synchronizes()).map(|(_, members)| &members[..])
    }
}

pub fn judge(ranks: &[Rank], mut meetings: Meetings) -> Vec<Vec<Wait>> {
    let start = |spot: &Spot| ranks[spot.rank as usize].calls()[spot.call as usize].start;
    meetings.0.values_mut().for_each(|(_, members)| members.sort_by_key(start));
    let spans_hosts = ranks.iter().any(|rank| rank.host != ranks[0].host);
    let of_rank = |own: &Rank| {
        let of_call = |call| {
            let mut case = Case { ranks, own, call, latest: None, missing: Missing::Nothing, bytes: 0, is_io: false };
            case.hear(&meetings);
            case.verdict(spans_hosts)
        };
        own.calls().iter().map(of_call).collect()
    };
    ranks.iter().map(of_rank).collect()
}

/// The partners whose calls were not kept, and may have been late.
#[derive(Clone, Copy, PartialEq)]
enum Missing {
    Nothing,
    One(u32),
    Unknown,
}

struct Case<'a> {
    ranks: &'a [Rank],
    own: &'a Rank,
    call: &'a JournalCall,
    /// The last of the events that it needed.
    latest: Option<(u64, Spot)>,
    missing: Missing,
    bytes: u64,
    is_io: bool,
}

impl Case<'_> {
    fn hear(&mut self, meetings: &Meetings) {
        let (links, kind) = (self.own.links(self.call), self.call.function.kind());
        self.is_io = self.call.function.is_io();
        for link in links {
            match link {
                Link::Received(message, _) | Link::Found(message) => self.late_sender(message),
                Link::Sent(message) | Link::Blocking(message) => self.late_receiver(message, kind == Kind::Send),
                Link::Joined(meeting) if !meeting.function.blocks() => {}
                Link::Joined(meeting) | Link::Left(meeting) => self.late_member(meeting, meetings),
                Link::Target(peer) => self.absent(*peer),
                Link::Posted(_) => {}
            }
        }
        let may_wait =
            matches!(kind, Kind::Epoch | Kind::Poll | Kind::Wait | Kind::Probe) || self.call.function == Function::Recv;
        if links.is_empty() && (may_wait || self.call.function.is_ordered() && self.call.function.blocks()) {
            self.missing = Missing::Unknown;
        }
    }

    fn needed(&mut self, instant: u64, rank: usize, call: usize) {
        if instant > self.latest.map_or(self.call.start, |(latest, _)| latest) {
            self.latest = Some((instant, Spot { rank: rank as u32, call: call as u32 }));
        }
    }

    /// The end of the call, give or take what the clocks may be off by. A later event cannot have held it up.
    fn deadline(&self, other: usize) -> u64 {
        let blur = if self.ranks[other].host == self.own.host { 2_000 } else { 100_000 };
        self.call.end + blur.min((self.call.end - self.call.start) / 4)
    }

    /// For a partner whose call is not in its journal. If that has all its calls of this time, it was not late.
    fn lacks(&mut self, peer: u32, is_paired: bool) {
        let partner = index_of(self.ranks, peer).filter(|_| is_paired);
        if !partner.is_some_and(|index| self.ranks[index].covers(self.call.start, self.call.end)) {
            let is_only = [Missing::Nothing, Missing::One(peer)].contains(&self.missing);
            self.missing = if is_only { Missing::One(peer) } else { Missing::Unknown };
        }
    }

    fn late_sender(&mut self, message: &Message) {
        self.bytes = self.bytes.saturating_add(message.bytes);
        let sender = index_of(self.ranks, message.peer).filter(|index| self.ranks[*index].is_in_step_with(self.own));
        let Some(index) = sender else { return self.lacks(message.peer, false) };
        let (sender, end) = (&self.ranks[index], self.call.end);
        let Some(post) = sender.find(End::Posted, self.own.rank, message) else {
            return self.lacks(message.peer, true);
        };
        let posted = sender.calls()[post].start;
        self.needed(posted, index, post);
        // Some transports move a large message only while its sender is in MPI. It then ends soon after he is back.
        if let Some(wait) = sender.find(End::Sent, self.own.rank, message).filter(|_| message.bytes > EAGER) {
            let back = sender.calls()[wait].start;
            let (idle, rest) = (back.saturating_sub(posted.max(self.call.start)), end.saturating_sub(back));
            if rest > message.bytes / FASTEST && idle > 4 * rest && sender.calls()[wait].gap > idle / 2 {
                self.needed(back, index, wait);
            }
        }
    }

    fn late_receiver(&mut self, message: &Message, is_all_of_the_call: bool) {
        self.bytes = self.bytes.saturating_add(message.bytes);
        if message.bytes <= EAGER && !is_all_of_the_call && self.own.links(self.call).len() > 1 {
            return;
        }
        let receiver = index_of(self.ranks, message.peer).filter(|index| self.own.is_in_step_with(&self.ranks[*index]));
        let Some(index) = receiver else { return self.lacks(message.peer, false) };
        let receiver = &self.ranks[index];
        let Some(completion) = receiver.find(End::Received, self.own.rank, message) else {
            self.absent(message.peer);
            return self.lacks(message.peer, true);
        };
        let call = &receiver.calls()[completion];
        let posted = receiver.links(call).iter().find_map(|link| match link {
            Link::Received(theirs, posted) if (theirs.peer, theirs.number) == (self.own.rank, message.number) => {
                Some(*posted)
            }
            _ => None,
        });
        if call.start + message.bytes / FASTEST <= self.deadline(index) {
            // A receive that was posted early moves no data until its rank is in MPI again.
            self.needed(call.start, index, completion);
        } else if let Some(posted) = posted.filter(|posted| (self.call.start..=self.deadline(index)).contains(posted)) {
            self.needed(posted, index, receiver.at(posted).min(completion));
        } else {
            self.absent(message.peer);
        }
    }

    /// For a call that may need nothing more of a rank than that it is in MPI.
    fn absent(&mut self, peer: u32) {
        let Some(index) = index_of(self.ranks, peer) else { return };
        let (partner, &JournalCall { start, end, .. }) = (&self.ranks[index], self.call);
        let next = partner.at(start + (end - start) / 2);
        if let Some(back) = partner.calls().get(next)
            && back.gap >= (end - start) / 2
            && (end - (end - start) / 4..=end).contains(&back.start)
        {
            self.needed(back.start, index, next);
        }
    }

    fn late_member(&mut self, meeting: &Meeting, meetings: &Meetings) {
        self.is_io |= meeting.function.is_io();
        if meeting.ranks <= 1 {
            return;
        }
        let members = meetings.0.get(&(meeting.communicator, meeting.sequence)).map_or(&[][..], |(_, members)| members);
        let ranks = self.ranks;
        let start = |spot: &Spot| ranks[spot.rank as usize].calls()[spot.call as usize].start;
        let (source, needs_all) = match meeting.function.kind() {
            Kind::Collective(Bcast | Scatter | Scatterv, _) => (meeting.root.filter(|it| *it != self.own.rank), false),
            Kind::Collective(Reduce | Gather | Gatherv, _) => (None, meeting.root == Some(self.own.rank)),
            Kind::Collective(collective, _) => (None, Function::collective(collective, Form::Blocking).synchronizes()),
            _ => (None, meeting.function.synchronizes()),
        };
        // Ranks may leave before others have entered, and then only those that entered in time can have been awaited.
        let in_time = members.partition_point(|spot| needs_all || start(spot) <= self.deadline(spot.rank as usize));
        let mut late = members[..in_time].last();
        let root = source.and_then(|root| members.iter().find(|spot| ranks[spot.rank as usize].rank == root));
        if let Some(root) = root {
            // A rank that enters just after a late root is not what the others were waiting for.
            let delay = |spot: &Spot| start(spot).saturating_sub(self.call.start);
            late = late.filter(|late| delay(late) > 2 * delay(root)).or(Some(root));
        }
        late.inspect(|late| self.needed(start(late), late.rank as usize, late.call as usize));
        if members.len() < meeting.ranks as usize {
            match source.filter(|_| root.is_none()) {
                Some(root) => self.lacks(root, true),
                None if meeting.ranks == 2 && ranks.len() == 2 && !members.is_empty() => {
                    self.lacks(1 - self.own.rank.min(1), true)
                }
                None => self.missing = Missing::Unknown,
            }
        }
    }

    fn verdict(self, spans_hosts: bool) -> Wait {
        let JournalCall { start, end, .. } = *self.call;
        let (until, late) = self.latest.map_or((start, None), |(until, spot)| (until.min(end), Some(spot)));
        // What the late rank lost in its last access to a file is the file system's time on every rank.
        let late_call =
            late.filter(|_| self.is_io).map(|spot| &self.ranks[spot.rank as usize].calls()[spot.call as usize]);
        let after_io = late_call.filter(|call| call.after.is_some_and(|(function, _)| function.is_io()));
        let until = after_io.map_or(until, |call| until.min(start + call.gap));
        // Whoever is missing can then have been only a little later.
        let is_judged = self.missing == Missing::Nothing || end - until < (end - start) / 8;
        let wait = Wait { until, late, is_judged, is_io: self.is_io };
        if is_judged || self.is_io {
            return wait;
        }
        let label = self.own.label(self.call);
        let exact = self.own.exact[self.own.exact.partition_point(|it| it.label < label)..].first();
        let bytes = self.bytes.max(exact.filter(|it| it.label == label).map_or(0, |it| it.bytes / it.calls));
        // The slowest that a transfer is likely to be.
        let (latency, per_byte) = if spans_hosts { (200_000, 10) } else { (20_000, 1) };
        let transfer = bytes.saturating_mul(per_byte).saturating_add(latency);
        match (self.missing, (end - until) / 4 > transfer) {
            (_, false) => wait,
            (Missing::One(peer), _) => {
                let late = index_of(self.ranks, peer).map(|rank| Spot { rank: rank as u32, call: UNKEPT });
                Wait { until: end - transfer, late, ..wait }
            }
            _ if matches!(self.call.function.kind(), Kind::Management | Kind::Other) => wait,
            _ => Wait { until: end - transfer, late: None, ..wait },
        }
    }
}
