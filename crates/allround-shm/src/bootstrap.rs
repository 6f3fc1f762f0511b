//! How the ranks of a job find each other on a node, and reach one verdict, without a word through MPI.
//!
//! The first rank to claim the job's key leads. Each follower sends its card; the leader answers with the roster and
//! the memory; each says whether it could map that; the leader sends the verdict. A follower may give up until it has
//! said yes, which makes the verdict no. After that it waits for the verdict, so all ranks end up with the same one.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{fmt, io};

use allround_plan::Place;

use crate::cores::{self, Mask};
use crate::node::{Node, Roster, life_lock};
use crate::region::Region;
use crate::socket::Socket;
use crate::{own_place, single_copy};

/// The most ranks that can share a node.
pub const MAX_RANKS: u32 = 1024;

/// Changes with the handshake or the layout of the memory.
const PROTOCOL: u64 = 1;

/// How long a rank that is known to be there may take to answer.
const ANSWER_TIME: Duration = Duration::from_secs(60);

/// What a rank brings to the meeting.
#[derive(Clone, Copy, Debug, Default)]
pub struct Card {
    /// Distinct on the node: the rank in the job.
    pub rank: u32,
    /// The job's ranks on this node.
    pub expected: u32,
    /// Bits that hold for the node only if they are set on every card.
    pub abilities: u64,
    /// Must be equal on every card.
    pub settings: u64,
}

/// Why the ranks did not become a node.
#[derive(Clone, Debug)]
pub struct Refusal {
    reason: String,
    leader: bool,
}

impl Refusal {
    /// True on the one rank that knows the cause, which should be the one to print it.
    pub fn speaks_for_all(&self) -> bool {
        self.leader
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.reason)
    }
}

impl std::error::Error for Refusal {}

enum Role {
    Leader(Socket),
    Follower(Socket),
}

impl Role {
    fn take(key: u64) -> io::Result<Self> {
        match Socket::listen(key) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => Socket::connect(key).map(Self::Follower),
            claimed => claimed.map(Self::Leader),
        }
    }
}

/// A rank's sign that it has the library. It disappears with the process.
pub struct Marker {
    key: u64,
    role: io::Result<Role>,
    backoff: Duration,
}

impl Marker {
    /// Never blocks. `key` is equal on the ranks of one job, and differs between jobs that run at once.
    pub fn publish(key: u64) -> Self {
        Self { key, role: Role::take(key), backoff: Duration::from_secs(2) }
    }

    /// How long to wait for markers that are not there yet. The default of two seconds suits ranks that have passed
    /// a barrier, such as `MPI_Init`, since they published.
    pub fn waiting_up_to(self, backoff: Duration) -> Self {
        Self { backoff, ..self }
    }

    /// Makes the node, on all ranks or on none.
    pub fn meet(self, card: Card) -> Result<Node, Refusal> {
        let (leader, met) = match self.assemble(card.expected) {
            Ok(Assembly::Leading(followers)) => (true, lead(&followers, card)),
            Ok(Assembly::Following(leader)) => (false, follow(&leader, card)),
            Err(error) => (true, Err(error)),
        };
        met.map_err(|error| Refusal { reason: error.to_string(), leader })
    }

    /// The same handshake without memory: a fresh id, on all `expected` ranks or on none, if all are `ready`.
    pub fn agree(self, expected: u32, ready: bool) -> Option<u64> {
        let mut word = [ready.into()];
        match self.assemble(expected).ok()? {
            Assembly::Leading(followers) => {
                let all_ready = collect::<1>(&followers).ok()?.iter().all(|&[theirs]| theirs == 1);
                word = [(ready && all_ready).then(random)?.ok()?];
                announce(&followers, &word);
            }
            Assembly::Following(leader) => {
                leader.send(&word, None).ok()?;
                leader.receive(&mut word, None).ok()?;
            }
        }
        Some(word[0])
    }

    /// Frees the key before any verdict goes out, so that it can be used again at once.
    fn assemble(self, expected: u32) -> io::Result<Assembly> {
        if !(1..=MAX_RANKS).contains(&expected) {
            return Err(io::Error::other(format!("a node has 1 to {MAX_RANKS} ranks, not {expected}")));
        } else if expected == 1 {
            return Ok(Assembly::Leading(Vec::new()));
        }
        let deadline = Instant::now() + self.backoff;
        let mut role = self.role;
        // The leader may have been between its bind and its listen, or its queue may have been full.
        let passing = [io::ErrorKind::ConnectionRefused, io::ErrorKind::WouldBlock];
        while role.as_ref().is_err_and(|error| passing.contains(&error.kind())) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
            role = Role::take(self.key);
        }
        match role.map_err(because("the ranks cannot meet"))? {
            Role::Follower(leader) => Ok(Assembly::Following(leader)),
            Role::Leader(listener) => (1..expected)
                .map(|arrived| match listener.accept(deadline) {
                    Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                        Err(io::Error::other(format!("only {arrived} of this node's {expected} ranks have allround")))
                    }
                    accepted => accepted.map_err(because("the ranks cannot meet")),
                })
                .collect::<io::Result<_>>()
                .map(Assembly::Leading),
        }
    }
}

/// Closing these sockets is how a rank says no.
enum Assembly {
    Leading(Vec<Socket>),
    Following(Socket),
}

/// A rank's line in the roster: its rank, its PID, the address and value of its process's token, and its place.
type Line = [u64; 5];

/// A card as sent: the terms that must be equal, the abilities, the [`Line`] and the CPU affinity.
type Packet = [u64; 25];

