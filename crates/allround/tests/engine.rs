//! The engine on real shared memory, with a thread for each rank.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Barrier;

use allround::engine::{Buffer, Call, Engine, Error, Field, Form, Group, Outcome, Reducer};
use allround_plan::Collective::{self, Allreduce, Bcast};
use allround_reduce::{Element, Kernel, Op};
use allround_shm::{Node, Pace};

struct Counting;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

// SAFETY: it only counts on the way to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Rank {
    engine: Engine,
    world: Group,
    rank: u32,
}

impl Rank {
    fn run(&self, call: &Call) -> Result<Outcome, Error> {
        // SAFETY: each test keeps the buffers of its calls.
        unsafe { self.engine.run(&self.world, call.clone(), &mut ()) }
    }
}

fn on_ranks<R: Send>(ranks: u32, body: impl Fn(&Rank) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let spawn = |node: Node| {
            let (rank, body) = (node.index(), &body);
            let world = Group::new(0, rank, (0..ranks).collect());
            scope.spawn(move || body(&Rank { engine: Engine::new(node, allround_plan::Rules::builtin()), world, rank }))
        };
        let threads: Vec<_> = Node::for_threads(ranks).unwrap().into_iter().map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// An in-place call on one vector.
fn call(collective: Collective, root: u32, data: &mut [u32], op: Option<Op>) -> Call {
    let (bytes, in_place) = (size_of_val(data), collective != Bcast);
    let reducer = op.map_or(Reducer::None, |op| Reducer::Kernel(Kernel::new(op, Element::U32).unwrap()));
    let output = Buffer::dense(data.as_mut_ptr().cast(), bytes);
    Call { collective, root, in_place, bytes, input: Buffer::NONE, output, reducer }
}

fn sum(data: &mut [u32]) -> Call {
    call(Allreduce, 0, data, Some(Op::Sum))
}

#[test]
fn a_node_of_128_ranks_sums_at_every_size() {
    on_ranks(128, |own| {
        for count in [1, 1000, 100_000] {
            let mut data: Vec<_> = (0..count).map(|index| index + own.rank).collect();
            own.run(&sum(&mut data)).unwrap();
            assert!(data.iter().zip(0..).all(|(&total, index)| total == 128 * index + 127 * 64));
        }
    });
}

/// The one rank starts only when the other has, so that the rounds are alike.
#[test]
fn a_repeated_call_allocates_nothing() {
    let turn = Barrier::new(2);
    on_ranks(2, |own| {
        for count in [1, 300, 30_000] {
            let mut data = vec![0; count];
            let call = sum(&mut data);
            let round = || {
                (own.rank == 1).then(|| turn.wait());
                // SAFETY: the data outlives the request.
                let request = unsafe { own.engine.start_once(&own.world, call.clone(), Form::Nonblocking, &mut ()) };
                (own.rank == 0).then(|| turn.wait());
                turn.wait();
                request.map(|request| own.engine.finish(request, &mut ()).unwrap());
                turn.wait();
            };
            (0..100).for_each(|_| round());
            // A rank that the machine holds up sends its peer down a path that it takes for the first time.
            let allocations = [(); 3].map(|()| {
                let before = ALLOCATIONS.get();
                (0..400).for_each(|_| round());
                ALLOCATIONS.get() - before
            });
            assert!(allocations.contains(&0), "{count} elements: {allocations:?}");
        }
    });
}

#[test]
fn small_calls_stay_on_the_fast_path_however_many_are_pending_and_whatever_runs_beside_them() {
    on_ranks(2, |own| {
        let (mut data, mut letter) = (vec![own.rank + 1; 5000], [own.rank; 3]);
        let message = Buffer::dense(letter.as_mut_ptr().cast(), size_of_val(&letter));
        // SAFETY: the buffers outlive the requests.
        unsafe {
            let receive = (own.rank == 0).then(|| own.engine.receive(&own.world, None, 7, message.clone()));
            let start = |one| own.engine.start_once(&own.world, sum(one), Form::Nonblocking, &mut ());
            let requests: Vec<_> = data.chunks_mut(1).filter_map(start).collect();
            let request = receive.unwrap_or_else(|| own.engine.send(&own.world, 0, 7, message));
            own.run(&sum(&mut [0])).unwrap();
            requests.into_iter().rev().for_each(|request| _ = own.engine.finish(request, &mut ()).unwrap());
            assert_eq!(own.engine.finish(request, &mut ()).unwrap().source, (own.rank == 0).then_some(1));
        }
        assert!(data.iter().all(|&total| total == 3) && letter == [1; 3]);
        let counts = own.engine.counts();
        assert_eq!((counts.started, counts.dataflow), (5001, 0));
    });
}

#[test]
fn a_larger_call_stays_on_the_fast_path_for_a_wait_but_not_for_a_sweep() {
    let turn = Barrier::new(2);
    for sweeps in [false, true] {
        let left = on_ranks(2, |own| {
            let mut data = vec![own.rank + 1; 3000];
            (own.rank == 1).then(|| turn.wait());
            // SAFETY: the data outlives the request.
            let request = unsafe { own.engine.start_once(&own.world, sum(&mut data), Form::Nonblocking, &mut ()) };
            (own.rank == 0).then(|| (sweeps && own.engine.progress(), turn.wait()));
            turn.wait();
            request.map(|request| own.engine.finish(request, &mut ()).unwrap());
            assert!(data.iter().all(|&total| total == 3));
            own.engine.counts().dataflow
        });
        assert_eq!(left, [sweeps.into(), 0]);
    }
}

#[test]
fn a_one_way_call_runs_in_order_until_it_must_wait_for_long() {
    const CHANNEL_WORDS: usize = 128 << 10;
    let cases = [(CHANNEL_WORDS, false), (5 * CHANNEL_WORDS + 3, true)];
    for (form, (count, must_wait)) in cases.into_iter().flat_map(|it| [(Form::Blocking, it), (Form::Nonblocking, it)]) {
        let root_is_done = Barrier::new(2);
        let ranks = on_ranks(2, |own| {
            let mut data: Vec<_> = (0..count as u32).map(|at| if own.rank == 0 { at } else { 0 }).collect();
            match own.rank {
                1 if must_wait => std::thread::sleep(std::time::Duration::from_millis(100)),
                1 => _ = root_is_done.wait(),
                _ => {}
            }
            // SAFETY: the data outlives the request.
            let request = unsafe { own.engine.start_once(&own.world, call(Bcast, 0, &mut data, None), form, &mut ()) };
            request.map(|request| own.engine.finish(request, &mut ()).unwrap());
            (own.rank == 0 && !must_wait).then(|| root_is_done.wait());
            assert!(data.iter().copied().eq(0..count as u32));
            (own.engine.counts().dataflow, own.engine.node().pace() == Pace::Dedicated)
        });
        match must_wait {
            true => assert_eq!(ranks[0].0, 1, "the root has run out of room, and left the fast path"),
            false => assert!(ranks.iter().all(|&(left, has_core)| left == u64::from(!has_core)), "{ranks:?}"),
        }
    }
}

#[test]
fn a_large_one_way_call_ends_in_the_background() {
    on_ranks(2, |own| {
        for late in 0..2 {
            let mut data: Vec<_> = (0..700_001).map(|at| if own.rank == 0 { at } else { 0 }).collect();
            (own.rank == late).then(|| std::thread::sleep(std::time::Duration::from_millis(20)));
            let call = call(Bcast, 0, &mut data, None);
            // SAFETY: the data outlives the request.
            if let Some(request) = unsafe { own.engine.start_once(&own.world, call, Form::Nonblocking, &mut ()) } {
                let has_ended =
                    |_| (std::thread::sleep(std::time::Duration::from_millis(1)), own.engine.is_done(&request)).1;
                assert!((0..60_000).any(has_ended));
                own.engine.release(request).unwrap();
            }
            assert!(data.iter().copied().eq(0..700_001));
        }
    });
}

#[test]
fn large_calls_take_the_protocol_that_suits_their_memory() {
    const COUNT: usize = 2 << 20;
    let counts = on_ranks(2, |own| {
        let block = own.engine.node().shared_heap().allocate(4 * COUNT).unwrap();
        // SAFETY: the block has so many bytes, all zeros, and outlives the slice.
        let shared = unsafe { std::slice::from_raw_parts_mut(block.address().cast(), COUNT) };
        own.run(&sum(&mut [0])).unwrap();
        own.run(&call(Bcast, 0, shared, None)).unwrap();
        // CMA is on trial once a copy has been timed.
        let mut private = vec![0; COUNT];
        (0..3).for_each(|_| _ = own.run(&call(Bcast, 0, &mut private, None)).unwrap());
        (own.engine.counts(), own.engine.node().has_single_copy())
    });
    let (root, has_single_copy) = &counts[0];
    assert_eq!((root.dataflow, root.protocols["mapped"], root.protocols.contains_key("cma")), (4, 1, *has_single_copy));
}

#[test]
fn a_rank_that_is_away_is_woken_by_the_peer_that_waits_for_it() {
    for count in [100_000, 2_000_000] {
        let finished = Barrier::new(3);
        on_ranks(3, |own| {
            let mut data = vec![own.rank + 1; count];
            // SAFETY: the data outlives the request.
            let request = unsafe { own.engine.start_once(&own.world, sum(&mut data), Form::Nonblocking, &mut ()) };
            if let Some(request) = request.as_ref().filter(|_| own.rank == 0) {
                own.engine.wait(request, &mut ()).unwrap();
            }
            finished.wait();
            request.map(|request| own.engine.finish(request, &mut ()).unwrap());
            assert!(data.iter().all(|&total| total == 6));
        });
    }
}

#[test]
fn a_receiver_follows_a_shorter_sender_and_refuses_a_longer_one() {
    for (sent, expected) in [(0, 4), (3, 500_000), (400_000, 500_000), (5, 4), (500_000, 7)] {
        on_ranks(20, |own| {
            let mut data = vec![if own.rank == 0 { 7 } else { 0 }; 500_000];
            let outcome = own.run(&call(Bcast, 0, &mut data[..if own.rank == 0 { sent } else { expected }], None));
            if own.rank > 0 {
                assert_eq!(data.iter().position(|&word| word != 7), Some(sent.min(expected)));
            }
            match outcome {
                Ok(outcome) if own.rank > 0 && sent < expected => {
                    assert_eq!(outcome.short, Some((4 * sent, 4 * expected)))
                }
                Ok(outcome) => assert!(outcome.short.is_none() && (own.rank == 0 || own.rank > 16)),
                Err(error) => assert!(sent > expected && matches!(error, Error::Truncated { sender: 0, .. })),
            }
            own.run(&sum(&mut [0])).expect("the communicator still works");
        });
    }
}

#[test]
fn every_rank_names_the_one_that_called_something_else() {
    let cases = [
        (Field::Collective, 4, "rank 1 called bcast, but ranks 0 and 2 called allreduce"),
        (
            Field::Root,
            4,
            "in bcast (call 1 on this communicator): rank 1 passed root 1, but ranks 0 and 2 passed root 0",
        ),
        (Field::Op, 4, "rank 1 passed max, but ranks 0 and 2 passed sum"),
        (Field::Size, 8, "rank 1 passed 32 bytes, but ranks 0 and 2 passed 16 bytes"),
        (Field::Size, 100_000, "rank 1 passed 400000 bytes"),
    ];
    for (field, count, expected) in cases {
        for error in on_ranks(3, |own| {
            let odd = (own.rank == 1).then_some(field);
            let mut data = vec![0; if own.rank == 1 { count } else { 4 }];
            own.run(&call(Bcast, u32::from(odd == Some(Field::Root)), &mut [0; 4], None))?;
            own.run(&match odd {
                Some(Field::Collective) => call(Bcast, 0, &mut data, None),
                Some(Field::Op) => call(Allreduce, 0, &mut data, Some(Op::Max)),
                _ => sum(&mut data),
            })?;
            own.run(&sum(&mut [0]))
        }) {
            let error = error.unwrap_err();
            assert!(matches!(&error, Error::Mismatch(mismatch) if mismatch.field == field), "{error}");
            assert!(error.to_string().contains(expected), "{error}");
        }
    }
}

#[test]
fn ranks_that_only_wait_for_each_other_find_the_mismatch_too() {
    for result in on_ranks(2, |own| own.run(&call(Bcast, 1 - own.rank, &mut [0], None))) {
        assert!(result.unwrap_err().to_string().contains("rank 0 passed root 1, but rank 1 passed root 0"));
    }
}
