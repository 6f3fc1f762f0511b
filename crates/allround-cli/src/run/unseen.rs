//! Works out from its programs why a command left no recording.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitStatus;

use object::read::elf::ProgramHeader;
use object::{Object, ObjectKind, ObjectSection, ObjectSymbol};

use super::programs::{Elf, candidates, examine, executable};

/// Why the calls of a program that holds MPI itself cannot be seen, if the command has one.
pub fn static_mpi(command: &[OsString]) -> Option<String> {
    // A stripped program still has the names of its library's settings.
    let holds_mpi =
        |elf: &Elf| defines(elf, "PMPI_Init") || mentions(elf, &["MPIR_CVAR_ASYNC_PROGRESS\0", "ompi_mpi_init: "]);
    let program = candidates(command).into_iter().find(|it| examine(it, |elf| Some(holds_mpi(elf))) == Some(true))?;
    let name = program.file_name()?.display();
    Some(format!("{name} has MPI linked into it, so its calls never pass the library; link it to the shared MPI"))
}

pub fn explain(command: &[OsString], status: ExitStatus) -> String {
    let named = |word: &OsString| Some(format!("{} {}", word.display(), obstacle(&executable(word)?)?));
    match static_mpi(command).or_else(|| command.iter().find_map(named)).or_else(|| lookup_by_name(command)) {
        Some(reason) => reason,
        None if !status.success() => "the command failed before any process had started MPI, UCX, NCCL or Gloo".into(),
        None => "no process started MPI, UCX, NCCL or Gloo with our libraries loaded. Either the command uses none \
                 of them, or the environment did not reach it (another host, a container, cleared variables): then put \
                 `allround run --` after the launcher, directly before the program"
            .into(),
    }
}

fn obstacle(program: &Path) -> Option<&'static str> {
    let about = fs::metadata(program).ok()?;
    let other_user = about.mode() & libc::S_ISUID != 0 && about.uid() != rustix::process::getuid().as_raw();
    let other_group = about.mode() & libc::S_ISGID != 0 && about.gid() != rustix::process::getgid().as_raw();
    if other_user || other_group {
        return Some("is set-user-ID or set-group-ID, so the loader ignores LD_PRELOAD for it");
    }
    examine(program, |elf| {
        let has_loader = elf.elf_program_headers().iter().any(|it| it.p_type(elf.endian()) == object::elf::PT_INTERP);
        if !has_loader && elf.kind() != ObjectKind::Relocatable {
            return Some("is statically linked, so nothing can be preloaded into it");
        }
        defines(elf, "ucp_worker_create")
            .then_some("has UCX linked into it, so its calls never pass the library; link it to the shared UCX")
    })
}

/// Such a process leaves a note as it ends, but not if it is killed or has closed MPI's library by then.
fn lookup_by_name(command: &[OsString]) -> Option<String> {
    let imports = |elf: &Elf, name: &str| elf.dynamic_symbols().any(|it| it.is_undefined() && it.name() == Ok(name));
    let looks_up = |elf: &Elf| {
        let starts = ["MPI_Init", "MPI_Init_thread"];
        let names_mpi = mentions(elf, &["MPI_Init\0", "MPI_Init_thread\0"]) && !mentions(elf, &["ALLROUND_OUTPUT"]);
        (imports(elf, "dlsym") && !starts.iter().any(|name| imports(elf, name)) && names_mpi).then_some(())
    };
    let program = candidates(command).into_iter().find(|program| examine(program, looks_up).is_some())?;
    let name = program.file_name()?.display();
    Some(format!(
        "{name} looks MPI's functions up with dlsym, and on a dlopen handle that passes by any preloaded library"
    ))
}

fn defines(elf: &Elf, name: &str) -> bool {
    elf.symbols().any(|symbol| symbol.is_definition() && symbol.name() == Ok(name))
}

fn mentions(elf: &Elf, texts: &[&str]) -> bool {
    let constants = elf.section_by_name(".rodata").and_then(|section| section.data().ok()).unwrap_or_default();
    let constants = String::from_utf8_lossy(constants);
    texts.iter().any(|text| constants.contains(text))
}
