//! `--machine`: a built-in machine's name, or a file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use allround_plan::simulate::Machine;
use anyhow::{Context, Result};

pub fn built_in(name: &Path) -> Option<Machine> {
    name.to_str().and_then(Machine::built_in)
}

pub fn load(name: &Path) -> Result<Machine> {
    if let Some(machine) = built_in(name) {
        return Ok(machine);
    }
    let mut bytes = Vec::new();
    let read = File::open(name).and_then(|file| file.take(Machine::MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    let names = Machine::NAMES.join(", ");
    read.with_context(|| format!("{} is neither a built-in machine ({names}) nor a readable file", name.display()))?;
    Ok(Machine::parse(&name.to_string_lossy(), &bytes)?)
}
