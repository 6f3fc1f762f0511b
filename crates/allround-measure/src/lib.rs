//! The harness that times collectives, on the engine and on a host MPI that it loads at run time. `allround bench` and
//! `allround tune` are built on it.

pub mod blocks;
pub mod case;
pub mod find;
pub mod floor;
pub mod loader;
pub mod measure;
pub mod mpi;
