//! Decides whether the engine takes a call that is not cached, and deals with one that it refuses.

use std::ffi::c_int;

use allround::engine::{Form, Reducer};
use allround_guest::Heap;
use allround_plan::{Choice, Target};
use allround_record::{Call, CommunicatorRef, Function, Kind, Op, Peer, Served};

use super::choice::{self, admit_irreproducible};
use super::description::Description;
use super::narrow::Narrowed;
use super::translate::{Objection, fault_of, translate};
use super::{Arguments, INVALID, habits};
use crate::export::Invocation;
use crate::host::abi::{Family, Handle, abi};
use crate::object::comm::{Communicator, EngineGroup, STRANGER};
use crate::object::held::Hold;
use crate::object::op;
use crate::object::request::{Copies, Translation};
use crate::process::{Anchor, bootstrap, process, raise};
use crate::{exclusive, recording};

/// A call on a known communicator.
pub struct Attempt<'a> {
    pub call: Invocation,
    pub function: Function,
    pub form: Form,
    pub comm: &'a Communicator,
    /// `None` if it is invalid.
    pub description: Option<Description<'a>>,
}

pub type Decision<'a> = Result<(&'a EngineGroup, Translation, &'static Choice), Refusal>;

/// Why the engine does not take a call.
pub enum Refusal {
    ToHost(&'static str),
    /// The same, with this op in place of one that the host may get wrong.
    Corrected(&'static str, Handle),
    Raise(c_int),
}

impl<'a> Attempt<'a> {
    #[inline(never)]
    pub unsafe fn for_engine(&self) -> Decision<'a> {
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
    pub unsafe fn record(&self, served: Served<&'static str>) -> Call {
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
    pub unsafe fn refuse<A: Arguments>(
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
    pub fn served(&self) -> Served<&'static str> {
        Served::Host(if let Self::ToHost(reason) | Self::Corrected(reason, _) = self { reason } else { INVALID })
    }
}

/// Open MPI 4 crashes on the null communicator in some calls.
#[cold]
pub fn unknown_communicator(comm: Handle, forward: impl FnOnce() -> c_int) -> c_int {
    let serving = bootstrap::service().is_ok() && Anchor::of_world().comm().is_some();
    if comm == abi().comm_null && abi().family == Family::OpenMpi && serving {
        // SAFETY: the world is valid while its anchor is open.
        return unsafe { raise(abi().comm_world, abi().err_comm) };
    }
    forward()
}
