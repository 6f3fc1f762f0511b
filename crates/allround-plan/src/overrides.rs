//! Algorithms that the user asks for by name.

use std::str::FromStr;

use crate::{Algorithm, Collective, UnknownCollective, algorithms, registry};

/// At most one algorithm for each collective, parsed from text such as `allreduce=ring,bcast=chains`.
///
/// Equal overrides hash alike in every process, however they were spelt.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Overrides([Option<&'static Algorithm>; Collective::ALL.len()]);

/// Why an override was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadOverride {
    #[error("expected COLLECTIVE=ALGORITHM, such as allreduce=ring, but found {0:?}")]
    Syntax(String),
    #[error(transparent)]
    Collective(#[from] UnknownCollective),
    #[error("{collective} has no algorithm {name:?}; it has {}", names(*.collective))]
    Algorithm { collective: Collective, name: String },
}

fn names(collective: Collective) -> String {
    algorithms(collective).map(|algorithm| algorithm.name).collect::<Vec<_>>().join(", ")
}

impl Overrides {
    #[inline]
    pub fn get(&self, collective: Collective) -> Option<&'static Algorithm> {
        self.0[collective as usize]
    }

    /// Asks for an algorithm by its name in any case, in place of any asked for before.
    pub fn set(&mut self, collective: Collective, name: &str) -> Result<(), BadOverride> {
        let algorithm = registry::find(collective, &name.trim().replace('-', "_"))
            .ok_or_else(|| BadOverride::Algorithm { collective, name: name.to_owned() })?;
        self.0[collective as usize] = Some(algorithm);
        Ok(())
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
