//! The flag protocol: a ring of cells with one writer and one reader, who may release cells in any order.

#[cfg(loom)]
use loom::sync::atomic::{AtomicU32, Ordering};
#[cfg(not(loom))]
use std::sync::atomic::{AtomicU32, Ordering};

use crate::Apart;

/// The cells in a ring are a power of two, and at most this, which is the width of [`Reader`]'s mask.
pub const MOST_CELLS: usize = 128;

/// One cache line: a message and the flag that announces it.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Cell<T> {
    body: T,
    /// The position after that of the message in `body`.
    stamp: AtomicU32,
}

/// The shared half. All zeros is an empty ring.
#[derive(Default)]
#[repr(C)]
pub struct RingOf<Cells: ?Sized> {
    feedback: Apart<Feedback>,
    cells: Cells,
}

/// A ring of any length. `T` has interior mutability, which the protocol makes exclusive.
pub type Ring<T> = RingOf<[Cell<T>]>;

/// What the reader tells the writer.
#[derive(Default)]
#[repr(C)]
struct Feedback {
    /// Every position before this one has been released.
    released: AtomicU32,
    /// Whether the reader has kept so much of the writer's that it wants only what it asks for.
    congested: AtomicU32,
}

impl<T> Ring<T> {
    /// The size of a ring of so many cells.
    pub const fn bytes(cells: usize) -> usize {
        size_of::<Apart<Feedback>>() + cells * size_of::<Cell<T>>()
    }

    /// The ring of so many cells that begins at an address.
    pub fn at(start: *const u8, cells: usize) -> *const Self {
        assert!(cells.is_power_of_two() && cells <= MOST_CELLS);
        std::ptr::slice_from_raw_parts(start, cells) as *const Self
    }

    /// The address of the cell for a position, for a prefetch.
    #[inline]
    pub fn line(&self, position: u32) -> *const u8 {
        self.cells.as_ptr().wrapping_add(position as usize & self.cells.len().wrapping_sub(1)).cast()
    }

    #[inline]
    fn cell(&self, position: u32) -> &Cell<T> {
        // SAFETY: a ring has at least one cell, so the masked position is within it.
        unsafe { self.cells.get_unchecked(position as usize & (self.cells.len() - 1)) }
    }

    /// For the reader. The writer learns of it when room next runs short.
    pub fn set_congested(&self, congested: bool) {
        self.feedback.0.congested.store(congested.into(), Ordering::Relaxed);
    }

    /// A message that the reader has taken and not released.
    #[inline]
    pub fn body(&self, ticket: Ticket) -> &T {
        &self.cell(ticket.0).body
    }
}

/// A message's position in its ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub u32);

/// The writer's private half.
#[derive(Default)]
pub struct Writer {
    next: u32,
    /// The last [`Feedback`] seen: the reader's line is fetched only when room runs short.
    released: u32,
    congested: bool,
}

impl Writer {
    /// That of the next message.
    #[inline]
    pub fn position(&self) -> u32 {
        self.next
    }

    /// Cells known to be free.
    #[inline]
    pub fn room<T>(&self, ring: &Ring<T>) -> u32 {
        ring.cells.len() as u32 - self.next.wrapping_sub(self.released)
    }

    /// Whether the reader was congested at the last [`Writer::reclaim`].
    #[inline]
    pub fn is_congested(&self) -> bool {
        self.congested
    }

    /// Learns what the reader has released, and passes each such message to `freed`, oldest first.
    #[inline]
    pub fn reclaim<T>(&mut self, ring: &Ring<T>, mut freed: impl FnMut(Ticket)) {
        // Pairs with the store in `Reader::release`: the reader is done with the cells and all they point to.
        let released = ring.feedback.0.released.load(Ordering::Acquire);
        self.congested = ring.feedback.0.congested.load(Ordering::Relaxed) != 0;
        while self.released != released {
            freed(Ticket(self.released));
            self.released = self.released.wrapping_add(1);
        }
    }

    /// Whether a message is known to have been released.
    #[inline]
    pub fn is_released(&self, ticket: Ticket) -> bool {
        ticket.0.wrapping_sub(self.released) >= self.next.wrapping_sub(self.released)
    }

    /// The address of the cell that will be written after so many others, if it is known to be free.
    #[inline]
    pub fn upcoming<T>(&self, ring: &Ring<T>, after: u32) -> Option<*const u8> {
        (self.room(ring) > after).then(|| ring.line(self.next.wrapping_add(after)))
    }

