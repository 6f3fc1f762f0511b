//! Finds where the program made a call: its own Python frames, or else the native ones beyond NCCL.

use std::cell::RefCell;

use allround_record::LiveFrame;
use allround_record::nccl::Recorder;
use allround_stack::{Callers, Frame, Name, Origin, first_above_torch};

use super::contexts::Context;
use crate::{host, process};

/// PyTorch has dozens of native frames between a script and NCCL.
const DEPTH: usize = 64;

thread_local! {
    /// By recording, since each has a recording of its own.
    static CALLERS: RefCell<Vec<Callers<u16, DEPTH>>> = const { RefCell::new(Vec::new()) };
}

/// 0 if it is not known. To be called on the program's own thread.
#[inline(never)]
pub fn site(context: Context) -> u16 {
    let mut site = None;
    let _ = CALLERS.try_with(|all| {
        let (Ok(mut all), recording) = (all.try_borrow_mut(), usize::from(context.recording)) else { return };
        if all.len() <= recording {
            all.resize_with(recording + 1, Callers::default);
        }
        Origin::here(&mut |origin| {
            // SAFETY: the origin is that of the call which runs this closure.
            site = unsafe { all[recording].identify(origin, |frames, calls| name(context.recorder, frames, calls)) }
        });
    });
    site.unwrap_or(0)
}

#[cold]
fn name(recorder: &Recorder, frames: &[Frame], calls: u32) -> Name<u16> {
    let first = first_above_torch(frames).or_else(|| beyond_nccl(frames));
    let frames = &frames[first.unwrap_or(frames.len())..];
    recorder.site(&LiveFrame::of_site(frames), calls).map_or_else(Name::ForNow, Name::Final)
}

/// `None` where NCCL is no library of its own, since its frames cannot then be told from the program's.
fn beyond_nccl(frames: &[Frame]) -> Option<usize> {
    let base = process::current()?.library.base;
    let is_nccls = |frame: &Frame| {
        let Frame::Code { address, .. } = frame else { return false };
        let (path, own) = host::object_at(std::ptr::without_provenance(*address));
        own == base && path.to_string_lossy().contains("ccl.so")
    };
    Some(frames.iter().rposition(is_nccls)? + 1)
}
