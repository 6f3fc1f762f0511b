//! The neighbour collectives on grids and graphs.

use allround_plan::{Collective, Neighbors, Order, Rank, Shape, algorithms, verify};
use fastrand::Rng;

use crate::{named, plans};

/// `dimensions` gives each one's size and whether it is periodic.
fn grid(dimensions: &[(u32, bool)]) -> Vec<Neighbors> {
    let ranks = dimensions.iter().map(|(size, _)| size).product();
    let neighbors_of = |rank: Rank| {
        let (mut sources, mut stride) = (Vec::new(), ranks);
        for &(size, periodic) in dimensions {
            stride /= size;
            let at = rank / stride % size;
            let moved_to = |to: u32| rank - at * stride + to % size * stride;
            sources.push((periodic || at > 0).then(|| moved_to(at + size - 1)));
            sources.push((periodic || at + 1 < size).then(|| moved_to(at + 1)));
        }
        Neighbors { destinations: sources.clone(), sources, cartesian: true }
    };
    (0..ranks).map(neighbors_of).collect()
}

/// Dense enough for loops and repeated edges, which each end lists in an order of its own.
fn random_graph(rng: &mut Rng) -> Vec<Neighbors> {
    let most_ranks = if rng.bool() { 5 } else { 128 };
    let ranks = rng.u32(1..=most_ranks);
    let mut graph = vec![Neighbors::default(); ranks as usize];
    for _ in 0..rng.u32(0..6 * ranks) {
        let (from, to) = (rng.u32(0..ranks), rng.u32(0..ranks));
        let (source, destination) = match rng.u8(0..10) {
            0 => (None, None),
            _ => (Some(from), Some(to)),
        };
        graph[from as usize].destinations.push(destination);
        graph[to as usize].sources.push(source);
    }
    for neighbors in &mut graph {
        rng.shuffle(&mut neighbors.sources);
        rng.shuffle(&mut neighbors.destinations);
    }
    graph
}

fn shapes(collective: Collective, topology: &[Neighbors]) -> Vec<Shape<'_>> {
    let shapes = crate::shapes(collective, topology.len() as u32, 0, |_| false).into_iter();
    shapes.zip(topology).map(|(shape, neighbors)| Shape { neighbors: Some(neighbors), ..shape }).collect()
}

fn check(topology: &[Neighbors]) {
    for collective in Collective::ALL.into_iter().filter(|collective| collective.is_neighborhood()) {
        let shapes = shapes(collective, topology);
        for algorithm in algorithms(collective) {
            assert_eq!(
                verify(&shapes, &plans(algorithm, &shapes)),
                Ok(Order::Canonical),
                "{collective} on {topology:?}"
            );
        }
    }
}

#[test]
fn every_small_grid() {
    let axes: Vec<_> = (1..=3).flat_map(|size| [(size, false), (size, true)]).collect();
    check(&grid(&[]));
    for &x in &axes {
        for &y in &axes {
            check(&grid(&[x, y]));
            axes.iter().for_each(|&z| check(&grid(&[x, y, z])));
        }
    }
}

#[test]
fn lines_rings_and_a_large_grid() {
    for ranks in (1..=33).chain([64, 127, 128]) {
        check(&grid(&[(ranks, false)]));
        check(&grid(&[(ranks, true)]));
    }
    check(&grid(&[(8, true), (2, true), (8, false)]));
}

#[test]
fn random_graphs() {
    (0..200).for_each(|seed| check(&random_graph(&mut Rng::with_seed(seed))));
}

fn steps_of_rank_0(topology: &[Neighbors]) -> Vec<String> {
    let collective = Collective::NeighborAlltoall;
    let plan = named(collective, "direct").plan(&shapes(collective, topology)[0]);
    plan.steps.iter().map(|step| step.action.to_string()).collect()
}

#[test]
fn short_periodic_dimensions_swap_their_blocks() {
    assert_eq!(steps_of_rank_0(&grid(&[(1, true)])), ["copy input[0] to output[1]", "copy input[1] to output[0]"]);
    assert_eq!(
        steps_of_rank_0(&grid(&[(2, true)])),
        [
            "send input[0] to rank 1",
            "send input[1] to rank 1",
            "receive output[1] from rank 1",
            "receive output[0] from rank 1"
        ]
    );
}

#[test]
fn a_grid_matched_like_a_graph_is_rejected() {
    let (collective, ring) = (Collective::NeighborAlltoall, grid(&[(2, true)]));
    let graph: Vec<_> = ring.iter().map(|neighbors| Neighbors { cartesian: false, ..neighbors.clone() }).collect();
    let plans = plans(named(collective, "direct"), &shapes(collective, &graph));
    assert_eq!(verify(&shapes(collective, &ring), &plans).unwrap_err().kind, allround_plan::FlawKind::WrongResult);
}
