//! coll/tuned's classic format: a stream of numbers, in which each list follows its length.
//!
//! ```text
//! file       = ["rule-file-version-2"] COUNT collective...
//! collective = ID COUNT block...
//! block      = RANKS COUNT step...
//! step       = SIZE ALGORITHM FANOUT SEGMENT [REQUESTS]      (the last only in version 2)
//! ```

use std::fmt::{self, Write};

use allround_plan::Collective;
use allround_plan::rules::{Bounds, MAX_ENTRIES, Parameters, Problem, quoted};

use super::numbers::{has_digit, scan, uncommented};
use super::table::{Block, Spread, Step, Table};
use super::{Release, Review, catalog};
use crate::findings::Level;

const HEADER: &str = "rule-file-version-";

pub fn is_header(line: &str) -> bool {
    line.trim_start().get(..HEADER.len()).is_some_and(|start| start.eq_ignore_ascii_case(HEADER))
}

#[derive(Clone, Copy)]
struct Number {
    value: u64,
    line: usize,
    /// How many numbers come before it on its line, and after it.
    before: usize,
    after: usize,
}

struct Reader<'a, 'r> {
    review: &'a mut Review<'r>,
    numbers: std::vec::IntoIter<Number>,
    last_line: usize,
    has_requests: bool,
    steps_read: usize,
    /// Whether some step had a line of its own.
    any_tidy: bool,
    /// The count that the last step belongs to, if that step had a line of its own.
    tidy_count: Option<Number>,
    /// Where the lines first suggest that a count is wrong, which later shows as some other fault.
    suspicion: Option<Problem>,
}

/// `bytes` is the file that `text` was decoded from.
pub fn read(text: &str, bytes: &[u8], review: &mut Review) -> Table {
    let (numbers, version) = numbers(text, bytes, review);
    let mut table = Table::default();
    if review.findings.count(Level::Unreadable) > 0 {
        return table;
    }
    let last_line = numbers.last().map_or(0, |number| number.line);
    let (numbers, has_requests) = (numbers.into_iter(), version > 1);
    let mut reader = Reader {
        review,
        numbers,
        last_line,
        has_requests,
        steps_read: 0,
        any_tidy: false,
        tidy_count: None,
        suspicion: None,
    };
    let outcome = reader.file(&mut table);
    match (outcome, reader.numbers.next(), reader.suspicion) {
        // Wrong counts can cancel out. But a file may also just be laid out in its own way.
        (Ok(()), None, Some(problem)) if reader.any_tidy => {
            let level = if review.findings.count(Level::Misread) > 0 { Level::Unreadable } else { Level::Warning };
            review.findings.add(level, problem.line, problem.text);
            return table;
        }
        (Ok(()), None, _) => return table,
        (Ok(()), Some(extra), None) => {
            let text = "Open MPI ignores the rest of the file from here, because a count above is too small";
            review.findings.misread(extra.line, text);
            return table;
        }
        (_, _, Some(problem)) | (Err(problem), _, None) => review.findings.unreadable(problem.line, problem.text),
    }
    Table::default()
}

/// All the numbers, and the version.
fn numbers(text: &str, bytes: &[u8], review: &mut Review) -> (Vec<Number>, u64) {
    let (mut numbers, mut version) = (Vec::new(), 1);
    for (content, line) in text.lines().map(uncommented).zip(1..) {
        let mut words: Vec<_> = content.split_whitespace().flat_map(separate).collect();
        if numbers.is_empty() && is_header(content) {
            version = header(words.remove(0), line, bytes, review);
        }
        let start = numbers.len();
        let count = words.iter().filter(|word| has_digit(word)).count();
        for word in words {
            let before = numbers.len() - start;
            if has_digit(word) {
                let value = scan(word, line, review.findings).map_err(|cause| review.findings.unreadable(line, cause));
                numbers.push(Number { value: value.unwrap_or(0), line, before, after: count - before - 1 });
            } else if (1..count).contains(&before) && word.contains(char::is_alphabetic) {
                let help = "sizes are plain bytes, and algorithms go by number";
                review.findings.unreadable(line, format!("Open MPI skips {} among the numbers; {help}", quoted(word)));
            } else if word.contains(char::is_alphabetic) {
                review.findings.warn(line, "Open MPI skips these words, but would read any digit in them; put # first");
            }
            if review.findings.is_full() {
                return (numbers, version);
            }
        }
    }
    (numbers, version)
}

