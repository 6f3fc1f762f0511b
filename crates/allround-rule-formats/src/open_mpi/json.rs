//! coll/tuned's JSON, which Open MPI reads from 6.0.

use std::fmt::{self, Write};

use allround_plan::Collective;
use allround_plan::rules::{Bounds, MAX_ENTRIES, Parameters, Problem, plain, quoted, suggestion};
use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};

use super::catalog::{self, Algorithm, IGNORE};
use super::table::{Block, Spread, Step, Table};
use super::{Release, Review};

const FILE_KEYS: [&str; 4] = ["collectives", "rule_file_version", "module", "$schema"];
const BLOCK_KEYS: [&str; 4] = ["rules", "comm_size_min", "comm_size_max", "comm_rank_distribution"];
const STEP_KEYS: [&str; 6] = ["alg", "msg_size_min", "msg_size_max", "faninout", "seg_size", "reqs"];

/// What Open MPI's parser takes.
const STRICT: ParseOptions = ParseOptions {
    allow_trailing_commas: true,
    allow_comments: false,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

struct Reader<'a, 'r> {
    review: &'a mut Review<'r>,
    line_ends: Vec<usize>,
    items_read: usize,
}

pub fn read(text: &str, review: &mut Review) -> Table {
    if review.release.is_some_and(|release| release < Release::V6) {
        review.findings.misread(0, "Open MPI reads JSON only from 6.0; `allround rules export` converts it");
    }
    let parse = |options: &ParseOptions| parse_to_ast(text, &CollectOptions::default(), options);
    let lenient = ParseOptions { allow_comments: true, allow_hexadecimal_numbers: true, ..STRICT };
    let root = parse(&STRICT).or_else(|error| {
        let root = parse(&lenient)?;
        let text = format!("Open MPI takes only plain JSON, and silently drops this file: {}", error.kind());
        review.findings.misread(error.line_display(), text);
        Ok::<_, jsonc_parser::errors::ParseError>(root)
    });
    let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let table = match root.map(|parsed| parsed.value) {
        Ok(Some(root)) => Reader { review, line_ends, items_read: 0 }.file(&root),
        Ok(None) => Err(Problem::new(0, "the file is empty")),
        Err(error) => Err(Problem::new(error.line_display(), format!("not JSON: {}", error.kind()))),
    };
    table.map_err(|problem| review.findings.unreadable(problem.line, problem.text)).unwrap_or_default()
}

impl Reader<'_, '_> {
    fn line(&self, node: &impl Ranged) -> usize {
        self.line_ends.partition_point(|&end| end < node.start()) + 1
    }

    fn fault(&self, node: &impl Ranged, text: impl Into<String>) -> Problem {
        Problem::new(self.line(node), text)
    }

    /// The value of each key. The first is required.
    fn object<'v, const N: usize>(
        &mut self,
        node: &'v Value<'v>,
        keys: [&str; N],
    ) -> Result<(&'v Value<'v>, [Option<&'v Value<'v>>; N]), Problem> {
        let missing = |reader: &Self| reader.fault(node, format!("expected an object with the key {:?}", keys[0]));
        let mut values = [None; N];
        for property in &node.as_object().ok_or_else(|| missing(self))?.properties {
            let (name, line) = (property.name.as_str(), self.line(property));
            match keys.iter().position(|&key| key == name) {
                Some(known) if values[known].is_some() => {
                    self.review.findings.misread(line, format!("{name} is given twice, and Open MPI takes the first"));
                }
                Some(known) => values[known] = Some(&property.value),
                // JSON has no comments, so people write them as keys.
                None if plain(name).trim_matches('_').starts_with("comment") || name.starts_with(['/', '#']) => {}
                None => {
                    let text = format!("Open MPI ignores the key {}; {}", quoted(name), suggestion(name, keys));
                    self.review.findings.warn(line, text);
                }
            }
        }
        Ok((values[0].ok_or_else(|| missing(self))?, values))
    }

    fn list<'v>(&mut self, node: &'v Value<'v>) -> Result<&'v [Value<'v>], Problem> {
        let items = &node.as_array().ok_or_else(|| self.fault(node, "expected a list in square brackets"))?.elements;
        self.items_read += items.len();
        if self.items_read > 2 * MAX_ENTRIES {
            return Err(Problem::new(0, format!("the file has more than {MAX_ENTRIES} rules, the most that we read")));
        }
        Ok(items)
    }

    /// `u64::MAX` is "inf".
    fn number(&self, node: &Value) -> Result<u64, Problem> {
        let number = match node {
            Value::NumberLit(number) => match number.value.to_ascii_lowercase().strip_prefix("0x") {
                Some(digits) => u64::from_str_radix(digits, 16).ok(),
                None => number.value.parse().ok(),
            },
            Value::StringLit(text) => {
                ["inf", "Inf", "INF"].iter().any(|it| text.value.starts_with(it)).then_some(u64::MAX)
            }
            _ => None,
        };
        let text =
            r#"Open MPI does not use a rule unless this is "inf" or a whole number from 0, without quotes or unit"#;
        number.ok_or_else(|| self.fault(node, text))
    }

    fn bounds(&self, min: Option<&Value>, max: Option<&Value>, open_from: u64) -> Result<Bounds, Problem> {
        let number = |node: Option<&Value>, absent| node.map_or(Ok(absent), |node| self.number(node));
        let (min, max) = (number(min, 0)?, number(max, u64::MAX)?);
        Ok(Bounds { min, max: if max >= open_from { u64::MAX } else { max } })
    }

    fn file<'v>(&mut self, root: &'v Value<'v>) -> Result<Table, Problem> {
        let (collectives, _) = self.object(root, FILE_KEYS)?;
        let by_name = collectives.as_object().ok_or_else(|| self.fault(collectives, "expected collectives by name"))?;
        let mut table = Table::default();
        for property in &by_name.properties {
            let (name, line) = (property.name.as_str(), self.line(property));
            // Open MPI's schema spells reduce_scatter without its underscore, but its reader does not.
            let bare = |name: &str| plain(name).replace('_', "");
            let collective = Collective::ALL.into_iter().find(|known| bare(known.name()) == bare(name));
            let text = format!("Open MPI silently drops the whole file for the name {}", quoted(name));
            let help = || suggestion(name, Collective::ALL.map(Collective::name));
            let collective = collective.ok_or_else(|| Problem::new(line, format!("{text}; {}", help())))?;
            if name != collective.name() {
                self.review.findings.misread(line, format!("{text}; write {collective}"));
            }
            let blocks = self.list(&property.value)?.iter().map(|block| self.block(collective, block));
            if table.0.insert(collective, blocks.collect::<Result<_, _>>()?).is_some() {
                self.review.findings.misread(line, format!("these rules replace all earlier ones for {collective}"));
            }
        }
        Ok(table)
    }

    fn block<'v>(&mut self, collective: Collective, node: &'v Value<'v>) -> Result<Block, Problem> {
        let (steps, [_, min, max, spread]) = self.object(node, BLOCK_KEYS)?;
        let spread = spread.map_or(Ok(Spread::Any), |node| {
            let name = node.as_string_lit().map_or("", |text| &text.value);
            Spread::ALL.into_iter().find(|spread| spread.name() == name).ok_or_else(|| {
                let help = suggestion(name, Spread::ALL.map(Spread::name));
                self.fault(node, format!("Open MPI takes the distribution {} for \"any\"; {help}", quoted(name)))
            })
        })?;
        let steps = self.list(steps)?.iter().map(|step| self.step(collective, step)).collect::<Result<_, _>>()?;
        Ok(Block { ranks: self.bounds(min, max, i32::MAX as u64)?, spread, steps })
    }

    fn step<'v>(&mut self, collective: Collective, node: &'v Value<'v>) -> Result<Step, Problem> {
        let (algorithm, [_, min, max, fanout, segment, window]) = self.object(node, STEP_KEYS)?;
        let algorithm = self.algorithm(collective, algorithm)?;
        let int = |node: Option<&Value>| {
            let Some(node) = node else { return Ok(0) };
            let value = i32::try_from(self.number(node)?).map(i32::cast_unsigned);
            value.map_err(|_| self.fault(node, "the number does not fit Open MPI's int"))
        };
        let parameters = Parameters { segment: int(segment)?, fanout: int(fanout)?, window: int(window)? };
        Ok(Step { line: self.line(node), keys: self.bounds(min, max, i64::MAX as u64)?, algorithm, parameters })
    }

    fn algorithm(&mut self, collective: Collective, node: &Value) -> Result<Option<&'static Algorithm>, Problem> {
        let line = self.line(node);
        let found = match node.as_string_lit().map(|text| (&*text.value, text.value.parse())) {
            None => catalog::numbered(collective, self.number(node)?),
            Some((_, Ok(id))) => catalog::numbered(collective, id),
            Some((name, Err(_))) => catalog::named(collective, name).inspect(|found| {
                let exact = found.map_or(IGNORE, Algorithm::json_name);
                if !name.eq_ignore_ascii_case(exact) {
                    let text = format!("Open MPI silently skips a rule for {}; write {exact}", quoted(name));
                    self.review.findings.misread(line, text);
                }
            }),
        };
        found.map_err(|cause| Problem::new(line, cause))
    }
}

