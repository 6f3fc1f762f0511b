//! A process has one bias to give away, so each case runs in a child of its own.

use std::sync::Barrier;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use allround_guest::{Bias, Sharing};

fn as_owner(case: fn()) {
    // SAFETY: the child has one thread when it takes the bias.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            libc::alarm(60);
            Bias::toward_this_thread();
            libc::_exit(std::panic::catch_unwind(case).is_err().into());
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
}

fn another_thread_waits_for_the_owner_to_leave_and_ends_its_bias() {
    let (held, free, is_past) = (Bias::new(), Bias::new(), AtomicBool::new(false));
    let inside = held.enter().expect("the kernel has membarrier");
    thread::scope(|scope| {
        assert!(scope.spawn(|| free.enter().is_none()).join().unwrap());
        scope.spawn(|| is_past.store(held.enter().is_none(), Relaxed));
        assert!(free.enter().is_none());
        thread::sleep(Duration::from_millis(50));
        assert!(!is_past.load(Relaxed));
        drop(inside);
    });
    assert!(is_past.load(Relaxed) && held.enter().is_none());
}

fn no_addition_is_lost_when_threads_join_the_owner() {
    const OTHERS: usize = 2;
    const EACH: u64 = 20_000;
    let (counter, finished, start) = (AtomicU64::new(0), AtomicU64::new(0), Barrier::new(OTHERS + 1));
    let mut own = 0;
    thread::scope(|scope| {
        for _ in 0..OTHERS {
            scope.spawn(|| {
                start.wait();
                (0..EACH).for_each(|_| _ = Sharing::Threads.add(&counter, 1));
                finished.fetch_add(1, Relaxed);
            });
        }
        start.wait();
        while finished.load(Relaxed) < OTHERS as u64 {
            Sharing::Threads.add(&counter, 1);
            own += 1;
        }
    });
    assert_eq!(counter.load(Relaxed), own + OTHERS as u64 * EACH);
}

/// One test, so that no other thread holds a lock when it forks.
#[test]
fn the_owner_gives_way_to_other_threads() {
    as_owner(another_thread_waits_for_the_owner_to_leave_and_ends_its_bias);
    (0..50).for_each(|_| as_owner(no_addition_is_lost_when_threads_join_the_owner));
}
