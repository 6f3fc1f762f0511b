//! Runs the program as a child that nobody can tell from the program run directly: signals reach it once, it stops and
//! dies with us, and we end as it did.

use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, ptr};

use libc::c_int;
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};

/// How long a sender may take between signalling us and signalling the rest of the job.
const BROADCAST_GRACE: Duration = Duration::from_millis(30);

static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust's start-up overwrites the inherited disposition of SIGPIPE, so it is read before `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static REMEMBER_PIPE: extern "C" fn() = {
    extern "C" fn remember() {
        PIPE_WAS_IGNORED.store(set_ignored(libc::SIGPIPE, true), Ordering::Relaxed);
    }
    remember
};

/// Starts programs with the signal state that this process was started with.
#[derive(Clone, Copy)]
pub struct Spawner {
    inherited_mask: Signals,
    child_was_ignored: bool,
}

impl Spawner {
    /// Call this while the process has one thread. From here on all signals are blocked, for [`Signals::take`].
    pub fn new() -> Self {
        Self {
            inherited_mask: Signals::all().mask(libc::SIG_BLOCK),
            child_was_ignored: set_ignored(libc::SIGCHLD, false),
        }
    }

    /// The program is killed when the calling thread ends.
    pub fn spawn(&self, mut command: Command) -> io::Result<Pid> {
        let (Self { inherited_mask, child_was_ignored }, parent) = (*self, process::getpid());
        let restore = move || {
            // SIGKILL is the one signal that cannot be passed on.
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if process::getppid() != Some(parent) {
                return Err(io::ErrorKind::Interrupted.into());
            }
            set_ignored(libc::SIGCHLD, child_was_ignored);
            set_ignored(libc::SIGPIPE, PIPE_WAS_IGNORED.load(Ordering::Relaxed));
            inherited_mask.mask(libc::SIG_SETMASK);
            Ok(())
        };
        // SAFETY: `restore` only makes system calls.
        Ok(Pid::from_child(&unsafe { command.pre_exec(restore) }.spawn()?))
    }
}

pub struct Child {
    pid: Pid,
    witness: Option<Witness>,
}

impl Child {
    /// Call this while the process has one thread.
    pub fn spawn(command: Command) -> io::Result<Self> {
        let pid = Spawner::new().spawn(command)?;
        // Whoever is at the other end of a pipe must see it close when the program closes it.
        if let Ok(null) = fs::File::options().read(true).write(true).open("/dev/null") {
            let _ = (rustix::stdio::dup2_stdin(&null), rustix::stdio::dup2_stdout(&null));
        }
        Ok(Self { pid, witness: Witness::start() })
    }

    /// Passes signals on until the program has ended.
    pub fn wait(mut self) -> io::Result<ExitStatus> {
        let (mut asked_to_stop, mut stopped) = (false, false);
        loop {
            match Signals::all().take(Duration::from_secs(3600)) {
                Some(libc::SIGCHLD) | None => {}
                Some(signal) => {
                    match signal {
                        libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => asked_to_stop = true,
                        libc::SIGCONT => (asked_to_stop, stopped) = (false, false),
                        _ => {}
                    }
                    self.pass_on(signal);
                }
            }
            let changes = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
            while let Some((_, status)) = process::waitpid(Some(self.pid), changes)? {
                if status.exited() || status.signaled() {
                    return Ok(ExitStatus::from_raw(status.as_raw()));
                }
                stopped = status.stopped();
            }
            // A shell waits for us to stop, but a debugger that stopped only the program would never wake us.
            if stopped && asked_to_stop && !Signals::is_pending(libc::SIGCONT) {
                process::kill_process(process::getpid(), Signal::STOP)?;
            }
        }
    }

    fn pass_on(&mut self, signal: c_int) {
        let broadcast = self.witness.as_mut().is_some_and(|witness| witness.also_got(signal));
        if !broadcast || !shares_our_group(self.pid) {
            // SAFETY: a plain system call. The child is not reaped yet, so the id is still its own.
            unsafe { libc::kill(self.pid.as_raw_pid(), signal) };
        }
    }
}

pub fn shares_our_group(pid: Pid) -> bool {
    // SAFETY: plain system calls. Unlike rustix's, they allow the 0 of a group that began outside a container.
    unsafe { libc::getpgid(pid.as_raw_pid()) == libc::getpgrp() }
}

/// Lets Ctrl-C and the like end this process again, once the program is gone.
pub fn accept_signals() {
    while Signals::all().take(Duration::ZERO).is_some() {}
    for signal in [libc::SIGINT, libc::SIGQUIT] {
        Signals::only(signal).mask(libc::SIG_UNBLOCK);
    }
}

