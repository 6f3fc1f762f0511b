//! The life of nonblocking and persistent calls.

use allround::op::Sum;
use allround::{Error, InPlace};

use crate::all_succeed;

#[test]
fn many_requests_complete_in_any_order() {
    all_succeed(3, |world| {
        let start = |step: usize| Ok((step, world.allreduce(InPlace, vec![step; step * 700], Sum).start()?));
        let mut requests = (0..40).map(start).collect::<allround::Result<Vec<_>>>()?;
        fastrand::Rng::with_seed(world.rank() as u64).shuffle(&mut requests);
        for (step, mut request) in requests {
            while step % 2 == 0 && !request.test()? {
                std::thread::yield_now();
            }
            assert_eq!(request.wait()?.1, vec![3 * step; step * 700]);
        }
        Ok(())
    });
}

#[test]
fn an_active_request_keeps_its_buffers_to_itself() {
    all_succeed(2, |world| {
        let gate = world.duplicate()?;
        let mut sum = world.allreduce(vec![2], vec![0], Sum).persistent()?;
        assert!(sum.test()?);
        if world.rank() == 0 {
            sum.start()?;
            assert!(!sum.test()?);
            assert!(matches!(sum.buffers(), Err(Error::Invalid(_))) && matches!(sum.start(), Err(Error::Invalid(_))));
            gate.barrier().run()?;
        } else {
            gate.barrier().run()?;
            sum.start()?;
        }
        assert_eq!(sum.into_buffers()?, (vec![2], vec![4]));
        Ok(())
    });
}

#[test]
fn persistent_calls_start_in_different_orders() {
    all_succeed(2, |world| {
        let prepare = |value| world.allreduce(vec![value], vec![0], Sum).persistent();
        let mut sums = [prepare(1)?, prepare(10)?];
        sums[world.rank()].start()?;
        sums[1 - world.rank()].start()?;
        assert_eq!(sums.map(|sum| sum.into_buffers().unwrap().1), [[2], [20]]);
        Ok(())
    });
}

#[test]
fn a_dropped_or_forgotten_request_still_does_its_part() {
    all_succeed(3, |world| {
        let request = world.allreduce(InPlace, vec![1u64; 300_000], Sum).start()?;
        match world.rank() {
            0 => drop(request),
            1 => std::mem::forget(request),
            _ => assert_eq!(request.wait()?.1, vec![3; 300_000]),
        }
        // Had the buffer been freed, this would most likely take its place.
        let bystander = vec![7u64; 300_000];
        world.barrier().run()?;
        assert!(bystander.iter().all(|&value| value == 7));
        // A forgotten call never counts as complete, so leaving could alarm a peer that is still in the barrier.
        std::mem::forget(world);
        Ok(())
    });
}

#[test]
fn a_refused_request_returns_its_buffers() {
    all_succeed(1, |world| {
        let rejected = world.allreduce(vec![1, 2], vec![3], Sum).start().unwrap_err();
        assert_eq!(rejected.to_string(), "allreduce: the output has length 1, but needs 2");
        assert_eq!((rejected.input, rejected.output), (vec![1, 2], vec![3]));
        Ok(())
    });
}

#[test]
fn shared_buffers_serve_every_form_beside_ordinary_ones() {
    const LENGTH: usize = 100_000;
    all_succeed(3, |world| {
        assert!(!world.allocate::<u8>(100).is_shared());
        for turn in 0..3 {
            let (mut part, mut sum) = (world.allocate::<usize>(LENGTH), world.allocate::<usize>(LENGTH));
            assert!(part.is_shared() && part.iter().chain(sum.iter()).all(|&word| word == 0));
            part.iter_mut().zip(turn..).for_each(|(word, index)| *word = index + world.rank());
            match world.rank() {
                0 => world.allreduce(&part, &mut sum, Sum).run()?,
                1 => (_, sum) = world.allreduce(part, sum, Sum).start()?.wait()?,
                _ => sum.copy_from_slice(&world.allreduce(part.to_vec(), vec![0; LENGTH], Sum).start()?.wait()?.1),
            }
            assert!(sum.iter().zip(turn..).all(|(&total, index)| total == 3 * index + 3));
        }
        Ok(())
    });
}
