//! Reads from `.eh_frame` how to get from one instruction's frame to its caller's.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, NativeEndian, Operation, Register, RegisterRule,
    UnwindContext, UnwindExpression, UnwindSection, Vendor,
};

use super::machine::{FRAME_POINTER, STACK_POINTER};
use allround_guest::loaded::Image;

type Section<'a> = EhFrame<EndianSlice<'a, NativeEndian>>;

#[derive(Clone, Copy)]
pub struct Rule {
    /// The address of the function's first instruction.
    pub function: usize,
    pub caller_stack: CallerStack,
    pub return_address: Saved,
    pub frame_pointer: Saved,
}

/// The caller's stack pointer, which DWARF calls the canonical frame address.
#[derive(Clone, Copy)]
pub enum CallerStack {
    AboveStackPointer(isize),
    AboveFramePointer(isize),
    /// Where GCC keeps it in a function that aligns its stack for vectors.
    StoredNearFramePointer(isize),
    Unknown,
}

/// Where the caller's value of a register is.
#[derive(Clone, Copy)]
pub enum Saved {
    InRegister,
    NearCallerStack(isize),
    NearFramePointer(isize),
    Lost,
}

pub fn read(object: &Image, instruction: usize, context: &mut UnwindContext<usize>) -> Option<Rule> {
    let index = object.unwind_index()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(index.as_ptr() as u64);
    let index = EhFrameHdr::new(index, NativeEndian).parse(&bases, size_of::<usize>() as u8).ok()?;
    let start = index.eh_frame_ptr().direct().ok()?;
    let bases = bases.set_eh_frame(start);
    let mut section = EhFrame::new(object.bytes_from(start as usize)?, NativeEndian);
    if cfg!(target_arch = "aarch64") {
        section.set_vendor(Vendor::AArch64);
    }
    let entry = index.table()?.fde_for_address(&section, &bases, instruction as u64, EhFrame::cie_from_offset).ok()?;
    let function = entry.initial_address() as usize;
    let Ok(row) = entry.unwind_info_for_address(&section, &bases, context, instruction as u64) else {
        let lost = Saved::Lost;
        return Some(Rule { function, caller_stack: CallerStack::Unknown, return_address: lost, frame_pointer: lost });
    };
    Some(Rule {
        function,
        caller_stack: caller_stack(row.cfa(), &section, instruction).unwrap_or(CallerStack::Unknown),
        return_address: saved(row.register(entry.cie().return_address_register()), &section),
        frame_pointer: saved(row.register(FRAME_POINTER), &section),
    })
}

fn caller_stack(rule: &CfaRule<usize>, section: &Section, instruction: usize) -> Option<CallerStack> {
    use Operation::{Deref, RegisterOffset, UnsignedConstant};
    const INSTRUCTION_POINTER: Register = gimli::X86_64::RA;
    Some(match *rule {
        CfaRule::RegisterAndOffset { register: STACK_POINTER, offset } => CallerStack::AboveStackPointer(offset as _),
        CfaRule::RegisterAndOffset { register: FRAME_POINTER, offset } => CallerStack::AboveFramePointer(offset as _),
        CfaRule::RegisterAndOffset { .. } => return None,
        CfaRule::Expression(expression) => match operations(expression, section)?[..] {
            [RegisterOffset { register: FRAME_POINTER, offset, .. }, Deref { .. }] => {
                CallerStack::StoredNearFramePointer(offset as _)
            }
            // The linker's rule for x86-64's table of jumps to other libraries: late in an entry, a word is pushed.
            [
                RegisterOffset { register: STACK_POINTER, offset: 8, .. },
                RegisterOffset { register: INSTRUCTION_POINTER, offset: 0, .. },
                UnsignedConstant { value: 15 },
                Operation::And,
                UnsignedConstant { value: pushed_from },
                ..,
            ] => CallerStack::AboveStackPointer(if instruction as u64 & 15 >= pushed_from { 16 } else { 8 }),
            _ => return None,
        },
    })
}

fn saved(rule: Option<RegisterRule<usize>>, section: &Section) -> Saved {
    match rule {
        None | Some(RegisterRule::SameValue) => Saved::InRegister,
        Some(RegisterRule::Offset(offset)) => Saved::NearCallerStack(offset as _),
        Some(RegisterRule::Expression(expression)) => match operations(expression, section).as_deref() {
            Some(&[Operation::RegisterOffset { register: FRAME_POINTER, offset, .. }]) => {
                Saved::NearFramePointer(offset as _)
            }
            _ => Saved::Lost,
        },
        Some(_) => Saved::Lost,
    }
}

fn operations<'a>(
    expression: UnwindExpression<usize>,
    section: &Section<'a>,
) -> Option<Vec<Operation<EndianSlice<'a, NativeEndian>>>> {
    let encoding =
        gimli::Encoding { address_size: size_of::<usize>() as u8, format: gimli::Format::Dwarf32, version: 4 };
    let mut operations = expression.get(section).ok()?.operations(encoding);
    std::iter::from_fn(|| operations.next().transpose()).collect::<Result<_, _>>().ok()
}
