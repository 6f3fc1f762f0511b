//! From TOML to a [`RuleFile`].

use toml::de::{DeTable, DeValue, Error};

use super::fields::{Fields, Reader, Value, numeral};
use super::problem::{plain, quoted, suggestion};
use super::{BadRules, Bounds, FORMAT, MAX_FILE_BYTES, NcclRule, Parameters, Rule, RuleFile, Scope, Target, Unit};
use crate::Collective;

/// The most entries that a file may have, of all kinds together.
pub const MAX_ENTRIES: usize = 4096;

/// Open MPI keeps each parameter in an `int`.
const OPEN_MPI_LIMITS: [Bounds; 3] = [Bounds { min: 1, max: i32::MAX as u64 }; 3];

const TABLES: [&str; 3] = ["rule", "open_mpi", "nccl"];
const KEYS: [&str; 12] = [
    "collective",
    "ranks",
    "nodes",
    "per_node",
    "size",
    "total",
    "algorithm",
    "segment",
    "fanout",
    "window",
    "label",
    "note",
];

impl RuleFile {
    /// Reads the text of the file called `name`.
    pub fn parse(name: &str, text: &str) -> Result<Self, BadRules> {
        if text.len() > MAX_FILE_BYTES {
            return Err(super::load::too_large(name));
        }
        let mut reader = Reader::new(name, text);
        let document = DeTable::parse(text).map_err(|error| not_toml(name, text, &reader, &error))?;
        let entries = entries(&mut reader, document.get_ref());
        let mut file = Self::default();
        for (kind, entry) in entries {
            let Some(table) = entry.get_ref().as_table() else {
                reader.fault(entry.span(), format!("expected a table; start each entry with a line [[{kind}]]"));
                continue;
            };
            let keys: &[_] = if kind == "nccl" { &NcclRule::KEYS } else { &KEYS };
            let fields = &mut Fields::new(&mut reader, entry.span(), table, keys);
            match kind {
                "rule" => file.rules.extend(engine_rules(fields)),
                "open_mpi" => file.open_mpi.extend(rules(fields, OPEN_MPI_LIMITS, |_, name| Ok(plain(name)))),
                _ => file.nccl.extend(NcclRule::read(fields)),
            }
        }
        reader.problems.sort_by_key(|problem| problem.line);
        if reader.problems.is_empty() {
            Ok(file)
        } else {
            Err(BadRules { name: name.into(), problems: reader.problems })
        }
    }
}

fn not_toml(name: &str, text: &str, reader: &Reader, error: &Error) -> BadRules {
    let line = error.span().map_or(0, |span| reader.line(&span));
    let source = text.lines().nth(line.saturating_sub(1)).unwrap_or_default().trim();
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#')).unwrap_or_default();
    let cause: String = error.message().lines().next().unwrap_or_default().chars().take(120).collect();
    let is_foreign = first.starts_with(|c: char| c == '{' || c.is_ascii_digit())
        || first.starts_with("rule-file-version")
        || (first.matches(',').count() >= 7 && !first.contains('='));
    let help = if is_foreign {
        "if the file is Open MPI's or NCCL's, convert it with `allround rules import`"
    } else if source.contains(['“', '”', '‘', '’']) {
        "use straight quotes"
    } else if cause.contains("recurs") {
        "values nest at most 80 deep, and a rule needs only one list"
    } else if cause.contains("duplicate") {
        "start each entry with its own line [[rule]], and give each key once"
    } else {
        r#"write each setting as key = value, with names, sizes and ranges in quotes, as in size = "<=64KiB""#
    };
    BadRules::one(name, line, format!("{} is not TOML ({}); {help}", quoted(source), cause.escape_debug()))
}

/// Every entry with its kind, in the order of the file. None if the file is not one that this release can read.
fn entries<'a>(reader: &mut Reader, document: &'a DeTable<'a>) -> Vec<(&'static str, &'a Value<'a>)> {
    let mut entries = Vec::new();
    for (key, value) in document {
        let name = plain(key.get_ref());
        match (TABLES.into_iter().find(|&table| table == name.trim_end_matches('s')), value.get_ref()) {
            (Some(kind), DeValue::Array(items)) => entries.extend(items.iter().map(|item| (kind, item))),
            (Some(kind), _) => entries.push((kind, value)),
            (None, version) if name == "format" => match numeral(version).and_then(|text| text.parse().ok()) {
                Some(1..=FORMAT) => {}
                Some(newer @ 1..) => {
                    reader.problems.clear();
                    reader.fault(key.span(), format!("format {newer} is newer than {FORMAT}; use a newer allround"));
                    return Vec::new();
                }
                _ => reader.fault(key.span(), format!("unknown format; write format = {FORMAT}")),
            },
            (None, _) if KEYS.contains(&name.as_str()) => {
                reader.fault(key.span(), format!("{name} is outside any entry; put a line [[rule]] above it"));
            }
            (None, _) => {
                let help = suggestion(&name, TABLES.into_iter().chain(["format"]));
                reader.fault(key.span(), format!("unknown key or table {}; {help}", quoted(key.get_ref())));
            }
        }
    }
    if document.is_empty() {
        reader.fault(0..0, format!("the file is empty; one that is meant to hold no rules says format = {FORMAT}"));
    }
    entries.sort_by_key(|(_, entry)| entry.span().start);
    if let Some((_, extra)) = entries.get(MAX_ENTRIES) {
        reader.fault(extra.span(), format!("a file holds at most {MAX_ENTRIES} entries; join some with ranges"));
        entries.clear();
    }
    entries
}

