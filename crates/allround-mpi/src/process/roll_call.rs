//! Whether every node of a job has the engine, decided in a folder that they share and without a word through MPI.
//!
//! Each node leaves a file whose name gives its number of ranks. The first node counts them, and says yes once they
//! make up the job. A node that runs out of patience says no. A verdict is a symbolic link, which only one can make,
//! so all read the same. Nodes that do not share the folder all say no.

use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

pub struct RollCall {
    folder: PathBuf,
    patience: Duration,
}

/// What a node says of itself.
#[derive(Clone, Copy)]
pub struct Answer {
    /// Its lowest rank.
    pub first: u32,
    pub ranks: u32,
    /// Must be equal on all nodes.
    pub settings: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Yes,
    /// With the cause, on the one node that should report it.
    No(Option<String>),
}

impl RollCall {
    pub fn new(place: &Path, job: u64, patience: Duration) -> Self {
        Self { folder: place.join(format!(".nodes-{job:016x}")), patience }
    }

    /// Answers for a node that has the engine, and waits for the verdict.
    pub fn answer(&self, own: Answer, ranks: u32) -> Verdict {
        let name = format!("{}-{}-{}", own.first, own.ranks, own.settings);
        if let Err(error) = self.open().and_then(|()| fs::File::create(self.folder.join(name))) {
            return Verdict::No(Some(format!("the nodes cannot meet in {}: {error}", self.folder.display())));
        }
        let start = Instant::now();
        loop {
            let waited = start.elapsed();
            // Listing the folder also makes a network file system forget that there was no verdict.
            let answers = self.answers();
            let present: u64 = answers.iter().map(|answer| u64::from(answer.ranks)).sum();
            let objection = if answers.iter().any(|answer| answer.settings != own.settings) {
                Some("the nodes differ in allround's version or settings".into())
            } else if waited > self.patience {
                Some(format!(
                    "only {present} of {ranks} ranks came to {}: some node lacks allround, or that folder",
                    self.folder.display()
                ))
            } else {
                None
            };
            match objection {
                // A node that cannot say no must wait until nobody could say yes any more.
                Some(cause) if self.declare("no") || waited > 4 * self.patience => return Verdict::No(Some(cause)),
                None if own.first == 0 && present == ranks.into() => _ = self.declare("yes"),
                _ => {}
            }
            match fs::read_link(self.folder.join("verdict")) {
                Ok(verdict) if verdict == Path::new("yes") => return Verdict::Yes,
                Ok(_) => return Verdict::No(None),
                Err(_) => thread::sleep(Duration::from_millis(1) + waited / 8),
            }
        }
    }

    /// Spares the others their wait for a node that has no engine. Says whether this made the verdict.
    pub fn decline(&self) -> bool {
        self.open().is_ok() && self.declare("no")
    }

    /// Once every node has read a yes, so that no later job can.
    pub fn clear(&self) {
        let _ = fs::remove_dir_all(&self.folder);
    }

    fn open(&self) -> io::Result<()> {
        match fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => Ok(()),
        }
    }

    fn declare(&self, verdict: &str) -> bool {
        symlink(verdict, self.folder.join("verdict")).is_ok()
    }

    fn answers(&self) -> Vec<Answer> {
        let parse = |entry: fs::DirEntry| {
            let name = entry.file_name();
            let [first, ranks, settings] = name.to_str()?.split('-').collect::<Vec<_>>()[..] else { return None };
            Some(Answer { first: first.parse().ok()?, ranks: ranks.parse().ok()?, settings: settings.parse().ok()? })
        };
        fs::read_dir(&self.folder).into_iter().flatten().flatten().filter_map(parse).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(60);
    const SHORT: Duration = Duration::from_millis(20);

    /// The verdicts of nodes of two ranks each, in a job of six.
    fn hold(place: &Path, nodes: &[(u32, u64)], patience: Duration) -> Vec<Verdict> {
        let answer =
            |&(first, settings)| RollCall::new(place, 7, patience).answer(Answer { first, ranks: 2, settings }, 6);
        thread::scope(|scope| {
            let threads: Vec<_> = nodes.iter().map(|node| scope.spawn(move || answer(node))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        })
    }

    fn causes(verdicts: Vec<Verdict>) -> Vec<String> {
        let cause = |verdict| if let Verdict::No(cause) = verdict { cause } else { panic!("a node said yes") };
        verdicts.into_iter().filter_map(cause).collect()
    }

    #[test]
    fn all_nodes_say_yes_when_all_are_there() {
        let place = tempfile::tempdir().unwrap();
        assert!(hold(place.path(), &[(0, 1), (2, 1), (4, 1)], LONG).iter().all(|verdict| *verdict == Verdict::Yes));
    }

    #[test]
    fn other_settings_are_reported_once() {
        let place = tempfile::tempdir().unwrap();
        let causes = causes(hold(place.path(), &[(0, 1), (2, 1), (4, 9)], LONG));
        assert_eq!(causes, ["the nodes differ in allround's version or settings"]);
    }

    #[test]
    fn a_node_that_comes_after_the_verdict_abides_by_it() {
        let place = tempfile::tempdir().unwrap();
        assert!(causes(hold(place.path(), &[(2, 1)], SHORT))[0].starts_with("only 2 of 6 ranks"));
        assert_eq!(hold(place.path(), &[(0, 1), (4, 1)], LONG), [Verdict::No(None), Verdict::No(None)]);
    }

    #[test]
    fn a_node_without_the_engine_ends_the_wait() {
        let place = tempfile::tempdir().unwrap();
        assert!(RollCall::new(place.path(), 7, LONG).decline());
        assert_eq!(hold(place.path(), &[(0, 1)], LONG), [Verdict::No(None)]);
    }
}
