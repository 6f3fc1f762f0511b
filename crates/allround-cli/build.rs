//! Builds the loaded libraries with a nested cargo, so that the `allround` executable is the whole tool.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const PACKAGES: [&str; 4] = ["allround-mpi", "allround-ucx", "allround-nccl", "allround-torch"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-env-changed=ALLROUND_EMBED");
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
    let out = PathBuf::from(variable("OUT_DIR"));
    let skip = env::var_os("CLIPPY_ARGS").is_some() || env::var_os("ALLROUND_EMBED").is_some_and(|value| value == "0");
    let built = if skip { None } else { Some(build(&out)?) };

    let mut hasher = DefaultHasher::new();
    for package in PACKAGES {
        let name = format!("lib{}.so", package.replace('-', "_"));
        let library = built.as_ref().map_or(Ok(Vec::new()), |built| read(&built.join(&name)))?;
        hasher.write(&library);
        fs::write(out.join(name), library)?;
    }
    fs::write(out.join("python.rs"), python_files(&mut hasher)?)?;
    println!("cargo::rustc-env=ALLROUND_LIBRARY_HASH={:016x}", hasher.finish());
    Ok(())
}

/// An array of the names and contents of the Python package's files.
fn python_files(hasher: &mut DefaultHasher) -> io::Result<String> {
    let package = Path::new(&variable("CARGO_MANIFEST_DIR")).join("../../python/allround_torch");
    watch(&package);
    let mut paths = fs::read_dir(package)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "py"));
    paths.sort();
    let mut entries = String::new();
    for path in paths {
        hasher.write(&fs::read(&path)?);
        entries += &format!("({:?}, include_bytes!({path:?})),", path.file_name().unwrap_or_default());
    }
    Ok(format!("[{entries}]"))
}

/// Builds all in one call, so that the crates which they share compile once. Returns the folder that holds them.
fn build(out: &Path) -> io::Result<PathBuf> {
    let workspace = Path::new(&variable("CARGO_MANIFEST_DIR")).join("../..").canonicalize()?;
    let target = variable("TARGET");
    let ships =
        variable("PROFILE") == "release" || env::var_os("ALLROUND_EMBED").is_some_and(|value| value == "release");
    let (profile, folder) = if ships { ("preload", "preload") } else { ("dev", "debug") };
    // Sharing the outer build's directory would deadlock on its lock.
    let directory = out.join("nested");

    let mut cargo = Command::new(variable("CARGO"));
    cargo.current_dir(&workspace).env_remove("RUSTC_WORKSPACE_WRAPPER").env("CARGO_BUILD_BUILD_DIR", &directory);
    cargo.args(["build", "--lib"]).args(PACKAGES.iter().flat_map(|package| ["--package", package]));
    cargo.args(["--profile", profile, "--target", &target, "--target-dir"]).arg(&directory);
    if workspace.join("Cargo.lock").exists() {
        cargo.arg("--locked");
        watch(&workspace.join("Cargo.lock"));
    }
    if !cargo.stdout(io::stderr()).status()?.success() {
        return Err(io::Error::other("the nested build of the libraries failed"));
    }

    watch(&workspace.join("Cargo.toml"));
    for member in fs::read_dir(workspace.join("crates"))? {
        watch(&member?.path().join("Cargo.toml"));
    }
    Ok(directory.join(target).join(folder))
}

fn read(library: &Path) -> io::Result<Vec<u8>> {
    watch_sources(&fs::read_to_string(library.with_extension("d"))?);
    fs::read(library)
}

/// Reads a make rule, in which a space within a path is escaped.
fn watch_sources(rule: &str) {
    let sources = rule.split_once(": ").map_or("", |(_, sources)| sources).replace("\\ ", "\0");
    for source in sources.split_whitespace() {
        watch(Path::new(&source.replace('\0', " ")));
    }
}

fn watch(path: &Path) {
    // Cargo takes a missing file as changed, and would run this script on every build.
    if path.exists() {
        println!("cargo::rerun-if-changed={}", path.display());
    }
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}
