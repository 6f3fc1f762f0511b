//! Compares the constants with real headers.

use std::env;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;

use super::*;

/// Compiles and runs a program that prints each constant that differs from ours.
fn check<A: Abi>(compiler: &str, flags: &[&str]) {
    let mut source = String::from(
        "#include <mpi.h>\n#include <stddef.h>\n#include <stdio.h>\n\
         #define SAME(theirs, ours) if ((long)(theirs) != (long)(ours)) puts(#theirs);\n\
         int main(void) {\nSAME(MPI_STATUSES_IGNORE, MPI_STATUS_IGNORE) SAME(MPI_BOTTOM, 0) SAME(sizeof(MPI_Count), 8)\n",
    );
    let common = [("MPI_SUCCESS", SUCCESS.into()), ("MPI_UNDEFINED", UNDEFINED.into())];
    for (expression, value) in A::NUMBERS.expressions().into_iter().chain(common) {
        writeln!(source, "SAME({expression}, {value})").unwrap();
    }
    let objects = Predefined::ALL.iter().map(|object| object.spelling());
    let ops = PredefinedOp::ALL.iter().map(|op| op.spelling());
    let types = PredefinedType::ALL.iter().map(|datatype| datatype.spelling());
    for spelling in objects.chain(ops).chain(types) {
        let ours = match A::FAMILY {
            Family::OpenMpi => spelling.open_mpi.map(|symbol| format!("&{}", symbol.to_string_lossy())),
            Family::Mpich => spelling.mpich.map(|value| format!("(int){value}u")),
            Family::Standard => spelling.standard.map(|value| value.to_string()),
        };
        // A header leaves out a type that its library lacks, or defines it as the null handle.
        if let (name, Some(ours)) = (spelling.name, ours) {
            let known = format!("(long){name} != (long)MPI_DATATYPE_NULL || {}", u8::from(name.ends_with("_NULL")));
            writeln!(source, "#ifdef {name}\nif ({known}) {{ SAME({name}, {ours}) }}\n#endif").unwrap();
        }
    }
    source.push_str("puts(\"compared\");\n}\n");

    let folder = tempfile::tempdir().unwrap();
    let (file, program) = (folder.path().join("constants.c"), folder.path().join("constants"));
    std::fs::write(&file, source).unwrap();
    let built = Command::new(compiler).args(flags).arg(&file).arg("-o").arg(&program).status();
    assert!(built.unwrap_or_else(|error| panic!("{compiler}: {error}")).success());
    let output = Command::new(&program).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "compared\n");
}

#[test]
fn open_mpi_matches_its_header() {
    check::<OpenMpi>("mpicc.openmpi", &[]);
}

#[test]
fn mpich_matches_its_header() {
    check::<Mpich>("mpicc.mpich", &[]);
}

/// MPICH 5 as `scripts/install-test-tools` leaves it.
fn check_mpich5<A: Abi>(flags: &[&str]) {
    let cache = || env::var_os("XDG_CACHE_HOME").map_or_else(|| env::home_dir().unwrap().join(".cache"), PathBuf::from);
    let tools = env::var_os("ALLROUND_TEST_TOOLS").map_or_else(|| cache().join("allround-tests"), PathBuf::from);
    let include = tools.join("mpich5/include");
    assert!(include.exists(), "{} is missing: run scripts/install-test-tools", include.display());
    check::<A>("cc", &[&["-I", include.to_str().unwrap()], flags].concat());
}

#[test]
fn mpich_matches_a_newer_header() {
    check_mpich5::<Mpich>(&[]);
}

#[test]
fn the_standard_abi_matches_its_header() {
    check_mpich5::<Standard>(&["-DMPI_ABI"]);
}
