//! A host MPI, loaded at run time. Its functions are reached twice: directly, and through our preloaded library.

use std::ffi::{c_char, c_int, c_void};
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::ptr::null_mut;

pub use allround_guest::mpi_abi::Family;
use anyhow::{Context, Result, anyhow, ensure};

use super::blocks::Counts;
use super::case::{ELEMENT, Kind, Memory};
use super::measure::Side;
use crate::loader::Scope;

/// A pointer or an `int`, by ABI. Either takes one register or one stack slot, of which the callee reads its part.
type Handle = usize;

type Blocks = unsafe extern "C" fn(*const f64, c_int, Handle, *mut f64, c_int, Handle, Handle) -> c_int;
type RootedBlocks = unsafe extern "C" fn(*const f64, c_int, Handle, *mut f64, c_int, Handle, c_int, Handle) -> c_int;
type Reduction = unsafe extern "C" fn(*const f64, *mut f64, c_int, Handle, Handle, Handle) -> c_int;

/// An array of counts or displacements.
type Ints = *const c_int;

pub struct Mpi {
    pub path: String,
    pub version: String,
    pub rank: usize,
    pub ranks: usize,
    pub ours: Collectives,
    pub host: Collectives,
    finalize: unsafe extern "C" fn() -> c_int,
}

#[derive(Clone, Copy)]
struct Constants {
    /// The world, or a communicator made from it.
    comm: Handle,
    double: Handle,
    sum: Handle,
}

#[derive(Clone, Copy)]
pub struct Collectives {
    constants: Constants,
    scope: Scope,
    prefix: &'static str,
    barrier: unsafe extern "C" fn(Handle) -> c_int,
    bcast: unsafe extern "C" fn(*mut f64, c_int, Handle, c_int, Handle) -> c_int,
    reduce: unsafe extern "C" fn(*const f64, *mut f64, c_int, Handle, Handle, c_int, Handle) -> c_int,
    allreduce: Reduction,
    reduce_scatter_block: Reduction,
    allgather: Blocks,
    alltoall: Blocks,
    gather: RootedBlocks,
    scatter: RootedBlocks,
    scan: Reduction,
    exscan: Reduction,
    allgatherv: unsafe extern "C" fn(*const f64, c_int, Handle, *mut f64, Ints, Ints, Handle, Handle) -> c_int,
    alltoallv: unsafe extern "C" fn(*const f64, Ints, Ints, Handle, *mut f64, Ints, Ints, Handle, Handle) -> c_int,
    gatherv: unsafe extern "C" fn(*const f64, c_int, Handle, *mut f64, Ints, Ints, Handle, c_int, Handle) -> c_int,
    scatterv: unsafe extern "C" fn(*const f64, Ints, Ints, Handle, *mut f64, c_int, Handle, c_int, Handle) -> c_int,
    reduce_scatter: unsafe extern "C" fn(*const f64, *mut f64, Ints, Handle, Handle, Handle) -> c_int,
}

pub fn abi_of(host: Scope, path: &str, version: &str) -> Option<Family> {
    Family::of(path.rsplit('/').next().unwrap_or(path), version, |name| host.address(&name.to_string_lossy()).is_ok())
}

fn open_first(candidates: &[PathBuf]) -> Result<Scope> {
    let mut failures = Vec::new();
    // Open MPI's components need its symbols to be global.
    let open = |file: &PathBuf| Scope::open(file, libc::RTLD_NOW | libc::RTLD_GLOBAL);
    let host = candidates.iter().find_map(|file| open(file).map_err(|error| failures.push(error.to_string())).ok());
    host.with_context(|| {
        format!("cannot load the launcher's MPI library; name it with --libmpi ({})", failures.join("; "))
    })
}

pub fn check(code: c_int, name: &str) -> Result<()> {
    ensure!(code == 0, "{name} failed with MPI error {code}");
    Ok(())
}

impl Mpi {
    /// Loads the first of the candidates that can be loaded, and initialises it as a program would.
    pub fn start(candidates: &[PathBuf]) -> Result<Mpi> {
        let (host, program) = (open_first(candidates)?, Scope::program());
        let path = host.file_of("PMPI_Init").map_err(|error| anyhow!("{error}, so it is not an MPI"))?;
        let version = version(host)?;
        let constants = Constants::of(host, &path, &version)?;
        let (mut rank, mut ranks): (c_int, c_int) = (0, 0);
        // SAFETY: these are MPI's signatures, called in MPI's order.
        unsafe {
            let init: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int = program.function("MPI_Init")?;
            check(init(null_mut(), null_mut()), "MPI_Init")?;
            for (name, answer) in [("PMPI_Comm_rank", &mut rank), ("PMPI_Comm_size", &mut ranks)] {
                let ask: unsafe extern "C" fn(Handle, *mut c_int) -> c_int = host.function(name)?;
                check(ask(constants.comm, answer), name)?;
            }
            Ok(Mpi {
                path,
                version,
                rank: rank as usize,
                ranks: ranks as usize,
                ours: Collectives::find(program, "MPI", constants)?,
                host: Collectives::find(host, "PMPI", constants)?,
                finalize: program.function("MPI_Finalize")?,
            })
        }
    }

