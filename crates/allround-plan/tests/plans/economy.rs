//! Plans are not just right: they hold nothing needless, and they scale.

use allround_plan::Collective::{self, *};
use allround_plan::{Action, Area, FlawKind, Plan, Query, Rules, Shape, Source, algorithms, verify};

use crate::{dense_collectives, plans, shapes};

fn default_plans(collective: Collective, ranks: u32, bytes: u64) -> Vec<Plan> {
    let algorithm = Rules::builtin().choose(&Query::new(collective, ranks, bytes)).target.algorithm().unwrap();
    plans(algorithm, &shapes(collective, ranks, 0, |_| false))
}

fn text(plan: &Plan) -> Vec<String> {
    plan.steps.iter().map(|step| step.action.to_string()).collect()
}

fn messages_sent(plan: &Plan) -> usize {
    plan.steps.iter().map(|step| if let Action::Send { to, .. } = &step.action { to.len() } else { 0 }).sum()
}

/// Calls `check` on the plans of every algorithm, for a few small shapes.
fn for_small_calls(mut check: impl FnMut(&str, &[Shape], Vec<Plan>)) {
    for collective in dense_collectives() {
        for algorithm in algorithms(collective) {
            for (ranks, in_place) in [1, 2, 3, 6, 9].into_iter().flat_map(|ranks| [(ranks, false), (ranks, true)]) {
                let shapes =
                    shapes(collective, ranks, if collective.is_rooted() { ranks / 2 } else { 0 }, |_| in_place);
                let label = format!("{collective}={} on {ranks} ranks, in place: {in_place}", algorithm.name);
                check(&label, &shapes, plans(algorithm, &shapes));
            }
        }
    }
}

#[test]
fn every_edge_is_needed() {
    for_small_calls(|label, shapes, mut plans| {
        for rank in 0..plans.len() {
            for step in 0..plans[rank].steps.len() {
                for index in 0..plans[rank].steps[step].after.len() {
                    let edge = plans[rank].steps[step].after.remove(index);
                    let verdict = verify(shapes, &plans).map_err(|flaw| flaw.kind);
                    assert_eq!(verdict, Err(FlawKind::Race), "{label}: rank {rank}, step {step} without {edge:?}");
                    plans[rank].steps[step].after.insert(index, edge);
                }
            }
        }
    });
}

#[test]
fn every_send_that_can_be_lent_is_lendable() {
    for_small_calls(|label, shapes, mut plans| {
        for rank in 0..plans.len() {
            for index in 0..plans[rank].steps.len() {
                let step = &mut plans[rank].steps[index];
                if matches!(step.action, Action::Send { .. }) && !step.lendable {
                    step.lendable = true;
                    assert_eq!(
                        verify(shapes, &plans).map_err(|flaw| flaw.kind),
                        Err(FlawKind::FalselyLendable),
                        "{label}"
                    );
                    plans[rank].steps[index].lendable = false;
                }
            }
        }
    });
}

#[test]
fn every_scratch_area_is_read() {
    for_small_calls(|label, _, plans| {
        for (plan, index) in
            plans.iter().flat_map(|plan| (0..plan.scratch.len() as u32).map(move |index| (plan, index)))
        {
            let area = Area::Scratch(index);
            let is_read = plan.steps.iter().any(|step| match &step.action {
                Action::Send { from, .. } => from.area == area,
                Action::Fill { from, .. } => {
                    from.iter().any(|source| matches!(source, Source::Local(span) if span.area == area))
                }
            });
            assert!(is_read, "{label}: {area}");
        }
    });
}

#[test]
fn two_ranks_take_the_obvious_steps() {
    let steps = |collective| text(&default_plans(collective, 2, 8)[1]);
    assert_eq!(steps(Allreduce), ["send input[0] to rank 0", "reduce rank 0, input[0] into output[0]"]);
    assert_eq!(steps(Reduce), ["send input[0] to rank 0"]);
    assert_eq!(steps(Bcast), ["receive output[0] from rank 0"]);
    assert_eq!(steps(Exscan), ["receive output[0] from rank 0"]);
    assert_eq!(
        steps(Allgather),
        ["send input[0] to rank 0", "copy input[0] to output[1]", "receive output[0] from rank 0"]
    );
    assert_eq!(steps(ReduceScatterBlock), ["send input[0] to rank 0", "reduce rank 0, input[1] into output[0]"]);
    for collective in dense_collectives() {
        assert!(default_plans(collective, 2, 1 << 30).iter().all(|plan| plan.scratch.is_empty()), "{collective}");
    }
}

#[test]
fn a_small_allreduce_or_barrier_is_two_steps_up_to_eight_ranks() {
    for (collective, ranks) in (2..=8).flat_map(|ranks| [(Allreduce, ranks), (Barrier, ranks)]) {
        assert!(
            default_plans(collective, ranks, 8).iter().all(|plan| plan.steps.len() == 2),
            "{collective} on {ranks}"
        );
    }
}

#[test]
fn tiny_calls_on_many_ranks_send_few_messages() {
    // The others have counts that no rule can look at.
    let sized =
        [Allgather, Allreduce, Alltoall, Barrier, Bcast, Exscan, Gather, Reduce, ReduceScatterBlock, Scan, Scatter];
    for (collective, ranks) in sized.into_iter().flat_map(|collective| [(collective, 65), (collective, 128)]) {
        let messages: usize = default_plans(collective, ranks, 8).iter().map(messages_sent).sum();
        assert!(messages <= 16 * ranks as usize, "{collective} on {ranks} ranks sends {messages}");
    }
}

#[test]
fn ranks_start_on_different_peers() {
    for collective in [Allgather, Allreduce, Alltoall, ReduceScatterBlock] {
        let first_peer = |plan: &Plan| match &plan.steps[0].action {
            Action::Send { to, .. } => to[0].peer,
            Action::Fill { .. } => panic!("{collective} does not begin by sending"),
        };
        assert_eq!(default_plans(collective, 5, 1 << 20).iter().map(first_peer).collect::<Vec<_>>(), [1, 2, 3, 4, 0]);
    }
}

#[test]
fn a_plan_for_thousands_of_ranks_stays_near_linear() {
    let ranks = 4096;
    for collective in dense_collectives() {
        for algorithm in algorithms(collective) {
            let plan = algorithm.plan(&Shape { in_place: true, ..Shape::new(collective, ranks, 2048) });
            let size: usize = plan.steps.iter().map(|step| 1 + step.after.len()).sum();
            assert!(size <= 32 * ranks as usize, "{collective}={} has {size} steps and edges", algorithm.name);
        }
    }
}
