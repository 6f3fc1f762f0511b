//! Every algorithm is right, and its row says the truth about it.

use std::collections::HashSet;

use allround_plan::Collective::{self, *};
use allround_plan::{Action, Algorithm, Order, Plan, Rank, algorithms, verify};

use crate::{plans, shapes};

const LARGER: [u32; 4] = [64, 65, 127, 128];

/// Sets of ranks that call in place.
fn placements(collective: Collective) -> &'static [fn(Rank) -> bool] {
    match collective {
        Barrier | Bcast => &[|_| false],
        // Only the root can be in place, so this is also the mixed case.
        _ if collective.is_rooted() => &[|_| false, |_| true],
        _ => &[|_| false, |_| true, |rank| rank % 2 == 0, |rank| rank % 3 == 1],
    }
}

fn roots(collective: Collective, ranks: u32) -> Vec<Rank> {
    match ranks {
        _ if !collective.is_rooted() => vec![0],
        ..=33 => (0..ranks).collect(),
        _ => vec![0, 1, 41, 63, ranks - 1],
    }
}

fn has_wide_span(plan: &Plan) -> bool {
    plan.steps.iter().any(|step| match step.action {
        Action::Send { from: span, .. } | Action::Fill { into: span, .. } => span.count > 1,
    })
}

fn check(collective: Collective, algorithm: &Algorithm) {
    let name = algorithm.name;
    let mut weakest = Order::Canonical;
    let mut wide = false;
    let mut splits = false;
    // Those that follow the placement have tests of their own, on several nodes too.
    let is_flat = !algorithm.follows_placement();
    for ranks in (1..=33).chain(LARGER).filter(|&ranks| is_flat || ranks <= 10 || ranks == 65) {
        for root in roots(collective, ranks) {
            for (placement, in_place) in placements(collective).iter().enumerate() {
                let shapes = shapes(collective, ranks, root, in_place);
                let plans = plans(algorithm, &shapes);
                let order = verify(&shapes, &plans).unwrap_or_else(|flaw| {
                    panic!("{collective}={name} on {ranks} ranks, root {root}, placement {placement}: {flaw}")
                });
                weakest = weakest.max(order);
                splits |= plans[0].split > 1;
                wide |= plans.iter().any(has_wide_span);
                assert_eq!(plans[0].pipelined, algorithm.pipelined);
            }
        }
    }
    // Reducing by cache changes the order only where ranks have different ones, as in `sockets`.
    let expected = if name.starts_with("cache_") { Order::Canonical } else { algorithm.order };
    assert_eq!(expected, weakest, "the order of {collective}={name}");
    assert_eq!(algorithm.splits, splits, "whether {collective}={name} splits the vector");
    assert!(!is_flat || algorithm.pipelined != wide, "whether {collective}={name} is pipelined");
}

macro_rules! verified {
    ($($test:ident: $collective:ident,)*) => {
        $(#[test]
        fn $test() {
            algorithms($collective).for_each(|algorithm| check($collective, algorithm));
        })*

        #[test]
        fn no_collective_is_left_out() {
            assert!(crate::dense_collectives().eq([$($collective,)*]));
        }
    };
}

verified! {
    allgather: Allgather,
    allgatherv: Allgatherv,
    allreduce: Allreduce,
    alltoall: Alltoall,
    alltoallv: Alltoallv,
    alltoallw: Alltoallw,
    barrier: Barrier,
    bcast: Bcast,
    exscan: Exscan,
    gather: Gather,
    gatherv: Gatherv,
    reduce: Reduce,
    reduce_scatter: ReduceScatter,
    reduce_scatter_block: ReduceScatterBlock,
    scan: Scan,
    scatter: Scatter,
    scatterv: Scatterv,
}

#[test]
fn each_collective_has_algorithms_with_distinct_names() {
    for collective in Collective::ALL {
        let mut names = HashSet::new();
        assert!(algorithms(collective).all(|algorithm| names.insert(algorithm.name)), "{collective}");
        assert!(!names.is_empty(), "{collective}");
    }
}

#[test]
fn every_reduce_tree_is_a_pipeline_for_any_op() {
    for name in ["binomial", "in_order_binomial", "knomial", "binary", "pipeline", "chains", "linear"] {
        for algorithm in [Bcast, Reduce].map(|collective| crate::named(collective, name)) {
            assert!(algorithm.pipelined && algorithm.order != Order::Commuted, "{name}");
        }
    }
}
