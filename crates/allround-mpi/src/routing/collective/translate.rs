//! From a call's description to the engine's terms.

use std::ffi::c_int;

use allround::engine::{Buffer, Call, Reducer};
use allround_plan::Collective::{self, *};

use super::description::{Arrangement, Description, Side};
use crate::host::abi::{Address, FIRST_PAGE, Family, abi};
use crate::object::datatype::{self, Datatype};
use crate::object::op;
use crate::object::request::{Shortfall, Translation};

/// It takes a whole word, or a result that may hold it would be copied in odd pieces.
#[derive(Clone, Copy, PartialEq)]
#[repr(usize)]
pub enum Objection {
    Invalid,
    /// The host may know more: ops are equal on all ranks, so all go there.
    UnknownOp,
    /// Not every host notices this.
    NullBuffer,
}

/// # Safety
/// This describes the current call, on an intracommunicator.
#[inline(always)]
pub unsafe fn translate(description: &Description) -> Result<Translation, Objection> {
    let Description { collective, root, ref send, ref receive, .. } = *description;
    let in_place = description.in_place().ok_or(Objection::Invalid)?;
    let aliased = description.is_aliased();
    let call = |in_place, bytes, input, output, reducer| Call {
        collective,
        root: root as u32,
        in_place,
        bytes,
        input,
        output,
        reducer,
    };
    let plain =
        |call| Translation { call, aliased: false, truncated: false, shortfall: None, copies: None, hold: None };

    // SAFETY: the description is that of the current call, so its arrays and handles are valid. The arguments that
    // `MPI_IN_PLACE` replaces are not read.
    unsafe {
        if collective.reduces() {
            let send = send.as_ref().ok_or(Objection::Invalid)?;
            let (count, handle) = receive.as_ref().unwrap_or(send).block(0).ok_or(Objection::Invalid)?;
            let datatype = datatype::lookup(handle).ok_or(Objection::Invalid)?;
            let reducer = op::reducer(description.op, &datatype, collective.is_vector().then_some(count))
                .ok_or(Objection::UnknownOp)?;
            let in_place = in_place || aliased;
            let result = receive.as_ref().map(|receive| receive.base);
            let output = |count| result.map_or(Ok(Buffer::NONE), |base| elements(&datatype, base, count));
            if collective == ReduceScatter {
                let mut input = Buffer::NONE;
                set_side(&description.input(), &mut input)?;
                return Ok(plain(call(in_place, 0, input, output(count)?, reducer)));
            }
            let all = count.checked_mul(send.blocks).ok_or(Objection::Invalid)?;
            let (input, output) = match in_place {
                true => (Buffer::NONE, output(all)?),
                false => (elements(&datatype, send.base, all)?, output(count)?),
            };
            return Ok(plain(call(in_place, count * datatype.size(), input, output, reducer)));
        }

        if !description.is_regular() {
            let (mut input, mut output) = (Buffer::NONE, Buffer::NONE);
            set_uneven(description, &mut input, &mut output)?;
            // A halo exchange names one array twice, and has no meaning in place.
            let aliased = aliased && collective != NeighborAlltoallw;
            return Ok(Translation { aliased, ..plain(call(in_place, 0, input, output, Reducer::None)) });
        }
        let given = |side: &Option<_>| side.filter(|side: &Side| !side.is_in_place());
        let (send, receive) = (given(send), given(receive));
        let ((input, sent), (output, room)) = (regular(&send)?, regular(&receive)?);
        Ok(match (collective, sent, room) {
            (Bcast, Some(bytes), _) => plain(call(false, bytes, Buffer::NONE, input, Reducer::None)),
            (_, Some(sent), Some(room)) if sent != room => {
                let whole = call(false, sent, input, output, Reducer::None);
                reconcile(collective, Translation { aliased, ..plain(whole) }, [&send, &receive], room)
            }
            _ => {
                let bytes = sent.or(room).unwrap_or(0);
                Translation { aliased, ..plain(call(in_place, bytes, input, output, Reducer::None)) }
            }
        })
    }
}

/// The class of what makes a call invalid. `None` if it is only a datatype that we cannot follow.
///
/// # Safety
/// This describes the current call.
pub unsafe fn fault_of(description: &Description) -> Option<c_int> {
    let significant = |side: &&Side| description.is_significant(side);
    // SAFETY: the side is significant.
    let fault = |side: &Side, index| unsafe {
        match side.block(index) {
            None => Some(if side.has_arrays() { abi().err_count } else { abi().err_arg }),
            Some((0, _)) => None,
            Some((_, handle)) => datatype::size(handle).is_none().then_some(abi().err_type),
        }
    };
    if description.in_place().is_none() {
        return Some(if abi().family == Family::OpenMpi { abi().err_arg } else { abi().err_buffer });
    }
    let mut sides = description.send.iter().chain(&description.receive).filter(significant);
    sides.find_map(|side| (0..side.blocks).find_map(|index| fault(side, index)))
}

/// For a rank whose send and receive blocks differ in size. Hosts deliver what is sent, where there is room.
#[cold]
unsafe fn reconcile(
    collective: Collective,
    mut result: Translation,
    [send, receive]: [&Option<Side>; 2],
    room: usize,
) -> Translation {
    let call = &mut result.call;
    if call.bytes > room {
        (call.in_place, result.aliased, result.truncated) = (true, false, true);
        if collective == Scatter {
            call.output = Buffer::NONE;
        } else {
            (call.input, call.bytes) = (Buffer::NONE, room);
        }
        return result;
    }
    let sent = call.bytes;
    // SAFETY: these arguments have been read before.
    unsafe {
        match collective {
            Scatter => call.output = beginnings(receive, sent),
            Gather => {
                call.output = beginnings(receive, room);
                result.shortfall = Some(Box::new(Shortfall::Gathered(beginnings(receive, sent))));
            }
            _ => {
                (call.input, call.bytes) = (beginnings(send, sent), room);
                result.shortfall = Some(Box::new(Shortfall::Unpadded(sent)));
            }
        }
    }
    result
}

