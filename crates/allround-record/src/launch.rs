//! What the launcher says about the job, before MPI is started.

use std::os::fd::{BorrowedFd, RawFd};

use crate::{hash, host, mix};

/// Each fact is `None` when it is not certain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Launch {
    /// Equal on all ranks and nodes of one MPI job, and different between jobs.
    pub job: Option<u64>,
    pub rank: Option<u32>,
    pub ranks: Option<u32>,
    /// The ranks of this job on this node.
    pub local_ranks: Option<u32>,
}

impl Launch {
    /// Knows Open MPI's launchers, Hydra (MPICH's and Intel's) and srun.
    pub fn detect() -> Self {
        Environment(|name: &str| std::env::var(name).ok()).launch(hydra_proxy_arguments)
    }

    /// As [`detect`](Self::detect), unless the variables of `torch.distributed` are set, as by torchrun or DeepSpeed.
    pub fn of_gpu_job() -> Self {
        Environment(|name: &str| std::env::var(name).ok()).torch().unwrap_or_else(Self::detect)
    }

    /// Checks the facts against what MPI says once it has started. They differ when the variables were inherited
    /// from some outer job, as by a program that runs on its own inside an srun step. One rank is a job of its own.
    pub fn confirmed(self, rank: u32, ranks: u32) -> Self {
        let known = Self { job: None, rank: Some(rank), ranks: Some(ranks), local_ranks: None };
        if ranks == 1 {
            let job = mix(mix(host::boot() ^ u64::from(std::process::id())) ^ host::unix_nanoseconds());
            Self { job: Some(job), local_ranks: Some(1), ..known }
        } else if self.rank.is_none_or(|ours| ours == rank) && self.ranks.is_none_or(|ours| ours == ranks) {
            Self { job: self.job, local_ranks: self.local_ranks, ..known }
        } else {
            known
        }
    }
}

struct Environment<F>(F);

impl<F: Fn(&str) -> Option<String>> Environment<F> {
    fn text(&self, name: &str) -> Option<String> {
        self.0(name).filter(|value| !value.is_empty())
    }

    fn number(&self, name: &str) -> Option<u32> {
        self.text(name)?.parse().ok()
    }

    fn launch(&self, proxy: impl FnOnce(Option<RawFd>) -> Option<Vec<String>>) -> Launch {
        // Either of these may run inside an srun step, whose variables then describe the launcher's own task.
        match (self.text("OMPI_COMM_WORLD_SIZE"), self.text("MPI_LOCALNRANKS")) {
            (Some(_), None) => self.open_mpi(),
            (None, Some(_)) => self.hydra(proxy(self.text("PMI_FD").and_then(|fd| fd.parse().ok()))),
            (None, None) => self.srun().unwrap_or_default(),
            // One runs inside the other, and nothing says which.
            (Some(_), Some(_)) => Launch::default(),
        }
    }

    fn open_mpi(&self) -> Launch {
        let (ranks, local_ranks) = (self.number("OMPI_COMM_WORLD_SIZE"), self.number("OMPI_COMM_WORLD_LOCAL_SIZE"));
        // Version 4's namespace is a number of which 16 bits vary, but each job also gets a random key.
        let key = self.text("OMPI_MCA_orte_precondition_transports").or_else(|| self.text("OMPI_MCA_orte_hnp_uri"));
        // Version 5's holds the launcher's host and pid, which containers may share. The server's port is unique, but
        // is equal on all ranks only within a node.
        let server = self.text("PMIX_SERVER_URI2").filter(|_| ranks == local_ranks);
        let namespace = self.text("PMIX_NAMESPACE").filter(|name| key.is_some() || name.parse::<u64>().is_err());
        let job = namespace.map(|name| job_id(&["ompi", &name, &key.unwrap_or_default(), &server.unwrap_or_default()]));
        Launch { job, rank: self.number("OMPI_COMM_WORLD_RANK"), ranks, local_ranks }
    }

    fn hydra(&self, proxy: Option<Vec<String>>) -> Launch {
        let option = |name: &str| proxy.as_ref()?.iter().skip_while(|argument| *argument != name).nth(1).cloned();
        // Spawned jobs share their launcher with the parent, and differ in the process group.
        let mpich = option("--control-port").zip(option("--pgid"));
        let intel = || self.text("I_MPI_HYDRA_UUID").zip(self.text("HYDRA_BSTRAP_PGID"));
        Launch {
            job: mpich.or_else(intel).map(|(launcher, group)| job_id(&["hydra", &launcher, &group])),
            rank: self.number("PMI_RANK"),
            ranks: self.number("PMI_SIZE"),
            local_ranks: self.number("MPI_LOCALNRANKS"),
        }
    }

