//! What the kernel tells one thread about another.

use std::fs::File;
use std::io::Read;
use std::sync::LazyLock;
use std::time::Duration;

use allround_guest::periods::read_clock;

use crate::python::Interpreter;
use crate::unwind::Registers;

/// One of the program's threads.
#[derive(Clone, Copy, Debug)]
pub struct Thread {
    pub(super) id: libc::pid_t,
    clock: libc::clockid_t,
    pub(super) python_state: Option<usize>,
}

impl Thread {
    /// This also does what needs `malloc`, which would give the sampler's thread an arena of 64 MiB.
    pub fn current() -> Self {
        drop(crate::fork::hold());
        let mut clock = 0;
        // SAFETY: the thread is alive, and the first call only fills `clock`.
        let id = unsafe {
            libc::pthread_getcpuclockid(libc::pthread_self(), &raw mut clock);
            libc::syscall(libc::SYS_gettid) as libc::pid_t
        };
        Self { id, clock, python_state: Interpreter::get().and_then(Interpreter::own_state) }
    }

    /// `None` once it has ended.
    pub(super) fn cpu_time(&self) -> Option<Duration> {
        read_clock(self.clock)
    }

    /// How often it has been given a core. The kernel takes several times as long to write the thread's `status`.
    pub(super) fn switches(&self) -> Option<u64> {
        let figures = std::fs::read_to_string(format!("/proc/self/task/{}/schedstat", self.id)).ok()?;
        figures.split_whitespace().nth(2)?.parse().ok()
    }

    /// Where it is, if it is neither running nor waiting for a core.
    pub(super) fn blocked_at(&self) -> Option<Registers> {
        let mut text = [0; 256];
        let length = File::open(format!("/proc/self/task/{}/syscall", self.id)).ok()?.read(&mut text).ok()?;
        // The line is "running", or ends with the stack pointer and the instruction.
        let fields = str::from_utf8(&text[..length]).ok()?.split_whitespace().rev();
        let mut numbers = fields.map(|field| usize::from_str_radix(field.strip_prefix("0x")?, 16).ok());
        Some(Registers::interrupted(numbers.next()?.filter(|instruction| *instruction != 0)?, numbers.next()??))
    }
}

/// The time by the clock of perf events, which knows nothing of this process's time namespace.
pub(super) fn kernel_time() -> Duration {
    static OFFSET: LazyLock<i128> = LazyLock::new(|| {
        let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let monotonic = offsets.lines().next().unwrap_or_default().split_whitespace().skip(1);
        monotonic.zip([1_000_000_000, 1]).map(|(number, unit)| number.parse().unwrap_or(0) * unit).sum()
    });
    let own = read_clock(libc::CLOCK_MONOTONIC).unwrap_or_default();
    Duration::from_nanos((own.as_nanos() as i128 - *OFFSET) as u64)
}
