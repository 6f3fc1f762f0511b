//! Applies the program's own op to packed operands.
//!
//! Only the host knows a function's calling convention, so it goes through `MPI_Reduce_local`. Unless the operands are
//! plain numbers or arrays without holes, it gets copies that are laid out as the datatype says, since it may write to the holes.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Mutex;

use allround::engine::{Layout, NoMemory, UserOp};
use allround_guest::lock;
use allround_plan::WHOLE_VECTOR_BYTES;
use memmap2::{MmapMut, MmapOptions};

use crate::host::abi::{Handle, SUCCESS};
use crate::object::datatype::Datatype;

/// The function gets about this much memory at a time, which stays in the cache between the copies and the call.
const BATCH_BYTES: usize = 64 << 10;

/// The most that is left free around the data, for a function that copies whole structs with their other fields.
const MARGIN: usize = 4096;

/// An operand's base is aligned to this, as the program's own array might be.
const ALIGNMENT: usize = 64;

/// An operand that needs no more takes no allocation.
const STACK_BYTES: usize = 512;

/// The memory of two operands is kept for the next call, since new pages cost far more than the copies.
static SPARE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
const MOST_SPARE: usize = 2;
const LARGEST_SPARE: usize = 16 << 20;

pub struct Function {
    op: Handle,
    datatype: Datatype,
    /// How many of the datatype's elements the engine takes for one. Programs such as hypre treat a short vector as
    /// one record, which the hosts never cut.
    record: usize,
    commutative: bool,
}

impl Function {
    pub fn new(op: Handle, datatype: &Datatype, vector: Option<usize>) -> Option<Self> {
        let commutative = super::commutes(op)?;
        let is_short = |count: &usize| *count > 1 && count.saturating_mul(datatype.size()) as u64 <= WHOLE_VECTOR_BYTES;
        let record = vector.filter(is_short).unwrap_or(1);
        // The rules keep the vector of an op that does not commute in one piece.
        let commutative = commutative && record == 1;
        Some(Self { op, datatype: datatype.clone(), record, commutative })
    }

    /// # Safety
    /// Both lead to `count` elements in the datatype's layout.
    unsafe fn apply(&self, first: *mut u8, second: *mut u8, count: usize) {
        // SAFETY: both operands have `count` elements, and the op and the type outlast the call.
        let code = unsafe { host!(Reduce_local(first, second, count, self.datatype.handle, self.op)) };
        if code != SUCCESS {
            crate::fatal(format_args!("MPI_Reduce_local failed with error {code} on the program's own op"));
        }
    }
}

impl UserOp for Function {
    fn element_size(&self) -> usize {
        self.record * self.datatype.size()
    }

    fn commutative(&self) -> bool {
        self.commutative
    }

    unsafe fn combine(&self, left: *mut u8, right: *mut u8, count: usize) -> Result<(), NoMemory> {
        let (layout, count) = (&*self.datatype.layout, count * self.record);
        if count == 0 || layout.size() == 0 {
            return Ok(());
        } else if (count > 1 || self.datatype.is_predefined()) && layout.contiguous(usize::MAX) == Some(0) {
            // SAFETY: packed elements of such a type are in its layout. Where several adjoin, they have no other fields.
            unsafe { self.apply(left, right, count) };
            return Ok(());
        }
        let batch = batch(layout, self.record).min(count);
        let [first, second] = &mut [[MaybeUninit::uninit(); STACK_BYTES]; 2];
        let (mut first, mut second) = (Operand::new(layout, batch, first)?, Operand::new(layout, batch, second)?);
        let (first, second) = (first.base(), second.base());
        for start in (0..count).step_by(batch) {
            let elements = batch.min(count - start);
            let (offset, bytes) = (start * layout.size(), elements * layout.size());
            // SAFETY: the caller gives `count` packed elements at each pointer, and each copy has room for a batch.
            unsafe {
                layout.unpack(first, 0, left.add(offset), bytes);
                layout.unpack(second, 0, right.add(offset), bytes);
                self.apply(first, second, elements);
                layout.pack(second, 0, right.add(offset), bytes);
            }
        }
        Ok(())
    }
}

/// Elements that interleave go one at a time, since they may overlap.
fn batch(layout: &Layout, record: usize) -> usize {
    let step = layout.extent().unsigned_abs();
    if step < layout.span(1).len() { 1 } else { (BATCH_BYTES / step).max(1).next_multiple_of(record) }
}

/// Room for elements in their own layout.
struct Operand<'a> {
    memory: Memory<'a>,
    /// The offsets from the base that `memory` must cover.
    offsets: Range<isize>,
}

enum Memory<'a> {
    Stack(&'a mut [MaybeUninit<u8>]),
    /// Only its capacity is used.
    Heap(Vec<u8>),
    /// For data that is far apart, such as absolute addresses on heap and stack. Only pages that it touches exist.
    Sparse(MmapMut),
}

impl<'a> Operand<'a> {
    fn new(layout: &Layout, count: usize, stack: &'a mut [MaybeUninit<u8>]) -> Result<Self, NoMemory> {
        let span = layout.span(count);
        let margin = layout.extent().unsigned_abs().saturating_add(span.start.unsigned_abs()).min(MARGIN) as isize;
        let offsets = span.start - margin..span.end + margin;
        let length = offsets.len() + ALIGNMENT;
        let memory = if length <= stack.len() {
            Some(Memory::Stack(stack))
        } else if length <= LARGEST_SPARE || length / 16 <= count * layout.size() {
            let mut heap = lock(&SPARE).pop().filter(|spare| spare.capacity() >= length).unwrap_or_default();
            heap.try_reserve_exact(length).ok().map(|()| Memory::Heap(heap))
        } else {
            MmapOptions::new().len(length).no_reserve_swap().map_anon().ok().map(Memory::Sparse)
        };
        Ok(Self { memory: memory.ok_or(NoMemory { bytes: length })?, offsets })
    }

    /// It lies outside the memory unless the data is near offset 0.
    fn base(&mut self) -> *mut u8 {
        let start = match &mut self.memory {
            Memory::Stack(stack) => stack.as_mut_ptr().cast(),
            Memory::Heap(heap) => heap.as_mut_ptr(),
            Memory::Sparse(mapping) => mapping.as_mut_ptr(),
        };
        start
            .wrapping_offset(self.offsets.start.wrapping_neg())
            .map_addr(|base| base.wrapping_add(ALIGNMENT - 1) & !(ALIGNMENT - 1))
    }
}

impl Drop for Operand<'_> {
    fn drop(&mut self) {
        if let Memory::Heap(heap) = &mut self.memory
            && heap.capacity() <= LARGEST_SPARE
            && let mut spare = lock(&SPARE)
            && spare.len() < MOST_SPARE
        {
            spare.push(std::mem::take(heap));
        }
    }
}
