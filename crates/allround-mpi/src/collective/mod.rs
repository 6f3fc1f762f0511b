//! The collectives: each call is described, given to the engine or to the host, and recorded.
//!
//! The choice rests on facts that are equal on all ranks: the communicator, the form, and the op with its type. A
//! rank whose own arguments are invalid raises the error here, since the host would wait for the others in vain.

mod choice;
mod copies;
mod decode;
mod description;
mod habits;
pub mod memo;
mod narrow;
mod repeat;
mod translate;
mod two_levels;
mod verdict;

use std::ffi::c_int;

use allround::engine::{Error, Host, Outcome, Reducer};
use allround_guest::Heap;
use allround_plan::{Choice, Collective, Target};
use allround_record::{Call, CommunicatorRef, Entered, Form, Function, Kind, Op, Peer, Served};

use crate::abi::{Counts, Family, Handle, Handles, SUCCESS, abi};
use crate::comm::{self, Communicator, STRANGER, Seat};
use crate::process::{Anchor, meeting, process, raise, recorder};
use crate::surface::{Invocation, Pass};
use crate::{exclusive, op, request, traffic};

pub use copies::Copies;
use description::Description;
pub use habits::leniency;
use memo::{Key, Outline, Way};
use narrow::Narrowed;
pub use translate::Translation;
use translate::{Objection, fault_of, translate};
pub use two_levels::Levels;
use verdict::admit_irreproducible;
pub use verdict::class_of;

const INVALID: &str = "invalid arguments";

/// The parameters that a collective has in all its forms.
trait Arguments: Pass + Copy {
    fn comm(&self) -> Handle;

    /// `None` if the root or the communicator does not suit the call.
    ///
    /// # Safety
    /// The program passed these arguments, and `comm` is theirs.
    unsafe fn describe<'a>(&self, collective: Collective, comm: &'a Communicator) -> Option<Description<'a>>;

    /// `None` for a call that has arrays, whose contents may change.
    #[inline(always)]
    fn outline(&self) -> Option<Outline> {
        None
    }

    /// Only for a reduction.
    fn set_op(&mut self, _op: Handle) {}

    /// The arrays of counts, then of displacements, that the large-count form widens: for sending and receiving.
    fn arrays(&mut self) -> [Vec<&mut Counts>; 2];
}

/// A call on a known communicator.
struct Attempt<'a> {
    call: Invocation,
    function: Function,
    comm: &'a Communicator,
    /// `None` if it is invalid.
    description: Option<Description<'a>>,
}

