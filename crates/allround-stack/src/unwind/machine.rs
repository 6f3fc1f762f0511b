//! What differs between processors.

pub use this::*;

#[cfg(target_arch = "x86_64")]
mod this {
    use crate::memory::{Copied, Memory};
    use crate::unwind::Registers;

    pub const STACK_POINTER: gimli::Register = gimli::X86_64::RSP;
    pub const FRAME_POINTER: gimli::Register = gimli::X86_64::RBP;
    /// What a call instruction adds to the stack.
    pub const PUSHED_BY_CALL: usize = 8;
    /// The kernel's numbers for the frame pointer, the stack pointer and the instruction.
    pub const SAMPLED: [u32; 3] = [6, 7, 8];

    pub fn from_sample([frame, stack, instruction]: [usize; 3]) -> Registers {
        Registers { frame: Some(frame), ..Registers::interrupted(instruction, stack) }
    }

    #[inline(always)]
    pub fn here() -> Registers {
        let (instruction, stack, frame);
        // SAFETY: it only copies registers.
        unsafe {
            std::arch::asm!(
                "lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp",
                out("rax") instruction, out("rcx") stack, out("rdx") frame,
                options(nomem, nostack, preserves_flags),
            );
        }
        Registers { address: instruction, stack, frame: Some(frame), link: None }
    }

    pub fn plain_address(address: usize) -> usize {
        address
    }

    /// The kernel does not give a blocked thread's frame pointer. This finds it beneath the nearest return address
    /// that provably follows a call of `function`.
    pub fn find_frame_pointer(function: usize, stack: usize, memory: &mut impl Memory) -> Option<usize> {
        const LARGEST_FRAME: usize = 4096;
        let mut code = Copied::default();
        let mut candidates = (0..LARGEST_FRAME).step_by(16).map(|offset| (stack & !15).wrapping_add(offset));
        candidates.find(|frame| {
            memory.word(frame.wrapping_add(8)).and_then(|address| callee(address, &mut code)) == Some(function)
        })
    }

    /// Where the call before `return_address` leads, if its instruction says so.
    fn callee(return_address: usize, code: &mut Copied) -> Option<usize> {
        let relative = |end: usize, distance| end.wrapping_add_signed(i32::from_le_bytes(distance) as isize);
        if !(1 << 16..1 << 47).contains(&return_address) {
            return None;
        }
        let target = match code.bytes::<6>(return_address - 6)? {
            [0xff, 0x15, distance @ ..] => return code.word(relative(return_address, distance)),
            [_, 0xe8, distance @ ..] => relative(return_address, distance),
            _ => return None,
        };
        // A call into another library goes through a jump, which may have a landing mark and a prefix.
        match code.bytes::<11>(target)? {
            [0xff, 0x25, a, b, c, d, ..] => code.word(relative(target + 6, [a, b, c, d])),
            [0xf3, 0x0f, 0x1e, 0xfa, 0xff, 0x25, a, b, c, d, _] => code.word(relative(target + 10, [a, b, c, d])),
            [0xf3, 0x0f, 0x1e, 0xfa, 0xf2, 0xff, 0x25, a, b, c, d] => code.word(relative(target + 11, [a, b, c, d])),
            _ => Some(target),
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod this {
    use crate::memory::Memory;
    use crate::unwind::Registers;

    pub const STACK_POINTER: gimli::Register = gimli::AArch64::SP;
    pub const FRAME_POINTER: gimli::Register = gimli::AArch64::X29;
    /// What a call instruction adds to the stack.
    pub const PUSHED_BY_CALL: usize = 0;
    /// The kernel's numbers for the frame pointer, the link register, the stack pointer and the instruction.
    pub const SAMPLED: [u32; 4] = [29, 30, 31, 32];

    pub fn from_sample([frame, link, stack, instruction]: [usize; 4]) -> Registers {
        Registers { frame: Some(frame), link: Some(link), ..Registers::interrupted(instruction, stack) }
    }

    #[inline(always)]
    pub fn here() -> Registers {
        let (instruction, stack, frame);
        // SAFETY: it only copies registers.
        unsafe {
            std::arch::asm!(
                "adr x0, . + 4", "mov x1, sp", "mov x2, x29",
                out("x0") instruction, out("x1") stack, out("x2") frame,
                options(nomem, nostack, preserves_flags),
            );
        }
        Registers { address: instruction, stack, frame: Some(frame), link: None }
    }

    /// Without the signature of pointer authentication.
    pub fn plain_address(address: usize) -> usize {
        address & ((1 << 48) - 1)
    }

    /// Here every function that calls another saves the frame pointer, so there is no need to search.
    pub fn find_frame_pointer(_function: usize, _stack: usize, _memory: &mut impl Memory) -> Option<usize> {
        None
    }
}