    fn torch(&self) -> Option<Launch> {
        let names = ["MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"];
        let [address, port, run, restarts] = names.map(|name| self.text(name).unwrap_or_default());
        Some(Launch {
            job: Some(job_id(&["torch", &address, &port, &run, &restarts])),
            rank: Some(self.number("RANK")?),
            ranks: Some(self.number("WORLD_SIZE")?),
            local_ranks: self.number("LOCAL_WORLD_SIZE"),
        })
    }

    fn srun(&self) -> Option<Launch> {
        /// Higher ones stand for the batch script and the interactive shell.
        const LAST_STEP: u32 = 0xffff_fff0;
        let step = self.number("SLURM_STEP_ID").filter(|step| *step <= LAST_STEP)?;
        // The components of a heterogeneous step have ids and task counts of their own.
        if self.text("SLURM_HET_SIZE").is_some() {
            return None;
        }
        let [cluster, restarts, namespace] = ["SLURM_CLUSTER_NAME", "SLURM_RESTART_COUNT", "PMIX_NAMESPACE"]
            .map(|name| self.text(name).unwrap_or_default());
        let tasks = self.text("SLURM_STEP_TASKS_PER_NODE").zip(self.number("SLURM_NODEID"));
        Some(Launch {
            job: Some(job_id(&[
                "srun",
                &self.text("SLURM_JOB_ID")?,
                &step.to_string(),
                &cluster,
                &restarts,
                &namespace,
            ])),
            rank: Some(self.number("SLURM_PROCID")?),
            ranks: Some(self.number("SLURM_STEP_NUM_TASKS")?),
            local_ranks: tasks.and_then(|(list, node)| tasks_on_node(&list, node)),
        })
    }
}

fn job_id(parts: &[&str]) -> u64 {
    parts.iter().fold(0, |id, part| hash(id, part.as_bytes()))
}

/// Slurm writes three nodes of two tasks and one of one as `2(x3),1`.
fn tasks_on_node(list: &str, mut node: u32) -> Option<u32> {
    for entry in list.split(',') {
        let (tasks, nodes) = entry.strip_suffix(')').and_then(|entry| entry.split_once("(x")).unwrap_or((entry, "1"));
        match node.checked_sub(nodes.parse().ok()?) {
            Some(rest) => node = rest,
            None => return tasks.parse().ok(),
        }
    }
    None
}

