//! GPU buffers, on a mock runtime whose device memory faults when the CPU touches it.

use crate::harness::{Build, Job, Library, Run};
use std::fs;

fn run(library: Library, runtime: &str, adjust: impl FnOnce(Job) -> Job) -> Run {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mock = folder.path().join(runtime);
    fs::copy(Build::without_mpi("mock_gpu.c").shared().compile(), &mock).unwrap();
    let program = Build::new(library, "device_buffers.c").flag("-rdynamic").compile();
    adjust(Job::of(library, 2, program).env("MOCK_GPU", mock).env("CUDA_VISIBLE_DEVICES", "0")).run()
}

#[test]
fn a_rank_with_device_buffers_stays_on_the_engine() {
    for library in Library::main() {
        for runtime in ["libcuda.so.1", "libamdhip64.so.6"] {
            let run = run(library, runtime, |job| job);
            let served = ["MPI_Allreduce", "MPI_Bcast", "MPI_Allgatherv", "MPI_Iallreduce"];
            run.assert_success().report().assert_served(&served);
        }
    }
}

#[test]
fn one_rank_with_a_device_leaves_all_to_a_gpu_aware_host() {
    for library in Library::main() {
        let run = run(library, "libcuda.so.1", |job| job.env("HOST_IS_GPU_AWARE", "1").arg("load_runtime"));
        run.assert_success().report().assert_left_to_host(&["MPI_Allreduce"]);
    }
}
