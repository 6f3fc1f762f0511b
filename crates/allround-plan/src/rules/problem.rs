//! What is wrong with a rules file, in words that say how to mend it.

use std::fmt;

/// One fault. Its text is a single line, in which the file's own words are quoted and shortened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// From 1. 0 for the file as a whole.
    pub line: usize,
    pub text: String,
}

impl Problem {
    pub fn new(line: usize, text: impl Into<String>) -> Self {
        Self { line, text: text.into() }
    }

    /// As `FILE:LINE: TEXT`.
    pub fn in_file(&self, name: &str) -> String {
        if self.line == 0 { format!("{name}: {}", self.text) } else { format!("{name}:{}: {}", self.line, self.text) }
    }
}

/// Why rules were refused. It displays as one line, with the first problem.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct BadRules {
    pub name: String,
    /// In the order of their lines, and never empty.
    pub problems: Vec<Problem>,
}

impl BadRules {
    pub fn one(name: impl fmt::Display, line: usize, text: impl Into<String>) -> Self {
        Self { name: name.to_string(), problems: vec![Problem::new(line, text)] }
    }
}

impl fmt::Display for BadRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.problems[0].in_file(&self.name))?;
        match self.problems.len() - 1 {
            0 => Ok(()),
            more => write!(f, " (and {more} more, which `allround rules check` lists)"),
        }
    }
}

const LONGEST_QUOTE: usize = 40;

/// A user's word, fit to be part of a message.
pub fn quoted(word: &str) -> String {
    let start: String = word.chars().take(LONGEST_QUOTE).collect();
    format!("{start:?}{}", if start.len() < word.len() { "..." } else { "" })
}

/// Offers the known name that `word` most resembles, or else all of them.
pub fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let word = plain(&word.chars().take(LONGEST_QUOTE).collect::<String>());
    let known: Vec<_> = known.into_iter().collect();
    let scores = known.iter().map(|name| (strsim::jaro_winkler(&word, &plain(name)), name));
    match scores.rev().max_by(|one, other| one.0.total_cmp(&other.0)) {
        Some((score, name)) if score > 0.82 => format!("did you mean {name:?}?"),
        _ => format!("use one of {}", known.join(", ")),
    }
}

/// A name without the differences of spelling that carry no meaning.
pub fn plain(name: &str) -> String {
    name.trim().to_ascii_lowercase().replace(['-', ' '], "_")
}
