//! What one rank is doing, or was doing when it ended.

use allround_record::{
    Api, Arguments, Ending, Event, Function, InProgress, Kind, Liveness, Peer, Polling, Recording, Series,
};

use super::drift::{self, Lines};
use super::ledger::Ledger;
use super::position::{Position, Threads};
use crate::symbols::{PlaceId, SiteMap};

/// A call that began less than this many nanoseconds ago is ordinary progress.
const PATIENCE: u64 = 500_000_000;
/// How far back to look for the call at which the ranks parted ways.
const HISTORY: usize = 32;

pub struct RankState {
    pub api: Api,
    pub rank: u32,
    pub host: String,
    pub pid: u32,
    pub liveness: Liveness,
    pub life: Life,
    pub ending: Ending,
    /// One for each thread in a call, after one for a thread that works while those listen. Never empty.
    pub activities: Vec<Activity>,
    /// The last ordered calls that returned.
    pub history: Vec<Past>,
    /// What the engine said of calls that differ, and the call that then failed.
    pub mismatch: Option<(String, Option<(InProgress, PlaceId)>)>,
    pub ledger: Ledger,
    pub lines: Lines,
    /// How many ordered calls it has entered on each communicator, ascending by id.
    sequences: Vec<(u64, [u64; Series::ALL.len()])>,
    elapsed: u64,
    silence: u64,
    sign_period: Option<u64>,
}

/// How a rank that has not finished compares with the rest of its job.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Life {
    Active,
    /// Its process exists, and has not run for so many nanoseconds.
    Stopped(u64),
    /// Its process has gone, and the job goes on.
    Dead,
    /// It was stopped or dead for so long before the job ended.
    Silent(u64),
}

pub struct Activity {
    pub doing: Doing,
    pub place: PlaceId,
    /// For how long.
    pub nanoseconds: u64,
    /// From this length on it is no ordinary progress: twice what the same has lately taken, or more.
    patience: u64,
    /// Where the thread is, if it is outside the library and has been sampled.
    pub position: Option<Position>,
}

pub enum Doing {
    /// A run of polls is one call, which awaits all that they look for.
    Call(InProgress),
    /// A thread awaits a message while another works.
    Listening(InProgress),
    /// An operation of NCCL waits behind other work on its stream.
    Queued(Function),
    /// Outside MPI, after this call.
    Outside(Option<Function>),
}

pub struct Past {
    pub communicator: u64,
    pub sequence: u64,
    pub function: Function,
    pub root: Peer,
    pub place: PlaceId,
}

impl RankState {
    pub fn new(recording: &Recording, sites: &SiteMap) -> Self {
        // A wait's event may carry the number of the collective that it completed.
        let ordered = recording.events.iter().rev().filter(|event| event.function.is_ordered());
        let history = ordered.filter_map(|event| {
            let (communicator, sequence) = (event.communicator?, event.sequence?);
            Some(Past {
                communicator,
                sequence,
                function: event.function,
                root: event.peer,
                place: sites.get(event.site),
            })
        });
        let known = recording.communicators.iter();
        let mut sequences: Vec<_> = known.map(|it| (it.id, Series::ALL.map(|series| it.entered(series)))).collect();
        sequences.sort_unstable();
        let with_place = |call: &InProgress| (call.clone(), sites.get(call.site));
        Self {
            api: recording.api,
            rank: recording.rank,
            host: recording.host.clone(),
            pid: recording.pid,
            liveness: recording.liveness,
            life: Life::Active,
            ending: recording.ending,
            activities: activities(recording, sites),
            history: history.take(HISTORY).collect(),
            mismatch: recording.mismatch.as_ref().map(|it| (it.message.clone(), it.call.as_ref().map(with_place))),
            ledger: Ledger::of(recording, sites),
            lines: drift::lines(recording, sites),
            sequences,
            elapsed: recording.elapsed,
            silence: recording.silence,
            sign_period: recording.sign_period,
        }
    }

    pub fn alive(&self) -> bool {
        self.liveness != Liveness::Gone
    }

    /// Whether it has entered this call. A rank that has left optional calls out knows it by a lower number.
    pub fn has_entered(&self, communicator: u64, sequence: u64) -> bool {
        let (series, number) = Series::split(sequence);
        let found = self.sequences.binary_search_by_key(&communicator, |&(id, _)| id);
        let is_like = |need: &Arguments| {
            need.communicator == Some(communicator) && need.sequence.is_some_and(|own| Series::split(own).0 == series)
        };
        found.is_ok_and(|index| self.sequences[index].1[series as usize] >= number)
            || (series.is_optional() && self.calls().flat_map(|(_, call)| needs(call)).any(is_like))
    }

    /// Those that have not returned, but for the ones that only listen.
    pub fn calls(&self) -> impl Iterator<Item = (&Activity, &InProgress)> {
        self.activities.iter().filter_map(|it| if let Doing::Call(call) = &it.doing { Some((it, call)) } else { None })
    }

    /// The calls that hold this rank up. Those of a rank that is stopped or dead do not.
    pub fn blocked(&self) -> impl Iterator<Item = (&Activity, &InProgress)> {
        let is_active = self.ending == Ending::Unfinished && self.life == Life::Active;
        self.calls().filter(move |(activity, _)| is_active && activity.is_long())
    }

    pub fn is_in(&self, function: Function) -> bool {
        self.calls().any(|(_, call)| call.call.function == function)
    }

