//! The collectives: each call is described, given to the engine or to the host, and recorded.
//!
//! The choice rests on facts that are equal on all ranks: the communicator, the form, and the op with its type. A
//! rank whose own arguments are invalid raises the error here, since the host would wait for the others in vain.

mod cached;
mod choice;
pub mod description;
mod habits;
mod narrow;
mod translate;
mod two_levels;

use std::ffi::c_int;

use allround::engine::{self, Error, Form, Reducer};
use allround_guest::Heap;
use allround_plan::{Choice, Collective, Target};
use allround_record::{Call, CommunicatorRef, Entered, Function, Kind, Op, Peer, Served};

use self::choice::admit_irreproducible;
use self::description::Description;
use self::narrow::Narrowed;
use self::translate::{Objection, fault_of, translate};
use crate::exclusive;
use crate::export::Invocation;
use crate::host::Pass;
use crate::host::abi::{Address, Counts, Family, Handle, Handles, SUCCESS, abi};
use crate::object::comm::call_cache::{Hit, Key, Route};
use crate::object::comm::{self, Communicator, EngineGroup, STRANGER, class_of};
use crate::object::held::Hold;
use crate::object::op;
use crate::object::request::pending::{self, State};
use crate::object::request::{self, Copies, EngineWork, Operation, Translation};
use crate::process::{Anchor, bootstrap, process, raise, recorder};
use crate::recording::{self, leave};

const INVALID: &str = "invalid arguments";

/// The parameters that a collective has in all its forms.
pub trait Arguments: Pass + Copy {
    /// Whether some are arrays of counts.
    const HAS_ARRAYS: bool;

    fn comm(&self) -> Handle;

    /// `None` if the root or the communicator does not suit the call.
    ///
    /// # Safety
    /// The program passed these arguments, and `comm` is theirs.
    unsafe fn describe<'a>(&self, collective: Collective, comm: &'a Communicator) -> Option<Description<'a>>;

    /// The buffers for sending and receiving, the root, and the other arguments, less all counts if some are arrays.
    fn words(&self) -> ([Address; 2], c_int, [usize; 4]);

    /// Only for a reduction.
    fn set_op(&mut self, _op: Handle) {}

    /// The arrays of counts, then of displacements, that the large-count form widens: for sending and receiving.
    fn arrays(&mut self) -> [Vec<&mut Counts>; 2];
}

/// A call on a known communicator.
struct Attempt<'a> {
    call: Invocation,
    function: Function,
    form: Form,
    comm: &'a Communicator,
    /// `None` if it is invalid.
    description: Option<Description<'a>>,
}

type Decision<'a> = Result<(&'a EngineGroup, Translation, &'static Choice), Refusal>;

