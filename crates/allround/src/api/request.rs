//! Collectives in flight. Each owns its buffers, so that forgetting it leaks them and nothing worse.

use std::fmt;

use super::buffer::Owned;
use super::call::Verdict;
use super::error::{Result, require};
use super::member::{Member, Watch};
use crate::engine::{self, Caller, Form, Outcome, PreparedRef};

/// A started collective, from [`Call::start`](crate::Call::start).
///
/// It advances during any call on any communicator of this rank and, unless its op is a closure, in the background.
/// Dropping it waits for it.
#[must_use = "dropping a request waits for it, and loses its buffers and any error"]
pub struct Request<'c, I, O> {
    // Declared first, to be dropped before the buffers.
    flight: Flight<'c>,
    buffers: (I, O),
}

impl<'c, I: Owned, O: Owned> Request<'c, I, O> {
    pub(super) fn start(member: &'c Member, call: engine::Call, verdict: Verdict, input: I, output: O) -> Self {
        member.count_start();
        // SAFETY: the lengths are checked. The buffers' elements do not move with them, and are out of reach until
        // the flight has released the request.
        let request = unsafe { member.home.engine.start_once(&member.group, call, Form::Nonblocking, &mut ()) };
        Request { flight: Flight::new(member, request, verdict, true), buffers: (input, output) }
    }

    /// Advances the collective without waiting, and says whether it is complete.
    pub fn test(&mut self) -> Result<bool> {
        self.flight.test()
    }

    /// Waits for the collective, and gives back its input and output.
    pub fn wait(mut self) -> Result<(I, O)> {
        self.flight.wait()?;
        Ok(self.buffers)
    }
}

/// A collective that can be started again and again, from [`Call::persistent`](crate::Call::persistent).
///
/// Ranks may start several of these in different orders. Dropping one that is active waits for it.
#[must_use = "a persistent collective does nothing until it is started"]
pub struct Persistent<'c, I, O> {
    // Declared first, to be dropped before the buffers.
    flight: Flight<'c>,
    prepared: PreparedRef,
    buffers: (I, O),
}

impl<'c, I: Owned, O: Owned> Persistent<'c, I, O> {
    pub(super) fn prepare(member: &'c Member, call: engine::Call, verdict: Verdict, input: I, output: O) -> Self {
        let prepared = member.home.engine.prepare(&member.group, call, Form::Persistent);
        Persistent { flight: Flight::new(member, None, verdict, false), prepared, buffers: (input, output) }
    }

    /// Starts the collective without waiting for any peer. It is active until `wait` or `test` finds it complete.
    pub fn start(&mut self) -> Result<()> {
        let Flight { member, request, active, watch, .. } = &mut self.flight;
        require!(!*active, "a persistent collective cannot be started while it is active");
        member.usable()?;
        member.count_start();
        *active = true;
        *watch = Watch::new(member);
        // SAFETY: the lengths are checked and cannot change, and the buffers are out of reach while it is active.
        *request = unsafe { member.home.engine.start(&member.group, &self.prepared, [0; 2], &mut ()) };
        Ok(())
    }

    /// Advances the collective without waiting, and says whether it is inactive.
    pub fn test(&mut self) -> Result<bool> {
        self.flight.test()
    }

    /// Waits until the collective is inactive.
    pub fn wait(&mut self) -> Result<()> {
        self.flight.wait()
    }

    /// The elements of the input and the output. An error while the collective is active.
    pub fn buffers(&mut self) -> Result<(I::Slices<'_>, O::Slices<'_>)> {
        require!(!self.flight.active, "the buffers of a persistent collective are in use while it is active");
        Ok((self.buffers.0.slices(), self.buffers.1.slices()))
    }

    /// Waits until the collective is inactive, and gives back its input and output.
    pub fn into_buffers(mut self) -> Result<(I, O)> {
        self.flight.wait()?;
        Ok(self.buffers)
    }
}

impl<I, O> fmt::Debug for Request<'_, I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("active", &self.flight.active).finish_non_exhaustive()
    }
}

impl<I, O> fmt::Debug for Persistent<'_, I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Persistent").field("active", &self.flight.active).finish_non_exhaustive()
    }
}

/// The engine uses the buffers only while this is `active`.
struct Flight<'c> {
    member: &'c Member,
    /// `None` unless the engine is at work on it.
    request: Option<engine::Request>,
    verdict: Verdict,
    watch: Watch<'c>,
    active: bool,
    /// How the last run ended.
    result: Result<()>,
}

impl<'c> Flight<'c> {
    fn new(member: &'c Member, request: Option<engine::Request>, verdict: Verdict, active: bool) -> Self {
        Flight { member, request, verdict, watch: Watch::new(member), active, result: Ok(()) }
    }

    fn test(&mut self) -> Result<bool> {
        if self.active {
            let engine = &self.member.home.engine;
            engine.progress();
            if self.request.as_ref().is_none_or(|request| engine.is_done(request)) {
                self.land(Ok(()));
            } else if let Err(error) = self.watch.poll() {
                self.land(Err(error));
            }
        }
        self.result.clone().map(|()| !self.active)
    }

    fn wait(&mut self) -> Result<()> {
        if self.active {
            let waited = self.request.as_ref().map_or(Ok(()), |it| self.member.home.engine.wait(it, &mut self.watch));
            self.land(waited);
        }
        self.result.clone()
    }

    fn land(&mut self, waited: Result<(), engine::Error>) {
        let ending = waited.and(self.release());
        // The verdict may resume a closure's panic, so the state is settled first.
        self.active = false;
        self.result = self.member.usable();
        self.result = self.verdict.give(self.member, ending);
    }

    fn release(&mut self) -> Result<Outcome, engine::Error> {
        self.request.take().map_or(Ok(Outcome::default()), |request| self.member.home.engine.release(request))
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        /// Also if the wait resumes a closure's panic.
        struct Release<'a, 'c>(&'a mut Flight<'c>);
        impl Drop for Release<'_, '_> {
            fn drop(&mut self) {
                let _ = self.0.release();
            }
        }
        let guard = Release(self);
        if guard.0.active && std::thread::panicking() {
            guard.0.member.thread_panicked();
        } else {
            // An error has broken the communicator, so the next call reports it.
            let _ = guard.0.wait();
        }
    }
}
