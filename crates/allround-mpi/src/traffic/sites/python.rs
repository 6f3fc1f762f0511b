//! The line of Python that called mpi4py.
//!
//! mpi4py gives up the interpreter's lock around MPI calls. Taking it back could stall or deadlock the program, so this
//! only reads, and only this thread's own frames, which cannot change while it is inside the call. No public function
//! does that without the lock, so the few fields needed are listed for each version. Other versions and builds get the
//! address in mpi4py.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::{LazyLock, Mutex};

use allround_record::Site;

use crate::lock;
use crate::process::recorder;
use crate::traffic::{WordMap, word_map};

/// Offsets in CPython's structures.
#[derive(Clone, Copy)]
struct Fields {
    /// The pointers that lead from the thread's state to its newest frame.
    newest_frame: &'static [usize],
    previous_frame: usize,
    code: usize,
    /// Of a field whose low 32 bits tell a frame's instructions apart.
    instruction: usize,
    /// In a code object. The function's name follows it.
    file: usize,
}

const fn fields(minor: u32) -> Option<Fields> {
    let (newest_frame, previous_frame, code, instruction, file): (&[usize], _, _, _, _) = match minor {
        9 => (&[24], 24, 32, 104, 104),
        10 => (&[24], 24, 32, 96, 104),
        11 => (&[56, 8], 48, 32, 56, 112),
        12 => (&[56, 0], 8, 0, 56, 112),
        13 | 14 => (&[72], 8, 0, 56, 112),
        _ => return None,
    };
    Some(Fields { newest_frame, previous_frame, code, instruction, file })
}

/// How to turn a frame into a line. None of these counts references or allocates.
#[derive(Clone, Copy)]
enum Lines {
    OfFrame(unsafe extern "C" fn(usize) -> c_int),
    /// Python 3.11 has only this, of a code object and an offset into its instructions.
    OfOffset(unsafe extern "C" fn(usize, c_int) -> c_int),
}

struct Interpreter {
    fields: Fields,
    lines: Lines,
    is_initialized: unsafe extern "C" fn() -> c_int,
    thread_state: unsafe extern "C" fn() -> usize,
    text_length: unsafe extern "C" fn(usize) -> isize,
    character: unsafe extern "C" fn(usize, isize) -> u32,
    code_type: usize,
    text_type: usize,
}

/// A frame's code, instruction, file and function. The last two tell apart code objects that reuse an address.
type Position = [usize; 4];

/// `None` for a line within mpi4py's own Python modules.
static SITES: Mutex<WordMap<Position, Option<Site>>> = Mutex::new(word_map());

pub fn current_line() -> Option<Site> {
    static INTERPRETER: LazyLock<Option<Interpreter>> = LazyLock::new(Interpreter::find);
    // SAFETY: this thread is inside a call that mpi4py made.
    unsafe { INTERPRETER.as_ref()?.current_line() }
}

/// # Safety
/// `T` is the type of the function, or an address.
unsafe fn symbol<T>(name: &CStr) -> Option<T> {
    let address = crate::host::data(name)?;
    // SAFETY: the caller's promise.
    Some(unsafe { std::mem::transmute_copy::<*mut c_void, T>(&address) })
}

/// The pointer at an offset, if it is not null. Python 3.14 keeps flags in the lowest bits of some.
///
/// # Safety
/// `object` is alive and has a pointer there.
unsafe fn follow(object: usize, offset: usize) -> Option<usize> {
    // SAFETY: the caller's promise.
    Some(unsafe { ((object + offset) as *const usize).read() } & !3).filter(|pointer| *pointer != 0)
}

