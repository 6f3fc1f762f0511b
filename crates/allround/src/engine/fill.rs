//! Advancing a copy, a receive or a reduction. Remote operands are read where the transport has them.

use std::time::Instant;

use allround_plan::{Area, Collective};
use allround_reduce::copy_streaming;

use super::Reducer;
use super::error::{Fault, reserve};
use super::job::{Job, JobState};
use super::lane::{Lane, Loan};
use super::operation::{FINISHED, Operand, Operation, Tools};
use super::transport::{Kind, Transport};

/// The most that a step moves in one turn, so that steps interleave while their data is still in cache.
const TURN_BYTES: usize = 64 << 10;

/// The most that one system call copies, which keeps turns short and the call's cost small.
const BORROW_BYTES: usize = 1 << 20;

/// Memory that one turn of one step uses.
#[derive(Default)]
pub(super) struct Workspace {
    operands: Vec<*const u8>,
    /// Packed copies of what is not one run of memory, and a result on its way to its place. Used as spare capacity.
    packed: Vec<u8>,
}

// SAFETY: the pointers mean nothing between turns.
unsafe impl Send for Workspace {}

impl Operation {
    /// Fills more of a step's place, up to byte `limit`.
    ///
    /// # Safety
    /// The call's buffers are valid.
    pub(super) unsafe fn fill<T: Transport>(&mut self, index: usize, limit: usize, tools: &mut Tools<T>) -> bool {
        let step = &self.steps[index];
        let (lanes, reduces) = (step.lanes.clone(), step.operands.len() > 1);
        if self.lanes[lanes.clone()].iter().any(|lane| lane.loan == Loan::Asked) {
            return self.answer(index, limit, tools);
        } else if self.lanes[lanes.clone()].iter().any(|lane| lane.total.is_none()) {
            return false;
        }
        let borrowing = |operation: &Self| {
            operation.lanes[lanes.clone()].first().is_some_and(|lane| matches!(lane.loan, Loan::Open(_) | Loan::Owed))
        };
        // SAFETY: as the caller vouches.
        let moved = unsafe {
            match self.job {
                _ if borrowing(self) => Ok(self.borrow(index, limit, tools)),
                JobState::Done(Job { step, .. }) if step == index => self.take_result(),
                JobState::Due(_) | JobState::Running | JobState::Done(_) if reduces => Ok(false),
                _ => self.combine(index, limit, reduces, tools),
            }
        };
        let moved = moved.unwrap_or_else(|fault| {
            self.fault = Some(fault);
            true
        });
        if self.steps[index].cursor < self.steps[index].length || borrowing(self) {
            return moved;
        }
        self.steps[index].cursor = FINISHED;
        self.lanes[lanes].iter_mut().for_each(|lane| lane.finished = true);
        true
    }

    #[inline]
    unsafe fn combine<T: Transport>(
        &mut self,
        index: usize,
        limit: usize,
        reduces: bool,
        tools: &mut Tools<T>,
    ) -> Result<bool, Fault> {
        let step = &self.steps[index];
        let (place, cursor, operands) = (step.place, step.cursor, step.operands.clone());
        let grain = if reduces { self.call.reducer.grain() } else { 1 };
        let mut bytes = limit.saturating_sub(cursor).min(TURN_BYTES.max(grain)).min(place.before_wrap(cursor));
        let sources = &mut tools.workspace.operands;
        sources.clear();
        for operand in &self.operands[operands.clone()] {
            let (from, available) = match *operand {
                Operand::Local(from) => (std::ptr::null(), from.before_wrap(cursor)),
                Operand::Remote(lane) => self.lanes[lane].front(grain, tools.transport)?,
            };
            sources.push(from);
            bytes = bytes.min(available);
        }
        let count = bytes / grain;
        let bytes = count * grain;
        if bytes == 0 {
            return Ok(false);
        }

        let detours = reduces && self.reduces_aside(index, tools);
        let Workspace { operands: sources, packed } = &mut *tools.workspace;
        // A sender may have more than there is room for.
        let kept = bytes.min(place.bytes.saturating_sub(cursor));
        let out = self.address(place, cursor, kept);
        let source_count = sources.len();
        let mut spare = |slot: usize| {
            reserve(packed, (source_count + 1) * bytes).map(|()| packed.as_mut_ptr().wrapping_add(slot * bytes))
        };
        for (slot, operand) in operands.enumerate() {
            if let Operand::Local(from) = self.operands[operand] {
                let pack = |operation: &Self, copy: *mut u8| {
                    // SAFETY: the operand holds these bytes, and each slot of the spare memory has room for them.
                    unsafe { operation.call.buffer(from.area).read(from.start + cursor, copy, bytes) };
                    copy
                };
                sources[slot] = match self.address(from, cursor, bytes) {
                    Some(address) => address,
                    None => pack(self, spare(slot)?),
                };
            }
        }
        if let (true, Reducer::User(op), JobState::Idle(memory)) = (reduces, &self.call.reducer, &mut self.job) {
            // SAFETY: each source has `bytes`.
            self.job = JobState::Due(unsafe { Job::new(index, op.clone(), sources, bytes, std::mem::take(memory)) }?);
            self.lanes[self.steps[index].lanes.clone()]
                .iter_mut()
                .for_each(|lane| lane.consume(bytes, tools.transport));
            return Ok(true);
        }
        // SAFETY: each source has `bytes`, and the place has room for `kept`, which for a reduction is all of them.
        unsafe {
            let mut result = sources[0];
            if reduces {
                let target = out.filter(|_| !detours).map_or_else(|| spare(source_count), Ok)?;
                let Reducer::Kernel(kernel) = &self.call.reducer else { unreachable!("a reduction has an op") };
                kernel.reduce(target, sources, count);
                result = target;
            }
            match out {
                Some(out) if kept == 0 || out.cast_const() == result => {}
                Some(out) if self.bypasses_cache(index, tools) && out.addr().abs_diff(result.addr()) >= kept => {
                    copy_streaming(out, result, kept);
                }
                Some(out) => out.copy_from(result, kept),
                None => self.call.buffer(place.area).write(place.start + cursor, result, kept),
            }
        }
        let step = &mut self.steps[index];
        step.cursor += bytes;
        self.lanes[step.lanes.clone()].iter_mut().for_each(|lane| lane.consume(bytes, tools.transport));
        Ok(true)
    }

