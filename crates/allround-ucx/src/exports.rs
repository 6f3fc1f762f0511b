//! The machine code behind each exported name.
//!
//! Stable Rust cannot ask for its return address. No UCP function takes a floating-point argument, so a stub hands it
//! to the hook as one.

use std::sync::atomic::AtomicPtr;

/// Where a stub jumps.
pub type Door = AtomicPtr<()>;

/// Exports each function under its name, with a module of that name for its `hook` and its `DOOR`. The first parameter
/// is the [`Call`](crate::hooks::Call), and the others are those of the C declaration.
macro_rules! exports {
    ($(
        $(#[$note:meta])*
        fn $name:ident($call:ident $(, $argument:ident: $type:ty)* $(,)?) $(-> $result:ty)? $body:block
    )*) => {$(
        $(#[$note])*
        pub mod $name {
            use super::*;

            pub static DOOR: $crate::exports::Door = $crate::exports::Door::new(hook as *mut ());

            pub unsafe extern "C-unwind" fn hook($($argument: $type,)* caller: f64) $(-> $result)? {
                let $call = $crate::hooks::Call::from(caller.to_bits() as usize);
                // SAFETY: the arguments are the program's own, and so are valid for UCX.
                unsafe { $body }
            }

            #[unsafe(naked)]
            #[unsafe(export_name = stringify!($name))]
            unsafe extern "C" fn stub() {
                #[cfg(target_arch = "x86_64")]
                std::arch::naked_asm!("movq xmm0, qword ptr [rsp]", "jmp qword ptr [rip + {door}]", door = sym DOOR);
                #[cfg(target_arch = "aarch64")]
                std::arch::naked_asm!(
                    "fmov d0, x30",
                    "adrp x16, {door}",
                    "ldr x17, [x16, :lo12:{door}]",
                    "br x17",
                    door = sym DOOR,
                );
            }
        }
    )*};
}
