//! Says so when MPI ran and its calls passed by the library, since what UCX shows of such a job would mislead.

use std::path::Path;

use allround_record::{Api, unseen};

use crate::Job;
use crate::text::{file_name, printable};

fn sentence(reason: &str) -> String {
    format!("MPI ran, but none of its calls were seen: {}", printable(reason))
}

/// What a process of the job, or `allround run`, has found.
pub fn unseen_mpi(folder: &Path) -> Option<String> {
    unseen::load(folder).as_deref().map(sentence)
}

/// Gives the sentence to the jobs that are the UCX beneath such an MPI. Beside other jobs it is a problem too.
pub(crate) fn mark(folder: &Path, jobs: &mut [Job], problems: &mut Vec<String>) {
    let noted = unseen_mpi(folder);
    let all_are_ucx = jobs.iter().all(|job| job.api == Api::Ucx);
    for job in jobs.iter_mut().filter(|job| job.api == Api::Ucx) {
        job.unseen_mpi = noted.clone().filter(|_| all_are_ucx).or_else(|| from_callers(job));
    }
    problems.splice(..0, noted.filter(|_| !all_are_ucx).map(|sentence| format!("in another job, {sentence}")));
}

/// A job that still runs, or was killed, has left no note. One that has sent nothing may still be in `MPI_Init`.
fn from_callers(job: &Job) -> Option<String> {
    let mut modules = job.sites.iter().filter_map(|site| site.place.module.as_deref()).map(file_name);
    modules.any(|name| name.starts_with("libmpi") || name.starts_with("mca_pml_")).then_some(())?;
    let program = file_name(&job.program);
    let reason = format!("{program} passes by any preloaded library, as with a dlopen handle or RTLD_DEEPBIND");
    (!job.tags.is_empty()).then(|| sentence(&reason))
}
