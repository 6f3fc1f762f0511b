//! Algorithms that the user asks for by name, for every call of a collective.

use std::str::FromStr;

use super::problem::quoted;
use super::{Origin, Parameters, Rule, Scope, Target};
use crate::{Collective, UnknownCollective};

pub(super) const LABEL: &str = "--algorithm";

/// At most one target for each collective, parsed from text such as `allreduce=ring,bcast=host`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Overrides([Option<Target>; Collective::ALL.len()]);

/// Why an override was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadOverride {
    #[error("expected COLLECTIVE=ALGORITHM, such as allreduce=ring, but found {}", quoted(.0))]
    Syntax(String),
    #[error(transparent)]
    Collective(#[from] UnknownCollective),
    #[error("{0}")]
    Algorithm(String),
}

impl Overrides {
    pub fn get(&self, collective: Collective) -> Option<Target> {
        self.0[collective as usize]
    }

    /// Asks for an algorithm by its name in any case, in place of any asked for before.
    pub fn set(&mut self, collective: Collective, name: &str) -> Result<(), BadOverride> {
        self.0[collective as usize] = Some(Target::named(collective, name).map_err(BadOverride::Algorithm)?);
        Ok(())
    }

    pub(super) fn rule(&self, collective: Collective) -> Option<Rule> {
        let algorithm = self.get(collective)?;
        let origin = Origin { line: 0, label: LABEL.into(), note: "it was asked for by name".into() };
        Some(Rule { collective, scope: Scope::ANY, algorithm, parameters: Parameters::default(), origin })
    }
}

impl FromStr for Overrides {
    type Err = BadOverride;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut overrides = Self::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (collective, name) = item.split_once('=').ok_or_else(|| BadOverride::Syntax(item.to_owned()))?;
            overrides.set(collective.parse()?, name)?;
        }
        Ok(overrides)
    }
}
