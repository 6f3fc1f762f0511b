//! Compiles the programs in `programs/`, each once for each library and set of flags.

use super::Library;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The files in the folders of `programs/`. No two have the same name.
fn programs() -> impl Iterator<Item = PathBuf> {
    let within = |folder: PathBuf| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    within(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/jobs/programs")).flat_map(within)
}

/// The path of the file of that name in `programs/`.
pub fn source(name: &str) -> PathBuf {
    programs().find(|path| path.ends_with(name)).unwrap_or_else(|| panic!("no program is called {name}"))
}

/// How to build one C, C++ or Fortran file of `programs/`.
pub struct Build {
    source: PathBuf,
    library: Option<Library>,
    flags: Vec<String>,
}

impl Build {
    pub fn new(library: Library, name: &str) -> Self {
        Self { library: Some(library), ..Self::without_mpi(name) }
    }

    pub fn without_mpi(name: &str) -> Self {
        Self { source: source(name), library: None, flags: Vec::new() }
    }

    /// Adds a flag, which overrides the usual ones.
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    pub fn shared(self) -> Self {
        self.flag("-shared").flag("-fPIC")
    }

    /// The path of the result, which is named after the source file.
    pub fn compile(&self) -> PathBuf {
        let fortran = self.source.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("f90"));
        let (compiler, link) = self.library.map_or(("gcc", vec![]), |library| library.compiler(fortran));
        let mut command = Command::new(compiler);
        command.args(["-g", "-O1", "-pthread"]);
        let is_cxx = self.source.extension().is_some_and(|extension| extension == "cc");
        if !fortran {
            // MPICH declares arrays of statuses in a way that makes gcc reject MPI_STATUSES_IGNORE.
            command.arg(if is_cxx { "-std=gnu++17" } else { "-std=gnu17" });
            command.args(["-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-Wno-stringop-overflow"]);
        }
        command.arg(&self.source).args(&self.flags).args(link).arg("-lm").args(is_cxx.then_some("-lstdc++"));

        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("programs/{:016x}", self.digest(&command)));
        let result = folder.join(self.source.file_stem().unwrap());
        fs::create_dir_all(&folder).unwrap();
        // A second build would replace the file under a job, whose report would then lack its lines.
        let lock = fs::File::open(&folder).unwrap();
        lock.lock().unwrap();
        if !result.exists() {
            let scratch = tempfile::tempdir_in(&folder).unwrap();
            let output = command.args(["-o", "result"]).current_dir(&scratch).output();
            let output = output.unwrap_or_else(|error| panic!("{compiler}: {error}: run scripts/install-test-tools"));
            assert!(output.status.success(), "{command:?}\n{}", String::from_utf8_lossy(&output.stderr));
            fs::rename(scratch.path().join("result"), &result).unwrap();
        }
        result
    }

    /// Covers the command, the source, and all headers.
    fn digest(&self, command: &Command) -> u64 {
        let mut inputs: Vec<_> = programs().filter(|path| path.extension().is_some_and(|it| it == "h")).collect();
        inputs.sort();
        let mut hasher = DefaultHasher::new();
        format!("{command:?}").hash(&mut hasher);
        for input in inputs.iter().chain([&self.source]) {
            fs::read(input).unwrap_or_else(|error| panic!("{}: {error}", input.display())).hash(&mut hasher);
        }
        hasher.finish()
    }
}
