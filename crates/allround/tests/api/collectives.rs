//! All 22 collectives in every form, against answers worked out from their definitions.

use std::ops::Range;

use allround::Dimension::{Bounded, Periodic};
use allround::op::{self, Sum};
use allround::{Bf16, Communicator, Complex, F16, InPlace, Located, PerPeer, Result};

use crate::all_succeed;

const UNTOUCHED: u32 = 0xdead_beef;
/// Block lengths: none, one message in a cache line, and several segments.
const LENGTHS: [usize; 3] = [0, 3, 20_011];

/// What `rank` sends as its block number `block`.
fn data(rank: usize, block: usize, length: usize) -> Vec<u32> {
    (0..length).map(|index| (rank * 1_000_003 + block * 50_021 + index) as u32).collect()
}

fn joined(blocks: Range<usize>, block: impl Fn(usize) -> Vec<u32>) -> Vec<u32> {
    blocks.flat_map(block).collect()
}

fn summed(ranks: Range<usize>, block: usize, length: usize) -> Vec<u32> {
    let add = |total: Vec<u32>, rank| total.iter().zip(data(rank, block, length)).map(|(a, b)| a + b).collect();
    ranks.fold(vec![0; length], add)
}

fn blank(length: usize) -> Vec<u32> {
    vec![UNTOUCHED; length]
}

/// Makes the call blocking on borrowed buffers, nonblocking, and persistent twice. The output must begin as expected.
macro_rules! check {
    ($input:expr, $output:expr, $expected:expr, |$i:pat_param, $o:pat_param| $call:expr) => {{
        let (input, output, expected): (_, Vec<u32>, &[u32]) = ($input, $output, &$expected);
        let mut results = vec![output.clone()];
        let ($i, $o) = (input.clone(), &mut results[0][..]);
        $call.run()?;
        let ($i, $o) = (input.clone(), output.clone());
        results.push($call.start()?.wait()?.1);
        let ($i, $o) = (input, output.clone());
        let mut persistent = $call.persistent()?;
        for _ in 0..2 {
            persistent.buffers()?.1.copy_from_slice(&output);
            persistent.start()?;
            persistent.wait()?;
            results.push(persistent.buffers()?.1.to_vec());
        }
        let wrong = results.iter().position(|result| !result.starts_with(expected));
        assert_eq!(wrong, None, "{} with {} elements", stringify!($call), expected.len());
    }};
}

/// As `check`, with an output for each peer.
macro_rules! check_w {
    ($input:expr, $output:expr, $expected:expr, |$i:ident, $o:ident| $call:expr) => {{
        let (input, output): (_, Vec<Vec<u32>>) = ($input, $output);
        let mut borrowed = output.clone();
        let ($i, $o) = (input.clone(), PerPeer(borrowed.iter_mut().collect()));
        $call.run()?;
        let ($i, $o) = (input.clone(), PerPeer(output.clone()));
        let (_, PerPeer(started)) = $call.start()?.wait()?;
        let ($i, $o) = (input, PerPeer(output));
        let mut persistent = $call.persistent()?;
        persistent.start()?;
        let (_, PerPeer(kept)) = persistent.into_buffers()?;
        assert!([borrowed, started, kept].iter().all(|result| *result == $expected), "{}", stringify!($call));
    }};
}

fn on_several_sizes(work: fn(Communicator) -> Result<()>) {
    [1, 2, 3, 5].into_iter().for_each(|ranks| all_succeed(ranks, work));
}