/// Open MPI skips commas, which is harmless unless they group the digits of one number.
fn separate(word: &str) -> Vec<&str> {
    let groups: Vec<_> = word.split([',', ';', ':']).filter(|part| !part.is_empty()).collect();
    let is_grouped = word.contains(',') && groups.len() > 1 && groups[1..].iter().all(|group| group.len() == 3);
    if is_grouped { vec![word] } else { groups }
}

fn header(word: &str, line: usize, bytes: &[u8], review: &mut Review) -> u64 {
    let Ok(version @ (1 | 2)) = word[HEADER.len()..].parse() else {
        review.findings.unreadable(line, format!("unknown version {}; write {HEADER}2", quoted(word)));
        return 1;
    };
    if !bytes.starts_with(HEADER.as_bytes()) {
        let rule = "are its very first bytes, in lower case, with no comment, space or byte order mark before";
        review.findings.misread(line, format!("Open MPI silently drops the whole file unless the words {word} {rule}"));
    }
    let text = "Open MPI before 4.1.8, and 5.0 before 5.0.7, silently drops a file that states its version";
    review.in_releases(|release| !release.reads_version_2(), line, text);
    version
}

impl Reader<'_, '_> {
    fn next(&mut self, what: &str) -> Result<Number, Problem> {
        let text = || format!("the file ends where {what} should be, so Open MPI drops it all; a count is too large");
        self.numbers.next().ok_or_else(|| Problem::new(self.last_line, text()))
    }

    /// A number that is no part of a step.
    fn heading(&mut self, what: &str) -> Result<Number, Problem> {
        let number = self.next(what)?;
        if let Some(count) = self.tidy_count.take().filter(|_| number.before == 0 && number.after >= 3) {
            let text = format!(
                "this looks like a rule, but is read as {what}; is the count on line {} too small?",
                count.line
            );
            self.suspicion.get_or_insert(Problem::new(number.line, text));
        }
        Ok(number)
    }

    fn file(&mut self, table: &mut Table) -> Result<(), Problem> {
        let count = self.heading("the number of collectives")?;
        if count.value > Collective::ALL.len() as u64 {
            return Err(Problem::new(
                count.line,
                "the first number counts the collectives, of which there are only 22",
            ));
        }
        for _ in 0..count.value {
            let Number { value: id, line, .. } = self.heading("a collective's id")?;
            let collective = catalog::collective(id).ok_or_else(|| {
                Problem::new(line, format!("no collective has the id {id}, so Open MPI drops the file; the last is 21"))
            })?;
            if catalog::of(collective).next().is_none() {
                self.review
                    .findings
                    .warn(line, format!("the id {id} is {collective}, which coll/tuned does not serve"));
            }
            if table.0.insert(collective, self.blocks(collective)?).is_some() {
                self.review.findings.misread(line, format!("these rules replace all earlier ones for {collective}"));
            }
        }
        Ok(())
    }

    fn blocks(&mut self, collective: Collective) -> Result<Vec<Block>, Problem> {
        let (mut starts, mut blocks) = (Vec::new(), Vec::new());
        for _ in 0..self.heading("the number of communicator sizes")?.value {
            starts.push(self.heading("a communicator size")?);
            blocks.push(Block { ranks: Bounds::ANY, spread: Spread::Any, steps: self.steps(collective)? });
        }
        let chooses = |block: &Block| block.steps.iter().any(|step| step.algorithm.is_some());
        if let Some(first) = starts.first().filter(|first| first.value > 2 && chooses(&blocks[0])) {
            let text = format!("the first block also serves communicators of fewer than {} ranks", first.value);
            self.review.findings.warn(first.line, text + "; to confine it, put a block with algorithm 0 before it");
        }
        if let [_, second, ..] = starts[..] {
            let text = "Open MPI 6.0 gives each block the communicators below its size; export JSON for it";
            self.review.in_releases(|release| release >= Release::V6, second.line, text);
        }
        let ranges = self.ranges(&starts, "communicator sizes");
        blocks.iter_mut().zip(ranges).for_each(|(block, ranks)| block.ranks = ranks);
        Ok(blocks)
    }

    fn steps(&mut self, collective: Collective) -> Result<Vec<Step>, Problem> {
        let count = self.heading("the number of message sizes")?;
        let (mut starts, mut steps) = (Vec::new(), Vec::new());
        // An empty block takes room too.
        self.steps_read += usize::from(count.value == 0);
        for _ in 0..count.value {
            let size = self.next("a message size")?;
            steps.push(self.step(collective, size, count)?);
            starts.push(size);
            self.steps_read += 1;
        }
        if self.steps_read > 4 * MAX_ENTRIES {
            self.suspicion = None;
            return Err(Problem::new(0, format!("the file has more than {MAX_ENTRIES} rules, the most that we read")));
        }
        let mut ranges = self.ranges(&starts, "message sizes");
        if let Some(first) = starts.first().filter(|first| first.value > 0) {
            let text =
                "Open MPI silently drops the whole file unless each block starts at size 0; add the rule 0 0 0 0";
            self.review.findings.misread(first.line, text);
            ranges[0].min = first.value;
        }
        steps.iter_mut().zip(ranges).for_each(|(step, keys)| step.keys = keys);
        Ok(steps)
    }

