//! What can be learnt from the NCCL and the CUDA driver that the process has loaded already.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;

use crate::abi::Logger;

pub struct Library {
    /// Its name and version.
    pub title: String,
    /// RCCL's stamps are in a unit that it does not state.
    pub stamps_nanoseconds: bool,
    /// Whether kernel events go through its proxy, which lives in shared memory.
    pub times_by_proxy: bool,
}

#[derive(Clone, Copy)]
pub struct Gpu {
    pub ordinal: u32,
    pub uuid: Option<[u8; 16]>,
}

struct Loaded(*mut c_void);

impl Loaded {
    fn find(name: &CStr) -> Option<Self> {
        // SAFETY: with this flag nothing is loaded, and no code runs.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        (!handle.is_null()).then(|| Self(handle))
    }

    /// # Safety
    /// `F` is the function's type.
    unsafe fn function<F: Copy>(&self, name: &CStr) -> Option<F> {
        // SAFETY: the handle is open, and the caller's promise covers the cast.
        unsafe {
            let address = libc::dlsym(self.0, name.as_ptr());
            (!address.is_null()).then(|| std::mem::transmute_copy(&address))
        }
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: this gives back the reference that `find` took.
        unsafe { libc::dlclose(self.0) };
    }
}

/// The library that holds this logger.
pub fn library(logger: Logger) -> Library {
    let mut found = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: any address may be asked about, zeroes are a valid answer, and a path lasts as long as its library.
    let path = unsafe {
        libc::dladdr(logger, found.as_mut_ptr());
        let path = found.assume_init().dli_fname;
        if path.is_null() { c"" } else { CStr::from_ptr(path) }
    };
    let is_rccl = path.to_string_lossy().rsplit('/').next().is_some_and(|name| name.starts_with("librccl"));
    let version = Loaded::find(path).and_then(|library| {
        let mut code = 0;
        // SAFETY: that is its declaration in nccl.h, and it only stores a constant.
        unsafe { library.function::<unsafe extern "C" fn(*mut c_int) -> c_int>(c"ncclGetVersion")?(&raw mut code) };
        Some(code)
    });
    let name = if is_rccl { "RCCL" } else { "NCCL" };
    Library {
        title: version
            .map_or(name.into(), |code| format!("{name} {}.{}.{}", code / 10000, code / 100 % 100, code % 100)),
        stamps_nanoseconds: !is_rccl,
        times_by_proxy: version.is_some_and(|code| code < 23100),
    }
}

/// Whether /dev/shm is too small for the proxies of a node's ranks, now that each has one more communicator.
pub fn lacks_room_for_proxies(ranks: u32, communicators: usize) -> bool {
    /// A little more than NCCL 2.28 takes.
    const PROXY_BYTES: u64 = 34 << 20;
    let Ok(space) = rustix::fs::statvfs("/dev/shm") else { return false };
    let [all, free] = [space.f_blocks, space.f_bavail].map(|blocks| blocks.saturating_mul(space.f_frsize));
    // A proxy is made at its first use, so the earlier ones may or may not have taken their share yet.
    let (one_each, is_limited) = (PROXY_BYTES * u64::from(ranks), all != 0);
    is_limited && (free < one_each || all < one_each.saturating_mul(communicators as u64))
}

/// The calling thread's GPU, which NCCL has set to the communicator's.
pub fn gpu() -> Option<Gpu> {
    let (driver, mut ordinal, mut uuid) = (Loaded::find(c"libcuda.so.1")?, 0, [0; 16]);
    // SAFETY: these are their declarations in cuda.h. Neither makes a context or waits for the GPU.
    unsafe {
        let device = driver.function::<unsafe extern "C" fn(*mut c_int) -> c_int>(c"cuCtxGetDevice")?;
        (device(&raw mut ordinal) == 0).then_some(())?;
        let identify = driver.function::<unsafe extern "C" fn(*mut [u8; 16], c_int) -> c_int>(c"cuDeviceGetUuid");
        let is_known = identify.is_some_and(|identify| identify(&raw mut uuid, ordinal) == 0);
        Some(Gpu { ordinal: ordinal.try_into().ok()?, uuid: is_known.then_some(uuid) })
    }
}
