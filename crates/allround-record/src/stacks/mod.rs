//! Call stacks: of the sites, of the samples that show where a rank computes, and of where its threads are now.

pub(crate) mod layout;

use crate::CallSite;

/// What a recording knows beyond the innermost line of each call.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stacks {
    /// A tree, in which a frame's caller comes before it.
    pub frames: Vec<Frame>,
    /// For a site, the frame that called its function. Sites beyond the end have none.
    pub callers: Vec<Option<usize>>,
    pub sampling: Sampling,
    pub profile: Vec<Hotspot>,
    /// One for each thread that has been sampled.
    pub positions: Vec<Position>,
}

impl Stacks {
    /// The indices of a frame and its callers, innermost first.
    pub fn outwards(&self, frame: Option<usize>) -> impl Iterator<Item = usize> + '_ {
        std::iter::successors(frame, |frame| self.frames[*frame].caller)
    }
}

/// A function in the middle of its work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub place: CallSite,
    /// How many bytes before `place` its function starts, which groups the addresses of a stripped program.
    pub into_function: u32,
    pub caller: Option<usize>,
}

/// Whether the kernel sampled the rank while it ran. Sleeping threads and Python are seen without its help.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sampling {
    /// It was not asked to.
    #[default]
    Off,
    Granted,
    Denied,
}

/// The samples that found a rank at one instruction, between the same two calls, in gaps of like length.
///
/// A *gap* is the time from the end of one of a thread's calls to the start of its next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hotspot {
    /// For native code its place is the start of the function.
    pub frame: usize,
    /// From there to the instruction. `None` where that was folded away.
    pub offset: Option<u32>,
    /// The sites of the calls on either side of the gap.
    pub after: Option<usize>,
    pub before: Option<usize>,
    /// Rises by two when the length of the gaps doubles.
    pub gap_class: u8,
    pub samples: u64,
    /// The time that the samples stand for.
    pub nanoseconds: u64,
    /// How many whole gaps that time amounts to.
    pub gaps: f64,
}

/// The latest sample of a thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    pub thread: u32,
    pub at: u64,
    /// Asleep in a system call, and not running or waiting for a core.
    pub blocked: bool,
    /// Within a recorded call. The frames then begin at its site.
    pub in_call: bool,
    /// Innermost first.
    pub frames: Vec<CallSite>,
}
