//! The MPI library that the program uses, and calls into it.

pub mod abi;
mod objects;
mod words;

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use self::abi::{Family, Interface, Mpich, OpenMpi, Standard, abi};
pub use allround_guest::objects::reopen;
use allround_guest::objects::{Object, all};
pub use objects::{is_binding, is_internal};
pub use words::{Argument, Pass, Words, has_been_in_host};

/// Calls the host's `PMPI_` function of this name, past our own hook: `host!(Comm_rank(comm, &mut rank))`.
///
/// It is `unsafe`, and gives the function's error code, or `MPI_ERR_UNSUPPORTED_OPERATION` if the host lacks it.
/// Arguments are anything that implements [`Pass`](crate::host::Pass). `host!(has Name)` says whether it exists.
macro_rules! host {
    (has $name:ident) => {
        host!(@function $name).address().is_some()
    };
    (@function $name:ident) => {{
        static FUNCTION: $crate::host::Function = $crate::host::Function::new(concat!("PMPI_", stringify!($name)));
        &FUNCTION
    }};
    ($name:ident($($argument:expr),* $(,)?)) => {{
        let mut words = $crate::host::Words::new(false);
        $($crate::host::Pass::pass($argument, &mut words);)*
        host!(@function $name).call(words)
    }};
}

pub struct Library {
    object: Object,
    /// `MPI_Get_library_version`, up to its first comma or line break.
    pub version: String,
    /// Whether [`abi()`] describes it.
    pub known: bool,
}

static LIBRARY: OnceLock<Library> = OnceLock::new();

/// The host, once the process has loaded one.
#[inline]
pub fn library() -> Option<&'static Library> {
    LIBRARY.get().or_else(discover)
}

/// Whether a call has found a host that [`abi()`] does not describe.
pub fn is_unknown() -> bool {
    LIBRARY.get().is_some_and(|library| !library.known)
}

/// Threads may race here: a lock could deadlock with the loader's, and they all find the same.
#[cold]
fn discover() -> Option<&'static Library> {
    // Python loads its extensions privately, where the default scope does not see them.
    let find = |witness| {
        symbol(libc::RTLD_DEFAULT, witness).or_else(|| all().iter().find_map(|object| Some(object.find(witness)? as _)))
    };
    // Neither is one of our own exports, and tools have little reason to define the first.
    let address = find(c"PMPI_Get_version").or_else(|| find(c"PMPI_Comm_rank"))?;
    let object = Object::containing(address as usize)?;
    let handle = reopen(&object.path)?;
    HANDLE.store(handle as usize, Relaxed);

    let version = version(handle);
    let interface = match Family::of(&objects::file_name(&object), &version, |name| function(name).is_some()) {
        Some(Family::OpenMpi) => Interface::of::<OpenMpi>(),
        Some(Family::Mpich) => Interface::of::<Mpich>(),
        Some(Family::Standard) => Interface::of::<Standard>(),
        None => None,
    };
    let known = interface.map(Interface::adopt).is_some();
    let first = LIBRARY.set(Library { object, version, known }).is_ok();
    let library = LIBRARY.get()?;
    if first && !known && allround_record::Launch::detect().rank.unwrap_or(0) == 0 {
        allround_guest::warn(format_args!(
            "{} is an MPI that allround does not know: the program runs unchanged, and nothing is recorded",
            library.object.path.to_string_lossy().escape_debug()
        ));
    }
    Some(library)
}

/// The host's `dlopen` handle, which identifying it already needs.
static HANDLE: AtomicUsize = AtomicUsize::new(0);

fn version(handle: *mut c_void) -> String {
    let Some(address) = symbol(handle, c"PMPI_Get_library_version") else { return String::new() };
    let (mut text, mut length) = (vec![0u8; 1 << 16], 0);
    // SAFETY: this signature is the same in every MPI, the call is allowed at any time, and no MPI writes more.
    unsafe {
        let get: unsafe extern "C" fn(*mut c_char, *mut c_int) -> c_int = std::mem::transmute(address);
        get(text.as_mut_ptr().cast(), &mut length);
    }
    let line = text.split(|byte| b"\0\n,".contains(byte)).next().unwrap_or_default();
    String::from_utf8_lossy(line).split_whitespace().collect::<Vec<_>>().join(" ")
}

pub fn paths() -> Vec<CString> {
    all().into_iter().map(|object| object.path).collect()
}

pub fn symbol(scope: *mut c_void, name: &CStr) -> Option<*mut c_void> {
    allround_guest::objects::symbol(scope, name).map(|address| address as _)
}

/// A function of the host or of a library that it needs.
pub fn function(name: &CStr) -> Option<*mut c_void> {
    NonNull::new(HANDLE.load(Relaxed) as *mut c_void).and_then(|handle| symbol(handle.as_ptr(), name))
}

/// A variable of the host. A C program holds its own relocated copy, which is the one in use.
pub fn data(name: &CStr) -> Option<*mut c_void> {
    symbol(libc::RTLD_DEFAULT, name).or_else(|| function(name))
}

/// What the object of this caller finds in itself and the libraries that it needs. The function stays loaded.
pub fn symbol_for(caller: usize, name: &CStr) -> Option<usize> {
    let address = Object::containing(caller)?.find(name).filter(|&address| !is_internal(address))?;
    Object::containing(address)?.open().map(|_| address)
}

/// Another library's version of an MPI function.
#[derive(Clone, Copy)]
pub struct Tool {
    pub address: usize,
    pub defines_profiling_name: bool,
    /// Whether it leaves that name to the loader, which finds ours.
    pub calls_profiling_name: bool,
}

/// The function of this name in a tool that was preloaded or linked after us.
pub fn next_tool(name: &str) -> Option<Tool> {
    let profiling_name = CString::new(format!("P{name}")).ok()?;
    let address = symbol(libc::RTLD_NEXT, &profiling_name.as_c_str()[1..])? as usize;
    // A second copy of this library is no tool: its `PMPI_` names would lead back here.
    let object =
        Object::containing(address).filter(|object| !objects::file_name(object).starts_with("liballround_mpi"))?;
    (!is_internal(address)).then_some(())?;
    let definition = symbol(libc::RTLD_NEXT, &profiling_name);
    let defines_profiling_name = definition.is_some_and(|address| object.span.contains(&(address as usize)));
    let calls_profiling_name = !defines_profiling_name && objects::mentions(address, &profiling_name);
    Some(Tool { address, defines_profiling_name, calls_profiling_name })
}

/// A host function that is looked up at its first use.
pub struct Function {
    name: &'static str,
    address: AtomicUsize,
}

impl Function {
    const UNRESOLVED: usize = 0;
    const MISSING: usize = 1;

    pub const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicUsize::new(Self::UNRESOLVED) }
    }

    #[inline]
    pub fn address(&self) -> Option<usize> {
        match self.address.load(Relaxed) {
            Self::UNRESOLVED => self.resolve(),
            Self::MISSING => None,
            address => Some(address),
        }
    }

    #[cold]
    fn resolve(&self) -> Option<usize> {
        let address = function(&CString::new(self.name).ok()?).map(|address| address as usize);
        self.address.store(address.unwrap_or(Self::MISSING), Relaxed);
        address
    }

    /// # Safety
    /// The words are valid arguments of this function.
    #[inline(always)]
    pub unsafe fn call(&self, words: Words) -> c_int {
        match self.address() {
            // SAFETY: the words are valid arguments of the function at this address.
            Some(address) => unsafe { words.call(address) },
            None => abi().err_unsupported_operation,
        }
    }
}
