//! `allround mismatch-lines`: what a rank runs to learn the source lines for its error message.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

/// The rank waits for the answer.
const LONGEST: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Arguments {
    /// The recording of the rank whose call has failed
    file: PathBuf,
    /// The ranks whose lines are wanted
    ranks: Vec<u32>,
}

pub fn main(Arguments { file, ranks }: Arguments) -> Result<ExitCode> {
    std::thread::spawn(|| {
        std::thread::sleep(LONGEST);
        std::process::exit(1)
    });
    write!(io::stdout(), "{}", allround_report::printable(&allround_report::mismatch_lines(&file, &ranks)))?;
    Ok(ExitCode::SUCCESS)
}
