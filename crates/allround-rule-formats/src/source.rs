//! A rules file of any format that we read.

use std::path::Path;

use allround_plan::rules::{BadRules, MAX_ENTRIES, RuleFile, decode, read_rules_file};

use super::findings::{Findings, Level};
use super::open_mpi::{self, Release, classic, han, json};
use super::{lint, nccl_csv};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// allround's own
    Toml,
    /// Open MPI's coll/tuned, in version 1 or 2
    Classic,
    /// Open MPI's coll/tuned, from 6.0
    Json,
    /// Open MPI's coll/han
    Han,
    /// The CSV of NCCL's example tuner
    Nccl,
}

impl Format {
    pub fn title(self) -> &'static str {
        match self {
            Self::Toml => "allround's rules",
            Self::Classic => "coll/tuned's classic format",
            Self::Json => "coll/tuned's JSON",
            Self::Han => "coll/han's format",
            Self::Nccl => "the CSV of NCCL's example tuner",
        }
    }

    fn of(text: &str) -> Self {
        let uncommented = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
        let lines = || uncommented.clone().filter(|line| !line.is_empty());
        let first = lines().next().unwrap_or_default();
        if first.starts_with(['{', '/']) {
            Self::Json
        } else if lines().any(nccl_csv::is_typical) {
            Self::Nccl
        } else if first.starts_with('[') || first.split_once('=').is_some_and(|(key, _)| !key.trim().is_empty()) {
            Self::Toml
        } else if lines().any(han::is_typical) {
            Self::Han
        } else if first.starts_with(char::is_alphabetic) && first.matches(',').count() >= 7 {
            Self::Nccl
        } else if lines().any(|line| line.starts_with(|c: char| c.is_ascii_digit()) || classic::is_header(line)) {
            Self::Classic
        } else {
            Self::Toml
        }
    }
}

pub struct Source {
    pub name: String,
    pub format: Format,
    pub findings: Findings,
    /// A file for coll/tuned gives `open_mpi` entries.
    file: RuleFile,
}

impl Source {
    /// The format is told from the text unless it is given. The findings are for `release`, or for all releases.
    pub fn read(path: &Path, format: Option<Format>, release: Option<Release>) -> Result<Self, BadRules> {
        Self::parse(&path.to_string_lossy(), &read_rules_file(path)?, format, release)
    }

    pub fn parse(name: &str, bytes: &[u8], format: Option<Format>, release: Option<Release>) -> Result<Self, BadRules> {
        let text = decode(name, bytes)?;
        let read_as = |format| Self::read_as(format, name, &text, bytes, release);
        let is_readable = |source: &Self| source.findings.count(Level::Unreadable) == 0;
        let source = read_as(format.unwrap_or_else(|| Format::of(&text)));
        // A file for coll/han that is all numbers looks like one for coll/tuned.
        let is_faulty = source.findings.iter().any(|(level, _)| *level > Level::Warning);
        let may_be_han = format.is_none() && source.format == Format::Classic && is_faulty;
        Ok(may_be_han.then(|| read_as(Format::Han)).filter(is_readable).unwrap_or(source))
    }

    /// `bytes` is the file that `text` was decoded from.
    fn read_as(format: Format, name: &str, text: &str, bytes: &[u8], release: Option<Release>) -> Self {
        let (mut findings, mut file) = (Findings::default(), RuleFile::default());
        let mut review = open_mpi::Review { findings: &mut findings, release };
        match format {
            Format::Toml => match RuleFile::parse(name, text) {
                Ok(parsed) => {
                    lint::review(&parsed, &mut findings);
                    file = parsed;
                }
                Err(bad) => bad.problems.into_iter().for_each(|it| findings.unreadable(it.line, it.text)),
            },
            Format::Classic => file.open_mpi = classic::read(text, bytes, &mut review).entries(name, &mut review),
            Format::Json => file.open_mpi = json::read(text, &mut review).entries(name, &mut review),
            Format::Han => han::check(text, &mut review),
            Format::Nccl => file.nccl = nccl_csv::read(name, text, bytes, &mut findings),
        }
        if format != Format::Toml {
            check_encoding(bytes, format, &mut findings);
            if file.open_mpi.len() + file.nccl.len() > MAX_ENTRIES {
                findings.unreadable(0, format!("the file makes more than {MAX_ENTRIES} rules, the most that we read"));
            }
        }
        Self { name: name.into(), format, findings, file }
    }

    /// The rules with Open MPI's algorithms under its own names.
    pub fn as_written(&self) -> Result<&RuleFile, BadRules> {
        if self.format == Format::Han {
            let text = "coll/han's rules choose among Open MPI's components, so only `allround rules check` reads them";
            return Err(BadRules::one(&self.name, 0, text));
        }
        self.findings.refuse_unreadable(&self.name).map(|()| &self.file)
    }

    /// The rules for the engine, and remarks on where they may differ from what the file's author meant.
    pub fn for_engine(&self) -> Result<(RuleFile, Vec<String>), BadRules> {
        let mut file = self.as_written()?.clone();
        let mut changes = Findings::default();
        if matches!(self.format, Format::Classic | Format::Json) {
            file.rules = open_mpi::nearest::rules(&std::mem::take(&mut file.open_mpi), &mut changes);
        }
        let changes = changes.iter().map(|(_, change)| change.in_file(&self.name));
        Ok((file, self.remarks().chain(changes).collect()))
    }

    pub fn remarks(&self) -> impl Iterator<Item = String> {
        self.findings.of(Level::Misread).map(|problem| problem.in_file(&self.name))
    }
}

/// The other programs read bytes, and end a line only at a line feed.
fn check_encoding(bytes: &[u8], format: Format, findings: &mut Findings) {
    let reader = if format == Format::Nccl { "NCCL's example tuner" } else { "Open MPI" };
    let has_lines = format == Format::Nccl || (format != Format::Json && bytes.contains(&b'#'));
    if bytes.starts_with(&[0xff, 0xfe]) || bytes.starts_with(&[0xfe, 0xff]) {
        findings.misread(0, format!("{reader} cannot read UTF-16; save the file as UTF-8"));
    } else if has_lines && bytes.array_windows().any(|&[one, next]| one == b'\r' && !b"\r\n".contains(&next)) {
        findings
            .misread(0, format!("{reader} does not end a line at a carriage return; save the file with line feeds"));
    }
}
