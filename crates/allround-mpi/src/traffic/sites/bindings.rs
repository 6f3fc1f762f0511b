//! Steps out of the frames of a Fortran or C++ binding.
//!
//! The unwinder takes a microsecond or two, so it runs once for each of the program's calls. What it shows of the
//! binding's frames is kept, and later calls need one load from the stack for each.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{Owner, owner};
use crate::surface::Invocation;

/// Open MPI's `use mpi_f08` goes through three.
const MOST_FRAMES: usize = 6;
const WORD: usize = size_of::<usize>();

/// A function in the middle of a call.
#[derive(Clone, Copy, PartialEq)]
struct Frame {
    returns_to: usize,
    /// Its stack pointer.
    stack: usize,
}

/// What is known about the frame of a return address, in words above its stack pointer.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    /// The address is the program's.
    Outside,
    Fixed {
        size: u8,
        return_slot: u8,
    },
    /// It is too large, or holds an array whose length varies.
    Irregular,
}

/// Each holds an address above 16 bits of layout. An address has a few slots to choose from.
static LAYOUTS: [AtomicU64; 4096] = [const { AtomicU64::new(0) }; _];

fn slots(address: usize) -> impl Iterator<Item = &'static AtomicU64> {
    let first = address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48;
    (first..first + 8).map(|index| &LAYOUTS[index % LAYOUTS.len()])
}

fn layout_of(address: usize) -> Option<Layout> {
    let entry = slots(address).map(|slot| slot.load(Relaxed)).find(|entry| entry >> 16 == address as u64)?;
    Some(match (entry as u16).to_be_bytes() {
        [0, 1] => Layout::Outside,
        [0, _] => Layout::Irregular,
        [size, return_slot] => Layout::Fixed { size, return_slot },
    })
}

fn remember(address: usize, layout: Layout) {
    let layout = if layout_of(address).is_some_and(|known| known != layout) { Layout::Irregular } else { layout };
    let code = u16::from_be_bytes(match layout {
        Layout::Outside => [0, 1],
        Layout::Irregular => [0, 2],
        Layout::Fixed { size, return_slot } => [size, return_slot],
    });
    let slot = slots(address).find(|slot| [0, address as u64].contains(&(slot.load(Relaxed) >> 16)));
    slot.inspect(|slot| slot.store((address as u64) << 16 | u64::from(code), Relaxed));
}

/// The first return address that is not in a binding.
pub fn caller_outside(call: Invocation) -> Option<usize> {
    // On x86-64 the call instruction has pushed the return address.
    let stack = call.stack + if cfg!(target_arch = "x86_64") { WORD } else { 0 };
    let first = Frame { returns_to: call.caller, stack };
    by_known_layouts(first).or_else(|| by_unwinding(first))
}

/// A frame that was taken for fixed, and is not, yields some word that the unwinder never gave, and so `None`.
fn by_known_layouts(mut frame: Frame) -> Option<usize> {
    for _ in 0..=MOST_FRAMES {
        match layout_of(frame.returns_to)? {
            Layout::Outside => return Some(frame.returns_to),
            Layout::Irregular => return None,
            Layout::Fixed { size, return_slot } => {
                // SAFETY: the word is in this function's frame or, if that has shrunk, less than 2 KiB above its
                // start. The program's frames and the C library's data for the thread or process lie there.
                let returns_to = unsafe { (frame.stack as *const usize).add(return_slot.into()).read_volatile() };
                frame = Frame {
                    returns_to: Some(returns_to).filter(|word| *word != 0)?,
                    stack: frame.stack + WORD * usize::from(size),
                };
            }
        }
    }
    None
}

// The unwinder that Rust's own runtime links.
unsafe extern "C" {
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int, state: *mut c_void) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
}

struct Walk {
    /// The frame that called us, and then each of its callers in turn.
    last: Frame,
    /// Whether the unwinder has got past our own frames.
    reached: bool,
    outside: Option<usize>,
}

#[cold]
fn by_unwinding(first: Frame) -> Option<usize> {
    let mut walk = Walk { last: first, reached: false, outside: None };
    // SAFETY: `visit` takes the pointer as the walk that it is, and only during this call.
    unsafe { _Unwind_Backtrace(visit, (&raw mut walk).cast()) };
    walk.outside
}

extern "C" fn visit(context: *mut c_void, walk: *mut c_void) -> c_int {
    const GO_ON: c_int = 0;
    const STOP: c_int = 4;
    // SAFETY: the unwinder passes its context, and `by_unwinding` its walk.
    let (frame, walk) = unsafe {
        (Frame { returns_to: _Unwind_GetIP(context), stack: _Unwind_GetCFA(context) }, &mut *walk.cast::<Walk>())
    };
    if !walk.reached {
        walk.reached = frame == walk.last;
        return if frame.stack <= walk.last.stack { GO_ON } else { STOP };
    }
    if frame.returns_to == 0 {
        return STOP;
    }
    remember(walk.last.returns_to, measure(walk.last, frame).unwrap_or(Layout::Irregular));
    walk.last = frame;
    if owner(frame.returns_to) == Owner::Binding {
        return GO_ON;
    }
    remember(frame.returns_to, Layout::Outside);
    walk.outside = Some(frame.returns_to);
    STOP
}

fn measure(frame: Frame, caller: Frame) -> Option<Layout> {
    let size = u8::try_from(caller.stack.checked_sub(frame.stack)? / WORD).ok()?;
    // SAFETY: the words between two stack pointers of this thread's live frames are readable.
    let word = |slot: u8| unsafe { (frame.stack as *const usize).add(slot.into()).read_volatile() };
    // The unwinder does not say where it found the address. On x86-64 it is the top word, and on aarch64 anywhere.
    let mut holders = (0..size).rev().filter(|slot| word(*slot) == caller.returns_to);
    let return_slot = holders.next()?;
    (cfg!(target_arch = "x86_64") || holders.next().is_none()).then_some(Layout::Fixed { size, return_slot })
}
