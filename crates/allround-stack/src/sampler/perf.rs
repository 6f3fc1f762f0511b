//! A perf event that copies a thread's registers and the top of its stack at intervals of its CPU time.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crate::memory::Dump;
use crate::unwind::{Registers, machine};

/// Half of what the kernel by default lets a user lock for each CPU.
const RING_BYTES: usize = 256 << 10;
/// With its other fields, sixteen samples fit the ring.
const STACK_BYTES: u32 = (16 << 10) - 128;

/// `perf_event_attr`, as of Linux 4.1.
#[repr(C)]
#[derive(Default)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    unused: [u64; 4],
    user_registers: u64,
    user_stack_bytes: u32,
    clock: i32,
}

/// The mapping alone keeps the event alive, so the program has no descriptor of ours to inherit or close.
pub struct Event {
    mapping: NonNull<u8>,
    page: usize,
    /// A forked child does not have the mapping.
    process: u32,
    pub period: Duration,
}

// SAFETY: the mapping belongs to this value alone.
unsafe impl Send for Event {}

impl Event {
    /// Whether the kernel's settings or a container's refuse every event. They do so before the attributes are read, so
    /// this asks with attributes of an impossible size. A security module may still refuse later.
    pub fn is_denied() -> bool {
        let mut attributes = [0u32; 64];
        attributes[1] = 8;
        // SAFETY: the call fails, and at most writes the size that it expects.
        unsafe { libc::syscall(libc::SYS_perf_event_open, &raw mut attributes, 0usize, -1isize, -1isize, 0usize) };
        io::Error::last_os_error().raw_os_error() != Some(libc::E2BIG)
    }

    pub fn open(thread: libc::pid_t, period: Duration) -> io::Result<Self> {
        // Asking for more than is allowed could leave a line in the administrator's audit log.
        let paranoia = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
        let may_sample_kernel = paranoia.trim().parse().is_ok_and(|level: i32| level < 2);
        let descriptor = open(thread, period, may_sample_kernel)
            .or_else(|error| if may_sample_kernel { open(thread, period, false) } else { Err(error) })?;
        // SAFETY: it takes no pointer.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping, at an address of the kernel's choice.
        let mapping = unsafe {
            libc::mmap(std::ptr::null_mut(), page + RING_BYTES, access, libc::MAP_SHARED, descriptor.as_raw_fd(), 0)
        };
        match NonNull::new(mapping.cast()).filter(|_| mapping != libc::MAP_FAILED) {
            Some(mapping) => Ok(Self { mapping, page, process: std::process::id(), period }),
            None => Err(io::Error::last_os_error()),
        }
    }

    /// Gives each new sample's time on `CLOCK_MONOTONIC`, its registers and its stack.
    pub fn drain(&mut self, mut visit: impl FnMut(Duration, Registers, Dump)) {
        const HEAD: usize = 1024;
        const TAIL: usize = 1032;
        const SAMPLE: u32 = 9;
        if self.process != std::process::id() {
            return;
        }
        // SAFETY: `perf_event_mmap_page` has these two counters, which the kernel and we share.
        let [head, tail] = [HEAD, TAIL].map(|at| unsafe { AtomicU64::from_ptr(self.mapping.as_ptr().add(at).cast()) });
        // Pairs with the kernel's barrier after it has written the records.
        let end = head.load(Acquire) as usize;
        let mut next = tail.load(Relaxed) as usize;
        let mut joined = Vec::new();
        while next < end {
            // Records are aligned, so a header never wraps.
            let Some(&[a, b, c, d, _, _, low, high]) = self.part(next, 8).first_chunk() else { break };
            let size = usize::from(u16::from_ne_bytes([low, high])).clamp(8, (end - next).max(8));
            let mut record = self.part(next, size);
            if record.len() < size {
                joined.clear();
                joined.extend_from_slice(record);
                joined.extend_from_slice(self.part(0, size - record.len()));
                record = &joined;
            }
            if u32::from_ne_bytes([a, b, c, d]) == SAMPLE
                && let Some((time, registers, stack)) = parse(&record[8..])
            {
                visit(time, registers, stack);
            }
            next += size;
        }
        tail.store(end as u64, Release);
    }

    /// Bytes between the tail and the head, as far as the end of the ring.
    fn part(&self, position: usize, length: usize) -> &[u8] {
        let start = position % RING_BYTES;
        // SAFETY: they lie within the ring, and the kernel leaves them alone until the tail has passed them.
        unsafe {
            std::slice::from_raw_parts(self.mapping.as_ptr().add(self.page + start), length.min(RING_BYTES - start))
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            // SAFETY: nothing else refers to the mapping.
            unsafe { libc::munmap(self.mapping.as_ptr().cast(), self.page + RING_BYTES) };
        }
    }
}

fn open(thread: libc::pid_t, period: Duration, in_kernel_too: bool) -> io::Result<OwnedFd> {
    const SOFTWARE: u32 = 1;
    const TASK_CLOCK: u64 = 1;
    const TIME: u64 = 1 << 2;
    const USER_REGISTERS: u64 = 1 << 12;
    const USER_STACK: u64 = 1 << 13;
    const EXCLUDE_KERNEL: u64 = 1 << 5;
    const EXCLUDE_HYPERVISOR: u64 = 1 << 6;
    const USE_CLOCK: u64 = 1 << 25;
    const CLOSE_ON_EXEC: libc::c_ulong = 1 << 3;
    const ANY_CPU: libc::c_long = -1;
    const NO_GROUP: libc::c_long = -1;
    let attributes = Attributes {
        kind: SOFTWARE,
        size: size_of::<Attributes>() as u32,
        config: TASK_CLOCK,
        period: period.as_nanos() as u64,
        sample_type: TIME | USER_REGISTERS | USER_STACK,
        flags: USE_CLOCK | EXCLUDE_HYPERVISOR | if in_kernel_too { 0 } else { EXCLUDE_KERNEL },
        user_registers: machine::SAMPLED.iter().map(|register| 1 << register).sum(),
        user_stack_bytes: STACK_BYTES,
        clock: libc::CLOCK_MONOTONIC,
        ..Attributes::default()
    };
    let thread = libc::c_long::from(thread);
    // SAFETY: the attributes have the size that they state, and a descriptor that is returned is new.
    unsafe {
        match libc::syscall(libc::SYS_perf_event_open, &raw const attributes, thread, ANY_CPU, NO_GROUP, CLOSE_ON_EXEC)
        {
            ..0 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor as _)),
        }
    }
}

fn parse(mut record: &[u8]) -> Option<(Duration, Registers, Dump<'_>)> {
    const REGISTERS_OF_64_BITS: usize = 2;
    fn word(record: &mut &[u8]) -> Option<usize> {
        record.split_off(..8)?.try_into().ok().map(usize::from_ne_bytes)
    }
    let time = Duration::from_nanos(word(&mut record)? as u64);
    word(&mut record).filter(|kind| *kind == REGISTERS_OF_64_BITS)?;
    let mut values = machine::SAMPLED.map(|_| 0);
    for value in &mut values {
        *value = word(&mut record)?;
    }
    let registers = machine::from_sample(values);
    let room = word(&mut record)?;
    let bytes = record.split_off(..room)?;
    let filled = word(&mut record).unwrap_or(0);
    Some((time, registers, Dump { start: registers.stack, bytes: bytes.get(..filled)? }))
}
