//! Gathers the ranks that are doing the same thing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use allround_record::{Arguments, Ending, Function, Kind, Op, Peer, Series, Tag};
use serde::Serialize;

use super::Scene;
use super::mismatch::shared_size;
use super::position::Position;
use super::state::{Activity, Doing, Life, RankState, needs};
use crate::analysis::seconds;
use crate::text::counted;
use crate::{Frame, RankSet};

const REQUESTS_SHOWN: usize = 4;

#[derive(Serialize)]
pub struct RankGroup {
    pub ranks: RankSet,
    /// The host and process of one rank, or the hosts of several.
    pub location: String,
    pub activity: String,
    /// The call's arguments, or what it waits for.
    pub detail: String,
    /// Of the first of them, innermost first.
    pub stack: Vec<String>,
    /// The least and the most time that one of them has spent so, where that is known.
    pub seconds: Option<[f64; 2]>,
}

/// What ranks must share of an operation to be alike. The peers and tags of messages may differ.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Likeness {
    function: Function,
    communicator: Option<u64>,
    sequence: Option<u64>,
    root: Peer,
    op: Option<Op>,
    bytes: Option<u64>,
}

#[derive(Default)]
struct Gathered<'a> {
    states: Vec<&'a RankState>,
    nanoseconds: Vec<u64>,
    envelopes: BTreeMap<Likeness, (BTreeSet<Peer>, BTreeSet<Tag>)>,
    unlisted_requests: bool,
    activity: String,
    stack: &'a [Arc<Frame>],
}

pub(super) fn group<'a>(scene: &Scene<'a>) -> Vec<RankGroup> {
    let mut gathered: BTreeMap<(String, Vec<String>, BTreeSet<Likeness>), Gathered<'a>> = BTreeMap::new();
    for state in scene.states {
        for activity in &state.activities {
            let call = match &activity.doing {
                Doing::Call(call) | Doing::Listening(call) if state.ending != Ending::Finalized => Some(call),
                _ => None,
            };
            // Ranks that are merely passing through a call are alike whatever its number.
            let passing = state.alive() && !activity.is_long();
            let operations = || call.into_iter().flat_map(needs);
            let stack = match &activity.position {
                _ if state.ending == Ending::Finalized => &[],
                Some(position) => &position.stack[..],
                None if call.is_some() => &scene.places.get(activity.place).stack,
                None => &[],
            };
            // Ranks that run in the same functions are alike, whichever lines they have come to.
            let blocked = activity.position.as_ref().is_some_and(|position| position.is_blocked);
            let functions = stack.iter().skip_while(|frame| frame.is_runtime()).map(|frame| frame.name());
            let functions = functions.chain(blocked.then(String::new)).collect();
            let key = (
                describe_call(scene, state, activity),
                functions,
                operations().map(|it| likeness(it, passing)).collect(),
            );
            let group = gathered.entry(key).or_insert_with(|| Gathered {
                activity: describe(scene, state, activity),
                stack,
                ..Gathered::default()
            });
            group.states.push(state);
            // A dead rank leaves no sign of life while it computes.
            if state.ending == Ending::Unfinished && (state.alive() || !matches!(activity.doing, Doing::Outside(_))) {
                group.nanoseconds.push(activity.nanoseconds);
            }
            group.unlisted_requests |= call.is_some_and(|call| call.more_awaited > 0);
            for operation in operations() {
                let (peers, tags) = group.envelopes.entry(likeness(operation, passing)).or_default();
                peers.insert(operation.peer);
                tags.insert(operation.tag);
            }
        }
    }
    let mut groups: Vec<_> = gathered.into_values().map(|group| group.finish(scene)).collect();
    groups.sort_by_key(|group| group.ranks.iter().next());
    groups
}

pub(super) fn describe(scene: &Scene, state: &RankState, activity: &Activity) -> String {
    let position = activity.position.as_ref().filter(|_| state.ending == Ending::Unfinished);
    let position = position.filter(|it| state.life == Life::Active || !it.stack.is_empty()).map(Position::describe);
    let call = describe_call(scene, state, activity);
    position.map_or(call.clone(), |position| format!("{position}, {call}"))
}

