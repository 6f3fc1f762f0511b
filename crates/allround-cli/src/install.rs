//! `allround install`: writes the command, its libraries, completions and manual pages into a prefix.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, io};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Cli, library};

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "share/bash-completion/completions/allround"),
    (Shell::Zsh, "share/zsh/site-functions/_allround"),
    (Shell::Fish, "share/fish/vendor_completions.d/allround.fish"),
];

#[derive(clap::Args)]
#[command(after_help = "Example:\n  allround install /opt/allround")]
pub struct Arguments {
    /// The folder that gets bin, lib and share
    prefix: PathBuf,
}

pub fn main(Arguments { prefix }: Arguments) -> Result<ExitCode> {
    let executable = env::current_exe().and_then(fs::read).context("cannot read this executable")?;
    let mut files = vec![("bin/allround".to_owned(), executable)];
    for library in library::ALL {
        files.extend(
            library.files()?.into_iter().map(|(path, bytes)| (format!("lib/{}", path.display()), bytes.into())),
        );
    }
    for (shell, path) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "allround", &mut script);
        files.push((path.into(), script));
    }
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    add_pages(&command, &mut files)?;

    for (name, bytes) in &files {
        let (path, mode) =
            (prefix.join(name), if name.starts_with("bin") || name.ends_with(".so") { 0o755 } else { 0o644 });
        replace(&path, bytes, mode).with_context(|| format!("cannot write {}", path.display()))?;
    }
    writeln!(io::stdout(), "Wrote {} files into {}", files.len(), prefix.display())?;
    Ok(ExitCode::SUCCESS)
}

fn add_pages(command: &clap::Command, files: &mut Vec<(String, Vec<u8>)>) -> io::Result<()> {
    let (page, mut text) = (clap_mangen::Man::new(command.clone()), Vec::new());
    page.render(&mut text)?;
    files.push((format!("share/man/man1/{}", page.get_filename()), text));
    command.get_subcommands().try_for_each(|subcommand| add_pages(subcommand, files))
}

/// Writing in place would crash the jobs that have the old file mapped.
fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
    draft.write_all(bytes)?;
    if path.extension().is_some_and(|extension| extension == "so") {
        library::mark(draft.as_file())?;
    }
    draft.persist(path)?;
    Ok(())
}
