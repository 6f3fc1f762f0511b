//! Facts about the machine that writer and reader compare.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::OnceLock;
use std::time::SystemTime;

pub(crate) fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Equal in all processes under one running kernel. 0 if unknown.
pub fn boot() -> u64 {
    static BOOT: OnceLock<u64> = OnceLock::new();
    *BOOT.get_or_init(|| std::fs::read("/proc/sys/kernel/random/boot_id").map_or(0, |id| crate::hash(0, &id)))
}

pub(crate) fn unix_nanoseconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_nanos() as u64)
}

/// Whether any process, this one included, holds a write lock on the file.
pub(crate) fn is_locked(file: &File) -> bool {
    // SAFETY: the structure is plain data, and zeroes describe the whole file.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = libc::F_RDLCK as _;
    // SAFETY: the descriptor is open, and the command takes a pointer to that structure.
    let answered = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_GETLK, &raw mut lock) } == 0;
    answered && lock.l_type != libc::F_UNLCK as _
}
