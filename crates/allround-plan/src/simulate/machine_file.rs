//! A [`Machine`] as TOML.

use std::fmt;
use std::ops::Range;

use toml::de::{DeTable, DeValue};

use super::Machine;
use super::machine::{PARAMETERS, Parameter};
use crate::rules::{BadRules, decode, plain, quoted, suggestion};

/// No value is larger, and no rate smaller than its inverse, so that every time is finite.
const LARGEST: f64 = 1e9;

impl Machine {
    /// The largest machine file.
    pub const MAX_FILE_BYTES: usize = 64 << 10;

    /// Reads the file called `name`. What it leaves out is as on the default machine.
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self, BadRules> {
        if bytes.len() > Self::MAX_FILE_BYTES {
            return Err(BadRules::one(name, 0, "a machine file is at most 64 KiB; is this the right file?"));
        }
        Self::default().amended(name, &decode(name, bytes)?)
    }

    pub(super) fn amended(mut self, name: &str, text: &str) -> Result<Self, BadRules> {
        let fault = |at: Range<usize>, cause: String| {
            BadRules::one(name, 1 + text.bytes().take(at.start).filter(|&byte| byte == b'\n').count(), cause)
        };
        let document = DeTable::parse(text).map_err(|error| {
            let cause = quoted(error.message());
            fault(error.span().unwrap_or_default(), format!("not TOML ({cause}); write lines such as latency_us = 1.5"))
        })?;
        if document.get_ref().is_empty() {
            return Err(BadRules::one(name, 0, "the file is empty; `allround bench --calibrate` writes one"));
        }
        for (title, table) in document.get_ref() {
            let known: Vec<_> = PARAMETERS.iter().filter(|known| known.table == plain(title.get_ref())).collect();
            let Some(table) = table.get_ref().as_table().filter(|_| !known.is_empty()) else {
                let tables = PARAMETERS.chunk_by(|one, next| one.table == next.table).map(|table| table[0].table);
                let help = suggestion(title.get_ref(), tables);
                return Err(fault(
                    title.span(),
                    format!("{} is no table of a machine; {help}", quoted(title.get_ref())),
                ));
            };
            for (key, value) in table {
                let Some(parameter) = known.iter().find(|known| known.key == plain(key.get_ref())) else {
                    let help = suggestion(key.get_ref(), known.iter().map(|known| known.key));
                    return Err(fault(key.span(), format!("unknown key {}; {help}", quoted(key.get_ref()))));
                };
                *(parameter.field)(&mut self) =
                    number(parameter, value.get_ref()).map_err(|cause| fault(value.span(), cause))?;
            }
        }
        Ok(self)
    }
}

fn number(parameter: &Parameter, value: &DeValue) -> Result<f64, String> {
    let number = match value {
        DeValue::Integer(integer) => i64::from_str_radix(integer.as_str(), integer.radix()).ok().map(|it| it as f64),
        DeValue::Float(float) => float.as_str().parse().ok(),
        DeValue::String(text) => text.trim().parse().ok(),
        _ => None,
    };
    let (least, is_count, unit) = match parameter.key {
        "nodes" => (1.0, true, "a whole number of nodes"),
        key if key.ends_with("_us") => (0.0, false, "a number of microseconds"),
        _ => (1.0 / LARGEST, false, "a number of gigabytes a second"),
    };
    let number =
        number.filter(|number: &f64| (least..=LARGEST).contains(number) && (!is_count || number.fract() == 0.0));
    number.map(f64::abs).ok_or_else(|| format!("{} is {unit}, from {least:e} to {LARGEST:e}", parameter.key))
}

/// As a machine file, to four digits.
impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for table in PARAMETERS.chunk_by(|one, next| one.table == next.table) {
            writeln!(f, "\n[{}]", table[0].table)?;
            for parameter in table {
                let rounded: f64 = format!("{:.3e}", parameter.of(*self)).parse().map_err(|_| fmt::Error)?;
                writeln!(f, "{} = {rounded}", parameter.key)?;
            }
        }
        Ok(())
    }
}
