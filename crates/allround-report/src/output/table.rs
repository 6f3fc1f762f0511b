//! A table that the terminal, CSV and the page all show. Rows are made on demand, since there may be millions.

use std::io::{self, Write};

use crate::text::{self, printable, shortened};

/// C++ names can run to thousands of characters. JSON and CSV have them whole.
const WIDEST_TEXT: usize = 160;

pub enum Cell {
    Empty,
    Text(String),
    /// A rank, a tag or the like.
    Label(u64),
    Count(u64),
    Seconds(f64),
    /// Seconds that come from a sample.
    Estimate(f64),
    BytesPerSecond(f64),
    Fraction(f64),
    Factor(f64),
    /// A relative difference.
    Change(f64),
}

impl Cell {
    pub(crate) fn text(text: impl ToString) -> Self {
        Self::Text(text.to_string())
    }

    pub(crate) fn maybe<T>(value: Option<T>, cell: impl FnOnce(T) -> Self) -> Self {
        value.map_or(Self::Empty, cell)
    }

    pub(crate) fn readable(&self) -> String {
        match *self {
            Self::Empty => String::new(),
            Self::Text(ref text) => shortened(&printable(text), WIDEST_TEXT).into(),
            Self::Label(number) => number.to_string(),
            Self::Count(number) => text::count(number),
            Self::Seconds(seconds) => text::duration(seconds),
            Self::Estimate(seconds) => format!("~{}", text::duration(seconds)),
            Self::BytesPerSecond(rate) => format!("{}/s", text::volume(rate)),
            Self::Fraction(fraction) => text::percent(fraction),
            Self::Factor(factor) => format!("{factor:.2}"),
            Self::Change(fraction) => format!("{}{}", if fraction > 0.0 { "+" } else { "" }, text::percent(fraction)),
        }
    }

    pub(crate) fn number(&self) -> Option<f64> {
        match *self {
            Self::Empty | Self::Text(_) => None,
            Self::Label(number) | Self::Count(number) => Some(number as f64),
            Self::Seconds(x)
            | Self::Estimate(x)
            | Self::BytesPerSecond(x)
            | Self::Fraction(x)
            | Self::Factor(x)
            | Self::Change(x) => Some(x),
        }
    }
}

pub(crate) struct Column<'a> {
    /// For programs. It is the name in the JSON, where there is one.
    pub key: &'static str,
    /// For people. Empty for a column that only programs get.
    pub heading: &'static str,
    pub cell: Box<dyn Fn(usize) -> Cell + 'a>,
}

pub struct Table<'a> {
    pub name: &'static str,
    pub title: &'static str,
    pub(crate) rows: usize,
    pub(crate) columns: Vec<Column<'a>>,
}

/// Adds columns to a table over a slice.
pub(crate) struct Builder<'a, T> {
    items: &'a [T],
    table: Table<'a>,
}

impl<'a, T> Builder<'a, T> {
    pub fn new(name: &'static str, title: &'static str, items: &'a [T]) -> Self {
        Self { items, table: Table { name, title, rows: items.len(), columns: Vec::new() } }
    }

    pub fn column(mut self, key: &'static str, heading: &'static str, cell: impl Fn(&T) -> Cell + 'a) -> Self {
        let items = self.items;
        self.table.columns.push(Column { key, heading, cell: Box::new(move |row| cell(&items[row])) });
        self
    }

    pub fn done(self) -> Table<'a> {
        self.table
    }
}

impl<'a> Table<'a> {
    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// The columns for people, without those that have nothing in them.
    pub(crate) fn shown(&self) -> Vec<&Column<'a>> {
        let has_content = |column: &&Column| (0..self.rows).any(|row| !matches!((column.cell)(row), Cell::Empty));
        self.columns.iter().filter(|column| !column.heading.is_empty()).filter(has_content).collect()
    }

    /// The headings and rows as aligned text.
    pub(crate) fn lines(&self) -> impl Iterator<Item = String> {
        let layout = self.shown().into_iter().map(|column| {
            let cells = || (0..self.rows).map(&column.cell);
            let width = cells().map(|cell| cell.readable().chars().count()).fold(column.heading.len(), usize::max);
            (column, width, cells().any(|cell| cell.number().is_some()))
        });
        let layout: Vec<_> = layout.collect();
        [None].into_iter().chain((0..self.rows).map(Some)).map(move |row| {
            let cells = layout.iter().map(|&(column, width, numeric)| {
                let text = row.map_or(column.heading.into(), |row| (column.cell)(row).readable());
                if numeric { format!("  {text:>width$}") } else { format!("  {text:width$}") }
            });
            cells.collect::<String>().trim_end().into()
        })
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{}", self.title)?;
        if self.is_empty() {
            return writeln!(out, "  none");
        }
        self.lines().try_for_each(|line| writeln!(out, "{line}"))
    }
}
