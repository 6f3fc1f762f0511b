//! A thread that never calls `malloc`, as the standard library's does before it runs its closure.

use std::ffi::{CStr, c_void};
use std::mem::{self, MaybeUninit};
use std::panic::{self, AssertUnwindSafe};
use std::{io, ptr};

const STACK_BYTES: usize = 512 << 10;

type Work = Box<dyn FnOnce() + Send>;

/// A thread with all signals blocked, since the program's signals are for the program's threads. Dropping this lets
/// it run on.
pub struct Thread {
    id: libc::pthread_t,
    /// A forked child has this value, but not the thread.
    process: u32,
}

impl Thread {
    /// `name` has at most 15 bytes. A panic in `work` only ends the thread.
    pub fn spawn(name: &'static CStr, work: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        let work: Work = Box::new(move || {
            // SAFETY: the name is a C string, and the call concerns only this thread.
            unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
            work();
        });
        let work = Box::into_raw(Box::new(work));
        let (mut id, mut attributes) = (0, MaybeUninit::uninit());
        let (mut all, mut old) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        // SAFETY: each structure is filled by one call before another reads it. The new thread owns `work`, and
        // inherits the mask that holds while it is made.
        let code = unsafe {
            libc::pthread_attr_init(attributes.as_mut_ptr());
            libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), STACK_BYTES + overhead(attributes.as_ptr()));
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), old.as_mut_ptr());
            let code = libc::pthread_create(&mut id, attributes.as_ptr(), run, work.cast());
            libc::pthread_sigmask(libc::SIG_SETMASK, old.as_ptr(), ptr::null_mut());
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            code
        };
        if code != 0 {
            // SAFETY: no thread has taken it.
            drop(unsafe { Box::from_raw(work) });
            return Err(io::Error::from_raw_os_error(code));
        }
        Ok(Self { id, process: std::process::id() })
    }

    /// Waits for its end. In a forked child there is nothing to wait for.
    pub fn join(self) {
        if self.process == std::process::id() {
            // SAFETY: the thread has been neither joined nor detached, and forgetting this value keeps it so.
            unsafe { libc::pthread_join(self.id, ptr::null_mut()) };
        }
        mem::forget(self);
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            // SAFETY: the thread has been neither joined nor detached.
            unsafe { libc::pthread_detach(self.id) };
        }
    }
}

/// Tells living threads apart, as `pthread_self` does, without a call.
#[inline(always)]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: it only reads the register, or the word, in which the ABI keeps the pointer.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, pure, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags));
    }
    pointer
}

/// Whether the process began with this thread.
pub fn is_main_thread() -> bool {
    // SAFETY: it has no arguments, and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) == std::process::id().into() }
}

extern "C" fn run(work: *mut c_void) -> *mut c_void {
    // SAFETY: `spawn` has given this box to this thread.
    let work = unsafe { Box::from_raw(work.cast::<Work>()) };
    let _ = panic::catch_unwind(AssertUnwindSafe(work));
    ptr::null_mut()
}

/// What glibc takes from a stack for the program's thread-local variables, which in Fortran may be megabytes.
///
/// # Safety
/// The attributes are initialized.
unsafe fn overhead(attributes: *const libc::pthread_attr_t) -> usize {
    type Minimum = unsafe extern "C" fn(*const libc::pthread_attr_t) -> usize;
    // SAFETY: this is the function's signature, and a null address is `None`.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, c"__pthread_get_minstack".as_ptr());
        mem::transmute::<*mut c_void, Option<Minimum>>(address).map_or(0, |minimum| minimum(attributes))
    }
}
