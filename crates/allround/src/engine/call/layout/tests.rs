use std::ptr;

use fastrand::Rng;

use super::piece::Node;
use super::{Axis, Layout};

/// A datatype spelt out: the offset of every byte, in packed order.
#[derive(Clone)]
struct Typemap {
    offsets: Vec<isize>,
    extent: isize,
}

impl Typemap {
    fn block(&self, length: usize, at: isize) -> impl Iterator<Item = isize> {
        (0..length as isize).flat_map(move |index| self.offsets.iter().map(move |o| at + index * self.extent + o))
    }
}

fn draw(rng: &mut Rng, depth: u32) -> (Layout, Typemap) {
    if depth == 0 {
        let size = rng.choice([0, 1, 2, 3, 4, 4, 6, 8, 8, 12, 16, 20, 32, 40]).unwrap();
        let map = Typemap { offsets: (0..size).collect(), extent: size };
        return (Layout::bytes(size as usize), map);
    }
    let (inner, map) = draw(rng, depth - 1);
    let length = |rng: &mut Rng| rng.choice([0, 1, 1, 1, 2, 2, 3, 5]).unwrap();
    // Multiples of the extent make runs meet and strides line up.
    let distance = |rng: &mut Rng| match rng.bool() {
        true => rng.isize(-3..6) * map.extent,
        false => rng.isize(-100..100),
    };
    let (layout, offsets) = match rng.u8(0..4) {
        0 => {
            let count = length(rng);
            (inner.repeated(count), map.block(count, 0).collect())
        }
        1 => {
            let (count, length, stride) = (length(rng), length(rng), distance(rng));
            let blocks = (0..count as isize).flat_map(|index| map.block(length, index * stride));
            (inner.vector(count, length, stride), blocks.collect())
        }
        2 => {
            let blocks: Vec<_> = (0..rng.u8(0..5)).map(|_| (length(rng), distance(rng))).collect();
            let offsets = blocks.iter().flat_map(|&(length, at)| map.block(length, at)).collect();
            (inner.indexed(blocks), offsets)
        }
        _ => {
            let mut fields = vec![(length(rng), distance(rng), (inner, map.clone()))];
            for _ in 0..rng.u8(0..3) {
                let depth = rng.u32(0..depth);
                fields.push((length(rng), distance(rng), draw(rng, depth)));
            }
            rng.shuffle(&mut fields);
            let offsets = fields.iter().flat_map(|(n, at, (_, map))| map.block(*n, *at)).collect();
            (Layout::structure(fields.iter().map(|(n, at, (inner, _))| (*n, *at, inner))), offsets)
        }
    };
    let extent = if rng.u8(0..3) == 0 { rng.isize(-60..120) } else { layout.extent() };
    (layout.resized(rng.isize(-8..8), extent), Typemap { offsets, extent })
}

fn offsets(layout: &Layout, skip: usize, bytes: usize) -> Vec<isize> {
    let mut found = vec![None; bytes];
    layout.for_each_runs(skip, bytes, |runs| {
        for (run, byte) in (0..runs.count).flat_map(|run| (0..runs.length).map(move |b| (run, b))) {
            let offset = runs.offset + run as isize * runs.stride + byte as isize;
            let place = &mut found[runs.packed_offset + run * runs.packed_stride + byte];
            assert_eq!(place.replace(offset), None, "a byte was visited twice");
        }
    });
    found.into_iter().map(|offset| offset.expect("a byte was missed")).collect()
}

/// Runs of one length or of several, of which some meet.
fn draw_list(rng: &mut Rng) -> (Layout, Typemap) {
    let (size, most, mut end) = (rng.isize(1..=40), rng.choice([1, 2, 4, 7]).unwrap(), 0);
    let least_gap = rng.isize(0..2);
    let mut blocks = Vec::from_iter((0..rng.u8(2..60)).map(|_| {
        let (length, start) = (rng.usize(1..=most), end + rng.isize(least_gap..3));
        end = start + length as isize * size;
        (length, start)
    }));
    rng.bool().then(|| rng.shuffle(&mut blocks));
    let item = Typemap { offsets: (0..size).collect(), extent: size };
    let offsets = blocks.iter().flat_map(|&(length, at)| item.block(length, at)).collect();
    let layout = Layout::bytes(size as usize).indexed(blocks);
    let extent = layout.extent();
    (layout, Typemap { offsets, extent })
}

