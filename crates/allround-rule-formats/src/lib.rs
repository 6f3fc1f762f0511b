//! The rule files of Open MPI and of NCCL's example tuner: reading, checking, importing and exporting them.

pub mod findings;
mod lint;
mod nccl_csv;
pub mod open_mpi;
pub mod source;
#[cfg(test)]
mod tests;
