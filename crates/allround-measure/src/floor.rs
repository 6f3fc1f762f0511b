//! The least time that this machine allows: one cache line from core to core, and one copy of the result.

use std::hint::{black_box, spin_loop};
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::case::Case;
use super::measure::Team;

/// The quickest round trip of a cache line between this process's first two CPUs. Zero if it has only one.
pub fn round_trip() -> Duration {
    const TRIPS: u32 = 200;
    const BUDGET: Duration = Duration::from_millis(30);
    const STOP: u32 = u32::MAX;
    #[repr(align(128))]
    struct Line(AtomicU32);

    let allowed = sched_getaffinity(None).unwrap_or_default();
    let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let (Some(first), Some(second)) = (cpus.next(), cpus.next()) else { return Duration::ZERO };
    let (Line(ball), began) = (&Line(AtomicU32::new(0)), Instant::now());
    // Odd numbers are serves, and even ones returns.
    let catch = |parity: u32| loop {
        match ball.load(Ordering::Acquire) {
            value if value % 2 == parity => break value,
            _ => spin_loop(),
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            bind_to(second);
            while let Some(answer) = catch(1).checked_add(1) {
                ball.store(answer, Ordering::Release);
            }
        });
        let server = scope.spawn(|| {
            bind_to(first);
            let mut best = Duration::MAX;
            while best == Duration::MAX || began.elapsed() < BUDGET {
                let start = Instant::now();
                (0..TRIPS).for_each(|_| ball.store(catch(0) + 1, Ordering::Release));
                best = best.min(start.elapsed() / TRIPS);
            }
            catch(0);
            ball.store(STOP, Ordering::Release);
            best
        });
        server.join().unwrap_or_default()
    })
}

fn bind_to(cpu: usize) {
    let mut set = CpuSet::new();
    set.set(cpu);
    let _ = sched_setaffinity(None, &set);
}

/// Seconds for half a round trip, and for the quickest of all ranks to copy as many bytes as a result has.
pub fn of(team: &Team, case: &mut Case, round_trip: Duration) -> Result<f64> {
    const TRIALS: usize = 3;
    let source = vec![1.0; case.output.len()];
    let repeats = ((1 << 16) / source.len().max(1)).clamp(1, 1000) as u32;
    let mut copy = || {
        let start = Instant::now();
        (0..repeats).for_each(|_| black_box(&mut **case.output).copy_from_slice(black_box(&source)));
        start.elapsed().as_secs_f64() / f64::from(repeats)
    };
    let own = (0..TRIALS).map(|_| copy()).fold(f64::INFINITY, f64::min);
    let quickest = team.exchange([own])?.into_iter().flatten().fold(f64::INFINITY, f64::min);
    Ok(quickest + if team.ranks > 1 { round_trip.as_secs_f64() / 2.0 } else { 0.0 })
}
