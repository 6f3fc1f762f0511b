//! Wrong arguments, ranks that disagree, and peers that go away.

use std::thread::sleep;
use std::time::Duration;

use allround::op::{self, Max, Sum};
use allround::{Error, Fate, InPlace, PerPeer, Result};

use crate::{all_succeed, on_threads};

/// Many times as long as a waiting rank takes to look for lost peers.
const A_WHILE: Duration = Duration::from_millis(300);

fn lost(rank: usize, fate: Fate) -> Result<()> {
    Err(Error::PeerLost { rank, world_rank: rank, fate })
}

#[test]
fn wrong_arguments_are_refused_and_harm_nothing() {
    all_succeed(2, |world| {
        let (me, ring) = (world.rank(), world.cartesian(&[allround::Dimension::Periodic(2)])?);
        let (two, three, four) = (vec![0u32; 2], vec![0u32; 3], vec![0u32; 4]);
        let out = |length| vec![0u32; length];
        let backwards = std::ops::Range { start: 2, end: 1 };
        for (result, text) in [
            (world.bcast(out(1), 2).run(), "bcast: the root is 2, but there are 2 ranks"),
            (world.bcast::<u8, _>(InPlace, 0).run(), "the buffer cannot be InPlace"),
            (world.allreduce(&two, out(3), Sum).run(), "the output has length 3, but needs 2"),
            (world.scan(&two, InPlace, Sum).run(), "the output cannot be InPlace"),
            (world.reduce(&two, out(1), Sum, me).run(), "length 1, but needs 2"),
            (world.gather(&two, out(3), me).run(), "length 3, but needs 4"),
            (world.allgather(InPlace, out(3)).run(), "does not make 2 equal blocks"),
            (world.scatter(&four, out(1), me).run(), "length 1, but needs 2"),
            (world.scatter(&four, InPlace, 1 - me).run(), "the output cannot be InPlace"),
            (world.alltoall(&three, out(3)).run(), "does not make 2 equal blocks"),
            (world.reduce_scatter_block(&three, out(2), Sum).run(), "the input has length 3, but needs 4"),
            (world.reduce_scatter(&four, out(1), &[2, 2], Sum).run(), "length 1, but needs 2"),
            (world.reduce_scatter(InPlace, out(3), &[2, 2], Sum).run(), "share 1 is 2..4, but the output has length 3"),
            (world.allgatherv(&two, out(4), &[4]).run(), "the output needs 2 shares, not 1"),
            (world.allgatherv(&two, out(5), &[2, 2]).run(), "the shares add up to 4"),
            (world.allgatherv(&two, out(4), &[2, usize::MAX]).run(), "but the output has length 4"),
            (world.allgatherv(&three, out(4), &[2, 2]).run(), "the input has length 3, but needs 2"),
            (world.gatherv(&two, out(4), &[1..3, 0..2], me).run(), "shares 1 and 0 of the output overlap"),
            (world.scatterv(&four, &[0..1, backwards], out(1), me).run(), "share 1 is 2..1"),
            (world.scatterv(&four, &[2, 2], out(1), me).run(), "length 1, but needs 2"),
            (world.alltoallv(&two, &[1, 1], out(4), &[2, 2]).run(), "share for this rank has length 1, but needs 2"),
            (world.alltoallw(PerPeer(vec![&two]), PerPeer(vec![out(2); 2])).run(), "needs 2 buffers, not 1"),
            (world.alltoallw(PerPeer(vec![&two; 2]), PerPeer(vec![out(1); 2])).run(), "length 2, but needs 1"),
            (world.alltoallw(PerPeer(vec![&two; 2]), PerPeer(vec![InPlace; 2])).run(), "cannot be InPlace"),
            (world.neighbor_allgather(&two, out(4)).run(), "has no topology"),
            (ring.neighbor_allgather(&two, out(2)).run(), "length 2, but needs 4"),
            (ring.neighbor_alltoall(InPlace, out(2)).run(), "the input cannot be InPlace"),
            (ring.neighbor_alltoall(&four, out(2)).run(), "length 2, but needs 4"),
            (ring.neighbor_alltoallv(&two, &[2], out(2), &[1, 1]).run(), "the input needs 2 shares"),
        ] {
            assert!(matches!(&result, Err(Error::Invalid(said)) if said.contains(text)), "{result:?} lacks {text:?}");
        }
        world.barrier().run()?;
        ring.barrier().run()
    });
}