    /// Whether it is getting on: it has made a call lately, or is known to be running.
    pub fn is_working(&self) -> bool {
        let works = |it: &Activity| match it.doing {
            Doing::Call(_) => !it.is_long(),
            Doing::Outside(_) => !it.is_long() || it.position.as_ref().is_some_and(|position| !position.is_blocked),
            Doing::Listening(_) | Doing::Queued(_) => false,
        };
        self.ending == Ending::Unfinished && self.life == Life::Active && self.activities.iter().any(works)
    }
}

/// Sets the [`Life`] of each rank of a job, which is `alive` or has ended.
pub fn find_the_lost(states: &mut [RankState], alive: bool) {
    // A provisional recording has begun earlier than the others.
    let end = states.iter().filter(|state| !state.is_in(Function::Init)).map(|state| state.elapsed).max().unwrap_or(0);
    // Nobody comes back from the end, so a wait that has outlasted another rank need not be long.
    let is_over = !alive && states.iter().any(|state| state.ending == Ending::Finalized);
    for state in states.iter_mut().filter(|state| state.ending == Ending::Unfinished) {
        if is_over && !state.is_in(Function::Finalize) {
            state.activities.iter_mut().for_each(|activity| activity.patience = 0);
        }
        // A recording of format 1 ends with its rank's last call, which then made none for as long as the others went on.
        if !alive && state.sign_period.is_none() {
            let outside = state.activities.iter_mut().filter(|activity| matches!(activity.doing, Doing::Outside(_)));
            outside.for_each(|it| it.nanoseconds = it.nanoseconds.saturating_add(end.saturating_sub(state.elapsed)));
        }
        let is_long = |silence: u64| state.sign_period.is_some_and(|period| silence > period.saturating_add(PATIENCE));
        state.life = match (alive, state.alive(), end.saturating_sub(state.elapsed)) {
            (true, false, _) => Life::Dead,
            (true, true, _) if is_long(state.silence) => Life::Stopped(state.silence),
            (false, _, silence) if is_long(silence) => Life::Silent(silence),
            _ => Life::Active,
        };
    }
}

fn activities(recording: &Recording, sites: &SiteMap) -> Vec<Activity> {
    let end = |event: &Event| event.start.saturating_add(event.nanoseconds);
    let activity = |doing, site, since: u64, usual: u64| Activity {
        doing,
        place: sites.get(site),
        nanoseconds: recording.elapsed.saturating_sub(since),
        patience: PATIENCE.max(usual.saturating_mul(2)),
        position: None,
    };
    let threads = Threads::of(recording, sites);
    let in_call = |call: &InProgress| {
        let earlier = recording.events.iter().filter(|it| (it.function, it.site) == (call.call.function, call.site));
        let only_receives = needs(call).all(|it| matches!(it.function.kind(), Kind::Receive | Kind::Probe));
        let listens = only_receives && threads.working_beside(call, PATIENCE).is_some();
        let doing = if listens { Doing::Listening } else { Doing::Call };
        activity(doing(call.clone()), call.site, call.since, earlier.map(|it| it.nanoseconds).max().unwrap_or(0))
    };
    let mut all: Vec<_> = recording.in_progress.iter().map(in_call).collect();
    if all.iter().any(Activity::is_wait) {
        return all;
    }
    if let Some((function, site, since)) = crate::nccl::queued(recording) {
        return vec![activity(Doing::Queued(function), site, since, 0)];
    }
    let worker = recording.in_progress.first().and_then(|call| threads.working_beside(call, PATIENCE));
    let position = threads.position(worker.unwrap_or_else(|| threads.last_caller()));
    let last_sign = recording.elapsed - recording.silence;
    let outside = |function, site, since| {
        let gaps = recording.events.array_windows().map(|[one, next]| next.start.saturating_sub(end(one)));
        Activity {
            position: position.clone(),
            ..activity(Doing::Outside(function), site, since, gaps.max().unwrap_or(0))
        }
    };
    let is_idle = !recording.polls_are_sparse || position.as_ref().is_none_or(Position::is_idle);
    let lately = PATIENCE.saturating_add(recording.sign_period.unwrap_or(0).min(PATIENCE));
    let own = match (recording.polling, recording.events.iter().max_by_key(|event| end(event))) {
        (Some(Polling { function, site, since, last }), _) if is_idle && last_sign.saturating_sub(last) < lately => {
            let (call, awaited) = (Arguments::new(function), recording.polled.clone());
            let polls = InProgress { thread: threads.last_caller(), site, since, call, awaited, more_awaited: 0 };
            activity(Doing::Call(polls), site, since, 0)
        }
        (Some(polls), _) => outside(Some(polls.function), polls.site, polls.last),
        (None, Some(last)) => outside(Some(last.function), last.site, end(last)),
        (None, None) => outside(None, None, 0),
    };
    all.insert(0, own);
    all
}

impl Activity {
    /// Whether it has lasted longer than is ordinary for this program.
    pub fn is_long(&self) -> bool {
        self.nanoseconds >= self.patience
    }

    pub fn is_wait(&self) -> bool {
        matches!(self.doing, Doing::Call(_))
    }
}

/// The operations that a call needs others for.
pub fn needs(call: &InProgress) -> impl Iterator<Item = &Arguments> {
    let own = (!matches!(call.call.function.kind(), Kind::Wait | Kind::Poll)).then_some(&call.call);
    own.into_iter().chain(&call.awaited)
}
