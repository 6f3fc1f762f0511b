//! What a call accepts as its buffers.

use std::ops::Range;

use bytemuck::Pod;

use super::Shared;
use super::error::{Result, require};
use crate::engine::Buffer;

/// Elements that a call reads: a reference to a slice, array or `Vec`, an owned `Vec`, or [`InPlace`]. A
/// [`Shared`] buffer goes wherever a `Vec` does.
pub trait Input<T>: Elements<T> {}

/// Elements that a call writes: a mutable reference to a slice, array or `Vec`, an owned `Vec`, or [`InPlace`].
///
/// ```compile_fail,E0277
/// # let world = allround::Communicator::world().unwrap();
/// world.bcast(&[1u8], 0).run();
/// ```
#[diagnostic::on_unimplemented(message = "`{Self}` is not a writable buffer of `{T}`")]
pub trait Output<T>: Elements<T> + Writable {}

/// The input of a w collective: [`PerPeer`] or [`InPlace`].
pub trait Inputs<T>: Lists<T> {}

/// A buffer that a request can keep for as long as it is pending.
#[diagnostic::on_unimplemented(
    message = "a request must own its buffers, and `{Self}` does not own its elements",
    note = "pass a `Vec`: the request gives it back when it is complete"
)]
pub trait Owned: Storage + 'static {
    /// The elements, without a way to move or free them.
    type Slices<'a>;

    #[doc(hidden)]
    fn slices(&mut self) -> Self::Slices<'_>;
}

/// Stands for the input where this rank's contribution already lies in the output; for the output in a scatter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InPlace;

/// A separate buffer for each rank or neighbour, for the w collectives.
///
/// Where the element types differ between peers, pass each as bytes with `bytemuck::cast_slice`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PerPeer<B>(pub Vec<B>);

/// One peer's share of a buffer, for the v collectives.
///
/// A `usize` is a number of elements that follow the share before, and these must add up to the whole buffer. A
/// `Range<usize>` may lie anywhere in it, so long as no element of an output is in two.
pub trait Share: Extent {}

mod sealed {
    use super::*;

    /// Where a buffer lies. The addresses hold until it is next used, and for an `Owned` one also if it is moved.
    pub enum Memory {
        Absent,
        Run(*mut u8, usize),
        Runs(Vec<Buffer>),
    }

    pub trait Storage {
        fn memory(&mut self) -> Memory;
    }

    pub trait Elements<T>: Storage {
        /// `None` for `InPlace`.
        fn count(&self) -> Option<usize>;
    }

    /// Without this, a crate could declare a shared slice of its own type to be an `Output`.
    pub trait Writable {}

    pub trait Lists<T>: Storage {
        /// `None` for `InPlace`. An entry that is `InPlace` is `None` too.
        fn counts(&self) -> Option<Vec<Option<usize>>>;
    }

    pub trait Extent {
        const FILLS: bool;

        /// Given the end of the share before.
        fn range(&self, after: usize) -> Range<usize>;
    }
}
pub(super) use sealed::{Elements, Lists, Memory, Storage};
use sealed::{Extent, Writable};

macro_rules! slices {
    ($pointer:ident: $($type:ty $(where $length:ident)?),*) => {$(
        impl<T: Pod $(, const $length: usize)?> Storage for $type {
            #[inline]
            fn memory(&mut self) -> Memory {
                let bytes = self.len() * size_of::<T>();
                Memory::Run(self.$pointer() as *mut u8, bytes)
            }
        }

        impl<T: Pod $(, const $length: usize)?> Elements<T> for $type {
            #[inline]
            fn count(&self) -> Option<usize> {
                const { assert!(size_of::<T>() > 0, "an element needs a size") };
                Some(self.len())
            }
        }

        impl<T: Pod $(, const $length: usize)?> Input<T> for $type {}
    )*};
}

slices!(as_ptr: &[T], &[T; N] where N, &Vec<T>, &Shared<T>);
slices!(as_mut_ptr: &mut [T], &mut [T; N] where N, &mut Vec<T>, Vec<T>, &mut Shared<T>, Shared<T>);

impl<T> Writable for &mut [T] {}
impl<T, const N: usize> Writable for &mut [T; N] {}
impl<T> Writable for &mut Vec<T> {}
impl<T> Writable for Vec<T> {}
impl<T> Writable for &mut Shared<T> {}
impl<T> Writable for Shared<T> {}
impl Writable for InPlace {}

impl<T, B: Elements<T> + Writable> Output<T> for B {}

impl<T: Pod> Owned for Vec<T> {
    type Slices<'a> = &'a mut [T];

