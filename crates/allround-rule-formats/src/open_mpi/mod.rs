//! The rules files of Open MPI's coll/tuned and coll/han components.
//!
//! A reader gives a [`table::Table`], which becomes `[[open_mpi]]` entries. [`nearest`] turns those into rules for the
//! engine, and [`export`] turns either kind back into a table.

pub mod catalog;
pub mod classic;
pub mod export;
pub mod han;
pub mod json;
pub mod nearest;
mod numbers;
mod table;

use std::fmt;
use std::str::FromStr;

use super::findings::Findings;

/// A release of Open MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release([u32; 3]);

impl Release {
    pub const V4: Self = Self([4, 0, 0]);
    pub const V5: Self = Self([5, 0, 0]);
    pub const V6: Self = Self([6, 0, 0]);

    fn reads_version_2(self) -> bool {
        (Self([4, 1, 8])..Self::V5).contains(&self) || self >= Self([5, 0, 7])
    }
}

impl FromStr for Release {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut parts = text.trim().trim_start_matches('v').split('.').map(|part| {
            // A candidate, such as 5.0.7rc1, counts as its release.
            part.split(char::is_alphabetic).next().and_then(|digits| digits.parse().ok())
        });
        match [(); 3].map(|()| parts.next().unwrap_or(Some(0))) {
            [Some(major @ 4..=6), Some(minor), Some(patch)] if [major, minor] != [4, 0] || !text.contains('.') => {
                Ok(Self([major, if major == 4 { minor.max(1) } else { minor }, patch]))
            }
            _ => Err("expected a release of Open MPI from 4.1 to 6, such as 4.1, 5.0.7 or 6.0"),
        }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            [major, minor, 0] => write!(f, "{major}.{minor}"),
            [major, minor, patch] => write!(f, "{major}.{minor}.{patch}"),
        }
    }
}

/// Findings about a file for one release, or for any.
pub struct Review<'a> {
    pub findings: &'a mut Findings,
    pub release: Option<Release>,
}

impl Review<'_> {
    /// A fault in the releases that are `affected`, which is only a warning while the release is not known.
    fn in_releases(&mut self, affected: impl Fn(Release) -> bool, line: usize, text: impl Into<String>) {
        match self.release {
            None => self.findings.warn(line, text),
            Some(release) if affected(release) => self.findings.misread(line, text),
            Some(_) => {}
        }
    }
}
