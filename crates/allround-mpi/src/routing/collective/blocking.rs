//! A blocking collective, from its hook to its return.

use std::ffi::c_int;

use allround::engine::{self, Error, Form};
use allround_plan::{Choice, Collective, Target};
use allround_record::{Entered, Function, Served};

use super::attempt::{Attempt, unknown_communicator};
use super::lookup::{key_of, look_further, look_up};
use super::{Arguments, cached, two_levels};
use crate::export::Invocation;
use crate::host::abi::SUCCESS;
use crate::object::comm::call_cache::{Hit, Key, Route};
use crate::object::comm::{self, Communicator, EngineGroup, class_of};
use crate::object::request::Translation;
use crate::process::recorder;
use crate::recording::leave;

#[inline(always)]
pub unsafe fn blocking<A: Arguments, const COLLECTIVE: usize>(call: Invocation, args: A) -> c_int {
    let function = Function::collective(Collective::ALL[COLLECTIVE], allround_record::Form::Blocking);
    // SAFETY: the program's own arguments, and an entry that is found is theirs.
    unsafe {
        let Some(comm) = comm::find(args.comm()) else {
            std::hint::cold_path();
            return unknown_communicator(args.comm(), move || call.forward(args));
        };
        let is_taken = match look_up::<A, COLLECTIVE>(call, function, comm, &args) {
            Ok(hit) => match serve_cached(call, comm, hit, args) {
                Some(code) => return code,
                None => false,
            },
            Err(is_taken) => is_taken,
        };
        std::hint::cold_path();
        // A copy made here lets the short way keep the call in registers.
        after_miss::<A, COLLECTIVE>(Invocation { ..call }, (function, is_taken), comm, args)
    }
}

/// `None` if the entry says that the call needs more care.
#[inline(always)]
unsafe fn serve_cached(call: Invocation, comm: &Communicator, hit: Hit, args: impl Arguments) -> Option<c_int> {
    let buffers = args.buffers();
    // SAFETY: the program's own arguments, and the entry is theirs.
    unsafe {
        match hit.route {
            Route::Host => Some(cached::on_host(hit, call.origin, &move || call.forward(args))),
            _ if cached::is_for_engine(&hit, buffers) => {
                Some(cached::on_engine(comm, hit, buffers.into(), call.origin))
            }
            _ => None,
        }
    }
}

/// It makes the key again, so that the short way can keep its own in registers.
#[inline(never)]
unsafe fn after_miss<A: Arguments, const COLLECTIVE: usize>(
    call: Invocation,
    (function, is_taken): (Function, bool),
    comm: &Communicator,
    args: A,
) -> c_int {
    let kind = (Collective::ALL[COLLECTIVE], function);
    // SAFETY: the program's own arguments, and an entry that is found is theirs.
    unsafe {
        match look_further::<A, COLLECTIVE>((key_of(call, function, &args), is_taken), comm, &args) {
            Ok(hit) => serve_cached(call, comm, hit, args).unwrap_or_else(|| uncached(call, kind, comm, args, None)),
            Err(key) => uncached(call, kind, comm, args, key.as_ref()),
        }
    }
}

/// The call gets an entry in the cache if there is a `key` for that.
#[inline(never)]
unsafe fn uncached<A: Arguments>(
    call: Invocation,
    (collective, function): (Collective, Function),
    comm: &Communicator,
    args: A,
    key: Option<&Key>,
) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe {
        let attempt =
            Attempt { call, function, form: Form::Blocking, comm, description: args.describe(collective, comm) };
        let decision = attempt.for_engine();
        key.inspect(|key| attempt.cache(key, args.buffers(), &decision));
        match decision {
            Ok((served, translation, choice)) => run(&attempt, served, translation, choice),
            Err(refusal) => {
                let mut entered = recorder().map(|recorder| recorder.enter(&attempt.record(refusal.served())));
                let (code, _narrowed) = attempt.refuse(&refusal, args, |args| call.forward(args));
                entered.as_mut().map_or(code, |entered| leave(entered, code))
            }
        }
    }
}

/// The caller's part in a blocking call on the engine.
struct Caller<'a> {
    attempt: &'a Attempt<'a>,
    choice: &'static Choice,
    entered: Option<Entered<'static>>,
}

impl Caller<'_> {
    #[inline(always)]
    fn enter(&mut self) {
        if let (None, Some(recorder)) = (&self.entered, recorder()) {
            // SAFETY: the attempt is the current call.
            self.entered = Some(recorder.enter(&unsafe { self.attempt.record(Served::Engine(&self.choice.credit)) }));
        }
    }
}

impl engine::Caller for Caller<'_> {
    fn poll(&mut self) -> Result<(), Error> {
        self.attempt.comm.anchor.poll();
        Ok(())
    }

    #[inline]
    fn published(&mut self) {
        self.enter();
    }
}

#[inline(always)]
unsafe fn run(attempt: &Attempt, served: &EngineGroup, translation: Translation, choice: &'static Choice) -> c_int {
    let (comm, Translation { call, mut copies, truncated, hold, .. }) = (attempt.comm, translation);
    let (collective, mut caller) = (call.collective, Caller { attempt, choice, entered: None });
    // SAFETY: the program leaves its buffers to us until we return.
    let result = unsafe {
        if let Some(copies) = &mut copies {
            caller.enter();
            copies.load();
        }
        let result = match (choice.target, &attempt.description) {
            (Target::HostBetweenNodes, Some(description)) if !call.is_empty() => {
                caller.enter();
                two_levels::run(comm, served, description, &call, &mut caller)
            }
            _ => served.service.engine.run(&served.group, call, &mut caller),
        };
        if let (Ok(_), Some(copies)) = (&result, &mut copies) {
            copies.store();
        }
        result
    };
    let class = class_of(&result, truncated, collective, comm);
    caller.entered.as_mut().map(|entered| leave(entered, class));
    // The error handler may never return.
    drop((copies, hold));
    if class == SUCCESS { SUCCESS } else { comm.raise(class) }
}
