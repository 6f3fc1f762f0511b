//! The frames of CPython.
//!
//! Taking the interpreter's lock could stall or deadlock the program, so this only reads. No public function does that
//! without the lock, so the few fields needed are listed for each version. Other versions and builds give no frames.

mod line_table;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use crate::memory::{Direct, Memory};
use crate::{Frame, Line};
use allround_guest::loaded;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// FSDP puts over 20 frames between a script and a collective.
const MOST_FRAMES: usize = 48;
/// Offsets that all versions share.
const TYPE: usize = 8;
const LENGTH: usize = 16;

/// Offsets in CPython's structures.
#[derive(Clone, Copy)]
struct Fields {
    /// The pointers that lead from the thread's state to its newest frame.
    newest_frame: &'static [usize],
    previous_frame: usize,
    code: usize,
    /// An index before 3.11, and since then a pointer into the code object.
    instruction: usize,
    /// The rest are in a code object.
    first_line: usize,
    /// The function's name follows it.
    file: usize,
    line_table: usize,
}

const fn fields(minor: u32) -> Option<Fields> {
    let (newest_frame, previous_frame, code, instruction, first_line): (&[usize], _, _, _, _) = match minor {
        8 | 9 => (&[24], 24, 32, 104, 40),
        10 => (&[24], 24, 32, 96, 40),
        11 => (&[56, 8], 48, 32, 56, 72),
        12 => (&[56, 0], 8, 0, 56, 68),
        13 | 14 => (&[72], 8, 0, 56, 68),
        _ => return None,
    };
    let (file, line_table) = if minor < 11 { (104, 120) } else { (112, 136) };
    Some(Fields { newest_frame, previous_frame, code, instruction, first_line, file, line_table })
}

pub struct Interpreter {
    minor: u32,
    fields: Fields,
    code: Range<usize>,
    is_initialized: unsafe extern "C" fn() -> c_int,
    thread_state: unsafe extern "C" fn() -> usize,
    code_type: usize,
    text_type: usize,
    bytes_type: usize,
}

/// Where a frame is. Its last fields tell apart code objects that reuse an address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Position {
    code: usize,
    instruction: usize,
    file: usize,
    function: usize,
    first_line: usize,
}

/// The lines of positions that have been seen.
#[derive(Default)]
pub struct Lines(FxHashMap<Position, Arc<Line>>);

impl Lines {
    pub const fn new() -> Self {
        Self(FxHashMap::with_hasher(rustc_hash::FxBuildHasher))
    }
}

/// # Safety
/// `T` is the type of the function, or an address.
unsafe fn symbol<T>(name: &CStr) -> Option<T> {
    // SAFETY: `T` is the symbol's type. The program must not find our failure in its next `dlerror`.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        libc::dlerror();
        (!address.is_null()).then(|| std::mem::transmute_copy::<*mut c_void, T>(&address))
    }
}

/// The pointer at an offset, if it is not null. Python 3.14 keeps flags in the lowest bits of some.
#[inline(always)]
fn follow(memory: &mut impl Memory, object: usize, offset: usize) -> Option<usize> {
    Some(memory.word(object.checked_add(offset)?)? & !3).filter(|pointer| *pointer != 0)
}

#[inline(always)]
fn follow_to(kind: usize, memory: &mut impl Memory, object: usize, offset: usize) -> Option<usize> {
    follow(memory, object, offset).filter(|found| follow(memory, *found, TYPE) == Some(kind))
}

