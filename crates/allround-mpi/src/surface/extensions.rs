//! The entry points by which `allround tune`, `allround bench` and the tests ask about the engine within a job.

use std::ffi::{CStr, c_char, c_int};

use allround_plan::rules::RuleFile;

use crate::process::bootstrap;

/// Puts the first rule of a TOML text on trial, or none if it has none. Returns 1 if the rule that was on trial served
/// a call, 0 if it did not, and -1 if the engine is off or the text is bad.
///
/// # Safety
/// `rules` is a C string.
#[unsafe(export_name = "MPIX_Allround_try_rule")]
unsafe extern "C" fn try_rule(rules: *const c_char) -> c_int {
    // SAFETY: it is a C string.
    let text = unsafe { CStr::from_ptr(rules) }.to_string_lossy();
    crate::object::comm::call_cache::forget_all();
    match (bootstrap::service(), RuleFile::parse("trial", &text)) {
        (Ok(service), Ok(file)) => service.engine.rules().put_on_trial(file.rules.first()).into(),
        _ => -1,
    }
}

/// The network that the ranks have agreed on, as an index of `Network::ALL`, or -1 if the engine is off.
#[unsafe(export_name = "MPIX_Allround_network")]
extern "C" fn network() -> c_int {
    bootstrap::service().map_or(-1, |service| service.engine.rules().network() as c_int)
}

/// 1 if the rules in force are those for a node with more ranks than cores, 0 if not, and -1 if the engine is off.
#[unsafe(export_name = "MPIX_Allround_crowded")]
extern "C" fn crowded() -> c_int {
    bootstrap::service().map_or(-1, |service| service.engine.rules().is_crowded().into())
}

/// How often the engine has taken a path: `prepared`, `started`, `dataflow`, `unexpected`, or a protocol. It is -1 if the
/// engine is off.
///
/// # Safety
/// `path` is a C string.
#[unsafe(export_name = "MPIX_Allround_count")]
unsafe extern "C" fn count(path: *const c_char) -> i64 {
    let Ok(counts) = bootstrap::service().map(|service| service.engine.counts()) else { return -1 };
    // SAFETY: it is a C string.
    (match &*unsafe { CStr::from_ptr(path) }.to_string_lossy() {
        "prepared" => counts.prepared,
        "started" => counts.started,
        "dataflow" => counts.dataflow,
        "unexpected" => counts.unexpected,
        protocol => counts.protocols.get(protocol).copied().unwrap_or(0),
    }) as i64
}
