//! Gives the calls of the dataflow executor their turns.
//!
//! Of thousands, a sweep reaches only the oldest few, since the first messages of the others would take the room that those need
//! for their last. Beyond them only the calls that have got a message or a result have a turn. Once the oldest have been idle for
//! as many turns as there are calls, sweeps go to the end.

use allround_reduce::FloatMode;

use super::executor::Executor;
use crate::engine::transport::Local;

/// How many unfinished calls a sweep reaches: more than a channel has large buffers.
const OLDEST: usize = 16;

#[derive(Default)]
pub(super) struct Sweeps {
    /// How many calls of the list the last one has reached.
    pub reach: usize,
    /// In how many the oldest calls have not moved.
    idle: usize,
    /// Calls that have got a message or the result of a job since, and that the next may not reach.
    fed: Vec<usize>,
}

impl<L: Local> Executor<L> {
    /// Advances what can move, and says whether anything has. Only the program's own threads may use the network.
    pub fn sweep(&mut self, on_caller: bool) -> bool {
        let polls = on_caller && self.spanning > 0;
        let mut moved = self.sweep_parked() | (self.tags.waiting() > 0 && self.sweep_tagged());
        self.unpark_large();
        if !self.dataflow.is_empty() {
            self.port.shortages.forget();
            moved |= self.sweep_oldest(on_caller) | self.sweep_fed(on_caller);
        }
        if self.matching.backlog.has_congestion() {
            self.matching.backlog.review(&mut self.port.links);
        }
        (polls && self.port.links.network().poll()) | moved
    }

    #[inline]
    fn sweep_oldest(&mut self, on_caller: bool) -> bool {
        let oldest = OLDEST.div_ceil(self.port.copier.scale);
        let goes_to_the_end = self.sweeps.idle >= self.dataflow.len() / oldest;
        let (mut position, mut kept, mut moved) = (0, 0, false);
        self.sweeps.idle += 1;
        // A turn may add to the list.
        while let Some(&id) = self.dataflow.get(position).filter(|_| kept < oldest || goes_to_the_end) {
            let has_moved = self.turn(id, on_caller);
            if has_moved && kept < oldest {
                self.sweeps.idle = 0;
            }
            moved |= has_moved;
            self.dataflow[kept] = id;
            kept += usize::from(self.entries[id].bound().is_some());
            position += 1;
        }
        self.dataflow.drain(kept..position);
        self.sweeps.reach = kept;
        moved
    }

    #[inline]
    fn sweep_fed(&mut self, on_caller: bool) -> bool {
        let mut moved = false;
        while let Some(id) = self.sweeps.fed.pop() {
            if self.entries[id].is_fed && self.entries[id].bound().is_some() {
                moved |= self.turn(id, on_caller);
                if self.entries[id].bound().is_none() {
                    self.unlist(id);
                }
            }
        }
        moved
    }

    /// Makes the next sweep go to the end, as the last one before a sleep must.
    pub fn widen_sweep(&mut self) {
        self.sweeps.idle = self.dataflow.len();
    }

    /// Notes that a call of the list gets a message, or the result of its job.
    #[inline]
    pub(super) fn note_fed(&mut self, id: usize) {
        if self.sweeps.reach < self.dataflow.len() && !std::mem::replace(&mut self.entries[id].is_fed, true) {
            self.sweeps.fed.push(id);
        }
    }

    /// Takes a call off the list, if it is there.
    pub(super) fn unlist(&mut self, id: usize) {
        if let Some(position) = self.dataflow.iter().position(|&other| other == id) {
            self.dataflow.remove(position);
        }
    }

    #[inline]
    fn turn(&mut self, id: usize, on_caller: bool) -> bool {
        let spans_nodes = self.entries[id].spans_nodes();
        match &self.entries[id].call {
            Some(_) if spans_nodes && !on_caller => return false,
            Some((_, run)) if spans_nodes => self.port.links.network().notice = run.admission.notice,
            _ => {}
        }
        let mut moved = self.feed(id, false);
        let entry = &mut self.entries[id];
        entry.is_fed = false;
        let _mode = entry.mode.map(FloatMode::adopt);
        let operation = entry.operation();
        let had_job = operation.has_job_due();
        // SAFETY: the call is running.
        moved |= unsafe { operation.advance(&mut self.port, &mut self.workspace) };
        operation.count_stashes(false, &mut self.matching.backlog, &mut self.port.links);
        if operation.has_job_due() && !had_job {
            self.jobs.due.push_back(id);
        }
        if spans_nodes && let Some(fault) = self.port.links.network().fault.take() {
            operation.fault = Some(fault);
        }
        let (has_failed, is_over) = (operation.has_failed(), operation.is_over());
        let is_over = has_failed
            || is_over && !(spans_nodes && entry.keys.iter().any(|&key| self.port.links.network().is_sending(key)));
        entry.has_moved |= moved;
        if is_over {
            self.conclude(id, None);
        }
        moved || is_over
    }
}
