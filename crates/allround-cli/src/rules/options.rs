//! `--rules` and `--reproducible`.

use std::ffi::OsString;
use std::path::Path;

use allround_plan::rules::{PACKED, RuleFile};
use allround_plan::{Overrides, Rules};
use anyhow::Result;
use clap::builder::FalseyValueParser;

use crate::say;
use allround_rule_formats::source::Source;

const REMARKS_SHOWN: usize = 5;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Rules to try before the built-in ones: allround's TOML, or a file for Open MPI's coll/tuned or NCCL's example tuner
    #[arg(long, value_name = "FILE", env = "ALLROUND_RULES", hide_env_values = true)]
    rules: Option<OsString>,
    /// Give reductions the same bits whatever the placement, rules and sizes
    #[arg(long, env = "ALLROUND_REPRODUCIBLE", value_parser = FalseyValueParser::new())]
    pub reproducible: bool,
}

/// The rules that were asked for, read and checked.
pub struct Asked {
    pub file: RuleFile,
    /// What ranks need in their environment. It names no file, so it holds on any host.
    pub variables: Vec<(String, String)>,
}

impl Options {
    /// `speaks` is whether this process is the one to remark on the file.
    pub fn read(&self, speaks: bool) -> Result<Asked> {
        // An empty variable is as good as none.
        let file = match self.rules.as_ref().filter(|value| !value.is_empty()) {
            None => None,
            Some(value) if value.as_encoded_bytes().starts_with(PACKED.as_bytes()) => {
                Some(RuleFile::from_environment()?)
            }
            Some(path) => Some(load(Path::new(path), speaks)?),
        };
        Asked::new(file, self.reproducible)
    }

    pub fn resolve(&self, overrides: &Overrides) -> Result<Rules> {
        Ok(Rules::new(overrides, &self.read(true)?.file.rules).reproducible(self.reproducible))
    }
}

impl Asked {
    pub fn new(file: Option<RuleFile>, reproducible: bool) -> Result<Self> {
        let mut variables = file.as_ref().map(RuleFile::to_variables).transpose()?.unwrap_or_default();
        variables.extend(reproducible.then(|| ("ALLROUND_REPRODUCIBLE".into(), "1".into())));
        Ok(Self { file: file.unwrap_or_default(), variables })
    }
}

fn load(path: &Path, speaks: bool) -> Result<RuleFile> {
    let (file, remarks) = Source::read(path, None, None)?.for_engine()?;
    if speaks {
        remarks.iter().take(REMARKS_SHOWN).for_each(say);
        if remarks.len() > REMARKS_SHOWN {
            say(format_args!("and {} more, which `allround rules import` lists", remarks.len() - REMARKS_SHOWN));
        }
    }
    Ok(file)
}