impl Interpreter {
    pub fn get() -> Option<&'static Self> {
        static INTERPRETER: LazyLock<Option<Interpreter>> = LazyLock::new(Interpreter::find);
        INTERPRETER.as_ref()
    }

    fn find() -> Option<Self> {
        // SAFETY: each name has the type that Python's headers give it, and the version is a static C string.
        unsafe {
            let version = symbol::<unsafe extern "C" fn() -> *const c_char>(c"Py_GetVersion")?();
            let minor = CStr::from_ptr(version).to_str().ok()?.strip_prefix("3.")?.split('.').next()?.parse().ok()?;
            // Objects are laid out otherwise in builds without the lock, and in older ones that trace references.
            let has = |name| symbol::<usize>(name).is_some();
            if has(c"_Py_DecRefShared") || minor < 13 && has(c"_Py_ForgetReference") {
                return None;
            }
            let evaluate = symbol(c"_PyEval_EvalFrameDefault")?;
            keep_loaded(evaluate);
            Some(Self {
                minor,
                fields: fields(minor)?,
                code: loaded::span_of(evaluate),
                is_initialized: symbol(c"Py_IsInitialized")?,
                thread_state: symbol(c"PyGILState_GetThisThreadState")?,
                code_type: symbol(c"PyCode_Type")?,
                text_type: symbol(c"PyUnicode_Type")?,
                bytes_type: symbol(c"PyBytes_Type")?,
            })
        }
    }

    pub fn has_code_at(&self, address: usize) -> bool {
        self.code.contains(&address)
    }

    /// The interpreter's record of the calling thread.
    pub fn own_state(&self) -> Option<usize> {
        // SAFETY: neither needs the interpreter's lock. mpi4py finalizes MPI after the interpreter is gone.
        unsafe { ((self.is_initialized)() != 0).then(|| (self.thread_state)()).filter(|state| *state != 0) }
    }

    /// A hash of the calling thread's positions.
    ///
    /// # Safety
    /// Python code has called the native code that this thread is in.
    pub unsafe fn own_fingerprint(&self) -> usize {
        // SAFETY: being in a call from Python keeps the thread's frames and their code alive and unchanged.
        let mut memory = unsafe { Direct::new(0..usize::MAX) };
        let positions = self.positions(self.own_state(), &mut memory);
        // Each has a hash of its own, so that the processor can work on several at once.
        positions.fold(0, |hash, position| FxBuildHasher.hash_one((hash, FxBuildHasher.hash_one(position))) as usize)
    }

    /// # Safety
    /// As for [`Self::own_fingerprint`].
    pub unsafe fn own_frames(&self, lines: &mut Lines) -> Vec<Frame> {
        // SAFETY: as there, and each object's type is checked before its fields are read.
        self.frames(self.own_state(), &mut unsafe { Direct::new(0..usize::MAX) }, lines)
    }

    /// The frames of any thread. If it runs meanwhile, some may be missing.
    pub fn frames(&self, state: Option<usize>, memory: &mut impl Memory, lines: &mut Lines) -> Vec<Frame> {
        /// A program that compiles code without end must not make the table grow with it.
        const MOST_LINES: usize = 3500;
        if lines.0.len() > MOST_LINES {
            lines.0.clear();
        }
        let positions: Vec<_> = self.positions(state, memory).collect();
        let found = positions.into_iter().filter_map(|position| {
            if let Some(known) = lines.0.get(&position) {
                return Some(known.clone());
            }
            let line = Arc::new(self.line(position, memory)?);
            lines.0.insert(position, line.clone());
            Some(line)
        });
        // From 3.12 on, Python makes frames of its own to enter the interpreter and to leave a constructor.
        found.filter(|line| !["<shim>", "__init__"].contains(&&*line.file)).map(Frame::Source).collect()
    }

    #[inline(always)]
    fn positions(&self, state: Option<usize>, memory: &mut impl Memory) -> impl Iterator<Item = Position> {
        let mut next = self.fields.newest_frame.iter().fold(state, |object, offset| follow(memory, object?, *offset));
        let frames = (0..MOST_FRAMES).map_while(
            #[inline(always)]
            move |_| {
                let frame = next?;
                next = follow(memory, frame, self.fields.previous_frame);
                Some(self.position(frame, memory))
            },
        );
        frames.flatten()
    }

    #[inline(always)]
    fn position(&self, frame: usize, memory: &mut impl Memory) -> Option<Position> {
        let code = follow_to(self.code_type, memory, frame, self.fields.code)?;
        Some(Position {
            code,
            instruction: memory.half_word(frame + self.fields.instruction)? as usize,
            file: follow(memory, code, self.fields.file)?,
            function: follow(memory, code, self.fields.file + 8)?,
            first_line: memory.half_word(code + self.fields.first_line)? as usize,
        })
    }

    fn line(&self, position: Position, memory: &mut impl Memory) -> Option<Line> {
        const TYPE_BASIC_SIZE: usize = 32;
        const BYTES_CONTENTS: usize = 32;
        let instruction = position.instruction as i32;
        let offset = match self.minor {
            ..10 => instruction,
            10 => instruction.wrapping_mul(2),
            _ => instruction.wrapping_sub((position.code + memory.word(self.code_type + TYPE_BASIC_SIZE)?) as i32),
        };
        let table = follow_to(self.bytes_type, memory, position.code, self.fields.line_table)?;
        let length = memory.word(table + LENGTH)?.min(1 << 20);
        let table = (0..length).map_while(|index| memory.bytes(table + BYTES_CONTENTS + index).map(|[byte]| byte));
        let line =
            (position.first_line as i64 + line_table::lines_after_first(self.minor, table, offset.into())).max(0);
        let (file, function) = (self.text(position.file, memory)?, self.text(position.function, memory)?);
        Some(Line { file, line: line as u32, function })
    }

    /// Of a string in the compact form, which is the one that the compiler makes.
    fn text(&self, text: usize, memory: &mut impl Memory) -> Option<String> {
        const STATE: usize = 32;
        const LONGEST: usize = 4096;
        follow(memory, text, TYPE).filter(|kind| *kind == self.text_type)?;
        let state = memory.half_word(text + STATE)?;
        let (width, is_compact, is_ascii) = (state as usize >> 2 & 7, state >> 5 & 1 == 1, state >> 6 & 1 == 1);
        let header = match (is_compact, is_ascii, self.minor) {
            (false, ..) => return None,
            (_, true, ..12) => 48,
            (_, true, _) => 40,
            (_, false, ..12) => 72,
            (_, false, _) => 56,
        };
        let length = memory.word(text + LENGTH)?.min(LONGEST);
        let character = |index| {
            let address = text + header + index * width;
            let number = match width {
                1 => u8::from_ne_bytes(memory.bytes(address)?).into(),
                2 => u16::from_ne_bytes(memory.bytes(address)?).into(),
                _ => memory.half_word(address)?,
            };
            Some(char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER))
        };
        (0..length).map(character).collect()
    }
}

/// A program that embeds Python may unload it, while we hold addresses of its functions.
fn keep_loaded(address: usize) {
    // SAFETY: the structure is plain data, and the name is the loader's own. Nothing new is loaded.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(address as _, &raw mut info) != 0 {
            libc::dlopen(info.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            libc::dlerror();
        }
    }
}
