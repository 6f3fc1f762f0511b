//! Real MPI jobs under `allround run`: one module per topic, with its programs in `programs/`. See docs/testing.md.

mod harness;

mod bad_files;
mod bench;
mod bindings;
mod culprits;
mod datatypes;
mod device_memory;
mod endurance;
mod erroneous;
mod exports;
mod guest;
mod hangs;
mod install;
mod legal;
mod nccl;
mod neighbours;
mod nodes;
mod open_mpi_rules;
mod page;
mod progress;
mod property;
mod reports;
mod rules;
mod short_cuts;
mod slurm;
mod startup;
mod surroundings;
mod torch;
mod traffic;
mod tune;
mod ucx;
mod waiting;
mod wrapper;
