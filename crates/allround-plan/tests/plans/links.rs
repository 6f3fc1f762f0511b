//! What the hierarchical algorithms put on the links between nodes.

use allround_plan::Collective::{self, *};
use allround_plan::{Load, Placement, Rank, Shape, Traffic};
use fastrand::Rng;

use crate::placements::{random_placement, with_sizes};
use crate::{named, plans, shapes};

struct Call {
    traffic: Traffic,
    /// The blocks in a vector.
    split: u64,
}

fn call(collective: Collective, name: &str, placement: &Placement, root: Rank) -> Call {
    let shapes = shapes(collective, placement.ranks(), if collective.is_rooted() { root } else { 0 }, |_| false);
    let shapes: Vec<_> = shapes.into_iter().map(|shape| Shape { placement: Some(placement), ..shape }).collect();
    let plans = plans(named(collective, name), &shapes);
    Call { traffic: Traffic::of(&plans, placement), split: plans[0].split.into() }
}

impl Call {
    /// The most that any link carries one way, in vectors.
    fn busiest(&self, nodes: u32) -> f64 {
        let loads = (0..nodes).flat_map(|node| [self.traffic.out_of(node), self.traffic.in_to(node)]);
        loads.map(|load| load.blocks).max().unwrap() as f64 / self.split as f64
    }
}

fn seeded() -> impl Iterator<Item = (Placement, Rank)> {
    (0..60).map(Rng::with_seed).map(|mut rng| {
        let placement = random_placement(&mut rng);
        let root = rng.u32(..placement.ranks());
        (placement, root)
    })
}

#[test]
fn on_two_nodes_a_vector_crosses_once_in_each_direction_that_needs_it() {
    for placement in [with_sizes(&[2, 2]), with_sizes(&[3, 2]), with_sizes(&[1, 40]), Placement::by_node(9, 2)] {
        for root in 0..placement.ranks() {
            let (home, away) = (placement.node_of(root), 1 - placement.node_of(root));
            let vectors = |collective, name| {
                let Call { traffic, split } = call(collective, name, &placement, root);
                [traffic.between(home, away), traffic.between(away, home)].map(|load| load.blocks as f64 / split as f64)
            };
            for name in ["node_tree", "node_stripes"] {
                assert_eq!([Bcast, Reduce, Allreduce].map(|it| vectors(it, name)), [[1., 0.], [0., 1.], [1., 1.]]);
            }
            assert_eq!(["node_exchange", "node_striped_exchange"].map(|name| vectors(Allreduce, name)), [[1., 1.]; 2]);
        }
    }
}

#[test]
fn a_bcast_enters_each_node_once_and_a_tree_has_one_message_for_each_node() {
    for (placement, root) in seeded() {
        let others = u64::from(placement.nodes() - 1);
        for name in ["node_tree", "node_binary", "node_pipeline", "node_stripes"] {
            let Call { traffic, split } = call(Bcast, name, &placement, root);
            for node in 0..placement.nodes() {
                assert_eq!(traffic.in_to(node).blocks, if node == placement.node_of(root) { 0 } else { split });
            }
        }
        for (collective, passes) in [(Reduce, 1), (Gather, 1), (Scatter, 1), (Allreduce, 2), (Barrier, 2)] {
            assert_eq!(call(collective, "node_tree", &placement, root).traffic.total().messages, passes * others);
        }
    }
}

#[test]
fn blocks_cross_as_seldom_as_they_can_and_bundles_take_one_message_for_each_pair() {
    for (placement, _) in seeded() {
        let size = |node| placement.ranks_of(node).len() as u64;
        let traffic = |collective, name| call(collective, name, &placement, 0).traffic;
        let [gathered, reduced] = [Allgatherv, ReduceScatter].map(|collective| traffic(collective, "node_blocks"));
        let [swapped, summed] = [Alltoall, ReduceScatterBlock].map(|collective| traffic(collective, "node_bundles"));
        let columns = traffic(Alltoall, "node_columns");
        let exchanged = traffic(Allgather, "node_exchange");
        for from in 0..placement.nodes() {
            assert_eq!(exchanged.in_to(from).blocks, u64::from(placement.ranks()) - size(from));
            for to in (0..placement.nodes()).filter(|&to| to != from) {
                assert_eq!(gathered.between(from, to).blocks, size(from));
                assert_eq!(reduced.between(from, to).blocks, size(to));
                assert_eq!(swapped.between(from, to), Load { messages: 1, blocks: size(from) * size(to) });
                assert_eq!(columns.between(from, to), Load { messages: size(to), blocks: size(from) * size(to) });
                assert_eq!(summed.between(from, to), Load { messages: 1, blocks: size(to) });
            }
        }
    }
}

#[test]
fn exchanges_send_a_logarithmic_number_of_messages_even_just_past_a_power_of_two() {
    for nodes in [2, 3, 4, 16, 17, 64, 65, 100, 257, 513] {
        let (placement, rounds) = (Placement::by_slot(2 * nodes, nodes), u64::from(nodes.next_power_of_two().ilog2()));
        for (collective, each) in [(Barrier, 5), (Allreduce, 5), (Allgather, 5), (Scan, 1), (Exscan, 1)] {
            let traffic = call(collective, "node_exchange", &placement, 0).traffic;
            let most = (0..nodes).map(|node| traffic.out_of(node).messages).max().unwrap();
            assert!(most <= each * rounds, "{collective} on {nodes} nodes: {most}");
        }
    }
}

#[test]
fn stripes_spread_evenly_over_the_links() {
    for nodes in [3, 4, 7, 8, 9, 12, 33, 64, 100, 512] {
        let placement = Placement::by_slot(2 * nodes, nodes);
        let busiest = |collective, name| call(collective, name, &placement, 3).busiest(nodes);
        let least = 2.0 * f64::from(nodes - 1) / f64::from(nodes);
        let slack = if nodes <= 8 { 1.001 } else { 1.4 };
        assert!(busiest(Allreduce, "node_stripes") <= slack * least, "{nodes}: {}", busiest(Allreduce, "node_stripes"));
        assert!(busiest(Reduce, "node_stripes") <= slack * least, "{nodes}: {}", busiest(Reduce, "node_stripes"));
        assert!(busiest(Bcast, "node_stripes") <= slack, "{nodes}: {}", busiest(Bcast, "node_stripes"));
        assert_eq!([busiest(Bcast, "node_pipeline"), busiest(Bcast, "node_binary")], [1.0, 2.0]);
    }
}

#[test]
fn the_canonical_order_costs_only_the_subtrees_that_nodes_split() {
    let crossings = |placement: Placement, name| {
        let Call { traffic, split } = call(Reduce, name, &placement, 0);
        traffic.total().blocks as f64 / split as f64
    };
    assert_eq!(crossings(Placement::by_slot(64, 8), "node_canonical_tree"), 7.0);
    // Ranks 3 and 4 are in different subtrees: ((0+1)+(2+3))+4.
    assert_eq!(crossings(with_sizes(&[3, 2]), "node_canonical_stripes"), 2.0);
    // 48 ranks are two subtrees, of 32 and 16.
    assert!(crossings(Placement::by_slot(48 * 16, 16), "node_canonical_tree") <= 2.0 * 15.0);
    assert_eq!(crossings(Placement::by_node(16, 2), "node_canonical_stripes"), 8.0);
}
