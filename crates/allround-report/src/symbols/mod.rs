//! Turns the ranks' call sites and stacks into places in the source.

mod code;
mod names;
mod place;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use allround_record::{CallSite, Ending, Module, Recording};
pub use place::{Frame, Place};

use self::code::{Code, SourceLine};
use self::place::{library_name, telling_frames};

/// Names a [`Place`] across all ranks. Calls that the compiler duplicated from one line share it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct PlaceId(u32);

/// Names a stack of frames across all ranks. The default is the empty one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct StackId(u32);

#[derive(Default)]
pub(crate) struct Places {
    places: Vec<Arc<Place>>,
    /// By the number of the line, and the stack.
    ids: HashMap<(usize, StackId), PlaceId>,
    /// Places without their stacks.
    lines: Numbered<Place>,
    frames: Numbered<Frame>,
    /// The innermost frame of each stack but the empty one, and the stack beyond it.
    stacks: Numbered<(usize, StackId)>,
    modules: Vec<KnownModule>,
    module_numbers: HashMap<Module, usize>,
    /// How many places there were when they were last told apart.
    told_apart: usize,
}

struct Numbered<T> {
    all: Vec<Arc<T>>,
    numbers: HashMap<Arc<T>, usize>,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self { all: Vec::new(), numbers: HashMap::new() }
    }
}

impl<T: Eq + std::hash::Hash> Numbered<T> {
    fn number(&mut self, value: T) -> usize {
        self.numbers.get(&value).copied().unwrap_or_else(|| {
            let value = Arc::new(value);
            self.numbers.insert(value.clone(), self.all.len());
            self.all.push(value);
            self.all.len() - 1
        })
    }
}

struct KnownModule {
    path: String,
    /// Opened when an address in it is first wanted.
    code: Option<Result<Code, &'static str>>,
    has_sites: bool,
    /// By offset, and whether the C library started the program there.
    addresses: HashMap<(u64, bool), Arc<Resolved>>,
}

/// The number of an address's line, and those of its frames, innermost first.
type Resolved = (usize, Vec<usize>);

/// The places of one recording's sites, and the stacks at which its threads are if it has not finished.
#[derive(Clone)]
pub(crate) struct SiteMap(Vec<PlaceId>, Vec<Vec<Arc<Frame>>>);

impl SiteMap {
    pub fn get(&self, site: Option<usize>) -> PlaceId {
        site.and_then(|site| self.0.get(site).copied()).unwrap_or_default()
    }

    pub fn positions(&self) -> &[Vec<Arc<Frame>>] {
        &self.1
    }
}

impl Places {
    pub fn new() -> Self {
        let mut places = Self::default();
        let unknown = places.lines.number(Place::default());
        places.place(unknown, StackId::default());
        places
    }

    pub fn get(&self, id: PlaceId) -> &Arc<Place> {
        &self.places[id.0 as usize]
    }

    pub fn of(&mut self, recording: &Recording) -> SiteMap {
        let mut resolver = self.resolver(recording);
        let sites = (0..recording.sites.len()).map(|site| resolver.site(site)).collect();
        let positions = recording.stacks.positions.iter().filter(|_| recording.ending == Ending::Unfinished);
        SiteMap(sites, positions.map(|position| resolver.stack(&position.frames)).collect())
    }

    pub fn resolver<'a>(&'a mut self, recording: &'a Recording) -> Resolver<'a> {
        let modules = recording.modules.iter().map(|module| {
            self.module_numbers.get(module).copied().unwrap_or_else(|| {
                let path = module.path.to_string_lossy().into();
                self.modules.push(KnownModule { path, code: None, has_sites: false, addresses: HashMap::new() });
                self.module_numbers.insert(module.clone(), self.modules.len() - 1);
                self.modules.len() - 1
            })
        });
        let modules = modules.collect();
        Resolver { places: self, recording, modules, known: vec![None; recording.stacks.frames.len()] }
    }

    /// Innermost first.
    pub fn frames(&self, mut stack: StackId) -> Vec<Arc<Frame>> {
        let frames = std::iter::from_fn(|| {
            let (frame, beyond) = *self.stacks.all[stack.0.checked_sub(1)? as usize];
            stack = beyond;
            Some(self.frames.all[frame].clone())
        });
        frames.collect()
    }

