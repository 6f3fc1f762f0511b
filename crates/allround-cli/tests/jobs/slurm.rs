//! Jobs under a real Slurm, on two hosts.

use std::ffi::OsString;

use crate::harness::{Build, Job, Library, source};

#[test]
#[ignore = "it needs root and Slurm: scripts/test-slow runs it"]
fn srun_reaches_both_hosts_in_both_forms() {
    let cluster: [OsString; 3] = [source("hosts.sh").into(), "2".into(), source("slurm.sh").into()];
    for (library, interface) in [(Library::Ompi4, "--mpi=pmix"), (Library::Mpich5, "--mpi=pmi2")] {
        let program = Build::new(library, "hello.c").compile();
        let srun = |more| ["srun", interface, "--nodes=2", "--ntasks=5", more];
        let around = |more| {
            let [launcher, flags @ ..] = srun(more);
            Job::without_launcher(launcher).args(flags).arg(&program).within(cluster.clone())
        };
        let inside = cluster.iter().cloned().chain(srun("--distribution=block").map(OsString::from));
        let transports = "--export=UCX_TLS,OMPI_MCA_pml";
        for job in [around("--distribution=cyclic"), around(transports), Job::without_launcher(&program).within(inside)]
        {
            let run = job.env("UCX_TLS", "tcp").env("OMPI_MCA_pml", "ob1").run();
            let report = run.assert_success().report();
            assert_eq!(report.assert_served(&["MPI_Allreduce", "MPI_Barrier"]).calls("MPI_Allreduce"), 50);
            assert_eq!(report.json["hosts"], 2);
        }
    }
}
