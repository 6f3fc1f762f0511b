//! `allround doctor`: what this machine has, and what that means for a job.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char, c_int};
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::{fs, thread};

use allround_reduce::Level;
use allround_report::printable;
use allround_shm::{Node, SharedHeap};
use anyhow::Result;

use crate::library;
use allround_measure::loader::Scope;
use allround_measure::{find, mpi};

/// A subject, what was found, and what follows from it.
struct Finding(&'static str, String, &'static str);

pub fn main() -> Result<ExitCode> {
    let (libraries, nodes) = (library::MPI.locate(None), Node::for_threads(2));
    let mut findings = vec![match &libraries {
        Ok(file) => Finding("allround", file.display().to_string(), "It can be preloaded."),
        Err(error) => {
            Finding("allround", format!("{error:#}"), "Jobs run without it, unless their output folder can hold it.")
        }
    }];
    findings.extend(mpi_libraries());
    match &nodes {
        Ok(nodes) => findings.extend([shared_memory(&nodes[0]), single_copy(&nodes[0])]),
        Err(error) => findings.push(Finding(
            "memory",
            format!("cannot be shared: {error}"),
            "The collectives stay with the MPI library.",
        )),
    }
    findings.extend([processor(), clock(), ucx(), nccl()]);
    let mut out = io::stdout().lock();
    for Finding(subject, found, meaning) in findings {
        writeln!(out, "{subject:13}{}\n{:13}{meaning}", printable(&found), "")?;
    }
    Ok(if libraries.is_ok() && nodes.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn open(library: impl AsRef<Path>) -> Option<Scope> {
    Scope::open(library.as_ref(), libc::RTLD_LAZY | libc::RTLD_LOCAL).ok()
}

fn mpi_libraries() -> Vec<Finding> {
    let (mut findings, mut seen) = (Vec::new(), BTreeSet::new());
    for host in find::all().into_iter().filter_map(open) {
        let (Ok(path), Ok(version)) = (host.file_of("PMPI_Init"), mpi::version(host)) else { continue };
        if !seen.insert(fs::canonicalize(&path).unwrap_or_default()) {
            continue;
        }
        let abi = mpi::abi_of(host, &path, &version);
        let has_hook = abi == Some(mpi::Family::OpenMpi)
            || abi == Some(mpi::Family::Mpich) && host.address("PMPIX_Async_start").is_ok();
        let meaning = match abi {
            None => "Its programs run unchanged and unrecorded.",
            _ if has_hook => "Its programs are served and recorded.",
            _ => "Served and recorded, but it keeps nonblocking calls that have a user op or span nodes.",
        };
        findings.push(Finding(
            "MPI",
            format!("{version}, {} ({path})", abi.map_or("an unknown ABI", mpi::Family::name)),
            meaning,
        ));
    }
    if findings.is_empty() {
        let meaning = "`bench` and the Rust API need none. A program's own MPI is found when it runs.";
        findings.push(Finding("MPI", "none beside mpirun or on the loader's path".into(), meaning));
    }
    findings
}

fn shared_memory(node: &Node) -> Finding {
    match node.shared_heap().allocate(SharedHeap::SMALLEST) {
        Some(_) => Finding(
            "memory",
            "can be shared, without /dev/shm".into(),
            "Buffers from MPI_Alloc_mem with allround_shared=true need no copy.",
        ),
        None => Finding(
            "memory",
            "can be shared, but `ulimit -v` or `-f` is set".into(),
            "Buffers from MPI_Alloc_mem are copied like any others.",
        ),
    }
}

fn single_copy(node: &Node) -> Finding {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let (found, meaning) = match scope.trim() {
        _ if !node.has_single_copy() => ("process_vm_readv is denied", "Large messages are copied twice."),
        "" | "0" => ("allowed", "Large messages take it whenever it proves faster."),
        "1" => {
            ("ptrace_scope is 1", "It is used only under an MPI that opens its ranks to each other, as Open MPI does.")
        }
        _ => ("ptrace_scope forbids it", "Large messages are copied twice."),
    };
    Finding("single copy", found.into(), meaning)
}

fn processor() -> Finding {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let found = format!("{cores} usable, with {} for reductions", Level::best().name());
    Finding("CPUs", found, "With more ranks than that, waits yield their core instead of spinning.")
}

fn clock() -> Finding {
    let source = fs::read_to_string("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    match source.as_deref().map_or("unknown", str::trim) {
        "tsc" => Finding("clock", "tsc".into(), "Calls are timed with the processor's counter, which costs least."),
        other => {
            Finding("clock", other.into(), "Calls are timed with the system's clock, which makes recording dearer.")
        }
    }
}

fn ucx() -> Finding {
    // SAFETY: UCX's signature. It returns a static string.
    let version = open("libucp.so.0").and_then(|ucx| unsafe {
        let version: unsafe extern "C" fn() -> *const c_char = ucx.function("ucp_get_version_string").ok()?;
        Some(CStr::from_ptr(version()).to_string_lossy().into_owned())
    });
    let release = |version: &str| version.split('.').map_while(|part| part.parse().ok()).collect::<Vec<u32>>();
    match version {
        Some(version) if release(&version) >= vec![1, 12] => Finding("UCX", version, "Its calls are recorded."),
        Some(version) => Finding("UCX", version, "Recording needs 1.12 or later."),
        None => {
            Finding("UCX", "not on the loader's path".into(), "A copy that a program brings is recorded all the same.")
        }
    }
}

fn nccl() -> Finding {
    // SAFETY: NCCL's signature. It needs no GPU.
    let code = open("libnccl.so.2").and_then(|nccl| unsafe {
        let (version, mut code): (unsafe extern "C" fn(*mut c_int) -> c_int, _) =
            (nccl.function("ncclGetVersion").ok()?, 0);
        (version(&mut code) == 0).then_some(code)
    });
    let name = |code| format!("{}.{}.{}", code / 10_000, code / 100 % 100, code % 100);
    match code {
        Some(code @ 22_700..) => Finding("NCCL", name(code), "Its calls are recorded, and rules can tune it."),
        Some(code) => Finding("NCCL", name(code), "Recording needs 2.27 or later."),
        None => Finding(
            "NCCL",
            "not on the loader's path".into(),
            "A copy that a program brings, as PyTorch does, is recorded from 2.27 on.",
        ),
    }
}