    fn slices(&mut self) -> &mut [T] {
        self
    }
}

impl<T: Pod> Owned for Shared<T> {
    type Slices<'a> = &'a mut [T];

    fn slices(&mut self) -> &mut [T] {
        self
    }
}

impl Storage for InPlace {
    #[inline]
    fn memory(&mut self) -> Memory {
        Memory::Absent
    }
}

impl<T> Elements<T> for InPlace {
    #[inline]
    fn count(&self) -> Option<usize> {
        None
    }
}

impl<T> Lists<T> for InPlace {
    fn counts(&self) -> Option<Vec<Option<usize>>> {
        None
    }
}

impl<T> Input<T> for InPlace {}
impl<T> Inputs<T> for InPlace {}

impl Owned for InPlace {
    type Slices<'a> = InPlace;

    fn slices(&mut self) -> InPlace {
        InPlace
    }
}

impl<B: Storage> Storage for PerPeer<B> {
    fn memory(&mut self) -> Memory {
        Memory::Runs(self.0.iter_mut().map(|buffer| View::Whole.of(&buffer.memory())).collect())
    }
}

impl<T, B: Elements<T>> Lists<T> for PerPeer<B> {
    fn counts(&self) -> Option<Vec<Option<usize>>> {
        Some(self.0.iter().map(B::count).collect())
    }
}

impl<T, B: Input<T>> Inputs<T> for PerPeer<B> {}

impl<B: Owned> Owned for PerPeer<B> {
    type Slices<'a> = Vec<B::Slices<'a>>;

    fn slices(&mut self) -> Self::Slices<'_> {
        self.0.iter_mut().map(B::slices).collect()
    }
}

impl Extent for usize {
    const FILLS: bool = true;

    fn range(&self, after: usize) -> Range<usize> {
        after..after.saturating_add(*self)
    }
}

impl Extent for Range<usize> {
    const FILLS: bool = false;

    fn range(&self, _: usize) -> Range<usize> {
        self.clone()
    }
}

impl Share for usize {}
impl Share for Range<usize> {}

/// The byte ranges of one share for each of `peers`, checked against a buffer of `count` elements.
pub(super) fn byte_ranges<T, S: Share>(
    name: &str,
    shares: &[S],
    peers: usize,
    count: usize,
) -> Result<Vec<Range<usize>>> {
    require!(shares.len() == peers, "the {name} needs {peers} shares, not {}", shares.len());
    let (mut ranges, mut after) = (Vec::with_capacity(peers), 0);
    for (peer, share) in shares.iter().enumerate() {
        let Range { start, end } = share.range(after);
        require!(start <= end && end <= count, "share {peer} is {start}..{end}, but the {name} has length {count}");
        ranges.push(start * size_of::<T>()..end * size_of::<T>());
        after = end;
    }
    require!(!S::FILLS || after == count, "the shares add up to {after}, but the {name} has length {count}");
    Ok(ranges)
}

/// As [`byte_ranges`], for a buffer that is written.
pub(super) fn output_ranges<T, S: Share>(shares: &[S], peers: usize, count: usize) -> Result<Vec<Range<usize>>> {
    let ranges = byte_ranges::<T, S>("output", shares, peers, count)?;
    if !S::FILLS {
        let mut filled: Vec<_> = ranges.iter().enumerate().filter(|(_, range)| !range.is_empty()).collect();
        filled.sort_by_key(|(_, range)| range.start);
        for &[(first, before), (second, after)] in filled.array_windows() {
            require!(before.end <= after.start, "shares {first} and {second} of the output overlap");
        }
    }
    Ok(ranges)
}

/// The bytes of a buffer that a call uses.
pub(super) enum View {
    Unused,
    Whole,
    Part(Range<usize>),
    Blocks(Vec<Range<usize>>),
}

impl View {
    #[inline]
    pub fn of(&self, memory: &Memory) -> Buffer {
        let part = |range: &Range<usize>| match *memory {
            Memory::Run(base, bytes) if range.end <= bytes => {
                Buffer::dense(base.wrapping_add(range.start), range.len())
            }
            _ => unreachable!("the range was checked against this buffer"),
        };
        match (self, memory) {
            (View::Unused, _) | (View::Whole, Memory::Absent) => Buffer::NONE,
            (View::Whole, &Memory::Run(base, bytes)) => Buffer::dense(base, bytes),
            (View::Whole, Memory::Runs(runs)) => Buffer::blocks(runs.iter().cloned()),
            (View::Part(range), _) => part(range),
            (View::Blocks(ranges), _) => Buffer::blocks(ranges.iter().map(part)),
        }
    }
}
