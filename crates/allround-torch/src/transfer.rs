//! One call on the engine, from its start to its result or the reason why there will be none.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use allround::engine::{self, Caller, Outcome};
use allround::member::Watch;
use allround::{Error, Fate};
use allround_guest::lock;
use allround_record::Function;
use allround_shm::SharedHeap;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::served::Served;
use crate::site::Line;

/// How often a wait takes the interpreter's lock, to look for signals and at its timeout.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub enum Subject {
    /// With its number in the group.
    Collective(u64),
    /// With the other end, unless any rank may be.
    Message(Option<u32>),
}

#[derive(Clone)]
pub enum Failure {
    /// The ranks' calls differ.
    Mismatch(String),
    Other(String),
}

enum State {
    Running(engine::Request),
    Ended(Result<Outcome, Failure>),
}

pub struct Transfer {
    served: Arc<Served>,
    origin: (Function, Line),
    subject: Subject,
    /// The size of its output.
    received: usize,
    state: Mutex<State>,
    /// The input, if it had to be copied.
    _copy: Option<Vec<u8>>,
}

/// How long a wait may last.
pub struct Patience<'a> {
    /// Gives the seconds after which the call fails, from its options. The program may change them at any time.
    pub timeout_of: &'a Py<PyAny>,
    pub options: &'a Py<PyAny>,
    /// The seconds after which only the wait fails, in place of those.
    pub own: Option<f64>,
}

impl Transfer {
    /// For a call that has been started. Its buffers must outlast this.
    pub fn new(
        served: Arc<Served>,
        origin: (Function, Line),
        (subject, received): (Subject, usize),
        request: Option<engine::Request>,
        _copy: Option<Vec<u8>>,
    ) -> Self {
        let has_ended = request.is_none();
        let state = Mutex::new(request.map_or(State::Ended(Ok(Outcome::default())), State::Running));
        if has_ended {
            served.member().count_completion();
        }
        Self { served, origin, subject, received, state, _copy }
    }

    pub fn served(&self) -> &Served {
        &self.served
    }

    /// `None` while it runs. It does not advance the engine.
    pub fn result(&self) -> Option<Result<Outcome, Failure>> {
        let mut state = lock(&self.state);
        if matches!(&*state, State::Running(request) if self.served.engine().is_done(request)) {
            self.end(&mut state, |ending| self.judge(ending));
        }
        if let State::Ended(result) = &*state { Some(result.clone()) } else { None }
    }

    /// Makes the call fail, unless it has ended. The engine then leaves its buffers alone.
    pub fn give_up(&self, cause: &str) {
        self.end(&mut lock(&self.state), |_| Err(Failure::Other(cause.into())));
    }

    fn end(&self, state: &mut State, verdict: impl FnOnce(Result<Outcome, engine::Error>) -> Result<Outcome, Failure>) {
        let result = match std::mem::replace(state, State::Ended(Ok(Outcome::default()))) {
            State::Running(request) => verdict(self.served.engine().release(request)),
            ended => return *state = ended,
        };
        match (&result, self.subject) {
            (Ok(_), Subject::Collective(_)) => self.served.member().count_completion(),
            (Err(failure), Subject::Collective(_)) => {
                _ = self.served.member().fail(Error::Failed(self.explain(failure)))
            }
            (Err(_), Subject::Message(_)) if self.origin.0 == Function::TorchIsend => self.served.abandon_send(),
            (_, Subject::Message(_)) => {}
        }
        *state = State::Ended(result);
    }

    fn judge(&self, ending: Result<Outcome, engine::Error>) -> Result<Outcome, Failure> {
        // A peer that has given up may have reused a buffer while this rank read it.
        let may_have_read_peers = self.received >= SharedHeap::SMALLEST;
        let Subject::Collective(number) = self.subject else {
            let outcome = ending.map_err(|error| Failure::Other(error.to_string()))?;
            let gave_up =
                outcome.source.filter(|source| may_have_read_peers && self.served.has_abandoned_send(*source));
            let complaint = |rank| format!("rank {} has given up a send", self.served.world_rank(rank as usize));
            return gave_up.map_or(Ok(outcome), |rank| Err(Failure::Other(complaint(rank))));
        };
        let mismatch =
            |text: String, number| Err(Failure::Mismatch(format!("{text}; {}", self.served.lines_of(number))));
        match ending {
            Ok(Outcome { short: Some((sent, expected)), .. }) => {
                let rank = self.served.world_rank(self.served.member().group.rank() as usize);
                mismatch(
                    format!("the sizes differ: rank {rank} expected {expected} bytes, but was sent {sent}"),
                    number,
                )
            }
            Ok(outcome) if may_have_read_peers => {
                let checked = self.served.member().check_nobody_gave_up();
                checked.map(|()| outcome).map_err(|error| Failure::Other(self.loss(error)))
            }
            Ok(outcome) => Ok(outcome),
            Err(ref error @ engine::Error::Mismatch(ref found)) => mismatch(error.to_string(), found.number),
            Err(error @ engine::Error::Truncated { .. }) => mismatch(error.to_string(), number),
            Err(error) => Err(Failure::Other(error.to_string())),
        }
    }

