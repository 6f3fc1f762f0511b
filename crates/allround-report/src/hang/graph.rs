//! Follows who waits for whom, to a rank that waits for nobody or round a cycle.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use allround_record::{Arguments, Function, Kind, Peer, Tag};

use super::state::{Doing, needs};
use super::{Diagnosis, Scene, groups};
use crate::RankSet;
use crate::symbols::PlaceId;
use crate::text::counted;

const STEPS_SHOWN: usize = 6;

/// A collective is a node of its own, which keeps the edges linear in the number of ranks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Node {
    Rank(u32),
    Collective { communicator: u64, sequence: u64 },
}

/// A rank's need for a message or a collective.
#[derive(Clone, Copy)]
struct Need<'a> {
    rank: u32,
    /// The call that it is in, and where.
    call: (Function, PlaceId),
    operation: &'a Arguments,
    /// Of several requests in one wait, any may be complete by now.
    certain: bool,
}

#[derive(Default)]
struct Graph<'a> {
    needs: BTreeMap<u32, Vec<Need<'a>>>,
    /// The members that have not reached each collective.
    not_arrived: HashMap<Node, Vec<u32>>,
}

pub(super) fn find(scene: &Scene, diagnosis: &mut Diagnosis) {
    let graph = Graph::new(scene);
    graph.find_absent(scene, diagnosis);
    let doubtful = || diagnosis.absent_ranks.is_empty().then(|| graph.find_cycle(false)).flatten();
    if let Some(cycle) = graph.find_cycle(true).or_else(doubtful) {
        diagnosis.findings.push(describe_cycle(scene, &cycle));
        diagnosis.cycle = cycle.iter().map(|need| need.rank).collect();
    }
    if diagnosis.findings.is_empty() && diagnosis.waiting {
        diagnosis.findings = graph.describe_unexplained(scene);
    }
}

