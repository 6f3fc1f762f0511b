//! The tree of frames, and the sites that stand for whole stacks.

use std::collections::BTreeMap;

use allround_stack::Frame;

use super::catalog::Catalog;
use super::tables::Tables;
use super::{Books, Recorder};
use crate::Site;
use crate::format::{Section, halves};

/// A frame of a running program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LiveFrame<'a> {
    /// Like a return address, each is one more than an address within the instruction that it means.
    Code {
        address: usize,
        function: usize,
    },
    Source {
        file: &'a str,
        line: u32,
        function: &'a str,
    },
}

impl<'a> LiveFrame<'a> {
    /// The innermost frames of a stack, as many as a site has.
    pub fn of_site(frames: &'a [Frame]) -> Vec<Self> {
        const MOST_FRAMES: usize = 24;
        Self::all(&frames[..frames.len().min(MOST_FRAMES)])
    }

    pub(super) fn all(frames: &'a [Frame]) -> Vec<Self> {
        let frames = frames.iter().map(|frame| match *frame {
            Frame::Code { address, function } => Self::Code { address, function },
            Frame::Source(ref line) => Self::Source { file: &line.file, line: line.line, function: &line.function },
        });
        frames.collect()
    }
}

/// Who adds a frame. Each has half of the table, so that neither can crowd the other out.
#[derive(Clone, Copy)]
pub(super) enum Share {
    Sites,
    Profile,
}

#[derive(Default)]
pub(super) struct Frames {
    /// By caller and the words of the place.
    known: BTreeMap<(u16, [u64; 2]), u16>,
    added: [usize; 2],
}

impl Frames {
    /// How much of its half a user has taken.
    pub fn fullness(&self, tables: &Tables, share: Share) -> f64 {
        self.added[share as usize] as f64 / (tables.frames.len() / 2).max(1) as f64
    }

    /// Follows a stack from its outermost frame, and adds the missing ones if there is a `share` for them. Gives the
    /// innermost frame that the tree has, or 0, and whether that is the stack's own innermost.
    pub fn follow<'a>(
        &mut self,
        (tables, catalog): (&Tables, &mut Catalog),
        inwards: impl Iterator<Item = LiveFrame<'a>>,
        share: Option<Share>,
    ) -> (u16, bool) {
        let (mut caller, mut previous) = (0, None);
        // The depth of a recursion would only multiply the stacks.
        for frame in inwards.filter(|frame| previous.replace(*frame) != Some(*frame)) {
            let share = share.filter(|share| self.fullness(tables, *share) < 1.0);
            let place = catalog.place(tables, frame);
            let found = self.known.get(&(caller, place)).copied().or_else(|| {
                let share = share?;
                let into_function = match frame {
                    LiveFrame::Code { address, function } => address.wrapping_sub(function).try_into().unwrap_or(0),
                    LiveFrame::Source { .. } => 0,
                };
                let record = [place[0], place[1], halves(into_function, caller.into())];
                let index = tables.append(Section::Frames, &tables.frames, record)? as u16;
                self.added[share as usize] += 1;
                self.known.insert((caller, place), index);
                Some(index)
            });
            let Some(found) = found else { return (caller, false) };
            caller = found;
        }
        (caller, true)
    }
}

impl Recorder {
    /// The site of a call from this stack, innermost frame first, which has been seen `calls` times. It takes a lock.
    ///
    /// As room runs out, a stack must be ever more frequent to get a site of its own. Until then it gets `Err` with
    /// the site of its innermost frame alone.
    pub fn stack_site(&self, stack: &[LiveFrame], calls: u32) -> Result<Site, Site> {
        let Some((&innermost, callers)) = stack.split_first() else { return Ok(Site::UNKNOWN) };
        let tables = &self.tables;
        let site = self.with_books(|Books { catalog, frames, .. }| {
            let taken = |section, capacity: usize| tables.used(section) as f64 / capacity as f64;
            let fullness = taken(Section::Sites, tables.sites.len())
                .max(taken(Section::Rows, tables.rows.len()) * 2.0 / 3.0)
                .max(frames.fullness(tables, Share::Sites) * 2.0 / 3.0);
            let is_welcome = calls >= calls_needed(fullness);
            let inwards = callers.iter().rev().copied();
            let (caller, is_whole) = frames.follow((tables, catalog), inwards, is_welcome.then_some(Share::Sites));
            let own = is_whole.then(|| catalog.called_site(tables, innermost, caller, is_welcome)).flatten();
            own.ok_or_else(|| catalog.called_site(tables, innermost, 0, true).unwrap_or(Site::UNKNOWN))
        });
        site.unwrap_or(Ok(Site::UNKNOWN))
    }
}

fn calls_needed(fullness: f64) -> u32 {
    match (fullness * 8.0) as u32 {
        0..2 => 1,
        2 => 16,
        3 => 256,
        4 => 4096,
        _ => u32::MAX,
    }
}
