//! What every hook needs to record its call. docs/counting.md has the rules.

pub mod ready;
mod sites;

use std::borrow::Borrow;
use std::ffi::c_int;

use allround_record::{Call, Entered, Prepared, SamplingThread};
pub use sites::{site, site_at};

use crate::host::abi::SUCCESS;
use crate::process::recorder;

/// It runs from the start of MPI to its end.
pub static SAMPLING: SamplingThread = SamplingThread::new();

/// Records `work` as the call that `describe` gives, which runs only if there is a recording.
#[inline(always)]
pub fn recorded(describe: impl FnOnce() -> Call, work: impl FnOnce() -> c_int) -> c_int {
    let Some(recorder) = recorder() else { return work() };
    let mut entered = recorder.enter(&describe());
    leave(&mut entered, work())
}

#[inline(always)]
pub fn leave<'a>(entered: &mut Entered<'a, impl Borrow<Prepared<'a>>>, code: c_int) -> c_int {
    entered.end(code == SUCCESS);
    code
}