pub fn write(table: &Table, out: &mut String) -> fmt::Result {
    let collective = |(collective, blocks): (&Collective, &Vec<Block>)| {
        let blocks: Vec<_> = blocks.iter().map(block_text).collect();
        format!("    \"{collective}\": [\n{}\n    ]", blocks.join(",\n"))
    };
    let collectives: Vec<_> = table.0.iter().map(collective).collect();
    writeln!(out, "{{\n  \"rule_file_version\": 3,\n  \"module\": \"tuned\",\n  \"collectives\": {{")?;
    writeln!(out, "{}\n  }}\n}}", collectives.join(",\n"))
}

fn block_text(Block { ranks, spread, steps }: &Block) -> String {
    let steps: Vec<_> = steps.iter().filter_map(step_text).collect();
    let ranks = range_text("comm_size", *ranks, i32::MAX as u64);
    format!(
        "      {{{ranks}\"comm_rank_distribution\": {:?}, \"rules\": [{}\n      ]}}",
        spread.name(),
        steps.join(",")
    )
}

fn step_text(step: &Step) -> Option<String> {
    let Parameters { segment, fanout, window } = step.parameters;
    let stated = [("faninout", fanout), ("seg_size", segment), ("reqs", window)].into_iter().filter(|it| it.1 > 0);
    let parameters: Vec<_> = stated.map(|(key, value)| format!(", \"{key}\": {value}")).collect();
    let (sizes, name) = (range_text("msg_size", step.keys, i64::MAX as u64), step.algorithm?.json_name());
    Some(format!("\n        {{{sizes}\"alg\": {name:?}{}}}", parameters.concat()))
}

fn range_text(key: &str, Bounds { min, max }: Bounds, open_from: u64) -> String {
    let max = if max < open_from { format!("\"{key}_max\": {max}, ") } else { String::new() };
    format!("\"{key}_min\": {min}, {max}")
}
