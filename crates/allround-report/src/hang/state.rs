//! What one rank is doing, or was doing when it ended.

use allround_record::{Api, Arguments, Ending, Event, Function, InProgress, Kind, Liveness, Peer, Recording, Series};

use crate::symbols::{PlaceId, SiteMap};

/// In a live job, a call that began less than this many nanoseconds ago is ordinary progress.
const PATIENCE: u64 = 500_000_000;
/// How far back to look for the call at which the ranks parted ways.
const HISTORY: usize = 32;

pub struct RankState {
    pub api: Api,
    pub rank: u32,
    pub host: String,
    pub pid: u32,
    pub liveness: Liveness,
    pub ending: Ending,
    /// One for each thread in a call. Never empty.
    pub activities: Vec<Activity>,
    /// The last ordered calls that returned.
    pub history: Vec<Past>,
    /// How many ordered calls it has entered on each communicator, ascending by id.
    sequences: Vec<(u64, [u64; Series::ALL.len()])>,
}

pub struct Activity {
    pub doing: Doing,
    pub place: PlaceId,
    /// For how long.
    pub nanoseconds: u64,
}

pub enum Doing {
    Call(InProgress),
    Polling(Function),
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
        let activity = |doing, site, since: u64| Activity {
            doing,
            place: sites.get(site),
            nanoseconds: recording.elapsed.saturating_sub(since),
        };
        let calls = recording.in_progress.iter().map(|call| activity(Doing::Call(call.clone()), call.site, call.since));
        let mut activities: Vec<_> = calls.collect();
        if let Some((function, site, since)) = crate::nccl::queued(recording).filter(|_| activities.is_empty()) {
            activities.push(activity(Doing::Queued(function), site, since));
        }
        if activities.is_empty() {
            let end = |event: &Event| event.start.saturating_add(event.nanoseconds);
            activities.push(match (recording.polling, recording.events.iter().max_by_key(|event| end(event))) {
                (Some(polls), _) if recording.elapsed.saturating_sub(polls.last) < PATIENCE => {
                    activity(Doing::Polling(polls.function), polls.site, polls.since)
                }
                (Some(polls), _) => activity(Doing::Outside(Some(polls.function)), polls.site, polls.last),
                (None, Some(last)) => activity(Doing::Outside(Some(last.function)), last.site, end(last)),
                (None, None) => activity(Doing::Outside(None), None, 0),
            });
        }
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
        Self {
            api: recording.api,
            rank: recording.rank,
            host: recording.host.clone(),
            pid: recording.pid,
            liveness: recording.liveness,
            ending: recording.ending,
            activities,
            history: history.take(HISTORY).collect(),
            sequences,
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
        let is_in = |activity: &Activity| matches!(&activity.doing, Doing::Call(call) if needs(call).any(is_like));
        found.is_ok_and(|index| self.sequences[index].1[series as usize] >= number)
            || (series.is_optional() && self.activities.iter().any(is_in))
    }

    /// The calls that hold this rank up. While the job lives, those of a dead rank do not: its death does.
    pub fn blocked(&self, job_alive: bool) -> impl Iterator<Item = (&Activity, &InProgress)> {
        self.activities.iter().filter_map(move |activity| match &activity.doing {
            Doing::Call(_) if self.ending != Ending::Unfinished => None,
            Doing::Call(call) if !job_alive || (self.alive() && activity.is_long()) => Some((activity, call)),
            _ => None,
        })
    }
}

impl Activity {
    pub fn is_long(&self) -> bool {
        self.nanoseconds >= PATIENCE
    }
}

/// The operations that a call needs others for.
pub fn needs(call: &InProgress) -> impl Iterator<Item = &Arguments> {
    let own = (!matches!(call.call.function.kind(), Kind::Wait | Kind::Poll)).then_some(&call.call);
    own.into_iter().chain(&call.awaited)
}