    pub fn finish(self) {
        // SAFETY: MPI was initialised, and nothing can call it after this.
        unsafe { (self.finalize)() };
    }
}

/// The first line of the library's description of itself, up to any list of details.
pub fn version(host: Scope) -> Result<String> {
    // The largest MPI_MAX_LIBRARY_VERSION_STRING of any ABI.
    let (mut text, mut length) = (vec![0u8; 8192], 0);
    // SAFETY: MPI's signature, and room for its answer. It may be called before MPI_Init.
    unsafe {
        let describe: unsafe extern "C" fn(*mut c_char, *mut c_int) -> c_int =
            host.function("PMPI_Get_library_version")?;
        check(describe(text.as_mut_ptr().cast(), &mut length), "MPI_Get_library_version")?;
    }
    let text = String::from_utf8_lossy(&text);
    Ok(text.split(['\0', '\n', ',']).next().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" "))
}

impl Constants {
    fn of(host: Scope, path: &str, version: &str) -> Result<Constants> {
        let global = |name| host.address(name).map(|address| address.expose_provenance());
        Ok(
            match abi_of(host, path, version).with_context(|| format!("{path} is {version}, whose ABI is not known"))? {
                Family::Standard => Constants { comm: 0x101, double: 0x214, sum: 0x21 },
                Family::Mpich => Constants { comm: 0x4400_0000, double: 0x4c00_080b, sum: 0x5800_0003 },
                Family::OpenMpi => Constants {
                    comm: global("ompi_mpi_comm_world")?,
                    double: global("ompi_mpi_double")?,
                    sum: global("ompi_mpi_op_sum")?,
                },
            },
        )
    }
}

impl Collectives {
    fn find(scope: Scope, prefix: &'static str, constants: Constants) -> Result<Collectives> {
        let name = |name: &str| format!("{prefix}_{name}");
        // SAFETY: each field has the signature of its name.
        unsafe {
            Ok(Collectives {
                constants,
                scope,
                prefix,
                barrier: scope.function(&name("Barrier"))?,
                bcast: scope.function(&name("Bcast"))?,
                reduce: scope.function(&name("Reduce"))?,
                allreduce: scope.function(&name("Allreduce"))?,
                reduce_scatter_block: scope.function(&name("Reduce_scatter_block"))?,
                allgather: scope.function(&name("Allgather"))?,
                alltoall: scope.function(&name("Alltoall"))?,
                gather: scope.function(&name("Gather"))?,
                scatter: scope.function(&name("Scatter"))?,
                scan: scope.function(&name("Scan"))?,
                exscan: scope.function(&name("Exscan"))?,
                allgatherv: scope.function(&name("Allgatherv"))?,
                alltoallv: scope.function(&name("Alltoallv"))?,
                gatherv: scope.function(&name("Gatherv"))?,
                scatterv: scope.function(&name("Scatterv"))?,
                reduce_scatter: scope.function(&name("Reduce_scatter"))?,
            })
        }
    }

    /// Any function, from where these collectives are.
    ///
    /// # Safety
    /// `F` is a pointer to a function with that name's signature.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: `F` has the named function's signature.
        unsafe { self.scope.function(name) }
    }

    /// The same collectives on a new communicator of the ranks that pass the same `part`, in their order.
    pub fn split(&self, part: c_int) -> Result<Collectives> {
        let (name, mut comm) = (format!("{}_Comm_split", self.prefix), 0);
        // SAFETY: MPI's signature. An `int` handle lands in the low half of the word.
        unsafe {
            let split: unsafe extern "C" fn(Handle, c_int, c_int, *mut Handle) -> c_int = self.function(&name)?;
            check(split(self.constants.comm, part, 0, &mut comm), &name)?;
        }
        Ok(Collectives { constants: Constants { comm, ..self.constants }, ..*self })
    }

    /// Frees what [`Collectives::split`] made. No copy may be used afterwards.
    pub fn free(mut self) -> Result<()> {
        let name = format!("{}_Comm_free", self.prefix);
        // SAFETY: MPI's signature.
        unsafe {
            check(self.function::<unsafe extern "C" fn(*mut Handle) -> c_int>(&name)?(&mut self.constants.comm), &name)
        }
    }
}

