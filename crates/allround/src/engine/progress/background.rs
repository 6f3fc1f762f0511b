//! The thread that advances started calls while the program is elsewhere. It is parked at all other times.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use allround_guest::Thread;
use allround_reduce::FloatMode;

use super::waiting::Shared;

pub(crate) struct Background {
    shared: Arc<Shared>,
    thread: Option<Thread>,
    /// A forked child has this value, but not the thread.
    process: u32,
}

impl Background {
    pub fn spawn(shared: &Arc<Shared>) -> std::io::Result<Self> {
        shared.stopping.store(false, Ordering::Relaxed);
        let theirs = shared.clone();
        let thread = Thread::spawn(c"allround", move || serve(&theirs))?;
        Ok(Self { shared: shared.clone(), thread: Some(thread), process: std::process::id() })
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take().filter(|_| self.process == std::process::id()) {
            self.shared.stopping.store(true, Ordering::Relaxed);
            self.shared.wakeup().call();
            self.shared.node.doorbell().ring(allround_shm::Reason::Message);
            thread.join();
        }
    }
}

fn serve(shared: &Shared) {
    // A batch thread does not preempt the program when it wakes.
    // SAFETY: the parameter is valid as zeros, and PID 0 is the calling thread.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed()) };
    FloatMode::disable_traps();
    loop {
        shared.wakeup().park();
        if shared.stopping.load(Ordering::Relaxed) {
            return;
        }
        shared.work_in_background();
    }
}
