//! Whole engines on several nodes of threads, joined by a network whose transfers need polls at both ends.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex};

use allround_plan::{Collective, Neighbors, Place, Placement};
use allround_shm::Node;
use fastrand::Rng;

use super::cases::{Arithmetic, Case, Share, random_graph};
use crate::engine::transport::NetworkChannel;
use crate::engine::{Engine, Error, Form, Group, Network, Transfer, remote_member};

struct Parcel {
    from: u32,
    bytes: Vec<u8>,
    /// The sender must poll before the receiver can finish, and the receiver must have begun before that.
    matched: AtomicBool,
    sent: AtomicBool,
}

#[derive(Default)]
struct Switch {
    queues: Vec<Mutex<VecDeque<Arc<Parcel>>>>,
    bytes: AtomicUsize,
}

enum Flight {
    Sending(Arc<Parcel>),
    Posted(usize),
    Receiving(Arc<Parcel>),
    Over,
}

struct Cable {
    switch: Arc<Switch>,
    rank: u32,
    transfers: Vec<Flight>,
}

impl Cable {
    fn track(&mut self, flight: Flight) -> Transfer {
        self.transfers.push(flight);
        Transfer(self.transfers.len() - 1)
    }
}

impl Network for Cable {
    unsafe fn send(&mut self, rank: u32, packet: *const u8, bytes: usize) -> Transfer {
        self.switch.bytes.fetch_add(bytes, SeqCst);
        let eager = bytes < 1000;
        // SAFETY: the trait's contract.
        let bytes = unsafe { std::slice::from_raw_parts(packet, bytes) }.to_vec();
        let parcel = Arc::new(Parcel { from: self.rank, bytes, matched: eager.into(), sent: eager.into() });
        self.switch.queues[rank as usize].lock().unwrap().push_back(parcel.clone());
        self.track(Flight::Sending(parcel))
    }

    unsafe fn receive(&mut self, room: *mut u8, _: usize) -> Transfer {
        self.track(Flight::Posted(room.expose_provenance()))
    }

    fn all_have_closed(&mut self) -> bool {
        true
    }

    fn complete(&mut self, completed: &mut Vec<(Transfer, u32)>) {
        for (index, flight) in self.transfers.iter_mut().enumerate() {
            match flight {
                &mut Flight::Posted(room)
                    if let Some(parcel) = self.switch.queues[self.rank as usize].lock().unwrap().pop_front() =>
                {
                    // SAFETY: the trait's contract.
                    unsafe { (room as *mut u8).copy_from(parcel.bytes.as_ptr(), parcel.bytes.len()) };
                    parcel.matched.store(true, SeqCst);
                    *flight = Flight::Receiving(parcel);
                    continue;
                }
                Flight::Sending(parcel) if parcel.matched.load(SeqCst) => {
                    parcel.sent.store(true, SeqCst);
                    completed.push((Transfer(index), 0));
                }
                Flight::Receiving(parcel) if parcel.sent.load(SeqCst) => completed.push((Transfer(index), parcel.from)),
                _ => continue,
            }
            *flight = Flight::Over;
        }
    }
}

/// Runs `body` on a thread for each rank, with the rank's share of each case. Returns the bytes that crossed.
fn on_nodes(
    node_of: &[u32],
    graph: &[Neighbors],
    shares: Vec<Vec<Share>>,
    body: impl Fn(&Engine, &Group, Vec<Share>) + Sync,
) -> usize {
    let switch = Arc::new(Switch { queues: node_of.iter().map(|_| Mutex::default()).collect(), ..Switch::default() });
    let placement = Arc::new(Placement::new(node_of.iter().map(|&node| Place::on(node))));
    let index = |rank: usize| node_of[..rank].iter().filter(|&&node| node == node_of[rank]).count() as u32;
    let size = |node: u32| node_of.iter().filter(|&&other| other == node).count() as u32;
    let mut nodes: Vec<_> =
        (0..placement.nodes()).map(|node| Node::for_threads(size(node)).unwrap().into_iter()).collect();
    std::thread::scope(|scope| {
        for (rank, shares) in shares.into_iter().enumerate() {
            let engine = Engine::new(nodes[node_of[rank] as usize].next().unwrap(), allround_plan::Rules::builtin());
            engine.connect(Box::new(Cable { switch: switch.clone(), rank: rank as u32, transfers: Vec::new() }));
            let member =
                |other: usize| if node_of[other] == node_of[rank] { index(other) } else { remote_member(other as u32) };
            let group = Group::new(0, rank as u32, (0..node_of.len()).map(member).collect());
            let (group, body) =
                (group.with_placement(Some(placement.clone())).with_neighbors(graph[rank].clone()), &body);
            scope.spawn(move || body(&engine, &group, shares));
        }
    });
    switch.bytes.load(SeqCst)
}

