//! Meeting, and the channels' promises about room.

#![cfg(not(loom))]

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
    assert_eq!(receive(&mut endpoints[1], 0), Some(200), "a shared slot stays until its last reader is done");
}
