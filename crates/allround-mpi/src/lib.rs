//! The preloaded library that serves and records MPI calls.
