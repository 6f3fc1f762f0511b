//! Checks coll/han's files, which choose a component for each level of the machine.
//!
//! ```text
//! file       = COUNT collective...
//! collective = NAME COUNT level...
//! level      = LEVEL COUNT block...
//! block      = RANKS COUNT step...
//! step       = SIZE COMPONENT ["@" ALGORITHM] ["[" SEGMENT... "]"]
//! ```

use std::iter::Peekable;

use allround_plan::Collective::{self, *};
use allround_plan::rules::{Problem, quoted, suggestion};

use super::numbers::{has_digit, scan, uncommented};
use super::{Release, Review, catalog};

const LEVELS: [&str; 3] = ["intra_node", "inter_node", "global_communicator"];
const COMPONENTS: [&str; 8] = ["self", "basic", "libnbc", "tuned", "sm", "adapt", "han", "xhc"];
const DROPS: &str = "so Open MPI drops the whole file";

/// Whether the line names a level, or a component after a size, as no file for coll/tuned does.
pub fn is_typical(line: &str) -> bool {
    let is_among = |names: &[&str], word: &str| names.iter().any(|name| name.eq_ignore_ascii_case(word));
    match line.split(['@', ' ', '\t']).filter(|word| !word.is_empty()).collect::<Vec<_>>()[..] {
        [level, ..] if is_among(&LEVELS, level) => true,
        ref words => words.array_windows().any(|[size, name]| has_digit(size) && is_among(&COMPONENTS, name)),
    }
}

/// han's own algorithms, which it numbers from 1.
fn algorithms(collective: Collective) -> &'static [&'static str] {
    match collective {
        Barrier => &["simple"],
        Allgather | Bcast | Gather | Scatter => &["intra", "simple"],
        Allreduce | Reduce => &["intra", "simple", "reproducible"],
        Gatherv | Scatterv => &["intra"],
        Alltoall | Alltoallv => &["smsc"],
        _ => &[],
    }
}

#[derive(Clone, Copy)]
struct Word<'a> {
    text: &'a str,
    line: usize,
    /// What follows it with no space between, if that starts a comment or an algorithm.
    touches: Option<char>,
}

fn words(text: &str) -> Vec<Word<'_>> {
    let mut words = Vec::new();
    for (whole, line) in text.lines().zip(1..) {
        let mut rest = uncommented(whole).trim_start();
        let comment = whole.len() - uncommented(whole).len();
        while let Some(first) = rest.chars().next() {
            let ends = |c: char| c.is_whitespace() || "@[]".contains(c);
            let (text, after) = rest.split_at(if ends(first) { 1 } else { rest.find(ends).unwrap_or(rest.len()) });
            let touches = after.chars().next().or((comment > 0).then_some('#')).filter(|c| !c.is_whitespace());
            words.push(Word { text, line, touches });
            rest = after.trim_start();
        }
    }
    words
}

struct Reader<'a, 'b, 'r> {
    review: &'b mut Review<'r>,
    words: Peekable<std::vec::IntoIter<Word<'a>>>,
    line: usize,
}

pub fn check(text: &str, review: &mut Review) {
    let mut reader = Reader { review, words: words(text).into_iter().peekable(), line: 0 };
    match (reader.file(), reader.words.next()) {
        (Err(problem), _) => review.findings.unreadable(problem.line, problem.text),
        (Ok(()), Some(extra)) => {
            let text = "Open MPI ignores the rest of the file from here, because a count above is too small";
            review.findings.misread(extra.line, text);
        }
        (Ok(()), None) => {}
    }
}

impl<'a> Reader<'a, '_, '_> {
    fn fault(&self, text: impl Into<String>) -> Problem {
        Problem::new(self.line, text)
    }

