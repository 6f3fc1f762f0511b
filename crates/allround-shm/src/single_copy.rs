//! Reading a peer's own memory through the kernel (cross-memory attach).

/// Copies `bytes` from `address` in process `pid`, and says whether all of them came.
///
/// # Safety
/// `to` is valid for writing `bytes`.
pub unsafe fn read(pid: u32, address: u64, to: *mut u8, bytes: usize) -> bool {
    let local = libc::iovec { iov_base: to.cast(), iov_len: bytes };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: bytes };
    // SAFETY: the caller vouches for the local range, and the kernel checks the remote one.
    unsafe { libc::process_vm_readv(pid as libc::pid_t, &local, 1, &remote, 1, 0) == bytes as isize }
}

/// Whether `pid` may be read and is the process that keeps `token` at `address`: in another PID namespace it is not.
pub fn probe(pid: u32, address: u64, token: u64) -> bool {
    let mut found = !token;
    // SAFETY: `found` has the eight bytes asked for.
    unsafe { read(pid, address, (&raw mut found).cast(), size_of::<u64>()) && found == token }
}