    /// Puts the result of the job that is done in its step's place.
    unsafe fn take_result(&mut self) -> Result<bool, Fault> {
        let JobState::Done(mut job) = std::mem::replace(&mut self.job, JobState::Running) else { return Ok(false) };
        job.fault.map_or(Ok(()), Err)?;
        let (place, cursor) = (self.steps[job.step].place, self.steps[job.step].cursor);
        // SAFETY: the job was cut to what the place has room for from here.
        unsafe {
            match self.address(place, cursor, job.bytes) {
                Some(out) => out.copy_from_nonoverlapping(job.result(), job.bytes),
                None => self.call.buffer(place.area).write(place.start + cursor, job.result(), job.bytes),
            }
        }
        self.steps[job.step].cursor += job.bytes;
        self.job = JobState::Idle(job.memory);
        Ok(true)
    }

    /// Whether a result should be made elsewhere and copied to its place. A kernel's stores first fetch each line, from
    /// memory or from a peer that has read it, and a copy's do not.
    #[inline]
    fn reduces_aside<T: Transport>(&self, index: usize, tools: &Tools<T>) -> bool {
        let (step, output) = (&self.steps[index], &self.call.output);
        let is_read_by = |lane: &Lane| {
            tools
                .transport
                .locate(lane.peer, std::ptr::with_exposed_provenance(output.address()), output.bytes())
                .is_some()
        };
        match self.call.collective {
            Collective::Reduce | Collective::ReduceScatter | Collective::ReduceScatterBlock => {
                self.bypasses_cache(index, tools)
            }
            _ => {
                step.place.area == Area::Output
                    && !self.makes_offers(index)
                    && !self.bypasses_cache(index, tools)
                    && self.lanes[step.lanes.clone()].first().is_some_and(is_read_by)
            }
        }
    }

    pub(super) fn bypasses_cache<T>(&self, index: usize, tools: &Tools<T>) -> bool {
        self.steps[index].place.area == Area::Output && tools.staging.bypasses_cache(self.call.output.bytes())
    }

    /// Reads more of a loan, and repays it once all is read or the rest cannot be.
    unsafe fn borrow<T: Transport>(&mut self, index: usize, limit: usize, tools: &mut Tools<T>) -> bool {
        let step = &self.steps[index];
        let (place, cursor, length, lane) = (step.place, step.cursor, step.length, step.lanes.start);
        let (peer, number) = (self.lanes[lane].peer, self.lanes[lane].number);
        let mut moved = false;
        if let Loan::Open(address) = self.lanes[lane].loan {
            let bytes = limit.saturating_sub(cursor).min(BORROW_BYTES).min(place.before_wrap(cursor));
            if bytes == 0 {
                return false;
            }
            let to = self.address(place, cursor, bytes).filter(|_| length <= place.bytes);
            let start = Instant::now();
            // SAFETY: the place has room for these bytes.
            let read = to.is_some_and(|to| unsafe { tools.transport.read(peer, address + cursor as u64, to, bytes) });
            self.lanes[lane].borrowing += start.elapsed();
            let cursor = cursor + if read { bytes } else { 0 };
            (self.steps[index].cursor, self.lanes[lane].cursor) = (cursor, cursor);
            if !read || cursor == length {
                self.lanes[lane].loan = Loan::Owed;
            }
            moved = true;
        }
        if self.lanes[lane].loan == Loan::Owed
            && let envelope =
                Kind::Repayment.envelope(self.identity.with_key(self.lanes[lane].key), number, self.lanes[lane].cursor)
            && tools.transport.send_words(peer, envelope, &[self.lanes[lane].borrowing.as_nanos() as u64])
        {
            self.lanes[lane].loan = Loan::Closed;
            moved = true;
        }
        moved
    }
}
