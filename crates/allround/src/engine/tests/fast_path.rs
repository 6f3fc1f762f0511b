//! Small calls that wait for their peers still need no dataflow executor.

use std::sync::atomic::Ordering::Relaxed;

use allround_plan::{Collective, Neighbors};
use fastrand::Rng;

use super::cases::{Arithmetic, Case, Share};
use super::network::Network;

fn is_dense(Share { call, .. }: &Share) -> bool {
    [&call.input, &call.output].iter().all(|buffer| buffer.direct(0, buffer.bytes()).is_some())
}

#[test]
fn scratch_memory_and_user_ops_outlast_a_wait() {
    const RANKS: usize = 7;
    for (collective, algorithm, arithmetic) in [
        (Collective::Reduce, "in_order_binomial", Arithmetic::FloatSum),
        (Collective::Allreduce, "recursive_doubling", Arithmetic::Composition(1)),
    ] {
        let mut checked = 0;
        for seed in 0..200 {
            let (rng, overrides) = (&mut Rng::with_seed(seed), format!("{collective}={algorithm}").parse().unwrap());
            let mut executors = super::executors(&Network::new(RANKS, 64, 2, seed), &overrides);
            let case = Case { collective, arithmetic, root: seed as usize % RANKS, elements: 4 };
            let shares = case.shares(&vec![Neighbors::default(); RANKS], rng);
            let start = |rank| super::start_share_anyhow(&mut executors, &shares, rank);
            let entries: Vec<_> = (0..RANKS).map(start).collect();
            (0..500).for_each(|_| super::turn(&mut executors[rng.usize(..RANKS)]));
            for ((executor, share), entry) in executors.iter().zip(&shares).zip(entries) {
                assert!(
                    entry.is_none_or(|id| executor.entries[id].done.load(Relaxed)) && share.is_right(),
                    "seed {seed}"
                );
                // A step that uses scratch memory does not pack.
                if entry.is_some() && (is_dense(share) || collective == Collective::Allreduce) {
                    assert_eq!(executor.port.counts.dataflow, 0, "seed {seed}: {case:?}");
                    checked += 1;
                }
            }
        }
        assert!(checked > 200, "only {checked} calls waited");
    }
}
