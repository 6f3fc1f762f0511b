//! Predefined and derived datatypes, and the ops on them.

use crate::harness::{Job, Library};

#[test]
fn every_op_on_every_predefined_type() {
    for library in Library::each() {
        Job::new(library, 3, "predefined_types.c").run().assert_success().report().assert_served(&["MPI_Allreduce"]);
    }
}

#[test]
fn derived_types_match_their_typemaps() {
    for library in Library::each() {
        let run = Job::new(library, 2, "derived_types.c").run();
        run.assert_success().report().assert_served(&["MPI_Bcast"]);
        assert!(!run.stderr.contains("leaked"), "the host was left with references to types");
    }
}

#[test]
fn user_ops_get_operands_in_their_own_layout() {
    for library in Library::each() {
        let run = Job::new(library, 3, "user_ops.c").run();
        let report = run.assert_success().report();
        report.assert_served(&["MPI_Allreduce", "MPI_Scan"]);
        if library.has_progress_hook() {
            report.assert_served(&["MPI_Iallreduce"]);
        }
    }
}

#[test]
fn a_type_freed_from_fortran_is_forgotten() {
    for library in Library::main().into_iter().filter(|library| library.has_fortran()) {
        Job::new(library, 2, "reused_types.f90").run().assert_success().report().assert_served(&["MPI_Allreduce"]);
    }
}
