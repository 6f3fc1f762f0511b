//! Where a rank's threads are when they are outside the library, from their latest samples.

use std::sync::Arc;

use allround_record::{InProgress, Recording, Sampling};

use crate::Frame;
use crate::symbols::SiteMap;

/// Threads are looked at several times in so many nanoseconds.
const FRESH: u64 = 400_000_000;

#[derive(Clone, Default)]
pub struct Position {
    /// Asleep in a system call. Otherwise it is running.
    pub is_blocked: bool,
    is_in_call: bool,
    /// Innermost first. Empty for a running thread where the kernel denies samples.
    pub stack: Vec<Arc<Frame>>,
}

impl Position {
    /// Whether the thread will go on by itself, and soon.
    fn naps(&self) -> bool {
        let names = self.stack.iter().take_while(|it| it.is_runtime()).filter_map(|it| it.function.as_deref());
        names.into_iter().any(|name| name.contains("sleep") || name.contains("yield"))
    }

    pub fn is_idle(&self) -> bool {
        self.is_blocked || self.is_in_call || self.naps()
    }

    /// The innermost function that a user would know, and the program's own line beneath a library.
    pub fn describe(&self) -> String {
        let state = if self.is_blocked { "blocked in a system call" } else { "computing" };
        let known = self.stack.iter().find(|frame| !frame.is_runtime() && frame.function.is_some());
        let own = self.stack.iter().find(|frame| frame.is_own && frame.line.is_some());
        match (known.or(self.stack.first()), own) {
            (Some(frame), Some(own)) if !frame.is_own => format!("{state} in {frame}, called from {own}"),
            (Some(frame), _) => format!("{state} in {frame}"),
            (None, _) => state.into(),
        }
    }
}

pub struct Threads<'a> {
    recording: &'a Recording,
    sites: &'a SiteMap,
}

impl<'a> Threads<'a> {
    pub fn of(recording: &'a Recording, sites: &'a SiteMap) -> Self {
        Self { recording, sites }
    }

    pub fn last_caller(&self) -> u32 {
        self.recording.events.last().map_or(0, |event| event.thread)
    }

    fn sampled(&self, thread: u32) -> Option<Position> {
        let last_sign = self.recording.elapsed - self.recording.silence;
        let mut all = self.recording.stacks.positions.iter().zip(self.sites.positions());
        let (found, stack) = all.find(|(it, _)| it.thread == thread && it.at.saturating_add(FRESH) >= last_sign)?;
        Some(Position { is_blocked: found.blocked, is_in_call: found.in_call, stack: stack.clone() })
    }

    /// `None` if nothing is sampled. A sleeping thread is seen without the kernel's help, so one that is not seen runs.
    pub fn position(&self, thread: u32) -> Option<Position> {
        self.sampled(thread).or_else(|| (self.recording.stacks.sampling != Sampling::Off).then(Position::default))
    }

    /// Another thread than that of this call, which is in none, and runs or has made one in the last nanoseconds.
    pub fn working_beside(&self, call: &InProgress, lately: u64) -> Option<u32> {
        let Recording { events, in_progress, stacks, elapsed, api, .. } = self.recording;
        let is_free = |thread: &u32| api.has_journal() && in_progress.iter().all(|it| it.thread != *thread);
        let callers = events.iter().rev().take_while(|it| it.start.saturating_add(lately) >= *elapsed);
        let is_running = |thread: &u32| self.sampled(*thread).is_some_and(|it| !it.is_blocked);
        let running = stacks.positions.iter().map(|it| it.thread).filter(is_running);
        // The first thread lives as long as the rank, and has stopped working only if it waits for another.
        let main = self.position(0).is_none_or(|it| !it.is_blocked || it.naps()) && call.thread != 0;
        main.then_some(0).into_iter().chain(running).chain(callers.map(|it| it.thread)).find(is_free)
    }
}
