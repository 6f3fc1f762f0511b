//! CUDA's driver and HIP's runtime. We never load either: a program that has device memory has loaded one.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::mem::transmute_copy;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::host;
use crate::host::abi::Address;

type Context = *mut c_void;

macro_rules! runtime {
    ($name:ident { $($field:ident = $symbol:literal ($($parameter:ty),*);)* }) => {
        pub struct $name { $($field: unsafe extern "C" fn($($parameter),*) -> c_int,)* }

        impl $name {
            fn open(path: &CStr) -> Option<Self> {
                let library = host::reopen(path)?;
                // SAFETY: these are the signatures in the vendor's header.
                Some(unsafe { Self { $($field: transmute_copy(&host::symbol(library, $symbol)?),)* } })
            }
        }
    };
}

runtime!(Cuda {
    attributes = c"cuPointerGetAttributes" (c_uint, *const c_int, *const *mut c_void, Address);
    copy = c"cuMemcpy" (Address, Address, usize);
    synchronize = c"cuStreamSynchronize" (*mut c_void);
    push = c"cuCtxPushCurrent_v2" (Context);
    pop = c"cuCtxPopCurrent_v2" (*mut Context);
    device = c"cuDeviceGet" (*mut c_int, c_int);
    retain = c"cuDevicePrimaryCtxRetain" (*mut Context, c_int);
    release = c"cuDevicePrimaryCtxRelease_v2" (c_int);
});

runtime!(Hip {
    attributes = c"hipPointerGetAttributes" (*mut HipAttributes, Address);
    copy = c"hipMemcpy" (Address, Address, usize, c_int);
});

/// `hipPointerAttribute_t`, with room to grow. The numbering of `memory_type` changed in ROCm 6, so it is not used.
#[derive(Default)]
#[repr(C)]
struct HipAttributes {
    memory_type: c_int,
    device: c_int,
    device_pointer: usize,
    host_pointer: usize,
    is_managed: c_int,
    rest: [c_int; 15],
}

static CUDA: OnceLock<Cuda> = OnceLock::new();
static HIP: OnceLock<Hip> = OnceLock::new();

/// Searches again whenever the process has loaded another library.
pub fn any_loaded() -> bool {
    static SEARCHED: AtomicU64 = AtomicU64::new(0);
    let loads = allround_guest::loaded::loads();
    if SEARCHED.load(Acquire) != loads {
        for path in host::paths() {
            let name = path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
            if name.starts_with(b"libcuda.so") {
                Cuda::open(&path).map(|cuda| CUDA.set(cuda));
            } else if name.starts_with(b"libamdhip64") {
                Hip::open(&path).map(|hip| HIP.set(hip));
            }
        }
        // Pairs with the load above, so that whoever skips the search sees what it found.
        SEARCHED.store(loads, Release);
    }
    CUDA.get().is_some() || HIP.get().is_some()
}

/// What it takes to reach some device memory. CUDA's managed memory counts, since the kernel cannot copy it between processes.
#[derive(Clone, Copy)]
pub enum Location {
    /// Memory from a pool or from the virtual memory calls belongs to no context.
    Cuda {
        cuda: &'static Cuda,
        context: Context,
        ordinal: c_int,
    },
    Hip(&'static Hip),
}

impl Location {
    /// `None` for ordinary memory.
    pub fn of(address: Address) -> Option<Self> {
        CUDA.get().and_then(|cuda| cuda.locate(address)).or_else(|| HIP.get()?.locate(address))
    }

    /// Runs `work`, from any thread, and waits until its copies have arrived. The error is the runtime's first.
    pub fn copying(self, work: impl FnOnce(&mut Copier)) -> Result<(), c_int> {
        let mut copier = Copier { location: self, outcome: Ok(()) };
        let Self::Cuda { cuda, mut context, ordinal } = self else {
            work(&mut copier);
            return copier.outcome;
        };
        let (needs_primary, mut device) = (context.is_null(), 0);
        // SAFETY: the driver named this context and this device, and each step is undone in turn.
        unsafe {
            if needs_primary {
                checked((cuda.device)(&mut device, ordinal))?;
                checked((cuda.retain)(&mut context, device))?;
            }
            checked((cuda.push)(context))?;
            work(&mut copier);
            // A copy from pageable memory may return while the data is still on its way.
            checked((cuda.synchronize)(ptr::null_mut()))?;
            checked((cuda.pop)(&mut context))?;
            if needs_primary {
                checked((cuda.release)(device))?;
            }
        }
        copier.outcome
    }
}

pub struct Copier {
    location: Location,
    outcome: Result<(), c_int>,
}

impl Copier {
    /// Either end may be in either kind of memory.
    ///
    /// # Safety
    /// Both ranges are valid, and apart.
    pub unsafe fn bytes(&mut self, to: Address, from: Address, bytes: usize) {
        const INFER_DIRECTION: c_int = 4;
        // SAFETY: both ranges are valid, and apart.
        self.outcome = self.outcome.and_then(|()| unsafe {
            checked(match self.location {
                Location::Cuda { cuda, .. } => (cuda.copy)(to, from, bytes),
                Location::Hip(hip) => (hip.copy)(to, from, bytes, INFER_DIRECTION),
            })
        });
    }
}

fn checked(code: c_int) -> Result<(), c_int> {
    if code == 0 { Ok(()) } else { Err(code) }
}

impl Cuda {
    fn locate(&'static self, address: Address) -> Option<Location> {
        const CONTEXT_TYPE_ORDINAL: [c_int; 3] = [1, 2, 9];
        const DEVICE_MEMORY: c_uint = 2;
        let (mut context, mut memory_type, mut ordinal): (Context, c_uint, c_int) = (ptr::null_mut(), 0, 0);
        let answers = [(&raw mut context).cast(), (&raw mut memory_type).cast(), (&raw mut ordinal).cast()];
        // SAFETY: one answer of the right type for each question. Before `cuInit` this only fails.
        checked(unsafe { (self.attributes)(3, CONTEXT_TYPE_ORDINAL.as_ptr(), answers.as_ptr(), address) }).ok()?;
        (memory_type == DEVICE_MEMORY).then_some(Location::Cuda { cuda: self, context, ordinal })
    }
}

/// The kernel reads ordinary and managed memory for another process, but no device's, even where the CPU maps it.
fn is_readable(address: Address) -> bool {
    let mut byte = 0u8;
    let [to, from] = [&raw mut byte, address].map(|base| libc::iovec { iov_base: base.cast(), iov_len: 1 });
    // SAFETY: it writes one byte, to our own.
    unsafe { libc::process_vm_readv(libc::getpid(), &to, 1, &from, 1, 0) == 1 }
}

impl Hip {
    fn locate(&'static self, address: Address) -> Option<Location> {
        let mut found = HipAttributes::default();
        // Any call would start the runtime, which then ignores the program's choice of devices. Memory that the kernel
        // cannot read proves that it has started.
        // SAFETY: room for the answer.
        if is_readable(address) || unsafe { (self.attributes)(&mut found, address) } != 0 {
            return None;
        }
        (found.is_managed != 0 || (found.device_pointer != 0 && found.host_pointer == 0)).then_some(Location::Hip(self))
    }
}
