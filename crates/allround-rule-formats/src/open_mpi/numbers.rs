//! Numbers as Open MPI's readers scan them: with C's `%li`, skipping whatever is no part of one.

use allround_plan::rules::quoted;

use crate::findings::Findings;

/// The line without its comment.
pub fn uncommented(line: &str) -> &str {
    line.split('#').next().unwrap_or_default()
}

pub fn has_digit(word: &str) -> bool {
    word.contains(|c: char| c.is_ascii_digit())
}

/// The value of a word that has a digit, if Open MPI takes all of it as one number. The error says what it does.
pub fn scan(word: &str, line: usize, findings: &mut Findings) -> Result<u64, String> {
    let unsigned = word.strip_prefix('+').unwrap_or(word);
    let (digits, radix) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&unsigned[2..], 16),
        [b'0', _, ..] => (&unsigned[1..], 8),
        _ => (unsigned, 10),
    };
    if digits.is_empty() || !digits.chars().all(|c| c.is_digit(radix)) {
        return Err(misreading(word));
    }
    let value = i64::from_str_radix(digits, radix).map_err(|_| format!("{} is too large", quoted(word)))? as u64;
    if radix == 8 && value > 7 {
        findings.misread(line, format!("Open MPI reads {word} in octal, as {value}; write it without a leading zero"));
    }
    Ok(value)
}

fn misreading(word: &str) -> String {
    let shown = quoted(word);
    let runs: Vec<_> = word.split(|c: char| !c.is_ascii_digit()).filter(|run| !run.is_empty()).collect();
    let meant = parse_size::Config::new().with_binary().parse_size(word.replace(',', ""));
    let is_negative = word.as_bytes().array_windows().any(|&[sign, next]| sign == b'-' && next.is_ascii_digit());
    match (&runs[..], meant) {
        _ if is_negative => format!("Open MPI finds a negative number in {shown}, and silently drops the whole file"),
        ([run], _) if *run == word => format!("Open MPI reads {shown} in octal, as two numbers; drop the leading zero"),
        ([run], Ok(meant)) => format!("Open MPI reads {shown} as {run}; write {meant}"),
        (_, Ok(meant)) => format!("Open MPI reads {shown} as {} numbers; write {meant}", runs.len()),
        _ => format!("Open MPI takes the digits in {shown} for data; write a plain number, or put # before a comment"),
    }
}
