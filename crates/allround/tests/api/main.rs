//! The safe API, as a program uses it, on threads. The command's tests run it on processes.

#![forbid(unsafe_code)]

mod collectives;
mod communicators;
mod discord;
mod faults;
mod requests;

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use allround::Communicator;

/// Each rank's result or panic. A hang fails the test rather than the whole run.
fn on_threads<R: Send + 'static>(
    ranks: usize,
    work: impl Fn(Communicator) -> R + Copy + Send + 'static,
) -> Vec<thread::Result<R>> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let worlds = Communicator::for_threads(ranks).unwrap();
        let threads: Vec<_> = worlds.into_iter().map(|world| thread::spawn(move || work(world))).collect();
        sender.send(threads.into_iter().map(|thread| thread.join()).collect())
    });
    receiver.recv_timeout(Duration::from_secs(120)).expect("the ranks hang")
}

fn all_succeed(ranks: usize, work: fn(Communicator) -> allround::Result<()>) {
    let results: Vec<_> = on_threads(ranks, work).into_iter().map(|result| result.expect("a rank panicked")).collect();
    assert_eq!(results, vec![Ok(()); ranks]);
}
