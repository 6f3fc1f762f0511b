//! Random programs of collectives, drawn from fixed seeds (`programs/collectives/property.c`).

use crate::harness::{Build, Job, Library};
use allround_plan::rules::DEFAULTS;
use allround_plan::{Collective, algorithms};

/// Returns how many different functions the program called.
fn check(job: Job, library: Library, seed: u32, batches: u32) -> usize {
    job.args([seed.to_string(), batches.to_string()]).run().assert_all_served(library)
}

#[test]
fn random_programs_on_two_ranks() {
    for (seed, library) in (1..).zip(Library::each()) {
        assert_eq!(check(Job::new(library, 2, "property.c"), library, seed, 1000), 3 * 22);
    }
}

#[test]
fn random_programs_on_more_ranks() {
    for (seed, library) in (1..).zip(Library::main()) {
        for ranks in [3, 5] {
            // MPICH spins while it makes communicators, and runs nonblocking user ops itself.
            let batches = if library.is_open_mpi() { 500 } else { 100 };
            check(Job::new(library, ranks, "property.c"), library, seed, batches);
        }
    }
}

/// Above 8 ranks the channels have other buffers. The second job has the rules for a node with enough cores.
#[test]
fn random_programs_on_a_large_node() {
    let library = Library::main()[0];
    let program = Build::new(library, "property.c").flag("-DMAX_RANKS=16").compile();
    check(Job::of(library, 12, &program), library, 1, 40);
    let folder = tempfile::tempdir().unwrap();
    let rules = crate::rules::written(&folder, "roomy.toml", DEFAULTS);
    check(Job::of(library, 12, &program).flag("--rules").flag(rules), library, 2, 100);
}

/// Job n forces the nth algorithm of every collective that has so many.
#[test]
fn random_programs_under_every_algorithm() {
    let library = Library::main()[0];
    for n in 0.. {
        let nth =
            |collective: Collective| Some(format!("{}={}", collective.name(), algorithms(collective).nth(n)?.name));
        let forced: Vec<_> = Collective::ALL.into_iter().filter_map(nth).collect();
        if forced.is_empty() {
            break;
        }
        let job = Job::new(library, 5 - n as u32 % 2, "property.c").flag("--algorithm").flag(forced.join(","));
        check(job.env("SMALL_VALUES", "1"), library, n as u32, 150);
    }
}