#[test]
fn any_packed_range_matches_the_typemap() {
    for seed in 0..4000 {
        let rng = &mut Rng::with_seed(seed);
        let (layout, map) = if seed < 3000 { draw(rng, seed as u32 % 5) } else { draw_list(rng) };
        assert_eq!(layout.size(), map.offsets.len(), "seed {seed}");
        let count = rng.usize(1..=(6000 / layout.size().max(20)).max(2));
        let all: Vec<isize> = map.block(count, 0).collect();
        let (Some(&low), Some(&high)) = (all.iter().min(), all.iter().max()) else { continue };
        assert_eq!(layout.span(count), low..high + 1, "seed {seed}");

        let memory: Vec<u8> = (low..=high).map(|offset| (offset % 251) as u8 | 1).collect();
        let (a, b) = (rng.usize(..=all.len()), rng.usize(..=all.len()));
        for range in [0..all.len(), a.min(b)..a.max(b), a..all.len().min(a + 5)] {
            let wanted = &all[range.clone()];
            assert_eq!(offsets(&layout, range.start, range.len()), wanted, "seed {seed}");

            let mut packed = vec![0; range.len()];
            let mut unpacked = vec![0; memory.len()];
            let from = memory.as_ptr().wrapping_offset(-low);
            let to = unpacked.as_mut_ptr().wrapping_offset(-low);
            // SAFETY: both buffers cover every offset of the typemap.
            unsafe {
                layout.pack(from, range.start, packed.as_mut_ptr(), range.len());
                layout.unpack(to, range.start, packed.as_ptr(), range.len());
            }
            let mut expected = vec![0; memory.len()];
            for (offset, byte) in wanted.iter().zip(&packed) {
                let index = (offset - low) as usize;
                assert_eq!(*byte, memory[index], "seed {seed}");
                expected[index] = *byte;
            }
            assert!(unpacked == expected, "seed {seed}");
        }

        let run = (0..all.len()).take_while(|&i| all[i] == all[0] + i as isize).count();
        for bytes in [1, a, layout.size(), all.len()] {
            match layout.contiguous(bytes) {
                Some(offset) => assert!(bytes <= run && offset == all[0], "seed {seed}"),
                None => assert!(run < all.len(), "seed {seed}: a dense buffer went unnoticed"),
            }
        }
    }
}

#[test]
fn bounds_follow_the_standard() {
    let bounds = |layout: Layout| (layout.lower_bound(), layout.extent());
    let padded = Layout::bytes(9).resized(0, 16);
    assert_eq!(bounds(padded.repeated(3)), (0, 48));
    assert_eq!(bounds(padded.vector(2, 3, 64)), (0, 112));
    assert_eq!(bounds(padded.vector(3, 1, -32)), (-64, 80));
    assert_eq!(bounds(padded.indexed([(3, 64), (0, 900), (1, 0)])), (0, 112));
    assert_eq!(bounds(Layout::bytes(4).resized(-3, 9).repeated(2)), (-3, 18));
}

#[test]
fn regular_types_stay_small() {
    let double = Layout::bytes(8);
    let listed = double.indexed((0..10_000).map(|index| (1, index * 24)));
    let nested = double.vector(1000, 1, 24).vector(1000, 1, 24_000);
    for (layout, blocks) in [(listed, 10_000), (nested, 1_000_000)] {
        let Some(Node::Repeat { count, stride: 24, inner }) = layout.piece.node.as_deref() else {
            panic!("not one repeat");
        };
        assert!(*count == blocks && inner.node.is_none());
    }
    let pair = Layout::structure([(1, 0, &double), (1, 12, &Layout::bytes(4))]);
    assert_eq!(pair.indexed((0..10_000).map(|index| (2, 8 + index * 48))).entries(), 2);
    assert_eq!(double.indexed([(2, 8), (1, 24), (4, 32)]).contiguous(560), Some(8));
}

