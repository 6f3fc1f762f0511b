//! The other ways into MPI: Fortran, Python, Sessions and threads. The standard ABI is one of `Library::each`.

use crate::harness::{Build, Job, Library};

#[test]
fn each_fortran_call_is_seen_once() {
    let collectives = [
        ("MPI_Allreduce", 4),
        ("MPI_Scan", 1),
        ("MPI_Alltoallw", 1),
        ("MPI_Allgatherv", 1),
        ("MPI_Bcast", 2),
        ("MPI_Neighbor_allgather", 1),
        ("MPI_Barrier", 1),
        ("MPI_Iallreduce", 4),
        ("MPI_Ibarrier", 4),
        ("MPI_Allreduce_init", 1),
    ];
    let others =
        [("MPI_Iscan", 1), ("MPI_Isend", 4), ("MPI_Irecv", 4), ("MPI_Wait", 3), ("MPI_Waitall", 1), ("MPI_Waitany", 4)];
    for library in Library::main().into_iter().filter(|library| library.has_fortran()) {
        for binding in ["-DINCLUDE", "-DMODULE", "-DF08"] {
            let mut build = Build::new(library, "bindings.F90").flag(binding).flag("-fallow-argument-mismatch");
            if library.is_open_mpi() {
                build = build.flag("-DMPIX");
            }
            let run = Job::of(library, 3, build.compile()).env("BINDING", binding).run();
            let report = run.assert_success().report();
            for (function, calls) in collectives.into_iter().chain(others) {
                assert_eq!(report.calls(function), 3 * calls, "calls of {function}");
            }
            report.assert_served(&collectives.map(|(function, _)| function));
        }
    }
}

#[test]
fn mpi4py() {
    // mpi4py's wheel has no module for the standard ABI, and cannot link to Debian's name for MPICH.
    for library in Library::each().into_iter().filter(|library| !matches!(library, Library::Abi | Library::Mpich4)) {
        let run = Job::new(library, 3, "collectives.py").run();
        let report = run.assert_success().report();
        report.assert_served(&["MPI_Allreduce", "MPI_Iallreduce", "MPI_Allreduce_init", "MPI_Scan"]);
        report.assert_served(&["MPI_Bcast", "MPI_Allgatherv", "MPI_Alltoallv", "MPI_Ineighbor_allgather"]);
        assert_eq!(report.calls("MPI_Ineighbor_allgather"), 3 * 3 * 20);
    }
}

#[test]
fn sessions() {
    for library in Library::each().into_iter().filter(|&library| library != Library::Ompi4) {
        for (ranks, start) in [(3, "alone"), (2, "before_init"), (2, "after_init")] {
            // Intel MPI itself refuses MPI_Init after a session has begun.
            if (library, start) != (Library::Impi, "before_init") {
                Job::new(library, ranks, "sessions.c").arg(start).run().assert_all_served(library);
            }
        }
    }
}

#[test]
fn threads() {
    for library in Library::each() {
        let mut job = Job::new(library, if library.is_open_mpi() { 3 } else { 2 }, "threads.c");
        if library.is_open_mpi() {
            job = job.env("HOST_HAS_HOOK", "1");
        }
        job.run().assert_all_served(library);
    }
}
