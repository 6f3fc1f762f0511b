//! A process group: it starts calls on the engine, and records those and Gloo's.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use allround::engine::Form;
use allround_guest::lock;
use allround_record::{Call, CommunicatorRef, Entered, Envelope, Function, Link, Peer, Site, Tag};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rustc_hash::FxBuildHasher;

use crate::collective::{Arguments, Checked};
use crate::meeting::Cards;
use crate::process::{Process, intern};
use crate::request::{Pending, Request, Running, raise};
use crate::served::Served;
use crate::site;
use crate::tensors::{Tensors, storages};
use crate::transfer::{Patience, Subject, Transfer};

type Path = allround_record::Served<&'static str>;

#[pyclass(frozen)]
pub struct Group {
    /// World ranks, in the group's order.
    members: Vec<u32>,
    rank: u32,
    /// Or the reason why Gloo keeps the whole group.
    served: Result<Arc<Served>, &'static str>,
    timeout_of: Py<PyAny>,
    process: Option<&'static Process>,
    communicator: CommunicatorRef,
    is_closed: AtomicBool,
}

/// What PyTorch knows of a group that has just connected.
#[derive(FromPyObject)]
struct Description {
    name: String,
    /// What a report calls it.
    title: String,
    members: Vec<u32>,
    rank: u32,
    world_size: u32,
    is_default: bool,
    library: String,
    startup_seconds: f64,
}

/// Equal on all members, and different each time that a name comes again.
fn communicator_id(group: &Description) -> u64 {
    static USES: Mutex<BTreeMap<(u32, u64), u64>> = Mutex::new(BTreeMap::new());
    let (mut uses, name) = (lock(&USES), FxBuildHasher.hash_one((&group.name, &group.members)));
    let count = uses.entry((std::process::id(), name)).or_default();
    *count += 1;
    allround_record::mix(name.wrapping_add(*count))
}

#[pymethods]
impl Group {
    /// `cards` are those of all members, or else the reason why they cannot be had.
    #[new]
    fn new(py: Python, group: Description, cards: &Bound<PyAny>, timeout_of: Py<PyAny>) -> PyResult<Self> {
        let texts: Vec<String> = cards.extract().unwrap_or_default();
        let cards = Cards::read(&texts).ok_or_else(|| intern(&cards.to_string()));
        let own = *group.members.get(group.rank as usize).ok_or_else(|| PyRuntimeError::new_err("not a member"))?;
        let engine = py.detach(|| cards.as_ref().map_err(|reason| *reason)?.meet(own).map_err(intern));
        let served = engine.map(|engine| Arc::new(Served::new(engine, &group.members, group.rank)));

        let job = cards.ok().filter(|_| group.is_default).map(|cards| cards.token);
        let startup = Duration::try_from_secs_f64(group.startup_seconds).unwrap_or_default();
        let process = Process::open(own, group.world_size, job, &group.library, startup);
        let describe = |it: &Process| it.recorder.communicator(communicator_id(&group), &group.title, &group.members);
        let (communicator, is_closed) = (process.map_or(CommunicatorRef::NONE, describe), AtomicBool::new(false));
        Ok(Self { members: group.members, rank: group.rank, served, timeout_of, process, communicator, is_closed })
    }

    /// Why Gloo keeps the whole group, if it does.
    #[getter]
    fn objection(&self) -> Option<&str> {
        self.served.as_ref().err().copied()
    }

    /// Carries a collective out. False if its arguments do not fit, and nothing was done.
    fn run(&self, py: Python, arguments: Arguments, options: Py<PyAny>) -> PyResult<bool> {
        let Some((transfer, entered)) = self.begin(&arguments, Form::Blocking)? else { return Ok(false) };
        let result = transfer.wait(py, Patience { timeout_of: &self.timeout_of, options: &options, own: None });
        transfer.give_up("it was interrupted");
        raise(self.process, &transfer, result?)?;
        entered.into_iter().for_each(|(entered, _)| entered.leave());
        Ok(true)
    }

    /// Starts a collective, unless its arguments do not fit.
    fn start(&self, py: Python, arguments: Arguments, options: Py<PyAny>) -> PyResult<Option<Request>> {
        let (_storages, timeout_of) = (storages([&arguments.1, &arguments.2])?, self.timeout_of.clone_ref(py));
        let Some((transfer, entered)) = self.begin(&arguments, Form::Nonblocking)? else { return Ok(None) };
        Ok(Some(self.request(entered, Some(Running { transfer, _storages, timeout_of, options }))))
    }

    /// Starts sending or receiving a tensor, unless the arguments do not fit.
    fn post(&self, incoming: bool, tensor: Bound<PyAny>, peer: Option<u32>, tag: u32) -> PyResult<Option<Request>> {
        let (py, served) = (tensor.py(), self.served()?);
        let is_peer = peer.map_or(incoming, |peer| peer != self.rank && (peer as usize) < self.members.len());
        let Some(tensors) = Tensors::of(&tensor)?.filter(|_| is_peer) else { return Ok(None) };
        let (_storages, timeout_of, options) = (storages([&tensor])?, self.timeout_of.clone_ref(py), py.None());
        let (site, line) = site::here(self.process);
        let call = self.message(site, incoming, tensors.bytes(), peer, tag);
        let entered = self.enter(Call { served: Path::Engine(""), ..call });
        let (engine, group) = (served.engine(), &served.member().group);
        // SAFETY: the request holds the tensor's storage for as long as the transfer runs.
        let request = unsafe {
            match peer.filter(|_| !incoming) {
                Some(peer) => engine.send(group, peer, tag, tensors.buffer()),
                None => engine.receive(group, peer, tag, tensors.buffer()),
            }
        };
        let transfer = Transfer::new(
            served.clone(),
            (call.function, line),
            (Subject::Message(peer), call.received as usize),
            Some(request),
            None,
        );
        Ok(Some(self.request(entered, Some(Running { transfer, _storages, timeout_of, options }))))
    }