    fn step(&mut self, collective: Collective, size: Number, count: Number) -> Result<Step, Problem> {
        let line = size.line;
        let complaint = match (size.before, size.after + 1) {
            (0, 5) if !self.has_requests => Some(format!("a fifth number needs {HEADER}2 as the file's first line")),
            (0, 6..) if self.has_requests => Some("in version 2 each rule needs a line of its own".into()),
            (0, found @ 1..=3) => Some(format!(
                "a rule has size, algorithm, fan-out and segment, but this line has {found} of those; \
                 or is the count on line {} too large?",
                count.line
            )),
            _ => None,
        };
        self.suspicion = self.suspicion.take().or(complaint.map(|text| Problem::new(line, text)));
        self.tidy_count = (size.before == 0 && size.after >= 3).then_some(count);
        self.any_tidy |= self.tidy_count.is_some();

        let (id, fanout, segment) = (self.next("an algorithm")?, self.next("a fan-out")?, self.next("a segment size")?);
        let requests =
            if self.has_requests && segment.after > 0 { self.next("a number of requests")?.value } else { 0 };
        let int = |value: u64| {
            i32::try_from(value)
                .map(i32::cast_unsigned)
                .map_err(|_| Problem::new(line, format!("{value} does not fit Open MPI's int")))
        };
        Ok(Step {
            line,
            keys: Bounds::ANY,
            algorithm: catalog::numbered(collective, id.value).map_err(|cause| Problem::new(id.line, cause))?,
            parameters: Parameters { segment: int(segment.value)?, fanout: int(fanout.value)?, window: int(requests)? },
        })
    }

    /// Open MPI walks a list until it meets a start that is too large, and takes the entry before, or the first.
    fn ranges(&mut self, starts: &[Number], what: &str) -> Vec<Bounds> {
        let mut ranges: Vec<Bounds> = Vec::new();
        let mut highest = 0;
        for start in starts {
            if !ranges.is_empty() && start.value <= highest {
                let text =
                    format!("{what} must rise: Open MPI starts this entry at {highest}, and never uses the one before");
                self.review.findings.misread(start.line, text);
            }
            highest = highest.max(start.value);
            let min = if ranges.is_empty() { 0 } else { highest };
            if let Some(last) = ranges.last_mut() {
                *last = min.checked_sub(1).map_or(Bounds { min: 1, max: 0 }, |max| Bounds { max, ..*last });
            }
            ranges.push(Bounds { min, max: u64::MAX });
        }
        ranges
    }
}

/// For a table whose blocks and steps ascend without gaps. Version 2 is written only if a step needs it.
pub fn write(table: &Table, out: &mut String) -> fmt::Result {
    if table.0.values().flatten().flat_map(|block| &block.steps).any(|step| step.parameters.window > 0) {
        writeln!(out, "{HEADER}2")?;
    }
    writeln!(out, "# For Open MPI's coll/tuned, from allround. Use it with:")?;
    writeln!(out, "#   --mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_priority 100")?;
    writeln!(out, "#   --mca coll_tuned_dynamic_rules_filename THIS_FILE")?;
    writeln!(out, "# Each rule is: message size, algorithm, fan-out, segment size.")?;
    writeln!(out, "{} # collectives", table.0.len())?;
    for (&collective, blocks) in &table.0 {
        writeln!(out, "\n{} # {collective}\n{} # communicator sizes", collective as u32, blocks.len())?;
        for Block { ranks, steps, .. } in blocks {
            writeln!(out, "  {} # ranks and more\n  {} # rules", ranks.min, steps.len())?;
            for Step { line, keys, algorithm, parameters: Parameters { segment, fanout, window } } in steps {
                write!(out, "    {} {} {fanout} {segment}", keys.min, algorithm.map_or(0, |algorithm| algorithm.id))?;
                if *window > 0 {
                    write!(out, " {window}")?;
                }
                match algorithm {
                    Some(algorithm) => writeln!(out, " # {}, from line {line}", algorithm.name)?,
                    None => writeln!(out, " # Open MPI's own choice")?,
                }
            }
        }
    }
    Ok(())
}
