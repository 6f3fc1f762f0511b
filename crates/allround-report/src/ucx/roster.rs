//! Restates recordings of UCX in the terms that the analysis knows: ranks in place of workers, and one list of tags.

use std::collections::{BTreeMap, HashMap};

use allround_record::ucx::Party;
use allround_record::{Arguments, Ending, Function, Kind, Peer, PeerTraffic, Recording, Row, Tag};

use super::EndpointUse;
use crate::Usage;
use crate::analysis::seconds;

/// What the numbers in [`Tag::Value`] stand for. With an empty list, as for MPI, they are the tags themselves.
#[derive(Clone, Copy, Default)]
pub struct Tags<'a>(pub &'a [u64]);

impl Tags<'_> {
    pub fn value(self, tag: u32) -> u64 {
        self.0.get(tag as usize).copied().unwrap_or(tag.into())
    }

    pub fn name(self, function: Function, tag: u32) -> String {
        match function {
            Function::UcpAmSendNbx | Function::UcpAmSendNb | Function::UcpAmRecvDataNbx => {
                format!("handler {}", self.value(tag))
            }
            _ if self.0.is_empty() => format!("tag {tag}"),
            _ => format!("tag {:#x}", self.value(tag)),
        }
    }
}

pub struct Roster {
    ranks: u32,
    /// The rank of each worker.
    owners: HashMap<u64, u32>,
    tags: Vec<u64>,
    tag_numbers: HashMap<u64, u32>,
    endpoints: Vec<EndpointUse>,
}

impl Roster {
    pub fn new(ranks: u32, owners: HashMap<u64, u32>) -> Self {
        Self { ranks, owners, tags: Vec::new(), tag_numbers: HashMap::new(), endpoints: Vec::new() }
    }

    pub fn tags(&self) -> Tags<'_> {
        Tags(&self.tags)
    }

    pub fn take_endpoints(&mut self) -> Vec<EndpointUse> {
        self.endpoints
            .sort_by_key(|row| std::cmp::Reverse(row.usage.bytes_sent.saturating_add(row.usage.bytes_received)));
        std::mem::take(&mut self.endpoints)
    }

    pub fn adopt(&mut self, recording: &mut Recording, rank: u32) {
        (recording.rank, recording.ranks) = (rank, self.ranks);
        let parties: HashMap<u64, Party> = recording.communicators.iter().map(|it| (it.id, Party::of(it))).collect();
        self.add_endpoints(recording, &parties);
        // The thread that shows waits may not have looked again.
        if recording.ending == Ending::Finalized {
            recording.in_progress.clear();
        }
        for row in &mut recording.rows {
            row.tag = self.renumber(row.tag, &recording.wide_tags);
        }
        for call in &mut recording.in_progress {
            for request in [&mut call.call].into_iter().chain(&mut call.awaited) {
                request.tag = self.renumber(request.tag, &recording.wide_tags);
                self.address(request, request.communicator.and_then(|id| parties.get(&id).copied()), rank);
            }
        }
    }

    fn renumber(&mut self, tag: Tag, own: &[u64]) -> Tag {
        let Tag::Value(number) = tag else { return tag };
        let Some(&value) = own.get(number as usize) else { return Tag::Other };
        Tag::Value(*self.tag_numbers.entry(value).or_insert_with(|| {
            self.tags.push(value);
            self.tags.len() as u32 - 1
        }))
    }

    fn peer(&self, party: Party) -> Option<u32> {
        if let Party::Endpoint { to } = party { self.owners.get(&to).copied() } else { None }
    }

    /// Says whom a request waits for. A send and its receive then both name the receiving worker.
    fn address(&self, request: &mut Arguments, party: Option<Party>, rank: u32) {
        let receives = matches!(request.function.kind(), Kind::Receive | Kind::Probe);
        match party.map(|party| (party, self.peer(party))) {
            Some((Party::Endpoint { to }, Some(peer))) => {
                (request.peer, request.communicator) = (Peer::Rank(peer), Some(to))
            }
            // A tagged receive names no sender, but there may be only one.
            Some((Party::Worker(_), _)) if receives => {
                request.peer = if self.ranks == 2 { Peer::Rank(rank ^ 1) } else { Peer::Any }
            }
            _ => {}
        }
    }

    fn add_endpoints(&mut self, recording: &mut Recording, parties: &HashMap<u64, Party>) {
        let mut usages: BTreeMap<Option<u64>, Usage> = BTreeMap::new();
        let mut peers: BTreeMap<u32, PeerTraffic> = BTreeMap::new();
        let peer = |id: Option<u64>| self.peer(*parties.get(&id?)?);
        for row in &recording.rows {
            let totals = row.totals;
            *usages.entry(row.communicator).or_default() += Usage {
                unfinished_calls: 0,
                unfinished_seconds: 0.0,
                calls: totals.calls,
                engine_calls: 0,
                operations: totals.operations,
                bytes_sent: totals.bytes_sent,
                bytes_received: totals.bytes_received,
                seconds: seconds(totals.nanoseconds),
            };
            if let Some(rank) = peer(row.communicator) {
                add_traffic(peers.entry(rank).or_insert(PeerTraffic { rank, ..PeerTraffic::default() }), row);
            }
        }
        let names: HashMap<u64, &str> = recording.communicators.iter().map(|it| (it.id, it.name.as_str())).collect();
        let rows = usages.into_iter().map(|(id, usage)| EndpointUse {
            rank: recording.rank,
            name: id.and_then(|id| names.get(&id).copied()).unwrap_or("other").into(),
            peer: peer(id),
            usage,
        });
        let rows: Vec<_> = rows.collect();
        self.endpoints.extend(rows);
        recording.peers = peers.into_values().collect();
    }
}

fn add_traffic(traffic: &mut PeerTraffic, Row { function, totals, .. }: &Row) {
    let add = |sum: &mut u64, amount: u64| *sum = sum.saturating_add(amount);
    match function.kind() {
        Kind::Send => {
            add(&mut traffic.messages_sent, totals.operations);
            add(&mut traffic.bytes_sent, totals.bytes_sent);
        }
        Kind::OneSided => {
            add(&mut traffic.one_sided_calls, totals.operations);
            add(&mut traffic.bytes_put, totals.bytes_sent);
            add(&mut traffic.bytes_got, totals.bytes_received);
        }
        _ => {}
    }
}
