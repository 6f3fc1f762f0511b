//! The table of exported functions. Each module adds its own rows:
//!
//! ```ignore
//! arguments! {
//!     struct Send { buffer: Address, count: Count, datatype: Handle, to: c_int, tag: c_int, comm: Handle }
//! }
//!
//! surface! {
//!     Send, Send_c: Send => |call, args| send(call, args, Function::Send);
//!     Barrier: Barrier => barrier;
//! }
//!
//! unsafe fn send(call: Invocation, args: Send, function: Function) -> c_int {
//!     unsafe { call.forward(args) }
//! }
//! ```
//!
//! A row exports `MPI_X` and `PMPI_X`. `MPI_X` leads to the next preloaded tool if one defines it, else to the hook.
//! `PMPI_X`, which tools and the Fortran bindings call, leads to the hook, unless the host itself is the caller.
//! `#[always]` before a row hooks the host's own calls too.

mod stubs;
mod words;

use std::ffi::{CString, c_int};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use crate::abi::abi;
use crate::host;
pub(crate) use stubs::stub;
pub use words::{Argument, Pass, Words};

/// Declares the parameters of MPI functions, in order, as structs. Each field is an [`Argument`].
macro_rules! arguments {
    ($($(#[$doc:meta])* $visibility:vis struct $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        $visibility struct $name { $(pub $field: $type,)* }

        impl $name {
            /// Where a stub jumps to. The stub has put the return address and its stack pointer in floating-point registers.
            pub unsafe extern "C" fn thunk<H: $crate::surface::Hook<Self>>(
                $($field: usize,)* caller: f64, stack: f64
            ) -> std::ffi::c_int {
                let args = Self { $($field: $crate::surface::Argument::from_word($field, H::LARGE),)* };
                let (caller, stack) = (caller.to_bits() as usize, stack.to_bits() as usize);
                let call = $crate::surface::Invocation { entry: H::entry(), caller, stack };
                // SAFETY: the program called the function that this hook stands for.
                unsafe { H::hook(call, args) }
            }
        }

        impl $crate::surface::Pass for $name {
            #[inline(always)]
            fn pass(self, _words: &mut $crate::surface::Words) {
                $($crate::surface::Pass::pass(self.$field, _words);)*
            }
        }
    )*};
}

/// Exports functions: see the module's documentation.
macro_rules! surface {
    ($($(#[$option:ident])? $($name:ident),+: $arguments:ty => $hook:expr;)*) => {
        $(surface!(@names [$($option)?] $($name),+: $arguments => $hook);)*
    };
    (@names $option:tt $($name:ident),+: $arguments:ty => $hook:expr) => {
        $(surface!(@option $option $name: $arguments => $hook);)+
    };
    (@option [] $name:ident: $($row:tt)*) => { surface!(@row concat!("MPI_", stringify!($name)), false, $($row)*); };
    (@option [always] $name:ident: $($row:tt)*) => { surface!(@row concat!("MPI_", stringify!($name)), true, $($row)*); };
    (@row $name:expr, $always:literal, $arguments:ty => $hook:expr) => {
        const _: () = {
            struct Row;

            static ENTRY: $crate::surface::Entry = $crate::surface::Entry::new(
                $name,
                <$arguments>::thunk::<Row> as *mut (),
                $always,
            );

            impl $crate::surface::Hook<$arguments> for Row {
                const LARGE: bool = matches!($name.as_bytes(), [.., b'_', b'c']);

                #[inline(always)]
                fn entry() -> &'static $crate::surface::Entry {
                    &ENTRY
                }

                #[inline(always)]
                #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe)]
                unsafe fn hook(call: $crate::surface::Invocation, args: $arguments) -> std::ffi::c_int {
                    // SAFETY: a hook's contract is that of the function it stands for.
                    unsafe {
                        let hook: unsafe fn($crate::surface::Invocation, $arguments) -> std::ffi::c_int = $hook;
                        hook(call, args)
                    }
                }
            }

            $crate::surface::stub!($name, ENTRY, false);
            $crate::surface::stub!(concat!("P", $name), ENTRY, true);
        };
    };
}

/// Ties a row of the table to its thunk.
pub trait Hook<Arguments> {
    /// Whether this is a large-count form.
    const LARGE: bool;

    fn entry() -> &'static Entry;

    /// # Safety
    /// The arguments are what the MPI function demands.
    unsafe fn hook(call: Invocation, args: Arguments) -> c_int;
}

/// One MPI function.
pub struct Entry {
    name: &'static str,
    thunk: AtomicPtr<()>,
    always: bool,
    /// Stored after `host` and `narrows`.
    resolved: AtomicBool,
    /// The host's nearest equivalent, or 0.
    host: AtomicUsize,
    /// Whether that takes `int` where this function takes `MPI_Count`.
    narrows: AtomicBool,
}

impl Entry {
    pub const fn new(name: &'static str, thunk: *mut (), always: bool) -> Self {
        Self {
            name,
            thunk: AtomicPtr::new(thunk),
            always,
            resolved: AtomicBool::new(false),
            host: AtomicUsize::new(0),
            narrows: AtomicBool::new(false),
        }
    }

    /// Open MPI 4 has the persistent collectives only as `MPIX_`, Open MPI 5 only as `MPI_`, and neither has `_c`.
    #[cold]
    fn resolve(&self) {
        let stem = self.name.split_once('_').map_or(self.name, |(_, stem)| stem);
        let find = |stem: &str| {
            let names = ["PMPI_", "PMPIX_", "MPI_"].map(|prefix| CString::new(format!("{prefix}{stem}")));
            names.into_iter().find_map(|name| host::function(&name.ok()?))
        };
        let exact = find(stem);
        let narrower = || find(stem.strip_suffix("_c")?);
        let found = exact.or_else(narrower);
        self.host.store(found.map_or(0, |address| address as usize), Relaxed);
        self.narrows.store(exact.is_none() && found.is_some(), Relaxed);
        // Pairs with the load in `route`.
        self.resolved.store(true, Release);
    }
}

/// One exported name. Its stub jumps through `target`, with the door's address in a scratch register.
#[repr(C)]
pub struct Door {
    target: AtomicPtr<()>,
    entry: &'static Entry,
    profiling: bool,
}

impl Door {
    pub const fn new(entry: &'static Entry, profiling: bool) -> Self {
        Self { target: AtomicPtr::new(stubs::detour as *mut ()), entry, profiling }
    }

    /// Sends this call and all later ones to `target`.
    fn aim(&self, target: *mut ()) -> *mut () {
        // Pairs with the stub's load, so that the hook sees the entry resolved.
        self.target.store(target, Release);
        target
    }
}

/// Says where a call goes. A door is aimed at its first call, unless the answer depends on the caller.
extern "C" fn route(door: &Door, caller: usize) -> *mut () {
    let entry = door.entry;
    let Some(library) = host::library() else { return unavailable as *mut () };
    if !entry.resolved.load(Acquire) {
        entry.resolve();
    }
    let exact = match entry.host.load(Relaxed) {
        host if host == 0 || entry.narrows.load(Relaxed) => None,
        host => Some(host as *mut ()),
    };
    let ours = if library.known { entry.thunk.load(Relaxed) } else { exact.unwrap_or(unavailable as *mut ()) };
    if !door.profiling {
        let tool = CString::new(entry.name).ok().and_then(|name| host::next_tool(&name));
        door.aim(tool.map_or(ours, |tool| tool.cast()))
    } else if entry.always || !library.known {
        door.aim(ours)
    } else {
        exact.filter(|_| host::is_internal(caller)).unwrap_or(ours)
    }
}

/// For a program that found one of our names by probing, where there is nothing to forward to.
extern "C" fn unavailable() -> c_int {
    const SOME_ERROR: c_int = 16;
    SOME_ERROR
}

/// One call of an exported function.
#[derive(Clone, Copy)]
pub struct Invocation {
    pub entry: &'static Entry,
    /// The return address.
    pub caller: usize,
    /// The stack pointer on arrival.
    pub stack: usize,
}

impl Invocation {
    /// Calls the host's version of this function. `args` may be a struct from `arguments!`, or a tuple.
    ///
    /// # Safety
    /// The arguments are what the function demands.
    #[inline(always)]
    pub unsafe fn forward(self, args: impl Pass) -> c_int {
        if self.is_missing() {
            return abi().err_unsupported_operation;
        }
        let mut words = Words::new(self.narrows());
        args.pass(&mut words);
        // SAFETY: the caller's promise.
        unsafe { words.call(self.entry.host.load(Relaxed)) }
    }

    /// Whether the host has nothing to forward to.
    #[inline]
    pub fn is_missing(self) -> bool {
        self.entry.host.load(Relaxed) == 0
    }

    /// Whether this is a large-count form that is forwarded to the plain one.
    #[inline]
    pub fn narrows(self) -> bool {
        self.entry.narrows.load(Relaxed)
    }
}
