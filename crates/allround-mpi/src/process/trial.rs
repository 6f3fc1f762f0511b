//! The entry points by which `allround tune` and `allround bench` ask about the rules within a job.

use std::ffi::{CStr, c_char, c_int};

use allround_plan::rules::RuleFile;

use super::meeting;

/// Puts the first rule of a TOML text on trial, or none if it has none. Returns 1 if the rule that was on trial served
/// a call, 0 if it did not, and -1 if the engine is off or the text is bad.
///
/// # Safety
/// `rules` is a C string.
#[unsafe(export_name = "MPIX_Allround_try_rule")]
unsafe extern "C" fn try_rule(rules: *const c_char) -> c_int {
    // SAFETY: the caller's promise.
    let text = unsafe { CStr::from_ptr(rules) }.to_string_lossy();
    crate::collective::memo::forget_all();
    match (meeting::service(), RuleFile::parse("trial", &text)) {
        (Ok(service), Ok(file)) => service.engine.rules().put_on_trial(file.rules.first()).into(),
        _ => -1,
    }
}

/// The network that the ranks have agreed on, as an index of `Network::ALL`, or -1 if the engine is off.
#[unsafe(export_name = "MPIX_Allround_network")]
extern "C" fn network() -> c_int {
    meeting::service().map_or(-1, |service| service.engine.rules().network() as c_int)
}
