//! Fills in the parts of a [`Recording`] that an NCCL file leaves to its reader.
//!
//! A rank has *arrived* at a collective once its GPU has begun it, and *waits* in it until the GPU is through. Where
//! no kernel event tells, it has arrived once it has called, and waits if another member has not made that call.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use allround_record::nccl::{Detail, Exchange, Membership, Operation, Stage, is_exchange_sample, traffic};
use allround_record::{
    Arguments, CallSite, Ending, Event, Function, InProgress, Liveness, Peer, PeerTraffic, Recording, Row, Tag,
};

use super::roster::{Roster, Team, is_numbered};

/// One of the rank's communicators.
struct Joined<'a> {
    position: usize,
    /// The site that names it, which stands in for a caller that is not known.
    label: usize,
    member: &'a Membership,
    team: Option<&'a Team>,
}

pub fn adapt(path: &Path, recording: &mut Recording, roster: &Roster) {
    let Some(detail) = recording.nccl.take() else { return };
    let file = roster.file(path);
    if let Some(file) = file {
        (recording.job, recording.rank, recording.ranks) = (file.job, file.rank, file.ranks);
    }
    let all_joined = detail.communicators.iter().enumerate();
    let callers = recording.sites.len();
    let all_joined = all_joined.map(|(position, member)| Joined {
        position,
        label: callers + position,
        member,
        team: roster.team(member.id),
    });
    let all_joined: HashMap<u64, Joined> = all_joined.map(|joined| (joined.member.id, joined)).collect();
    recording.sites.extend(detail.communicators.iter().map(|member| CallSite::Label(label(member))));
    translate(recording, &all_joined);
    recording.peers = peers(&recording.rows);

    let over = detail.log.iter().chain(detail.open.iter().filter(|open| open.stage == Stage::Finished));
    let events = over.filter(|it| it.exchange != Exchange::Part);
    recording.events =
        events.filter_map(|operation| Some(all_joined.get(&operation.communicator)?.event(operation))).collect();
    recording.events.sort_by_key(|event| event.start);
    let calls = recording.rows.iter().fold(0_u64, |calls, row| calls.saturating_add(row.totals.calls));
    let pending = detail.open.iter().filter(|it| it.stage != Stage::Finished && it.exchange != Exchange::Part).count();
    recording.dropped_events = calls.saturating_sub((recording.events.len() + pending) as u64);

    for communicator in &mut recording.communicators {
        let Some(joined) = all_joined.get(&communicator.id) else { continue };
        communicator.members = joined.team.map(|team| team.members.clone()).unwrap_or_default();
        let open = detail.open.iter().filter(|open| open.communicator == communicator.id);
        let not_begun = open.filter(|open| open.stage == Stage::Enqueued && is_numbered(open)).map(|open| open.number);
        let not_begun = not_begun.chain(given_up(&detail, communicator.id));
        communicator.sequence = not_begun.min().map_or(communicator.sequence, |first| first - 1);
        // A program that lives on has given up whatever hung on a communicator that it has freed.
        let is_past =
            recording.ending != Ending::Unfinished || (joined.member.freed && recording.liveness != Liveness::Gone);
        if !is_past {
            let is_still =
                file.and_then(|file| file.collectives.get(&communicator.id)) == Some(&joined.member.collectives);
            recording.in_progress.extend(joined.waiting(&detail, is_still));
        }
    }
    recording.in_progress.sort_by_key(|call| call.since);
    recording.nccl = Some(detail);
}

/// The first of the last collectives that were closed with their communicator before the GPU had begun them.
fn given_up(detail: &Detail, communicator: u64) -> Option<u64> {
    let own = || detail.log.iter().chain(&detail.open).filter(|it| it.communicator == communicator && is_numbered(it));
    let is_unseen = |it: &&Operation| it.expects_kernel && matches!(it.stage, Stage::Unobserved | Stage::Enqueued);
    let last_seen = own().filter(|it| !is_unseen(it)).map(|it| it.number).max().unwrap_or(0);
    own().map(|it| it.number).filter(|&number| number > last_seen).min()
}

/// The function, site and time of the first operation that waits for its own GPU.
pub fn queued(recording: &Recording) -> Option<(Function, Option<usize>, u64)> {
    let detail = recording.nccl.as_ref()?;
    let first = detail.open.iter().find(|open| open.stage == Stage::Enqueued && open.exchange != Exchange::Whole)?;
    let function = if first.exchange == Exchange::Part { Function::NcclAlltoAll } else { first.function };
    let position = detail.communicators.iter().position(|member| member.id == first.communicator);
    let label = position.map(|position| recording.sites.len() - detail.communicators.len() + position);
    Some((function, first.site.or(label), first.start))
}

fn label(member: &Membership) -> String {
    if member.name.is_empty() { crate::analysis::unnamed(member.id) } else { member.name.clone() }
}

