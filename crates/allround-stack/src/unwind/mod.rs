//! Walks a stack by the tables that C++ exceptions use, which stripped programs keep.

pub mod machine;
mod rule;

use gimli::UnwindContext;
use rule::{CallerStack, Rule, Saved};

use crate::Frame;
use crate::memory::Memory;
use allround_guest::loaded;
use rustc_hash::FxHashMap;

/// As much of a frame's state as it takes to find its caller.
#[derive(Clone, Copy)]
pub struct Registers {
    /// One more than an address within the current instruction, as a return address is.
    pub address: usize,
    pub stack: usize,
    pub frame: Option<usize>,
    /// Where an innermost function keeps its return address, on processors that have such a register.
    pub link: Option<usize>,
}

impl Registers {
    pub fn interrupted(instruction: usize, stack: usize) -> Self {
        Self { address: instruction.wrapping_add(1), stack, frame: None, link: None }
    }
}

/// One frame of a walk.
#[derive(Clone, Copy)]
pub struct Step {
    pub address: usize,
    pub function: usize,
    pub stack: usize,
    /// Where on the stack `address` was found.
    pub slot: Option<usize>,
}

impl Step {
    pub fn frame(&self) -> Frame {
        Frame::Code { address: self.address, function: self.function }
    }
}

#[derive(Clone, Copy)]
enum Code {
    Described(Rule),
    /// It lies in a loaded object, whose tables say nothing of it.
    Bare,
    /// It is generated code, or no code at all.
    Elsewhere,
}

#[derive(Default)]
pub struct Unwinder {
    known: FxHashMap<usize, Code>,
    unloads: u64,
}

impl Unwinder {
    pub const fn new() -> Self {
        Self { known: FxHashMap::with_hasher(rustc_hash::FxBuildHasher), unloads: 0 }
    }

    /// To be called before a batch of walks. Rules that outlive their library give wrong frames, but never a fault.
    pub fn forget_unloaded(&mut self) {
        const MOST_KNOWN: usize = 7000;
        let unloads = loaded::unloads();
        if std::mem::replace(&mut self.unloads, unloads) != unloads || self.known.len() > MOST_KNOWN {
            self.known.clear();
        }
    }

    /// The frames from the one that has these registers outwards, for as long as they are certain.
    pub fn walk(&mut self, first: Registers, mut memory: impl Memory) -> impl Iterator<Item = Step> {
        let mut next = Some((first, None));
        let mut is_first = true;
        let mut context = None;
        std::iter::from_fn(move || {
            let (registers @ Registers { address, stack, .. }, slot) = next.take()?;
            let code = *self.known.entry(address).or_insert_with(|| look_up(address, context.get_or_insert_default()));
            let function = match (code, std::mem::take(&mut is_first)) {
                (Code::Described(rule), _) => {
                    next = caller(&rule, registers, &mut memory);
                    rule.function + 1
                }
                (Code::Bare, _) | (Code::Elsewhere, true) => address,
                (Code::Elsewhere, false) => return None,
            };
            Some(Step { address, function, stack, slot })
        })
    }
}

fn look_up(address: usize, context: &mut UnwindContext<usize>) -> Code {
    let instruction = address.wrapping_sub(1);
    let read = |object: &loaded::Image| Some(rule::read(object, instruction, context));
    loaded::with_object(instruction, read).map_or(Code::Elsewhere, |rule| rule.map_or(Code::Bare, Code::Described))
}

/// The caller's registers, and the slot of its address.
fn caller(rule: &Rule, own: Registers, memory: &mut impl Memory) -> Option<(Registers, Option<usize>)> {
    let stack = match rule.caller_stack {
        CallerStack::AboveStackPointer(offset) => own.stack.checked_add_signed(offset)?,
        CallerStack::AboveFramePointer(offset) => {
            let frame = own.frame.or_else(|| machine::find_frame_pointer(rule.function, own.stack, memory))?;
            frame.checked_add_signed(offset)?
        }
        CallerStack::StoredNearFramePointer(offset) => memory.word(own.frame?.checked_add_signed(offset)?)?,
        CallerStack::Unknown => return None,
    };
    let slot_of = |saved| match saved {
        Saved::NearCallerStack(offset) => stack.checked_add_signed(offset),
        Saved::NearFramePointer(offset) => own.frame?.checked_add_signed(offset),
        Saved::InRegister | Saved::Lost => None,
    };
    let mut restore = |saved, current| match (saved, slot_of(saved)) {
        (Saved::InRegister, _) => current,
        // A function that is about to return has popped the register, which its rule does not say.
        (_, Some(slot)) if slot < own.stack => current,
        (_, slot) => memory.word(slot?),
    };
    let address = machine::plain_address(restore(rule.return_address, own.link)?);
    let frame = restore(rule.frame_pointer, own.frame);
    // A stack that does not grow towards its callers could be walked for ever.
    let advances = stack > own.stack || stack == own.stack && own.link.is_some();
    advances.then(|| (Registers { address, stack, frame, link: None }, slot_of(rule.return_address)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Dump;

    /// The words are return addresses, pointers into the same stack, and noise.
    #[test]
    fn any_stack_is_walked_to_an_end() {
        const START: usize = 0x7000_0000;
        let code = [loaded::span_of(libc::getpid as *const () as _), loaded::span_of(look_up as *const () as _)];
        let mut state = 1_usize;
        let mut draw = || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            match (state >> 61, state >> 20) {
                (kind @ 0..4, random) => code[kind % 2].start + random % code[kind % 2].len(),
                (4..7, random) => START + random % 4096 / 8 * 8,
                _ => state,
            }
        };
        let mut unwinder = Unwinder::new();
        let mut longest = 0;
        for _ in 0..5000 {
            let bytes: Vec<u8> = (0..512).flat_map(|_| draw().to_ne_bytes()).collect();
            let frame = Some(draw()).filter(|word| word % 16 != 0);
            let first = Registers { address: draw(), stack: START, frame, link: Some(draw()) };
            let steps: Vec<_> = unwinder.walk(first, Dump { start: START, bytes: &bytes }).collect();
            assert!(steps.is_sorted_by_key(|step| step.stack));
            longest = longest.max(steps.len());
        }
        assert!((3..=514).contains(&longest), "{longest}");
    }
}
