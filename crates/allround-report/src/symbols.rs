//! Turns the ranks' call sites into places in the source.

use std::collections::HashMap;
use std::fmt;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use addr2line::Loader;
use allround_record::{CallSite, Module, Recording};
use object::{Object, ObjectSymbol, ObjectSymbolTable, ReadCache, SymbolIndex, SymbolKind};
use serde::Serialize;

use crate::text::{file_name, shortened};

const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// Where a call was made, as far as that is certain. The default is an unknown place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The function that made the call, demangled.
    pub caller: Option<String>,
    pub module: Option<String>,
    /// The address of the call in the module, given when there is no line.
    pub offset: Option<u64>,
    /// The communicator, which stands in for the place where the interface shows no caller.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
}

impl Place {
    /// For sentences: no folders, and no more of a C++ name than fits a line.
    pub(crate) fn brief(&self) -> String {
        match (self.position(file_name), &self.caller) {
            (position, Some(caller)) if self.line.is_none() => format!("{position} ({})", shortened(caller, 40)),
            (position, _) => position,
        }
    }

    /// A call of the function here, for sentences.
    pub(crate) fn call(&self, function: &str) -> String {
        format!("{function} {} {}", if self.label.is_some() { "on" } else { "at" }, self.brief())
    }

    fn position(&self, path: impl Fn(&str) -> &str) -> String {
        match self {
            Self { file: Some(file), line: Some(line), .. } => format!("{}:{line}", path(file)),
            Self { module: Some(module), offset: Some(offset), .. } => format!("{}+{offset:#x}", path(module)),
            Self { label: Some(label), .. } => label.clone(),
            _ => "an unknown site".into(),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.position(|path| path))
    }
}

/// Names a [`Place`] across all ranks. Calls that the compiler duplicated from one line share it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct PlaceId(u32);

pub(crate) struct Places {
    places: Vec<Arc<Place>>,
    ids: HashMap<Arc<Place>, PlaceId>,
    modules: HashMap<Module, KnownModule>,
}

struct KnownModule {
    code: Result<Code, &'static str>,
    places: HashMap<u64, PlaceId>,
}

/// The places of one recording's sites.
pub(crate) struct SiteMap(Vec<PlaceId>);

impl SiteMap {
    pub fn get(&self, site: Option<usize>) -> PlaceId {
        site.and_then(|site| self.0.get(site).copied()).unwrap_or_default()
    }
}

impl Places {
    pub fn new() -> Self {
        let mut places = Self { places: Vec::new(), ids: HashMap::new(), modules: HashMap::new() };
        places.intern(Place::default());
        places
    }

    pub fn get(&self, id: PlaceId) -> &Arc<Place> {
        &self.places[id.0 as usize]
    }

    pub fn of(&mut self, recording: &Recording) -> SiteMap {
        let ids = recording.sites.iter().map(|site| match site {
            CallSite::Source { file, line, function } => self.intern(Place {
                file: Some(file.clone()),
                line: Some(*line),
                caller: Some(function.clone()).filter(|name| !name.is_empty()),
                ..Place::default()
            }),
            CallSite::Label(label) => self.intern(Place { label: Some(label.clone()), ..Place::default() }),
            CallSite::Code { module, address } => match module.and_then(|index| recording.modules.get(index)) {
                // A return address may already belong to the next line, or the next function.
                Some(module) => self.in_module(module, address.saturating_sub(1), recording.started_unix),
                None => PlaceId::default(),
            },
        });
        SiteMap(ids.collect())
    }

    /// Why some sites have no names.
    pub fn problems(&self) -> Vec<String> {
        let problems = self.modules.iter().filter_map(|(module, known)| {
            let problem = known.code.as_ref().err()?;
            Some(format!("{} {problem}, so its call sites are shown as offsets", module.path.display()))
        });
        let mut problems: Vec<_> = problems.collect();
        problems.sort();
        problems
    }

    fn in_module(&mut self, module: &Module, offset: u64, started_unix: u64) -> PlaceId {
        if let Some(&id) = self.modules.get(module).and_then(|known| known.places.get(&offset)) {
            return id;
        }
        let open = || KnownModule { code: Code::open(module, started_unix), places: HashMap::new() };
        let known = self.modules.entry(module.clone()).or_insert_with(open);
        let mut place = known.code.as_ref().map(|code| code.find(offset)).unwrap_or_default();
        place.module = Some(module.path.to_string_lossy().into());
        place.offset = place.line.is_none().then_some(offset);
        let id = self.intern(place);
        self.modules.get_mut(module).and_then(|known| known.places.insert(offset, id));
        id
    }

    fn intern(&mut self, place: Place) -> PlaceId {
        *self.ids.entry(Arc::new(place)).or_insert_with_key(|place| {
            self.places.push(place.clone());
            PlaceId(self.places.len() as u32 - 1)
        })
    }
}

/// What an executable or library on disk knows about its own code.
struct Code {
    lines: Option<Loader>,
    elf: Elf,
}

impl Code {
    fn open(module: &Module, started_unix: u64) -> Result<Self, &'static str> {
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

    fn find(&self, offset: u64) -> Place {
        let mut place = Place::default();
        let mut is_inlined = false;
        if let Some(mut frames) = self.lines.as_ref().and_then(|lines| lines.find_frames(offset).ok())
            && let Ok(Some(frame)) = frames.next()
        {
            if let Some(addr2line::Location { file: Some(file), line: Some(line @ 1..), .. }) = frame.location {
                (place.file, place.line) = (Some(file.into()), Some(line));
            }
            place.caller = frame.function.and_then(|function| Some(demangle(&function.raw_name().ok()?)));
            is_inlined = matches!(frames.next(), Ok(Some(_)));
        }
        if let Some(symbol) = self.elf.function_at(offset) {
            // Only the symbol of a static C++ function has its namespace and parameters.
            let says_more = |name: &String| !is_inlined && symbol.starts_with("_Z") && !name.contains([':', '(']);
            if place.caller.as_ref().is_none_or(says_more) {
                place.caller = Some(demangle(&symbol));
            }
        }
        place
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
    let Some((first, rest)) = module.build_id.split_first() else { return Vec::new() };
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    let mut paths = vec![format!("{DEBUG_FOLDER}/.build-id/{first:02x}/{rest}.debug").into()];
    if let (Some(link), Some(folder)) = (link, module.path.parent()) {
        let mirrored = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        paths.extend([folder.join(link), folder.join(".debug").join(link), mirrored.join(link)]);
    }
    paths
}

fn demangle(name: &str) -> String {
    match name.strip_prefix("__").and_then(|name| name.split_once("_MOD_")) {
        Some((fortran_module, procedure)) => format!("{fortran_module}::{procedure}"),
        // The C++ demangler would read a short C name such as `f` as a type.
        None if name.starts_with("_Z") || name.starts_with("_R") => addr2line::demangle_auto(name.into(), None).into(),
        None => name.into(),
    }
}
