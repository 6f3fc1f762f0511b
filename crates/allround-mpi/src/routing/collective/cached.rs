//! The short way for a call that its communicator has cached.

use std::ffi::c_int;

use allround_record::{Entered, Prepared};
use allround_stack::Origin;

use super::requested::ask_host;
use crate::host::abi::{Address, Handle, Handles, SUCCESS, abi};
use crate::object::comm::call_cache::{Cached, Hit, Recorded, Route};
use crate::object::comm::{Communicator, class_of};
use crate::object::held::Hold;
use crate::object::request::pending::{self, State};
use crate::object::request::{self, EngineWork, Operation};
use crate::process::recorder;
use crate::{device, recording};

/// Whether the entry's prepared call can run on these buffers. Those on a device need copies.
#[inline(always)]
pub fn is_for_engine(cached: &Cached, buffers: [Address; 2]) -> bool {
    let Route::Engine(prepared, _) = &cached.route else { return false };
    !(device::is_possible() && device::is_met(prepared.call(), cached.shifts(buffers)))
}

/// A call's recording, which starts once its first messages are on their way.
struct Caller<'a> {
    origin: Origin,
    /// Until then.
    recorded: Option<&'a mut Recorded>,
    entered: Option<Entered<'static, &'a Prepared<'static>>>,
}

impl<'a> Caller<'a> {
    #[inline(always)]
    fn new(origin: Origin, recorded: &'a mut Option<Recorded>) -> Self {
        Self { origin, recorded: recorded.as_mut(), entered: None }
    }

    /// For a call that has made a request which is still pending.
    #[inline(always)]
    fn leaves_pending(&self, request: Handle) {
        if let Some(entered) = &self.entered
            && let Some(origin) = entered.movement()
        {
            pending::insert(request, origin, State::of_collective(entered.sequence()));
        }
    }

    #[inline(always)]
    fn finish(self, succeeded: bool) {
        if let Some(mut entered) = self.entered {
            entered.end(succeeded);
        }
    }
}

impl allround::engine::Caller for Caller<'_> {
    #[inline(always)]
    fn published(&mut self) {
        if let (None, Some(recorded), Some(recorder)) = (&self.entered, self.recorded.take(), recorder()) {
            self.entered = Some(recorder.enter_prepared(recorded.at(recording::site_at(self.origin))));
        }
    }
}

/// Those for sending and for receiving. A pair travels in registers, where an array would not.
type Buffers = (Address, Address);

/// # Safety
/// The entry is of the current call, which is blocking and has these buffers. Its route is the engine.
#[inline(never)]
pub unsafe fn on_engine(comm: &Communicator, mut hit: Hit, buffers: Buffers, origin: Origin) -> c_int {
    let shifts = hit.shifts(buffers.into());
    let Cached { route, recorded, held, .. } = &mut *hit;
    let hold = held.map(Hold::new);
    let (Ok(served), Route::Engine(prepared, _)) = (&comm.engine_group, &*route) else { unreachable!("it was served") };
    let (engine, mut caller) = (&served.service.engine, Caller::new(origin, recorded));
    // SAFETY: the program leaves its buffers to us until we return, and the key says that they have the same shape.
    let class = match unsafe { engine.start(&served.group, prepared, shifts, &mut caller) } {
        None => SUCCESS,
        Some(request) => {
            class_of(&engine.finish(request, &mut { comm.anchor }), false, prepared.call().collective, comm)
        }
    };
    caller.finish(class == SUCCESS);
    // The error handler may never return.
    drop((hit, hold));
    if class == SUCCESS { SUCCESS } else { comm.raise(class) }
}

#[inline(never)]
pub fn on_host(mut hit: Hit, origin: Origin, forward: &dyn Fn() -> c_int) -> c_int {
    let mut caller = Caller::new(origin, &mut hit.recorded);
    allround::engine::Caller::published(&mut caller);
    let code = forward();
    caller.finish(code == SUCCESS);
    code
}

/// # Safety
/// As for [`on_engine`], but the call is nonblocking, and `place` is where it wants its request.
#[inline(never)]
pub unsafe fn start(comm: &Communicator, mut hit: Hit, buffers: Buffers, origin: Origin, place: Handles) -> c_int {
    let shifts = hit.shifts(buffers.into());
    let Cached { route, recorded, held, .. } = &mut *hit;
    let hold = held.map(Hold::new);
    let (Ok(served), Route::Engine(prepared, _)) = (&comm.engine_group, &*route) else { unreachable!("it was served") };
    let (engine, mut caller) = (&served.service.engine, Caller::new(origin, recorded));
    // SAFETY: the program leaves its buffers to us until the request is complete. One that is made fills `place`.
    let made = unsafe {
        match engine.start(&served.group, prepared, shifts, &mut caller) {
            None => {
                drop(hold);
                request::hand_out_finished(comm, place)
            }
            started => {
                let work = EngineWork::started(engine, prepared, started, hold);
                let made = request::hand_out(comm, place, |comm| Operation::on_engine(comm, work));
                if made {
                    caller.leaves_pending(place.get(0));
                }
                made
            }
        }
    };
    caller.finish(made);
    drop(hit);
    if made { SUCCESS } else { comm.raise(abi().err_other) }
}

/// # Safety
/// The entry is of the current call, which is nonblocking and wants its request at `place`. `forward` gives it to the host.
#[inline(never)]
pub unsafe fn start_on_host(mut hit: Hit, origin: Origin, place: Handles, forward: &dyn Fn() -> c_int) -> c_int {
    let mut caller = Caller::new(origin, &mut hit.recorded);
    allround::engine::Caller::published(&mut caller);
    // SAFETY: the same contract.
    let (code, request) = unsafe { ask_host(place, forward) };
    if let (SUCCESS, Some(request)) = (code, request) {
        caller.leaves_pending(request);
    }
    caller.finish(code == SUCCESS);
    code
}
