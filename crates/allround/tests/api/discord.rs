//! Calls that are valid on each rank but differ between them. Whatever they return, they must end, and stay within
//! their buffers.

use allround::op::{self, Sum};
use allround::{Communicator, Dimension, Error, Result};
use fastrand::Rng;

use crate::on_threads;

const FENCE: u64 = 0xfe9c_e000_0000_0000;
const MARGIN: usize = 1 << 16;

fn discordant_call(world: &Communicator, seed: u64) -> Result<()> {
    let (me, ranks) = (world.rank(), world.size());
    let ring = world.cartesian(&[Dimension::Periodic(ranks)])?;
    let (mut common, mut own) = (Rng::with_seed(seed), Rng::with_seed(seed * 64 + me as u64 + 1));
    // One rank departs from the others in one argument.
    let (odd, argument) = (common.usize(..ranks) == me, common.usize(..5));
    let mut draw = |number: usize, choices: usize| {
        let agreed = common.usize(..choices);
        if odd && number == argument.min(2) { (agreed + own.usize(1..choices)) % choices } else { agreed }
    };
    let (kind, root, n) = (draw(0, 16), draw(1, ranks), [0, 1, 5, 900, 5000, 40_000][draw(2, 6)]);

    let (one, all, counts) = (vec![1u64; n], vec![1u64; n * ranks], vec![n; ranks]);
    let blocks = [1, 1, 1, 1, 1, 1, 1, 1, 1, ranks, ranks, ranks, ranks, ranks, 2, 2][kind];
    let mut memory = vec![FENCE; MARGIN + blocks * n + MARGIN];
    let out = &mut memory[MARGIN..][..blocks * n];
    out.fill(0);
    let result = match kind {
        0 => ring.bcast(out, root).run(),
        1 => ring.allreduce(&one, out, Sum).run(),
        2 => ring.allreduce(&one, out, op::ordered(u64::wrapping_add)).run(),
        3 => ring.reduce(&one, out, Sum, root).run(),
        4 => ring.scan(&one, out, Sum).run(),
        5 => ring.scatter(&all, out, root).run(),
        6 => ring.scatterv(&all, &counts, out, root).run(),
        7 => ring.reduce_scatter_block(&all, out, Sum).run(),
        8 => ring.reduce_scatter(&all, out, &counts, Sum).run(),
        9 => ring.gather(&one, out, root).run(),
        10 => ring.gatherv(&one, out, &counts, root).run(),
        11 => ring.allgatherv(&one, out, &counts).run(),
        12 => ring.alltoall(&all, out).run(),
        13 => ring.alltoallv(&all, &counts, out, &counts).run(),
        14 => ring.neighbor_allgather(&one, out).run(),
        _ => ring.neighbor_alltoall(&all[..2 * n], out).run(),
    };
    assert!(memory[..MARGIN].iter().chain(&memory[MARGIN + blocks * n..]).all(|&word| word == FENCE), "seed {seed}");
    assert!(!matches!(result, Err(Error::Invalid(_))), "seed {seed}: {result:?}");
    result
}

#[test]
fn ranks_that_differ_neither_hang_nor_overrun() {
    // Side by side, since most of the time goes in waiting before a rank looks for the fault.
    let series = |first: u64| {
        let refused = |&seed: &u64| {
            let results = on_threads(2 + seed as usize % 4, move |world| discordant_call(&world, seed));
            let errors =
                results.into_iter().filter_map(|result| result.unwrap_or_else(|_| panic!("seed {seed}")).err());
            errors.count() > 0
        };
        (first..first + 12).filter(refused).count()
    };
    let threads: Vec<_> = (0..16).map(|index| std::thread::spawn(move || series(12 * index))).collect();
    let refused: usize = threads.into_iter().map(|thread| thread.join().unwrap()).sum();
    // The rest differ in a root that is not used, or in the roots of calls where no rank waits.
    assert!(refused > 140, "{refused} of 192");
}