    /// Fills in [`Place::called_from`], which depends on all the stacks that have been seen.
    pub fn tell_apart(&mut self) {
        if std::mem::replace(&mut self.told_apart, self.places.len()) == self.places.len() {
            return;
        }
        let mut by_line = BTreeMap::<usize, Vec<PlaceId>>::new();
        self.ids.iter().for_each(|((line, _), id)| by_line.entry(*line).or_default().push(*id));
        for mut ids in by_line.into_values() {
            ids.sort_by(|a, b| self.get(*a).stack.cmp(&self.get(*b).stack));
            let told = telling_frames(&ids.iter().map(|id| &self.get(*id).stack[..]).collect::<Vec<_>>());
            for (id, called_from) in ids.into_iter().zip(told) {
                Arc::make_mut(&mut self.places[id.0 as usize]).called_from = called_from;
            }
        }
    }

    /// Why some sites have no names.
    pub fn problems(&self) -> Vec<String> {
        let problems = self.modules.iter().filter(|module| module.has_sites).filter_map(|module| {
            let problem = module.code.as_ref()?.as_ref().err()?;
            Some(format!("{} {problem}, so its call sites are shown as offsets", module.path))
        });
        let mut problems: Vec<_> = problems.collect();
        problems.sort();
        problems
    }

    fn place(&mut self, line: usize, stack: StackId) -> PlaceId {
        self.ids.get(&(line, stack)).copied().unwrap_or_else(|| {
            let id = PlaceId(self.places.len() as u32);
            self.places.push(Arc::new(Place { stack: self.frames(stack), ..Place::clone(&self.lines.all[line]) }));
            self.ids.insert((line, stack), id);
            id
        })
    }
}

/// What lies beyond a frame. The C library's frames that start a program or a thread are left out.
#[derive(Clone, Copy, Default)]
struct Beyond {
    stack: StackId,
    /// How many frames were recorded there, those left out apart.
    depth: usize,
    /// The next frame is the program's `main`, whether or not it has kept its name.
    starts_program: bool,
}

/// Resolves the stacks of one recording.
pub(crate) struct Resolver<'a> {
    pub places: &'a mut Places,
    recording: &'a Recording,
    /// The number of each of the recording's modules.
    modules: Vec<usize>,
    /// For each of the recording's frames, itself with all beyond it.
    known: Vec<Option<Beyond>>,
}