#[test]
fn equal_blocks_move() {
    on_several_sizes(|world| {
        let (me, ranks) = (world.rank(), world.size());
        world.barrier().run()?;
        world.barrier().start()?.wait()?;
        let mut barrier = world.barrier().persistent()?;
        barrier.start()?;
        barrier.wait()?;
        for (n, root) in LENGTHS.into_iter().flat_map(|n| [(n, 0), (n, ranks - 1)]) {
            let (mine, all) = (data(me, 0, n), joined(0..ranks, |rank| data(rank, 0, n)));
            let only_mine = joined(0..ranks, |rank| if rank == me { mine.clone() } else { blank(n) });
            check!(InPlace, mine.clone(), data(root, 0, n), |_, o| world.bcast(o, root));
            check!(mine.clone(), blank(n * ranks), all, |i, o| world.allgather(i, o));
            check!(InPlace, only_mine.clone(), all, |i, o| world.allgather(i, o));
            let gathered = if me == root { all.clone() } else { vec![] };
            check!(mine.clone(), blank(gathered.len()), gathered, |i, o| world.gather(i, o, root));
            let gathered = if me == root { &all } else { &only_mine };
            check!(InPlace, only_mine.clone(), gathered, |i, o| world.gather(i, o, root));

            let (sent, received) = (joined(0..ranks, |to| data(me, to, n)), joined(0..ranks, |from| data(from, me, n)));
            check!(sent.clone(), blank(n), data(root, me, n), |i, o| world.scatter(i, o, root));
            check!(sent.clone(), blank(n * ranks), received, |i, o| world.alltoall(i, o));
            check!(InPlace, sent.clone(), received, |i, o| world.alltoall(i, o));
            if me == root {
                world.scatter(sent, InPlace, root).start()?.wait()?;
            } else {
                assert_eq!(world.scatter(vec![], blank(n), root).start()?.wait()?.1, data(root, me, n));
            }
        }
        Ok(())
    });
}

#[test]
fn unequal_blocks_move() {
    on_several_sizes(|world| {
        let (me, ranks, root) = (world.rank(), world.size(), world.size() / 2);
        for n in LENGTHS {
            let counts: Vec<usize> = (0..ranks).map(|rank| n * ((rank + 1) % 3)).collect();
            let (mine, all) = (data(me, 0, counts[me]), joined(0..ranks, |rank| data(rank, 0, counts[rank])));
            let only_mine = joined(0..ranks, |rank| if rank == me { mine.clone() } else { blank(counts[rank]) });
            check!(mine.clone(), blank(all.len()), all, |i, o| world.allgatherv(i, o, &counts));
            check!(InPlace, only_mine.clone(), all, |i, o| world.allgatherv(i, o, &counts));
            let gathered = if me == root { &all } else { &only_mine };
            check!(InPlace, only_mine.clone(), gathered, |i, o| world.gatherv(i, o, &counts, root));
            check!(all.clone(), blank(counts[me]), mine, |i, o| world.scatterv(i, &counts, o, root));
            let mut share = blank(counts[me]);
            if me == root {
                world.scatterv(&all, &counts, InPlace, root).run()?;
            } else {
                world.scatterv(&[], &counts[..0], &mut share, root).run()?;
                assert_eq!(share, mine);
            }

            // In reverse order, with gaps that must stay as they are.
            let stride = 2 * n + 1;
            let ranges: Vec<_> =
                (0..ranks).map(|rank| (ranks - 1 - rank) * stride).zip(&counts).map(|(at, n)| at..at + n).collect();
            let mut spread = blank(ranks * stride);
            for (rank, range) in ranges.iter().enumerate().filter(|_| me == root) {
                spread[range.clone()].copy_from_slice(&data(rank, 0, counts[rank]));
            }
            check!(mine.clone(), blank(ranks * stride), spread, |i, o| world.gatherv(i, o, &ranges, root));
            check!(spread.clone(), blank(counts[me]), mine, |i, o| world.scatterv(i, &ranges, o, root));

            let counts: Vec<usize> = (0..ranks).map(|peer| n * ((me + peer + 1) % 3)).collect();
            let sent: Vec<_> = (0..ranks).map(|to| data(me, to, counts[to])).collect();
            let received: Vec<_> = (0..ranks).map(|from| data(from, me, counts[from])).collect();
            let blanks: Vec<_> = counts.iter().map(|&count| blank(count)).collect();
            check!(sent.concat(), blanks.concat(), received.concat(), |i, o| world.alltoallv(i, &counts, o, &counts));
            check!(InPlace, sent.concat(), received.concat(), |i, o| world.alltoallv(i, &[], o, &counts));
            check_w!(PerPeer(sent.clone()), blanks, received, |i, o| world.alltoallw(i, o));
            check_w!(InPlace, sent, received, |i, o| world.alltoallw(i, o));
        }
        Ok(())
    });
}