#[test]
fn ranks_that_disagree_are_told() {
    type Work = fn(allround::Communicator) -> Result<()>;
    let disagreements: [(Work, &str); 5] = [
        (|world| world.allreduce(InPlace, vec![0; 2 + world.rank()], Sum).run(), "bytes"),
        (|world| world.allreduce(InPlace, vec![0; 100_000 << world.rank()], Sum).run(), "bytes"),
        (|world| world.bcast(vec![0u8; 2 + world.rank()], 0).run(), "expected 3 bytes, but was sent 2"),
        (|world| world.bcast(vec![0u8; 3 - world.rank()], 0).run(), "sent 3 bytes"),
        (
            |world| match world.rank() {
                0 => world.allreduce(InPlace, &mut [0], Sum).run(),
                _ => world.allreduce(InPlace, &mut [0], Max).run(),
            },
            "max",
        ),
    ];
    for (work, text) in disagreements {
        let results: Vec<_> = on_threads(2, work).into_iter().map(|result| result.unwrap()).collect();
        assert!(results[1].is_err(), "{results:?}");
        assert!(results.iter().any(|it| matches!(it, Err(Error::Failed(said)) if said.contains(text))), "{results:?}");
    }
}

#[test]
fn a_peer_that_panics_is_named_in_every_form() {
    let results = on_threads(5, |world| {
        let copies: Vec<_> = (0..3).map(|_| world.duplicate().unwrap()).collect();
        assert_ne!(world.rank(), 3, "this panic is the test");
        let mut polled = copies[0].barrier().start().unwrap();
        let mut persistent = copies[1].barrier().persistent().unwrap();
        let polling = loop {
            match polled.test() {
                Ok(false) => sleep(Duration::from_millis(1)),
                other => break other.map(drop),
            }
        };
        let waiting = persistent.start().and_then(|()| persistent.wait());
        let blocking = copies[2].allreduce(InPlace, vec![0u8; 1 << 20], Sum).run();
        [polling, waiting, blocking, persistent.start(), copies[2].barrier().run()]
    });
    for (rank, result) in results.into_iter().enumerate() {
        assert_eq!(result.ok(), (rank != 3).then(|| [3; 5].map(|rank| lost(rank, Fate::Panicked))));
    }
}

#[test]
fn dropping_one_communicator_leaves_the_others_working() {
    all_succeed(3, |world| {
        let reversed = world.split(0, -(world.rank() as isize))?;
        if world.rank() == 0 {
            drop(reversed);
        } else {
            let error = reversed.barrier().run().unwrap_err();
            assert_eq!(error.to_string(), "rank 2 (world rank 0) dropped its communicator before doing its part");
        }
        world.barrier().run()
    });
}

#[test]
fn a_peer_that_leaves_after_its_part_is_no_error() {
    all_succeed(3, |world| {
        if world.rank() == 2 {
            sleep(A_WHILE);
        }
        let mut all = [0; 3];
        world.gather(&[world.rank() + 1], &mut all, 0).run()?;
        assert!(world.rank() != 0 || all == [1, 2, 3]);
        Ok(())
    });
}

#[test]
fn a_closure_that_panics_gives_nobody_a_wrong_answer() {
    fn fragile(world: allround::Communicator, length: usize, blocking: bool) -> Result<()> {
        let me = world.rank();
        let add = op::commutative(move |a: u32, b| if me == 0 { panic!("this panic is the test") } else { a + b });
        let mut data = vec![1; length];
        match blocking {
            true => world.allreduce(InPlace, &mut data, add).run()?,
            false => (_, data) = world.allreduce(InPlace, data, add).start()?.wait()?,
        }
        assert_eq!(data, vec![4; length]);
        Ok(())
    }
    let works: [fn(_) -> _; 3] =
        [|it| fragile(it, 1, true), |it| fragile(it, 200_000, true), |it| fragile(it, 200_000, false)];
    for (case, work) in works.into_iter().enumerate() {
        let mut results = on_threads(4, work).into_iter();
        assert_eq!(results.next().unwrap().unwrap_err().downcast_ref(), Some(&"this panic is the test"));
        for result in results.map(|result| result.unwrap()) {
            // Each rank may sum a small vector for itself, before or after the panic.
            assert!(result == lost(0, Fate::Panicked) || case == 0 && result.is_ok(), "{result:?}");
        }
    }
}

#[test]
fn threads_reports_the_cause_rather_than_its_effects() {
    let outcome = allround::threads(3, |world| world.bcast(&mut [0], if world.rank() == 2 { 9 } else { 2 }).run());
    assert_eq!(outcome, Err(Error::Invalid("bcast: the root is 9, but there are 3 ranks".into())));
}
