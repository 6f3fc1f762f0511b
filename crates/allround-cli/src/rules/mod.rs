//! `allround rules`, and the options by which other subcommands take rules.

mod in_force;
mod options;

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use allround_plan::rules::{CROWDED, DEFAULTS, Network};
use allround_report::printable;
use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};

pub use self::in_force::in_force;
pub use self::options::{Asked, Options};
use crate::say;
use allround_rule_formats::findings::Level;
use allround_rule_formats::open_mpi::Release;
use allround_rule_formats::open_mpi::export::{self, Allowance};
use allround_rule_formats::source::{Format, Source};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  allround rules check --release 4.1 tuned.conf\n  \
    allround rules import tuned.conf -o rules.toml\n  allround rules export rules.toml --release 5.0 -o tuned.conf")]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Find what allround, Open MPI or NCCL's example tuner would refuse, drop or misread
    Check {
        #[arg(required = true)]
        files: Vec<PathBuf>,
        /// The files' format [default: told from the text]
        #[arg(long)]
        format: Option<Format>,
        /// The release of Open MPI that will read them, such as 4.1.6 [default: warn about each]
        #[arg(long)]
        release: Option<Release>,
    },
    /// Convert a file for Open MPI's coll/tuned, or for NCCL's example tuner, to allround's format
    Import {
        #[command(flatten)]
        files: Conversion,
        /// Keep Open MPI's own algorithms, for export, in place of the engine's nearest
        #[arg(long)]
        open_mpi: bool,
    },
    /// Write rules for Open MPI's coll/tuned
    Export {
        #[command(flatten)]
        files: Conversion,
        /// The release of Open MPI that will read them: 4.1, 5.0 or 6.0, or more exactly, such as 5.0.7
        #[arg(long)]
        release: Release,
        /// Keep only the rules for jobs on this many nodes
        #[arg(long, value_name = "M", value_parser = clap::value_parser!(u32).range(1..))]
        nodes: Option<u32>,
        /// Choices to keep although they can break some programs, as in allreduce=ring,reduce=binomial
        #[arg(long, value_name = "CHOICES", value_delimiter = ',')]
        allow: Vec<Allowance>,
    },
    /// Print the built-in rules
    Defaults {
        /// What joins the nodes
        #[arg(long, value_name = "KIND", default_value = "rdma", value_parser = network_parser(), ignore_case = true)]
        network: Network,
        /// For nodes that have more ranks than cores
        #[arg(long)]
        crowded: bool,
    },
}

pub fn network_parser() -> impl TypedValueParser<Value = Network> {
    let named = |name: String| Network::ALL.into_iter().find(|network| network.name().eq_ignore_ascii_case(&name));
    PossibleValuesParser::new(Network::ALL.map(Network::name)).map(move |name| named(name).unwrap_or_default())
}

#[derive(clap::Args)]
struct Conversion {
    file: PathBuf,
    /// The file's format [default: told from the text]
    #[arg(long)]
    format: Option<Format>,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    match arguments.action {
        Action::Check { files, format, release } => {
            let mut all_good = true;
            for path in files {
                all_good &= check(&path, format, release)?;
            }
            return Ok(if all_good { ExitCode::SUCCESS } else { ExitCode::FAILURE });
        }
        Action::Import { files, open_mpi } => {
            let source = files.read()?;
            ensure!(source.format != Format::Toml || source.as_written().is_err(), "{} needs no import", source.name);
            let (file, remarks) = if open_mpi {
                (source.as_written()?.clone(), source.remarks().collect())
            } else {
                source.for_engine()?
            };
            remarks.iter().for_each(say);
            files.write(&file.without_labels().to_string())?;
        }
        Action::Export { files, release, nodes, allow } => {
            let source = files.read()?;
            let exported = export::export(source.as_written()?, &export::Settings { release, nodes, allowed: &allow })?;
            source.remarks().chain(exported.notes.iter().map(|(_, note)| note.in_file(&source.name))).for_each(say);
            files.write(&exported.text.with_context(|| format!("{} has no rule to export", source.name))?)?;
        }
        Action::Defaults { network, crowded } => {
            let (head, common) = DEFAULTS.split_at(DEFAULTS.find("\n\n").map_or(0, |end| end + 2));
            let parts = crowded.then_some(CROWDED).into_iter().chain([network.text(), common]);
            write!(io::stdout(), "{head}{}", parts.collect::<Vec<_>>().join("\n"))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints what is found, and says whether that has no errors.
fn check(path: &Path, format: Option<Format>, release: Option<Release>) -> io::Result<bool> {
    let print = |line: String| writeln!(io::stdout(), "{}", printable(&line));
    let Source { name, format, findings, .. } = match Source::read(path, format, release) {
        Ok(source) => source,
        Err(bad) => return print(format!("error: {bad}")).map(|()| false),
    };
    for (level, problem) in findings.iter() {
        print(format!("{}: {}", if *level == Level::Warning { "warning" } else { "error" }, problem.in_file(&name)))?;
    }
    let warnings = findings.count(Level::Warning);
    let errors = findings.iter().count() - warnings;
    let counted = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    print(format!("{name} ({}): {}, {}", format.title(), counted(errors, "error"), counted(warnings, "warning")))?;
    Ok(errors == 0)
}

impl Conversion {
    fn read(&self) -> Result<Source> {
        let identity = |path: &Path| fs::metadata(path).ok().filter(|it| it.is_file()).map(|it| (it.dev(), it.ino()));
        let is_same =
            self.output.as_deref().and_then(identity).is_some_and(|output| Some(output) == identity(&self.file));
        ensure!(!is_same, "the output would replace {}; name another file", self.file.display());
        Ok(Source::read(&self.file, self.format, None)?)
    }

    fn write(&self, text: &str) -> Result<()> {
        match &self.output {
            Some(path) => replace_file(path, text),
            None => Ok(io::stdout().write_all(text.as_bytes())?),
        }
    }
}

/// Whatever ends this process, the file holds all of the old text or all of the new.
pub fn replace_file(path: &Path, text: &str) -> Result<()> {
    let replace = || {
        let (target, old) = (path.canonicalize().or_else(|_| std::path::absolute(path))?, fs::metadata(path).ok());
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return fs::write(path, text);
        }
        let permissions = old.map_or(fs::Permissions::from_mode(0o666), |old| old.permissions());
        let folder = target.parent().unwrap_or(&target);
        let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.persist(&target).map(drop).map_err(|failure| failure.error)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}
