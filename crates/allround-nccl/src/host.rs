//! What can be learnt from the NCCL and the CUDA driver that the process has loaded already.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;

use crate::abi::Logger;

pub struct Library {
    /// Its name and version.
    pub title: String,
    /// As `ncclGetVersion` gives it: 22809 for 2.28.9.
    version: Option<c_int>,
    pub is_rccl: bool,
    /// Where it is loaded, or 0 if that is not known.
    pub base: usize,
}

impl Library {
    /// RCCL's stamps are in a unit that it does not state.
    pub fn stamps_nanoseconds(&self) -> bool {
        !self.is_rccl
    }

    /// Whether kernel events go through its proxy, which lives in shared memory.
    pub fn times_by_proxy(&self) -> bool {
        self.version.is_some_and(|version| version < 23100)
    }

    /// Kernel events on uneven sends and receives break NCCL 2.27 (NVIDIA/nccl#2039).
    pub fn breaks_under_kernel_events(&self) -> bool {
        self.version.is_some_and(|version| version < 22800)
    }

    /// RCCL 2.27 in ROCm 7.1.0 takes a send's task for a collective's, and then follows wild pointers under any
    /// profiler (ROCm/rccl#1973). The mended one has the same version.
    pub fn breaks_under_any_profiler(&self) -> bool {
        self.is_rccl && self.breaks_under_kernel_events()
    }

    /// Whether it is one of the releases that [`CallState`](crate::abi::CallState) has been checked against.
    pub fn has_known_call_state(&self) -> bool {
        !self.is_rccl && self.version.is_some_and(|version| (22800..23300).contains(&version))
    }

    /// From 2.31 the host counts only the kernels that have events, so none can be timed after one that was not.
    pub fn counts_untimed_kernels(&self) -> bool {
        self.times_by_proxy()
    }

    /// From 2.29 a broadcast is a kind of work that the GPU counts and the host does not.
    pub fn miscounts_broadcasts(&self) -> bool {
        self.version.is_none_or(|version| version >= 22900)
    }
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
        // SAFETY: the handle is open, and `F` is the function's type, which covers the cast.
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

/// The path and the base of the object that holds this address. They are empty and 0 if there is none.
pub fn object_at(address: *const c_void) -> (&'static CStr, usize) {
    let mut found = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: any address may be asked about, zeroes are a valid answer, and a path lasts as long as its library.
    unsafe {
        libc::dladdr(address, found.as_mut_ptr());
        let libc::Dl_info { dli_fname: path, dli_fbase: base, .. } = found.assume_init();
        (if path.is_null() { c"" } else { CStr::from_ptr(path) }, base.addr())
    }
}

/// The library that holds this logger.
pub fn library(logger: Logger) -> Library {
    let (path, base) = object_at(logger);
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
        version,
        is_rccl,
        base,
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
