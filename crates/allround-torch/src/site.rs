//! Finds where the program made a call: its first line outside PyTorch.

use std::cell::RefCell;
use std::fmt;

use allround_record::{LiveFrame, Site};
use allround_stack::{Callers, Frame, Name, Origin, first_above_torch};

use crate::process::Process;

/// The end of a `file:line`, in words that peers can read from shared memory. The default is an unknown line.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Line(pub [u64; Self::WORDS]);

impl Line {
    pub const WORDS: usize = 7;

    fn of(frame: &Frame) -> Self {
        let Frame::Source(source) = frame else { return Self::default() };
        let text = format!("{}:{}", source.file.rsplit('/').next().unwrap_or_default(), source.line);
        let end = &text.as_bytes()[text.ceil_char_boundary(text.len().saturating_sub(size_of::<Self>()))..];
        let mut line = Self::default();
        bytemuck::bytes_of_mut(&mut line.0)[..end.len()].copy_from_slice(end);
        line
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = String::from_utf8_lossy(bytemuck::bytes_of(&self.0));
        f.write_str(if *self == Self::default() { "an unknown line" } else { text.trim_end_matches('\0') })
    }
}

thread_local! {
    /// With the address of the process whose recording the sites belong to.
    static CALLERS: RefCell<(usize, Callers<(Site, Line)>)> = RefCell::default();
}

/// Errors name the line even where nothing is recorded.
#[inline(never)]
pub fn here(process: Option<&'static Process>) -> (Site, Line) {
    let mut found = None;
    let _ = CALLERS.try_with(|known| {
        let Ok(mut known) = known.try_borrow_mut() else { return };
        let owner = process.map_or(0, |process| std::ptr::from_ref(process).addr());
        if known.0 != owner {
            *known = (owner, Callers::default());
            process.inspect(|process| process.sampling.enlist(&process.recorder));
        }
        Origin::here(&mut |origin| {
            // SAFETY: the origin is that of the call which runs this closure.
            found = unsafe { known.1.identify(origin, |frames, calls| name(process, frames, calls)) }
        });
    });
    found.unwrap_or((Site::UNKNOWN, Line::default()))
}

#[cold]
fn name(process: Option<&Process>, frames: &[Frame], calls: u32) -> Name<(Site, Line)> {
    // A thread of PyTorch's own has no line of the program.
    let is_torch = |frame: &Frame| matches!(frame, Frame::Source(line) if line.file.contains("/torch/"));
    let first = first_above_torch(frames).or_else(|| frames.iter().rposition(is_torch));
    let frames = &frames[first.unwrap_or(frames.len())..];
    let line = frames.first().map(Line::of).unwrap_or_default();
    match process.map_or(Ok(Site::UNKNOWN), |process| process.recorder.stack_site(&LiveFrame::of_site(frames), calls)) {
        Ok(site) => Name::Final((site, line)),
        Err(site) => Name::ForNow((site, line)),
    }
}