    /// Fills the next cell, for which there must be room, and publishes it.
    #[inline(always)]
    pub fn write<T>(&mut self, ring: &Ring<T>, fill: impl FnOnce(&T)) -> Ticket {
        assert!(self.room(ring) > 0);
        let (ticket, cell) = (Ticket(self.next), ring.cell(self.next));
        fill(&cell.body);
        self.next = self.next.wrapping_add(1);
        // Pairs with the load in `Awaited::peek`.
        cell.stamp.store(self.next, Ordering::Release);
        ticket
    }
}

/// The reader's private half.
#[derive(Default)]
pub struct Reader {
    next: u32,
    released: u32,
    /// Bit `i` says that position `released + i` is finished with.
    finished: u128,
}

/// A cell, with the stamp that its next message will have.
pub struct Awaited<'a, T> {
    cell: &'a Cell<T>,
    stamp: u32,
}

impl<'a, T> Awaited<'a, T> {
    /// The message, if it has come. It stays unchanged until it is released.
    #[inline(always)]
    pub fn peek(&self) -> Option<&'a T> {
        // Pairs with the store in `Writer::write`.
        (self.cell.stamp.load(Ordering::Acquire) == self.stamp).then_some(&self.cell.body)
    }

    /// The same, once it is known to have come.
    #[inline(always)]
    pub fn body(&self) -> &'a T {
        &self.cell.body
    }
}

impl Reader {
    /// That of the next message.
    #[inline]
    pub fn position(&self) -> u32 {
        self.next
    }

    /// Where the oldest message not yet taken arrives.
    #[inline]
    pub fn await_next<'a, T>(&self, ring: &'a Ring<T>) -> Awaited<'a, T> {
        Awaited { cell: ring.cell(self.next), stamp: self.next.wrapping_add(1) }
    }

    /// The address of the cell that will be read after so many others.
    #[inline]
    pub fn upcoming<T>(&self, ring: &Ring<T>, after: u32) -> *const u8 {
        ring.line(self.next.wrapping_add(after))
    }

    /// Moves past the message that has been awaited.
    #[inline]
    pub fn take(&mut self) -> Ticket {
        let ticket = Ticket(self.next);
        self.next = self.next.wrapping_add(1);
        ticket
    }

    /// Whether an older message keeps the writer from learning that a newer one is finished with.
    #[inline]
    pub fn holds_back(&self) -> bool {
        self.finished != 0
    }

    /// Finishes with a message. The writer gets its cell back once all older ones are finished too.
    #[inline(always)]
    pub fn release<T>(&mut self, ring: &Ring<T>, ticket: Ticket) {
        if ticket.0 == self.released && self.finished == 0 {
            self.released = self.released.wrapping_add(1);
        } else {
            std::hint::cold_path();
            self.finished |= 1 << ticket.0.wrapping_sub(self.released);
            let run = self.finished.trailing_ones();
            self.finished = self.finished.unbounded_shr(run);
            self.released = self.released.wrapping_add(run);
        }
        // Pairs with the load in `Writer::reclaim`.
        ring.feedback.0.released.store(self.released, Ordering::Release);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn positions_wrap_and_cells_return_in_order() {
        let start = u32::MAX - 40;
        const CELLS: u32 = MOST_CELLS as u32;
        let cells: [_; MOST_CELLS] = std::array::from_fn(|_| Cell::default());
        let ring: &Ring<AtomicU32> = &RingOf { feedback: Apart::default(), cells };
        ring.feedback.0.released.store(start, Ordering::Relaxed);
        let mut writer = Writer { next: start, released: start, congested: false };
        let mut reader = Reader { next: start, released: start, finished: 0 };
        for lap in 0..4 {
            assert!(reader.await_next(ring).peek().is_none());
            for index in 0..CELLS {
                writer.write(ring, |body| body.store(lap * CELLS + index, Ordering::Relaxed));
            }
            let mut tickets = Vec::new();
            while let Some(body) = reader.await_next(ring).peek() {
                assert_eq!(body.load(Ordering::Relaxed), lap * CELLS + tickets.len() as u32);
                tickets.push(reader.take());
            }
            for &ticket in tickets.iter().rev() {
                writer.reclaim(ring, |_| panic!("the oldest cell is still held"));
                reader.release(ring, ticket);
            }
            let mut freed = Vec::new();
            writer.reclaim(ring, |ticket| freed.push(ticket));
            assert_eq!((freed, writer.room(ring)), (tickets, CELLS));
        }
    }
}