#[test]
fn reductions() {
    on_several_sizes(|world| {
        let (me, ranks, root) = (world.rank(), world.size(), world.size() - 1);
        for n in LENGTHS {
            let (mine, total) = (data(me, 0, n), summed(0..ranks, 0, n));
            check!(mine.clone(), blank(n), total, |i, o| world.allreduce(i, o, Sum));
            check!(InPlace, mine.clone(), total, |i, o| world.allreduce(i, o, Sum));
            check!(mine.clone(), blank(n), if me == root { total.clone() } else { blank(n) }, |i, o| world
                .reduce(i, o, Sum, root));
            check!(InPlace, mine.clone(), if me == root { &total } else { &mine }, |i, o| world
                .reduce(i, o, Sum, root));
            check!(mine.clone(), blank(n), summed(0..me + 1, 0, n), |i, o| world.scan(i, o, Sum));
            check!(InPlace, mine.clone(), summed(0..me + 1, 0, n), |i, o| world.scan(i, o, Sum));
            let below = |first: Vec<u32>| if me == 0 { first } else { summed(0..me, 0, n) };
            check!(mine.clone(), blank(n), below(blank(n)), |i, o| world.exscan(i, o, Sum));
            check!(InPlace, mine.clone(), below(mine.clone()), |i, o| world.exscan(i, o, Sum));

            let (sent, share) = (joined(0..ranks, |to| data(me, to, n)), summed(0..ranks, me, n));
            check!(sent.clone(), blank(n), share, |i, o| world.reduce_scatter_block(i, o, Sum));
            check!(InPlace, sent, share, |i, o| world.reduce_scatter_block(i, o, Sum));
            let counts: Vec<usize> = (0..ranks).map(|rank| n * ((rank + 1) % 3)).collect();
            let (sent, share) = (joined(0..ranks, |to| data(me, to, counts[to])), summed(0..ranks, me, counts[me]));
            check!(sent.clone(), blank(counts[me]), share, |i, o| world.reduce_scatter(i, o, &counts, Sum));
            check!(InPlace, sent, share, |i, o| world.reduce_scatter(i, o, &counts, Sum));
        }
        Ok(())
    });
}

/// `sent_as(block)` is the number of the source's block that arrives as this rank's `block`.
fn check_neighbors(world: &Communicator, sent_as: impl Fn(usize) -> usize) -> Result<()> {
    let (me, sources, destinations) = (world.rank(), world.sources(), world.destinations().len());
    for n in LENGTHS {
        let arriving = |length: &dyn Fn(usize) -> usize, sent_as: &dyn Fn(usize) -> usize| -> Vec<Vec<u32>> {
            let block = |(block, source): (usize, &Option<usize>)| {
                source.map_or(blank(n), |from| data(from, sent_as(block), length(from)))
            };
            sources.iter().enumerate().map(block).collect()
        };
        let (equal, uneven) = (|_| n, |rank: usize| n * (rank % 3));
        check!(data(me, 0, n), blank(n * sources.len()), arriving(&equal, &|_| 0).concat(), |i, o| world
            .neighbor_allgather(i, o));
        let sent = joined(0..destinations, |block| data(me, block, n));
        check!(sent, blank(n * sources.len()), arriving(&equal, &sent_as).concat(), |i, o| world
            .neighbor_alltoall(i, o));

        let received = arriving(&uneven, &sent_as);
        let counts: Vec<usize> = received.iter().map(Vec::len).collect();
        let blanks: Vec<_> = counts.iter().map(|&count| blank(count)).collect();
        let sent: Vec<_> = (0..destinations).map(|block| data(me, block, uneven(me))).collect();
        let sent_counts = vec![uneven(me); destinations];
        check!(data(me, 0, uneven(me)), blanks.concat(), arriving(&uneven, &|_| 0).concat(), |i, o| world
            .neighbor_allgatherv(i, o, &counts));
        check!(sent.concat(), blanks.concat(), received.concat(), |i, o| world.neighbor_alltoallv(
            i,
            &sent_counts,
            o,
            &counts
        ));
        check_w!(PerPeer(sent), blanks, received, |i, o| world.neighbor_alltoallw(i, o));
    }
    Ok(())
}

