//! The algorithms that follow a placement are right on any, and `fits` says exactly when their order will do.

use allround_plan::Arrangement::{Aligned, Consecutive, Interleaved};
use allround_plan::Collective::{self, *};
use allround_plan::{Order, Place, Placement, Query, Rules, Shape, algorithms, verify};
use fastrand::Rng;

use crate::{dense_collectives, plans, shapes};

pub fn with_sizes(sizes: &[u32]) -> Placement {
    Placement::new((0..).zip(sizes).flat_map(|(node, &size)| (0..size).map(move |_| Place::on(node))))
}

/// Even or uneven, consecutive, dealt or shuffled, and with ranks bound anywhere or nowhere.
pub fn random_placement(rng: &mut Rng) -> Placement {
    let (nodes, most) = rng.choice([(3, 12), (5, 5), (12, 4), (40, 1), (24, 2)]).unwrap();
    let (nodes, even) = (rng.u32(1..=nodes), rng.bool().then(|| rng.u32(1..=most)));
    let sizes: Vec<_> = (0..nodes).map(|_| even.unwrap_or_else(|| rng.u32(1..=most))).collect();
    let mut seats: Vec<_> = (0..).zip(sizes).flat_map(|(node, size)| (0..size).map(move |seat| (seat, node))).collect();
    match rng.u8(..4) {
        0 => seats.sort_unstable(),
        1 => rng.shuffle(&mut seats),
        _ => {}
    }
    let mut label = || rng.choice([0, 1, Place::UNBOUND]).unwrap();
    Placement::new(seats.iter().map(|&(_, node)| Place {
        node: 7 * node,
        socket: label(),
        numa: label(),
        cache: label(),
    }))
}

fn check(collective: Collective, placement: &Placement, rng: &mut Rng) {
    let ranks = placement.ranks();
    // The others know of no placement, but a fan-out reaches them.
    let with_flat = rng.u8(..4) == 0;
    for algorithm in algorithms(collective).filter(|algorithm| with_flat || algorithm.follows_placement()) {
        let root = if collective.is_rooted() { rng.u32(..ranks) } else { 0 };
        let (in_place, fanout) = ([0, !0, rng.u64(..)][rng.usize(..3)], rng.choice([0, 0, 1, 2, 3, 6, !0]).unwrap());
        let shapes: Vec<_> = shapes(collective, ranks, root, |rank| in_place >> (rank % 64) & 1 == 1)
            .into_iter()
            .map(|shape| Shape { placement: Some(placement), fanout, ..shape })
            .collect();
        let label = || format!("{collective}={}, root {root}, fan-out {fanout}, on {placement:?}", algorithm.name);
        let order = verify(&shapes, &plans(algorithm, &shapes)).unwrap_or_else(|flaw| panic!("{}: {flaw}", label()));
        let fits = |commutative, reproducible| {
            // A small vector must also stay whole, which is no matter of order.
            algorithm.fits(&Query { commutative, reproducible, ..Query::new(collective, ranks, 1 << 20).on(placement) })
        };
        let (claimed, proved) = (
            [fits(true, true), fits(false, false), fits(true, false)],
            [order == Order::Canonical, order != Order::Commuted, true],
        );
        // The others are held to their weakest order over all ranks and caches. Exscan never uses the last operand.
        if algorithm.follows_placement() && algorithm.order == Order::Canonical && collective != Exscan {
            assert_eq!(claimed, proved, "{}", label());
        } else {
            assert!(claimed.iter().zip(proved).all(|(&claimed, proved)| proved || !claimed), "{}", label());
        }
    }
}

#[test]
fn every_algorithm_is_right_on_seeded_placements() {
    for seed in 0..80 {
        let rng = &mut Rng::with_seed(seed);
        let placement = random_placement(rng);
        dense_collectives().for_each(|collective| check(collective, &placement, rng));
    }
}

#[test]
fn every_algorithm_is_right_on_every_way_to_cut_up_to_eight_ranks() {
    let rng = &mut Rng::with_seed(0);
    for (ranks, cuts) in (1..=8).flat_map(|ranks| (0..1_u32 << (ranks - 1)).map(move |cuts| (ranks, cuts))) {
        let placement = Placement::new((0..ranks).map(|rank| Place::on((cuts % (1 << rank)).count_ones())));
        dense_collectives().for_each(|collective| check(collective, &placement, rng));
    }
}

#[test]
fn a_few_nodes_beyond_a_power_of_the_radix_are_relayed_rightly() {
    let rng = &mut Rng::with_seed(0);
    for nodes in [17, 33, 65, 67, 130] {
        for collective in [Allgather, Allreduce, Barrier, Bcast, Reduce, Scan] {
            check(collective, &Placement::by_slot(nodes + 3, nodes), rng);
        }
    }
}

#[test]
fn reproducible_defaults_are_proved_canonical_on_seeded_placements() {
    for seed in 0..40 {
        let placement = random_placement(&mut Rng::with_seed(seed));
        let ranks = placement.ranks();
        let collectives = dense_collectives().filter(|collective| collective.reduces());
        for (collective, bytes) in collectives.flat_map(|it| [8, 2 << 10, 16 << 10, 1 << 20].map(|bytes| (it, bytes))) {
            let query = Query { reproducible: true, ..Query::new(collective, ranks, bytes).on(&placement) };
            let algorithm = Rules::builtin().choose(&query).target.algorithm().expect("the host is not reproducible");
            let shapes: Vec<_> =
                shapes(collective, ranks, seed as u32 % ranks * u32::from(collective == Reduce), |_| false)
                    .into_iter()
                    .map(|shape| Shape { placement: Some(&placement), ..shape })
                    .collect();
            assert_eq!(verify(&shapes, &plans(algorithm, &shapes)), Ok(Order::Canonical), "{query:?}");
        }
    }
}

#[test]
fn placements_know_their_kind_and_ignore_the_labels_of_nodes() {
    let kinds = [&[4, 4, 3][..], &[2, 2, 4], &[5], &[3, 2], &[2, 1, 1]].map(|sizes| with_sizes(sizes).layout());
    assert_eq!(kinds, [Aligned, Aligned, Aligned, Consecutive, Consecutive]);
    let dealt = Placement::new([9, 4, 9, 4, 9].map(Place::on));
    assert_eq!((dealt.layout(), dealt.ranks_of(0), dealt.node_of(3)), (Interleaved, &[0, 2, 4][..], 1));
    assert_eq!(dealt.id(), Placement::by_node(5, 2).id());
    assert_ne!(dealt.id(), Placement::by_slot(5, 2).id());
}
