//! A described collective, and the three ways to carry it out.

use std::sync::Arc;

use allround_plan::Collective;
use allround_shm::SharedHeap;

use super::arguments::Arguments;
use super::buffer::{Owned, Storage};
use super::error::{Error, Rejected, Result};
use super::member::{Member, Watch};
use super::op::{Combiner, Guarded};
use super::request::{Persistent, Request};
use crate::engine::{self, Outcome, Reducer};

/// A collective with its arguments, which does nothing until it is [`run`](Call::run), [`start`](Call::start)ed or made
/// [`persistent`](Call::persistent). Wrong arguments are reported then.
///
/// All ranks must take these steps for the same collectives in the same order.
#[must_use = "a collective does nothing until `run`, `start` or `persistent`"]
pub struct Call<'c, I, O> {
    pub(super) member: &'c Arc<Member>,
    pub(super) collective: Collective,
    pub(super) arguments: Result<Arguments>,
    pub(super) input: I,
    pub(super) output: O,
}

impl<'c, I: Storage, O: Storage> Call<'c, I, O> {
    /// Carries the collective out, and returns when this rank's part is done.
    #[inline]
    pub fn run(mut self) -> Result<()> {
        let (call, verdict) = self.bind()?;
        let member = &**self.member;
        member.count_start();
        // SAFETY: the lengths are checked, and `self` holds the buffers, the output exclusively, until this returns.
        let ending = unsafe { member.home.engine.run(&member.group, call, &mut Watch::new(member)) };
        verdict.give(member, ending)
    }

    /// Takes the buffers' addresses, so a borrowed buffer must not move afterwards.
    #[inline]
    fn bind(&mut self) -> Result<(engine::Call, Verdict)> {
        self.member.usable()?;
        let collective = self.collective;
        let arguments =
            self.arguments.as_ref().map_err(|error| Error::Invalid(format!("{}: {error}", collective.name())))?;
        let (input, output) = (self.input.memory(), self.output.memory());
        let input = arguments.input.of(if arguments.input_in_output { &output } else { &input });
        let output = arguments.output.of(&output);
        let (reducer, closure) = match &arguments.combiner {
            Combiner::None => (Reducer::None, None),
            Combiner::Kernel(kernel) => (Reducer::Kernel(*kernel), None),
            Combiner::Closure(op) => {
                let guarded = Arc::new(Guarded::new(op.clone(), self.member.clone()));
                (Reducer::User(guarded.clone()), Some(guarded))
            }
        };
        let Arguments { root, in_place, bytes, .. } = *arguments;
        let verdict = Verdict {
            collective,
            relies_on_peers: closure.is_some() || output.bytes() >= SharedHeap::SMALLEST,
            closure,
        };
        Ok((engine::Call { collective, root, in_place, bytes, input, output, reducer }, verdict))
    }
}

impl<'c, I: Owned, O: Owned> Call<'c, I, O> {
    /// Starts the collective without waiting for any peer. The request keeps the buffers until it is complete.
    ///
    /// ```
    /// use allround::{InPlace, op::Sum};
    ///
    /// allround::threads(2, |world| {
    ///     let request = world.allreduce(InPlace, vec![1.5; 1000], Sum).start()?;
    ///     // Other work, and other collectives, can go here.
    ///     let (_, sums) = request.wait()?;
    ///     assert_eq!(sums, [3.0; 1000]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), allround::Error>(())
    /// ```
    ///
    /// Borrowed buffers do not compile, since forgetting the request would end the borrow but not the call:
    ///
    /// ```compile_fail,E0599
    /// # let world = allround::Communicator::world().unwrap();
    /// let mut data = vec![0u8; 8];
    /// std::mem::forget(world.bcast(&mut data, 0).start());
    /// ```
    pub fn start(mut self) -> Result<Request<'c, I, O>, Rejected<I, O>> {
        match self.bind() {
            Ok((call, verdict)) => Ok(Request::start(self.member, call, verdict, self.input, self.output)),
            Err(error) => Err(Rejected { error, input: self.input, output: self.output }),
        }
    }

    /// Prepares the collective to be started any number of times on the same buffers.
    ///
    /// ```
    /// use allround::op::Max;
    ///
    /// allround::threads(3, |world| {
    ///     let mut greatest = world.allreduce(vec![0], vec![0], Max).persistent()?;
    ///     for step in 0..10 {
    ///         let (input, _) = greatest.buffers()?;
    ///         input[0] = step * world.rank();
    ///         greatest.start()?;
    ///         greatest.wait()?;
    ///         assert_eq!(greatest.buffers()?.1, [step * 2]);
    ///     }
    ///     Ok(())
    /// })?;
    /// # Ok::<(), allround::Error>(())
    /// ```
    pub fn persistent(mut self) -> Result<Persistent<'c, I, O>, Rejected<I, O>> {
        match self.bind() {
            Ok((call, verdict)) => Ok(Persistent::prepare(self.member, call, verdict, self.input, self.output)),
            Err(error) => Err(Rejected { error, input: self.input, output: self.output }),
        }
    }
}

/// Turns the way that a call ended into the caller's result.
pub(super) struct Verdict {
    collective: Collective,
    closure: Option<Arc<Guarded>>,
    /// The call can complete with bad data if a peer's closure panicked, or a peer gave up and reused a buffer that was being read.
    relies_on_peers: bool,
}

impl Verdict {
    #[inline]
    pub fn give(&self, member: &Member, ending: Result<Outcome, engine::Error>) -> Result<()> {
        match ending {
            Ok(Outcome { short: None, .. }) if !self.relies_on_peers => {}
            ending => self.examine(member, ending).map_err(|error| member.fail(error))?,
        }
        member.count_completion();
        Ok(())
    }

    fn examine(&self, member: &Member, ending: Result<Outcome, engine::Error>) -> Result<()> {
        if let Some(closure) = &self.closure {
            closure.resume_panic();
            member.usable()?;
        }
        if self.relies_on_peers && ending.is_ok() {
            member.check_nobody_gave_up()?;
        }
        match ending.map_err(|error| Error::Failed(error.to_string()))?.short {
            None => Ok(()),
            Some((sent, expected)) => Err(Error::Failed(format!(
                "the sizes differ in {}: rank {} expected {expected} bytes, but was sent {sent}",
                self.collective.name(),
                member.home.engine.node().index(),
            ))),
        }
    }
}
