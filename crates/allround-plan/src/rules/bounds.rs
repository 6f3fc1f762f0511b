//! Ranges of counts and of sizes, as rules spell them.

use std::fmt;

/// An inclusive range. `u64::MAX` as `max` is no bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bounds {
    pub min: u64,
    pub max: u64,
}

/// What a number stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Count,
    Bytes,
}

const PREFIXES: [&str; 4] = ["K", "M", "G", "T"];

impl Bounds {
    pub const ANY: Self = Self { min: 0, max: u64::MAX };

    pub const fn exactly(value: u64) -> Self {
        Self { min: value, max: value }
    }

    #[inline]
    pub const fn contains(self, value: u64) -> bool {
        self.min <= value && value <= self.max
    }

    pub const fn covers(self, other: Self) -> bool {
        self.min <= other.min && other.max <= self.max
    }

    pub const fn is_empty(self) -> bool {
        self.min > self.max
    }

    /// The values in both.
    pub fn and(self, other: Self) -> Self {
        Self { min: self.min.max(other.min), max: self.max.min(other.max) }
    }

    /// Reads `8`, `2-8`, `2..8`, `8+`, `any`, or comparisons such as `>=1KiB, <64KiB`.
    pub fn parse(text: &str, unit: Unit) -> Result<Self, String> {
        let text = text.trim();
        let open = |text: &str, missing| if text.trim().is_empty() { Ok(missing) } else { unit.parse(text) };
        let bounds = if text.eq_ignore_ascii_case("any") {
            Self::ANY
        } else if text.starts_with(['<', '>']) {
            text.split(',')
                .try_fold(Self::ANY, |bounds, part| comparison(part.trim(), unit).map(|it| bounds.and(it)))?
        } else if let Some((low, high)) = text.split_once("..") {
            Self { min: open(low, 0)?, max: open(high.trim_start_matches('='), u64::MAX)? }
        } else if let Some((low, high)) = text.split_once(['-', '–']).filter(|(low, _)| !low.is_empty()) {
            Self { min: unit.parse(low)?, max: open(high, u64::MAX)? }
        } else if let Some(low) = text.strip_suffix('+') {
            Self { min: unit.parse(low)?, max: u64::MAX }
        } else {
            Self::exactly(unit.parse(text)?)
        };
        if bounds.is_empty() {
            return Err("the range is empty: its lower bound is above its upper bound".into());
        }
        Ok(bounds)
    }

    /// In the form with the roundest numbers.
    pub fn show(self, unit: Unit) -> String {
        let rounder = |one: u64, other: u64| unit == Unit::Bytes && one.trailing_zeros() > other.trailing_zeros() + 2;
        let (before, after) = (self.min.saturating_sub(1), self.max.saturating_add(1));
        let low = (before > 0 && rounder(before, self.min)).then(|| format!(">{}", unit.show(before)));
        let high = rounder(after, self.max).then(|| format!("<{}", unit.show(after)));
        let is_plain = low.is_none() && high.is_none();
        let low = low.unwrap_or_else(|| format!(">={}", unit.show(self.min)));
        let high = high.unwrap_or_else(|| format!("<={}", unit.show(self.max)));
        match (self.min, self.max) {
            (0, u64::MAX) => "any".into(),
            (min, max) if min == max => unit.show(min),
            (0, _) => high,
            (_, u64::MAX) => low,
            (min, max) if is_plain => format!("{}-{}", unit.show(min), unit.show(max)),
            _ => format!("{low}, {high}"),
        }
    }
}

fn comparison(text: &str, unit: Unit) -> Result<Bounds, String> {
    const EMPTY: Bounds = Bounds { min: 1, max: 0 };
    let (sign, number) = text.split_at(text.find(|c| !matches!(c, '<' | '>' | '=')).unwrap_or(text.len()));
    let value = unit.parse(number)?;
    match sign {
        "<=" => Ok(Bounds { min: 0, max: value }),
        ">=" => Ok(Bounds { min: value, max: u64::MAX }),
        "<" => Ok(value.checked_sub(1).map_or(EMPTY, |max| Bounds { min: 0, max })),
        ">" => Ok(value.checked_add(1).map_or(EMPTY, |min| Bounds { min, max: u64::MAX })),
        _ => Err("each part of a comparison starts with <, <=, > or >=".into()),
    }
}

