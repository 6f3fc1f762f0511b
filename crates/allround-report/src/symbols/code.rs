//! Reads names and lines from an ELF file, or from its separate debug file.

use std::env;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use addr2line::Loader;
use allround_record::Module;
use object::{Object, ObjectSymbol, ObjectSymbolTable, ReadCache, SymbolIndex, SymbolKind};

use super::names::demangle;

const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// What is known of an address.
#[derive(Clone, Default)]
pub struct SourceLine {
    /// Demangled.
    pub function: Option<String>,
    /// The file and line.
    pub place: Option<(String, u32)>,
}

/// What an executable or library on disk knows about its own code.
pub struct Code {
    lines: Option<Loader>,
    elf: Elf,
}

impl Code {
    pub fn open(module: &Module, started_unix: u64) -> Result<Self, &'static str> {
        let own = Elf::read(&module.path).ok_or("cannot be read here").and_then(|elf| {
            let same = elf.build_id == module.build_id
                && (!elf.build_id.is_empty() || is_older(&module.path, Duration::from_nanos(started_unix)));
            if same { Ok(elf) } else { Err("has changed since the run") }
        });
        let link = own.as_ref().ok().and_then(|elf| elf.debug_link.as_deref());
        let mut separate = debug_files(module, link).into_iter().filter_map(|path| Elf::read(&path));
        let mut elf = separate.find(|elf| elf.build_id == module.build_id).map_or(own, Ok)?;
        elf.functions.sort_by_key(|function| function.range.start);
        Ok(Self { lines: Loader::new(&elf.path).ok(), elf })
    }

    /// The function that holds an address, after those that were inlined into it. Never empty.
    pub fn find(&self, offset: u64) -> Vec<SourceLine> {
        let mut found = Vec::new();
        if let Some(mut frames) = self.lines.as_ref().and_then(|lines| lines.find_frames(offset).ok()) {
            while let Ok(Some(frame)) = frames.next() {
                let place = frame.location.and_then(|at| Some((at.file?.into(), at.line.filter(|line| *line > 0)?)));
                let function = frame.function.and_then(|function| Some(demangle(&function.raw_name().ok()?)));
                found.push(SourceLine { function, place });
            }
        }
        let mut outermost = found.pop().unwrap_or_default();
        if let Some(symbol) = self.elf.function_at(offset) {
            // Only the symbol of a static C++ function has its namespace and parameters.
            let says_more = |name: &String| symbol.starts_with("_Z") && !name.contains([':', '(']);
            if outermost.function.as_ref().is_none_or(says_more) {
                outermost.function = Some(demangle(&symbol));
            }
        }
        found.push(outermost);
        found
    }
}

struct Elf {
    path: PathBuf,
    build_id: Vec<u8>,
    debug_link: Option<PathBuf>,
    functions: Vec<Function>,
    contents: ReadCache<File>,
}

/// Its name is read only if it has a site: a large library has many thousands.
struct Function {
    range: Range<u64>,
    is_dynamic: bool,
    symbol: SymbolIndex,
}

impl Elf {
    fn read(path: &Path) -> Option<Self> {
        // Opening a pipe would block.
        fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        let contents = ReadCache::new(File::open(path).ok()?);
        let file = object::File::parse(&contents).ok()?;
        let symbols = file.symbols().map(|symbol| (false, symbol));
        let symbols = symbols.chain(file.dynamic_symbols().map(|symbol| (true, symbol)));
        let functions = symbols.filter(|(_, symbol)| symbol.kind() == SymbolKind::Text && symbol.size() > 0);
        let functions = functions.filter_map(|(is_dynamic, symbol)| {
            let range = symbol.address()..symbol.address().checked_add(symbol.size())?;
            Some(Function { range, is_dynamic, symbol: symbol.index() })
        });
        Some(Self {
            path: path.into(),
            build_id: file.build_id().ok().flatten().unwrap_or_default().into(),
            debug_link: file.gnu_debuglink().ok().flatten().map(|(name, _)| std::ffi::OsStr::from_bytes(name).into()),
            functions: functions.collect(),
            contents,
        })
    }

    /// The symbol of the function that holds `offset`, once they are sorted.
    fn function_at(&self, offset: u64) -> Option<String> {
        let before = &self.functions[..self.functions.partition_point(|function| function.range.start <= offset)];
        // A stripped file keeps only its exported symbols, and the nearest one is usually another function.
        let function = before.last().filter(|function| function.range.contains(&offset))?;
        let file = object::File::parse(&self.contents).ok()?;
        let table = if function.is_dynamic { file.dynamic_symbol_table() } else { file.symbol_table() }?;
        Some(table.symbol_by_index(function.symbol).ok()?.name().ok()?.into())
    }
}

fn is_older(path: &Path, since_1970: Duration) -> bool {
    fs::metadata(path).and_then(|file| file.modified()).is_ok_and(|modified| modified <= UNIX_EPOCH + since_1970)
}

/// Where debuggers look for a stripped file's debug information. Only a build id can prove that one fits.
fn debug_files(module: &Module, link: Option<&Path>) -> Vec<PathBuf> {
    let id: String = module.build_id.iter().map(|byte| format!("{byte:02x}")).collect();
    let Some((first, rest)) = id.split_at_checked(2) else { return Vec::new() };
    let chosen = env::var_os("ALLROUND_DEBUG_PATH").unwrap_or_default();
    let roots = env::split_paths(&chosen).filter(|root| !root.as_os_str().is_empty()).chain([DEBUG_FOLDER.into()]);
    let linked = link.zip(module.path.parent());
    let mut paths = Vec::new();
    for root in roots {
        paths.push(root.join(format!(".build-id/{first}/{rest}.debug")));
        paths.extend(linked.map(|(link, folder)| root.join(folder.strip_prefix("/").unwrap_or(folder)).join(link)));
    }
    if let Some((link, folder)) = linked {
        paths.extend([folder.join(link), folder.join(".debug").join(link)]);
    }
    // What gdb or debuginfod-find has fetched.
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    paths.extend(cache.map(|cache| cache.join(format!("debuginfod_client/{id}/debuginfo"))));
    paths
}