    fn explain(&self, failure: &Failure) -> String {
        let (Failure::Mismatch(cause) | Failure::Other(cause)) = failure;
        format!("{} at {} failed: {cause}", self.origin.0.name(), self.origin.1)
    }

    pub fn exception(&self, failure: &Failure) -> PyErr {
        PyRuntimeError::new_err(format!("allround: {}", self.explain(failure)))
    }

    fn loss(&self, error: Error) -> String {
        let Error::PeerLost { rank, fate, .. } = error else { return format!("earlier, {error}") };
        let what = match fate {
            Fate::Died => "has died or exited",
            Fate::Dropped => "has left the group",
            _ => "has given up after an error",
        };
        let absent =
            self.absent().filter(|_| fate == Fate::Failed).map(|absent| format!("; {absent}")).unwrap_or_default();
        format!("rank {} {what}{absent}", self.served.world_rank(rank))
    }

    fn absent(&self) -> Option<String> {
        let verb = if self.origin.0 == Function::TorchIsend { "received" } else { "sent" };
        match self.subject {
            Subject::Collective(number) => self.served.absent_from(number),
            Subject::Message(None) => Some("no rank has sent the message".into()),
            Subject::Message(Some(peer)) => {
                Some(format!("rank {} never {verb} the message", self.served.world_rank(peer as usize)))
            }
        }
    }

    /// Why a message will never move, if every rank that could be its other end is gone.
    fn orphaned(&self) -> Option<String> {
        let Subject::Message(peer) = self.subject else { return None };
        let group = &self.served.member().group;
        let may_be = |rank: &u32| *rank != group.rank() && peer.is_none_or(|peer| peer == *rank);
        let mut ends = (0..group.members().len() as u32).filter(may_be);
        let are_gone = ends.all(|rank| !self.served.engine().node().is_alive(group.members()[rank as usize]));
        are_gone.then(|| match peer {
            Some(peer) => format!("rank {} has died or left", self.served.world_rank(peer as usize)),
            None => "every other rank has died or left".into(),
        })
    }

    /// Waits without the interpreter's lock. After an exception of this wait alone, the call goes on.
    pub fn wait(&self, py: Python, patience: Patience) -> PyResult<Result<Outcome, Failure>> {
        let mut result = self.result();
        if result.is_none() {
            py.detach(|| {
                let watch = Watch::new(self.served.member());
                let mut waiter =
                    Waiter { transfer: self, watch, patience, clock: None, was_orphaned: false, raised: None };
                let _ = self.served.engine().wait_until(&mut waiter, || {
                    result = self.result();
                    result.is_some()
                });
                waiter.raised.map_or(Ok(()), Err)
            })?;
        }
        Ok(result.expect("a wait ends with a result or an exception"))
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        if self.served.is_own_process() && self.result().is_none() {
            self.give_up("it was abandoned");
        }
    }
}

/// Looks for a reason to stop waiting.
struct Waiter<'a> {
    transfer: &'a Transfer,
    watch: Watch<'a>,
    patience: Patience<'a>,
    /// When the wait began, and how far into it the next check is due.
    clock: Option<(Instant, Duration)>,
    /// A peer may send and leave between a sweep and a check, so it takes two checks.
    was_orphaned: bool,
    raised: Option<PyErr>,
}

impl Waiter<'_> {
    fn check(&mut self, py: Python, waited: f64) -> PyResult<()> {
        py.check_signals()?;
        let (Patience { timeout_of, options, own }, transfer) = (&self.patience, self.transfer);
        let timeout = own.map_or_else(|| timeout_of.call1(py, (options,))?.extract(py), Ok)?;
        let orphaned = transfer.orphaned();
        let was_orphaned = std::mem::replace(&mut self.was_orphaned, orphaned.is_some());
        if let Some(cause) = orphaned.filter(|_| was_orphaned) {
            transfer.give_up(&cause);
        } else if waited >= timeout {
            let absent =
                transfer.absent().unwrap_or_else(|| "every rank has arrived, but not all have done their part".into());
            let cause = format!("Timed out after {timeout} s: {absent}");
            if own.is_some() {
                return Err(transfer.exception(&Failure::Other(cause)));
            }
            transfer.give_up(&cause);
        }
        Ok(())
    }
}

impl Caller for Waiter<'_> {
    fn poll(&mut self) -> Result<(), engine::Error> {
        let transfer = self.transfer;
        if matches!(transfer.subject, Subject::Collective(_))
            && self.watch.poll().is_err()
            && let Err(error) = transfer.served.member().usable()
        {
            transfer.give_up(&transfer.loss(error));
        }
        let (began, due) = self.clock.get_or_insert_with(|| (Instant::now(), CHECK_INTERVAL));
        let waited = began.elapsed();
        if waited >= *due {
            *due = waited + CHECK_INTERVAL;
            // A daemon thread may outlast the interpreter.
            self.raised = Python::try_attach(|py| self.check(py, waited.as_secs_f64())).and_then(Result::err);
        }
        if self.raised.is_some() { Err(engine::Error::Failed(String::new())) } else { Ok(()) }
    }
}
