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
//! A row exports `MPI_X` and `PMPI_X`, and [`dispatch`] says where each leads. `#[always]` before a row hooks the host's
//! own calls too. An exception from one of the program's handlers may unwind through any hook.

mod dispatch;
mod stubs;

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use allround_stack::Origin;

use crate::host::abi::abi;
use crate::host::{Pass, Words};
pub use dispatch::{Entry, JumpSlot, tool_takes_collectives};
pub(crate) use stubs::stub;

/// Declares the parameters of MPI functions, in order, as structs. Each field is an [`Argument`].
macro_rules! arguments {
    ($($(#[$doc:meta])* $visibility:vis struct $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        $visibility struct $name { $(pub $field: $type,)* }

        impl $name {
            /// Where a stub jumps to. The stub has put the return address and its stack pointer in floating-point registers.
            pub unsafe extern "C-unwind" fn thunk<H: $crate::export::Hook<Self>>(
                $($field: usize,)* caller: f64, stack: f64
            ) -> std::ffi::c_int {
                let args = Self { $($field: $crate::host::Argument::from_word($field, H::LARGE),)* };
                let [return_address, stack_pointer] = [caller, stack].map(|word| word.to_bits() as usize);
                let origin = allround_stack::Origin { return_address, stack_pointer };
                let call = $crate::export::Invocation { entry: H::entry(), origin, is_large: H::LARGE };
                // SAFETY: the program called the function that this hook stands for.
                unsafe { H::hook(call, args) }
            }
        }

        impl $crate::host::Pass for $name {
            #[inline(always)]
            fn pass(self, _words: &mut $crate::host::Words) {
                $($crate::host::Pass::pass(self.$field, _words);)*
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

            static ENTRY: $crate::export::Entry = $crate::export::Entry::new(
                $name,
                <$arguments>::thunk::<Row> as *mut (),
                $always,
            );

            impl $crate::export::Hook<$arguments> for Row {
                const LARGE: bool = matches!($name.as_bytes(), [.., b'_', b'c']);

                #[inline(always)]
                fn entry() -> &'static $crate::export::Entry {
                    &ENTRY
                }

                #[inline(always)]
                #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe)]
                unsafe fn hook(call: $crate::export::Invocation, args: $arguments) -> std::ffi::c_int {
                    // SAFETY: a hook's contract is that of the function it stands for.
                    unsafe {
                        let hook: unsafe fn($crate::export::Invocation, $arguments) -> std::ffi::c_int = $hook;
                        hook(call, args)
                    }
                }
            }

            $crate::export::stub!($name, ENTRY, false);
            $crate::export::stub!(concat!("P", $name), ENTRY, true);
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

/// One call of an exported function.
#[derive(Clone, Copy)]
pub struct Invocation {
    pub entry: &'static Entry,
    pub origin: Origin,
    /// Whether it is of a large-count form.
    pub is_large: bool,
}

impl Invocation {
    /// Calls the host's version of this function. `args` may be a struct from `arguments!`, or a tuple.
    ///
    /// # Safety
    /// The arguments are what the function demands.
    #[inline(always)]
    pub unsafe fn forward(self, args: impl Pass) -> c_int {
        let next = self.entry.next.load(Relaxed);
        if next == 0 {
            std::hint::cold_path();
            return abi().err_unsupported_operation;
        }
        let mut words = Words::new(self.narrows());
        args.pass(&mut words);
        // SAFETY: these are the arguments that the next definition of the function demands.
        unsafe { words.call(next) }
    }

    /// Whether the host has nothing to forward to.
    #[inline]
    pub fn is_missing(self) -> bool {
        self.entry.next.load(Relaxed) == 0
    }

    /// Whether it is forwarded to this function of the host, with no other tool between.
    #[inline]
    pub fn leads_to(self, function: &crate::host::Function) -> bool {
        function.address() == Some(self.entry.next.load(Relaxed))
    }

    /// Whether this is a large-count form that is forwarded to the plain one.
    #[inline]
    pub fn narrows(self) -> bool {
        self.is_large && self.entry.narrows.load(Relaxed)
    }
}
