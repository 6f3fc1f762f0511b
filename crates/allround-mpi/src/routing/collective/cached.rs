//! The short way for a call that its communicator has cached, and the making of such entries.

use std::ffi::c_int;

use allround_plan::{Collective, Target};
use allround_record::{Served, Site, Visit};
use allround_stack::Origin;

use super::attempt::{Attempt, Decision, Refusal};
use super::description::{Arrangement, Description, Side, Volume};
use super::translate::set_uneven;
use super::{Arguments, INVALID};
use crate::host::abi::{Address, Handles, SUCCESS, abi};
use crate::object::comm::call_cache::{Cached, Hit, Key, OwnObjects, Recorded, Route};
use crate::object::comm::{Communicator, class_of};
use crate::object::held::Hold;
use crate::object::request::pending::{self, State};
use crate::object::request::{self, EngineWork, Operation};
use crate::object::{datatype, op};
use crate::process::{Anchor, recorder};
use crate::{device, recording};

impl Attempt<'_> {
    /// Gives the call an entry in the cache.
    #[inline(never)]
    pub unsafe fn cache(&self, key: &Key, buffers: [Address; 2], decision: &Decision) {
        let is_worth_it = |description| !has_fresh_type(description);
        let make = &mut || {
            self.description
                .as_ref()
                .is_some_and(is_worth_it)
                // SAFETY: this is the current call.
                .then(|| unsafe { self.to_cached(buffers, decision) }.unwrap_or_default())
        };
        self.comm.calls.insert(key, make);
    }

    /// # Safety
    /// This is the current call, with these buffers, and `decision` is how it is served.
    #[cold]
    unsafe fn to_cached(&self, buffers: [Address; 2], decision: &Decision) -> Option<Cached> {
        // Where `MPI_IN_PLACE` is not allowed, hosts bear it only beside a count of zero, and an entry would not keep that count.
        let description = self.description.as_ref().filter(|it| it.in_place().is_some())?;
        // SAFETY: the description is that of the current call.
        let objects = unsafe { own_objects(description) }?;
        let mut held = None;
        let (route, served) = match decision {
            Ok((served, translation, choice)) => {
                let call = &translation.call;
                let needs_care = translation.copies.is_some() || translation.truncated;
                held = translation.hold.as_ref().map(Hold::handles);
                // In place, this one's input lies in the other buffer.
                let is_mixed = call.in_place && call.collective == Collective::ReduceScatter;
                let is_plain = !(needs_care || is_mixed);
                (is_plain && !matches!(choice.target, Target::HostBetweenNodes)).then_some(())?;
                (
                    Route::Engine(served.service.engine.prepare(&served.group, call.clone(), self.form)),
                    Served::Engine(&*choice.credit),
                )
            }
            Err(Refusal::ToHost(reason)) if *reason != INVALID && !self.call.narrows() => {
                (Route::Host, Served::Host(*reason))
            }
            Err(_) => return None,
        };
        let mut arrays = Vec::new();
        // SAFETY: the description is that of the current call.
        let call = unsafe { description.keep_arrays(&mut arrays).map(|()| self.record(served)) }?;
        let recorded =
            recorder().and_then(|recorder| Some(Recorded { recorder, call, prepared: recorder.prepare(&call)? }));
        Some(Cached { route, buffers: buffers.map(Address::expose_provenance), recorded, arrays, objects, held })
    }
}

/// Makes an entry that of the current call, which has its key but other counts or displacements. One that has failed matches
/// no call until it is refitted again.
///
/// # Safety
/// These are the program's arguments.
#[inline(never)]
pub unsafe fn refit<A: Arguments, const COLLECTIVE: usize>(
    comm: &Communicator,
    cached: &mut Cached,
    args: A,
) -> Option<()> {
    let (collective, Cached { route, buffers, recorded, arrays, objects, .. }) = (Collective::ALL[COLLECTIVE], cached);
    // A user op is bound to its datatype, and bears on the rule.
    (!collective.reduces() || objects.is_none()).then_some(())?;
    arrays.clear();
    // SAFETY: the description is that of the program's arguments.
    unsafe {
        // Whether such a call needs copies depends on its counts.
        let description = args.describe(collective, comm).filter(|it| !it.is_aliased())?;
        let volume = match (route, &comm.engine_group) {
            (Route::Engine(prepared), Ok(served)) => {
                served.service.engine.refit(
                    &served.group,
                    prepared,
                    #[inline(always)]
                    |input, output| set_uneven(&description, input, output).ok(),
                )?;
                Volume::of_uneven(prepared.call())
            }
            (Route::Host, _) => None,
            _ => return None,
        };
        let Volume { sent, received, size } = volume.or_else(|| ask_volume(comm, description))?;
        if let Some(Recorded { recorder, call, prepared }) = recorded {
            (call.size, call.sent, call.received) = (Some(size), sent, received);
            recorder.resize(prepared, call);
        }
        if !(is_predefined(&description.send) && is_predefined(&description.receive)) {
            *objects = own_objects(&{ description })?;
        }
        *buffers = args.words().0.map(Address::expose_provenance);
        description.keep_arrays(arrays)
    }
}

#[inline(never)]
unsafe fn ask_volume(comm: &Communicator, description: Description) -> Option<Volume> {
    // SAFETY: it describes the current call.
    unsafe { description.volume(comm, false) }
}

#[inline(always)]
fn is_predefined(side: &Option<Side>) -> bool {
    side.as_ref().is_none_or(|side| side.is_in_place() || datatype_of(side).and_then(datatype::known_size).is_some())
}