fn engine_rules(fields: &mut Fields) -> Vec<Rule> {
    let rules = rules(fields, [Parameters::SEGMENT, Parameters::FANOUT, Parameters::WINDOW], Target::named);
    if let Some(rule) = rules.iter().find(|rule| rule.scope.depends_on_size() && !rule.collective.has_common_size()) {
        let why =
            if rule.collective == Collective::Barrier { "it has none" } else { "its ranks need not agree on one" };
        let key = if fields.has("size") { "size" } else { "total" };
        fields.fault(
            key,
            format!("{} takes no rule by size, since {why}; give it a rule without {key}", rule.collective),
        );
    } else if let Some(rule) = rules.iter().find(|rule| fields.has("total") && rule.collective.is_vector()) {
        fields.fault("total", format!("{} has one vector, not a block for each rank; use size", rule.collective));
    }
    if rules.first().is_some_and(|rule| rule.algorithm == Target::Host && rule.parameters != Parameters::default()) {
        fields.fault("algorithm", "the host chooses its own segment, fanout and window; leave them out");
    }
    rules
}

fn rules<A>(
    fields: &mut Fields,
    [segment, fanout, window]: [Bounds; 3],
    resolve: impl Fn(Collective, &str) -> Result<A, String>,
) -> Vec<Rule<A>> {
    fields.require("collective", "allreduce");
    fields.require("algorithm", "ring");
    let (collectives, scope, origin) = (collectives(fields), scope(fields), fields.origin());
    let parameters = Parameters {
        segment: fields.number("segment", Unit::Bytes, segment),
        fanout: fields.number("fanout", Unit::Count, fanout),
        window: fields.number("window", Unit::Count, window),
    };
    let Some(name) = fields.text("algorithm") else { return Vec::new() };
    let rule = |collective| {
        resolve(collective, name).map(|algorithm| Rule {
            collective,
            scope,
            algorithm,
            parameters,
            origin: origin.clone(),
        })
    };
    let rules: Result<_, _> = collectives.into_iter().map(rule).collect();
    rules.map_err(|cause| fields.fault("algorithm", cause)).unwrap_or_default()
}

fn collectives(fields: &mut Fields) -> Vec<Collective> {
    let mut collectives = Vec::new();
    for name in fields.names("collective") {
        match name.parse() {
            Ok(collective) => collectives.push(collective),
            Err(_) if plain(name) == "all" => collectives.extend(Collective::ALL),
            Err(_) if plain(name) == "broadcast" => collectives.push(Collective::Bcast),
            Err(_) => {
                let help = suggestion(plain(name).trim_start_matches("mpi_"), Collective::ALL.map(Collective::name));
                fields.fault("collective", format!("unknown collective {}; {help}", quoted(name)));
                break;
            }
        }
    }
    collectives.sort();
    collectives.dedup();
    collectives
}

pub(super) fn scope(fields: &mut Fields) -> Scope {
    let mut count = |key| {
        let mut bounds = fields.bounds(key, Unit::Count);
        if bounds.max == 0 {
            fields.fault(key, format!("{key} is never 0; leave the line out to mean any number"));
        }
        // "1-8" and "<=8" mean the same, so they must compare and hash alike.
        if bounds.min == 1 && bounds.max > 1 {
            bounds.min = 0;
        } else if bounds.max == 1 {
            bounds.min = 1;
        }
        bounds
    };
    let (ranks, nodes, per_node) = (count("ranks"), count("nodes"), count("per_node"));
    if nodes.min > ranks.max {
        fields.fault("nodes", "no communicator has more nodes than ranks; ranks counts those of all nodes together");
    }
    Scope {
        ranks,
        nodes,
        per_node,
        size: fields.bounds("size", Unit::Bytes),
        total: fields.bounds("total", Unit::Bytes),
    }
}
