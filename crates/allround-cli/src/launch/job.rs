//! Watches the ranks' processes, and sees that they end together.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::time::{Duration, Instant};
use std::{fs, io};

use allround_shm::Tombstone;
use libc::c_int;
use rustix::process::{self, Pid, Signal, WaitOptions};

use crate::run::child::{Signals, Spawner, Witness, end_like};
use crate::say;

/// After a rank has failed, the others get this long to notice and end, and as long again after SIGTERM.
const GRACE: Duration = Duration::from_secs(3);

/// Dropping it kills the ranks and whatever they have left behind.
pub struct Job {
    spawner: Spawner,
    /// By rank. `None` once reaped, when the id may become another process's.
    ranks: Vec<Option<Pid>>,
    /// Children from before this process became `allround`, as after `helper & exec allround launch`.
    inherited: Vec<Pid>,
}

impl Job {
    /// Call this while the process has one thread.
    pub fn new() -> Self {
        // What a rank leaves behind becomes our child rather than init's.
        let _ = process::set_child_subreaper(Some(process::getpid()));
        Job { spawner: Spawner::new(), ranks: Vec::new(), inherited: children() }
    }

    pub fn add(&mut self, command: Command) -> io::Result<()> {
        self.ranks.push(Some(self.spawner.spawn(command)?));
        Ok(())
    }

    /// Passes signals on until all ranks have ended, and then ends as the first that failed did. `key` is the job's.
    pub fn wait(mut self, key: u64) -> io::Result<ExitCode> {
        let mut witness = Witness::start();
        let (mut failure, mut received): (Option<ExitStatus>, Vec<c_int>) = (None, Vec::new());
        let mut _tombstone = None;
        let mut escalation: Option<(Instant, c_int)> = None;
        while self.ranks.iter().any(Option::is_some) {
            let backoff = escalation.map_or(Duration::from_secs(3600), |(due, _)| due - Instant::now());
            if let Some(signal) = Signals::all().take(backoff).filter(|&signal| signal != libc::SIGCHLD) {
                self.signal(signal, witness.as_mut().is_some_and(|witness| witness.also_got(signal)));
                match signal {
                    libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => {
                        process::kill_process(process::getpid(), Signal::STOP)?
                    }
                    _ if received.contains(&signal) => {}
                    _ => received.push(signal),
                }
            }
            while let Some((rank, status)) = self.reap()? {
                if failure.is_none() && !status.success() {
                    if status.signal().is_none_or(|signal| signal != libc::SIGPIPE && !received.contains(&signal)) {
                        say(format_args!("rank {rank} ended with {status}"));
                    }
                    _tombstone = Tombstone::raise(key, rank as u32);
                    (failure, escalation) = (Some(status), Some((Instant::now() + GRACE, libc::SIGTERM)));
                }
            }
            if let Some((_, signal)) = escalation.take_if(|(due, _)| *due <= Instant::now()) {
                self.signal(signal, false);
                escalation = (signal == libc::SIGTERM).then(|| (Instant::now() + GRACE, libc::SIGKILL));
            }
        }
        drop((witness, self));
        Ok(match failure.map(|status| (status, status.signal())) {
            None => ExitCode::SUCCESS,
            Some((_, Some(signal))) if !received.contains(&signal) => ExitCode::from(128 + signal as u8),
            Some((status, _)) => end_like(status),
        })
    }

    /// Leaves out the ranks that have the signal already because it went to our whole group.
    fn signal(&self, signal: c_int, group_has_it: bool) {
        for &pid in self.ranks.iter().flatten() {
            if !group_has_it || !crate::run::child::shares_our_group(pid) {
                // SAFETY: a plain system call. The rank is not reaped yet, so the id is still its own.
                unsafe { libc::kill(pid.as_raw_pid(), signal) };
            }
        }
    }

    /// The next rank that has ended. Orphans that have ended are reaped on the way.
    fn reap(&mut self) -> io::Result<Option<(usize, ExitStatus)>> {
        while self.ranks.iter().any(Option::is_some)
            && let Some((pid, status)) = process::wait(WaitOptions::NOHANG)?
        {
            if let Some(rank) = self.ranks.iter().position(|&rank| rank == Some(pid)) {
                self.ranks[rank] = None;
                return Ok(Some((rank, ExitStatus::from_raw(status.as_raw()))));
            }
        }
        Ok(None)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let mut doomed: Vec<Pid> = self.ranks.iter().flatten().copied().collect();
        let mut spared = self.inherited.clone();
        loop {
            for pid in doomed {
                match process::kill_process(pid, Signal::KILL) {
                    Ok(()) => drop(process::waitpid(Some(pid), WaitOptions::empty())),
                    Err(_) => spared.push(pid),
                }
            }
            // Each death may have handed us more orphans.
            doomed = children();
            doomed.retain(|pid| !spared.contains(pid));
            if doomed.is_empty() {
                return;
            }
        }
    }
}

fn children() -> Vec<Pid> {
    let parent = format!("\nPPid:\t{}\n", std::process::id());
    let child = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        String::from_utf8_lossy(&fs::read(entry.path().join("status")).ok()?).contains(&parent).then_some(pid)
    };
    // A /proc of another PID namespace would name other processes.
    let ours = fs::read_link("/proc/self").is_ok_and(|link| link == *std::process::id().to_string());
    fs::read_dir("/proc").into_iter().flatten().flatten().filter(|_| ours).filter_map(child).collect()
}
