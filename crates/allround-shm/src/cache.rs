//! Hints that move cache lines between cores. None changes what memory holds.

/// Those of so many bytes, which start a line.
#[inline]
pub fn lines(start: *const u8, bytes: usize) -> impl Iterator<Item = *const u8> {
    (0..bytes.div_ceil(64)).map(move |line| start.wrapping_add(64 * line))
}

/// Starts fetching a cache line, for reading.
#[inline]
pub fn fetch(line: *const u8) {
    // SAFETY: a prefetch changes nothing and never faults.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetcht0 [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
    }
}

/// Starts taking a cache line from other cores, for writing.
#[inline]
pub fn claim(line: *const u8) {
    // SAFETY: a prefetch changes nothing and never faults. Old x86-64 processors take this one as a no-op.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
    }
}

/// Pushes a line that has just been written out to the shared cache, where another core finds it sooner.
#[inline]
pub fn demote(line: *const u8) {
    // SAFETY: it changes nothing and never faults. All but Intel's recent server processors take it as a no-op.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("cldemote [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = line;
}
