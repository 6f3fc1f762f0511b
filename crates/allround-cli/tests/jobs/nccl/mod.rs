//! The NCCL plugin under `programs/nccl/nccl_host.c`, which replays streams of events in NCCL's place.

mod faults;
mod hangs;
mod host;
mod inspector;
mod random;
#[cfg(target_arch = "x86_64")]
mod rig;
mod safety;
mod stream;
mod totals;
mod tuner;

pub use inspector::line as inspectors_line;
