//! `--rules` and `--reproducible`.

use std::ffi::OsString;
use std::path::Path;

use allround_plan::rules::RuleFile;
use allround_plan::{Overrides, Rules};
use anyhow::Result;
use clap::builder::FalseyValueParser;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Rules to try before the built-in ones: allround's TOML, or a file for Open MPI's coll/tuned
    #[arg(long, value_name = "FILE", env = "ALLROUND_RULES")]
    rules: Option<OsString>,
    /// Give reductions the same bits whatever the placement, rules and sizes
    #[arg(long, env = "ALLROUND_REPRODUCIBLE", value_parser = FalseyValueParser::new())]
    pub reproducible: bool,
}

impl Options {
    /// An empty variable is as good as none.
    pub fn path(&self) -> Option<&Path> {
        self.rules.as_ref().filter(|path| !path.is_empty()).map(Path::new)
    }

    pub fn resolve(&self, overrides: &Overrides) -> Result<Rules> {
        let file = self.path().map(RuleFile::load).transpose()?.unwrap_or_default();
        Ok(Rules::new(overrides, &file.rules).reproducible(self.reproducible))
    }
}
