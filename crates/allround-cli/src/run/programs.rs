//! The programs that a command may start, as far as its words and scripts show.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use object::read::elf::ElfFile64;
use object::{Endianness, ReadCache};

/// Of a script, only so much is searched.
const SCRIPT_BYTES: u64 = 16 << 10;

pub type Elf<'a> = ElfFile64<'a, Endianness, &'a ReadCache<File>>;

/// The file that a word names, if it can be run.
pub fn executable(word: &OsStr) -> Option<PathBuf> {
    let runs = |path: &PathBuf| fs::metadata(path).is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0);
    let search = env::var_os("PATH").filter(|_| !word.as_encoded_bytes().contains(&b'/')).unwrap_or_default();
    env::split_paths(&search).map(|folder| folder.join(word)).chain([word.into()]).find(runs)
}

/// Any word may be the program, since the first is usually a launcher. So may a path in a script, or after `sh -c`.
pub fn candidates(command: &[OsString]) -> Vec<PathBuf> {
    let script = |word: &OsString| {
        let (path, mut bytes) = (executable(word).unwrap_or_else(|| word.into()), Vec::new());
        File::open(Some(path).filter(|path| path.is_file())?).ok()?.take(SCRIPT_BYTES).read_to_end(&mut bytes).ok()?;
        (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
    };
    let is_option = |word: &&OsString| word.as_encoded_bytes().starts_with(b"-");
    let texts: Vec<_> = command
        .iter()
        .map(|word| {
            Some(word).filter(|word| !is_option(word)).and_then(script).unwrap_or_else(|| word.to_string_lossy().into())
        })
        .collect();
    let inner = texts.iter().flat_map(|text| text.split(|c: char| c.is_whitespace() || "\"';=&|()".contains(c)));
    let own = command.iter().filter(|word| !is_option(word)).map(OsString::as_os_str);
    let words = BTreeSet::from_iter(own.chain(inner.filter(|word| word.contains('/')).map(OsStr::new)));
    let mut found: Vec<_> = words.into_iter().filter_map(executable).collect();
    found.sort();
    found.dedup();
    found
}

/// `None` if the file is no ELF program.
pub fn examine<T>(program: &Path, look: impl FnOnce(&Elf) -> Option<T>) -> Option<T> {
    look(&Elf::parse(&ReadCache::new(File::open(program).ok()?)).ok()?)
}
