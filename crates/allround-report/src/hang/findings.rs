//! Follows the waits to those who cause them, and says so.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use allround_record::{Ending, Function, Kind, Peer, Tag};

use super::graph::{Graph, Need, Node, Stage};
use super::ledger::outstanding;
use super::state::{Life, RankState};
use super::{Diagnosis, Scene, groups};
use crate::RankSet;
use crate::analysis::seconds;
use crate::symbols::PlaceId;
use crate::text::{counted, duration};

const STEPS_SHOWN: usize = 6;

/// A rank that does not run holds up the others, whatever call it is in.
pub(super) fn find_lost(scene: &Scene, diagnosis: &mut Diagnosis) {
    let lost = || scene.states.iter().filter(|state| state.life != Life::Active);
    let Some(first) = lost().next() else { return };
    let ranks: RankSet = lost().map(|state| state.rank).collect();
    let what = match first.life {
        Life::Stopped(silence) => {
            let subject = ranks.with("is stopped", "are stopped");
            format!("{subject}, as by SIGSTOP or a debugger, with no sign of life for {}", duration(seconds(silence)))
        }
        _ if !diagnosis.waiting => return,
        Life::Silent(silence) => {
            format!("{ranks} had died or been stopped {} before the others", duration(seconds(silence)))
        }
        Life::Dead | Life::Active => ranks.with("is dead", "are dead"),
    };
    let waiting: RankSet = scene.states.iter().filter(|it| it.blocked().next().is_some()).map(|it| it.rank).collect();
    let others = if waiting.is_empty() { String::new() } else { format!(", and {}", scene.wait(&waiting)) };
    diagnosis.add(format!("{what}{others}; {}", whereabouts(scene, first.rank)), ranks.iter());
}

pub(super) fn explain(scene: &Scene, graph: &Graph, diagnosis: &mut Diagnosis) {
    let mut inquiry = Inquiry { scene, graph, diagnosis };
    inquiry.find_unstarted();
    inquiry.find_lock_holders();
    let cycle = graph.find_cycle(Stage::Pending);
    cycle.iter().for_each(|cycle| inquiry.explain_cycle(cycle));
    inquiry.find_absent();
    inquiry.find_missing_senders();
    if inquiry.diagnosis.findings.is_empty() {
        match graph.find_cycle(Stage::Doubtful) {
            Some(cycle) => inquiry.explain_cycle(&cycle),
            None => inquiry.describe_unexplained(),
        }
    }
}

struct Inquiry<'a> {
    scene: &'a Scene<'a>,
    graph: &'a Graph<'a>,
    diagnosis: &'a mut Diagnosis,
}

