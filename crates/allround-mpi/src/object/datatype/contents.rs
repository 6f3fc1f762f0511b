//! Asks the host how a datatype was made. Every handle here has been found valid, or came from the host.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use smallvec::SmallVec;

use crate::host::abi::{Family, Handle, HandleArray, Handles, SUCCESS, abi};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combiner {
    Named,
    Dup,
    Contiguous,
    Vector,
    Hvector,
    Indexed,
    Hindexed,
    IndexedBlock,
    HindexedBlock,
    Struct,
    Subarray,
    Darray,
    F90Real,
    F90Complex,
    F90Integer,
    Resized,
    ValueIndex,
}

impl Combiner {
    fn from_number(number: c_int) -> Option<Self> {
        use Combiner::*;
        // Both tables count from `Named`. The doubled entries are Fortran's `_INTEGER` forms, with the same contents.
        #[rustfmt::skip]
        let table: &[Self] = match abi().family {
            Family::OpenMpi | Family::Mpich => &[
                Named, Dup, Contiguous, Vector, Hvector, Hvector, Indexed, Hindexed, Hindexed, IndexedBlock, Struct,
                Struct, Subarray, Darray, F90Real, F90Complex, F90Integer, Resized, HindexedBlock, ValueIndex,
            ],
            Family::Standard => &[
                Named, Dup, Contiguous, Vector, Hvector, Indexed, Hindexed, IndexedBlock, HindexedBlock, Struct,
                Subarray, Darray, F90Real, F90Complex, F90Integer, Resized, ValueIndex,
            ],
        };
        table.get(usize::try_from(number - abi().combiner_named).ok()?).copied()
    }

    /// Whether such a type lasts until the end of MPI, and may not be freed.
    pub fn is_predefined(self) -> bool {
        matches!(self, Self::Named | Self::F90Real | Self::F90Complex | Self::F90Integer | Self::ValueIndex)
    }
}

/// The numbers that an ABI gives to the options of subarray and darray.
pub struct ArrayOptions {
    pub order_c: i64,
    pub block: i64,
    pub cyclic: i64,
    pub default_argument: i64,
}

impl ArrayOptions {
    pub fn of_host() -> Self {
        match abi().family {
            Family::OpenMpi => Self { order_c: 0, block: 0, cyclic: 1, default_argument: -1 },
            Family::Mpich => Self { order_c: 56, block: 121, cyclic: 122, default_argument: -49767 },
            Family::Standard => Self { order_c: 12, block: 17, cyclic: 18, default_argument: 19 },
        }
    }
}

#[derive(Clone, Copy)]
pub struct TypeEnvelope {
    pub combiner: Combiner,
    integers: usize,
    addresses: usize,
    counts: usize,
    types: usize,
}

/// The arguments of a type's constructor.
pub struct Contents {
    /// In the constructor's order, whatever their C types.
    pub numbers: SmallVec<[i64; 12]>,
    /// Whoever asked must free those that are not predefined.
    pub types: SmallVec<[Handle; 4]>,
}

impl TypeEnvelope {
    pub fn of(handle: Handle) -> Option<Self> {
        // On these little-endian machines a zeroed `usize` takes an `int` as well as an `MPI_Count`.
        let (mut integers, mut addresses, mut counts, mut types, mut combiner) =
            (0_usize, 0_usize, 0_usize, 0_usize, 0);
        // SAFETY: a valid type, and room for each answer.
        let code = unsafe {
            if host!(has Type_get_envelope_c) {
                host!(Type_get_envelope_c(
                    handle,
                    &mut integers,
                    &mut addresses,
                    &mut counts,
                    &mut types,
                    &mut combiner
                ))
            } else {
                host!(Type_get_envelope(handle, &mut integers, &mut addresses, &mut types, &mut combiner))
            }
        };
        let combiner = Combiner::from_number(combiner).filter(|_| code == SUCCESS)?;
        Some(Self { combiner, integers, addresses, counts, types })
    }

    /// How many numbers of each C type the constructor had.
    pub fn lengths(&self) -> [usize; 3] {
        [self.integers, self.addresses, self.counts]
    }

    /// The room that [`Self::raw_contents`] needs.
    #[inline]
    pub fn raw_words(&self) -> usize {
        self.integers.div_ceil(2) + self.addresses + self.counts + self.types
    }