#[test]
fn neighbors_on_a_grid() {
    all_succeed(6, |world| {
        let grid = world.cartesian(&[Bounded(3), Periodic(2), Periodic(1)])?.duplicate()?;
        let me = grid.rank();
        assert_eq!(grid.coordinates(), Some(vec![me / 2, me % 2, 0]));
        let beside = [me.checked_sub(2), (me < 4).then_some(me + 2), Some(me ^ 1), Some(me ^ 1), Some(me), Some(me)];
        assert_eq!((grid.sources(), grid.destinations()), (beside.to_vec(), beside.to_vec()));
        check_neighbors(&grid, |block| block ^ 1)
    });
}

#[test]
fn neighbors_on_a_graph() {
    all_succeed(4, |world| {
        // A doubled edge, a loop, a rank that only sends, one that only receives and one that is alone.
        let sources: [&[usize]; 4] = [&[], &[0, 1, 0], &[1, 0], &[]];
        let destinations: [&[usize]; 4] = [&[1, 2, 1], &[2, 1], &[], &[]];
        let sent_as: [&[usize]; 4] = [&[], &[0, 1, 2], &[0, 1], &[]];
        let me = world.rank();
        check_neighbors(&world.graph(sources[me], destinations[me])?, |block| sent_as[me][block])
    });
}

#[test]
fn an_ordered_closure_sees_the_ranks_in_order() {
    on_several_sizes(|world| {
        let append = op::ordered(|[digits, scale]: [u32; 2], [more, by]: [u32; 2]| [digits * by + more, scale * by]);
        let up_to =
            |ranks: usize| [(1..=ranks as u32).fold(0, |digits, next| digits * 10 + next), 10u32.pow(ranks as u32)];
        for n in LENGTHS {
            let (mine, mut all) = (vec![[world.rank() as u32 + 1, 10]; n], vec![[0; 2]; n]);
            let prefix = world.scan(InPlace, mine.clone(), &append).start()?;
            world.allreduce(&mine, &mut all, &append).run()?;
            assert!(all == vec![up_to(world.size()); n] && prefix.wait()?.1 == vec![up_to(world.rank() + 1); n]);
        }
        Ok(())
    });
}

#[test]
fn each_predefined_op_is_the_one_that_it_names() {
    all_succeed(3, |world| {
        macro_rules! case {
            ($op:ident, $inputs:expr, $expected:expr) => {
                let mut value = [$inputs[world.rank()]];
                world.allreduce(InPlace, &mut value, op::$op).run()?;
                assert_eq!(value, [$expected], stringify!($op));
            };
        }
        case!(Sum, [200u8, 100, 1], 45);
        case!(Product, [2i128, -3, 7], -42);
        case!(Max, [1, usize::MAX, 2], usize::MAX);
        case!(Min, [1isize, -1, 2], -1);
        case!(And, [1i16, 2, 4], 1);
        case!(Or, [0u16, 6, 0], 1);
        case!(Xor, [3u64, 0, 4], 0);
        case!(BitAnd, [7u32, 14, 15], 6);
        case!(BitOr, [1i64, 3, 8], 11);
        case!(BitXor, [1u128, 3, 8], 10);
        case!(Max, [1.0f32, -2.0, 0.5], 1.0);
        case!(Sum, [F16(0x3c00); 3], F16(0x4200));
        case!(Sum, [Bf16(0x3f80); 3], Bf16(0x4040));
        case!(Product, [Complex { re: 0.0f64, im: 2.0 }; 3], Complex { re: 0.0, im: -8.0 });
        let at = |value: f64, index| Located { value, index };
        case!(MaxLoc, [at(5.0, 9), at(1.0, 0), at(5.0, 4)], at(5.0, 4));
        case!(MinLoc, [at(5.0, 9), at(1.0, 7), at(5.0, 4)], at(1.0, 7));
        Ok(())
    });
}
