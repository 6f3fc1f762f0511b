//! Making communicators from others.

use allround::Dimension::Periodic;
use allround::op::Sum;
use allround::{Communicator, Error, InPlace};

use crate::all_succeed;

#[test]
fn a_program_that_was_not_launched_is_a_world_of_one() {
    let world = Communicator::world().unwrap();
    assert_eq!((world.rank(), world.size(), world.coordinates()), (0, 1, None));
    for ranks in [0, Communicator::MAX_RANKS + 1] {
        assert!(matches!(Communicator::for_threads(ranks), Err(Error::Invalid(_))));
    }
}

#[test]
fn a_split_orders_by_key_and_outlives_its_parent() {
    all_succeed(5, |world| {
        let me = world.rank();
        let half = world.split(me % 2, if me == 4 { -1 } else { 0 })?;
        drop(world);
        let mut members = vec![0; half.size()];
        half.allgather(&[me], &mut members).run()?;
        assert_eq!(members, [&[4, 0, 2][..], &[1, 3]][me % 2]);
        assert_eq!(members[half.rank()], me);
        Ok(())
    });
}

#[test]
fn duplicates_serve_concurrent_threads() {
    all_succeed(3, |world| {
        let copies = [world.duplicate()?, world.duplicate()?];
        let sum_often = |copy: &Communicator, scale: usize| {
            for step in 0..200 {
                let mut value = [scale * step];
                copy.allreduce(InPlace, &mut value, Sum).run().unwrap();
                assert_eq!(value, [3 * scale * step]);
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| sum_often(&copies[0], 1));
            sum_often(&copies[1], 1000);
        });
        Ok(())
    });
}

#[test]
fn only_live_communicators_count_towards_the_limit() {
    all_succeed(2, |world| {
        for _ in 0..5000 {
            world.duplicate()?.barrier().run()?;
        }
        world.barrier().run()?;
        let mut live = Vec::new();
        let error = loop {
            match world.duplicate() {
                Ok(copy) => live.push(copy),
                Err(error) => break error,
            }
        };
        assert_eq!((live.len(), error.to_string().as_str()), (4095, "rank 0 has the most communicators at once, 4096"));
        live.pop();
        world.barrier().run()?;
        world.duplicate()?.barrier().run()
    });
}

#[test]
fn a_wrong_topology_is_refused_on_every_rank() {
    all_succeed(3, |world| {
        let me = world.rank();
        let refusal = |made: allround::Result<Communicator>| made.unwrap_err().to_string();
        assert!(refusal(world.cartesian(&[Periodic(2)])).contains("does not hold exactly 3 ranks"));
        assert!(refusal(world.cartesian(&[Periodic(usize::MAX), Periodic(3), Periodic(0)])).contains("does not hold"));
        assert!(refusal(world.cartesian(&[Periodic(3 + me / 2)])).contains("ranks 0 and 2 have different grids"));
        assert!(refusal(world.graph(&[], &[7][..me / 2])).contains("rank 2 names rank 7"));
        assert!(refusal(world.graph(&[], &[1][..me / 2])).contains("ranks 2 and 1 disagree"));
        world.barrier().run()
    });
}
