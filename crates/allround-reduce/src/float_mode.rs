//! The part of a thread's floating-point environment that changes results: rounding, and flushing subnormals.

use std::arch::asm;

/// One thread's mode, to be carried to another thread or a later time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FloatMode(u64);

/// Puts the thread's own mode back when it is dropped.
pub struct Adopted(Option<FloatMode>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rounding {
    Nearest,
    Down,
    Up,
    TowardZero,
}

impl FloatMode {
    /// That of this thread.
    #[inline]
    pub fn current() -> Self {
        Self(controls::read() & controls::MODE)
    }

    /// Makes this the thread's mode for a while. Its traps and sticky flags stay its own.
    #[inline]
    pub fn adopt(self) -> Adopted {
        let own = Some(Self::current()).filter(|own| *own != self);
        if own.is_some() {
            self.set();
        }
        Adopted(own)
    }

    #[cold]
    fn set(self) {
        controls::write(controls::read() & !controls::MODE | self.0);
    }

    /// Turns this thread's floating-point traps off, as a thread must that cannot take the program's signals.
    pub fn disable_traps() {
        controls::write(controls::without_traps(controls::read()));
    }
}

impl Drop for Adopted {
    #[inline]
    fn drop(&mut self) {
        if let Some(own) = self.0 {
            own.set();
        }
    }
}

impl Rounding {
    /// What `long double` obeys on this thread.
    #[inline]
    pub fn current() -> Self {
        controls::rounding(controls::read())
    }
}

/// `MXCSR`, with the x87's control word above it.
#[cfg(target_arch = "x86_64")]
mod controls {
    use super::{Rounding, asm};

    /// Flush to zero, rounding and denormals are zero; the x87's rounding and precision.
    pub const MODE: u64 = 0xe040 | 0x0f00 << 32;

    #[inline]
    pub fn read() -> u64 {
        let (mut sse, mut x87) = (0u32, 0u16);
        // SAFETY: each stores its register in a local of that size.
        unsafe {
            asm!("stmxcsr [{}]", "fnstcw [{}]", in(reg) &mut sse, in(reg) &mut x87, options(nostack, preserves_flags))
        };
        u64::from(sse) | u64::from(x87) << 32
    }

    pub fn write(controls: u64) {
        let (sse, x87) = (controls as u32, (controls >> 32) as u16);
        // SAFETY: the values were read from these registers, and differ only in bits that have a meaning.
        unsafe { asm!("ldmxcsr [{}]", "fldcw [{}]", in(reg) &sse, in(reg) &x87, options(nostack)) };
    }

    pub fn without_traps(controls: u64) -> u64 {
        controls | 0x1f80 | 0x3f << 32
    }

    #[inline]
    pub fn rounding(controls: u64) -> Rounding {
        [Rounding::Nearest, Rounding::Down, Rounding::Up, Rounding::TowardZero][(controls >> 42 & 3) as usize]
    }
}

/// `FPCR`.
#[cfg(target_arch = "aarch64")]
mod controls {
    use super::{Rounding, asm};

    /// Flush to zero, rounding, and flush to zero for half precision.
    pub const MODE: u64 = 1 << 24 | 3 << 22 | 1 << 19;

    #[inline]
    pub fn read() -> u64 {
        let controls;
        // SAFETY: it only reads the register.
        unsafe { asm!("mrs {}, fpcr", out(reg) controls, options(nostack, preserves_flags)) };
        controls
    }

    pub fn write(controls: u64) {
        // SAFETY: the value was read from this register, and differs only in bits that have a meaning.
        unsafe { asm!("msr fpcr, {}", in(reg) controls, options(nostack)) };
    }

    pub fn without_traps(controls: u64) -> u64 {
        controls & !0x9f00
    }

    #[inline]
    pub fn rounding(controls: u64) -> Rounding {
        [Rounding::Nearest, Rounding::Up, Rounding::Down, Rounding::TowardZero][(controls >> 22 & 3) as usize]
    }
}