fn translate(recording: &mut Recording, all_joined: &HashMap<u64, Joined>) {
    let place = |id: Option<u64>, site: Option<usize>, peer: Peer| {
        let joined = id.and_then(|id| all_joined.get(&id));
        let peer = match peer {
            Peer::Rank(rank) => joined.map_or(Peer::Other, |joined| joined.peer(Some(rank))),
            other => other,
        };
        (site.or(joined.map(|joined| joined.label)), peer)
    };
    recording.rows.iter_mut().for_each(|row| (row.site, row.peer) = place(row.communicator, row.site, row.peer));
    recording.samples.retain_mut(|sample| {
        (sample.site, sample.root) = place(Some(sample.communicator), sample.site, sample.root);
        let team = all_joined.get(&sample.communicator).and_then(|joined| joined.team);
        !is_exchange_sample(sample.sequence) || team.is_some_and(Team::exchanges_match)
    });
}

fn peers(rows: &[Row]) -> Vec<PeerTraffic> {
    let mut peers: BTreeMap<u32, PeerTraffic> = BTreeMap::new();
    for row in rows {
        let (Function::NcclSend | Function::NcclRecv, Peer::Rank(rank)) = (row.function, row.peer) else { continue };
        let peer = peers.entry(rank).or_insert(PeerTraffic { rank, ..PeerTraffic::default() });
        let messages =
            if row.function == Function::NcclSend { &mut peer.messages_sent } else { &mut peer.messages_received };
        *messages = messages.saturating_add(row.totals.calls);
        peer.bytes_sent = peer.bytes_sent.saturating_add(row.totals.bytes_sent);
        peer.bytes_received = peer.bytes_received.saturating_add(row.totals.bytes_received);
    }
    peers.into_values().collect()
}

impl Joined<'_> {
    fn peer(&self, rank: Option<u32>) -> Peer {
        let world = |rank| self.team.and_then(|team| team.world_rank(rank)).map_or(Peer::Other, Peer::Rank);
        rank.map_or(Peer::None, world)
    }

    /// Communicators run side by side, so each gets a thread's track.
    fn event(&self, operation: &Operation) -> Event {
        let Operation { function, bytes, peer, start, nanoseconds, .. } = *operation;
        let (bytes_sent, bytes_received) = traffic(function, bytes, self.member.ranks, peer == Some(self.member.rank));
        Event {
            function,
            site: operation.site.or(Some(self.label)),
            communicator: Some(self.member.id),
            sequence: is_numbered(operation).then_some(operation.number),
            thread: self.position as u32,
            peer: self.peer(peer),
            tag: Tag::None,
            start,
            nanoseconds,
            bytes_sent,
            bytes_received,
        }
    }

    fn arguments(&self, operation: &Operation) -> Arguments {
        Arguments {
            communicator: Some(self.member.id),
            sequence: is_numbered(operation).then_some(operation.number),
            peer: self.peer(operation.peer),
            bytes: operation.bytes,
            ..Arguments::new(operation.function)
        }
    }

    /// What holds the rank up on this communicator. `is_still` if it has called nothing since the roster was made.
    fn waiting(&self, detail: &Detail, is_still: bool) -> Option<InProgress> {
        let own =
            |operation: &&Operation| operation.communicator == self.member.id && operation.exchange != Exchange::Whole;
        let running: Vec<_> = detail.open.iter().filter(own).filter(|open| open.stage == Stage::Running).collect();
        let oldest = running.iter().copied().min_by_key(|running| (running.is_message(), running.number));
        let connecting =
            || detail.open.iter().filter(own).find(|open| open.stage == Stage::Called && open.is_message());
        let unseen = || self.unmatched(detail.log.iter().chain(&detail.open).filter(own)).filter(|_| is_still);
        let first = oldest.or_else(unseen).or_else(connecting)?;
        let mut awaited: Vec<_> = running.iter().filter(|it| it.is_message()).map(|it| self.arguments(it)).collect();
        let mut call = self.arguments(first);
        if first.exchange == Exchange::Part {
            call = Arguments { function: Function::NcclAlltoAll, peer: Peer::None, ..call };
        } else if let Some(position) = awaited.iter().position(|other| *other == call) {
            awaited.remove(position);
        }
        let (thread, site) = (self.position as u32, first.site.or(Some(self.label)));
        Some(InProgress { thread, site, since: first.start, call, awaited, more_awaited: 0 })
    }

    /// The first collective that cannot have finished, whatever its kernel events have said.
    fn unmatched<'a>(&self, operations: impl Iterator<Item = &'a Operation>) -> Option<&'a Operation> {
        let team = self.team?;
        let cannot_finish = |operation: &&Operation| {
            Some(operation.number) == team.disputed
                || (operation.number > team.reached && operation.function.synchronizes())
        };
        let is_beyond = |it: &Operation| it.stage == Stage::Finished && it.number > team.reached;
        let unseen = operations
            .filter(|it| (matches!(it.stage, Stage::Called | Stage::Unobserved) || is_beyond(it)) && is_numbered(it));
        unseen.filter(cannot_finish).min_by_key(|operation| operation.number)
    }
}
