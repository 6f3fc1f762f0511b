//! From the engine's results to MPI's error classes.

use std::ffi::c_int;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use allround::engine::{Error, Field, Outcome};
use allround_plan::Collective;

use super::Communicator;
use crate::host::abi::{SUCCESS, abi};
use crate::process::{process, recorder};
use allround_guest::warn;

/// Prints what the program's error handler cannot know, and gives the class to raise.
#[inline]
pub fn class_of(
    result: &Result<Outcome, Error>,
    truncated: bool,
    collective: Collective,
    comm: &Communicator,
) -> c_int {
    match result {
        Ok(Outcome { short: None, .. }) if !truncated => SUCCESS,
        _ => unusual(result, truncated, collective, comm),
    }
}

#[cold]
fn unusual(result: &Result<Outcome, Error>, truncated: bool, collective: Collective, comm: &Communicator) -> c_int {
    static SHORT_REPORTED: AtomicBool = AtomicBool::new(false);
    let (name, rank) = (collective.name(), process().map_or(0, |process| process.rank));
    // `sides` has a rank for each way in which the call was made, if that is what is wrong.
    let complain = |message: &dyn std::fmt::Display, sides: Option<&[u32]>| {
        if !comm.complained.swap(true, Relaxed) {
            let lines = sides.and_then(|sides| record_mismatch(&message.to_string(), sides));
            warn(format_args!("{message}{}", lines.unwrap_or_default()));
        }
    };
    match result {
        Err(error) => {
            match error {
                Error::Mismatch(mismatch) => complain(error, Some(&mismatch.sides)),
                Error::Truncated { .. } => complain(error, Some(&[rank])),
                _ => complain(error, None),
            }
            match error {
                Error::Mismatch(mismatch) if mismatch.field == Field::Root => abi().err_root,
                Error::Mismatch(mismatch) if mismatch.field == Field::Op => abi().err_op,
                Error::Mismatch(mismatch) if mismatch.field == Field::Size => abi().err_truncate,
                Error::Truncated { .. } => abi().err_truncate,
                Error::OutOfMemory(..) => abi().err_no_mem,
                _ => abi().err_other,
            }
        }
        Ok(_) if truncated => {
            let message = format_args!("the sizes differ in {name}: rank {rank} sends larger blocks than it receives");
            complain(&message, Some(&[rank]));
            abi().err_truncate
        }
        Ok(outcome) => {
            if let Some((sent, expected)) = outcome.short
                && !SHORT_REPORTED.swap(true, Relaxed)
            {
                warn(format_args!("in {name}, rank {rank} expected {expected} bytes but was sent {sent}; carrying on"));
            }
            SUCCESS
        }
    }
}

/// Gives the source lines of these ranks' calls. Reading debug information is left to the command, which gives up
/// after a few seconds.
fn record_mismatch(message: &str, ranks: &[u32]) -> Option<String> {
    let recorder = recorder()?;
    recorder.note_mismatch(message);
    let mut command = Command::new(std::env::var_os("ALLROUND_COMMAND")?);
    command.env_clear().arg("mismatch-lines").arg(recorder.path()).args(ranks.iter().map(u32::to_string));
    let lines = String::from_utf8(command.output().ok()?.stdout).ok()?;
    (!lines.is_empty()).then(|| format!("; {}", lines.trim_end()))
}
