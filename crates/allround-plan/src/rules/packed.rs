//! Rules inside environment variables, so that they reach ranks which cannot see the file.
//!
//! `ALLROUND_RULES` is `packed:PARTS:` and the TOML in base64, which no shell or launcher alters. The kernel limits the
//! length of one variable, so the text may go on in `ALLROUND_RULES_2` and so on.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::{BadRules, Origin, RuleFile};

/// The variable that names a rules file, or holds the rules.
pub const VARIABLE: &str = "ALLROUND_RULES";
/// How a value of [`VARIABLE`] begins if it holds the rules.
pub const PACKED: &str = "packed:";

const PART_BYTES: usize = 64 << 10;

fn name_of(part: usize) -> String {
    if part == 1 { VARIABLE.into() } else { format!("{VARIABLE}_{part}") }
}

impl RuleFile {
    /// Names and values that hold all that a rank acts on. The error is for rules too large to be read back.
    pub fn to_variables(&self) -> Result<Vec<(String, String)>, BadRules> {
        let mut file = Self { open_mpi: Vec::new(), ..self.clone() };
        file.origins().for_each(|Origin { note, .. }| note.clear());
        let text = file.to_string();
        Self::parse("the rules in allround's own format", &text)?;
        let code = URL_SAFE_NO_PAD.encode(text);
        let parts = code.len().div_ceil(PART_BYTES);
        let variable = |part: usize| {
            let head = if part == 1 { format!("{PACKED}{parts}:") } else { String::new() };
            (name_of(part), head + &code[(part - 1) * PART_BYTES..code.len().min(part * PART_BYTES)])
        };
        Ok((1..=parts).map(variable).collect())
    }

    /// Reads what [`RuleFile::to_variables`] gave, from a function that looks up a variable.
    pub fn from_variables(value_of: impl Fn(&str) -> Option<String>) -> Result<Self, BadRules> {
        let damaged = || BadRules::one(VARIABLE, 0, "the packed rules were damaged on their way to this rank");
        let first = value_of(VARIABLE).unwrap_or_default();
        let (parts, code) = first.strip_prefix(PACKED).and_then(|rest| rest.split_once(':')).ok_or_else(damaged)?;
        let mut code = code.to_owned();
        for name in (2..=parts.parse().map_err(|_| damaged())?).map(name_of) {
            code += &value_of(&name).ok_or_else(|| BadRules::one(&name, 0, "the launcher did not pass it on"))?;
        }
        let text = URL_SAFE_NO_PAD.decode(code).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        Self::parse(VARIABLE, &text.ok_or_else(damaged)?)
    }
}