/// Why the engine does not take a call.
enum Refusal {
    ToHost(&'static str),
    /// The same, with this op in place of one that the host may get wrong.
    Corrected(&'static str, Handle),
    Raise(c_int),
}

impl<'a> Attempt<'a> {
    #[inline(never)]
    unsafe fn for_engine(&self) -> Decision<'a> {
        let blocking = self.form == Form::Blocking;
        let served = self.comm.engine_group.as_ref().map_err(|reason| Refusal::ToHost(reason))?;
        // The network ends with the world model.
        let anchor = if served.group.spans_nodes() { Anchor::of_world() } else { self.comm.anchor };
        if anchor.comm().is_none() {
            return Err(Refusal::ToHost("MPI is being finalized"));
        }
        let description = self.description.as_ref().ok_or_else(|| self.undescribed())?;
        // SAFETY: it describes the current call, and only intracommunicators are served.
        unsafe {
            let mut translation = translate(description).or_else(|objection| match objection {
                Objection::Invalid => {
                    translate(&habits::amend(description)).map_err(|again| refusal(again, description))
                }
                _ => Err(refusal(objection, description)),
            })?;
            let choice = choice::choose(self.comm, served, description, &translation.call, blocking);
            let has_user_op = matches!(translation.call.reducer, Reducer::User(_));
            let lacks_hook = !blocking && !served.service.has_progress_hook;
            if matches!(choice.target, Target::Host) {
                return Err(Refusal::ToHost(&choice.credit));
            } else if lacks_hook && served.group.spans_nodes() {
                return Err(match choice::correction(&translation.call) {
                    Some(op) => Refusal::Corrected("several nodes and no progress hook; with our op", op),
                    None => Refusal::ToHost("several nodes and no progress hook"),
                });
            } else if lacks_hook && has_user_op {
                return Err(Refusal::ToHost("user op and no progress hook"));
            } else if Heap::is_exhausted() || Copies::provide(&mut translation, choice, self.comm.shape.rank).is_err() {
                return Err(Refusal::Raise(abi().err_no_mem));
            }
            if let (true, Some(side)) = (has_user_op && (!blocking || exclusive::has_threads()), &description.send) {
                let datatype = side.block(0).map_or(abi().datatype_null, |(_, datatype)| datatype);
                translation.hold = Some(Hold::new([description.op, datatype]));
            }
            Ok((served, translation, choice))
        }
    }

    /// Gives the call an entry in the cache.
    #[inline(never)]
    unsafe fn cache(&self, key: &Key, buffers: [Address; 2], decision: &Decision) {
        let is_worth_it = |description| !cached::has_fresh_type(description);
        let make = &mut || {
            self.description
                .as_ref()
                .is_some_and(is_worth_it)
                // SAFETY: this is the current call.
                .then(|| unsafe { self.to_cached(buffers, decision) }.unwrap_or_default())
        };
        self.comm.calls.insert(key, make);
    }

    #[cold]
    fn undescribed(&self) -> Refusal {
        Refusal::Raise(match self.function.kind() {
            Kind::Collective(collective, _) if collective.is_neighborhood() => abi().err_topology,
            Kind::Collective(collective, _) if collective.is_rooted() => abi().err_root,
            _ => abi().err_arg,
        })
    }

    /// An invalid call names no communicator, so that it takes no sequence number that the other ranks do not.
    #[inline(never)]
    unsafe fn record(&self, served: Served<&'static str>) -> Call {
        let call = Call { served, ..Call::new(self.function, recording::site(self.call)) };
        let valid = self.description.as_ref().filter(|_| !matches!(served, Served::Host(INVALID)));
        // SAFETY: it describes the current call.
        let volume = valid.and_then(|valid| unsafe { valid.volume(self.comm, matches!(served, Served::Engine(_))) });
        let (Some(description), Some(volume)) = (valid, volume) else {
            return Call { communicator: CommunicatorRef::NONE, ..call };
        };
        let peer = match self.comm.shape.peers().get(description.root as usize) {
            _ if !description.collective.is_rooted() => Peer::None,
            Some(&STRANGER) => Peer::Other,
            Some(&rank) => Peer::Rank(rank),
            None if description.root == abi().root => process().map_or(Peer::None, |process| Peer::Rank(process.rank)),
            None => Peer::None,
        };
        let op = description.collective.reduces().then(|| op::predefined(description.op));
        Call {
            communicator: self.comm.recorded,
            envelope: peer.into(),
            op: op.map(|op| op.map_or(Op::User, |op| Op::ALL[op as usize])),
            size: Some(volume.size),
            sent: volume.sent,
            received: volume.received,
            ..call
        }
    }

    /// Does what a refusal asks for. `forward` calls the host.
    #[inline(always)]
    unsafe fn refuse<A: Arguments>(
        &self,
        refusal: &Refusal,
        mut args: A,
        forward: impl FnOnce(A) -> c_int,
    ) -> (c_int, Narrowed) {
        if let Refusal::Corrected(_, op) = refusal {
            args.set_op(*op);
        }
        if self.description.as_ref().is_some_and(|description| description.collective.reduces()) {
            admit_irreproducible(self.function, refusal.served(), self.comm);
        }
        let narrowed = match (refusal, &self.description) {
            (Refusal::Raise(class), _) => return (self.comm.raise(*class), Narrowed::default()),
            // SAFETY: the description is that of these arguments.
            (_, Some(description)) if self.call.narrows() => unsafe { Narrowed::of(&mut args, description) },
            _ => Narrowed::default(),
        };
        (forward(args), narrowed)
    }
}

/// # Safety
/// This describes the current call.
#[cold]
unsafe fn refusal(objection: Objection, description: &Description) -> Refusal {
    match objection {
        // SAFETY: the description is that of the current call, so its arrays and handles are valid.
        Objection::Invalid => unsafe { fault_of(description) }.map_or(Refusal::ToHost(INVALID), Refusal::Raise),
        Objection::UnknownOp => Refusal::ToHost("op not defined for the datatype"),
        Objection::NullBuffer => Refusal::Raise(abi().err_buffer),
    }
}

impl Refusal {
    fn served(&self) -> Served<&'static str> {
        Served::Host(if let Self::ToHost(reason) | Self::Corrected(reason, _) = self { reason } else { INVALID })
    }
}

/// Open MPI 4 crashes on the null communicator in some calls.
#[cold]
fn unknown_communicator(comm: Handle, forward: impl FnOnce() -> c_int) -> c_int {
    let serving = bootstrap::service().is_ok() && Anchor::of_world().comm().is_some();
    if comm == abi().comm_null && abi().family == Family::OpenMpi && serving {
        // SAFETY: the world is valid while its anchor is open.
        return unsafe { raise(abi().comm_world, abi().err_comm) };
    }
    forward()
}

#[inline(always)]
fn key_of(call: Invocation, function: Function, args: &impl Arguments) -> Key {
    let (buffers, root, words) = args.words();
    Key::new(function, call.origin.return_address, buffers, root, words)
}

