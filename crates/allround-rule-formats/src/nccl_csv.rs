//! The configuration of the example tuner that ships with NCCL: one rule a line, with 8 to 10 fields.

use allround_plan::rules::{
    Bounds, MAX_ENTRIES, NcclAlgorithm, NcclCollective, NcclProtocol, NcclRule, Origin, Scope, quoted,
};

use super::findings::Findings;

const COLUMNS: [&str; 10] = [
    "collective",
    "min bytes",
    "max bytes",
    "algorithm",
    "protocol",
    "channels",
    "nodes",
    "ranks",
    "grouped operations",
    "registered",
];
/// How people head the columns, in lower case and without what stands between words.
const TITLES: [&[&str]; COLUMNS.len()] = [
    &["collective", "collectivetype", "colltype", "coll", "function", "func", "type", "operation", "op"],
    &["minbytes", "minsize", "min"],
    &["maxbytes", "maxsize", "max"],
    &["algorithm", "algo"],
    &["protocol", "proto"],
    &["channels", "nchannels", "numchannels"],
    &["nodes", "nnodes", "numnodes"],
    &["ranks", "nranks", "numranks"],
    &["groupedoperations", "numpipeops", "pipeops"],
    &["registered", "regbuff"],
];
/// NCCL asks no tuner about these.
const UNTUNED: [&str; 9] = ["alltoall", "alltoallv", "all2all", "send", "recv", "sendrecv", "gather", "scatter", "p2p"];
const REQUIRED: usize = 8;
const LONGEST_LINE: usize = 255;
const TUNER: &str = "NCCL's example tuner";

/// Never empty. No field holds a separator, so quotes are only a spreadsheet's habit.
fn fields(line: &str) -> Vec<&str> {
    let separator = [',', ';', '\t'].into_iter().find(|&separator| line.contains(separator)).unwrap_or(',');
    let mut fields: Vec<_> = line.split(separator).map(|field| field.trim().trim_matches('"').trim()).collect();
    while let [_, .., ""] = fields[..] {
        fields.pop();
    }
    fields
}

fn plain(word: &str) -> String {
    word.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_ascii_lowercase()
}

/// Whether the line starts as a row does, or has a row's titles.
pub fn is_typical(line: &str) -> bool {
    let (fields, is_known) =
        (fields(line), |name| NcclCollective::named(name).is_ok() || UNTUNED.contains(&&*plain(name)));
    matches!(fields[..], [name, min, _, ..] if is_known(name) && min.parse::<i64>().is_ok())
        || positions(&fields).is_ok()
}

/// Where each column stands under these titles. One that is left out matches anything.
fn positions(titles: &[&str]) -> Result<[Option<usize>; COLUMNS.len()], String> {
    let mut positions = TITLES.map(|names| titles.iter().position(|title| names.contains(&&*plain(title))));
    // The optional columns often go without a title.
    for (column, position) in positions.iter_mut().enumerate().skip(REQUIRED.max(titles.len())) {
        position.get_or_insert(column);
    }
    match [0, 3, 4].into_iter().find(|column| positions[*column].is_none()) {
        Some(column) => Err(format!("no title names the {}; the columns are {}", COLUMNS[column], COLUMNS.join(", "))),
        None => Ok(positions),
    }
}

fn is_title(fields: &[&str]) -> bool {
    NcclCollective::named(fields[0]).is_err() && !fields.iter().any(|field| field.parse::<i64>().is_ok())
}

