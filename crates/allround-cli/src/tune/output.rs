//! The rules file that the tuner adds to. What it held before stays, comments included.

use std::path::{Path, PathBuf};

use allround_plan::Target;
use allround_plan::rules::{Rule, RuleFile, decode, read_rules_file};
use anyhow::{Context, Result, anyhow};

use crate::rules::replace_file;

pub struct Output {
    pub path: PathBuf,
    pub is_for_open_mpi: bool,
    present: RuleFile,
    /// The text before the first entry, and from it on.
    around: [String; 2],
    found: RuleFile,
}

impl Output {
    /// Refuses a file that could not take the results, before any time is spent on them.
    pub fn open(path: PathBuf, is_for_open_mpi: bool) -> Result<Self> {
        let name = path.to_string_lossy().into_owned();
        let text = if path.exists() { decode(&name, &read_rules_file(&path)?)? } else { String::new() };
        let text = if text.trim().is_empty() { RuleFile::default().to_string() } else { text };
        let present = RuleFile::parse(&name, &text).context("the output is not a rules file to add to")?;
        let (head, entries) = text.split_at(first_entry(&text));
        let around = [head.trim_end().into(), entries.into()];
        let output = Self { path, is_for_open_mpi, present, around, found: RuleFile::default() };

        let table = if is_for_open_mpi { "open_mpi" } else { "rule" };
        let probe = output.text(&format!("\n[[{table}]]\ncollective = 'barrier'\nalgorithm = 'recursive_doubling'\n"));
        RuleFile::parse(&name, &probe).with_context(|| format!("no entry [[{table}]] can be added to {name}"))?;
        let folder = output.path.parent().unwrap_or(Path::new("."));
        tempfile::NamedTempFile::new_in(folder).with_context(|| format!("cannot write {name}"))?;
        Ok(output)
    }

    pub fn present_rules(&self) -> &RuleFile {
        &self.present
    }

    /// Writes the file again with one more rule, so that nothing is lost however the run ends.
    pub fn add(&mut self, rule: Rule<String>) -> Result<()> {
        let Rule { collective, scope, parameters, .. } = rule;
        if self.is_for_open_mpi {
            self.found.open_mpi.push(rule);
            self.found.open_mpi.sort_by_key(order);
        } else {
            let algorithm = Target::named(collective, &rule.algorithm).map_err(|cause| anyhow!(cause))?;
            self.found.rules.push(Rule { collective, scope, algorithm, parameters, origin: rule.origin });
            self.found.rules.sort_by_key(order);
        }
        self.save()
    }

    /// Leaves a file that `--rules` takes, even if nothing was found.
    pub fn finish(&self) -> Result<()> {
        let is_there = self.path.metadata().is_ok_and(|file| file.len() > 0);
        if is_there && self.found == RuleFile::default() { Ok(()) } else { self.save() }
    }

    fn save(&self) -> Result<()> {
        let found = self.found.to_string();
        let text = self.text(found.split_once('\n').map_or("", |(_, entries)| entries));
        RuleFile::parse(&self.path.to_string_lossy(), &text)?;
        replace_file(&self.path, &text)
    }

    fn text(&self, entries: &str) -> String {
        let [head, earlier] = &self.around;
        format!("{head}\n{entries}\n{earlier}").trim().to_owned() + "\n"
    }
}

fn order<A>(rule: &Rule<A>) -> impl Ord + use<A> {
    (rule.collective, rule.scope.ranks.min, rule.scope.size.min)
}

/// Where the first entry starts, with the comment right above it.
fn first_entry(text: &str) -> usize {
    let (mut start, mut offset) = (0, 0);
    for line in text.split_inclusive('\n') {
        offset += line.len();
        match line.trim_start().chars().next() {
            Some('[') => return start,
            Some('#') => {}
            _ => start = offset,
        }
    }
    text.len()
}
