//! What hosts let programs do although the standard does not. Each case was found by trying it on every host.

use allround_plan::Collective::*;

use super::description::{Description, Side};
use crate::host::abi::{Family, abi};
use crate::object::datatype;

/// The call that the host would take an invalid one for, if there is one.
///
/// # Safety
/// This describes the current call.
#[cold]
pub unsafe fn amend<'a>(description: &Description<'a>) -> Description<'a> {
    let mut amended = *description;
    // SAFETY: the description is that of the current call, so its arrays and handles are valid. A side that is wrongly
    // in place has its other arguments.
    unsafe {
        let is_empty =
            |side: &Side| (0..side.blocks).all(|index| side.block(index).is_some_and(|(count, _)| count == 0));
        let scatters = matches!(description.collective, Scatter | Scatterv);
        let (marked, other) = if scatters {
            (&mut amended.receive, &mut amended.send)
        } else {
            (&mut amended.send, &mut amended.receive)
        };
        let may_be_in_place = other.is_some() && !description.collective.is_neighborhood();
        for side in other.iter_mut().chain(marked.iter_mut().filter(|_| !may_be_in_place)) {
            if side.is_in_place() && is_empty(side) {
                side.base = std::ptr::null_mut();
            }
        }
        if scatters && abi().family == Family::OpenMpi {
            let sides = amended.send.iter().chain(&amended.receive).filter(|side| !side.is_in_place());
            let blocks = sides.flat_map(|side| (0..side.blocks).filter_map(|index| side.block(index)));
            blocks.filter(|&(count, _)| count > 0).for_each(|(_, handle)| datatype::commit(handle));
        }
    }
    amended
}