/// Those that the call names, if it names any. `None` if one of them is not known.
///
/// # Safety
/// This describes the current call.
unsafe fn own_objects(description: &Description) -> Option<Option<Box<OwnObjects>>> {
    let reduces = description.collective.reduces();
    let mut datatypes = Vec::new();
    for side in description.send.iter().chain(&description.receive).filter(|side| reduces || !side.is_in_place()) {
        let handle = datatype_of(side)?;
        // SAFETY: the side is significant. Beside counts of zero, its type may be anything.
        if (0..side.blocks).any(|index| !matches!(unsafe { side.block(index) }, Some((0, _)))) {
            datatypes.extend(Some(datatype::known(handle)?).filter(|it| !it.is_predefined()));
        }
    }
    let is_own = reduces && op::predefined(description.op).is_none();
    let op = if is_own {
        Some((description.op, op::is_user_op(description.op).then(|| op::commutes(description.op))??))
    } else {
        None
    };
    Some((!datatypes.is_empty() || op.is_some()).then(|| Box::new(OwnObjects { datatypes, op })))
}

#[inline(always)]
fn datatype_of(side: &Side) -> Option<crate::host::abi::Handle> {
    use Arrangement::*;
    if let Uniform { datatype, .. } | Adjacent { datatype, .. } | Varying { datatype, .. } = side.arrangement {
        Some(datatype)
    } else {
        None
    }
}

/// Whether the call names a type that was made just for it, so that an entry would never be found again.
fn has_fresh_type(description: &Description) -> bool {
    let mut types = description.send.iter().chain(&description.receive).filter_map(datatype_of);
    types.any(|handle| datatype::known(handle).is_some_and(|it| !it.is_predefined() && !it.is_reused()))
}

/// Whether the entry's prepared call can run on these buffers. Those on a device need copies.
#[inline(always)]
pub fn is_for_engine(cached: &Cached, buffers: [Address; 2]) -> bool {
    let Route::Engine(prepared) = &cached.route else { return false };
    !(device::is_possible() && device::is_met(prepared.call(), cached.shifts(buffers)))
}

/// A call's recording, which starts once its first messages are on their way.
struct Caller<'a> {
    origin: Origin,
    anchor: &'a Anchor,
    recorded: Option<&'a mut Recorded>,
    visit: Visit<'static>,
}

impl<'a> Caller<'a> {
    #[inline(always)]
    fn new(origin: Origin, comm: &'a Communicator, recorded: &'a mut Option<Recorded>) -> Self {
        Self { origin, anchor: comm.anchor, recorded: recorded.as_mut(), visit: Visit::NONE }
    }

    #[inline(never)]
    fn finish(&mut self, succeeded: bool) {
        if let Some(Recorded { recorder, prepared, .. }) = &self.recorded {
            recorder.finish(prepared, &mut self.visit, succeeded);
        }
    }
}

impl allround::engine::Caller for Caller<'_> {
    fn poll(&mut self) -> Result<(), allround::engine::Error> {
        self.anchor.poll();
        Ok(())
    }

    #[inline(never)]
    fn published(&mut self) {
        if let Some(recorded) = &mut self.recorded {
            let site = recording::site_at(self.origin);
            if site != recorded.call.site {
                move_to(recorded, site);
            }
            self.visit = recorded.recorder.begin(&recorded.prepared);
        }
    }
}

/// For a call that has come by another stack than the last time.
#[inline(never)]
fn move_to(recorded: &mut Recorded, site: Site) {
    recorded.call.site = site;
    recorded.prepared = recorded.recorder.prepare(&recorded.call).unwrap_or(recorded.prepared);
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
    let (Ok(served), Route::Engine(prepared)) = (&comm.engine_group, &*route) else { unreachable!("it was served") };
    let (engine, mut caller) = (&served.service.engine, Caller::new(origin, comm, recorded));
    // SAFETY: the program leaves its buffers to us until we return, and the key says that they have the same shape.
    let class = match unsafe { engine.start(&served.group, prepared, shifts, &mut caller) } {
        None => SUCCESS,
        Some(request) => class_of(&engine.finish(request, &mut caller), false, prepared.call().collective, comm),
    };
    caller.finish(class == SUCCESS);
    drop((caller.visit, hit, hold));
    if class == SUCCESS { SUCCESS } else { comm.raise(class) }
}

#[inline(always)]
pub fn on_host(comm: &Communicator, mut hit: Hit, origin: Origin, forward: impl FnOnce() -> c_int) -> c_int {
    let mut caller = Caller::new(origin, comm, &mut hit.recorded);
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
    let (Ok(served), Route::Engine(prepared)) = (&comm.engine_group, &*route) else { unreachable!("it was served") };
    let (engine, mut caller) = (&served.service.engine, Caller::new(origin, comm, recorded));
    // SAFETY: the program leaves its buffers to us until the request is complete. One that is made fills `place`.
    let made = unsafe {
        match engine.start(&served.group, prepared, shifts, &mut caller) {
            None => request::hand_out_finished(comm, place),
            started => {
                let work = EngineWork::started(engine, prepared, started, hold);
                let made = request::hand_out(comm, place, |comm| Operation::on_engine(comm, work));
                if let (true, Some(recorded)) = (made, &caller.recorded) {
                    pending::insert(place.get(0), &recorded.prepared, State::of_collective(caller.visit.sequence()));
                }
                made
            }
        }
    };
    caller.finish(made);
    drop((caller.visit, hit));
    if made { SUCCESS } else { comm.raise(abi().err_other) }
}
