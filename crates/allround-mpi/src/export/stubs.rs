//! The machine code behind each exported name.
//!
//! A stub has no signature, so it can lead to a hook, to another tool or to an MPI of unknown ABI. MPI functions take
//! no floating-point arguments, which leaves two such registers free for the return address and the stack.

use std::arch::naked_asm;

macro_rules! stub {
    ($name:expr, $entry:ident, $profiling:literal) => {
        const _: () = {
            static DOOR: $crate::export::JumpSlot = $crate::export::JumpSlot::new(&$entry, $profiling);

            #[unsafe(naked)]
            #[unsafe(export_name = $name)]
            unsafe extern "C" fn stub() {
                #[cfg(target_arch = "x86_64")]
                std::arch::naked_asm!(
                    "movq xmm0, qword ptr [rsp]",
                    "movq xmm1, rsp",
                    "lea r11, [rip + {slot}]",
                    "jmp qword ptr [r11]",
                    slot = sym DOOR,
                );
                #[cfg(target_arch = "aarch64")]
                std::arch::naked_asm!(
                    "fmov d0, x30",
                    "mov x16, sp",
                    "fmov d1, x16",
                    "adrp x16, {slot}",
                    "add x16, x16, :lo12:{slot}",
                    "ldar x17, [x16]",
                    "br x17",
                    slot = sym DOOR,
                );
            }
        };
    };
}
pub(crate) use stub;

/// Asks `route` where to go, and goes there with the arguments intact. `rax` matters to the variadic `MPI_Pcontrol`.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
pub unsafe extern "C" fn detour() {
    naked_asm!(
        "push rdi", "push rsi", "push rdx", "push rcx", "push r8", "push r9", "push rax",
        "mov rdi, r11",
        "mov rsi, [rsp + 56]",
        "call {route}",
        "mov r11, rax",
        "pop rax", "pop r9", "pop r8", "pop rcx", "pop rdx", "pop rsi", "pop rdi",
        "movq xmm0, qword ptr [rsp]",
        "movq xmm1, rsp",
        "jmp r11",
        route = sym super::dispatch::route,
    )
}

/// Asks `route` where to go, and goes there with the arguments intact.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
pub unsafe extern "C" fn detour() {
    naked_asm!(
        "stp x29, x30, [sp, #-80]!",
        "mov x29, sp",
        "stp x0, x1, [sp, #16]", "stp x2, x3, [sp, #32]", "stp x4, x5, [sp, #48]", "stp x6, x7, [sp, #64]",
        "mov x0, x16",
        "mov x1, x30",
        "bl {route}",
        "mov x17, x0",
        "ldp x0, x1, [sp, #16]", "ldp x2, x3, [sp, #32]", "ldp x4, x5, [sp, #48]", "ldp x6, x7, [sp, #64]",
        "ldp x29, x30, [sp], #80",
        "fmov d0, x30",
        "mov x16, sp",
        "fmov d1, x16",
        "br x17",
        route = sym super::dispatch::route,
    )
}
