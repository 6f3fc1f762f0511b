//! Rules from files and the environment: the one part of this crate that asks the operating system for anything.

use std::env;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::{BadRules, PACKED, RuleFile, Rules, VARIABLE};

/// The largest rules file of any format.
pub const MAX_FILE_BYTES: usize = 1 << 20;

pub(super) fn too_large(name: &str) -> BadRules {
    BadRules::one(name, 0, "a rules file is at most 1 MiB; is this the right file?")
}

/// The bytes of a rules file of any format.
pub fn read_rules_file(path: &Path) -> Result<Vec<u8>, BadRules> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    match read {
        Ok(..=MAX_FILE_BYTES) => Ok(bytes),
        Ok(_) => Err(too_large(&path.to_string_lossy())),
        Err(error) => Err(BadRules::one(path.display(), 0, format!("cannot read the rules: {error}"))),
    }
}

/// UTF-8, or UTF-16 if its byte order mark says so, with every kind of line end as `\n`.
pub fn decode(name: &str, bytes: &[u8]) -> Result<String, BadRules> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        // Bytes of an older encoding can only be in comments and notes, or else they spoil a name, which is refused.
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    if text.contains('\0') {
        return Err(BadRules::one(name, 0, "it is binary, or UTF-16 without a byte order mark; save it as UTF-8"));
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " "))
}

impl RuleFile {
    pub fn load(path: &Path) -> Result<Self, BadRules> {
        let name = path.to_string_lossy();
        Self::parse(&name, &decode(&name, &read_rules_file(path)?)?)
    }

    /// The rules that `ALLROUND_RULES` holds or names, or none.
    pub fn from_environment() -> Result<Self, BadRules> {
        match env::var_os(VARIABLE).unwrap_or_default() {
            value if value.is_empty() => Ok(Self::default()),
            value if value.as_encoded_bytes().starts_with(PACKED.as_bytes()) => {
                Self::from_variables(|name| env::var(name).ok())
            }
            path => Self::load(path.as_ref()),
        }
    }
}

impl Rules {
    /// What `ALLROUND_ALGORITHM`, `ALLROUND_RULES` and `ALLROUND_REPRODUCIBLE` ask for.
    pub fn from_environment() -> Result<Self, BadRules> {
        let variable = |name| env::var_os(name).unwrap_or_default().to_string_lossy().trim().to_ascii_lowercase();
        let overrides = variable("ALLROUND_ALGORITHM").parse();
        let overrides = overrides.map_err(|error| BadRules::one("ALLROUND_ALGORITHM", 0, format!("{error}")))?;
        let is_off = ["", "0", "n", "no", "f", "false", "off"].contains(&variable("ALLROUND_REPRODUCIBLE").as_str());
        Ok(Self::new(&overrides, &RuleFile::from_environment()?.rules).reproducible(!is_off))
    }
}
