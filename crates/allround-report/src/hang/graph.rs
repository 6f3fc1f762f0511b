//! Who waits for whom, counting only what is still pending.

use std::collections::{BTreeMap, HashMap};

use allround_record::{Arguments, Function, InProgress, Kind, Peer, Tag};

use super::Scene;
use super::ledger::{Outstanding, outstanding};
use super::state::needs;
use crate::symbols::PlaceId;

/// A collective is a node of its own, which keeps the edges linear in the number of ranks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Node {
    Rank(u32),
    Collective { communicator: u64, sequence: u64 },
}

/// How far an operation has come. Of a call's operations, those that are least far hold it up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// The other side has not done its part.
    Pending,
    /// It may be complete by now.
    Doubtful,
    /// Both sides have done theirs.
    Matched,
}

/// A rank's need for a message, a lock or a collective.
#[derive(Clone, Copy)]
pub struct Need<'a> {
    pub rank: u32,
    /// The call that it is in, and where.
    pub call: (Function, PlaceId),
    pub operation: &'a Arguments,
    pub stage: Stage,
}

#[derive(Default)]
pub struct Graph<'a> {
    /// Has an entry for each rank that is held up, even if it is not known by what.
    pub needs: BTreeMap<u32, Vec<Need<'a>>>,
    /// The members that have not reached each collective.
    pub not_arrived: HashMap<Node, Vec<u32>>,
}

impl Need<'_> {
    pub fn target(&self) -> Option<Node> {
        match *self.operation {
            Arguments { function, communicator, sequence, .. } if function.is_ordered() => {
                Some(Node::Collective { communicator: communicator?, sequence: sequence? })
            }
            Arguments { peer: Peer::Rank(peer), .. } => Some(Node::Rank(peer)),
            _ => None,
        }
    }

    /// An exchange lists its receiving half apart.
    pub fn sends(&self) -> bool {
        matches!(self.operation.function.kind(), Kind::Send | Kind::Exchange)
    }

    pub fn receives(&self) -> bool {
        matches!(self.operation.function.kind(), Kind::Receive | Kind::Probe)
    }

    fn is_taken_by(&self, receive: &Self) -> bool {
        let (sent, wanted) = (self.operation, receive.operation);
        (self.sends() && receive.receives() && sent.communicator == wanted.communicator)
            && (sent.peer == Peer::Rank(receive.rank) && [Peer::Any, Peer::Rank(self.rank)].contains(&wanted.peer))
            && [Tag::Any, sent.tag].contains(&wanted.tag)
    }
}

