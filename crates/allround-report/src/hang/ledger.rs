//! Which messages have been sent and not received, and which locks are held. It all follows from the exact counts, so
//! nothing has to ask MPI which requests of a wait are complete.

use std::collections::BTreeMap;

use allround_record::{Ending, Function, Kind, Peer, Recording, Row, Tag};

use super::Scene;
use crate::symbols::{PlaceId, SiteMap};

/// A communicator and a tag.
pub type Envelope = (Option<u64>, Tag);

/// One rank's side.
#[derive(Default)]
pub struct Ledger {
    /// False if it has not counted every message, or if its API's messages cannot be paired.
    is_whole: bool,
    /// Ascending by sender.
    received: Vec<(u32, u64)>,
    /// By peer, of those that were sent and of those that were received, each with the call that had fewest.
    messages: [BTreeMap<(u32, Envelope), Messages>; 2],
    /// By window and target, which is none for all.
    locks: BTreeMap<(Option<u64>, Peer), (i64, PlaceId)>,
}

#[derive(Clone, Copy)]
pub struct Messages {
    pub count: u64,
    pub call: (Function, PlaceId),
    fewest: u64,
}

/// The messages from one rank that another has not finished receiving.
pub struct Outstanding {
    pub count: u64,
    /// `None` where tags have been folded away.
    pub by_envelope: Option<BTreeMap<Envelope, Messages>>,
}

impl Ledger {
    pub fn of(recording: &Recording, sites: &SiteMap) -> Self {
        let is_whole = recording.api.has_journal() && recording.paused == 0 && !recording.failed;
        let mut ledger = Self { is_whole, ..Self::default() };
        // A rank that has finished waits for nothing, and what it sent is in the job's pairs.
        if is_whole && recording.ending != Ending::Finalized {
            ledger.received = recording.peers.iter().map(|peer| (peer.rank, peer.messages_received)).collect();
            recording.rows.iter().for_each(|row| ledger.add(row, sites.get(row.site)));
        }
        ledger
    }

    fn add(&mut self, row: &Row, place: PlaceId) {
        let (count, call) = (row.totals.operations, (row.function, place));
        // An exchange has both its halves in rows of one function. Counted both ways, they cancel between the ranks.
        let ways = match row.function.kind() {
            Kind::Send => 0..1,
            Kind::Receive => 1..2,
            Kind::Exchange => 0..2,
            _ => 0..0,
        };
        if let (Peer::Rank(peer), 1..) = (row.peer, count) {
            for messages in &mut self.messages[ways] {
                let all = messages.entry((peer, (row.communicator, row.tag)));
                let all = all.or_insert(Messages { count: 0, call, fewest: count });
                all.count = all.count.saturating_add(count);
                if count < all.fewest {
                    (all.call, all.fewest) = (call, count);
                }
            }
        }
        let calls = row.totals.calls as i64;
        let change = match row.function {
            Function::WinLock | Function::WinLockAll => calls,
            Function::WinUnlock | Function::WinUnlockAll => calls.wrapping_neg(),
            _ => return,
        };
        let (held, taken_at) = self.locks.entry((row.communicator, row.peer)).or_default();
        (*held, *taken_at) = (held.wrapping_add(change), if change > 0 { place } else { *taken_at });
    }

    /// The call with which it has locked this target of a window, if it holds that lock.
    pub fn lock(&self, window: Option<u64>, target: Peer) -> Option<(Function, PlaceId)> {
        let mut held = self.locks.iter().filter(|((own, _), (held, _))| *own == window && *held > 0);
        let ((_, own), (_, place)) =
            held.find(|((_, own), _)| *own == target || [*own, target].contains(&Peer::None))?;
        Some((if *own == Peer::None { Function::WinLockAll } else { Function::WinLock }, *place))
    }

    fn with(&self, way: usize, peer: u32) -> impl Iterator<Item = (Envelope, Messages)> {
        let all = self.messages[way].range((peer, (None, Tag::None))..);
        all.take_while(move |((own, _), _)| *own == peer).map(|((_, envelope), messages)| (*envelope, *messages))
    }
}

/// `None` if the counts cannot tell.
pub fn outstanding(scene: &Scene, from: u32, to: u32) -> Option<Outstanding> {
    let [sender, receiver] = [from, to].map(|rank| scene.state(rank).map(|it| &it.ledger).filter(|it| it.is_whole));
    let (sender, receiver) = (sender?, receiver?);
    let sent = scene.pairs.binary_search_by_key(&(from, to), |pair| (pair.from, pair.to));
    let received = receiver.received.binary_search_by_key(&from, |(peer, _)| *peer);
    let sent = sent.map_or(0, |index| scene.pairs[index].messages);
    // A blocking send is counted on its return, which may come after the receive's.
    let count = sent.saturating_sub(received.map_or(0, |index| receiver.received[index].1));
    let mut left: BTreeMap<_, _> = sender.with(0, to).filter(|_| count > 0).collect();
    for (envelope, received) in receiver.with(1, from) {
        left.entry(envelope).and_modify(|it| it.count = it.count.saturating_sub(received.count));
    }
    left.retain(|_, messages| messages.count > 0);
    let is_labelled = left.keys().all(|(communicator, tag)| communicator.is_some() && matches!(tag, Tag::Value(_)));
    let adds_up = left.values().fold(0, |sum, messages| messages.count.saturating_add(sum)) == count;
    Some(Outstanding { count, by_envelope: (is_labelled && adds_up).then_some(left) })
}