/// The command line of the proxy that started this process: the maker of its PMI socket, or else an ancestor.
fn hydra_proxy_arguments(pmi: Option<RawFd>) -> Option<Vec<String>> {
    let peer = pmi.filter(|fd| *fd >= 0).and_then(|fd| {
        // SAFETY: the descriptor is only asked for its peer, which fails harmlessly if it is closed or no socket.
        let peer = rustix::net::sockopt::socket_peercred(unsafe { BorrowedFd::borrow_raw(fd) }).ok()?;
        Some(peer.pid.as_raw_pid() as u32)
    });
    let ancestors = std::iter::successors(Some(std::os::unix::process::parent_id()), |pid| {
        let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
        String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    });
    peer.into_iter().chain(ancestors.take(64)).find_map(|pid| {
        let line = std::fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        let arguments: Vec<String> = String::from_utf8_lossy(&line).split('\0').map(str::to_owned).collect();
        arguments.first()?.contains("pmi_proxy").then_some(arguments)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SRUN: &str = "SLURM_JOB_ID=9 SLURM_STEP_ID=2 SLURM_PROCID=6 SLURM_STEP_NUM_TASKS=7 SLURM_NODEID=3 \
                        SLURM_STEP_TASKS_PER_NODE=2(x3),1";
    const OPEN_MPI: &str = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2";
    const HYDRA: &str = "PMI_RANK=1 PMI_SIZE=4 MPI_LOCALNRANKS=2";

    /// Later settings replace earlier ones.
    fn launch(variables: &[&str], proxy: &str) -> Launch {
        let settings = || variables.iter().flat_map(|line| line.split(' ')).filter_map(|pair| pair.split_once('='));
        let environment = Environment(|name: &str| Some(settings().rfind(|(key, _)| *key == name)?.1.to_owned()));
        environment.launch(|_| (!proxy.is_empty()).then(|| proxy.split(' ').map(str::to_owned).collect()))
    }

    fn facts(launch: Launch) -> [Option<u32>; 3] {
        [launch.rank, launch.ranks, launch.local_ranks]
    }

    #[test]
    fn different_jobs_have_different_ids() {
        let jobs = [
            launch(&[OPEN_MPI, "PMIX_NAMESPACE=65537 OMPI_MCA_orte_precondition_transports=a-b"], ""),
            launch(&[OPEN_MPI, "PMIX_NAMESPACE=65537 OMPI_MCA_orte_precondition_transports=a-c"], ""),
            launch(&[OPEN_MPI, "PMIX_NAMESPACE=65538 OMPI_MCA_orte_precondition_transports=a-b"], ""),
            launch(&[OPEN_MPI, "PMIX_NAMESPACE=prterun-a-7@1 OMPI_COMM_WORLD_SIZE=2 PMIX_SERVER_URI2=x"], ""),
            launch(&[OPEN_MPI, "PMIX_NAMESPACE=prterun-a-7@1 OMPI_COMM_WORLD_SIZE=2 PMIX_SERVER_URI2=y"], ""),
            launch(&[HYDRA], "proxy --control-port a:1 --pgid 0"),
            launch(&[HYDRA], "proxy --control-port a:1 --pgid 1"),
            launch(&[HYDRA], "proxy --control-port a:2 --pgid 0"),
            launch(&[HYDRA, "I_MPI_HYDRA_UUID=u HYDRA_BSTRAP_PGID=0"], "proxy"),
            launch(&[HYDRA, "I_MPI_HYDRA_UUID=u HYDRA_BSTRAP_PGID=1"], ""),
            launch(&[SRUN], ""),
            launch(&[SRUN, "SLURM_STEP_ID=3"], ""),
            launch(&[SRUN, "SLURM_RESTART_COUNT=1"], ""),
        ];
        let ids: std::collections::HashSet<u64> = jobs.iter().filter_map(|launch| launch.job).collect();
        assert_eq!(ids.len(), jobs.len());
    }

    #[test]
    fn nodes_of_one_job_agree() {
        let node = |server| launch(&[OPEN_MPI, "PMIX_NAMESPACE=prterun-a-7@1", server], "").job.unwrap();
        assert_eq!(node("PMIX_SERVER_URI2=x"), node("PMIX_SERVER_URI2=y"));
        let node = |id| launch(&[HYDRA], &format!("proxy --control-port a:1 --pgid 0 --proxy-id {id}")).job.unwrap();
        assert_eq!(node(0), node(1));
        let first = launch(&[SRUN, "SLURM_NODEID=2 SLURM_PROCID=4"], "");
        assert_eq!(first.job, launch(&[SRUN], "").job);
        assert_eq!(facts(first), [4, 7, 2].map(Some));
        assert_eq!(facts(launch(&[SRUN], "")), [6, 7, 1].map(Some));
    }

    #[test]
    fn a_launcher_inside_a_step_speaks_for_itself() {
        let open_mpi = [OPEN_MPI, "PMIX_NAMESPACE=prterun-a-7@1"];
        assert_eq!(launch(&[SRUN, open_mpi[0], open_mpi[1]], ""), launch(&open_mpi, ""));
        let proxy = "proxy --control-port a:1 --pgid 0";
        assert_eq!(launch(&[SRUN, "PMIX_NAMESPACE=slurm.pmix.9.2", HYDRA], proxy), launch(&[HYDRA], proxy));
        assert_eq!(facts(launch(&[SRUN, HYDRA], proxy)), [1, 4, 2].map(Some));
    }

    #[test]
    fn doubt_gives_no_job() {
        for variables in [
            &[][..],
            &[SRUN, HYDRA],
            &[OPEN_MPI, "PMIX_NAMESPACE=65537"],
            &[OPEN_MPI, "PMIX_NAMESPACE=prterun-a-7@1", HYDRA],
            &[SRUN, "SLURM_STEP_ID=4294967290"],
            &[SRUN, "SLURM_HET_SIZE=2"],
        ] {
            assert_eq!(launch(variables, "").job, None, "{variables:?}");
        }
    }

    #[test]
    fn inherited_variables_are_not_confirmed() {
        let step = launch(&[SRUN], "");
        assert_eq!(step.confirmed(6, 7), step);
        assert_eq!(step.confirmed(1, 2), Launch { job: None, rank: Some(1), ranks: Some(2), local_ranks: None });
        assert!(step.confirmed(0, 1).job.is_some_and(|job| Some(job) != step.job));
    }
}