/// Ends this process the way that the program ended.
pub fn end_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return ExitCode::from(status.code().unwrap_or(1) as u8) };
    // Our core file would replace the program's.
    let _ = process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let _ = process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable);
    set_ignored(signal, false);
    Signals::only(signal).mask(libc::SIG_UNBLOCK);
    // SAFETY: a plain system call.
    unsafe { libc::raise(signal) };
    ExitCode::from(128 + signal as u8)
}

/// An idle process in our group. A signal that it also got came from a terminal, a scheduler or a kill of the whole
/// group, so the program has it already. Passing it on would make two, and `mpirun` takes a second as "abort now".
pub struct Witness {
    pid: Pid,
    line: UnixStream,
}

impl Witness {
    /// Call this while the process has one thread, with all signals blocked.
    pub fn start() -> Option<Self> {
        let (line, mut far_end) = UnixStream::pair().ok()?;
        line.set_read_timeout(Some(Duration::from_secs(2))).ok()?;
        // SAFETY: the process has one thread, so the copy may run any code.
        let pid = unsafe { libc::fork() };
        if pid != 0 {
            return (pid > 0).then(|| Pid::from_raw(pid)).flatten().map(|pid| Self { pid, line });
        }
        drop(line);
        // Under our name it would be hit by `killall allround`, which the program is not.
        // SAFETY: the name is a C string.
        unsafe { libc::prctl(libc::PR_SET_NAME, c"signal-witness".as_ptr()) };
        let mut signal = [0];
        while far_end.read_exact(&mut signal).is_ok() {
            let got = Signals::only(signal[0].into()).take(BROADCAST_GRACE).is_some();
            let _ = far_end.write_all(&[got.into()]);
        }
        // SAFETY: ends the copy without running the original's clean-up.
        unsafe { libc::_exit(0) }
    }

    pub fn also_got(&mut self, signal: c_int) -> bool {
        let mut answer = [0];
        let asked = self.line.write_all(&[signal as u8]).and_then(|()| self.line.read_exact(&mut answer));
        if asked.is_err() {
            // A late answer would be taken for the next question's.
            let _ = self.line.shutdown(std::net::Shutdown::Both);
        }
        answer == [1]
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = process::kill_process(self.pid, Signal::KILL);
        let _ = process::waitpid(Some(self.pid), WaitOptions::empty());
    }
}

#[derive(Clone, Copy)]
pub struct Signals(libc::sigset_t);

impl Signals {
    fn filled_by(fill: impl FnOnce(*mut libc::sigset_t) -> c_int) -> Self {
        let mut set = MaybeUninit::zeroed();
        fill(set.as_mut_ptr());
        // SAFETY: a set is plain bits, which start as zeroes.
        Self(unsafe { set.assume_init() })
    }

    pub fn all() -> Self {
        // SAFETY: the pointer is to a set.
        Self::filled_by(|set| unsafe { libc::sigfillset(set) })
    }

    fn only(signal: c_int) -> Self {
        // SAFETY: the pointer is to a set.
        Self::filled_by(|set| unsafe { libc::sigemptyset(set) | libc::sigaddset(set, signal) })
    }

    fn is_pending(signal: c_int) -> bool {
        // SAFETY: both pointers are to sets.
        unsafe { libc::sigismember(&Self::filled_by(|set| libc::sigpending(set)).0, signal) == 1 }
    }

    /// Changes this thread's mask, and returns the one before.
    fn mask(&self, how: c_int) -> Self {
        // SAFETY: both pointers are to sets.
        Self::filled_by(|before| unsafe { libc::pthread_sigmask(how, &self.0, before) })
    }

    /// Waits for one of these signals, which must be blocked.
    pub fn take(&self, patience: Duration) -> Option<c_int> {
        let timeout = libc::timespec { tv_sec: patience.as_secs() as _, tv_nsec: patience.subsec_nanos().into() };
        // SAFETY: the set and the timeout are valid, and the details may be left out.
        let signal = unsafe { libc::sigtimedwait(&self.0, ptr::null_mut(), &timeout) };
        (signal > 0).then_some(signal)
    }
}

/// Sets a signal to be ignored or to its default, and says whether it was ignored before.
fn set_ignored(signal: c_int, ignored: bool) -> bool {
    // SAFETY: neither disposition runs any code.
    unsafe { libc::signal(signal, if ignored { libc::SIG_IGN } else { libc::SIG_DFL }) == libc::SIG_IGN }
}
