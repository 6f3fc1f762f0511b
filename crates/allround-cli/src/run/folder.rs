//! Chooses the folder of a run, so that it holds this run alone and all ranks choose the same one.
//!
//! A run takes a folder by creating `claim` among its notes. In the per-rank form the claim names the job, and each
//! rank also takes a place, so that even a job whose id came round again never joins an earlier run.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use allround_record::unseen;
use allround_report::{NOTES_FOLDER, holds_recording};

use super::place::Place;

/// How long a rank waits for another's note.
const PATIENCE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(5);

pub struct Folder {
    /// As the user would write it.
    pub shown: PathBuf,
    pub absolute: PathBuf,
    place: Option<Place>,
}

impl Folder {
    /// Takes `wanted`, or `wanted/run-2` and so on if it is in use; with no wish, `allround-1` and so on.
    pub fn claim(wanted: Option<&Path>, place: Option<Place>) -> io::Result<Self> {
        for number in 1.. {
            let shown = match wanted {
                Some(wanted) if number == 1 => wanted.to_owned(),
                Some(wanted) => wanted.join(format!("run-{number}")),
                None => format!("allround-{number}").into(),
            };
            let mut folder = Self { absolute: path::absolute(&shown)?, shown, place };
            // A numbered name may be somebody else's file or folder.
            let numbered = wanted.is_none() || number > 1;
            let present = fs::symlink_metadata(&folder.absolute).is_ok();
            match folder.take() {
                Ok(true) => return Ok(folder),
                Err(error) if !(numbered && present) => return Err(error),
                _ => {}
            }
        }
        unreachable!("the numbers do not end")
    }

    fn take(&mut self) -> io::Result<bool> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.absolute)?;
        let name =
            self.place.map_or("launcher\n".into(), |place| format!("job {:?} of {:?}\n", place.job, place.ranks));
        // Our own job's recordings appear only after its claim. Most ranks find that, and need not list the folder.
        let is_claimed = || self.note("claim").exists();
        if !is_claimed() && holds_recording(&self.absolute) && !is_claimed() {
            return Ok(false);
        }
        fs::DirBuilder::new().recursive(true).mode(0o700).create(self.note(""))?;
        let first = self.create("claim", &name)?;
        if first {
            unseen::remove(&self.absolute);
            self.check_room()?;
        }
        let Some(place) = self.place else { return Ok(first) };
        let mut claim = String::new();
        wait_for(|| {
            claim = fs::read_to_string(self.note("claim")).unwrap_or_default();
            claim.ends_with('\n')
        });
        let places = if place.is_launcher { 0..place.ranks.unwrap_or(1) } else { place.rank..place.rank + 1 };
        for rank in places.filter(|_| claim == name) {
            if self.create(&format!("rank-{rank}"), "")? {
                self.place = Some(Place { rank, ..place });
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Otherwise each rank would find out for itself.
    fn check_room(&self) -> io::Result<()> {
        const ONE_RECORDING: u64 = 1 << 20;
        let space = rustix::fs::statvfs(&self.absolute)?;
        // Some file systems give no size at all.
        if space.f_blocks > 0 && space.f_bfree.saturating_mul(space.f_frsize) < ONE_RECORDING {
            return Err(rustix::io::Errno::NOSPC.into());
        }
        Ok(())
    }

    /// Says whether this process is the one to print the summary: the first rank whose program fails, since the
    /// launcher is about to kill the others, or else rank 0 once the others are through.
    pub fn leave(&self, failed: bool) -> bool {
        let Some(place) = self.place else { return true };
        if !failed {
            let _ = self.create(&format!("left-{}", place.rank), "");
            if place.rank != 0 {
                return false;
            }
            let mut awaited = (1..place.ranks.unwrap_or(0)).peekable();
            wait_for(|| {
                while awaited.next_if(|rank| self.note(&format!("left-{rank}")).exists()).is_some() {}
                awaited.peek().is_none() || self.note("summary").exists()
            });
        }
        self.create("summary", "").unwrap_or(place.rank == 0)
    }

    /// Frees the folder if nothing was recorded in it. Other ranks' notes are theirs to keep.
    pub fn release(&self, remove: bool) {
        if self.place.is_none() && !holds_recording(&self.absolute) {
            let _ = fs::remove_dir_all(self.note(""));
            if remove {
                unseen::remove(&self.absolute);
                let _ = fs::remove_dir(&self.absolute);
            }
        }
    }

    fn note(&self, name: &str) -> PathBuf {
        self.absolute.join(NOTES_FOLDER).join(name)
    }

    /// Creates a note, and says whether this process was the first to.
    fn create(&self, name: &str, text: &str) -> io::Result<bool> {
        match File::create_new(self.note(name)) {
            Ok(mut file) => file.write_all(text.as_bytes()).map(|()| true),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            Err(error) => Err(error),
        }
    }
}

fn wait_for(mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() && start.elapsed() < PATIENCE {
        sleep(POLL);
    }
}
