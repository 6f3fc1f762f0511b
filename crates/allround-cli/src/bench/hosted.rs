//! Ranks of our own under the user's launcher, as `bench` and `tune` start them.
//!
//! The launcher runs this executable with `--as-rank=launched`. That process sets its variables, which a launcher may
//! not pass on to other nodes, and becomes the same command with `--as-rank=preloaded`.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{self, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use allround_record::Launch;
use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use tempfile::TempDir;

use crate::library;
use allround_measure::find;
use allround_measure::mpi::Mpi;

/// How the name of a folder for one rank's recording begins.
const RANK_FOLDER: &str = "allround-rank-";

#[derive(clap::Args)]
#[group(skip)]
pub struct Hosted {
    /// The host's MPI library [default: the one that belongs to the launcher]
    #[arg(long, value_name = "FILE")]
    pub libmpi: Option<PathBuf>,
    /// An MPI launcher and its arguments, without a program
    #[arg(last = true)]
    pub launcher: Vec<OsString>,

    #[arg(long, hide = true)]
    pub as_rank: Option<Stage>,
    /// Where the nodes meet, and the ranks record who served their calls.
    #[arg(long, hide = true)]
    scratch: Option<PathBuf>,
    /// An installation that may hold the launcher's library.
    #[arg(long, hide = true)]
    prefix: Vec<PathBuf>,
    /// Our library, if the user named one in place of the embedded.
    #[arg(long, hide = true)]
    library: Option<PathBuf>,
    /// `NAME=VALUE`, for a rank's environment.
    #[arg(long, hide = true)]
    set: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Stage {
    /// Started by `launch`, without MPI.
    Alone,
    Launched,
    Preloaded,
}

/// One of those ranks, with MPI started.
pub struct Member {
    pub mpi: Mpi,
    pub recording: PathBuf,
    /// How many ranks share its node.
    pub neighbours: usize,
}

/// `--NAME=VALUE`.
pub fn flag(name: &str, value: impl AsRef<OsStr>) -> OsString {
    let mut word = OsString::from(format!("--{name}="));
    word.push(value);
    word
}

pub fn choice_flag(name: &str, value: impl ValueEnum) -> OsString {
    flag(name, value.to_possible_value().expect("no value is skipped").get_name())
}

impl Hosted {
    /// The launcher's command, and the folder for its ranks' recordings. `words` are the subcommand and its own flags.
    pub fn launch(&mut self, words: &[OsString], variables: &[(String, String)]) -> Result<(Command, TempDir)> {
        let library = self.library()?;
        // The nodes meet in it, and they are likelier to share the current folder than the temporary one.
        let create = |place| tempfile::Builder::new().prefix(".allround-bench-").tempdir_in(place);
        let scratch = create(".".into()).or_else(|_| create(env::temp_dir())).context("no temporary folder")?;
        self.scratch = Some(path::absolute(scratch.path())?);
        self.prefix = find::prefixes(&self.launcher);
        // A bare name that is no file here is left to the loader.
        if let Some(named) = self.libmpi.as_mut().filter(|named| named.exists()) {
            *named = path::absolute(&named)?;
        }
        let mut command = Command::new(&self.launcher[0]);
        command.args(&self.launcher[1..]).args(self.rank_command(words, Stage::Launched)?);
        command.args(variables.iter().map(|(name, value)| flag("set", format!("{name}={value}"))));
        if env::var_os("ALLROUND_LIBRARY").is_some_and(|named| !named.is_empty()) {
            command.arg(flag("library", library));
        }
        Ok((command, scratch))
    }

    fn library(&self) -> Result<PathBuf> {
        self.library.clone().map_or_else(|| library::MPI.locate(None), Ok).context("our library cannot be preloaded")
    }

    pub fn rank_command(&self, words: &[OsString], stage: Stage) -> Result<Vec<OsString>> {
        let mut all = vec![env::current_exe().context("cannot find this executable")?.into()];
        all.extend_from_slice(words);
        all.push(choice_flag("as-rank", stage));
        all.extend(self.libmpi.iter().map(|path| flag("libmpi", path)));
        all.extend(self.scratch.iter().map(|path| flag("scratch", path)));
        all.extend(self.prefix.iter().map(|path| flag("prefix", path)));
        Ok(all)
    }

    /// Becomes the same rank again, with our library preloaded and recording.
    pub fn preload(&self, words: &[OsString]) -> Result<ExitCode> {
        let library = self.library()?;
        let scratch = self.scratch.as_ref().context("--as-rank needs --scratch")?;
        // Other nodes may not see the folder.
        let own = (!scratch.is_dir()).then(|| tempfile::Builder::new().prefix(RANK_FOLDER).tempdir()).transpose()?;
        let recording = own.as_ref().map_or(scratch.as_path(), TempDir::path);
        let words = self.rank_command(words, Stage::Preloaded)?;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).envs(self.set.iter().filter_map(|setting| setting.split_once('=')));
        command.env("LD_PRELOAD", library::preload_list(&[library])).env("ALLROUND_OUTPUT", recording);
        Err(command.exec().into())
    }

    pub fn join(&self) -> Result<Member> {
        let recording = env::var_os("ALLROUND_OUTPUT").context("this rank has no recording")?.into();
        let launch = Launch::detect();
        let mpi = Mpi::start(&find::candidates(self.libmpi.as_deref(), &self.prefix))?;
        if let Some(launched) = launch.ranks.filter(|&launched| launched as usize != mpi.ranks) {
            let (path, seen) = (&mpi.path, mpi.ranks);
            bail!("{path} sees {seen} of the {launched} ranks, so it is not the launcher's: name that with --libmpi");
        }
        Ok(Member { mpi, recording, neighbours: launch.local_ranks.unwrap_or(1) as usize })
    }

    pub fn leave(&self, Member { mpi, recording, .. }: Member) {
        mpi.finish();
        let is_ours = |name: &OsStr| name.as_encoded_bytes().starts_with(RANK_FOLDER.as_bytes());
        // The command that started the launcher removes its own folder, but cannot reach those on other nodes.
        if Some(&recording) != self.scratch.as_ref() && recording.file_name().is_some_and(is_ours) {
            let _ = fs::remove_dir_all(recording);
        }
    }
}
