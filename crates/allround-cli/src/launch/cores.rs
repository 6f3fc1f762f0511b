//! Shares the cores out among the ranks.

use std::fs;

use rustix::thread::{CpuSet, sched_getaffinity};

/// The CPUs for each rank, from those that this process may use. `None` if there are too few.
pub fn shares(ranks: usize) -> Option<Vec<CpuSet>> {
    let allowed = sched_getaffinity(None).ok()?;
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let as_set = |cpus: Vec<usize>| {
        let mut set = CpuSet::new();
        cpus.into_iter().for_each(|cpu| set.set(cpu));
        set
    };
    Some(divide(cpus.map(|cpu| (core_of(cpu), cpu)).collect(), ranks)?.into_iter().map(as_set).collect())
}

/// A package, and the first CPU of a core in it.
type Core = (usize, usize);

fn core_of(cpu: usize) -> Core {
    let first_number = |file: &str| {
        let text = fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/{file}")).ok()?;
        text.split([',', '-', '\n']).next()?.parse().ok()
    };
    (first_number("physical_package_id").unwrap_or(0), first_number("thread_siblings_list").unwrap_or(cpu))
}

/// Gives each rank a run of whole cores, so that its own threads have room, or else of hardware threads.
fn divide(mut cpus: Vec<(Core, usize)>, ranks: usize) -> Option<Vec<Vec<usize>>> {
    cpus.sort_unstable();
    let mut units: Vec<_> = cpus.chunk_by(|a, b| a.0 == b.0).collect();
    if units.len() < ranks {
        units = cpus.chunks(1).collect();
    }
    let share = |rank: usize| {
        let units = &units[rank * units.len() / ranks..(rank + 1) * units.len() / ranks];
        units.concat().into_iter().map(|(_, cpu)| cpu).collect()
    };
    (units.len() >= ranks).then(|| (0..ranks).map(share).collect())
}

#[cfg(test)]
mod tests {
    use super::divide;

    #[test]
    fn ranks_share_a_core_only_when_they_must() {
        // Two packages of two cores of two threads, numbered as Linux often does.
        let machine = || (0..8).map(|cpu| ((cpu % 2, cpu % 4), cpu)).collect();
        assert_eq!(divide(machine(), 2).unwrap(), [[0, 4, 2, 6], [1, 5, 3, 7]]);
        assert_eq!(divide(machine(), 3).unwrap(), [&[0, 4][..], &[2, 6], &[1, 5, 3, 7]]);
        assert_eq!(divide(machine(), 8).unwrap().concat(), [0, 4, 2, 6, 1, 5, 3, 7]);
        assert_eq!(divide(machine(), 9), None);
    }
}
