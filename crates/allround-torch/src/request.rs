//! A call that has been started, on the engine or in Gloo, and the record of waiting for it.

use std::sync::Mutex;

use allround::engine::Outcome;
use allround_guest::lock;
use allround_record::{Bytes, Call, Function, Link, Meeting, Message, Movement, Peer, Recorder};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::process::Process;
use crate::site;
use crate::transfer::{Failure, Patience, Transfer};

/// What the recording must learn when the program sees that a call is complete.
#[derive(Clone, Copy)]
pub struct Pending {
    pub origin: Call,
    /// Of a collective.
    pub sequence: Option<u64>,
    /// Of a send.
    pub message: Option<Message>,
    /// When a receive was posted.
    pub posted: u64,
}

impl Pending {
    /// Ties the current call to the other ranks', and gives the message that has arrived, if any.
    fn complete<'a>(&self, recorder: &'a Recorder, source: Option<u32>, bytes: Option<usize>) -> Option<Movement<'a>> {
        let origin = &self.origin;
        if !origin.incoming {
            let meeting = self.sequence.map(|sequence| Link::Left(Meeting::of(origin, sequence)));
            meeting.or(self.message.map(Link::Sent)).inspect(|link| recorder.link(*link));
            return None;
        }
        let envelope = source.map_or(origin.envelope, |rank| origin.envelope.with_peer(Peer::Rank(rank)));
        let received = bytes.map_or(origin.received, |it| it as u64);
        let arrival = recorder.prepare(&Call { envelope, size: Some(received), received, ..*origin })?.movement;
        recorder.link_message(&arrival, |message| Link::Received(message, self.posted));
        Some(arrival)
    }
}

/// A call on the engine, with all that it uses. The fields are dropped in this order.
pub struct Running {
    pub transfer: Transfer,
    pub _storages: Vec<Py<PyAny>>,
    pub timeout_of: Py<PyAny>,
    pub options: Py<PyAny>,
}

#[pyclass(frozen)]
pub struct Request {
    process: Option<&'static Process>,
    /// Until a wait or a poll has been recorded as completing it.
    pending: Mutex<Option<Pending>>,
    running: Option<Running>,
}

impl Request {
    pub fn new(process: Option<&'static Process>, pending: Option<Pending>, running: Option<Running>) -> Self {
        Self { process, pending: Mutex::new(pending), running }
    }

    fn running(&self) -> PyResult<&Running> {
        let running = self.running.as_ref().filter(|running| running.transfer.served().is_own_process());
        running.ok_or_else(|| PyRuntimeError::new_err("allround: the engine of this process does not have that call"))
    }

    fn unseen(&self) -> Option<(&'static Recorder, Pending)> {
        Some((&self.process?.recorder, (*lock(&self.pending))?))
    }

    /// `wait` gives a received message's world rank and size, where it knows them.
    fn record_wait(&self, wait: impl FnOnce() -> PyResult<(Option<u32>, Option<usize>)>) -> PyResult<()> {
        let Some((recorder, pending)) = self.unseen() else { return wait().map(drop) };
        let mut entered = recorder.enter(&Call::new(Function::TorchWait, site::here(self.process).0));
        entered.awaited().with(&pending.origin, pending.sequence).show();
        let (source, bytes) = wait()?;
        let pending = lock(&self.pending).take();
        pending.and_then(|pending| pending.complete(recorder, source, bytes)).inspect(|it| entered.operation(it));
        entered.leave();
        Ok(())
    }

    fn arrival(&self, transfer: &Transfer, result: Result<Outcome, Failure>) -> PyResult<(Option<u32>, Option<usize>)> {
        let Outcome { source, short } = raise(self.process, transfer, result)?;
        Ok((source.map(|source| transfer.served().world_rank(source as usize)), short.map(|(sent, _)| sent)))
    }
}

/// Turns a failure into an exception, and keeps a mismatch in the recording.
pub fn raise(process: Option<&Process>, transfer: &Transfer, result: Result<Outcome, Failure>) -> PyResult<Outcome> {
    if let (Err(Failure::Mismatch(message)), Some(process)) = (&result, process) {
        process.recorder.note_mismatch(message);
    }
    result.map_err(|failure| transfer.exception(&failure))
}

#[pymethods]
impl Request {
    /// Waits for the engine, for at most `seconds` if those are given. Only the program's own waits are `recorded`.
    fn wait(&self, py: Python, seconds: Option<f64>, recorded: bool) -> PyResult<()> {
        let Running { transfer, timeout_of, options, .. } = self.running()?;
        let wait = || self.arrival(transfer, transfer.wait(py, Patience { timeout_of, options, own: seconds })?);
        if recorded { self.record_wait(wait) } else { wait().map(drop) }
    }

    /// Records `wait` as the wait for a call of Gloo's. It gives the sender's world rank, if that was left open.
    fn wait_for_gloo(&self, wait: &Bound<PyAny>) -> PyResult<()> {
        self.record_wait(|| Ok((wait.call0()?.extract()?, None)))
    }

    /// Whether the engine has ended the call, well or not. Only the program's own polls are `recorded`.
    fn test(&self, py: Python, recorded: bool) -> PyResult<bool> {
        let transfer = &self.running()?.transfer;
        let unseen = self.unseen().filter(|_| recorded);
        let poll = unseen
            .map(|(recorder, _)| recorder.poll(Function::TorchIsCompleted, site::here(self.process).0, usize::MAX));
        let result =
            py.detach(|| transfer.result().or_else(|| (transfer.served().engine().progress(), transfer.result()).1));
        let has_ended = result.is_some();
        let Some((poll, (recorder, pending))) = poll.zip(unseen) else { return Ok(has_ended) };
        if let Some(Ok((source, bytes))) = result.map(|result| self.arrival(transfer, result)) {
            let arrival = lock(&self.pending).take().and_then(|pending| pending.complete(recorder, source, bytes));
            poll.leave_with(|| arrival.map_or(Bytes::NONE, |it| recorder.count_apart(&it)));
        } else {
            poll.awaits(0, &pending.origin, pending.sequence);
            poll.leave();
        }
        Ok(has_ended)
    }

    /// The group rank from which a message has come.
    #[getter]
    fn source(&self) -> PyResult<Option<u32>> {
        Ok(self.running()?.transfer.result().and_then(|result| result.ok()?.source))
    }
}
