//! Default plans on 65,536 ranks.

use allround_plan::Collective::{self, *};
use allround_plan::{Action, Placement, Query, Rules, Shape, Source, algorithms};

/// The most steps, edges and messages of a few ranks, among them those that lead the first and the last node.
fn largest_plan(query: Query, placement: &Placement) -> usize {
    let (query, ranks) = (query.on(placement), placement.ranks());
    let algorithm = Rules::builtin().choose(&query).target.algorithm().unwrap();
    let size = |rank| {
        let plan = algorithm.plan(&Shape { placement: Some(placement), ..Shape::new(query.collective, ranks, rank) });
        let messages = |action: &Action| match action {
            Action::Send { to, .. } => to.len(),
            Action::Fill { from, .. } => from.iter().filter(|source| matches!(source, Source::Remote(_))).count(),
        };
        plan.steps.iter().map(|step| 1 + step.after.len() + messages(&step.action)).sum()
    };
    let last = placement.ranks_of(placement.nodes() - 1);
    [0, 1, ranks / 8 - 1, ranks / 2 - 1, ranks / 2, last[0], ranks - 1].map(size).into_iter().max().unwrap()
}

#[test]
fn default_plans_grow_with_the_logarithm_of_the_ranks_unless_buffers_have_a_block_for_each() {
    let placements: [fn(u32) -> Placement; 4] = [
        |ranks| Placement::by_slot(ranks, ranks),
        |ranks| Placement::by_slot(ranks, ranks / 8),
        |ranks| Placement::by_slot(ranks - 4, ranks / 8),
        |ranks| Placement::by_node(ranks, ranks / 8),
    ];
    for [few, many] in placements.map(|placement| [256, 65_536].map(placement)) {
        for collective in Collective::ALL.into_iter().filter(|collective| collective.is_vector()) {
            for (bytes, reproducible) in [8, 16 << 10, 16 << 20].into_iter().flat_map(|it| [(it, false), (it, true)]) {
                let query = Query { reproducible, host_unfit: true, ..Query::new(collective, 0, bytes) };
                // The logarithm of the number of nodes grows from 5 to 13, and the number itself 256 times.
                let [before, after] = [&few, &many].map(|placement| largest_plan(query, placement));
                assert!(after <= 5 * before, "{:?}: from {before} to {after}", query.on(&many));
            }
        }
    }
}

#[test]
fn a_short_allgather_is_logarithmic_too_where_nodes_hold_consecutive_ranks() {
    let size = |ranks| largest_plan(Query::new(Allgather, 0, 8), &Placement::by_slot(ranks, ranks / 8));
    assert!(size(65_536) <= 5 * size(256), "{} and {}", size(256), size(65_536));
}

#[test]
fn every_algorithm_can_plan_for_65536_ranks() {
    let placement = Placement::by_slot(65_536, 512);
    for collective in [Allreduce, Barrier, Bcast, Gather, Reduce, Scan] {
        for algorithm in algorithms(collective).filter(|algorithm| algorithm.max_ranks >= 65_536) {
            let shape = Shape { placement: Some(&placement), ..Shape::new(collective, 65_536, 40_960) };
            assert!(!algorithm.plan(&shape).steps.is_empty(), "{collective}={}", algorithm.name);
        }
    }
}