/// The first `bytes` of each of a side's equal blocks.
unsafe fn beginnings(side: &Option<Side>, bytes: usize) -> Buffer {
    let Some(side) = side else { return Buffer::NONE };
    // SAFETY: the side is significant.
    let typed = unsafe {
        side.block(0).filter(|_| bytes > 0).and_then(|(count, handle)| Some((count, datatype::lookup(handle)?)))
    };
    Buffer::blocks((0..side.blocks).map(|index| {
        let Some((count, datatype)) = &typed else { return nothing() };
        let start = side.base.wrapping_offset(((index * count) as isize).wrapping_mul(datatype.extent()));
        Buffer::typed(start, bytes, datatype.layout.clone())
    }))
}

#[inline(always)]
fn elements(datatype: &Datatype, base: Address, count: usize) -> Result<Buffer, Objection> {
    checked_bytes(base, count, datatype.size(), datatype.is_predefined())?;
    Ok(datatype.buffer(base, count))
}

/// The packed size of so many elements of this size.
#[inline(always)]
fn checked_bytes(base: Address, count: usize, size: usize, is_predefined: bool) -> Result<usize, Objection> {
    match count.checked_mul(size).filter(|&bytes| bytes <= isize::MAX as usize) {
        Some(1..) if (base as usize) < FIRST_PAGE && is_predefined => Err(Objection::NullBuffer),
        bytes => bytes.ok_or(Objection::Invalid),
    }
}

/// Hosts let the buffer and type of no data be anything, and programs rely on that.
#[inline(always)]
fn nothing() -> Buffer {
    Buffer::dense(std::ptr::dangling_mut(), 0)
}

/// Equal blocks as one buffer, and the size of each.
#[inline(always)]
unsafe fn regular(side: &Option<Side>) -> Result<(Buffer, Option<usize>), Objection> {
    let Some(side) = side else { return Ok((Buffer::NONE, None)) };
    // SAFETY: the side is significant.
    unsafe {
        let (count, handle) = side.block(0).ok_or(Objection::Invalid)?;
        if count == 0 {
            return Ok((nothing(), Some(0)));
        }
        let datatype = datatype::lookup(handle).ok_or(Objection::Invalid)?;
        let all = count.checked_mul(side.blocks).ok_or(Objection::Invalid)?;
        Ok((elements(&datatype, side.base, all)?, Some(count * datatype.size())))
    }
}

/// Gives a call that is not [regular](Description::is_regular) its input and output, in the memory that those have.
///
/// # Safety
/// This describes the current call.
#[inline(always)]
pub unsafe fn set_uneven(description: &Description, input: &mut Buffer, output: &mut Buffer) -> Result<(), Objection> {
    // SAFETY: both sides are significant.
    unsafe {
        set_side(&description.input(), input)?;
        set_side(&description.receive, output)
    }
}

#[inline(always)]
unsafe fn set_side(side: &Option<Side>, buffer: &mut Buffer) -> Result<(), Objection> {
    // SAFETY: the side is significant.
    unsafe {
        let Some(side) = side.as_ref().filter(|side| !side.is_in_place()) else {
            buffer.set(Buffer::NONE);
            return Ok(());
        };
        match (side.arrangement, side.edges) {
            (Arrangement::Uniform { .. }, None) if side.blocks == 1 => {
                buffer.set(regular(&Some(*side))?.0);
                Ok(())
            }
            // The usual case, in which no block needs a question of its own.
            (Arrangement::Varying { counts, displacements, datatype }, None)
                if side.has_arrays()
                    && let Some(unit) = datatype::known_dense_size(datatype) =>
            {
                buffer.set_blocks(
                    side.blocks,
                    #[inline(always)]
                    |index| {
                        let base =
                            side.base.wrapping_offset(displacements.get(index).wrapping_mul(unit as i64) as isize);
                        let count = usize::try_from(counts.get(index)).or(Err(Objection::Invalid))?;
                        Ok(Buffer::dense(base, checked_bytes(base, count, unit, true)?))
                    },
                )
            }
            // A copy made here lets the side stay in registers in the usual cases.
            _ => set_listed(Side { ..*side }, buffer),
        }
    }
}

/// One buffer for each block.
#[inline(never)]
unsafe fn set_listed(side: Side, buffer: &mut Buffer) -> Result<(), Objection> {
    let (mut known, mut passed) = (None::<Datatype>, 0usize);
    // SAFETY: the side is significant, and `block` has checked that its arrays are there.
    buffer.set_blocks(side.blocks, |index| unsafe {
        let (count, handle) = side.block(index).ok_or(Objection::Invalid)?;
        if count == 0 {
            return Ok(nothing());
        }
        let datatype = match &known {
            Some(datatype) if datatype.handle == handle => datatype,
            _ => known.insert(datatype::lookup(handle).ok_or(Objection::Invalid)?),
        };
        let (displacement, unit) = match side.arrangement {
            Arrangement::Uniform { .. } => (index.wrapping_mul(count) as isize, datatype.extent()),
            Arrangement::Adjacent { .. } => (passed as isize, datatype.extent()),
            Arrangement::Varying { displacements, .. } => (displacements.get(index) as isize, datatype.extent()),
            Arrangement::Mixed { displacements, .. } => (displacements.get(index) as isize, 1),
        };
        passed = passed.wrapping_add(count);
        elements(datatype, side.base.wrapping_offset(displacement.wrapping_mul(unit)), count)
    })
}