fn by_rank(cases: &[Case], graph: &[Neighbors], rng: &mut Rng) -> Vec<Vec<Share>> {
    let mut ranks: Vec<_> = graph.iter().map(|_| Vec::new()).collect();
    for case in cases {
        ranks.iter_mut().zip(case.shares(graph, rng)).for_each(|(rank, share)| rank.push(share));
    }
    ranks
}

#[test]
fn every_collective_is_right_on_any_placement() {
    let placements: [&[u32]; 4] = [&[0, 0, 1, 1], &[0, 1, 0, 1, 0], &[0, 1, 2], &[0, 0, 0, 1, 2, 2]];
    for (seed, node_of) in placements.into_iter().enumerate() {
        let rng = &mut Rng::with_seed(seed as u64);
        let graph = random_graph(node_of.len(), rng);
        let case = |(collective, elements)| {
            let arithmetic = rng.choice([Arithmetic::WrappingSum, Arithmetic::Composition(1)]).unwrap();
            Case { collective, arithmetic, root: rng.usize(..node_of.len()), elements }
        };
        let sized = Collective::ALL.into_iter().flat_map(|collective| [(collective, 3), (collective, 35_000)]);
        let cases: Vec<_> = sized.chain([(Collective::Allreduce, 800_000)]).map(case).collect();
        on_nodes(node_of, &graph, by_rank(&cases, &graph, rng), |engine, group, shares| {
            // SAFETY: the shares own the buffers.
            let start =
                |share: &Share| unsafe { engine.start_once(group, share.call.clone(), Form::Nonblocking, &mut ()) };
            for (shares, cases) in shares.chunks(3).zip(cases.chunks(3)) {
                for request in Vec::from_iter(shares.iter().filter_map(start)).into_iter().rev() {
                    engine.finish(request, &mut ()).unwrap();
                }
                assert!(shares.iter().all(Share::is_right), "{node_of:?} {cases:?}");
            }
        });
    }
}

#[test]
fn a_sender_stays_within_a_window_of_a_receiver_that_has_not_started() {
    let graph = [Neighbors::default(), Neighbors::default()];
    let bcast =
        |root, elements| Case { collective: Collective::Bcast, arithmetic: Arithmetic::WrappingSum, root, elements };
    let shares = by_rank(&[bcast(0, 2 * NetworkChannel::WINDOW)], &graph, &mut Rng::with_seed(0));
    let gave_up = Barrier::new(2);
    let crossed = on_nodes(&[0, 1], &graph, shares, |engine, group, shares| {
        // SAFETY: the share owns the buffers.
        let request = (group.rank() == 0)
            .then(|| unsafe { engine.start_once(group, shares[0].call.clone(), Form::Nonblocking, &mut ()).unwrap() });
        (0..1000).for_each(|_| _ = engine.progress());
        assert!(request.is_none_or(|request| !engine.is_done(&request)));
        gave_up.wait();
        engine.disconnect(&mut ());
    });
    assert!((NetworkChannel::WINDOW..NetworkChannel::WINDOW * 9 / 8).contains(&crossed), "{crossed}");
}

#[test]
fn a_mismatch_between_nodes_is_named_even_when_both_only_wait() {
    let (graph, rng) = ([Neighbors::default(), Neighbors::default()], &mut Rng::with_seed(0));
    let bcast = |root| Case { collective: Collective::Bcast, arithmetic: Arithmetic::WrappingSum, root, elements: 4 };
    let shares = [0, 1].map(|rank| vec![bcast(1 - rank).shares(&graph, rng).swap_remove(rank)]);
    on_nodes(&[0, 1], &graph, shares.into(), |engine, group, shares| {
        // SAFETY: the share owns the buffers.
        let error = unsafe { engine.run(group, shares[0].call.clone(), &mut ()) }.unwrap_err();
        assert!(matches!(error, Error::Mismatch(_)) && error.to_string().contains("passed root 0"), "{error}");
    });
}
