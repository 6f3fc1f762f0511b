//! The thread that advances started calls while the program is elsewhere. It is parked at all other times.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;

use super::runtime::Shared;

pub(super) struct Background {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    /// A forked child has the handle, but not the thread.
    process: u32,
}

impl Background {
    pub fn spawn(shared: &Arc<Shared>) -> std::io::Result<Self> {
        let theirs = shared.clone();
        let builder = std::thread::Builder::new().name("allround".into()).stack_size(512 << 10);
        let thread = with_signals_blocked(|| builder.spawn(move || serve(&theirs)))?;
        Ok(Self { shared: shared.clone(), thread: Some(thread), process: std::process::id() })
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let thread = self.thread.take();
        if self.process != std::process::id() {
            return std::mem::forget(thread);
        }
        self.shared.stopping.store(true, Ordering::Relaxed);
        self.shared.summons().call();
        self.shared.node.bell().ring(allround_shm::Reason::Message);
        let _ = thread.map(JoinHandle::join);
    }
}

fn serve(shared: &Shared) {
    // A batch thread does not preempt the program when it wakes.
    // SAFETY: the parameter is valid as zeros, and PID 0 is the calling thread.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed()) };
    loop {
        shared.summons().park();
        if shared.stopping.load(Ordering::Relaxed) {
            return;
        }
        shared.work_in_background();
    }
}

/// A thread inherits its mask, and the program's signals are for the program's threads.
fn with_signals_blocked<R>(spawn: impl FnOnce() -> R) -> R {
    let (mut all, mut old) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled by one call before another reads it.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), old.as_mut_ptr());
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, old.as_ptr(), std::ptr::null_mut());
        spawned
    }
}
