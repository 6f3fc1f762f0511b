//! What hosts let programs do although the standard does not. Each case was found by trying it on every host.

use allround::engine::Leniency;
use allround_plan::Collective::{self, *};

use super::description::{Description, Side};
use crate::abi::{Family, abi};
use crate::{datatype, host};

pub fn leniency() -> Leniency {
    const OPEN_MPI_4: &[Collective] = &[Gatherv, Scatterv, Alltoallw, NeighborAllgather, NeighborAlltoall];
    const OPEN_MPI: &[Collective] = &[Gatherv, Scatterv, Alltoallv, Alltoallw, NeighborAllgather, NeighborAlltoall];
    const MPICH: &[Collective] = &[Gatherv, Scatterv, Alltoallv, Alltoallw];
    let omits_empty_blocks = match host::library().and_then(|library| library.version.strip_prefix("Open MPI v")) {
        Some(release) if release.starts_with(['2', '3', '4']) => OPEN_MPI_4,
        Some(_) => OPEN_MPI,
        None => MPICH,
    };
    Leniency { omits_empty_blocks }
}

/// Whether a nonblocking call without data may still have to send. Open MPI's root of a gather waits for empty blocks.
pub fn sends_empty_blocks(collective: Collective) -> bool {
    collective == Gather && abi().family == Family::OpenMpi
}

/// The call that the host would take an invalid one for, if there is one.
///
/// # Safety
/// This describes the current call.
#[cold]
pub unsafe fn amend<'a>(description: &Description<'a>) -> Description<'a> {
    let mut amended = *description;
    // SAFETY: the caller's promise. A side that is wrongly in place has its other arguments.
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