impl<'a> Inquiry<'a> {
    fn needs(&self) -> impl Iterator<Item = &'a Need<'a>> + use<'a> {
        self.graph.needs.values().flatten()
    }

    fn call(&self, need: &Need) -> String {
        self.scene.call_at(need.call.0, need.call.1)
    }

    /// The ranks of some needs, and where the first waits.
    fn waiters(&self, needs: &[&Need]) -> String {
        format!("{} in {}", self.scene.wait(&needs.iter().map(|need| need.rank).collect()), self.call(needs[0]))
    }

    fn is_working(&self, rank: u32) -> bool {
        self.scene.state(rank).is_some_and(RankState::is_working)
    }

    fn add_hang(&mut self, finding: String, culprits: impl IntoIterator<Item = u32>) {
        self.diagnosis.hung = true;
        self.diagnosis.add(finding, culprits);
    }

    fn find_unstarted(&mut self) {
        let starting: Vec<_> = self.needs().filter(|need| need.call.0 == Function::Init).collect();
        let absent = self.scene.states.iter().map(|it| it.rank).collect::<RankSet>().complement(self.scene.ranks);
        if !starting.is_empty() && !absent.is_empty() {
            let (subject, waiters) = (absent.with("has", "have"), self.waiters(&starting));
            self.add_hang(format!("{subject} not called MPI_Init, and {waiters}"), absent.iter());
            self.diagnosis.absent_ranks = absent;
        }
    }

    fn find_lock_holders(&mut self) {
        let is_one_sided = |need: &&Need| matches!(need.operation.function.kind(), Kind::Epoch | Kind::OneSided);
        let mut by_lock = BTreeMap::<_, Vec<_>>::new();
        for need in self.needs().filter(is_one_sided) {
            by_lock.entry((need.operation.communicator, need.operation.peer)).or_default().push(need);
        }
        for ((window, target), needs) in by_lock {
            // Locks may be shared, and a call may wait only because its target makes no progress.
            let is_away = matches!(target, Peer::Rank(rank) if !self.graph.needs.contains_key(&rank));
            let waiting: HashSet<_> = needs.iter().map(|need| need.rank).collect();
            let others = self.scene.states.iter().filter(|state| !waiting.contains(&state.rank));
            let holders: Vec<_> = others.filter_map(|it| Some((it.rank, it.ledger.lock(window, target)?))).collect();
            let is_asking = matches!(needs[0].call.0, Function::WinLock | Function::WinLockAll);
            let Some(&(first, (function, place))) = holders.first().filter(|_| is_asking || !is_away) else { continue };
            let ranks: RankSet = holders.iter().map(|(rank, _)| *rank).collect();
            let on = if let Peer::Rank(target) = target { format!(" on rank {target}") } else { String::new() };
            let (taken, waiters) = (self.scene.call_at(function, place), self.waiters(&needs));
            let holds = format!("{} the lock{on} for which {waiters}", ranks.with("holds", "hold"));
            self.diagnosis.hung |= !self.is_working(first);
            self.diagnosis.add(format!("{holds}, taken in {taken}; {}", whereabouts(self.scene, first)), ranks.iter());
        }
    }

    /// Ranks that others wait for, and that wait for nobody.
    fn find_absent(&mut self) {
        /// The absent ranks, the needs for them, and the targets already counted.
        type Parties<'a> = (BTreeSet<u32>, Vec<&'a Need<'a>>, HashSet<Node>);
        let is_free = |rank: &u32| !self.graph.needs.contains_key(rank);
        let free_of = |(&node, ranks): (&Node, &Vec<u32>)| (node, ranks.iter().copied().filter(is_free).collect());
        let free: HashMap<Node, Vec<u32>> = self.graph.not_arrived.iter().map(free_of).collect();
        let mut by_call: BTreeMap<(Stage, u8, (Function, PlaceId), Function), Parties> = BTreeMap::new();
        for need in self.needs() {
            let Some(target) = need.target() else { continue };
            let (order, absent) = match &target {
                Node::Rank(peer) if is_free(peer) => (2 * u8::from(!need.receives()), std::slice::from_ref(peer)),
                Node::Collective { .. } if !free[&target].is_empty() => (1, free[&target].as_slice()),
                _ => continue,
            };
            let parties = by_call.entry((need.stage, order, need.call, need.operation.function)).or_default();
            parties.1.push(need);
            if parties.2.insert(target) {
                parties.0.extend(absent);
            }
        }
        // Where one rank is surely awaited, those that only may be are no culprits.
        let surest = by_call.keys().next().map(|key| key.0);
        by_call.retain(|key, _| Some(key.0) == surest);
        let all = by_call.values().flat_map(|(absent, ..)| absent).copied();
        let all: RankSet = all.chain(self.diagnosis.absent_ranks.iter()).collect();
        // A rank that still makes calls is the lesser suspect.
        let is_still =
            |rank: &u32| self.scene.state(*rank).is_none_or(|it| it.activities[0].is_long() || !it.is_working());
        let still: RankSet = all.iter().filter(is_still).collect();
        let culprits = if still.is_empty() { &all } else { &still };
        let mut parties: Vec<_> = by_call.into_values().collect();
        parties.sort_by_key(|(absent, ..)| !absent.iter().any(|rank| culprits.contains(*rank)));
        for (absent, needs, _) in parties {
            let first = absent.iter().copied().find(|rank| culprits.contains(*rank)).or(absent.first().copied());
            let absent = RankSet::from_iter(absent);
            let finding = if absent.iter().all(|rank| self.is_working(rank)) {
                format!("{} late: {}", absent.with("is", "are"), self.waiters(&needs))
            } else {
                let has_aborted =
                    |rank| self.scene.state(rank).is_some_and(|it| matches!(it.ending, Ending::Aborted(_)));
                self.diagnosis.hung |= !absent.iter().all(has_aborted);
                self.omission(&absent, &needs)
            };
            let first = whereabouts(self.scene, first.unwrap_or_default());
            self.diagnosis.add(format!("{finding}; {first}"), culprits.iter());
        }
        self.diagnosis.absent_ranks = all;
    }

    /// What some ranks have not done, for which these needs of one call wait.
    fn omission(&self, absent: &RankSet, needs: &[&Need]) -> String {
        let (need, waiters, operation) = (needs[0], self.waiters(needs), needs[0].operation.function);
        let envelope = if needs.len() == 1 && need.operation.tag != Tag::None {
            format!(" ({})", self.envelope(need))
        } else {
            String::new()
        };
        match () {
            () if operation.is_ordered() && operation == need.call.0 => {
                let wait = self.scene.wait(&needs.iter().map(|need| need.rank).collect());
                format!("{absent} never arrived at {}, where {wait}", self.call(need))
            }
            () if operation.is_ordered() => {
                format!("{absent} never started the {} for which {waiters}", operation.name())
            }
            () if need.stage == Stage::Matched => format!("{absent} has yet to move the message for which {waiters}"),
            () if need.receives() => {
                let near = self.near_match(need).map(|(_, words)| format!(", but {words}")).unwrap_or_default();
                format!("{absent} never sent the message for which {waiters}{envelope}{near}")
            }
            () if need.sends() => format!("{absent} never received the message with which {waiters}{envelope}"),
            () => format!("{absent} makes no progress in MPI, for which {waiters}"),
        }
    }

    fn envelope(&self, need: &Need) -> String {
        self.name_envelope(need.operation.function, (need.operation.communicator, need.operation.tag))
    }

    fn name_envelope(&self, function: Function, (communicator, tag): (Option<u64>, Tag)) -> String {
        let tag = if let Tag::Value(tag) = tag { Some(self.scene.tags.name(function, tag)) } else { None };
        let on = communicator.map(|id| format!("on {}", self.scene.communicators.name(id)));
        tag.into_iter().chain(on).collect::<Vec<_>>().join(" ")
    }

    /// A message that no receive of the waiting rank wants, and that differs from this one in one thing. Gives its sender.
    fn near_match(&self, need: &Need) -> Option<(u32, String)> {
        let (wanted, state) = (need.operation, self.scene.state(need.rank)?);
        let asked: HashSet<_> =
            state.calls().flat_map(|(_, call)| &call.awaited).map(|it| (it.peer, it.tag, it.communicator)).collect();
        let senders = self.scene.pairs.iter().filter(|pair| pair.to == need.rank).map(|pair| pair.from);
        let left = senders.filter_map(|from| Some((from, outstanding(self.scene, from, need.rank)?.by_envelope?)));
        let mut unwanted = left.flat_map(|(from, all)| all.into_iter().map(move |(envelope, it)| (from, envelope, it)));
        let (from, envelope, messages) = unwanted.find(|&(from, (communicator, tag), _)| {
            let same = [
                [Peer::Any, Peer::Rank(from)].contains(&wanted.peer),
                [Tag::Any, tag].contains(&wanted.tag),
                communicator == wanted.communicator,
            ];
            let is_asked = [Peer::Any, Peer::Rank(from)].iter().any(|peer| asked.contains(&(*peer, tag, communicator)));
            same.iter().filter(|same| !**same).count() == 1 && !is_asked
        })?;
        let (what, call) =
            (self.name_envelope(messages.call.0, envelope), self.scene.call_at(messages.call.0, messages.call.1));
        Some((from, format!("rank {from} has sent it {what} in {call}, which nobody has received")))
    }

    fn explain_cycle(&mut self, cycle: &[Need]) {
        let steps = || cycle.iter().zip(cycle.iter().cycle().skip(1));
        let is_collective = |need: &Need| need.operation.function.is_ordered();
        // A rank that has gone on to a collective has left something undone, and the others only wait for that.
        let undone = steps().find(|(need, next)| !is_collective(need) && is_collective(next));
        let arrived = |need: &Need| {
            let absent = need.target().and_then(|node| self.graph.not_arrived.get(&node)).map_or(0, Vec::len);
            self.scene.members(need.operation.communicator).count() - absent
        };
        let outvoted =
            steps().filter(|(need, next)| is_collective(need) && is_collective(next) && arrived(need) > arrived(next));
        if let Some((need, next)) = undone.or_else(|| outvoted.max_by_key(|(need, _)| arrived(need))) {
            let is_alike = |other: &&Need| other.target() == need.target() && other.call == need.call;
            let needs = if is_collective(need) { self.needs().filter(is_alike).collect() } else { vec![need] };
            // Either of two ranks may have the wrong tag.
            let near = self.near_match(need).filter(|_| need.receives()).map(|(sender, _)| [sender, need.rank]);
            let finding = self.omission(&RankSet::from_iter([next.rank]), &needs);
            let culprits = near.into_iter().flatten().chain([next.rank]);
            self.add_hang(format!("{finding}; it has gone on to {}", self.call(next)), culprits);
        }
        let said = steps().take(STEPS_SHOWN).map(|(need, next)| {
            format!("rank {} waits for rank {} in {} ({})", need.rank, next.rank, self.call(need), self.envelope(need))
        });
        let rest = (cycle.len() > STEPS_SHOWN).then(|| format!("and so on, back to rank {}", cycle[0].rank));
        let near = cycle.iter().take(STEPS_SHOWN).filter(|need| need.receives() && undone.is_none());
        let said: Vec<_> = said.chain(rest).chain(near.filter_map(|it| Some(self.near_match(it)?.1)).take(1)).collect();
        self.diagnosis.cycle = cycle.iter().map(|need| need.rank).collect();
        let finding = format!("deadlock, in a cycle of {}: {}", counted(cycle.len() as u64, "rank"), said.join("; "));
        self.add_hang(finding, cycle.iter().map(|need| need.rank));
    }

    /// For ranks that would take a message from any other.
    fn find_missing_senders(&mut self) {
        let mut by_call = BTreeMap::<_, Vec<_>>::new();
        for need in self.needs().filter(|need| need.receives() && need.operation.peer == Peer::Any) {
            by_call.entry((need.call, need.operation.communicator)).or_default().push(need);
        }
        let has_left = |it: &RankState| it.ending == Ending::Finalized || it.is_in(Function::Finalize);
        for ((_, communicator), needs) in by_call {
            let members = || self.scene.members(communicator).filter_map(|rank| self.scene.state(rank));
            if members().any(RankState::is_working) {
                // Work goes on, and whoever finishes his will send.
                self.diagnosis.waiting &= !self.diagnosis.findings.is_empty();
                continue;
            }
            let those = |test: &dyn Fn(&RankState) -> bool| members().filter(|it| test(it)).map(|it| it.rank).collect();
            let [left, asleep]: [RankSet; 2] =
                [those(&has_left), those(&|it| !self.graph.needs.contains_key(&it.rank) && !has_left(it))];
            let near = self.near_match(needs[0]);
            let wait = format!("{} for a message from any rank", self.waiters(&needs));
            let (finding, culprits) = match (near, asleep.iter().next(), left.iter().next()) {
                (Some((sender, words)), ..) => (
                    format!("{wait} ({}), but {words}", self.envelope(needs[0])),
                    RankSet::from_iter([sender, needs[0].rank]),
                ),
                (_, Some(first), _) => {
                    (format!("{wait}, and none has come; {}", whereabouts(self.scene, first)), asleep.clone())
                }
                (.., Some(first)) => {
                    (format!("{left} left early, while {wait}; {}", whereabouts(self.scene, first)), left.clone())
                }
                _ if !self.diagnosis.findings.is_empty() || members().next().is_none() => continue,
                _ => (format!("{wait}, and none has come: all that could send it are waiting too"), RankSet::default()),
            };
            self.add_hang(finding, culprits.iter());
        }
    }

    fn describe_unexplained(&mut self) {
        let mut by_call: BTreeMap<(&str, (Function, PlaceId)), Vec<u32>> = BTreeMap::new();
        for state in self.scene.states.iter().filter(|_| self.diagnosis.waiting) {
            for (activity, call) in state.blocked() {
                let function = call.call.function;
                let why = self.graph.needs[&state.rank].first().map_or(unasked(function), |need| self.why(need));
                by_call.entry((why, (function, activity.place))).or_default().push(state.rank);
            }
        }
        for ((why, (function, place)), ranks) in by_call {
            let wait = self.scene.wait(&ranks.into_iter().collect());
            self.diagnosis.add(format!("{wait} in {}, {why}", self.scene.call_at(function, place)), None);
        }
    }

    fn why(&self, need: &Need) -> &'static str {
        match (need.target(), need.stage) {
            (None, _) | (_, Stage::Matched) if need.operation.function.is_io() => {
                "which does not return: the file system is slow or stalled"
            }
            (None, _) if need.operation.peer == Peer::Any => "for a message from any rank, and none has come",
            (None, _) => unasked(need.operation.function),
            (Some(Node::Rank(_)), Stage::Matched) => {
                "although the other side is there: the transfer is slow or stalled"
            }
            (_, Stage::Matched) => "although every member has entered it: the transfer is slow or stalled",
            _ => "for ranks that are waiting themselves",
        }
    }
}

/// Why a call waits that names no other rank.
fn unasked(function: Function) -> &'static str {
    match function {
        Function::UcpWorkerProgress | Function::UcpWorkerWait => {
            "with no request outstanding: for an active message, a put or a connection, which may come from anyone"
        }
        Function::Init => "which every rank has called: the launcher or the network is slow or stalled",
        _ => "for something that is not recorded",
    }
}

fn whereabouts(scene: &Scene, rank: u32) -> String {
    let Some(state) = scene.state(rank) else { return format!("rank {rank} has no readable recording") };
    format!("rank {rank} (on {}): {}", state.host, groups::describe(scene, state, &state.activities[0]))
}