/// Memory from `MPI_Alloc_mem`, to be dropped before MPI ends.
struct Allocated {
    elements: *mut [f64],
    free: unsafe extern "C" fn(*mut f64) -> c_int,
}

impl Deref for Allocated {
    type Target = [f64];

    fn deref(&self) -> &[f64] {
        // SAFETY: the elements are initialised, and this value's alone.
        unsafe { &*self.elements }
    }
}

impl DerefMut for Allocated {
    fn deref_mut(&mut self) -> &mut [f64] {
        // SAFETY: as above.
        unsafe { &mut *self.elements }
    }
}

impl Drop for Allocated {
    fn drop(&mut self) {
        // SAFETY: the memory came from this MPI, and is freed once.
        unsafe { (self.free)(self.elements.cast()) };
    }
}

impl Side for Collectives {
    fn allocate(&self, length: usize) -> Result<Memory> {
        let (name, mut start, mut hints) = (format!("{}_Alloc_mem", self.prefix), null_mut(), 0);
        // SAFETY: MPI's signatures. Success gives that many bytes, aligned for any type.
        unsafe {
            let allocate: unsafe extern "C" fn(usize, Handle, *mut *mut f64) -> c_int = self.function(&name)?;
            let free = self.function(&format!("{}_Free_mem", self.prefix))?;
            let create: unsafe extern "C" fn(*mut Handle) -> c_int = self.function("PMPI_Info_create")?;
            let set: unsafe extern "C" fn(Handle, *const c_char, *const c_char) -> c_int =
                self.function("PMPI_Info_set")?;
            let free_hints: unsafe extern "C" fn(*mut Handle) -> c_int = self.function("PMPI_Info_free")?;
            check(create(&mut hints), "MPI_Info_create")?;
            check(set(hints, c"allround_shared".as_ptr(), c"true".as_ptr()), "MPI_Info_set")?;
            check(allocate(length.max(1) * ELEMENT, hints, &mut start), &name)?;
            check(free_hints(&mut hints), "MPI_Info_free")?;
            start.write_bytes(0, length);
            Ok(Box::new(Allocated { elements: std::ptr::slice_from_raw_parts_mut(start, length), free }))
        }
    }

    fn call(&self, kind: Kind, input: &[f64], output: &mut [f64], counts: &Counts, root: usize) -> Result<()> {
        let (given, taken, count) = (input.len() as c_int, output.len() as c_int, counts.count as c_int);
        let (input, output, root) = (input.as_ptr(), output.as_mut_ptr(), root as c_int);
        let (sent, from) = (counts.sent.counts.as_ptr(), counts.sent.displacements.as_ptr());
        let (received, to) = (counts.received.counts.as_ptr(), counts.received.displacements.as_ptr());
        let Constants { comm, double, sum, .. } = self.constants;
        // SAFETY: MPI is initialised, and the benchmark sizes its buffers for `count` and the number of ranks.
        let code = unsafe {
            match kind {
                Kind::Barrier => (self.barrier)(comm),
                Kind::Allreduce => (self.allreduce)(input, output, count, double, sum, comm),
                Kind::Bcast => (self.bcast)(output, count, double, root, comm),
                Kind::Reduce => (self.reduce)(input, output, count, double, sum, root, comm),
                Kind::Allgather => (self.allgather)(input, count, double, output, count, double, comm),
                Kind::Alltoall => (self.alltoall)(input, count, double, output, count, double, comm),
                Kind::ReduceScatterBlock => (self.reduce_scatter_block)(input, output, count, double, sum, comm),
                Kind::Gather => (self.gather)(input, count, double, output, count, double, root, comm),
                Kind::Scatter => (self.scatter)(input, count, double, output, count, double, root, comm),
                Kind::Scan => (self.scan)(input, output, count, double, sum, comm),
                Kind::Exscan => (self.exscan)(input, output, count, double, sum, comm),
                Kind::Allgatherv => (self.allgatherv)(input, given, double, output, received, to, double, comm),
                Kind::Alltoallv => (self.alltoallv)(input, sent, from, double, output, received, to, double, comm),
                Kind::Gatherv => (self.gatherv)(input, given, double, output, received, to, double, root, comm),
                Kind::Scatterv => (self.scatterv)(input, sent, from, double, output, taken, double, root, comm),
                Kind::ReduceScatter => (self.reduce_scatter)(input, output, sent, double, sum, comm),
            }
        };
        check(code, kind.name())
    }
}
