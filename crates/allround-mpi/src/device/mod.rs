//! GPU memory, which the CPU must never touch.
//!
//! Where the host can use it, all ranks agree at start-up to leave the collectives to the host. Elsewhere a rank that
//! meets a device pointer copies the data through ordinary memory, which its peers need not know.

mod ordinary;
mod runtime;

use std::ffi::{CStr, c_int};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use allround::engine::{Buffer, Call, Layout, NoMemory, Runs, Shifts};
use allround_plan::Collective;

use self::ordinary::is_ordinary;
use self::runtime::Location;
use crate::host::abi::Address;
use crate::{host, room_for};

/// Whether this process could come to hold device memory. If not, no pointer is ever looked at.
static POSSIBLE: AtomicBool = AtomicBool::new(false);

pub fn is_possible() -> bool {
    POSSIBLE.load(Relaxed)
}

/// Whether a prepared call would meet device memory, on buffers that are shifted so.
#[inline(never)]
pub fn is_met(call: &Call, shifts: Shifts) -> bool {
    any_address(call, shifts, |address| !is_ordinary(address.addr()))
        && runtime::any_loaded()
        && any_address(call, shifts, |address| Location::of(address).is_some())
}

#[inline(always)]
fn any_address(call: &Call, shifts: Shifts, test: impl Fn(Address) -> bool) -> bool {
    let probe = |address| test(address).then_some(());
    let mut test = |base, bytes, layout: Option<&Layout>| probe_part(base, bytes, layout, probe).is_some();
    call.input.any_part(shifts[0], &mut test) || call.output.any_part(shifts[1], &mut test)
}

/// Whether this rank sees a device and the host takes device pointers. Start-up must ask, before any [`Staging`].
pub fn host_prefers_itself() -> bool {
    let visible = |file: &CStr, variables: &[&str]| {
        let hides_all = |name: &&str| std::env::var_os(name).is_some_and(|list| list.is_empty() || list == "-1");
        // SAFETY: a C string.
        let exists = unsafe { libc::access(file.as_ptr(), libc::F_OK) } == 0;
        exists && !variables.iter().any(hides_all)
    };
    // The second is how Windows shows its GPUs to Linux.
    let nvidia = [c"/dev/nvidiactl", c"/dev/dxg"].iter().any(|file| visible(file, &["CUDA_VISIBLE_DEVICES"]));
    let amd = visible(c"/dev/kfd", &["HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"]);
    let intel = visible(c"/dev/dri/renderD128", &[]);
    POSSIBLE.store(nvidia || amd || runtime::any_loaded(), Relaxed);

    // Intel MPI, Cray MPICH and MVAPICH take device pointers only when asked to.
    let asked = ["I_MPI_OFFLOAD", "MPICH_GPU_SUPPORT_ENABLED", "MV2_USE_CUDA", "MV2_USE_ROCM"]
        .iter()
        .any(|name| allround_guest::is_switched_on(name));
    let aware = |queries: &[&CStr]| asked || queries.iter().any(|query| host_answers(query));
    (nvidia && aware(&[c"MPIX_Query_cuda_support"]))
        || (amd && aware(&[c"MPIX_Query_hip_support", c"MPIX_Query_rocm_support"]))
        || (intel && aware(&[c"MPIX_Query_ze_support"]))
}

fn host_answers(query: &CStr) -> bool {
    // SAFETY: each of these queries takes nothing and returns an `int`.
    host::data(query).is_some_and(|address| unsafe {
        std::mem::transmute::<*mut libc::c_void, unsafe extern "C" fn() -> c_int>(address)() != 0
    })
}

/// Copies in ordinary memory that stand in for a call's device buffers. It must outlive the engine's use of the call.
pub struct Staging(Vec<Part>);

struct Part {
    location: Location,
    base: Address,
    layout: Arc<Layout>,
    /// Packed. The engine writes to it through a pointer of its own.
    copy: Vec<u8>,
    is_result: bool,
}

// SAFETY: the pointers are the program's buffers, which MPI lets any thread use while the call is active.
unsafe impl Send for Staging {}
// SAFETY: a shared reference gives access to nothing.
unsafe impl Sync for Staging {}

