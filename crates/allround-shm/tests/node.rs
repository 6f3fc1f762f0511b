//! Meeting, and the channels' promises about room.

#![cfg(not(loom))]

use std::collections::VecDeque;
use std::time::Duration;

use allround_shm::{Card, Endpoint, Envelope, Marker, Node, Refusal};

fn key(test: u64) -> u64 {
    u64::from(std::process::id()) << 8 | test
}

fn meet(key: u64, cards: Vec<Card>) -> Vec<Result<Node, Refusal>> {
    let published: Vec<_> = cards.into_iter().map(|card| (Marker::publish(key), card)).collect();
    let meetings: Vec<_> = published
        .into_iter()
        .map(|(marker, card)| std::thread::spawn(move || marker.waiting_up_to(Duration::from_millis(50)).meet(card)))
        .collect();
    meetings.into_iter().map(|meeting| meeting.join().unwrap()).collect()
}

fn card(rank: u32, expected: u32) -> Card {
    Card { rank, expected, abilities: !(1 << rank), settings: 9 }
}

fn sole_reason(verdicts: Vec<Result<Node, Refusal>>) -> String {
    let refusals: Vec<_> = verdicts.into_iter().map(|verdict| verdict.err().expect("all refuse")).collect();
    let speakers: Vec<_> = refusals.iter().filter(|refusal| refusal.speaks_for_all()).collect();
    assert_eq!(speakers.len(), 1);
    speakers[0].to_string()
}

fn send(endpoint: &mut Endpoint, peers: &[u32], value: u8) -> bool {
    let room = peers.iter().all(|&peer| endpoint.has_room(peer, 100));
    if room {
        // SAFETY: there is room, and the closure writes the bytes announced.
        unsafe {
            endpoint.send(peers.iter().map(|&peer| (peer, Envelope::default())), 100, |to| to.write_bytes(value, 100))
        };
    }
    room
}

fn receive(endpoint: &mut Endpoint, peer: u32) -> Option<u8> {
    let arrival = endpoint.peek(peer)?;
    let ticket = endpoint.take(peer);
    // SAFETY: the message is read before its one release.
    unsafe {
        let value = *arrival.data.add(arrival.bytes - 1);
        endpoint.release(peer, ticket);
        Some(value)
    }
}

#[test]
fn ranks_meet_in_rank_order_and_see_who_leaves() {
    let mut nodes: Vec<_> = meet(key(1), vec![card(5, 3), card(0, 3), card(2, 3)]).into_iter().flatten().collect();
    assert_eq!(nodes.iter().map(Node::index).collect::<Vec<_>>(), [2, 0, 1]);
    assert!(nodes.iter().all(|node| node.ranks() == [0, 2, 5] && node.abilities() == !0b100101));
    assert!(send(&mut nodes[0].endpoint(), &[0], 42));
    assert_eq!(receive(&mut nodes[1].endpoint(), 2), Some(42));
    assert!(nodes[0].is_alive(1));
    nodes.pop();
    assert!(!nodes[0].is_alive(1));
}

#[test]
fn all_refuse_together_and_one_says_why() {
    assert!(sole_reason(meet(key(2), vec![card(0, 3), card(1, 3)])).contains("only 2 of this node's 3 ranks"));
    assert!(sole_reason(meet(key(2), vec![card(0, 2), Card { settings: 1, ..card(1, 2) }])).contains("settings"));
    assert!(sole_reason(meet(key(2), vec![card(1, 2), card(1, 2)])).contains("rank 1"));
}

#[test]
fn one_key_serves_agreement_after_agreement() {
    let rounds = |rank: u32| {
        let agree =
            |round| Marker::publish(key(3)).waiting_up_to(Duration::from_secs(60)).agree(3, (rank, round) != (1, 7));
        (0..20).map(agree).collect::<Vec<_>>()
    };
    let ranks: Vec<_> = (0..3).map(|rank| std::thread::spawn(move || rounds(rank))).collect();
    let ids: Vec<_> = ranks.into_iter().map(|rank| rank.join().unwrap()).collect();
    assert!(ids[0] == ids[1] && ids[1] == ids[2]);
    assert!(ids[0].iter().enumerate().all(|(round, id)| id.is_some() == (round != 7)));
}

#[test]
fn peers_that_read_nothing_hold_up_nobody_else() {
    let nodes = Node::for_threads(5).unwrap();
    let mut endpoints: Vec<_> = nodes.iter().map(Node::endpoint).collect();
    assert!(send(&mut endpoints[0], &[1, 4], 200));
    for idle in 1..4 {
        while send(&mut endpoints[0], &[idle], 201) {}
    }
    assert_eq!(receive(&mut endpoints[4], 0), Some(200));
    for value in 0..100 {
        assert!(send(&mut endpoints[0], &[4], value));
        assert_eq!(receive(&mut endpoints[4], 0), Some(value));
    }
    assert_eq!(receive(&mut endpoints[1], 0), Some(200), "a shared buffer stays until its last reader is done");
}

#[test]
fn an_answer_is_written_where_the_question_lay() {
    let nodes = Node::for_threads(3).unwrap();
    let mut endpoints: Vec<_> = nodes.iter().map(Node::endpoint).collect();
    assert!(send(&mut endpoints[0], &[2], 1));
    let question = endpoints[2].peek(0).unwrap().data;
    assert_eq!(receive(&mut endpoints[2], 0), Some(1));
    assert!(
        send(&mut endpoints[2], &[1], 2) && send(&mut endpoints[2], &[0, 1], 3) && send(&mut endpoints[2], &[0], 4)
    );
    assert_eq!(receive(&mut endpoints[0], 2), Some(3));
    assert_eq!(endpoints[0].peek(2).unwrap().data, question);
}

#[test]
fn no_slot_is_rewritten_while_it_is_read_whichever_way_traffic_flows() {
    for ranks in [2, 3, 8, 9] {
        let nodes = Node::for_threads(ranks).unwrap();
        let mut endpoints: Vec<_> = nodes.iter().map(Node::endpoint).collect();
        let mut expected = vec![vec![VecDeque::new(); ranks as usize]; ranks as usize];
        let mut held = Vec::new();
        let rng = &mut fastrand::Rng::with_seed(ranks as u64);
        for _ in 0..40_000 {
            let (from, value) = (rng.usize(..nodes.len()), rng.u8(..));
            let (others, count) =
                ((0..nodes.len() as u32).filter(|&peer| peer as usize != from), 1 + rng.usize(..5) / 4);
            let peers = rng.choose_multiple(others, count);
            let to = peers[0] as usize;
            match rng.u8(..3) {
                0 if send(&mut endpoints[from], &peers, value) => {
                    peers.iter().for_each(|&peer| expected[from][peer as usize].push_back(value));
                }
                1 if let Some(value) = expected[from][to].pop_front() => {
                    let arrival = endpoints[to].peek(from as u32).unwrap();
                    held.push((from as u32, to, endpoints[to].take(from as u32), arrival, value));
                }
                2 if !held.is_empty() => {
                    let (from, to, ticket, arrival, value) = held.swap_remove(rng.usize(..held.len()));
                    // SAFETY: the message is read before its one release.
                    unsafe {
                        assert_eq!(std::slice::from_raw_parts(arrival.data, arrival.bytes), [value; 100]);
                        endpoints[to].release(from, ticket);
                    }
                }
                _ => {}
            }
        }
    }
}
