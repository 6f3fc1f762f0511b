//! Tells which of the three binary interfaces an MPI library has.

use std::ffi::CStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    OpenMpi,
    /// Also Intel MPI, MVAPICH and Cray's.
    Mpich,
    /// That of MPI 5.
    Standard,
}

impl Family {
    /// A library prints the same `version` under its own ABI and the standard one, so only its file's name tells.
    pub fn of(file_name: &str, version: &str, defines: impl Fn(&CStr) -> bool) -> Option<Self> {
        let is_mpich =
            ["MPICH", "Intel(R) MPI", "MVAPICH", "MPI VERSION : CRAY MPICH"].iter().any(|it| version.starts_with(it));
        if file_name.starts_with("libmpi_abi") {
            Some(Self::Standard)
        } else if defines(c"ompi_mpi_comm_world") {
            Some(Self::OpenMpi)
        } else {
            (is_mpich || file_name.contains(".so.12") && defines(c"MPIR_Dup_fn")).then_some(Self::Mpich)
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::OpenMpi => "Open MPI's ABI",
            Self::Mpich => "MPICH's ABI",
            Self::Standard => "the standard ABI",
        }
    }
}
