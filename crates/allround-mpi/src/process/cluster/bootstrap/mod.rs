//! Whether every node of a job has the engine, decided in a folder that they share and without a word through MPI.
//!
//! The first node makes a *ballot*: an empty file named `open`. Each node that finds it leaves an answer, whose name
//! gives its number of ranks. Once the answers make up the job, the first node renames the ballot to `yes`. A node
//! that runs out of patience removes it. Only one of the two can succeed, and neither needs room on the disk.
//!
//! So time only decides when a node tries to say no. A node that has answered leaves with the ballot's fate, however
//! long it takes to learn it. One that has not may leave at once, since without its answer there can be no yes.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

const BALLOT: &str = "open";
const YES: &str = "yes";
const ANSWERS: &str = "answers";
/// Spares those who come late their wait. Whoever makes it reports the cause.
const NO: &str = "no";

pub struct Bootstrap<'a> {
    folder: PathBuf,
    backoff: Duration,
    /// Called before each use of the file system, so that tests can delay any one, and benchmarks count them.
    pub before: &'a (dyn Fn(Access) + Sync),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Lookup,
    Change,
    Listing,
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

/// What the first node notes on the ballot, as its time of modification. All nodes hold the file open, so they can
/// still read this if somebody clears the folder.
#[derive(Clone, Copy)]
enum Mark {
    Renaming = 2,
    Renamed = 4,
    Lost = 6,
}

impl Mark {
    fn time(self) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(self as u64)
    }
}

/// Pauses that grow with the wait, so that the number of polls grows with its logarithm.
struct Backoff {
    start: Instant,
    least: Duration,
}

impl Backoff {
    /// The more nodes there are, the longer the file system takes over their answers anyway.
    fn new(nodes: u32) -> Self {
        Self { start: Instant::now(), least: Duration::from_millis(1) + nodes * Duration::from_micros(20) }
    }

    fn waited(&self) -> Duration {
        self.start.elapsed()
    }

    fn pause(&self) {
        thread::sleep((self.least + self.waited() / 4).min(Duration::from_secs(2)));
    }
}

impl Answer {
    fn name(&self) -> String {
        format!("{ANSWERS}/{}-{}-{}", self.first, self.ranks, self.settings)
    }

    fn parse(name: &str) -> Option<Self> {
        let [first, ranks, settings] = name.split('-').collect::<Vec<_>>()[..] else { return None };
        Some(Self { first: first.parse().ok()?, ranks: ranks.parse().ok()?, settings: settings.parse().ok()? })
    }
}

