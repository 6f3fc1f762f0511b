//! The contents of a rules file, and how they are written.

use std::fmt::{self, Display};

use toml_writer::{ToTomlValue, TomlStringBuilder};

use super::{Bounds, NcclRule, Scope, Target, Unit};
use crate::Collective;

/// The version of the format that is written, and the newest that is read.
pub const FORMAT: u64 = 1;

/// An algorithm's parameters, each 0 for its default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Parameters {
    pub segment: u32,
    pub fanout: u32,
    pub window: u32,
}

impl Parameters {
    pub const SEGMENT: Bounds = Bounds { min: 64, max: 1 << 30 };
    pub const FANOUT: Bounds = Bounds { min: 1, max: 1024 };
    pub const WINDOW: Bounds = Bounds { min: 1, max: 1024 };

    fn stated(self) -> impl Iterator<Item = (&'static str, String)> {
        use Unit::*;
        let all = [("segment", self.segment, Bytes), ("fanout", self.fanout, Count), ("window", self.window, Count)];
        all.into_iter().filter(|(_, value, _)| *value != 0).map(|(key, value, unit)| (key, unit.show(value.into())))
    }
}

/// Each one that is set, after a comma.
impl Display for Parameters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stated().try_for_each(|(key, value)| write!(f, ", {key} {value}"))
    }
}

/// Where a rule comes from, which is no part of its meaning.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// Where it starts in the file that was read.
    pub line: usize,
    /// Its name in reports: `FILE:LINE` unless it has one of its own. Empty if it was not read from a file.
    pub label: String,
    pub note: String,
}

impl Origin {
    const LONGEST_LABEL: usize = 80;

    /// A line of the file at `path`.
    pub fn at(path: &str, line: usize) -> Self {
        let name = path.rsplit('/').next().unwrap_or(path);
        Self::labelled(&format!("{name}:{line}"), line)
    }

    pub(super) fn labelled(label: &str, line: usize) -> Self {
        let label = one_line(label);
        // The end is kept, since that has the line.
        let label = label.chars().skip(label.chars().count().saturating_sub(Self::LONGEST_LABEL)).collect();
        Self { line, label, note: String::new() }
    }
}

pub(super) fn one_line(text: &str) -> String {
    text.split(char::is_control).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

/// A rule for one collective. An entry that lists several becomes one rule for each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule<Algorithm = Target> {
    pub collective: Collective,
    pub scope: Scope,
    pub algorithm: Algorithm,
    pub parameters: Parameters,
    pub origin: Origin,
}

/// A rules file. It displays as TOML that reads back with the same meaning.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RuleFile {
    pub rules: Vec<Rule>,
    /// Open MPI's own algorithms, by its names for them. Only `allround rules export` acts on these.
    pub open_mpi: Vec<Rule<String>>,
    pub nccl: Vec<NcclRule>,
}

impl RuleFile {
    /// The same rules, to be named by their lines in whatever file they are written to.
    pub fn without_labels(mut self) -> Self {
        self.origins().for_each(|origin| origin.label.clear());
        self
    }

    pub(super) fn origins(&mut self) -> impl Iterator<Item = &mut Origin> {
        let mpi = self.rules.iter_mut().map(|rule| &mut rule.origin);
        let open_mpi = self.open_mpi.iter_mut().map(|rule| &mut rule.origin);
        mpi.chain(open_mpi).chain(self.nccl.iter_mut().map(|rule| &mut rule.origin))
    }
}

impl Display for RuleFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "format = {FORMAT}")?;
        write_rules(f, "rule", &self.rules)?;
        write_rules(f, "open_mpi", &self.open_mpi)?;
        NcclRule::write_all(f, &self.nccl)
    }
}

fn write_rules<A: Display>(f: &mut fmt::Formatter<'_>, table: &str, rules: &[Rule<A>]) -> fmt::Result {
    let rest = |rule: &Rule<A>| (rule.scope, rule.parameters, rule.algorithm.to_string(), rule.origin.clone());
    for alike in rules.chunk_by(|one, next| rest(one) == rest(next)) {
        let rule = &alike[0];
        write_head(f, table, alike.iter().map(|rule| rule.collective.name()).collect())?;
        write_scope(f, &rule.scope)?;
        write_text(f, "algorithm", &rule.algorithm.to_string())?;
        rule.parameters.stated().try_for_each(|(key, value)| write_number(f, key, &value))?;
        write_origin(f, &rule.origin)?;
    }
    Ok(())
}

pub(super) fn write_head(f: &mut fmt::Formatter<'_>, table: &str, collectives: Vec<&str>) -> fmt::Result {
    match &collectives[..] {
        [one] => writeln!(f, "\n[[{table}]]\ncollective = {one:?}"),
        several => writeln!(f, "\n[[{table}]]\ncollective = {several:?}"),
    }
}

pub(super) fn write_scope(f: &mut fmt::Formatter<'_>, scope: &Scope) -> fmt::Result {
    scope.stated().try_for_each(|(key, bounds)| write_number(f, key, &bounds))
}

pub(super) fn write_origin(f: &mut fmt::Formatter<'_>, origin: &Origin) -> fmt::Result {
    write_text(f, "label", &origin.label)?;
    write_text(f, "note", &origin.note)
}

/// Bare if TOML has a number for it.
pub(super) fn write_number(f: &mut fmt::Formatter<'_>, key: &str, value: &str) -> fmt::Result {
    if value.parse::<i64>().is_ok() { writeln!(f, "{key} = {value}") } else { write_text(f, key, value) }
}

pub(super) fn write_text(f: &mut fmt::Formatter<'_>, key: &str, text: &str) -> fmt::Result {
    if text.is_empty() {
        Ok(())
    } else {
        writeln!(f, "{key} = {}", TomlStringBuilder::new(text).as_basic().to_toml_value())
    }
}