impl<'a> Graph<'a> {
    pub fn new(scene: &Scene<'a>) -> Self {
        let mut graph = Self::default();
        let listed = |rank, place, call: &'a InProgress| {
            needs(call).map(move |operation| Need {
                rank,
                call: (call.call.function, place),
                operation,
                stage: Stage::Pending,
            })
        };
        // By the rank that each is to or from, or for any rank.
        let mut messages = HashMap::<_, Vec<_>>::new();
        for (state, (activity, call)) in scene.states.iter().flat_map(|it| it.calls().map(move |call| (it, call))) {
            for need in listed(state.rank, activity.place, call) {
                messages.entry((need.rank, need.operation.peer, need.sends())).or_default().push(need);
            }
        }
        let is_matched = |need: &Need, peer: u32| {
            let theirs = [Peer::Rank(need.rank), Peer::Any].map(|own| messages.get(&(peer, own, !need.sends())));
            // A nonblocking send has been counted, and may have gone to another receive.
            let is_blocking = |send: &Need| send.operation.function == send.call.0 || !need.receives();
            theirs
                .into_iter()
                .flatten()
                .flatten()
                .any(|it| need.is_taken_by(it) || it.is_taken_by(need) && is_blocking(it))
        };
        for state in scene.states {
            for (activity, call) in state.blocked() {
                let mut own: Vec<_> = listed(state.rank, activity.place, call).collect();
                let (is_only, mut counts) = (own.len() == 1 && call.more_awaited == 0, Counts::default());
                for index in 0..own.len() {
                    let need = &own[index];
                    own[index].stage = match need.target() {
                        Some(Node::Rank(peer)) if is_matched(need, peer) => Stage::Matched,
                        Some(Node::Rank(peer)) if need.receives() || need.sends() => {
                            counts.stage(scene, need, peer, &own)
                        }
                        Some(node @ Node::Collective { .. }) if graph.absent_from(scene, node).is_empty() => {
                            Stage::Matched
                        }
                        Some(_) if need.operation.function.synchronizes() => Stage::Pending,
                        _ => Stage::Doubtful,
                    };
                }
                let least = own.iter().map(|need| need.stage).min();
                own.retain(|need| Some(need.stage) == least);
                // A call that has one doubtful operation left is held up by that.
                if least == Some(Stage::Doubtful) && (is_only || own.len() == 1 && call.more_awaited == 0) {
                    own[0].stage = Stage::Pending;
                }
                graph.needs.entry(state.rank).or_default().extend(own);
            }
        }
        graph
    }

    fn absent_from(&mut self, scene: &Scene, node: Node) -> &[u32] {
        let Node::Collective { communicator, sequence } = node else { return &[] };
        self.not_arrived.entry(node).or_insert_with(|| {
            let behind = |rank: &u32| scene.state(*rank).is_none_or(|state| !state.has_entered(communicator, sequence));
            scene.members(Some(communicator)).filter(behind).collect()
        })
    }

    /// A cycle of needs that have come no further than `stage`. It is a depth-first search with a stack of its own,
    /// since a ring of ranks can be as long as the job.
    pub fn find_cycle(&self, stage: Stage) -> Option<Vec<Need<'a>>> {
        let edges = |node: Node| -> Vec<(Node, Option<Need<'a>>)> {
            let Node::Rank(rank) = node else {
                return self.not_arrived[&node].iter().rev().map(|&rank| (Node::Rank(rank), None)).collect();
            };
            let open = self.needs.get(&rank).into_iter().flatten().filter(|need| need.stage <= stage);
            // The target of a one-sided call has done its part by being in MPI.
            let open = open.filter(|need| need.sends() || need.receives() || need.operation.function.is_ordered());
            open.rev().filter_map(|&need| Some((need.target()?, Some(need)))).collect()
        };
        // The place on the path of each node that is on it, and `None` for those that are done.
        let mut seen: HashMap<Node, Option<usize>> = HashMap::new();
        for start in self.needs.keys().map(|&rank| Node::Rank(rank)) {
            if seen.contains_key(&start) {
                continue;
            }
            seen.insert(start, Some(0));
            let mut path = vec![(start, edges(start), None)];
            while let Some((node, untried, taken)) = path.last_mut() {
                let Some((next, need)) = untried.pop() else {
                    seen.insert(*node, None);
                    path.pop();
                    continue;
                };
                *taken = need;
                match seen.get(&next) {
                    Some(&Some(depth)) => return Some(path[depth..].iter().filter_map(|step| step.2).collect()),
                    Some(None) => {}
                    None => {
                        seen.insert(next, Some(path.len()));
                        path.push((next, edges(next), None));
                    }
                }
            }
        }
        None
    }
}

/// The outstanding messages between one rank and its peers, by sender and receiver, which its receives take in turn.
#[derive(Default)]
struct Counts(HashMap<(u32, u32), Option<Outstanding>>);

impl Counts {
    fn stage(&mut self, scene: &Scene, need: &Need, peer: u32, all: &[Need]) -> Stage {
        let (from, to) = if need.receives() { (peer, need.rank) } else { (need.rank, peer) };
        let Some(left) = self.0.entry((from, to)).or_insert_with(|| outstanding(scene, from, to)) else {
            return Stage::Doubtful;
        };
        let Arguments { function, communicator, tag, bytes, .. } = *need.operation;
        let fits = |envelope: &(_, _)| envelope.0 == communicator && [Tag::Any, envelope.1].contains(&tag);
        let waiting = left.by_envelope.as_mut().map(|all| all.iter_mut().find(|(key, it)| fits(key) && it.count > 0));
        if need.sends() {
            /// Up to this size every MPI library sends without the receiver.
            const EAGER: u64 = 4000;
            let is_synchronous = matches!(function, Function::Issend | Function::SsendInit);
            let (is_counted, is_received) = (function != need.call.0, left.count == 0 || matches!(waiting, Some(None)));
            let has_gone = is_counted && (is_received || bytes <= EAGER && !is_synchronous && all.len() > 1);
            return if has_gone { Stage::Matched } else { Stage::Doubtful };
        }
        match waiting {
            Some(Some((_, messages))) => {
                messages.count -= 1;
                Stage::Matched
            }
            Some(None) => Stage::Pending,
            None => {
                let wanted = all.iter().filter(|it| it.receives() && it.target() == Some(Node::Rank(peer))).count();
                if left.count >= wanted as u64 { Stage::Matched } else { Stage::Doubtful }
            }
        }
    }
}