impl Need<'_> {
    fn target(&self) -> Option<Node> {
        match *self.operation {
            Arguments { function, communicator, sequence, .. } if function.is_ordered() => {
                Some(Node::Collective { communicator: communicator?, sequence: sequence? })
            }
            Arguments { peer: Peer::Rank(peer), .. } => Some(Node::Rank(peer)),
            _ => None,
        }
    }

    /// An exchange lists its receiving half apart.
    fn sends(&self) -> bool {
        matches!(self.operation.function.kind(), Kind::Send | Kind::Exchange)
    }

    fn receives(&self) -> bool {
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
    fn new(scene: &Scene<'a>) -> Self {
        let mut graph = Self::default();
        for state in scene.states {
            for (activity, call) in state.blocked(scene.alive) {
                let (rank, certain) = (state.rank, needs(call).count() == 1 && call.more_awaited == 0);
                let own = needs(call).map(|operation| Need {
                    rank,
                    call: (call.call.function, activity.place),
                    operation,
                    certain,
                });
                graph.needs.entry(rank).or_default().extend(own);
            }
        }
        for target in graph.needs.values().flatten().filter_map(Need::target) {
            let Node::Collective { communicator, sequence } = target else { continue };
            graph.not_arrived.entry(target).or_insert_with(|| {
                let members = scene.communicators.get(communicator).into_iter().flat_map(|known| known.members.iter());
                let behind = |rank| scene.state(rank).is_none_or(|state| !state.has_entered(communicator, sequence));
                members.filter(|&rank| rank < scene.ranks && behind(rank)).collect()
            });
        }
        graph
    }

    /// A send and a receive that match are moving data, however slowly.
    fn is_matched(&self, need: &Need) -> bool {
        let Some(Node::Rank(peer)) = need.target() else { return false };
        self.needs.get(&peer).into_iter().flatten().any(|other| need.is_taken_by(other) || other.is_taken_by(need))
    }

    fn find_absent(&self, scene: &Scene, diagnosis: &mut Diagnosis) {
        /// The absent ranks, those that wait for them, and the collectives already counted.
        type Parties = (BTreeSet<u32>, Vec<u32>, HashSet<Node>);
        let mut by_call: BTreeMap<(u8, (Function, PlaceId), Function), Parties> = BTreeMap::new();
        let is_free = |rank: &u32| !self.needs.contains_key(rank);
        let free: HashMap<Node, Vec<u32>> = self
            .not_arrived
            .iter()
            .map(|(&node, ranks)| (node, ranks.iter().copied().filter(is_free).collect()))
            .collect();
        for need in self.needs.values().flatten() {
            let Some(target) = need.target() else { continue };
            let (order, absent) = match &target {
                Node::Rank(peer) if is_free(peer) => (1 + u8::from(!need.receives()), std::slice::from_ref(peer)),
                Node::Collective { .. } if !free[&target].is_empty() => (0, free[&target].as_slice()),
                _ => continue,
            };
            let parties = by_call.entry((order, need.call, need.operation.function)).or_default();
            parties.1.push(need.rank);
            if parties.2.insert(target) {
                parties.0.extend(absent);
            }
        }

        diagnosis.absent_ranks = by_call.values().flat_map(|(absent, ..)| absent).copied().collect();
        for ((_, (function, place), operation), (absent, waiting, _)) in by_call {
            let (absent, waiting) = (RankSet::from_iter(absent), RankSet::from_iter(waiting));
            let (wait, call) = (
                if scene.alive { waiting.with("waits", "wait") } else { format!("{waiting} waited") },
                scene.call_at(function, place),
            );
            let finding = match operation.kind() {
                _ if operation.is_ordered() && operation == function => {
                    format!("{absent} never arrived at {call}, where {wait}")
                }
                _ if operation.is_ordered() => {
                    format!("{absent} never started the {} for which {wait} in {call}", operation.name())
                }
                Kind::Receive | Kind::Probe => format!("{absent} never sent the message for which {wait} in {call}"),
                Kind::Send | Kind::Exchange => {
                    format!("{absent} never received the message with which {wait} in {call}")
                }
                _ => format!("{wait} for {absent} in {call}"),
            };
            diagnosis.findings.push(format!("{finding}; {}", whereabouts(scene, &absent)));
        }
    }

    /// A depth-first search with a stack of its own, since a ring of ranks can be as long as the job.
    fn find_cycle(&self, certain_only: bool) -> Option<Vec<Need<'a>>> {
        let edges = |node: Node| -> Vec<(Node, Option<Need<'a>>)> {
            let Node::Rank(rank) = node else {
                return self.not_arrived[&node].iter().rev().map(|&rank| (Node::Rank(rank), None)).collect();
            };
            let open = self.needs.get(&rank).into_iter().flatten();
            let open = open.filter(|need| (need.certain || !certain_only) && !self.is_matched(need));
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

    fn describe_unexplained(&self, scene: &Scene) -> Vec<String> {
        let mut by_call: BTreeMap<(&str, (Function, PlaceId)), Vec<u32>> = BTreeMap::new();
        for state in scene.states {
            for activity in state.activities.iter().filter(|activity| activity.is_long()) {
                let (function, why) = match &activity.doing {
                    Doing::Call(call) if self.needs.contains_key(&state.rank) => (
                        call.call.function,
                        self.needs[&state.rank].first().map_or(unasked(call.call.function), |need| self.why(need)),
                    ),
                    Doing::Polling(function) => (*function, "polling, which does not say for whom"),
                    _ => continue,
                };
                by_call.entry((why, (function, activity.place))).or_default().push(state.rank);
            }
        }
        let finding = |((why, (function, place)), ranks)| {
            format!(
                "{} in {}, {why}",
                RankSet::from_iter::<Vec<u32>>(ranks).with("waits", "wait"),
                scene.call_at(function, place)
            )
        };
        by_call.into_iter().map(finding).collect()
    }

    fn why(&self, need: &Need) -> &'static str {
        match need.target() {
            None if need.operation.peer == Peer::Any => "for a message from any rank, and none has come",
            None => UNRECORDED,
            Some(Node::Rank(_)) if self.is_matched(need) => {
                "although the other side is there: the transfer is slow, or one is stopped"
            }
            Some(node) if self.not_arrived.get(&node).is_some_and(Vec::is_empty) => {
                "although every member has entered it: the transfer is slow, or one is stopped"
            }
            Some(_) => "for ranks that are waiting themselves",
        }
    }
}

const UNRECORDED: &str = "for something that is not recorded";

/// Why a call waits that has no request.
fn unasked(function: Function) -> &'static str {
    match function {
        Function::UcpWorkerProgress | Function::UcpWorkerWait => {
            "with no request outstanding: for an active message, a put or a connection, which may come from anyone"
        }
        _ => UNRECORDED,
    }
}

fn whereabouts(scene: &Scene, absent: &RankSet) -> String {
    let first = absent.iter().next().unwrap_or_default();
    let Some(state) = scene.state(first) else { return format!("rank {first} has no readable recording") };
    format!("rank {first} (on {}): {}", state.host, groups::describe(scene, state, &state.activities[0]))
}

fn describe_cycle(scene: &Scene, cycle: &[Need]) -> String {
    let steps = cycle.iter().zip(cycle.iter().cycle().skip(1)).take(STEPS_SHOWN).map(|(need, next)| {
        let on = need.operation.communicator.map(|id| format!("on {}", scene.communicators.name(id)));
        let tag = if let Tag::Value(tag) = need.operation.tag {
            Some(scene.tags.name(need.operation.function, tag))
        } else {
            None
        };
        let envelope = tag.into_iter().chain(on).collect::<Vec<_>>().join(" ");
        format!(
            "rank {} waits for rank {} in {} ({envelope})",
            need.rank,
            next.rank,
            scene.call_at(need.call.0, need.call.1)
        )
    });
    let rest = (cycle.len() > STEPS_SHOWN).then(|| format!("and so on, back to rank {}", cycle[0].rank));
    let steps: Vec<_> = steps.chain(rest).collect();
    format!("deadlock, in a cycle of {}: {}", counted(cycle.len() as u64, "rank"), steps.join("; "))
}
