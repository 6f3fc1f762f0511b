//! The time to tell which of several stacks a call comes from.

use std::hint::black_box;
use std::time::Instant;

use allround_stack::{Callers, Name, Origin};

#[unsafe(naked)]
extern "C" fn call(callers: &mut Callers<usize>) {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("mov rsi, [rsp]", "mov rdx, rsp", "jmp {}", sym hook);
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("mov x1, x30", "mov x2, sp", "b {}", sym hook);
}

extern "C" fn hook(callers: &mut Callers<usize>, return_address: usize, stack_pointer: usize) {
    let origin = Origin { return_address, stack_pointer };
    // SAFETY: the stub has passed on the origin of this call.
    black_box(unsafe { callers.identify(origin, |frames, _| Name::Final(frames.len())) });
}

/// Each bit of `path` chooses one of two lines to call from.
#[inline(never)]
fn descend(depth: u32, path: u32, bottom: &mut dyn FnMut()) -> u32 {
    match (depth, path & 1) {
        (0, _) => {
            bottom();
            black_box(0)
        }
        (_, 0) => black_box(descend(depth - 1, path >> 1, bottom)) + 1,
        _ => black_box(descend(black_box(depth - 1), path >> 1, bottom) ^ 5),
    }
}

#[inline(never)]
fn nothing(callers: &mut Callers<usize>) {
    black_box(callers);
}

/// The least of several times for a call, in nanoseconds, when the stacks take turns.
fn time(depth: u32, paths: u32, bottom: fn(&mut Callers<usize>)) -> f64 {
    const CALLS: u32 = 20_000;
    let mut callers = Callers::default();
    let attempt = |_| {
        let started = Instant::now();
        (0..CALLS).for_each(|turn| _ = descend(depth, turn % paths, &mut || bottom(&mut callers)));
        started.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
    };
    (0..50).map(attempt).fold(f64::MAX, f64::min)
}

fn main() {
    for (depth, paths) in [(0, 1), (8, 1), (8, 16), (20, 1), (20, 16), (20, 256)] {
        let added = time(depth, paths, |callers| call(callers)) - time(depth, paths, nothing);
        println!("{paths:3} stacks, {depth:2} frames deeper than main: {added:.1} ns a call");
    }
}
