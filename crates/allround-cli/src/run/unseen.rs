//! Works out why a command left no recording.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::{env, fs};

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, Object, ObjectKind, ObjectSymbol, ReadCache};

pub fn explain(command: &[OsString], status: ExitStatus) -> String {
    // Any word may be the program: the first is usually a launcher.
    let found = command.iter().find_map(|word| Some((word, obstacle(&executable(word)?)?)));
    match found {
        Some((word, obstacle)) => format!("{} {obstacle}", word.display()),
        None if !status.success() => "the command failed before any process had started MPI, UCX or NCCL".into(),
        None => "no process started MPI, UCX or NCCL with our libraries loaded. Either the command uses none of \
                 them, or the environment did not reach it (another host, a container, cleared variables): then put \
                 `allround run --` after the launcher, directly before the program"
            .into(),
    }
}

/// The file that a word names, if it can be run.
pub fn executable(word: &OsStr) -> Option<PathBuf> {
    let runs = |path: &PathBuf| fs::metadata(path).is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0);
    let search = env::var_os("PATH").filter(|_| !word.as_encoded_bytes().contains(&b'/')).unwrap_or_default();
    env::split_paths(&search).map(|folder| folder.join(word)).chain([word.into()]).find(runs)
}

fn obstacle(program: &Path) -> Option<&'static str> {
    let file = File::open(program).ok()?;
    let about = file.metadata().ok()?;
    let other_user = about.mode() & libc::S_ISUID != 0 && about.uid() != rustix::process::getuid().as_raw();
    let other_group = about.mode() & libc::S_ISGID != 0 && about.gid() != rustix::process::getgid().as_raw();
    if other_user || other_group {
        return Some("is set-user-ID or set-group-ID, so the loader ignores LD_PRELOAD for it");
    }
    let contents = ReadCache::new(file);
    let elf = ElfFile64::<Endianness, _>::parse(&contents).ok()?;
    let has_loader = elf.elf_program_headers().iter().any(|part| part.p_type(elf.endian()) == object::elf::PT_INTERP);
    if !has_loader && elf.kind() != ObjectKind::Relocatable {
        return Some("is statically linked, so nothing can be preloaded into it");
    }
    let defines = |name| elf.symbols().any(|symbol| symbol.is_definition() && symbol.name() == Ok(name));
    if defines("PMPI_Init") {
        return Some("has MPI linked into it, so its calls never pass the library; link it to the shared MPI");
    }
    defines("ucp_worker_create")
        .then_some("has UCX linked into it, so its calls never pass the library; link it to the shared UCX")
}
