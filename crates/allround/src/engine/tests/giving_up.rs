//! A call that is given up leaves its buffers alone.

use allround_plan::{Collective, Neighbors};
use fastrand::Rng;

use super::cases::{Arithmetic, Case};
use super::network::Network;
use crate::engine::call::Fault;

#[test]
fn nothing_writes_into_the_output_of_a_call_that_was_given_up() {
    let mut interrupted = 0;
    for seed in 0..400 {
        let (rng, mut network) = (&mut Rng::with_seed(seed), Network::new(2, 64, 2, seed));
        network.shares_memory = true;
        let mut executors = super::executors(&network, &"allreduce=reduce_scatter_allgather".parse().unwrap());
        let case =
            Case { collective: Collective::Allreduce, arithmetic: Arithmetic::WrappingSum, root: 0, elements: 900 };
        let shares = case.shares(&[Neighbors::default(), Neighbors::default()], rng);
        (0..2).for_each(|rank| super::start_share(&mut executors, &shares, rank));
        (0..rng.usize(..60)).for_each(|_| super::turn(&mut executors[rng.usize(..2)]));
        interrupted += usize::from(executors[0].release(0).0 == Err(Fault::Abandoned));
        let before = shares[0].output().to_vec();
        (0..200).for_each(|turn| super::turn(&mut executors[turn % 2]));
        assert!(shares[0].output() == before, "seed {seed}");
    }
    assert!(interrupted > 100, "only {interrupted} calls were still running");
}

#[test]
fn the_result_of_a_user_op_is_dropped_if_its_call_was_given_up_meanwhile() {
    for seed in 0..40 {
        let mut executors = super::executors(&Network::new(2, 64, 2, seed), &"allreduce=direct".parse().unwrap());
        let case =
            Case { collective: Collective::Allreduce, arithmetic: Arithmetic::Composition(1), root: 0, elements: 4 };
        let shares = case.shares(&[Neighbors::default(), Neighbors::default()], &mut Rng::with_seed(seed));
        super::start_share(&mut executors, &shares, 0);
        super::start_share_anyhow(&mut executors, &shares, 1);
        let due = |_| (super::turn(&mut executors[1]), executors[0].sweep(true), executors[0].take_job()).2;
        let (id, mut job, op, _) = (0..100).find_map(due).unwrap();
        let result = job.run(&*op);
        assert_eq!(executors[0].release(id).0, Err(Fault::Abandoned));
        let before = shares[0].output().to_vec();
        executors[0].return_job(id, job, result);
        super::turn(&mut executors[0]);
        assert!(shares[0].output() == before && !executors[0].has_pending(), "seed {seed}");
    }
}