    fn word(&mut self, what: &str) -> Result<Word<'a>, Problem> {
        let word = self.words.next().ok_or_else(|| self.fault(format!("the file ends before {what}, {DROPS}")))?;
        self.line = word.line;
        Ok(word)
    }

    /// Open MPI reads a name up to the next space.
    fn name(&mut self, what: &str) -> Result<&'a str, Problem> {
        let Word { text, touches, .. } = self.word(what)?;
        let stuck =
            |next| self.fault(format!("{next} is read as part of {}, {DROPS}; put a space between", quoted(text)));
        touches.map_or(Ok(text), |next| Err(stuck(next)))
    }

    fn number(&mut self, what: &str) -> Result<u64, Problem> {
        let Word { text, line, .. } = self.word(what)?;
        if !has_digit(text) {
            return Err(self.fault(format!("{} stands where {what} should be; is a count above wrong?", quoted(text))));
        }
        scan(text, line, self.review.findings).map_err(|cause| self.fault(cause))
    }

    fn unknown<'n>(&self, what: &str, name: &str, known: impl IntoIterator<Item = &'n str>) -> Problem {
        self.fault(format!("coll/han knows no {what} {}, {DROPS}; {}", quoted(name), suggestion(name, known)))
    }

    fn file(&mut self) -> Result<(), Problem> {
        let count = self.number("the number of collectives")?;
        if count == 0 {
            return Err(self.fault(format!("the number of collectives is 0, {DROPS}")));
        }
        let mut seen = Vec::new();
        for _ in 0..count {
            let collective = self.collective()?;
            if seen.contains(&collective) {
                self.review
                    .findings
                    .misread(self.line, format!("these rules replace all earlier ones for {collective}"));
            } else {
                seen.push(collective);
            }
            let mut levels = [false; LEVELS.len()];
            for _ in 0..self.number("the number of levels")? {
                let level = self.level()?;
                if std::mem::replace(&mut levels[level], true) {
                    self.review
                        .findings
                        .misread(self.line, format!("these rules replace the earlier {}", LEVELS[level]));
                }
                self.blocks(collective, level)?;
            }
        }
        Ok(())
    }

    fn collective(&mut self) -> Result<Collective, Problem> {
        let name = self.name("a collective")?;
        let named = Collective::ALL.into_iter().find(|known| known.name() == name);
        let collective = named.or_else(|| catalog::collective(name.parse().ok()?));
        let collective =
            collective.ok_or_else(|| self.unknown("collective", name, Collective::ALL.map(Collective::name)))?;
        match collective {
            Allgather | Allgatherv | Allreduce | Barrier | Bcast | Gather | Reduce | Scatter => {}
            Alltoall | Alltoallv | Gatherv | Scatterv => {
                let text = format!("coll/han uses rules for {collective} only from Open MPI 6.0");
                self.review.in_releases(|release| release < Release::V6, self.line, text);
            }
            _ => self.review.findings.misread(self.line, format!("coll/han never uses rules for {collective}")),
        }
        Ok(collective)
    }

    fn level(&mut self) -> Result<usize, Problem> {
        let name = self.name("a level")?;
        if let Some(level) = LEVELS.iter().position(|&level| level == name) {
            let text = format!("before 5.0 Open MPI knows levels only by number; {name} is {level}");
            self.review.in_releases(|release| release < Release::V5, self.line, text);
            return Ok(level);
        }
        name.parse().ok().filter(|&level| level < LEVELS.len()).ok_or_else(|| self.unknown("level", name, LEVELS))
    }

    fn blocks(&mut self, collective: Collective, level: usize) -> Result<(), Problem> {
        let mut last_ranks = None;
        for _ in 0..self.number("the number of communicator sizes")? {
            let ranks = self.number("a communicator size")?;
            if ranks == 0 || (last_ranks.is_none() && ranks > 1) {
                return Err(self.fault(format!("a level's communicator sizes do not start at 1, {DROPS}")));
            }
            self.rise(&mut last_ranks, ranks, "communicator sizes");
            let mut last_size = None;
            for _ in 0..self.number("the number of message sizes")? {
                let size = self.size()?;
                if last_size.is_none() && size > 1 {
                    return Err(self.fault(format!("the first message size of a block is not 0, {DROPS}")));
                }
                self.rise(&mut last_size, size, "message sizes");
                self.component(collective, level)?;
                self.segments(level)?;
            }
        }
        Ok(())
    }

    /// han searches each list from its end.
    fn rise(&mut self, last: &mut Option<u64>, next: u64, what: &str) {
        if last.replace(next).is_some_and(|last| next <= last) {
            self.review
                .findings
                .misread(self.line, format!("{what} must rise: Open MPI never uses the entry before this"));
        }
    }

    /// Unlike the other numbers, it is only ever decimal.
    fn size(&mut self) -> Result<u64, Problem> {
        let text = self.word("a message size")?.text;
        text.parse().map_err(|_| {
            let hex = text.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
            let meant = hex.or(parse_size::Config::new().with_binary().parse_size(text).ok());
            let help = meant.map_or("is a count above wrong?".into(), |meant| format!("write {meant}"));
            self.fault(format!("the message size {} is not decimal bytes, {DROPS}; {help}", quoted(text)))
        })
    }

    fn component(&mut self, collective: Collective, level: usize) -> Result<(), Problem> {
        let (name, line) = (self.name("a component")?, self.line);
        match name {
            "xhc" => {
                self.review.in_releases(|it| it < Release::V6, line, "before 6.0 Open MPI drops a file that names xhc")
            }
            "sm" => self.review.in_releases(|it| it >= Release::V6, line, "Open MPI 6.0 has no coll/sm"),
            "han" if level != 2 => self.review.findings.misread(line, "han serves only the level global_communicator"),
            _ if COMPONENTS.contains(&name) => {}
            _ => {
                let numbered = name.parse().ok().and_then(|id: usize| COMPONENTS.get(id));
                let meant = numbered.ok_or_else(|| self.unknown("component", name, COMPONENTS))?;
                self.review.findings.misread(line, format!("components go by name, {DROPS}; write {meant} for {name}"));
            }
        }
        if self.words.next_if(|word| word.text == "@").is_none() {
            return Ok(());
        } else if name != "han" {
            return Err(
                self.fault(format!("only han takes an algorithm after @, and Open MPI misreads it after {name}"))
            );
        }
        self.review.in_releases(
            |release| release < Release::V5,
            line,
            "Open MPI reads an algorithm after @ only from 5.0",
        );
        let (algorithm, known) = (self.name("an algorithm")?, algorithms(collective));
        if algorithm == "default"
            || known.contains(&algorithm)
            || algorithm.parse().is_ok_and(|id: usize| id <= known.len())
        {
            return Ok(());
        }
        Err(self.unknown(&format!("{collective} algorithm"), algorithm, known.iter().copied().chain(["default"])))
    }

    fn segments(&mut self, level: usize) -> Result<(), Problem> {
        if self.words.next_if(|word| word.text == "[").is_some() {
            let place = if level == 0 { "" } else { ", and expects them only on the level intra_node" };
            self.review
                .findings
                .warn(self.line, format!("Open MPI reads segment lengths but does not use them{place}"));
            while self.words.next_if(|word| word.text == "]").is_none() {
                self.number("a segment length or ]")?;
            }
        }
        Ok(())
    }
}
