//! A call that is given up leaves its buffers alone, although a peer may have been writing into them.

use allround_plan::{Collective, Neighbors};
use fastrand::Rng;

use super::cases::{Arithmetic, Case};
use super::network::Network;
use crate::engine::{Group, mismatch};

#[test]
fn no_peer_writes_into_the_output_of_a_call_that_was_given_up() {
    let mut interrupted = 0;
    for seed in 0..400 {
        let (rng, mut network) = (&mut Rng::with_seed(seed), Network::new(2, 64, 2, seed));
        network.shares_memory = true;
        let mut executors = super::executors(&network, &"allreduce=reduce_scatter_allgather".parse().unwrap());
        let case =
            Case { collective: Collective::Allreduce, arithmetic: Arithmetic::WrappingSum, root: 0, elements: 900 };
        let shares = case.shares(&[Neighbors::default(), Neighbors::default()], rng);
        for (rank, (executor, share)) in executors.iter_mut().zip(&shares).enumerate() {
            let group = Group::new(0, rank as u32, [0, 1].into());
            executor.prepare(&group, share.call.clone(), group.admit(mismatch::notice(&share.call)).0);
            // SAFETY: the share owns the buffers.
            unsafe { executor.start(0, false) };
        }
        (0..rng.usize(..60)).for_each(|_| super::turn(&mut executors[rng.usize(..2)]));
        executors[0].release(0);
        let before = shares[0].output().to_vec();
        (0..200).for_each(|_| super::turn(&mut executors[1]));
        assert!(shares[0].output() == before, "seed {seed}");
        interrupted += usize::from(network.is_barred(1, 0));
    }
    assert!(interrupted > 0, "no delivery was under way");
}
