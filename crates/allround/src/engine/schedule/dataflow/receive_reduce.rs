//! A turn of a step that copies, receives or reduces. A peer's operand is read where the channel has it.

use allround_plan::{Area, Collective};
use allround_reduce::copy_streaming;

use super::{FINISHED, JobState, Operand, Operation};
use crate::engine::call::{Fault, Reducer, reserve};
use crate::engine::message::{Port, Stream};
use crate::engine::schedule::fast_path::Workspace;
use crate::engine::schedule::user_op::Target;
use crate::engine::transport::{Local, remote_rank};

/// The most that a step moves in one turn, so that steps interleave while their data is still in cache.
const TURN_BYTES: usize = 64 << 10;

impl Operation {
    /// Fills more of a step's place, up to byte `limit`.
    pub(super) unsafe fn receive_reduce<L: Local>(
        &mut self,
        index: usize,
        limit: usize,
        port: &mut Port<L>,
        workspace: &mut Workspace,
    ) -> bool {
        let step = &mut self.steps[index];
        let (streams, reduces) = (step.streams.clone(), step.operands.len() > 1);
        if self.streams[streams.clone()].iter().any(|stream| stream.total.is_none()) {
            return false;
        }
        let protocol = |all: &[Stream]| all[streams.clone()].first()?.protocol;
        // SAFETY: each way writes only to the step's place, below the limit.
        let moved = unsafe {
            match (protocol(&self.streams), &self.job) {
                (Some(state), _) => {
                    let stream = &mut self.streams[streams.start];
                    let moved = state.advance(stream, &self.memory.span(step, limit, self.purpose), port);
                    step.cursor = stream.cursor;
                    Ok(moved)
                }
                (_, JobState::Done(step, _)) if *step == index => Ok(self.store_result()),
                (_, JobState::Due(..) | JobState::Running(..) | JobState::Done(..)) if reduces => Ok(false),
                _ => self.combine(index, limit, port, workspace),
            }
        };
        self.fault = moved.err().or(self.fault);
        if self.steps[index].cursor < self.steps[index].length || protocol(&self.streams).is_some() {
            return moved.unwrap_or(true);
        }
        self.steps[index].cursor = FINISHED;
        self.streams[streams].iter_mut().for_each(|stream| stream.is_finished = true);
        true
    }

    #[inline]
    unsafe fn combine<L: Local>(
        &mut self,
        index: usize,
        limit: usize,
        port: &mut Port<L>,
        workspace: &mut Workspace,
    ) -> Result<bool, Fault> {
        let step = &self.steps[index];
        let (place, cursor, operands) = (step.place, step.cursor, &self.operands[step.operands.clone()]);
        let reduces = operands.len() > 1;
        let grain = if reduces { self.purpose.grain } else { 1 };
        let mut bytes = limit.saturating_sub(cursor).min(TURN_BYTES.max(grain)).min(place.extent.before_wrap(cursor));
        let Workspace { operands: sources, packed, .. } = workspace;
        sources.clear();
        for operand in operands {
            let (from, available) = match *operand {
                Operand::Own(from) => (std::ptr::null(), from.extent.before_wrap(cursor)),
                Operand::Peer(stream) => self.streams[stream].front(grain, &mut port.links)?,
            };
            sources.push(from);
            bytes = bytes.min(available);
        }
        let bytes = bytes - bytes % grain;
        if bytes == 0 {
            return Ok(false);
        }

        // A sender may have more than there is room for.
        let kept = bytes.min(place.extent.bytes.saturating_sub(cursor));
        let out = self.memory.address(place, cursor, kept);
        let mut spare = |slot: usize| {
            reserve(packed, (operands.len() + 1) * bytes).map(|()| packed.as_mut_ptr().wrapping_add(slot * bytes))
        };
        for (slot, operand) in operands.iter().enumerate() {
            let Operand::Own(from) = *operand else { continue };
            sources[slot] = match self.memory.address(from, cursor, bytes) {
                Some(address) => address,
                None => {
                    let copy = spare(slot)?;
                    // SAFETY: the operand holds these bytes, and each slot of the spare memory has room for them.
                    unsafe { self.memory.buffer(from.area).read(from.extent.start + cursor, copy, bytes) };
                    copy
                }
            };
        }
        if let (true, Reducer::User(_), JobState::Idle(job)) = (reduces, &self.memory.call.reducer, &mut self.job) {
            // SAFETY: each source has `bytes`.
            unsafe { job.load(sources, bytes, Target::None) }?;
            self.job = JobState::Due(index, std::mem::take(job));
        } else {
            let bypasses_cache =
                place.area == Area::Output && port.copier.bypasses_cache(self.memory.call.output.bytes());
            let mut result = sources[0];
            // SAFETY: each source has `bytes`, and the place has room for `kept`, which for a reduction is all of them.
            unsafe {
                if let (true, Reducer::Kernel(kernel)) = (reduces, &self.memory.call.reducer) {
                    let direct = out.filter(|_| !self.reduces_aside(index, bypasses_cache, port));
                    let target = direct.map_or_else(|| spare(operands.len()), Ok)?;
                    kernel.reduce_bytes(target, sources, bytes);
                    result = target;
                }
                match out {
                    Some(out) if kept == 0 || out.cast_const() == result => {}
                    Some(out) if bypasses_cache && out.addr().abs_diff(result.addr()) >= kept => {
                        copy_streaming(out, result, kept)
                    }
                    Some(out) => out.copy_from(result, kept),
                    None => self.memory.buffer(place.area).write(place.extent.start + cursor, result, kept),
                }
            }
            self.steps[index].cursor += bytes;
        }
        self.streams[self.steps[index].streams.clone()]
            .iter_mut()
            .for_each(|stream| stream.consume(bytes, &mut port.links));
        Ok(true)
    }

    /// Puts the result of the job that is done in its step's place.
    unsafe fn store_result(&mut self) -> bool {
        let JobState::Done(index, mut job) = std::mem::take(&mut self.job) else { return false };
        let step = &mut self.steps[index];
        // SAFETY: the job was cut to what the place has room for from here.
        unsafe {
            match self.memory.address(step.place, step.cursor, job.bytes) {
                Some(out) => out.copy_from_nonoverlapping(job.result(), job.bytes),
                None => self.memory.buffer(step.place.area).write(
                    step.place.extent.start + step.cursor,
                    job.result(),
                    job.bytes,
                ),
            }
        }
        step.cursor += job.bytes;
        self.job = JobState::Idle(job);
        true
    }

    /// Whether a result should be made elsewhere and copied to its place. A kernel's stores first fetch each line, from
    /// memory or from a peer that has read it, and a copy's do not.
    #[inline]
    fn reduces_aside<L: Local>(&self, index: usize, bypasses_cache: bool, port: &Port<L>) -> bool {
        let (step, call) = (&self.steps[index], &self.memory.call);
        let is_read_by = |stream: &Stream| {
            let output = call.output.direct(0, call.output.bytes()).filter(|_| remote_rank(stream.peer).is_none());
            output.is_some_and(|output| port.links.node.locate(stream.peer, output, call.output.bytes()).is_some())
        };
        match call.collective {
            Collective::Reduce | Collective::ReduceScatter | Collective::ReduceScatterBlock => bypasses_cache,
            _ => {
                step.place.area == Area::Output
                    && !bypasses_cache
                    && self.streams[step.streams.clone()].first().is_some_and(is_read_by)
            }
        }
    }
}