/// Why the engine does not take a call.
enum Refusal {
    ToHost(&'static str),
    /// The same, with this op in place of one that the host may get wrong.
    Corrected(&'static str, Handle),
    Raise(c_int),
}

impl<'a> Attempt<'a> {
    #[inline(never)]
    unsafe fn for_engine(&self, blocking: bool) -> Result<(&'a Seat, Translation, &'static Choice), Refusal> {
        let seat = self.comm.seat.as_ref().map_err(|reason| Refusal::ToHost(reason))?;
        // The network ends with the world model.
        let anchor = if seat.group.spans_nodes() { Anchor::of_world() } else { self.comm.anchor };
        if anchor.comm().is_none() {
            return Err(Refusal::ToHost("MPI is being finalized"));
        }
        let description = self.description.as_ref().ok_or_else(|| self.undescribed())?;
        // SAFETY: it describes the current call, and only intracommunicators have a seat.
        unsafe {
            let mut translation = translate(description).or_else(|objection| match objection {
                Objection::Invalid => {
                    translate(&habits::amend(description)).map_err(|again| refusal(again, description))
                }
                _ => Err(refusal(objection, description)),
            })?;
            let choice = choice::choose(self.comm, seat, description, &translation.call, blocking);
            if matches!(choice.target, Target::Host) {
                return Err(Refusal::ToHost(&choice.credit));
            } else if Heap::is_exhausted() || Copies::provide(&mut translation, choice, self.comm.shape.rank).is_err() {
                return Err(Refusal::Raise(abi().err_no_mem));
            }
            Ok((seat, translation, choice))
        }
    }

    #[inline(always)]
    unsafe fn note(&self, outline: Option<Outline>, decision: &Result<(&Seat, Translation, &'static Choice), Refusal>) {
        if let Some(outline) = outline {
            // SAFETY: this is the current call.
            let make = &mut || unsafe { self.memo(outline.bases(), decision) };
            self.comm.memos.note(&Key::new(self.function, self.call.caller, &outline), make);
        }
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
        let call = Call { served, ..Call::new(self.function, traffic::site(self.call)) };
        let valid = self.description.as_ref().filter(|_| !matches!(served, Served::Host(INVALID)));
        // SAFETY: it describes the current call.
        let Some((description, volume)) = valid.and_then(|valid| Some((valid, unsafe { valid.volume(self.comm) }?)))
        else {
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
            peer,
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
        // SAFETY: the caller's promise.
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

#[inline(always)]
fn leave(entered: Option<Entered>, code: c_int) {
    match entered {
        Some(entered) if code == SUCCESS => entered.leave(),
        Some(entered) => entered.leave_failed(),
        None => {}
    }
}

/// Open MPI 4 crashes on the null communicator in some calls.
#[cold]
fn unknown_communicator(comm: Handle, forward: impl FnOnce() -> c_int) -> c_int {
    let serving = meeting::service().is_ok() && Anchor::of_world().comm().is_some();
    if comm == abi().comm_null && abi().family == Family::OpenMpi && serving {
        // SAFETY: the world is valid while its anchor is open.
        return unsafe { raise(abi().comm_world, abi().err_comm) };
    }
    forward()
}

#[inline(always)]
unsafe fn blocking<A: Arguments, const COLLECTIVE: usize>(call: Invocation, args: A) -> c_int {
    let collective = Collective::ALL[COLLECTIVE];
    // SAFETY: the program's own arguments.
    unsafe {
        let Some(comm) = comm::find(args.comm()) else {
            std::hint::cold_path();
            return unknown_communicator(args.comm(), move || call.forward(args));
        };
        repeated(call, collective, comm, args).unwrap_or_else(|| in_full(call, collective, comm, args))
    }
}

/// Makes the call by its memo, if it has one.
#[inline(always)]
unsafe fn repeated<A: Arguments>(
    call: Invocation,
    collective: Collective,
    comm: &Communicator,
    args: A,
) -> Option<c_int> {
    let outline = args.outline()?;
    let key = Key::new(Function::collective(collective, Form::Blocking), call.caller, &outline);
    let memo = comm.memos.recall(&key, exclusive::has_threads())?;
    // SAFETY: the program's own arguments, and the memo is theirs.
    unsafe {
        match memo.way {
            Way::Engine(_) => Some(repeat::on_engine(call, comm, memo, collective, outline.bases())),
            Way::Host => Some(repeat::on_host(call, comm, memo, || call.forward(args))),
            Way::Usual => None,
        }
    }
}

#[inline(never)]
unsafe fn in_full<A: Arguments>(call: Invocation, collective: Collective, comm: &Communicator, args: A) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe {
        let function = Function::collective(collective, Form::Blocking);
        let attempt = Attempt { call, function, comm, description: args.describe(collective, comm) };
        let decision = attempt.for_engine(true);
        attempt.note(args.outline(), &decision);
        match decision {
            Ok((seat, mut translation, choice)) => run(&attempt, seat, &mut translation, choice),
            Err(refusal) => {
                let entered = recorder().map(|recorder| recorder.enter(&attempt.record(refusal.served())));
                let (code, _narrowed) = attempt.refuse(&refusal, args, |args| call.forward(args));
                leave(entered, code);
                code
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

impl Host for Caller<'_> {
    fn poll(&mut self) -> Result<(), Error> {
        self.attempt.comm.anchor.poll();
        Ok(())
    }

    #[inline]
    fn published(&mut self) {
        self.enter();
    }
}

#[inline(never)]
unsafe fn run(attempt: &Attempt, seat: &Seat, translation: &mut Translation, choice: &'static Choice) -> c_int {
    /// Beyond this, the work before the first message is worth timing.
    const SMALL: usize = 4096;
    let comm = attempt.comm;
    let (mut copies, call) = (translation.copies.take(), &translation.call);
    let mut caller = Caller { attempt, choice, entered: None };
    if call.input.bytes().max(call.output.bytes()) > SMALL {
        caller.enter();
    }
    // SAFETY: the program leaves its buffers to us until we return.
    let result = unsafe {
        if let Some(copies) = &mut copies {
            copies.load();
        }
        let result = match (choice.target, &attempt.description) {
            _ if seat.service.engine.pass(&seat.group, call, true) => {
                caller.enter();
                Ok(Outcome::default())
            }
            (Target::HostBetweenNodes, Some(description)) => {
                caller.enter();
                two_levels::run(comm, seat, description, call, &mut caller)
            }
            _ => seat.service.engine.run(&seat.group, call, &mut caller),
        };
        if let (Ok(_), Some(copies)) = (&result, &mut copies) {
            copies.store();
        }
        result
    };
    let class = class_of(&result, translation.truncated, call.collective, comm);
    leave(caller.entered, class);
    if class == SUCCESS { SUCCESS } else { comm.raise(class) }
}

unsafe fn nonblocking<A: Arguments>(call: Invocation, collective: Collective, args: A, request: Handles) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe { requested(call, collective, Form::Nonblocking, args, request, &|args| call.forward((args, request))) }
}

unsafe fn persistent<A: Arguments>(
    call: Invocation,
    collective: Collective,
    args: A,
    info: Handle,
    request: Handles,
) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe { requested(call, collective, Form::Persistent, args, request, &|args| call.forward((args, info, request))) }
}

#[inline(never)]
unsafe fn requested<A: Arguments>(
    call: Invocation,
    collective: Collective,
    form: Form,
    args: A,
    request: Handles,
    forward: &dyn Fn(A) -> c_int,
) -> c_int {
    // SAFETY: the program's own arguments.
    unsafe {
        let Some(comm) = comm::find(args.comm()).filter(|_| !request.is_null()) else {
            return unknown_communicator(args.comm(), || forward(args));
        };
        let function = Function::collective(collective, form);
        let outline = args.outline().filter(|_| form == Form::Nonblocking);
        if let Some(outline) = outline
            && let Some(memo) = comm.memos.recall(&Key::new(function, call.caller, &outline), exclusive::has_threads())
            && let Way::Engine(_) = memo.way
        {
            return repeat::start(call, comm, memo, collective, outline.bases(), request);
        }
        let attempt = Attempt { call, function, comm, description: args.describe(collective, comm) };
        let refuse = |refusal: &_| attempt.refuse(refusal, args, forward);
        hand_out(&attempt, outline, form == Form::Persistent, request, &refuse)
    }
}

fn is_passed(comm: &Communicator, Translation { call, truncated, .. }: &Translation) -> bool {
    !truncated
        && !habits::sends_empty_blocks(call.collective)
        && comm.seat.as_ref().is_ok_and(|seat| seat.service.engine.pass(&seat.group, call, false))
}

/// Gives the program a request: ours, or what `refuse` gets from the host.
unsafe fn hand_out(
    attempt: &Attempt,
    outline: Option<Outline>,
    persistent: bool,
    request: Handles,
    refuse: &dyn Fn(&Refusal) -> (c_int, Narrowed),
) -> c_int {
    // SAFETY: the attempt is the current call, and `request` is its output.
    unsafe {
        let decision = attempt.for_engine(false);
        attempt.note(outline, &decision);
        let taken = decision.and_then(|(seat, translation, choice)| match translation.call.reducer {
            _ if seat.service.has_progress_hook => Ok((translation, choice)),
            _ if seat.group.spans_nodes() => Err(match choice::correction(&translation.call) {
                Some(op) => Refusal::Corrected("several nodes and no progress hook; with our op", op),
                None => Refusal::ToHost("several nodes and no progress hook"),
            }),
            Reducer::User(_) => Err(Refusal::ToHost("user op and no progress hook")),
            _ => Ok((translation, choice)),
        });
        let recording = recorder().map(|recorder| {
            let served = taken.as_ref().map_or_else(Refusal::served, |(_, choice)| Served::Engine(&choice.credit));
            let origin = attempt.record(served);
            (recorder.enter(&Call { size: origin.size.filter(|_| !persistent), ..origin }), origin)
        });
        let code = match taken {
            Ok((translation, _)) if !persistent && is_passed(attempt.comm, &translation) => {
                if request::hand_out_finished(attempt.comm, request) {
                    SUCCESS
                } else {
                    attempt.comm.raise(abi().err_other)
                }
            }
            Ok((translation, _)) => request::create(attempt.comm, translation, persistent, request),
            Err(refusal) => {
                // MPICH 5 reports success, and leaves the handle alone, once the program's handler has had the error.
                request.set(0, abi().request_null);
                let (code, narrowed) = refuse(&refusal);
                if code == SUCCESS && request.get(0) != abi().request_null {
                    narrowed.keep_for(request.get(0));
                    if persistent && abi().family != Family::OpenMpi {
                        request::enclose(attempt.comm, request);
                    }
                }
                code
            }
        };
        if let Some((entered, origin)) = recording {
            match code {
                _ if request.get(0) == abi().request_null => {}
                SUCCESS if persistent => traffic::track_persistent(request.get(0), &origin, entered.sequence()),
                SUCCESS => traffic::track(request.get(0), &origin, entered.sequence()),
                _ => {}
            }
            leave(Some(entered), code);
        }
        code
    }
}
