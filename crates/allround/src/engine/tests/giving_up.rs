//! A call that is given up leaves its buffers alone, although a peer may have been writing into them.

use allround_plan::{Collective, Neighbors};
use fastrand::Rng;

use super::cases::{Arithmetic, Case};
use super::network::Network;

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
        super::prepare(&mut executors, &shares);
        // SAFETY: the shares own the buffers.
        executors.iter_mut().for_each(|executor| unsafe { executor.start(0, false) });
        (0..rng.usize(..60)).for_each(|_| super::turn(&mut executors[rng.usize(..2)]));
        executors[0].release(0);
        let before = shares[0].output().to_vec();
        (0..200).for_each(|_| super::turn(&mut executors[1]));
        assert!(shares[0].output() == before, "seed {seed}");
        interrupted += usize::from(network.is_barred(1, 0));
    }
    assert!(interrupted > 0, "no delivery was under way");
}
