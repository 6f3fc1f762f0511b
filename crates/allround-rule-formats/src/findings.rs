//! What a reader has to say about a file.

use allround_plan::rules::{BadRules, Problem};

/// Of each level. A file with more is not a rules file.
const MOST: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// The file is read as it is written, but may not do what its author thinks.
    Warning,
    /// The program that the file is for drops or misreads something. We can still tell what to do.
    Misread,
    /// Its meaning is unclear, so we refuse it too.
    Unreadable,
}

#[derive(Debug, Default)]
pub struct Findings(Vec<(Level, Problem)>);

impl Findings {
    pub fn add(&mut self, level: Level, line: usize, text: impl Into<String>) {
        let finding = (level, Problem::new(line, text));
        if self.count(level) < MOST && !self.0.contains(&finding) {
            let place = self.0.partition_point(|(_, earlier)| earlier.line <= line);
            self.0.insert(place, finding);
        }
    }

    pub fn warn(&mut self, line: usize, text: impl Into<String>) {
        self.add(Level::Warning, line, text);
    }

    pub fn misread(&mut self, line: usize, text: impl Into<String>) {
        self.add(Level::Misread, line, text);
    }

    pub fn unreadable(&mut self, line: usize, text: impl Into<String>) {
        self.add(Level::Unreadable, line, text);
    }

    /// In the order of their lines.
    pub fn iter(&self) -> impl Iterator<Item = &(Level, Problem)> {
        self.0.iter()
    }

    pub fn of(&self, level: Level) -> impl Iterator<Item = &Problem> {
        self.0.iter().filter(move |(its, _)| *its == level).map(|(_, problem)| problem)
    }

    pub fn count(&self, level: Level) -> usize {
        self.of(level).count()
    }

    /// Whether reading on would only find more of the same.
    pub fn is_full(&self) -> bool {
        self.0.len() >= MOST && self.count(Level::Unreadable) >= MOST
    }

    pub fn refuse_unreadable(&self, name: &str) -> Result<(), BadRules> {
        let problems: Vec<_> = self.of(Level::Unreadable).cloned().collect();
        if problems.is_empty() { Ok(()) } else { Err(BadRules { name: name.into(), problems }) }
    }
}