impl Bootstrap<'_> {
    pub fn new(place: &Path, job: u64, backoff: Duration) -> Self {
        Self { folder: place.join(format!(".nodes-{job:016x}")), backoff, before: &|_| {} }
    }

    /// Answers for a node that has the engine, and waits for the verdict.
    pub fn answer(&self, own: Answer, ranks: u32) -> Verdict {
        let backoff = Backoff::new(ranks / own.ranks);
        let verdict = if own.first == 0 { self.preside(own, ranks, &backoff) } else { self.attend(own, &backoff) };
        match verdict.unwrap_or_else(|error| Verdict::No(Some(self.cannot_meet(&error)))) {
            Verdict::No(cause @ Some(_)) => Verdict::No(cause.filter(|_| self.refuse() != Some(false))),
            verdict => verdict,
        }
    }

    /// Spares the others their wait for a node that has no engine. Says whether it is the first to refuse.
    pub fn decline(&self) -> bool {
        self.make_folder().is_ok() && self.refuse() == Some(true)
    }

    /// Once every node has read a yes.
    pub fn clear(&self) {
        let _ = fs::remove_dir_all(self.path(Access::Change, ""));
    }

    /// The first node's part. It fails only before there is a ballot.
    fn preside(&self, own: Answer, ranks: u32, backoff: &Backoff) -> io::Result<Verdict> {
        self.make_folder()?;
        // What an earlier job with the same id has left must not count.
        fs::create_dir(self.path(Access::Change, ANSWERS))?;
        self.remove(YES)?;
        let ballot = File::create_new(self.path(Access::Change, BALLOT))?;
        let counted = self.count(own, ranks, backoff);
        if counted == Verdict::Yes {
            self.mark(&ballot, Mark::Renaming);
            let renamed = fs::rename(self.path(Access::Change, BALLOT), self.folder.join(YES));
            // A network file system may report the failure of a rename that it has made.
            let is_yes = renamed.is_ok() || self.close(backoff);
            self.mark(&ballot, if is_yes { Mark::Renamed } else { Mark::Lost });
            let fault = renamed.err().filter(|error| error.kind() != ErrorKind::NotFound);
            return Ok(if is_yes { Verdict::Yes } else { Verdict::No(fault.map(|error| self.cannot_meet(&error))) });
        }
        // If this fails, the others remove the ballot themselves.
        let _ = self.remove(BALLOT);
        Ok(counted)
    }

    /// Waits for all answers. They are listed when more have come and then none for a while, and otherwise only
    /// whenever the wait has doubled, since a folder's time of modification may be coarse.
    fn count(&self, own: Answer, ranks: u32, backoff: &Backoff) -> Verdict {
        let mut previous = None;
        let mut listed = None;
        let mut listed_at = 2 * backoff.least;
        loop {
            let waited = backoff.waited();
            let is_late = waited > self.backoff;
            let changed = self.refresh(ANSWERS);
            if (changed == previous && changed != listed) || waited > 2 * listed_at || is_late {
                let answers = self.list();
                let present: u64 = answers.iter().chain([&own]).map(|answer| u64::from(answer.ranks)).sum();
                if answers.iter().any(|answer| answer.settings != own.settings) {
                    return Verdict::No(Some("the nodes differ in allround's version or settings".into()));
                } else if present == ranks.into() {
                    return Verdict::Yes;
                } else if is_late {
                    let folder = self.folder.display();
                    return Verdict::No(Some(format!(
                        "only {present} of {ranks} ranks came to {folder}: some node lacks allround, or that folder"
                    )));
                }
                listed = changed;
                listed_at = waited;
            }
            if !self.is_open() || self.exists(NO).unwrap_or(false) {
                return Verdict::No(None);
            }
            previous = changed;
            backoff.pause();
        }
    }

    /// Any other node's part. It fails only before the node has tried to answer.
    fn attend(&self, own: Answer, backoff: &Backoff) -> io::Result<Verdict> {
        self.make_folder()?;
        let ballot = loop {
            let is_late = backoff.waited() > self.backoff;
            self.refresh("");
            match File::open(self.path(Access::Lookup, BALLOT)) {
                Ok(ballot) => break ballot,
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                Err(_) if self.exists(NO)? => return Ok(Verdict::No(None)),
                Err(_) if is_late => {
                    let folder = self.folder.display();
                    let cause = format!("the first node did not come to {folder}: it lacks allround, or that folder");
                    return Ok(Verdict::No(Some(cause)));
                }
                Err(_) => backoff.pause(),
            }
        };
        let mut cause = File::create(self.path(Access::Change, &own.name())).err().map(|it| self.cannot_meet(&it));
        // The first node knows more about who is missing, so it gets the time to say so.
        let limit = backoff.waited() + 2 * self.backoff;
        while cause.is_none() {
            backoff.pause();
            if !self.is_open() {
                break;
            }
            cause = (backoff.waited() > limit).then(|| "the first node did not count the others in time".into());
        }
        let has_seen_yes = cause.is_none() && self.exists(YES).unwrap_or(false);
        let is_yes = has_seen_yes || self.close(backoff) || self.was_renamed(&ballot, backoff);
        // Otherwise the first node would have to remove them all.
        let _ = self.remove(&own.name());
        Ok(if is_yes { Verdict::Yes } else { Verdict::No(cause) })
    }

    /// Removes the ballot if it is still there, and says whether it has become a yes. There is no guessing, so this
    /// tries until the file system answers. `yes` is never looked for earlier, so no cache can hold that it is missing.
    fn close(&self, backoff: &Backoff) -> bool {
        loop {
            match self.remove(BALLOT).and_then(|()| self.exists(YES)) {
                Ok(is_yes) => return is_yes,
                Err(_) => backoff.pause(),
            }
        }
    }

    /// For a ballot that has no name any more.
    fn was_renamed(&self, ballot: &File, backoff: &Backoff) -> bool {
        loop {
            (self.before)(Access::Lookup);
            match ballot.metadata().and_then(|about| about.modified()).ok() {
                Some(time) if time == Mark::Renaming.time() => backoff.pause(),
                time => return time == Some(Mark::Renamed.time()),
            }
        }
    }

    /// Only when there can be no yes. Says whether this node is the first to refuse, if the folder can tell.
    fn refuse(&self) -> Option<bool> {
        let is_first = match File::create_new(self.path(Access::Change, NO)) {
            Ok(_) => Some(true),
            Err(error) => (error.kind() == ErrorKind::AlreadyExists).then_some(false),
        };
        let _ = self.remove(BALLOT);
        is_first
    }

    fn cannot_meet(&self, error: &io::Error) -> String {
        format!("the nodes cannot meet in {}: {error}", self.folder.display())
    }

    fn path(&self, access: Access, name: &str) -> PathBuf {
        (self.before)(access);
        self.folder.join(name)
    }

    fn make_folder(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.path(Access::Change, ""))
    }

    /// Opening a folder makes NFS check what it has cached of it. Gives its time of modification.
    fn refresh(&self, name: &str) -> Option<SystemTime> {
        File::open(self.path(Access::Lookup, name)).and_then(|folder| folder.metadata()?.modified()).ok()
    }

    /// As far as can be told.
    fn is_open(&self) -> bool {
        self.refresh("");
        self.exists(BALLOT).unwrap_or(true)
    }

    fn exists(&self, name: &str) -> io::Result<bool> {
        fs::exists(self.path(Access::Lookup, name))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        match fs::remove_file(self.path(Access::Change, name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    fn mark(&self, ballot: &File, mark: Mark) {
        (self.before)(Access::Change);
        let _ = ballot.set_modified(mark.time());
    }

    fn list(&self) -> Vec<Answer> {
        let entries = fs::read_dir(self.path(Access::Listing, ANSWERS)).into_iter().flatten().flatten();
        entries.filter_map(|entry| Answer::parse(entry.file_name().to_str()?)).collect()
    }
}

#[cfg(test)]
mod tests;
