//! Memory that no GPU's runtime can have made, so that none need be asked. Most small buffers lie there.

use std::ops::Range;
use std::sync::LazyLock;

struct Areas {
    executable: Range<usize>,
    /// As far as it had grown. A stack never shrinks.
    main_stack: Range<usize>,
    heap_start: usize,
}

static AREAS: LazyLock<Areas> = LazyLock::new(|| {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let first = |name: &str| {
        let fields = maps.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let (start, end) =
            fields.filter(|fields| fields.get(5..) == Some(&[name])).find_map(|it| it[0].split_once('-'))?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    Areas {
        executable: allround_guest::loaded::find(|executable| Some(executable.span())).unwrap_or_default(),
        main_stack: first("[stack]").unwrap_or_default(),
        heap_start: first("[heap]").map_or(usize::MAX, |heap| heap.start),
    }
});

/// False also where it is not known.
#[inline]
pub fn is_ordinary(address: usize) -> bool {
    let Areas { executable, main_stack, heap_start } = &*AREAS;
    // SAFETY: this moves nothing, and only says where the heap ends.
    let heap = || *heap_start..unsafe { libc::sbrk(0) }.addr();
    main_stack.contains(&address) || executable.contains(&address) || heap().contains(&address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn static_data_is_ordinary_and_a_mapping_is_not_known_to_be() {
        static NUMBER: u64 = 1;
        assert!(is_ordinary((&raw const NUMBER).addr()));
        assert!(is_ordinary(AREAS.main_stack.end - 1));
        assert!(!is_ordinary(vec![0_u8; 64 << 20].as_ptr().addr()) && !is_ordinary(0));
    }
}
