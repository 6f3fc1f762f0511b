//! Calls that are only recorded: point-to-point, one-sided, and those on requests. docs/counting.md has the rules.

mod completion;
mod control;
mod data;
mod envelope;
mod exchange;
mod io;
mod messages;
mod one_sided;
mod pending;
mod probes;
mod requests;
mod sites;
mod windows;

use std::ffi::c_int;

use allround_record::{Call, Entered, Link, Message, Recorder};
use allround_stack::{WordMap, word_map};
pub use data::bytes;
pub use envelope::bytes_unless_cancelled;
pub use pending::{track, track_persistent};
pub use sites::{site, start_sampling, stop_sampling};
pub use windows::lost_window;

use crate::abi::SUCCESS;
use crate::process::recorder;

/// Records `work` as the call that `describe` gives, which runs only if there is a recording.
#[inline(always)]
fn recorded(describe: impl FnOnce() -> Call, work: impl FnOnce() -> c_int) -> c_int {
    let Some(recorder) = recorder() else { return work() };
    let entered = recorder.enter(&describe());
    leave(entered, work())
}

#[inline(always)]
fn leave(mut entered: Entered, code: c_int) -> c_int {
    entered.end(code == SUCCESS);
    code
}

/// Counts a message, and ties the current call to it in this way.
#[inline(always)]
fn link(recorder: &Recorder, call: &Call, way: impl FnOnce(Message) -> Link) -> Option<Message> {
    recorder.number(call).inspect(|message| recorder.link(way(*message)))
}