impl Resolver<'_> {
    /// The stack of a recorded frame, with its address moved on by `offset`.
    pub fn sample(&mut self, frame: usize, offset: u32) -> StackId {
        let allround_record::Frame { place, into_function, caller } = &self.recording.stacks.frames[frame];
        let (beyond, mut place) = (self.beyond(*caller), place.clone());
        if let CallSite::Code { address, .. } = &mut place {
            *address = address.wrapping_add(offset.into());
        }
        self.push(beyond, &place, into_function.saturating_add(offset)).0.stack
    }

    /// The stack of these frames, which are innermost first.
    fn stack(&mut self, frames: &[CallSite]) -> Vec<Arc<Frame>> {
        let stack = frames.iter().rev().fold(Beyond::default(), |beyond, frame| self.push(beyond, frame, 0).0).stack;
        self.places.frames(stack)
    }

    fn site(&mut self, index: usize) -> PlaceId {
        let site = &self.recording.sites[index];
        if let CallSite::Code { module: Some(module), .. } = site {
            self.modules.get(*module).inspect(|module| self.places.modules[**module].has_sites = true);
        }
        let beyond = self.beyond(self.recording.stacks.callers.get(index).copied().flatten());
        let (Beyond { stack, .. }, line) = self.push(beyond, site, 0);
        self.places.place(line, stack)
    }

    fn beyond(&mut self, frame: Option<usize>) -> Beyond {
        let stacks = &self.recording.stacks;
        let unknown: Vec<_> = stacks.outwards(frame).take_while(|frame| self.known[*frame].is_none()).collect();
        for index in unknown.into_iter().rev() {
            let frame = &stacks.frames[index];
            let beyond = frame.caller.and_then(|caller| self.known[caller]).unwrap_or_default();
            self.known[index] = Some(self.push(beyond, &frame.place, frame.into_function).0);
        }
        frame.and_then(|frame| self.known[frame]).unwrap_or_default()
    }

    /// Also gives the number of the frame's line.
    fn push(&mut self, beyond: Beyond, place: &CallSite, into_function: u32) -> (Beyond, usize) {
        /// Twice what a recorder writes.
        const DEEPEST: usize = 64;
        let resolved = match *place {
            CallSite::Code { module: Some(module), address } if module < self.modules.len() => {
                let is_libc = library_name(&self.places.modules[self.modules[module]].path) == "libc";
                if is_libc && self.is_at_root(beyond) {
                    return (
                        Beyond { starts_program: beyond.starts_program || beyond.depth == 1, ..Beyond::default() },
                        0,
                    );
                }
                // A return address may already belong to the next line, or the next function.
                self.address(module, address.saturating_sub(1), into_function, beyond.starts_program)
            }
            CallSite::Code { .. } => return (beyond, 0),
            CallSite::Label(ref label) => {
                Arc::new((self.places.lines.number(Place { label: Some(label.clone()), ..Place::default() }), vec![]))
            }
            CallSite::Source { ref file, line, ref function } => {
                let libraries = ["-packages/", "/lib/python3", "<frozen", "/allround_torch/"];
                let is_own = !libraries.iter().any(|library| file.contains(library));
                let (file, line) = (Some(file.clone()), Some(line));
                let function = Some(function.clone()).filter(|name| !name.is_empty());
                let place = Place { file: file.clone(), line, caller: function.clone(), ..Place::default() };
                let frame = Frame { function, file, line, is_own, ..Frame::default() };
                Arc::new((self.places.lines.number(place), vec![self.places.frames.number(frame)]))
            }
        };
        let beyond = if beyond.depth < DEEPEST { beyond } else { Beyond::default() };
        let stacks = &mut self.places.stacks;
        let push = |stack, frame: &usize| StackId(stacks.number((*frame, stack)) as u32 + 1);
        let stack = resolved.1.iter().rev().fold(beyond.stack, push);
        (Beyond { stack, depth: beyond.depth + 1, starts_program: false }, resolved.0)
    }

    /// Whether there is nothing beyond but the executable's entry point.
    fn is_at_root(&self, beyond: Beyond) -> bool {
        let is_entry = |frame: &Arc<Frame>| frame.is_own && frame.function.as_deref().is_none_or(|f| f == "_start");
        beyond.depth == 0 || beyond.depth == 1 && self.places.frames(beyond.stack).iter().all(is_entry)
    }

    fn address(&mut self, module: usize, offset: u64, into_function: u32, starts_program: bool) -> Arc<Resolved> {
        let Places { modules, lines, frames, .. } = &mut *self.places;
        let KnownModule { path, code, addresses, .. } = &mut modules[self.modules[module]];
        let recording = self.recording;
        let resolve = || {
            let code = code.get_or_insert_with(|| Code::open(&recording.modules[module], recording.started_unix));
            let found = code.as_ref().map_or_else(|_| vec![SourceLine::default()], |code| code.find(offset));
            let is_own = Path::new(&*path) == Path::new(&recording.program);
            let (file, line) = found[0].place.clone().unzip();
            let (caller, module) = (found[0].function.clone(), Some(path.clone()));
            let at = line.is_none().then_some(offset);
            let place = Place { file, line, caller, module: module.clone(), offset: at, ..Place::default() };
            let frame = |SourceLine { function, place }| {
                let function = function.map(|name| names::short(&name));
                let function = function.or_else(|| (starts_program && is_own).then(|| "main".into()));
                let offset = function.is_none().then(|| offset.saturating_sub(into_function.into()));
                let (file, line) = place.unzip();
                frames.number(Frame { function, file, line, module: module.clone(), offset, is_own })
            };
            Arc::new((lines.number(place), found.into_iter().map(frame).collect()))
        };
        addresses.entry((offset, starts_program)).or_insert_with(resolve).clone()
    }
}
