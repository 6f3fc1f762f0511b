//! Telling a stalled call that waits for a slow rank from one that can never end, and saying why a call has failed.

use allround_shm::{Endpoint, Node, Notice, Stall};

use super::lock::Guard;
use super::mismatch::{Inquiry, is_same_collective, job_rank};
use super::waiting::State;
use crate::engine::call::{Error, Fault, NoMemory};
use crate::engine::schedule::notice::{REQUESTED, UNNUMBERED, essence};
use crate::engine::schedule::{Entry, Executor, PreparedRef, Run, Suspicion};
use crate::engine::transport::remote_rank;

/// Fails a stalled call if the ranks' calls differ. Its peers on other nodes are told of it, to do the same.
pub(super) fn audit(executor: &mut Executor<Endpoint>, id: usize, node: &Node, on_caller: bool) {
    let entry = &mut executor.entries[id];
    let Some((prepared, run)) = &entry.call else { return };
    let (group, own) = (run.series, run.admission.notice);
    if on_caller && prepared.spans_nodes && !std::mem::replace(&mut entry.is_announced, true) {
        let streams = entry.bound().into_iter().flat_map(|operation| operation.streams());
        executor.port.links.announce(own, streams.filter_map(|stream| remote_rank(stream.peer)));
    }
    let entry = &executor.entries[id];
    let Some((prepared, _)) = &entry.call else { return };
    let inquiry = Inquiry { node, members: &prepared.members, heard: executor.port.links.heard(), group, own };
    if entry.blocks_caller {
        let mut stall = Stall { group, notice: own, awaited: Default::default() };
        for peer in entry.awaited().filter(|&peer| remote_rank(peer).is_none()) {
            stall.awaited[peer as usize / 64] |= 1 << (peer % 64);
        }
        node.board(node.index()).post_stall(stall);
    }
    let suspicion = entry.awaited().find_map(|peer| suspect(&executor.entries, entry, &inquiry, peer));
    let is_confirmed = |now: &Suspicion| {
        entry
            .suspicion
            .is_some_and(|before| before.peer == now.peer && (now.stalls.is_none() || now.stalls > before.stalls))
    };
    let culprit = inquiry.suspect().or(suspicion.filter(is_confirmed).map(|suspicion| suspicion.peer));
    executor.entries[id].suspicion = suspicion;
    if let Some(peer) = culprit {
        executor.fail(id, Fault::Disagreement { peer });
    }
}

fn suspect(entries: &[Entry], entry: &Entry, inquiry: &Inquiry, peer: u32) -> Option<Suspicion> {
    let (node, own) = (inquiry.node, inquiry.own);
    let is_next_call =
        |(rank, notice): (u32, Notice)| rank == job_rank(node, peer) && notice.key.wrapping_sub(own.key) < 1 << 32;
    let has_gone_past = own.call & UNNUMBERED != 0 && inquiry.shown().any(is_next_call);
    let board = remote_rank(peer).is_none().then(|| node.board(peer));
    let is_ours = |notice: Notice| notice.key == own.key && is_same_collective(&notice, &own);
    let has_left_it_empty = board.is_some_and(|board| board.is_closed() && board.unnumbered().is_some_and(is_ours));
    if has_gone_past || has_left_it_empty {
        return Some(Suspicion { peer, stalls: None });
    }
    // Two ranks that are blocked on each other in different calls, neither of which the other has started.
    let (stalls, theirs) = board.filter(|_| entry.owner.is_some())?.stall()?;
    let index = node.index() as usize;
    let mut running = entries.iter().filter(|entry| entry.is_running()).filter_map(|entry| entry.call.as_ref());
    let is_theirs = |notice: Notice| notice.key == theirs.notice.key && essence(&notice) == essence(&theirs.notice);
    let is_mutual = (theirs.group ^ inquiry.group) & !REQUESTED == 0
        && theirs.awaited[index / 64] >> (index % 64) & 1 == 1
        && !running.any(|(_, run)| is_theirs(run.admission.notice));
    is_mutual.then_some(Suspicion { peer, stalls: Some(stalls) })
}

/// The error of a call, or of a tagged message if there is none. Naming a mismatch may take seconds, without the lock.
#[cold]
pub(super) fn explain(fault: Fault, call: Option<&(PreparedRef, Run)>, mut state: Guard<State>, node: &Node) -> Error {
    let rank = |member| job_rank(node, member);
    let Some((prepared, run)) = call else {
        return Error::Failed(match fault {
            Fault::Truncated { peer, sent, expected } => {
                format!(
                    "rank {} sent {sent} bytes, but rank {} has room for {expected}",
                    rank(peer),
                    rank(node.index())
                )
            }
            Fault::OutOfMemory { bytes } => format!("a message could not get {bytes} bytes of working memory"),
            _ => "a message was given up".into(),
        });
    };
    let (collective, mut group, mut own) = (prepared.call.collective, run.series, run.admission.notice);
    match fault {
        Fault::Disagreement { peer } | Fault::Stray { peer, .. } => {
            if let Fault::Stray { key, .. } = fault {
                group ^= REQUESTED;
                own = Notice { key, call: 0, bytes: 0 };
            }
            if own.call & UNNUMBERED != 0 {
                // With a number after all, it disputes that of the others' calls, and they fail too.
                state.executor.port.links.node.post(Notice { call: own.call & !UNNUMBERED, ..own }, true);
            }
            let heard = state.executor.port.links.heard().to_vec();
            drop(state);
            Error::Mismatch(Inquiry { node, members: &prepared.members, heard: &heard, group, own }.explain(peer))
        }
        Fault::Truncated { peer, sent, expected } => {
            Error::Truncated { collective, sender: rank(peer), sent, receiver: rank(node.index()), expected }
        }
        Fault::OutOfMemory { bytes } => Error::OutOfMemory(collective, NoMemory { bytes }),
        Fault::Abandoned => Error::Failed(format!("{} was given up", collective.name())),
    }
}
