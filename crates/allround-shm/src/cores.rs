//! Whether the ranks outnumber the cores that they may use.

use std::sync::{Arc, OnceLock};

use allround_guest::Thread;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// A set of CPUs, one bit each.
pub type Mask = [u64; 16];

pub fn cpus(mask: &Mask) -> impl Iterator<Item = usize> {
    (0..mask.len() * 64).filter(|cpu| mask[cpu / 64] >> (cpu % 64) & 1 == 1)
}

/// The CPUs that this thread may run on: all, if the kernel will not say.
pub fn affinity() -> Mask {
    let Ok(set) = sched_getaffinity(None) else { return [!0; 16] };
    std::array::from_fn(|word| (0..64).map(|bit| u64::from(set.is_set(word * 64 + bit)) << bit).sum())
}

/// Whether some ranks with these affinities must share a core, or their cgroup grants less than one each.
pub fn crowded(masks: &[Mask]) -> bool {
    share_cores(masks) || quota(&union(masks)).is_some_and(|cores| cores < masks.len())
}

/// Whether some ranks with these affinities must share a core.
pub fn share_cores(masks: &[Mask]) -> bool {
    masks.iter().chain([&union(masks)]).any(|mask| overfull(mask, masks))
}

fn union(masks: &[Mask]) -> Mask {
    std::array::from_fn(|word| masks.iter().fold(0, |union, mask| union | mask[word]))
}

fn overfull(cores: &Mask, masks: &[Mask]) -> bool {
    let confined = masks.iter().filter(|mask| mask.iter().zip(cores).all(|(word, allowed)| word & !allowed == 0));
    confined.count() > cpus(cores).count()
}

/// The standard library reports the lesser of quota and affinity, so ask it from a thread that is not bound.
fn quota(all: &Mask) -> Option<usize> {
    let mut set = CpuSet::new();
    cpus(all).for_each(|cpu| set.set(cpu));
    let ask = move || {
        sched_setaffinity(None, &set).ok()?;
        let usable = std::thread::available_parallelism().ok()?.get();
        (usable < cpus(&affinity()).count()).then_some(usable)
    };
    let answer = Arc::new(OnceLock::new());
    let theirs = answer.clone();
    Thread::spawn(c"allround", move || _ = theirs.set(ask())).ok()?.join();
    *answer.get()?
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mask(low: u64) -> Mask {
        std::array::from_fn(|word| if word == 0 { low } else { 0 })
    }

    #[test]
    fn sharing_is_seen_even_when_other_cores_are_free() {
        let masks = [mask(0b1), mask(0b1), mask(0b1110)];
        assert!(crowded(&masks));
        assert!(!overfull(&masks[2], &masks));
        assert!(crowded(&[mask(0b11); 3]));
        assert!(!crowded(&[affinity()]));
    }
}
