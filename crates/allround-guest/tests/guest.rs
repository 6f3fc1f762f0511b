//! The heap and the threads, in a process that uses them as a loaded library does.

use std::sync::mpsc;

use allround_guest::{Heap, Thread};

#[global_allocator]
static HEAP: Heap = Heap;

fn address_space() -> u64 {
    let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
    pages.split(' ').next().unwrap().parse::<u64>().unwrap() * 4096
}

fn limit_address_space(bytes: u64) {
    // SAFETY: the structure is filled before it is read.
    unsafe {
        let mut limit = std::mem::zeroed();
        libc::getrlimit(libc::RLIMIT_AS, &mut limit);
        limit.rlim_cur = bytes.min(limit.rlim_max);
        libc::setrlimit(libc::RLIMIT_AS, &limit);
    }
}

fn a_thread_that_allocates_gets_no_arena() {
    let before = address_space();
    let (sender, receiver) = mpsc::sync_channel(1);
    let thread = Thread::spawn(c"test", move || _ = sender.try_send(vec![vec![7u8; 100]; 100])).unwrap();
    thread.join();
    assert_eq!(receiver.recv().unwrap()[99], [7; 100]);
    assert!(address_space() < before + (8 << 20));
}

fn a_large_block_goes_back_at_once() {
    let before = address_space();
    let block = vec![0u8; 64 << 20];
    assert!(block.iter().all(|&byte| byte == 0) && address_space() >= before + (64 << 20));
    drop(block);
    assert!(address_space() < before + (1 << 20));
}

fn small_blocks_that_threads_trade_never_overlap() {
    let work = |mark: u8| {
        for turn in 0..20_000 {
            let blocks = [0, 1, 17].map(|more| vec![mark; 1 + (turn * 7 + more) % 1100]);
            assert!(blocks.iter().flatten().all(|&byte| byte == mark));
        }
    };
    let (sender, receiver) = mpsc::sync_channel(1);
    let thread = Thread::spawn(c"test", move || _ = (work(1), sender.try_send(()))).unwrap();
    work(2);
    thread.join();
    receiver.try_recv().unwrap();
}

fn exhaustion_is_announced_while_small_allocations_still_succeed() {
    let mut blocks = Vec::with_capacity(1 << 16);
    limit_address_space(address_space());
    while !Heap::is_exhausted() {
        blocks.push(vec![1u8; 1000]);
    }
    blocks.extend((0..200).map(|_| vec![1u8; 1000]));
    assert!(Vec::<u8>::new().try_reserve(4 << 20).is_err());
    limit_address_space(u64::MAX);
    assert!(!Heap::is_exhausted());
}

/// One test, since each part measures the whole process.
#[test]
fn a_guest_takes_little_and_never_runs_dry_unannounced() {
    a_thread_that_allocates_gets_no_arena();
    a_large_block_goes_back_at_once();
    small_blocks_that_threads_trade_never_overlap();
    exhaustion_is_announced_while_small_allocations_still_succeed();
}