pub fn read(name: &str, text: &str, bytes: &[u8], findings: &mut Findings) -> Vec<NcclRule> {
    if bytes.starts_with("\u{feff}".as_bytes()) {
        findings
            .misread(1, format!("{TUNER} takes the byte order mark for part of the line; save the file without one"));
    }
    let (mut rules, mut order) = (Vec::new(), None);
    for (whole, line) in text.lines().zip(1..) {
        let content = whole.split('#').next().unwrap_or_default().trim();
        let mut fields = fields(content);
        if rules.len() > MAX_ENTRIES || findings.is_full() {
            break;
        } else if fields == [""] {
            continue;
        } else if rules.is_empty() && is_title(&fields) {
            findings.warn(line, format!("{TUNER} knows no titles; start the line with #"));
            order = positions(&fields).map_err(|cause| findings.unreadable(line, cause)).ok();
            for (_, title) in
                fields.iter().enumerate().filter(|(at, _)| order.is_some_and(|it| !it.contains(&Some(*at))))
            {
                findings.warn(
                    line,
                    format!("the column {} is left out; the known ones are {}", quoted(title), COLUMNS.join(", ")),
                );
            }
            if order
                .is_some_and(|order| order.iter().zip(0..).any(|(at, own)| at.map_or(own < REQUIRED, |at| at != own)))
            {
                findings.misread(line, format!("{TUNER} takes its columns in this order: {}", COLUMNS.join(", ")));
            }
            continue;
        }
        if let Some(order) = order {
            fields = order
                .map(|at| at.and_then(|at| fields.get(at).copied()).filter(|it| !it.is_empty()))
                .iter()
                .zip(0..)
                .map(|(field, column)| field.unwrap_or(if column == 1 { "0" } else { "-1" }))
                .collect();
        }
        if UNTUNED.contains(&&*plain(fields[0])) {
            let name = quoted(fields[0]);
            findings.misread(
                line,
                format!("the row is left out, since NCCL asks no tuner about {name}; {TUNER} takes it for allreduce"),
            );
            continue;
        }
        if !content.contains(',') || content.contains('"') {
            findings.misread(line, format!("{TUNER} reads only commas between fields, and no quotes"));
        } else if whole.len() > LONGEST_LINE {
            findings.misread(line, format!("{TUNER} cuts a line after {LONGEST_LINE} characters"));
        }
        match (Row { fields, line, findings }).rule(Origin::at(name, line)) {
            Ok(rule) => rules.push(rule),
            Err(cause) => findings.unreadable(line, cause),
        }
    }
    rules
}

struct Row<'a> {
    fields: Vec<&'a str>,
    line: usize,
    findings: &'a mut Findings,
}

impl Row<'_> {
    fn rule(&mut self, origin: Origin) -> Result<NcclRule, String> {
        if !(REQUIRED..=COLUMNS.len()).contains(&self.fields.len()) {
            let (required, optional) = (COLUMNS[..REQUIRED].join(", "), COLUMNS[REQUIRED..].join(", "));
            return Err(format!(
                "the row ends after field {}; it needs {required}, and may add {optional}",
                self.fields.len()
            ));
        }
        let size = Bounds { min: self.number(1)?.unwrap_or(0), max: self.number(2)?.unwrap_or(u64::MAX) };
        if size.is_empty() {
            return Err("min bytes is above max bytes, so the row never matches".into());
        } else if self.number(1)?.is_none() {
            self.findings.misread(self.line, format!("{TUNER} takes -1 min bytes for the largest size; write 0"));
        }
        let channels = self.number(5)?.unwrap_or(0);
        if channels > NcclRule::CHANNELS.max {
            return Err(format!("channels is at most {}, or -1 for NCCL's choice", NcclRule::CHANNELS.max));
        }
        let (nodes, ranks) = (self.count(6)?, self.count(7)?);
        if nodes.min > ranks.max {
            return Err("more nodes than ranks; nodes comes first, and ranks counts those of all nodes".into());
        }
        Ok(NcclRule {
            collective: self.name(0, NcclCollective::named, |it| it.name().replace('_', ""))?,
            scope: Scope { ranks, nodes, size, ..Scope::ANY },
            operations: self.count(8)?,
            registered: match self.number(9)? {
                flag @ (None | Some(0 | 1)) => flag.map(|flag| flag == 1),
                Some(_) => return Err("registered is 1, 0, or -1 for either".into()),
            },
            algorithm: Some(self.name(3, NcclAlgorithm::named, |it| it.name().into())?),
            protocol: Some(self.name(4, NcclProtocol::named, |it| it.name().into())?),
            channels: channels as u32,
            origin,
        })
    }

    /// `None` for -1, which means any, and for a field that is left out.
    fn number(&self, column: usize) -> Result<Option<u64>, String> {
        let field = self.fields.get(column).filter(|&&field| field != "-1");
        let wrong = |field| format!("{} is {}; write a whole number in digits, or -1", COLUMNS[column], quoted(field));
        field.map(|field| field.parse().map_err(|_| wrong(field))).transpose()
    }

    fn count(&self, column: usize) -> Result<Bounds, String> {
        match self.number(column)? {
            Some(0) => Err(format!("no call has 0 {}; write -1 to mean any number", COLUMNS[column])),
            count => Ok(count.map_or(Bounds::ANY, Bounds::exactly)),
        }
    }

    fn name<T: Copy>(
        &mut self,
        column: usize,
        parse: fn(&str) -> Result<T, String>,
        spell: fn(T) -> String,
    ) -> Result<T, String> {
        let written = self.fields[column];
        let value = parse(written)?;
        if written != spell(value) {
            let text = format!("{TUNER} silently takes {} for its default; write {}", quoted(written), spell(value));
            self.findings.misread(self.line, text);
        }
        Ok(value)
    }
}
