//! Whether this `allround run` is one of several that serve a job together.

use std::env;
use std::ffi::OsString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

use allround_record::Launch;

/// This process's place among them.
#[derive(Clone, Copy)]
pub struct Place {
    pub job: Option<u64>,
    pub rank: u32,
    pub ranks: Option<u32>,
    /// They are the launchers of a job's nodes, which take whichever place is free.
    pub is_launcher: bool,
}

/// `None` unless a launcher started this process as one of several, or `command` starts one node of several.
pub fn find(command: &[OsString]) -> Option<Place> {
    let number = |name| env::var(name).ok()?.parse().ok();
    let launch = Launch::detect();
    let (job, rank, ranks) = match launch.rank.filter(|_| launch.ranks != Some(1)) {
        _ if env::var_os("TORCHELASTIC_RUN_ID").is_some() => (None, number("RANK")?, number("WORLD_SIZE")),
        Some(rank) => (launch.job, rank, launch.ranks),
        None => return of_torchrun(command),
    };
    Some(Place { job, rank, ranks, is_launcher: false })
}

/// Each node runs its own torchrun, and all give it the same rendezvous.
fn of_torchrun(command: &[OsString]) -> Option<Place> {
    let is_torchrun = |word: &OsString| Path::new(word).ends_with("torchrun") || word == "torch.distributed.run";
    let options = command.iter().skip_while(|word| !is_torchrun(word)).map(|word| word.to_string_lossy());
    let words: Vec<String> =
        options.flat_map(|word| word.splitn(2, '=').map(String::from).collect::<Vec<_>>()).collect();
    let value =
        |name: &str| words.array_windows().find(|[flag, _]| flag.replace('_', "-") == name).map(|[_, value]| value);
    let nodes = value("--nnodes")?.rsplit(':').next()?.parse().ok().filter(|&nodes| nodes > 1)?;
    let rendezvous = ["--rdzv-id", "--rdzv-endpoint", "--master-addr", "--master-port"].map(value);
    let job = BuildHasherDefault::<DefaultHasher>::new().hash_one(rendezvous);
    Some(Place { job: Some(job), rank: 0, ranks: Some(nodes), is_launcher: true })
}