#[test]
fn only_a_list_of_small_pieces_is_spelt_out() {
    let entries = |item: &Layout, items: isize| {
        let layout = item.indexed((0..items).map(|index| (1, (2 * index + index % 3 / 2) * 2 * item.extent())));
        let Some(Node::List(list)) = layout.piece.node.as_deref() else { panic!("no list") };
        (list.entries.len(), list.run_lengths.clone())
    };
    let (byte, double) = (Layout::bytes(1), Layout::bytes(8));
    let particle = Layout::structure([(3, 0, &double), (1, 28, &byte), (1, 56, &double)]);
    // A particle's last run meets the next one's first, so five have eleven.
    let list = particle.indexed([(5, 0), (5, 1000), (5, 3000)]);
    assert_eq!(
        [&list, &list.vector(9, 1, 5000), &list.indexed([(1, 0), (1, 5000), (1, 20_000)])].map(Layout::entries),
        [33, 33, 36]
    );
    assert_eq!(entries(&particle, 100), (300, Some(1..=24)));
    assert_eq!(entries(&double.vector(16, 1, 16), 100), (1600, Some(8..=8)));
    assert_eq!(entries(&double.vector(17, 1, 16), 100), (100, None));
    assert_eq!(entries(&double.vector(16, 1, 16), (1 << 16) + 9), ((1 << 20) + 9, None));
}

#[test]
fn shared_subtypes_reach_far_beyond_four_gibibytes() {
    // Level n holds two copies of level n - 1 and a byte, with a hole after each copy.
    let mut layout = Layout::bytes(1);
    for _ in 0..45 {
        let step = layout.extent() + 1;
        let fields = [(1, 0, &layout), (1, step, &layout), (1, 2 * step, &Layout::bytes(1))];
        layout = Layout::structure(fields);
    }
    assert_eq!(layout.size(), (1 << 46) - 1);
    let end = layout.extent();
    assert_eq!(offsets(&layout, layout.size() - 2, 4), [end - 3, end - 1, end, end + 2]);
}

#[test]
fn deep_nesting_needs_no_deep_stack() {
    let work = || {
        let byte = Layout::bytes(1);
        let mut layout = byte.clone();
        for level in 1..100_000 {
            layout = Layout::structure([(1, 0, &layout), (1, 2 * level, &byte)]);
        }
        let expected: Vec<isize> = (0..100_000).map(|index| 2 * index).collect();
        assert!(offsets(&layout, 0, 100_000) == expected);
        assert!(offsets(&layout, 3, 99_990) == expected[3..99_993]);
    };
    std::thread::Builder::new().stack_size(64 << 10).spawn(work).unwrap().join().unwrap();
}

#[test]
fn absolute_addresses_work_from_a_null_base() {
    let (mut first, mut second) = (Box::new([0_u8; 3]), [0_u8; 2]);
    let address = |bytes: &mut [u8]| bytes.as_mut_ptr().expose_provenance() as isize;
    let layout = Layout::bytes(1).indexed([(3, address(&mut *first)), (2, address(&mut second))]);
    // SAFETY: the layout names the two arrays, which are alive.
    unsafe { layout.unpack(ptr::null_mut(), 0, [1, 2, 3, 4, 5].as_ptr(), 5) };
    assert_eq!((*first, second), ([1, 2, 3], [4, 5]));
}

#[test]
fn arrays_take_the_indices_of_their_axes() {
    for seed in 0..500 {
        let rng = &mut Rng::with_seed(seed);
        let (mut axes, mut expected, mut step) = (Vec::new(), vec![0], 3);
        for _ in 0..rng.u8(1..4) {
            let size = rng.usize(1..12);
            let taken: Vec<usize> = if rng.bool() {
                let start = rng.usize(..size);
                let length = rng.usize(..=size - start);
                axes.push(Axis::slice(size, start, length));
                (start..start + length).collect()
            } else {
                let (block, processes) = (rng.usize(1..6), rng.usize(1..4));
                let process = rng.usize(..processes);
                axes.push(Axis::dealt(size, block, processes, process));
                (0..size).filter(|index| index / block % processes == process).collect()
            };
            let rows = taken.iter().map(|&index| index as isize * step);
            expected = rows.flat_map(|row| expected.iter().map(move |at| row + at)).collect();
            step *= size as isize;
        }
        let layout = Layout::bytes(1).resized(0, 3).array(axes);
        assert_eq!((layout.size(), layout.extent()), (expected.len(), step), "seed {seed}");
        assert_eq!(offsets(&layout, 0, layout.size()), expected, "seed {seed}");
    }
}