    /// Records `call`, in which Gloo starts a collective or carries it out, and gives its result.
    fn pass_on<'py>(
        &self,
        arguments: Arguments,
        is_async: bool,
        reason: &str,
        call: &Bound<'py, PyAny>,
    ) -> PyResult<(Bound<'py, PyAny>, Request)> {
        let moved = [Tensors::measure(&arguments.1)?, Tensors::measure(&arguments.2)?];
        let site = site::here(self.process).0;
        let entered = self.enter(self.collective(site, &arguments, is_async, moved, Path::Host(intern(reason))));
        Ok((call.call0()?, self.request(entered, None)))
    }

    /// The same for a send or a receive.
    fn pass_on_message<'py>(
        &self,
        incoming: bool,
        tensor: Bound<PyAny>,
        peer: Option<u32>,
        tag: u32,
        call: &Bound<'py, PyAny>,
    ) -> PyResult<(Bound<'py, PyAny>, Request)> {
        let entered =
            self.enter(self.message(site::here(self.process).0, incoming, Tensors::measure(&tensor)?, peer, tag));
        Ok((call.call0()?, self.request(entered, None)))
    }

    /// Makes this rank's collectives fail from now on, and those of the peers that wait for it.
    fn abort(&self) {
        self.served()
            .iter()
            .for_each(|served| _ = served.member().fail(allround::Error::Failed("the group was aborted".into())));
    }

    /// Tells the recording that the program is done with the group. As under Gloo, it still works.
    fn close(&self, py: Python) {
        if let Some(process) = self.process.filter(|it| it.recorder.is_on() && !self.is_closed.swap(true, Relaxed)) {
            process.recorder.free(self.communicator);
            py.detach(|| process.close());
        }
    }
}

/// A call that the recording shows as in progress.
type InProgress = Option<(Entered<'static>, Call)>;

impl Group {
    fn served(&self) -> PyResult<&Arc<Served>> {
        match &self.served {
            Ok(served) if served.is_own_process() => Ok(served),
            Ok(_) => Err(PyRuntimeError::new_err("allround: a forked process cannot use its parent's process group")),
            Err(reason) => Err(PyRuntimeError::new_err(*reason)),
        }
    }

    /// The transfer must end before the arguments' tensors do.
    fn begin(&self, arguments: &Arguments, form: Form) -> PyResult<Option<(Transfer, InProgress)>> {
        let served = self.served()?;
        served.member().usable().map_err(|error| PyRuntimeError::new_err(format!("allround: earlier, {error}")))?;
        let Some(Checked { call, moved, copy }) = arguments.check(self.rank as usize, self.members.len())? else {
            return Ok(None);
        };
        let (engine, group, is_async) = (served.engine(), &served.member().group, form != Form::Blocking);
        let (site, line) = site::here(self.process);
        let entered = self.process.and_then(|_| {
            let path = Path::Engine(intern(&engine.choose(group, &call, true).credit));
            self.enter(self.collective(site, arguments, is_async, moved, path))
        });
        let subject = (Subject::Collective(served.announce(line)), call.output.bytes());
        // SAFETY: the sizes are checked, and both callers keep the tensors until the transfer has ended.
        let request = unsafe { engine.start_once(group, call, form, &mut ()) };
        let origin = (arguments.0.function(is_async), line);
        Ok(Some((Transfer::new(served.clone(), origin, subject, request, copy), entered)))
    }

    fn enter(&self, call: Call) -> InProgress {
        Some((self.process?.recorder.enter(&call), call))
    }

    /// Ends the record of a call that has been started.
    fn request(&self, entered: InProgress, running: Option<Running>) -> Request {
        let pending = entered.zip(self.process).map(|((entered, origin), Process { recorder, .. })| {
            let message = (origin.function == Function::TorchIsend)
                .then(|| {
                    let send = recorder.prepare(&origin)?.movement;
                    recorder.link_message(&send, Link::Posted).map(|number| send.message(number))
                })
                .flatten();
            let pending = Pending { origin, sequence: entered.sequence(), message, posted: entered.start() };
            entered.leave();
            pending
        });
        Request::new(self.process, pending, running)
    }

    fn peer(&self, rank: usize) -> Peer {
        self.members.get(rank).map_or(Peer::Other, |rank| Peer::Rank(*rank))
    }

    fn collective(&self, site: Site, arguments: &Arguments, is_async: bool, moved: [usize; 2], served: Path) -> Call {
        let Arguments(collective, _, _, root, reduction, _) = arguments;
        Call {
            communicator: self.communicator,
            envelope: root.map_or(Peer::None, |root| self.peer(root)).into(),
            op: reduction.as_ref().and_then(|reduction| reduction.get().recorded),
            size: Some(collective.size(moved) as u64),
            sent: moved[0] as u64,
            received: moved[1] as u64,
            served,
            ..Call::new(collective.function(is_async), site)
        }
    }

    fn message(&self, site: Site, incoming: bool, bytes: usize, peer: Option<u32>, tag: u32) -> Call {
        let (peer, bytes) = (peer.map_or(Peer::Any, |peer| self.peer(peer as usize)), bytes as u64);
        let function = if incoming { Function::TorchIrecv } else { Function::TorchIsend };
        let envelope = Envelope::new(peer, Tag::Value(tag));
        let call = Call { communicator: self.communicator, envelope, incoming, ..Call::new(function, site) };
        if incoming { Call { received: bytes, ..call } } else { Call { size: Some(bytes), sent: bytes, ..call } }
    }
}
