//! Finding which rank called something else, from the calls that all have posted.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use allround_shm::{Node, Notice};

use crate::engine::call::{Field, Mismatch};
use crate::engine::schedule::notice::{self, REQUESTED, UNNUMBERED, essence};
use crate::engine::transport::remote_rank;

/// How long a diagnosis waits for ranks that have not reached the call, whose vote may settle who is odd.
const GRACE: Duration = Duration::from_secs(2);

pub(crate) fn is_same_collective(one: &Notice, other: &Notice) -> bool {
    collective(one) == collective(other)
}

fn is_disputed(round: &[(u32, Notice)]) -> bool {
    round.iter().any(|(_, notice)| essence(notice) != essence(&round[0].1))
}

fn collective(notice: &Notice) -> &'static str {
    notice::collective(notice).name()
}

fn value(notice: &Notice, field: Field) -> String {
    match field {
        Field::Collective if notice.call & REQUESTED != 0 => format!("a nonblocking {}", collective(notice)),
        Field::Collective => collective(notice).to_owned(),
        Field::Root => format!("root {}", notice::root(notice)),
        Field::Op => notice::op(notice).map_or("a user op", |op| op.name()).to_owned(),
        Field::Size => format!("{} bytes", notice.bytes),
    }
}

/// The rank by which messages name a group's member.
pub(crate) fn job_rank(node: &Node, member: u32) -> u32 {
    remote_rank(member).unwrap_or_else(|| node.ranks()[member as usize])
}

/// A group's calls up to and including this rank's `own`.
pub(crate) struct Inquiry<'a> {
    pub node: &'a Node,
    pub members: &'a [u32],
    /// The calls of ranks on other nodes, as far as they are known.
    pub heard: &'a [(u32, Notice)],
    /// The key from which the call's number counts.
    pub group: u64,
    pub own: Notice,
}

/// One call's number, and the notices of the members that show it, by rank in the job.
type Round = (u64, Vec<(u32, Notice)>);

