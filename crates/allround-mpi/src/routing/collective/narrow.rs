//! Forwards a large-count collective to a host that has only the plain one.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Mutex;

use allround_plan::Collective;

use super::Arguments;
use super::description::Description;
use crate::host::abi::{Counts, Handle};
use allround_guest::lock;

/// Copies of a call's arrays, as `int`.
#[derive(Default)]
pub struct Narrowed(Vec<Vec<c_int>>);

impl Narrowed {
    /// Points `args` at copies of those arrays that are significant. A value that does not fit makes a count
    /// negative, for the host to refuse.
    ///
    /// # Safety
    /// `description` is that of `args`, which the program passed.
    #[cold]
    pub unsafe fn of(args: &mut impl Arguments, description: &Description) -> Self {
        let mut copies = Vec::new();
        for (arrays, side) in args.arrays().into_iter().zip([&description.send, &description.receive]) {
            let counts_matter = description.collective == Collective::ReduceScatter;
            let Some(side) = side.filter(|side| counts_matter || !side.is_in_place()) else { continue };
            let counts = copies.len();
            for array in arrays.into_iter().filter(|array| !array.is_null()) {
                // SAFETY: the description is that of the current call, so its arrays and handles are valid: a
                // significant array has an entry for each block.
                let values = (0..side.blocks).map(|index| c_int::try_from(unsafe { array.get(index) }).ok());
                let values: Vec<_> = values.collect();
                copies.push(values.iter().map(|value| value.unwrap_or(-1)).collect::<Vec<_>>());
                for (count, value) in copies[counts].iter_mut().zip(values) {
                    if value.is_none() && *count != 0 {
                        *count = -1;
                    }
                }
                *array = Counts::narrow(copies[copies.len() - 1].as_ptr());
            }
        }
        Self(copies)
    }

    /// The host may read the arrays for as long as the request exists, which is over when its handle is given out
    /// again. Hosts reuse a few handles, so little is kept.
    pub fn keep_for(self, request: Handle) {
        static KEPT: Mutex<BTreeMap<usize, Narrowed>> = Mutex::new(BTreeMap::new());
        if !self.0.is_empty() {
            lock(&KEPT).insert(request.0, self);
        }
    }
}
