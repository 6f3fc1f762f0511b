//! Hands the [jobs](Job) of calls that have an entry to the program's threads, and takes their results.

use std::collections::VecDeque;
use std::sync::Arc;

use allround_guest::thread_pointer;
use allround_reduce::FloatMode;

use super::entry::Phase;
use super::executor::{Executor, MOST_SPARE};
use super::user_op::Job;
use crate::engine::call::{Fault, UserOp};
use crate::engine::transport::Local;

#[derive(Default)]
pub(super) struct Jobs {
    /// The entries that have one, oldest first. Some may have been given up since.
    pub due: VecDeque<usize>,
    /// How many entries wait for one on the fast path.
    pub on_fast_path: usize,
    spare: Vec<Job>,
}

impl<L: Local> Executor<L> {
    /// Gives an entry the job that the fast path has just loaded for it. It goes on from this instruction afterwards.
    pub(super) fn await_job(&mut self, id: usize, next: usize) {
        let job = std::mem::replace(&mut self.workspace.job, self.jobs.spare.pop().unwrap_or_default());
        self.enter_phase(id, Phase::Reducing { next, address: job.address(), job: Some(job) });
        self.jobs.on_fast_path += 1;
        self.jobs.due.push_back(id);
    }

    /// The next job that this thread may run, with its entry, op and floating-point mode.
    #[inline]
    pub fn take_job(&mut self) -> Option<(usize, Job, Arc<dyn UserOp>, FloatMode)> {
        loop {
            let is_own = |id: &usize| self.entries[*id].owner.is_none_or(|owner| owner == thread_pointer());
            let id = self.jobs.due.remove(self.jobs.due.iter().position(is_own)?)?;
            let entry = &mut self.entries[id];
            let job = match &mut entry.phase {
                Phase::Dataflow(operation) => operation.take_job(),
                Phase::Reducing { job, .. } => job.take(),
                _ => None,
            };
            if let Some(job) = job {
                return Some((id, job, entry.user_op()?.clone(), entry.mode.unwrap_or_else(FloatMode::current)));
            }
        }
    }

    /// Hands a job back, unless its call has ended meanwhile.
    pub fn return_job(&mut self, id: usize, mut job: Job, result: Result<(), Fault>) {
        let entry = &mut self.entries[id];
        match &mut entry.phase {
            Phase::Dataflow(operation) => {
                operation.return_job(job, result);
                entry.has_moved = true;
                self.note_fed(id);
            }
            &mut Phase::Reducing { next, address, .. } if address == job.address() => {
                if let Err(fault) = result {
                    return self.conclude(id, Some(fault));
                }
                // SAFETY: the job has run, and the call that loaded it still waits for it.
                entry.call.iter().for_each(|(prepared, _)| unsafe { job.store(&prepared.call) });
                if self.jobs.spare.len() < MOST_SPARE {
                    self.jobs.spare.push(job);
                }
                self.go_on_from(id, next, 0);
            }
            _ => {}
        }
    }
}