impl Inquiry<'_> {
    /// A member whose calls differ from another's, if any is known to.
    pub fn suspect(&self) -> Option<u32> {
        let (_, round) = self.first_disputed()?;
        self.members.iter().copied().find(|&member| job_rank(self.node, member) == round[0].0)
    }

    /// Says what differs, given that the calls of `peer` and this rank do.
    pub fn explain(&self, peer: u32) -> Mismatch {
        let deadline = Instant::now() + GRACE;
        let mut disputed = self.dispute();
        while disputed.as_ref().is_some_and(|(_, round)| {
            self.near().any(|member| round.iter().all(|(rank, _)| *rank != job_rank(self.node, member)))
        }) && Instant::now() < deadline
        {
            std::thread::sleep(Duration::from_millis(5));
            disputed = self.dispute().or(disputed);
        }
        let [own_rank, peer_rank] = [self.node.index(), peer].map(|member| job_rank(self.node, member));
        let with_stalled_peer = || {
            let (_, stall) = remote_rank(peer).is_none().then(|| self.node.board(peer).stall())??;
            let round = vec![(own_rank, self.own), (peer_rank, stall.notice)];
            ((stall.group ^ self.group) & !REQUESTED == 0 && is_disputed(&round))
                .then(|| (self.number(&self.own), round))
        };
        disputed.or_else(with_stalled_peer).map_or_else(
            || {
                let message =
                    format!("rank {own_rank} and rank {peer_rank} have not made the same calls on this communicator");
                Mismatch {
                    field: Field::Collective,
                    sides: vec![own_rank, peer_rank],
                    number: self.number(&self.own),
                    message,
                }
            },
            |round| describe(&round),
        )
    }

    fn near(&self) -> impl Iterator<Item = u32> {
        self.members.iter().copied().filter(|&member| remote_rank(member).is_none())
    }

    pub fn number(&self, notice: &Notice) -> u64 {
        notice.key.wrapping_sub(self.group)
    }

    /// The numbered calls that members have shown, each with its rank in the job.
    pub fn shown(&self) -> impl Iterator<Item = (u32, Notice)> {
        let shown =
            move |member| self.node.board(member).notices().map(move |notice| (job_rank(self.node, member), notice));
        self.near()
            .flat_map(shown)
            .chain(self.heard.iter().copied())
            .filter(|(_, notice)| notice.call & UNNUMBERED == 0)
    }

    fn rounds(&self) -> BTreeMap<u64, Vec<(u32, Notice)>> {
        let mut rounds = BTreeMap::<u64, Vec<_>>::new();
        for (rank, notice) in self.shown().filter(|(_, notice)| self.number(notice) <= self.number(&self.own)) {
            rounds.entry(self.number(&notice)).or_default().push((rank, notice));
        }
        rounds
    }

    fn first_disputed(&self) -> Option<Round> {
        self.rounds().into_iter().find(|(_, round)| is_disputed(round))
    }

    /// Like [`Self::first_disputed`], once a mismatch is certain. A rank's unnumbered call then stands for it in the
    /// round that it would have been in, if another rank has called that collective there.
    fn dispute(&self) -> Option<Round> {
        let (number, round) = self.first_disputed().or_else(|| self.rounds().pop_last())?;
        let near = self.near().filter_map(|it| Some((job_rank(self.node, it), self.node.board(it).unnumbered()?)));
        let far = self.heard.iter().copied().filter(|(_, notice)| notice.call & UNNUMBERED != 0);
        let mut amended = round.clone();
        for (rank, notice) in near.chain(far).filter(|(_, notice)| self.number(notice) == number) {
            if round.iter().any(|(other, theirs)| *other != rank && is_same_collective(theirs, &notice)) {
                amended.retain(|(other, _)| *other != rank);
                amended.push((rank, notice));
            }
        }
        [amended, round].into_iter().find(|round| is_disputed(round)).map(|round| (number, round))
    }
}

fn describe((number, round): &Round) -> Mismatch {
    let first = &round[0].1;
    let differs = |field: &Field| round.iter().any(|(_, notice)| value(notice, *field) != value(first, *field));
    let field = [Field::Collective, Field::Root, Field::Op].into_iter().find(differs).unwrap_or(Field::Size);
    let mut sides = BTreeMap::<String, BTreeSet<u32>>::new();
    for (rank, notice) in round {
        sides.entry(value(notice, field)).or_default().insert(*rank);
    }
    let mut sides: Vec<_> = sides.into_iter().map(|(value, ranks)| (value, Vec::from_iter(ranks))).collect();
    sides.sort_by_key(|(_, ranks)| (ranks.len(), ranks[0]));
    let verb = if field == Field::Collective { "called" } else { "passed" };
    let said: Vec<_> = sides.iter().map(|(value, ranks)| format!("{} {verb} {value}", name_ranks(ranks))).collect();
    let what = match field {
        Field::Collective => "the collectives differ".to_owned(),
        Field::Root => format!("the roots differ in {}", collective(first)),
        Field::Op => format!("the ops differ in {}", collective(first)),
        Field::Size => format!("the sizes differ in {}", collective(first)),
    };
    let message = format!("{what} (call {number} on this communicator): {}", said.join(", but "));
    Mismatch { field, sides: sides.iter().map(|(_, ranks)| ranks[0]).collect(), number: *number, message }
}

/// Some ranks in a sentence, the first few by their numbers.
pub fn name_ranks(ranks: &[u32]) -> String {
    const SHOWN: usize = 4;
    let list = |ranks: &[u32]| ranks.iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
    match ranks {
        [only] => format!("rank {only}"),
        [first @ .., last] if first.len() <= SHOWN => format!("ranks {} and {last}", list(first)),
        _ => format!("ranks {} and {} more", list(&ranks[..SHOWN]), ranks.len() - SHOWN),
    }
}
