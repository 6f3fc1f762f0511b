//! Keeps a fork from happening while one of our threads holds the loader's lock.
//!
//! glibc leaves the lock of `dl_iterate_phdr` as it is in a child, whose next `dlopen` would then wait for ever.

use std::sync::Once;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

static HOLDERS: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// While one lives, forks wait.
pub struct Hold(());

/// `None` during a fork. It never waits, since the forking thread may be waiting for the caller.
pub fn hold() -> Option<Hold> {
    static HANDLERS: Once = Once::new();
    // SAFETY: the handlers touch only atomics and the clock, and glibc removes them if this library is unloaded.
    HANDLERS.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) });
    HOLDERS.fetch_add(1, SeqCst);
    let hold = Hold(());
    (FORKS.load(SeqCst) == 0).then_some(hold)
}

impl Drop for Hold {
    fn drop(&mut self) {
        // In a child the count starts again from nothing.
        _ = HOLDERS.fetch_update(SeqCst, SeqCst, |holders| holders.checked_sub(1));
    }
}

extern "C" fn before() {
    /// A signal handler may fork on the very thread that holds.
    const LONGEST_WAIT: Duration = Duration::from_secs(2);
    FORKS.fetch_add(1, SeqCst);
    let started = Instant::now();
    while HOLDERS.load(SeqCst) != 0 && started.elapsed() < LONGEST_WAIT {
        std::thread::sleep(Duration::from_micros(50));
    }
}

extern "C" fn in_parent() {
    FORKS.fetch_sub(1, SeqCst);
}

extern "C" fn in_child() {
    HOLDERS.store(0, SeqCst);
    FORKS.store(0, SeqCst);
}