fn describe_call(scene: &Scene, state: &RankState, activity: &Activity) -> String {
    let at = |function| scene.call_at(function, activity.place);
    let doing = match &activity.doing {
        Doing::Call(call) if call.call.function.kind() == Kind::Poll && state.api.has_journal() => {
            format!("polling with {}", at(call.call.function))
        }
        Doing::Call(call) => format!("in {}", at(call.call.function)),
        Doing::Listening(call) => format!("a thread listens in {}", at(call.call.function)),
        Doing::Queued(function) => format!("has enqueued {}, which its GPU has not begun", at(*function)),
        Doing::Outside(Some(function)) => format!("outside {}, after {}", state.api.title(), at(*function)),
        Doing::Outside(None) => format!("outside {}, with no call yet", state.api.title()),
    };
    match state.ending {
        Ending::Finalized => "finished".into(),
        Ending::Aborted(code) => format!("called MPI_Abort with code {code}, {doing}"),
        Ending::Unfinished if matches!(state.life, Life::Stopped(_)) => format!("stopped {doing}"),
        Ending::Unfinished if state.alive() => doing,
        Ending::Unfinished => format!("ended {doing}"),
    }
}

fn likeness(operation: &Arguments, passing: bool) -> Likeness {
    let Arguments { function, communicator, sequence, op, .. } = *operation;
    let root = if function.is_ordered() { operation.peer } else { Peer::None };
    Likeness {
        function,
        communicator,
        sequence: sequence.filter(|_| !passing),
        root,
        op,
        bytes: shared_size(operation),
    }
}

impl Gathered<'_> {
    fn finish(self, scene: &Scene) -> RankGroup {
        let activity = self.activity;
        let ranks: RankSet = self.states.iter().map(|state| state.rank).collect();
        let hosts: BTreeSet<&str> = self.states.iter().map(|state| state.host.as_str()).collect();
        let location = match (self.states[0], hosts.len()) {
            (only, _) if ranks.len() == 1 => format!("{}, pid {}", only.host, only.pid),
            (first, 1) => first.host.clone(),
            (_, hosts) => counted(hosts as u64, "host"),
        };
        let operations = self.envelopes.iter().take(REQUESTS_SHOWN).map(|(like, (peers, tags))| {
            let arguments = arguments(scene, like, peers, tags);
            let own = ["at", "on"].iter().any(|word| activity.contains(&format!("{} {word} ", like.function.name())));
            if own { arguments } else { format!("{}: {arguments}", like.function.name()) }
        });
        let more = self.unlisted_requests || self.envelopes.len() > REQUESTS_SHOWN;
        let detail = operations.chain(more.then(|| "and more".into())).collect::<Vec<_>>().join("; ");
        let extremes = self.nanoseconds.iter().min().zip(self.nanoseconds.iter().max());
        RankGroup {
            ranks,
            location,
            activity,
            detail,
            stack: self.stack.iter().map(ToString::to_string).collect(),
            seconds: extremes.map(|(&least, &most)| [least, most].map(seconds)),
        }
    }
}

fn arguments(scene: &Scene, like: &Likeness, peers: &BTreeSet<Peer>, tags: &BTreeSet<Tag>) -> String {
    let direction = match like.function.kind() {
        Kind::Send | Kind::Exchange => "to",
        Kind::Receive | Kind::Probe => "from",
        _ if like.function.is_ordered() => "root",
        _ => "with",
    };
    let named: RankSet =
        peers.iter().filter_map(|peer| if let Peer::Rank(rank) = peer { Some(*rank) } else { None }).collect();
    let communicator = like.communicator.map(|id| format!("on {}", scene.communicators.name(id)));
    let parts = [
        (!named.is_empty()).then(|| format!("{direction} {named}")),
        peers.contains(&Peer::Any).then(|| format!("{direction} any rank")),
        match tags.first() {
            _ if tags.len() > 1 => Some("several tags".into()),
            Some(Tag::Value(tag)) => Some(scene.tags.name(like.function, *tag)),
            Some(Tag::Any) => Some("any tag".into()),
            _ => None,
        },
        like.bytes.map(|bytes| counted(bytes, "byte")),
        like.op.map(|op| op.name_in(like.function).into()),
        communicator
            .map(|on| like.sequence.map_or(on.clone(), |sequence| format!("call {} {on}", Series::split(sequence).1))),
    ];
    parts.into_iter().flatten().collect::<Vec<String>>().join(", ")
}
