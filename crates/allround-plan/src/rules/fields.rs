//! Typed reading of a TOML table, which notes every fault with its line and carries on.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::file::one_line;
use super::problem::{plain, quoted, suggestion};
use super::{Bounds, Origin, Problem, Unit};

pub(super) type Value<'a> = Spanned<DeValue<'a>>;

/// The file being read, and what is wrong with it so far.
pub(super) struct Reader<'a> {
    path: &'a str,
    line_ends: Vec<usize>,
    pub problems: Vec<Problem>,
}

impl<'a> Reader<'a> {
    pub fn new(path: &'a str, text: &str) -> Self {
        let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
        Self { path, line_ends, problems: Vec::new() }
    }

    pub fn line(&self, span: &Range<usize>) -> usize {
        self.line_ends.partition_point(|&end| end < span.start) + 1
    }

    pub fn fault(&mut self, span: Range<usize>, text: impl Into<String>) {
        self.problems.push(Problem::new(self.line(&span), text));
    }
}

/// One entry of the file.
pub(super) struct Fields<'r, 'a> {
    reader: &'r mut Reader<'a>,
    span: Range<usize>,
    values: Vec<(&'static str, &'r Value<'r>)>,
    has_unknown_key: bool,
}

impl<'r, 'a> Fields<'r, 'a> {
    pub fn new(reader: &'r mut Reader<'a>, span: Range<usize>, table: &'r DeTable<'r>, keys: &[&'static str]) -> Self {
        let mut fields = Self { reader, span, values: Vec::new(), has_unknown_key: false };
        for (key, value) in table {
            let (written, span) = (key.get_ref(), key.span());
            let name = plain(written).replace('_', "");
            let is_meant = |known: &&&str| [&name, name.trim_end_matches('s')].contains(&&*known.replace('_', ""));
            match keys.iter().find(|known| *known == written).or_else(|| keys.iter().find(is_meant)) {
                Some(known) if fields.has(known) => {
                    fields.reader.fault(span, format!("{known} is given twice; keep one"))
                }
                Some(known) => fields.values.push((known, value)),
                None => {
                    fields.has_unknown_key = true;
                    let help = suggestion(written, keys.iter().copied());
                    fields.reader.fault(span, format!("unknown key {}; {help}", quoted(written)));
                }
            }
        }
        fields
    }

    fn get(&self, key: &str) -> Option<&'r Value<'r>> {
        self.values.iter().find(|(known, _)| *known == key).map(|(_, value)| *value)
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// Notes a fault at the key's line, or at the entry's if the key is absent.
    pub fn fault(&mut self, key: &str, text: impl Into<String>) {
        self.reader.fault(self.get(key).map_or(self.span.clone(), Spanned::span), text);
    }

    /// An unknown key is most likely this one misspelt, and has been reported.
    pub fn require(&mut self, key: &str, example: &str) {
        if !self.has(key) && !self.has_unknown_key {
            self.fault(key, format!("the entry has no {key}; add a line such as {key} = {example:?}"));
        }
    }

    pub fn text(&mut self, key: &str) -> Option<&'r str> {
        let text = self.get(key)?.get_ref().as_str();
        if text.is_none() {
            self.fault(key, format!("{key} must be text in quotes"));
        }
        text
    }

    /// One name, or a list of them.
    pub fn names(&mut self, key: &str) -> Vec<&'r str> {
        let names: Option<Vec<_>> = match self.get(key).map(Spanned::get_ref) {
            None => return Vec::new(),
            Some(DeValue::Array(items)) => items.iter().map(|item| item.get_ref().as_str()).collect(),
            Some(other) => other.as_str().map(|text| text.split(',').collect()),
        };
        names.filter(|names| !names.is_empty()).unwrap_or_else(|| {
            self.fault(key, format!(r#"{key} must be a name in quotes, or a list such as ["allreduce", "reduce"]"#));
            Vec::new()
        })
    }

    pub fn flag(&mut self, key: &str) -> Option<bool> {
        let flag = self.get(key)?.get_ref().as_bool();
        if flag.is_none() {
            self.fault(key, format!("{key} must be true or false, without quotes"));
        }
        flag
    }

    pub fn bounds(&mut self, key: &str, unit: Unit) -> Bounds {
        self.numeric(key, |text| Bounds::parse(text, unit)).unwrap_or(Bounds::ANY)
    }

    /// A number within `allowed`, or 0, which is also what its absence means.
    pub fn number(&mut self, key: &str, unit: Unit, allowed: Bounds) -> u32 {
        let within = |text: &str| match unit.parse(text) {
            Ok(value) if value == 0 || allowed.contains(value) => Ok(value as u32),
            Err(cause) if !cause.starts_with("expected") => Err(cause),
            _ => Err(format!("give one value from {} to {}", unit.show(allowed.min), unit.show(allowed.max))),
        };
        self.numeric(key, within).unwrap_or(0)
    }

    fn numeric<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let Some(text) = numeral(self.get(key)?.get_ref()) else {
            self.fault(key, format!(r#"{key} must be a whole number, or text such as "2-8" or "<=64KiB""#));
            return None;
        };
        parse(&text).map_err(|cause| self.fault(key, format!("{key} = {}: {cause}", quoted(&text)))).ok()
    }

    pub fn origin(&mut self) -> Origin {
        let line = self.reader.line(&self.span);
        let own = self.text("label").map(|label| Origin::labelled(label, line)).filter(|own| !own.label.is_empty());
        let origin = own.unwrap_or_else(|| Origin::at(self.reader.path, line));
        Origin { note: self.text("note").map(one_line).unwrap_or_default(), ..origin }
    }
}

/// A number in decimal, or text as it is.
pub(super) fn numeral(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => {
            let value = i128::from_str_radix(number.as_str(), number.radix());
            Some(value.map_or_else(|_| number.to_string(), |value| value.to_string()))
        }
        _ => None,
    }
}
