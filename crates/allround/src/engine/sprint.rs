//! The fast path: a plan's first steps in program order, with no state kept. Anything unusual ends it.

use std::mem::MaybeUninit;

use allround_plan::{Action, Link, Plan, Source, Span};

use super::frame::Frame;
use super::group::Identity;
use super::staging::Staging;
use super::transport::{Kind, Transport};
use super::{Call, Host, Reducer};

const MOST_SOURCES: usize = 16;

pub(super) struct Sprint<'a, T> {
    pub transport: &'a mut T,
    pub staging: &'a mut Staging,
    pub members: &'a [u32],
    pub identity: Identity,
    /// The most bytes in a step.
    pub largest: usize,
    /// How many more times it may look for a message that has not come.
    pub looks: u32,
}

impl<T: Transport> Sprint<'_, T> {
    /// Returns how many steps it has finished. It leaves none half done.
    ///
    /// # Safety
    /// The call's buffers are valid, and no message of this call has been taken from the transport.
    #[inline]
    pub unsafe fn run(mut self, call: &Call, plan: &Plan, host: &mut impl Host) -> usize {
        let frame = Frame::new(call, plan);
        let eligible = plan.scratch.is_empty() && !call.reducer.needs_caller() && !call.defers_output();
        let steps = if eligible { &plan.steps[..] } else { &[] };
        let mut done = 0;
        while let Some(Action::Send { from, to }) = steps.get(done).map(|step| &step.action)
            // SAFETY: as the caller vouches.
            && unsafe { self.send(&frame, *from, to) }.is_some()
        {
            done += 1;
        }
        let stuck = matches!(steps.get(done).map(|step| &step.action), Some(Action::Send { .. }));
        host.published();
        while !stuck && done < steps.len() {
            // SAFETY: as the caller vouches.
            let finished = unsafe {
                match &steps[done].action {
                    Action::Send { from, to } => self.send(&frame, *from, to),
                    Action::Fill { into, from } => self.fill(&frame, &call.reducer, *into, from),
                }
            };
            if finished.is_none() {
                break;
            }
            done += 1;
        }
        done
    }

    #[inline]
    fn place(&self, frame: &Frame, span: Span) -> Option<(*mut u8, usize)> {
        frame.direct(span).filter(|&(_, bytes)| bytes <= self.largest)
    }

    #[inline(always)]
    unsafe fn send(&mut self, frame: &Frame, from: Span, to: &[Link]) -> Option<()> {
        let (from, bytes) = self.place(frame, from)?;
        let (members, identity) = (self.members, self.identity);
        to.iter().all(|link| self.transport.has_room(members[link.peer as usize], bytes)).then(|| {
            let peers =
                to.iter().map(|link| (members[link.peer as usize], Kind::Data.envelope(identity, link.lane, bytes)));
            // SAFETY: a send's peers are distinct, each has room, and the span holds `bytes`.
            unsafe { self.transport.send(peers, bytes, |message, _| self.staging.stage(message, from, bytes)) };
            to.iter().for_each(|link| self.transport.anticipate(members[link.peer as usize], bytes));
        })
    }

    #[inline(always)]
    unsafe fn fill(&mut self, frame: &Frame, reducer: &Reducer, into: Span, from: &[Source]) -> Option<()> {
        let (out, bytes) = self.place(frame, into)?;
        let mut operands = [MaybeUninit::<*const u8>::uninit(); MOST_SOURCES];
        let operands = operands.get_mut(..from.len())?;
        for (operand, source) in operands.iter_mut().zip(from) {
            operand.write(match *source {
                Source::Local(span) => frame.direct(span).filter(|&(_, length)| length == bytes)?.0,
                Source::Remote(link) => self.await_message(link, bytes)?,
            });
        }
        // SAFETY: every operand was just set, to `bytes` of a buffer or of a message that we still hold.
        unsafe {
            match (operands.assume_init_ref(), reducer) {
                _ if bytes == 0 => {}
                (&[only], _) => out.copy_from(only, bytes),
                (operands, Reducer::Kernel(kernel)) => kernel.reduce(out, operands, bytes / kernel.element_size()),
                _ => return None,
            }
        }
        for source in from {
            if let Source::Remote(link) = source {
                let peer = self.members[link.peer as usize];
                let ticket = self.transport.take(peer);
                // SAFETY: the message had arrived, and has been used.
                unsafe { self.transport.release(peer, ticket) };
            }
        }
        Some(())
    }

    /// The peer's next message, if it is the whole of this lane.
    #[inline(always)]
    fn await_message(&mut self, link: Link, bytes: usize) -> Option<*const u8> {
        let peer = self.members[link.peer as usize];
        let expected = Kind::Data.envelope(self.identity, link.lane, bytes);
        loop {
            if let Some(arrival) = self.transport.peek(peer) {
                return (arrival.envelope == expected && arrival.bytes == bytes).then_some(arrival.data);
            }
            self.looks = self.looks.checked_sub(1)?;
            std::hint::spin_loop();
        }
    }
}
