//! The short way for a call that its communicator has a [`Memo`] of, and the making of memos.

use std::ffi::c_int;

use allround::engine::{Bases, Buffer, Error, Host};
use allround_plan::{Choice, Collective};
use allround_record::{Call, Prepared, Served, Site, Visit};

use super::description::{Arrangement, Side};
use super::memo::{Memo, Recalled, Way};
use super::{Attempt, INVALID, Refusal, Translation, class_of};
use crate::abi::{Handles, SUCCESS};
use crate::comm::{Communicator, Seat};
use crate::process::{Anchor, recorder};
use crate::request::{self, Operation};
use crate::surface::Invocation;
use crate::{datatype, device, op, traffic};

impl Attempt<'_> {
    /// # Safety
    /// This is the current call, with buffers at `bases`, and `decision` is how it is served.
    #[cold]
    pub(super) unsafe fn memo(
        &self,
        bases: Bases,
        decision: &Result<(&Seat, Translation, &'static Choice), Refusal>,
    ) -> Memo {
        let (way, served) = match decision {
            _ if !self.names_only_predefined_objects() => return Memo { way: Way::Usual, recorded: None },
            Ok((seat, Translation { call, copies, truncated, .. }, choice)) => {
                let is_at = |buffer: &Buffer, base| buffer.bytes() == 0 || buffer.address() == base;
                let needs_care = copies.is_some() || *truncated || device::is_possible();
                let is_direct = !needs_care && is_at(&call.input, bases[0]) && is_at(&call.output, bases[1]);
                let routine = is_direct.then(|| seat.service.engine.routine(&seat.group, call)).flatten();
                (routine.map(Box::new).map_or(Way::Usual, Way::Engine), Served::Engine(&*choice.credit))
            }
            Err(Refusal::ToHost(reason)) if *reason != INVALID => (Way::Host, Served::Host(*reason)),
            Err(_) => return Memo { way: Way::Usual, recorded: None },
        };
        let recorded = recorder().and_then(|recorder| {
            // SAFETY: the caller's promise.
            let call = unsafe { self.record(served) };
            Some((recorder, recorder.prepare(&call)?, call))
        });
        Memo { way, recorded }
    }

    /// The handle of any other may come to mean something else.
    fn names_only_predefined_objects(&self) -> bool {
        let Some(description) = &self.description else { return false };
        let reduces = description.collective.reduces();
        let is_predefined = |side: &Side| match side.arrangement {
            Arrangement::Uniform { datatype, .. } => {
                side.is_in_place() && !reduces || datatype::is_known_predefined(datatype)
            }
            _ => false,
        };
        description.send.iter().chain(&description.receive).all(is_predefined)
            && (!reduces || op::predefined(description.op).is_some())
    }
}

/// A call's recording, which starts once its first messages are on their way.
struct Caller<'a> {
    invocation: Invocation,
    anchor: &'a Anchor,
    memo: &'a Memo,
    /// For a call that has come by another stack than the memo's.
    other: Option<Prepared<'static>>,
    site: Site,
    visit: Visit<'static>,
}

impl<'a> Caller<'a> {
    #[inline(always)]
    fn new(invocation: Invocation, comm: &'a Communicator, memo: &'a Memo) -> Self {
        Self { invocation, anchor: comm.anchor, memo, other: None, site: Site::UNKNOWN, visit: Visit::NONE }
    }

    #[inline(always)]
    fn finish(&mut self, succeeded: bool) {
        if let Some((recorder, usual, _)) = &self.memo.recorded {
            recorder.finish(
                self.other.as_ref().unwrap_or(usual),
                std::mem::replace(&mut self.visit, Visit::NONE),
                succeeded,
            );
        }
    }
}

impl Host for Caller<'_> {
    fn poll(&mut self) -> Result<(), Error> {
        self.anchor.poll();
        Ok(())
    }

    #[inline(always)]
    fn published(&mut self) {
        if let Some((recorder, usual, call)) = &self.memo.recorded {
            self.site = traffic::site(self.invocation);
            if self.site != call.site {
                self.other = recorder.prepare(&Call { site: self.site, ..*call });
            }
            self.visit = recorder.begin(self.other.as_ref().unwrap_or(usual));
        }
    }
}

/// # Safety
/// The memo is of the current call, which is blocking and has its buffers at `bases`. Its way is the engine.
#[inline(never)]
pub unsafe fn on_engine(
    call: Invocation,
    comm: &Communicator,
    memo: Recalled,
    collective: Collective,
    bases: Bases,
) -> c_int {
    let (Ok(seat), Way::Engine(routine)) = (&comm.seat, &memo.way) else { unreachable!("a routine needs a seat") };
    let mut caller = Caller::new(call, comm, &memo);
    // SAFETY: the caller's promise: the program leaves its buffers to us until we return.
    let result = unsafe { seat.service.engine.repeat(&seat.group, routine, bases, &mut caller) };
    let class = class_of(&result, false, collective, comm);
    caller.finish(class == SUCCESS);
    drop(memo);
    if class == SUCCESS { SUCCESS } else { comm.raise(class) }
}

#[inline(always)]
pub fn on_host(call: Invocation, comm: &Communicator, memo: Recalled, forward: impl FnOnce() -> c_int) -> c_int {
    let mut caller = Caller::new(call, comm, &memo);
    caller.published();
    let code = forward();
    caller.finish(code == SUCCESS);
    code
}

/// # Safety
/// As for [`on_engine`], but the call is nonblocking, and `place` is where it wants its request.
#[inline(never)]
pub unsafe fn start(
    call: Invocation,
    comm: &Communicator,
    memo: Recalled,
    collective: Collective,
    bases: Bases,
    place: Handles,
) -> c_int {
    let (Ok(seat), Way::Engine(routine)) = (&comm.seat, &memo.way) else { unreachable!("a routine needs a seat") };
    let (engine, mut caller) = (&seat.service.engine, Caller::new(call, comm, &memo));
    // SAFETY: the caller's promise. A request that is made fills `place`.
    let made = unsafe {
        match engine.start_routine(&seat.group, routine, bases, &mut caller) {
            None => request::hand_out_finished(comm, place),
            Some(started) => {
                let mut started = Some(started);
                let adopt = |comm| Operation::of_routine(comm, collective, started.take().expect("it is taken once"));
                let made = request::hand_out(comm, place, adopt);
                started.into_iter().for_each(|unwanted| engine.release(unwanted));
                if let (true, Some((_, _, origin))) = (made, &memo.recorded) {
                    traffic::track(place.get(0), &Call { site: caller.site, ..*origin }, caller.visit.sequence());
                }
                made
            }
        }
    };
    caller.finish(made);
    drop(memo);
    if made { SUCCESS } else { comm.raise(crate::abi::abi().err_other) }
}
