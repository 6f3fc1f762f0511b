//! A nonblocking or persistent collective, from its hook to the request that the program gets.

use std::ffi::c_int;

use allround::engine::Form;
use allround_plan::Collective;
use allround_record::{Call, Function, Served};

use super::attempt::{Attempt, Refusal, unknown_communicator};
use super::lookup::{key_of, look_further, look_up};
use super::narrow::Narrowed;
use super::{Arguments, cached};
use crate::export::Invocation;
use crate::host::abi::{Address, Family, Handle, Handles, SUCCESS, abi};
use crate::object::comm;
use crate::object::comm::call_cache::{Key, Route};
use crate::object::request::pending::{self, State};
use crate::object::request::{self, EngineWork, Operation};
use crate::process::recorder;
use crate::recording::leave;

/// A nonblocking or persistent call, whose request goes to `place`. `forward` calls the host.
#[inline(always)]
pub unsafe fn requested<A: Arguments, const COLLECTIVE: usize>(
    call: Invocation,
    form: Form,
    args: A,
    place: Handles,
    forward: &dyn Fn(A) -> c_int,
) -> c_int {
    use allround_record::Form::{Nonblocking, Persistent};
    let collective = Collective::ALL[COLLECTIVE];
    let function = Function::collective(collective, if form == Form::Persistent { Persistent } else { Nonblocking });
    // SAFETY: the program's own arguments, and an entry that is found is theirs.
    unsafe {
        let Some(comm) = comm::find(args.comm()).filter(|_| !place.is_null()) else {
            return unknown_communicator(args.comm(), || forward(args));
        };
        let found = match (form == Form::Nonblocking).then(
            #[inline(always)]
            || look_up::<A, COLLECTIVE>(call, function, comm, &args),
        ) {
            Some(Ok(hit)) => Ok(hit),
            Some(Err(is_taken)) => {
                look_further::<A, COLLECTIVE>((key_of(call, function, &args), is_taken), comm, &args)
            }
            None => Err(None),
        };
        let key = match found {
            Ok(hit) if cached::is_for_engine(&hit, args.buffers()) => {
                return cached::start(comm, hit, args.buffers().into(), call.origin, place);
            }
            Ok(hit) if matches!(hit.route, Route::Host) => {
                return cached::start_on_host(hit, call.origin, place, &move || forward(args));
            }
            found => found.err().flatten(),
        };
        let attempt = Attempt { call, function, form, comm, description: args.describe(collective, comm) };
        hand_out(&attempt, (key, args.buffers()), place, &|refusal| attempt.refuse(refusal, args, forward))
    }
}

/// Gives the program a request: ours, or what `refuse` gets from the host.
unsafe fn hand_out(
    attempt: &Attempt,
    (key, buffers): (Option<Key>, [Address; 2]),
    place: Handles,
    refuse: &dyn Fn(&Refusal) -> (c_int, Narrowed),
) -> c_int {
    let (comm, persistent) = (attempt.comm, attempt.form == Form::Persistent);
    // SAFETY: the attempt is the current call, and `place` is its output.
    unsafe {
        let taken = attempt.for_engine();
        key.inspect(|key| attempt.cache(key, buffers, &taken));
        let records = recorder().and_then(|recorder| {
            let served = taken.as_ref().map_or_else(Refusal::served, |(.., choice)| Served::Engine(&choice.credit));
            let call = attempt.record(served);
            let origin = recorder.prepare(&call)?;
            Some((recorder, if persistent { recorder.prepare(&Call { size: None, ..call })? } else { origin }, origin))
        });
        let mut recording = records.as_ref().map(|(recorder, own, origin)| (recorder.enter_prepared(own), origin));
        let is_pending;
        let code = match taken {
            Ok((served, translation, _)) => {
                let work = EngineWork::new(served, translation, attempt.form);
                is_pending = !work.is_over();
                let made = match is_pending {
                    true => request::hand_out(comm, place, |comm| Operation::on_engine(comm, work)),
                    false => {
                        drop(work);
                        request::hand_out_finished(comm, place)
                    }
                };
                if made { SUCCESS } else { comm.raise(abi().err_other) }
            }
            Err(refusal) => {
                let ((code, narrowed), request) = ask_host(place, || refuse(&refusal));
                is_pending = request.is_some();
                if let (SUCCESS, Some(request)) = (code, request) {
                    narrowed.keep_for(request);
                    if persistent && abi().family != Family::OpenMpi {
                        request::enclose(comm, place);
                    }
                }
                code
            }
        };
        if let Some((entered, origin)) = &mut recording {
            if code == SUCCESS && is_pending {
                pending::insert(
                    place.get(0),
                    &origin.movement,
                    State::of_collective(entered.sequence()).persistent_if(persistent),
                );
            }
            leave(entered, code);
        }
        code
    }
}

/// Gives what `forward` returns, and the request that it has made, if any. MPICH 5 reports success, and leaves the handle
/// alone, once the program's handler has had the error.
///
/// # Safety
/// `place` is where the current call wants its request.
#[inline(always)]
pub unsafe fn ask_host<R>(place: Handles, forward: impl FnOnce() -> R) -> (R, Option<Handle>) {
    // SAFETY: the same contract.
    unsafe {
        place.set(0, abi().request_null);
        (forward(), Some(place.get(0)).filter(|request| *request != abi().request_null))
    }
}