impl Staging {
    /// Replaces the call's device buffers, if it has any. `rank` is this rank in the call's communicator.
    #[inline]
    pub fn of(call: &mut Call, rank: u32) -> Result<Option<Self>, NoMemory> {
        if POSSIBLE.load(Relaxed) { Self::replace(call, rank) } else { Ok(None) }
    }

    #[cold]
    fn replace(call: &mut Call, rank: u32) -> Result<Option<Self>, NoMemory> {
        if !is_met(call, [0; 2]) {
            return Ok(None);
        }
        let sends_output = call.collective == Collective::Bcast && call.root == rank;
        let (mut parts, mut outcome) = (Vec::new(), Ok(()));
        for (buffer, is_result) in [(&mut call.input, false), (&mut call.output, !sends_output)] {
            buffer.replace_parts(&mut |base, bytes, layout| {
                let location = probe_part(base, bytes, layout.map(Arc::as_ref), Location::of)?;
                let layout = layout.cloned().unwrap_or_else(|| Arc::new(Layout::bytes(1)));
                let mut copy = room_for(bytes).inspect_err(|error| outcome = Err(*error)).ok()?;
                copy.resize(bytes, 0);
                let stand_in = Buffer::dense(copy.as_mut_ptr(), bytes);
                parts.push(Part { location, base, layout, copy, is_result });
                Some(stand_in)
            });
        }
        outcome.map(|()| (!parts.is_empty()).then_some(Self(parts)))
    }

    /// Comes before each start. Results are loaded too, since a call may read them or leave some as they were.
    ///
    /// # Safety
    /// The program's buffers are valid, and the engine is not using the call.
    pub unsafe fn load(&mut self) {
        // SAFETY: the program's buffers are valid, and the engine is not using them.
        self.0.iter_mut().for_each(|part| unsafe { part.transfer(false) });
    }

    /// Comes after each completion, before the program learns of it. It calls the GPU's runtime, but not MPI.
    ///
    /// # Safety
    /// As for [`load`](Self::load).
    pub unsafe fn store(&mut self) {
        // SAFETY: the program's buffers are valid, and the engine is not using them.
        self.0.iter_mut().filter(|part| part.is_result).for_each(|part| unsafe { part.transfer(true) });
    }
}

impl Part {
    /// One copy for each run, so that holes stay untouched.
    unsafe fn transfer(&mut self, to_device: bool) {
        let (base, packed) = (self.base, self.copy.as_mut_ptr());
        let outcome = self.location.copying(|copy| {
            self.layout.for_each_runs(0, self.copy.len(), |runs| {
                for index in 0..runs.count {
                    let theirs = run_address(base, &runs, index);
                    let ours = packed.wrapping_add(runs.packed_offset + index * runs.packed_stride);
                    let (to, from) = if to_device { (theirs, ours) } else { (ours, theirs) };
                    // SAFETY: a run of the program's buffer, and its place in our copy.
                    unsafe { copy.bytes(to, from, runs.length) };
                }
            });
        });
        if let Err(code) = outcome {
            crate::fatal(format_args!("the GPU's runtime failed with error {code} while copying a collective's data"));
        }
    }
}

fn run_address(base: Address, runs: &Runs, index: usize) -> Address {
    base.wrapping_offset(runs.offset).wrapping_offset(runs.stride.wrapping_mul(index as isize))
}

/// The first result of `probe`, on an address of each object in which a buffer may lie.
#[inline]
fn probe_part<T: Copy>(
    base: Address,
    bytes: usize,
    layout: Option<&Layout>,
    probe: impl Fn(Address) -> Option<T>,
) -> Option<T> {
    if bytes == 0 {
        return None;
    }
    let Some(layout) = layout else { return probe(base) };
    if !base.is_null() {
        let span = layout.span(bytes.div_ceil(layout.size()));
        return [span.start, span.end - 1].into_iter().find_map(|offset| probe(base.wrapping_offset(offset)));
    }
    // From `MPI_BOTTOM` any run may be in another object.
    let mut found = None;
    layout.for_each_runs(0, bytes, |runs| {
        found = found.or_else(|| [0, runs.count - 1].into_iter().find_map(|i| probe(run_address(base, &runs, i))));
    });
    found
}
