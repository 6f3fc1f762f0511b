//! Numbers and names as people read them.

use std::borrow::Cow;
use std::fmt;

use serde::Serialize;

/// The text with everything that a terminal would act on, or that reorders a line, written as an escape.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return text.into();
    }
    text.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// At most `width` characters, with the end left out.
pub(crate) fn shortened(text: &str, width: usize) -> Cow<'_, str> {
    let length = text.chars().count();
    if length <= width {
        return text.into();
    }
    text.chars().take(width - 3).chain("...".chars()).collect()
}

pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Three significant digits.
fn rounded(value: f64) -> String {
    let decimals = usize::from(value.abs() < 99.95) + usize::from(value.abs() < 9.995);
    format!("{value:.decimals$}")
}

pub(crate) fn duration(seconds: f64) -> String {
    match seconds.abs() {
        0.0 => "0".into(),
        ..0.9995e-6 => format!("{:.0} ns", seconds * 1e9),
        ..0.9995e-3 => format!("{} us", rounded(seconds * 1e6)),
        ..0.9995 => format!("{} ms", rounded(seconds * 1e3)),
        ..999.5 => format!("{} s", rounded(seconds)),
        ..7200.0 => format!("{} min", rounded(seconds / 60.0)),
        _ => format!("{} h", rounded(seconds / 3600.0)),
    }
}

/// In powers of 1,000, as bandwidths are given.
pub(crate) fn volume(bytes: f64) -> String {
    if bytes < 999.5 {
        return format!("{bytes:.0} B");
    }
    let mut scaled = bytes;
    for unit in ["kB", "MB", "GB", "TB", "PB"] {
        scaled /= 1000.0;
        if scaled < 999.5 {
            return format!("{} {unit}", rounded(scaled));
        }
    }
    format!("{} EB", rounded(scaled / 1000.0))
}

pub(crate) fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

pub(crate) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub(crate) fn percent(fraction: f64) -> String {
    let decimals = usize::from(fraction != 0.0 && fraction.abs() < 0.0995);
    // An empty sum is negative zero, which adding zero makes positive.
    format!("{:.decimals$}%", fraction * 100.0 + 0.0)
}

/// A quotient that is 0 where there is nothing to divide by.
pub(crate) fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// World ranks, kept as ranges so that a sentence about thousands of them stays short.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct RankSet(Vec<(u32, u32)>);

impl RankSet {
    const RANGES_SHOWN: usize = 8;

    pub fn len(&self) -> u64 {
        self.0.iter().map(|(first, last)| u64::from(last - first) + 1).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.iter().flat_map(|&(first, last)| first..=last)
    }

    pub fn contains(&self, rank: u32) -> bool {
        let index = self.0.partition_point(|&(_, last)| last < rank);
        self.0.get(index).is_some_and(|&(first, _)| first <= rank)
    }

    /// The ranks below `ranks` that are not in this set.
    pub(crate) fn complement(&self, ranks: u32) -> Self {
        let starts = [0].into_iter().chain(self.0.iter().map(|&(_, last)| last.saturating_add(1)));
        let ends = self.0.iter().map(|&(first, _)| first.min(ranks)).chain([ranks]);
        Self(starts.zip(ends).filter(|(start, end)| start < end).map(|(start, end)| (start, end - 1)).collect())
    }

    /// The set as the subject of a verb, given in the singular and the plural.
    pub(crate) fn with(&self, one: &str, many: &str) -> String {
        format!("{self} {}", if self.len() == 1 { one } else { many })
    }
}

impl FromIterator<u32> for RankSet {
    fn from_iter<I: IntoIterator<Item = u32>>(ranks: I) -> Self {
        let mut ranks: Vec<u32> = ranks.into_iter().collect();
        ranks.sort_unstable();
        Self(ranks.chunk_by(|a, b| b - a <= 1).map(|run| (run[0], run[run.len() - 1])).collect())
    }
}

impl fmt::Display for RankSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.len() == 1 { "rank" } else { "ranks" })?;
        for (index, &(first, last)) in self.0.iter().take(Self::RANGES_SHOWN).enumerate() {
            write!(f, "{} {first}", if index == 0 { "" } else { "," })?;
            if last > first {
                write!(f, "-{last}")?;
            }
        }
        if self.0.len() > Self::RANGES_SHOWN {
            write!(f, ", ... ({} in all)", count(self.len()))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_change_where_rounding_would_give_four_digits() {
        let durations = [0.0, 5e-8, 0.9996e-3, 0.0123, 1.0, 1200.0, 36000.0].map(duration);
        assert_eq!(durations, ["0", "50 ns", "1.00 ms", "12.3 ms", "1.00 s", "20.0 min", "10.0 h"]);
        assert_eq!([8.0, 999_600.0, 2_048_000.0].map(volume), ["8 B", "1.00 MB", "2.05 MB"]);
        assert_eq!([0, 999, 2_048_000].map(count), ["0", "999", "2,048,000"]);
    }

    #[test]
    fn rank_sets_are_ranges() {
        let set: RankSet = [7, 0, 2, 3, 3, 4].into_iter().collect();
        assert_eq!(set.to_string(), "ranks 0, 2-4, 7");
        assert_eq!(set.complement(10).to_string(), "ranks 1, 5-6, 8-9");
        assert!(set.contains(3) && !set.contains(5) && !set.contains(8));
        let even: RankSet = (0..4096).step_by(2).collect();
        assert_eq!(even.to_string(), "ranks 0, 2, 4, 6, 8, 10, 12, 14, ... (2,048 in all)");
    }
}
