//! Telling a stalled call that waits for a slow rank from one that can never end, since the ranks' calls differ.

use allround_shm::{Node, Notice, Stall};

use super::error::Fault;
use super::executor::{Entry, Executor};
use super::links::{Links, remote_rank};
use super::mismatch::{self, Inquiry, REQUESTED, UNNUMBERED, job_rank};

/// Grounds for taking a peer's call for another than ours. They count once two audits in a row have found them,
/// since the peer's message may have come just after our last look.
#[derive(Clone, Copy)]
pub(super) struct Suspicion {
    peer: u32,
    /// How many stalls the peer had posted, if the grounds are its stall.
    stalls: Option<u64>,
}

impl Executor<Links> {
    /// Fails a stalled operation if the ranks' calls differ. Its peers on other nodes are told of it, to do the same.
    pub(super) fn audit(&mut self, id: usize, node: &Node, on_caller: bool) {
        let entry = &mut self.entries[id];
        if on_caller && entry.origin().spans_nodes && !std::mem::replace(&mut entry.announced, true) {
            let far = entry.operation.open_lanes().iter().filter_map(|lane| remote_rank(lane.peer));
            self.transport.announce(entry.origin().notice, far);
        }
        let entry = &self.entries[id];
        let (origin, own) = (entry.origin(), entry.origin().notice);
        let inquiry =
            Inquiry { node, members: &origin.members, heard: self.transport.heard(), group: origin.group, own };
        if entry.blocks_caller {
            node.board(node.index()).post_stall(stall_of(entry));
        }
        let suspicion = awaited(entry).find_map(|peer| self.suspect(entry, &inquiry, peer));
        let confirmed = suspicion.filter(|now| {
            entry
                .suspicion
                .is_some_and(|before| before.peer == now.peer && (now.stalls.is_none() || now.stalls > before.stalls))
        });
        let culprit = inquiry.suspect().or(confirmed.map(|suspicion| suspicion.peer));
        let entry = &mut self.entries[id];
        entry.suspicion = suspicion;
        if let Some(peer) = culprit {
            entry.operation.fault = Some(Fault::Disagreement { peer });
        }
    }

    fn suspect(&self, entry: &Entry, inquiry: &Inquiry, peer: u32) -> Option<Suspicion> {
        let (node, own) = (inquiry.node, inquiry.own);
        let is_next_call =
            |(rank, notice): (u32, Notice)| rank == job_rank(node, peer) && notice.key.wrapping_sub(own.key) < 1 << 32;
        let has_gone_past = own.call & UNNUMBERED != 0 && inquiry.shown().any(is_next_call);
        let board = remote_rank(peer).is_none().then(|| node.board(peer));
        let is_ours = |notice: Notice| notice.key == own.key && mismatch::is_same_collective(&notice, &own);
        let has_left_it_empty = board.is_some_and(|board| board.is_closed() && board.unnumbered().is_some_and(is_ours));
        if has_gone_past || has_left_it_empty {
            return Some(Suspicion { peer, stalls: None });
        }
        // Two ranks that are blocked on each other in different calls, neither of which the other has started.
        let (stalls, theirs) = board.filter(|_| entry.owner.is_some())?.stall()?;
        let index = node.index() as usize;
        let is_started = |&id: &usize| {
            let notice = self.entries[id].origin().notice;
            notice.key == theirs.notice.key && mismatch::essence(&notice) == mismatch::essence(&theirs.notice)
        };
        let is_mutual = (theirs.group ^ inquiry.group) & !REQUESTED == 0
            && theirs.awaited[index / 64] >> (index % 64) & 1 == 1
            && !self.running.iter().any(is_started);
        is_mutual.then_some(Suspicion { peer, stalls: Some(stalls) })
    }
}

/// The peers without which an operation cannot go on.
fn awaited(entry: &Entry) -> impl Iterator<Item = u32> {
    let operation = &entry.operation;
    let lanes = operation.open_lanes().iter();
    lanes
        .filter(|lane| lane.is_hungry(operation.appetite(false)) || lane.outbound && !lane.finished)
        .map(|lane| lane.peer)
}

fn stall_of(entry: &Entry) -> Stall {
    let mut stall = Stall { group: entry.origin().group, notice: entry.origin().notice, awaited: Default::default() };
    for peer in awaited(entry).filter(|&peer| remote_rank(peer).is_none()) {
        stall.awaited[peer as usize / 64] |= 1 << (peer % 64);
    }
    stall
}