fn packet(card: Card) -> io::Result<Packet> {
    static TOKEN: OnceLock<u64> = OnceLock::new();
    let fresh = random()?;
    let token = TOKEN.get_or_init(|| fresh);
    let terms = [PROTOCOL, card.settings, card.expected.into(), card.abilities];
    let Place { socket, numa, cache, .. } = own_place();
    let place = bytemuck::cast([socket, numa, cache, 0]);
    let line: Line = [card.rank.into(), std::process::id().into(), std::ptr::from_ref(token) as u64, *token, place];
    Ok([&terms[..], &line, &cores::affinity()].concat().try_into().expect("the parts fill a packet"))
}

fn lead(followers: &[Socket], card: Card) -> io::Result<Node> {
    let own = packet(card)?;
    let mut packets: Vec<Packet> = collect(followers).map_err(because("a rank did not answer"))?;
    if packets.iter().any(|packet| packet[..3] != own[..3]) {
        return Err(io::Error::other("the ranks differ in allround's version or settings"));
    }
    packets.push(own);
    let mut lines: Vec<Line> = packets.iter().map(|packet| std::array::from_fn(|word| packet[4 + word])).collect();
    lines.sort_unstable();
    if let Some(pair) = lines.windows(2).find(|pair| pair[0][0] == pair[1][0]) {
        return Err(io::Error::other(format!("two processes claim to be rank {}", pair[0][0])));
    }

    let file = Region::create(lines.len()).map_err(because("no shared memory"))?;
    let offered = followers.iter().try_for_each(|follower| follower.send(lines.as_flattened(), Some(file.as_fd())));
    offered.map_err(because("a rank did not answer"))?;
    let seat = Seat::take(file, &lines, card.rank).map_err(because("no shared memory"))?;
    let answers = collect::<2>(followers).map_err(because("a rank did not answer"))?;
    if let Some(&[errno, _]) = answers.iter().find(|answer| answer[0] != 0) {
        return Err(because("no shared memory on one rank")(io::Error::from_raw_os_error(errno as i32)));
    }

    let masks: Vec<Mask> = packets.iter().map(|packet| std::array::from_fn(|word| packet[9 + word])).collect();
    let verdict = [
        packets.iter().fold(!0, |all, packet| all & packet[3]),
        (seat.reads_all && answers.iter().all(|answer| answer[1] == 1)).into(),
        cores::crowded(&masks).into(),
    ];
    announce(followers, &verdict);
    Ok(seat.into_node(&lines, verdict))
}

fn follow(leader: &Socket, card: Card) -> io::Result<Node> {
    let declined = |_| io::Error::other("the node's ranks did not all agree to use the engine");
    leader.send(&packet(card)?, None).map_err(declined)?;
    let mut lines = vec![Line::default(); card.expected as usize];
    let file = leader.receive(lines.as_flattened_mut(), Some(Instant::now() + 2 * ANSWER_TIME)).map_err(declined)?;
    // The kernel drops the file when this process is out of descriptors.
    let seat =
        file.ok_or(io::Error::from_raw_os_error(libc::EMFILE)).and_then(|file| Seat::take(file, &lines, card.rank));
    let answer = match &seat {
        Ok(seat) => [0, seat.reads_all.into()],
        Err(error) => [error.raw_os_error().unwrap_or(libc::EINVAL) as u64, 0],
    };
    leader.send(&answer, None).map_err(declined)?;
    let seat = seat.map_err(because("no shared memory"))?;
    let mut verdict = [0; 3];
    leader.receive(&mut verdict, None).map_err(declined)?;
    Ok(seat.into_node(&lines, verdict))
}

/// All that can fail for one rank, done before the verdict.
struct Seat {
    region: Region,
    index: u32,
    reads_all: bool,
}

impl Seat {
    fn take(file: OwnedFd, lines: &[Line], rank: u32) -> io::Result<Self> {
        let index = lines.partition_point(|line| line[0] < rank.into()) as u32;
        let region = Region::map(file, lines.len())?;
        region.reserve(index)?;
        life_lock(&region, index, libc::F_SETLK)?;
        let reads_all = lines.iter().all(|&[_, pid, address, token, _]| single_copy::probe(pid as u32, address, token));
        Ok(Self { region, index, reads_all })
    }

    fn into_node(self, lines: &[Line], [abilities, single_copy, crowded]: [u64; 3]) -> Node {
        let place = |[socket, numa, cache, _]: [u16; 4]| Place { node: 0, socket, numa, cache };
        let roster = Roster {
            ranks: lines.iter().map(|line| line[0] as u32).collect(),
            places: lines.iter().map(|line| place(bytemuck::cast(line[4]))).collect(),
            // A forked child inherits the token, but not the PID.
            processes: lines.iter().map(|line| line[1] ^ line[3]).collect(),
            readable_pids: (single_copy == 1).then(|| lines.iter().map(|line| line[1] as u32).collect()),
            abilities,
            crowded: crowded == 1,
        };
        Node::new(Arc::new(self.region), self.index, roster)
    }
}

fn collect<const WORDS: usize>(followers: &[Socket]) -> io::Result<Vec<[u64; WORDS]>> {
    let deadline = Some(Instant::now() + ANSWER_TIME);
    let receive = |follower: &Socket| {
        let mut words = [0; WORDS];
        follower.receive(&mut words, deadline).map(|_| words)
    };
    followers.iter().map(receive).collect()
}

/// A follower that cannot be told has died, which changes nothing for the others.
fn announce(followers: &[Socket], verdict: &[u64]) {
    for follower in followers {
        let _ = follower.send(verdict, None);
    }
}

fn random() -> io::Result<u64> {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(u64::from_ne_bytes(bytes))
}

fn because(what: &str) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::other(format!("{what}: {error}"))
}