    /// The constructor's arguments in an order that is good only for comparing them, in `room`: the numbers, two `int`s
    /// to a word, and then the types and how many they are. `None` if they do not fit.
    #[inline]
    pub fn raw_contents<'a>(
        &self,
        handle: Handle,
        room: &'a mut [MaybeUninit<i64>],
    ) -> Option<(&'a [i64], Handles, usize)> {
        let (pairs, start) = (self.integers.div_ceil(2), room.as_mut_ptr().cast::<i64>());
        let numbers = self.raw_words() - self.types;
        (self.raw_words() <= room.len()).then_some(())?;
        // SAFETY: the arrays lie one after the other in `room`. The host fills them, but for half of an odd last pair.
        unsafe {
            pairs.checked_sub(1).inspect(|last| start.add(*last).write(0));
            let types = Handles::at_address(start.add(numbers).cast());
            self.fill(handle, start.cast(), [start.add(pairs), start.add(pairs + self.addresses)], types)?;
            Some((room[..numbers].assume_init_ref(), types, self.types))
        }
    }

    /// # Safety
    /// The arrays of integers, of addresses and counts, and of types have the lengths that this envelope gives.
    #[inline]
    unsafe fn fill(&self, handle: Handle, i: *mut c_int, [a, c]: [*mut i64; 2], t: Handles) -> Option<()> {
        // SAFETY: the type is valid, and the arrays have room.
        let code = unsafe {
            if host!(has Type_get_envelope_c) {
                host!(Type_get_contents_c(handle, self.integers, self.addresses, self.counts, self.types, i, a, c, t))
            } else {
                host!(Type_get_contents(handle, self.integers, self.addresses, self.types, i, a, t))
            }
        };
        (code == SUCCESS).then_some(())
    }

    /// `handle` is the type that this envelope is of, and is not `Named`.
    pub fn contents(&self, handle: Handle) -> Option<Contents> {
        let mut integers = SmallVec::<[c_int; 12]>::from_elem(0, self.integers);
        let [mut addresses, mut counts] =
            [self.addresses, self.counts].map(|it| SmallVec::<[i64; 4]>::from_elem(0, it));
        let mut types = HandleArray::new(self.types);
        let t = types.handles();
        // SAFETY: each array has the length that the envelope gave.
        unsafe { self.fill(handle, integers.as_mut_ptr(), [addresses.as_mut_ptr(), counts.as_mut_ptr()], t) }?;
        let mut numbers = SmallVec::from_elem(0, self.integers + self.addresses);
        let (narrow, wide) = numbers.split_at_mut(self.integers);
        narrow.iter_mut().zip(&integers[..]).for_each(|(number, integer)| *number = i64::from(*integer));
        wide.copy_from_slice(&addresses);
        // A large-count constructor's `MPI_Count` arguments are adjacent, and come after this many of the others.
        let before = match self.combiner {
            Combiner::Subarray => 1,
            Combiner::Darray => 3,
            _ => 0,
        }
        .min(numbers.len());
        if !counts.is_empty() {
            numbers.insert_from_slice(before, &counts);
        }
        // SAFETY: the host has filled the array.
        Some(Contents { numbers, types: (0..self.types).map(|index| unsafe { t.get(index) }).collect() })
    }
}

pub fn size(handle: Handle) -> Option<usize> {
    let mut size = -1_i64;
    // SAFETY: a valid type, and room for an `MPI_Count`.
    unsafe {
        if host!(has Type_size_c) {
            host!(Type_size_c(handle, &mut size))
        } else {
            host!(Type_size_x(handle, &mut size))
        }
    };
    size.try_into().ok()
}

/// The lower bound and the extent.
pub fn bounds(handle: Handle) -> Option<(isize, isize)> {
    let (mut lower, mut extent) = (0, 0);
    // SAFETY: a valid type, and room for two `MPI_Aint`.
    (unsafe { host!(Type_get_extent(handle, &mut lower, &mut extent)) } == SUCCESS).then_some((lower, extent))
}

/// The offset just past the last byte of data.
pub fn data_end(handle: Handle) -> Option<isize> {
    let (mut lower, mut extent) = (0_isize, 0_isize);
    // SAFETY: a valid type, and room for two `MPI_Aint`.
    (unsafe { host!(Type_get_true_extent(handle, &mut lower, &mut extent)) } == SUCCESS).then_some(lower + extent)
}