/// The call's entry in the cache. Of the calls that differ only in their arrays, this finds one. The error says whether that
/// is another.
#[inline(always)]
unsafe fn look_up<'a, A: Arguments, const COLLECTIVE: usize>(
    call: Invocation,
    function: Function,
    comm: &'a Communicator,
    args: &A,
) -> Result<Hit<'a>, bool> {
    let mut is_taken = false;
    let hit = comm.calls.find(
        &key_of(call, function, args),
        #[inline(always)]
        |cached| {
            // SAFETY: these are the program's arguments.
            is_taken = A::HAS_ARRAYS && !unsafe { has_arrays::<A, COLLECTIVE>(args, comm, &cached.arrays) };
            !is_taken
        },
    );
    hit.ok_or(is_taken)
}

#[inline(always)]
unsafe fn has_arrays<A: Arguments, const COLLECTIVE: usize>(args: &A, comm: &Communicator, words: &[u32]) -> bool {
    // SAFETY: these are the program's arguments, and the description is theirs.
    unsafe {
        let Some(description) = args.describe(Collective::ALL[COLLECTIVE], comm) else { return false };
        description.matches_arrays(words)
    }
}

/// For a call that [`look_up`] has not found under this key. Where that `is_taken`, arrays that keep coming have an entry of
/// their own, and for others the first entry is refitted. The error has the key under which the call now deserves an entry.
#[inline(always)]
unsafe fn look_further<'a, A: Arguments, const COLLECTIVE: usize>(
    (key, is_taken): (Key, bool),
    comm: &'a Communicator,
    args: &A,
) -> Result<Hit<'a>, Option<Key>> {
    if !(A::HAS_ARRAYS && is_taken) {
        return Err(comm.calls.note_miss(&key).then_some(key));
    }
    // SAFETY: these are the program's arguments, and the description is theirs.
    unsafe {
        let description = args.describe(Collective::ALL[COLLECTIVE], comm).ok_or(None)?;
        let own_key = key.with_arrays(description.hash_arrays().ok_or(None)?);
        let own = comm.calls.find(
            &own_key,
            #[inline(always)]
            |cached| description.matches_arrays(&cached.arrays),
        );
        match own {
            Some(hit) => Ok(hit),
            None if comm.calls.note_miss(&own_key) => Err(Some(own_key)),
            None => comm
                .calls
                .find(&key, |cached| cached::refit::<A, COLLECTIVE>(comm, cached, *args).is_some())
                .ok_or(None),
        }
    }
}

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
        after_miss::<A, COLLECTIVE>(call, (function, is_taken), comm, args)
    }
}

/// `None` if the entry says that the call needs more care.
#[inline(always)]
unsafe fn serve_cached(call: Invocation, comm: &Communicator, hit: Hit, args: impl Arguments) -> Option<c_int> {
    // SAFETY: the program's own arguments, and the entry is theirs.
    unsafe {
        match hit.route {
            Route::Engine(_) => Some(cached::on_engine(comm, hit, args.words().0.into(), call.origin)),
            Route::Host => Some(cached::on_host(comm, hit, call.origin, || call.forward(args))),
            Route::Uncached => None,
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
        key.inspect(|key| attempt.cache(key, args.words().0, &decision));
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
    let (comm, Translation { call, mut copies, truncated, hold: _hold, .. }) = (attempt.comm, translation);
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
    if class == SUCCESS { SUCCESS } else { comm.raise(class) }
}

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
        let found = match (form == Form::Nonblocking).then(|| look_up::<A, COLLECTIVE>(call, function, comm, &args)) {
            Some(Ok(hit)) => Ok(hit),
            Some(Err(is_taken)) => {
                look_further::<A, COLLECTIVE>((key_of(call, function, &args), is_taken), comm, &args)
            }
            None => Err(None),
        };
        let key = match found {
            Ok(hit) if matches!(hit.route, Route::Engine(_)) => {
                return cached::start(comm, hit, args.words().0.into(), call.origin, place);
            }
            found => found.err().flatten(),
        };
        let attempt = Attempt { call, function, form, comm, description: args.describe(collective, comm) };
        hand_out(&attempt, (key, args.words().0), place, &|refusal| attempt.refuse(refusal, args, forward))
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
                    false => request::hand_out_finished(comm, place),
                };
                if made { SUCCESS } else { comm.raise(abi().err_other) }
            }
            Err(refusal) => {
                // MPICH 5 reports success, and leaves the handle alone, once the program's handler has had the error.
                place.set(0, abi().request_null);
                let (code, narrowed) = refuse(&refusal);
                is_pending = place.get(0) != abi().request_null;
                if code == SUCCESS && is_pending {
                    narrowed.keep_for(place.get(0));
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
                    origin,
                    State::of_collective(entered.sequence()).persistent_if(persistent),
                );
            }
            leave(entered, code);
        }
        code
    }
}