impl Unit {
    /// Reads `4096`, and for bytes also `8B`, `64KiB` or `1.5 MiB`, in any case.
    pub fn parse(self, text: &str) -> Result<u64, String> {
        let text = text.trim();
        let (number, suffix) = text.split_at(text.find(|c| !matches!(c, '0'..='9' | '.' | '_')).unwrap_or(text.len()));
        let (number, suffix) = (number.replace('_', ""), suffix.trim().to_ascii_uppercase());
        let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
        let expected = || match self {
            Self::Count => r#"expected a whole number or a range, such as 4, "2-8" or ">=16""#.to_owned(),
            Self::Bytes => r#"expected a size or a range, such as "64KiB", "1KiB-1MiB" or "<=256""#.to_owned(),
        };
        if whole.is_empty() || fraction.contains('.') || (self == Self::Count && !suffix.is_empty()) {
            return Err(expected());
        }
        let prefixed =
            PREFIXES.iter().zip(1..).find_map(|(prefix, power)| Some((prefix, power, suffix.strip_prefix(prefix)?)));
        let too_large = || "the number is too large".to_owned();
        let digits: u128 =
            format!("{whole}{fraction}").parse().ok().filter(|_| number.len() < 24).ok_or_else(too_large)?;
        let factor = match prefixed {
            None if matches!(suffix.as_str(), "" | "B" | "BYTE" | "BYTES") => 1,
            Some((_, power, "IB" | "I")) => 1024_u128.pow(power),
            Some((prefix, _, "" | "B")) => {
                return Err(format!(
                    "{prefix} can mean a power of 1000 or of 1024; write {number}{prefix}iB, or plain bytes"
                ));
            }
            _ => return Err(expected()),
        };
        let (scaled, divisor) = (digits * factor, 10_u128.pow(fraction.len() as u32));
        if !scaled.is_multiple_of(divisor) || (factor == 1 && !fraction.is_empty()) {
            return Err("it is not a whole number".into());
        }
        u64::try_from(scaled / divisor).map_err(|_| too_large())
    }

    pub fn show(self, value: u64) -> String {
        match (self, (value.trailing_zeros() as usize / 10).min(PREFIXES.len())) {
            (Self::Bytes, power @ 1..) if value > 0 => format!("{}{}iB", value >> (10 * power), PREFIXES[power - 1]),
            _ => value.to_string(),
        }
    }
}

/// The calls of a collective that a rule is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scope {
    pub ranks: Bounds,
    pub nodes: Bounds,
    /// The mean number of ranks on a node, rounded up.
    pub per_node: Bounds,
    /// Bytes of the vector, or of one block.
    pub size: Bounds,
    /// `size` times the number of ranks, which is how Open MPI measures a call with a block for each rank.
    pub total: Bounds,
}

impl Scope {
    pub const ANY: Self =
        Self { ranks: Bounds::ANY, nodes: Bounds::ANY, per_node: Bounds::ANY, size: Bounds::ANY, total: Bounds::ANY };

    #[inline]
    pub fn has_communicator(&self, ranks: u32, nodes: u32) -> bool {
        self.ranks.contains(ranks.into())
            && self.nodes.contains(nodes.into())
            && (self.per_node == Bounds::ANY || self.per_node.contains(ranks.div_ceil(nodes.max(1)).into()))
    }

    #[inline]
    pub fn has_size(&self, bytes: u64, ranks: u32) -> bool {
        self.size.contains(bytes) && self.total.contains(bytes.saturating_mul(ranks.into()))
    }

    pub fn depends_on_size(&self) -> bool {
        self.size != Bounds::ANY || self.total != Bounds::ANY
    }

    /// Whether every call of `other` is also one of this.
    pub fn covers(&self, other: &Self) -> bool {
        let pairs = [
            (self.ranks, other.ranks),
            (self.nodes, other.nodes),
            (self.per_node, other.per_node),
            (self.size, other.size),
            (self.total, other.total),
        ];
        pairs.into_iter().all(|(mine, theirs)| mine.covers(theirs))
    }

    /// The bounds that say something, by key.
    pub(super) fn stated(&self) -> impl Iterator<Item = (&'static str, String)> {
        use Unit::*;
        let all = [
            ("ranks", self.ranks, Count),
            ("nodes", self.nodes, Count),
            ("per_node", self.per_node, Count),
            ("size", self.size, Bytes),
            ("total", self.total, Bytes),
        ];
        all.into_iter()
            .filter(|(_, bounds, _)| *bounds != Bounds::ANY)
            .map(|(key, bounds, unit)| (key, bounds.show(unit)))
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.stated().map(|(key, bounds)| format!("{key} {bounds}")).collect();
        f.pad(&if parts.is_empty() { "every call".into() } else { parts.join("; ") })
    }
}
