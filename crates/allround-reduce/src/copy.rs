//! Copies that the system's own does badly: of a word or two, and past the caches.

const LINE: usize = 64;

/// `ptr::copy`, without a call for the sizes of one or two numbers.
///
/// # Safety
///
/// As for `ptr::copy`, unless `bytes` is 0.
#[inline(always)]
pub unsafe fn copy(to: *mut u8, from: *const u8, bytes: usize) {
    // SAFETY: both ranges are valid for `bytes`.
    unsafe {
        match bytes {
            8 => to.copy_from(from, 8),
            4 => to.copy_from(from, 4),
            16 => to.copy_from(from, 16),
            0 => {}
            _ => to.copy_from(from, bytes),
        }
    }
}

/// Copies with non-temporal stores, for data too large to be read again from cache.
///
/// The stores are fenced, so a later release store publishes them as it would ordinary ones.
///
/// # Safety
///
/// `from` must be readable and `to` writable for `bytes`, at any alignment, and the two must not overlap.
pub unsafe fn copy_streaming(to: *mut u8, from: *const u8, bytes: usize) {
    let head = (to.addr().wrapping_neg() % LINE).min(bytes);
    let lines = (bytes - head) / LINE;
    let tail = head + lines * LINE;
    // SAFETY: the three parts make up `bytes`, and the middle one starts on a line of `to`.
    unsafe {
        to.copy_from_nonoverlapping(from, head);
        stream_lines(to.add(head), from.add(head), lines);
        to.add(tail).copy_from_nonoverlapping(from.add(tail), bytes - tail);
    }
}

#[cfg(target_arch = "x86_64")]
unsafe fn stream_lines(to: *mut u8, from: *const u8, lines: usize) {
    use crate::Level;
    use std::arch::x86_64::*;

    macro_rules! stream {
        ($feature:literal, $vector:ty, $store:ident) => {{
            #[target_feature(enable = $feature)]
            unsafe fn stream(to: *mut $vector, from: *const $vector, lines: usize) {
                for index in 0..lines * (LINE / size_of::<$vector>()) {
                    // SAFETY: within the lines, and `to` is aligned to one.
                    unsafe { $store(to.add(index), from.add(index).read_unaligned()) };
                }
            }
            stream(to.cast(), from.cast(), lines)
        }};
    }

    // SAFETY: the CPU has the level, and the fence follows the stores at once.
    unsafe {
        match Level::best() {
            Level::Baseline => stream!("sse2", __m128i, _mm_stream_si128),
            Level::Avx2 => stream!("avx2", __m256i, _mm256_stream_si256),
            Level::Avx512 => stream!("avx512f", __m512i, _mm512_stream_si512),
        }
        _mm_sfence();
    }
}

#[cfg(target_arch = "aarch64")]
unsafe fn stream_lines(to: *mut u8, from: *const u8, lines: usize) {
    for line in 0..lines {
        // SAFETY: reads and writes one of the lines.
        unsafe {
            std::arch::asm!(
                "ldp {a:q}, {b:q}, [{from}]",
                "ldp {c:q}, {d:q}, [{from}, #32]",
                "stnp {a:q}, {b:q}, [{to}]",
                "stnp {c:q}, {d:q}, [{to}, #32]",
                from = in(reg) from.add(line * LINE),
                to = in(reg) to.add(line * LINE),
                a = out(vreg) _, b = out(vreg) _, c = out(vreg) _, d = out(vreg) _,
                options(nostack, preserves_flags),
            );
        }
    }
    std::sync::atomic::fence(std::sync::atomic::Ordering::Release);
}
