//! The collectives: each call is described, given to the engine or to the host, and recorded.
//!
//! The choice rests on facts that are equal on all ranks: the communicator, the form, and the op with its type. A
//! rank whose own arguments are invalid raises the error here, since the host would wait for the others in vain.

mod attempt;
mod blocking;
mod cached;
mod choice;
pub mod description;
mod entries;
mod habits;
mod lookup;
mod narrow;
mod requested;
mod translate;
mod two_levels;

use std::ffi::c_int;

use allround_plan::Collective;

pub use self::blocking::blocking;
use self::description::Description;
pub use self::requested::requested;
use crate::host::Pass;
use crate::host::abi::{Address, Counts, Handle, abi};
use crate::object::comm::Communicator;

const INVALID: &str = "invalid arguments";

/// The parameters that a collective has in all its forms.
pub trait Arguments: Pass + Copy {
    /// Whether some are arrays of counts.
    const HAS_ARRAYS: bool;

    fn comm(&self) -> Handle;

    /// `None` if the root or the communicator does not suit the call.
    ///
    /// # Safety
    /// The program passed these arguments, and `comm` is theirs.
    unsafe fn describe<'a>(&self, collective: Collective, comm: &'a Communicator) -> Option<Description<'a>>;

    /// The buffers for sending and receiving, the root, and the other arguments. Counts are the first and the last of
    /// those, and are all left out if some are arrays.
    fn words(&self) -> ([Address; 2], c_int, [usize; 4]);

    /// Where the engine's input and output lie. In place, reduce_scatter has both in one buffer.
    #[inline(always)]
    fn buffers(&self) -> [Address; 2] {
        let [send, receive] = self.words().0;
        [if Self::HAS_ARRAYS && send as usize == abi().in_place { receive } else { send }, receive]
    }

    /// Only for a reduction.
    fn set_op(&mut self, _op: Handle) {}

    /// The arrays of counts, then of displacements, that the large-count form widens: for sending and receiving.
    fn arrays(&mut self) -> [Vec<&mut Counts>; 2];
}