impl Interpreter {
    fn find() -> Option<Self> {
        // SAFETY: each name has the type that Python's headers give it, and the version is a static C string.
        unsafe {
            let version =
                CStr::from_ptr(symbol::<unsafe extern "C" fn() -> *const c_char>(c"Py_GetVersion")?()).to_str().ok()?;
            let minor = version.strip_prefix("3.")?.split('.').next()?.parse().ok()?;
            // Only builds without the lock, and those that trace references, have these. Their objects are laid out otherwise.
            if [c"_Py_DecRefShared", c"_Py_ForgetReference"].into_iter().any(|name| symbol::<usize>(name).is_some()) {
                return None;
            }
            Some(Self {
                fields: fields(minor)?,
                lines: match minor {
                    ..11 => Lines::OfFrame(symbol(c"PyFrame_GetLineNumber")?),
                    11 => Lines::OfOffset(symbol(c"PyCode_Addr2Line")?),
                    _ => Lines::OfFrame(symbol(c"PyUnstable_InterpreterFrame_GetLine")?),
                },
                is_initialized: symbol(c"Py_IsInitialized")?,
                thread_state: symbol(c"PyGILState_GetThisThreadState")?,
                text_length: symbol(c"PyUnicode_GetLength")?,
                character: symbol(c"PyUnicode_ReadChar")?,
                code_type: symbol(c"PyCode_Type")?,
                text_type: symbol(c"PyUnicode_Type")?,
            })
        }
    }

    /// # Safety
    /// This thread is not running Python code.
    unsafe fn current_line(&self) -> Option<Site> {
        // SAFETY: the caller's promise keeps the thread's frames, their code and its names alive and unchanged.
        unsafe {
            // mpi4py finalizes MPI after the interpreter is gone.
            let state = ((self.is_initialized)() != 0).then(|| (self.thread_state)()).filter(|state| *state != 0)?;
            let newest = self.fields.newest_frame.iter().try_fold(state, |object, offset| follow(object, *offset));
            let frames = std::iter::successors(newest, |frame| follow(*frame, self.fields.previous_frame));
            frames.take(16).find_map(|frame| self.site_of(frame)).filter(|site| *site != Site::UNKNOWN)
        }
    }

    /// # Safety
    /// `frame` is one of this thread's.
    unsafe fn site_of(&self, frame: usize) -> Option<Site> {
        const TYPE: usize = 8;
        /// A program that compiles code without end must not make the table grow with it.
        const MOST_SITES: usize = 1 << 14;
        // SAFETY: the caller's promise, and each object's type is checked before its fields are read.
        unsafe {
            let typed =
                |object, offset, kind| follow(object, offset).filter(|found| follow(*found, TYPE) == Some(kind));
            let code = typed(frame, self.fields.code, self.code_type)?;
            let file = typed(code, self.fields.file, self.text_type)?;
            let function = typed(code, self.fields.file + 8, self.text_type)?;
            let instruction = ((frame + self.fields.instruction) as *const u32).read();
            let position = [code, instruction as usize, file, function];
            if let Some(known) = lock(&SITES).get(&position) {
                return *known;
            }
            let line = match self.lines {
                Lines::OfFrame(line) => line(frame),
                Lines::OfOffset(line) => {
                    const INSTRUCTIONS: usize = 184;
                    line(code, instruction.wrapping_sub((code + INSTRUCTIONS) as u32) as c_int)
                }
            };
            let (file, recorder) = (self.text(file), recorder()?);
            let site = (!file.contains("/mpi4py/util/") && file != "<shim>")
                .then(|| recorder.source_site(&file, line.max(0) as u32, &self.text(function)));
            let mut sites = lock(&SITES);
            if sites.len() == MOST_SITES {
                sites.clear();
            }
            sites.insert(position, site);
            site
        }
    }

    /// Asking for UTF-8 could allocate, which needs the lock.
    ///
    /// # Safety
    /// `text` is a live string.
    unsafe fn text(&self, text: usize) -> String {
        // SAFETY: the caller's promise, and each index is below the length.
        unsafe {
            let character =
                |index| char::from_u32((self.character)(text, index)).unwrap_or(char::REPLACEMENT_CHARACTER);
            (0..(self.text_length)(text)).map(character).collect()
        }
    }
}
