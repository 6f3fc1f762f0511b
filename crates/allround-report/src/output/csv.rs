//! Tables for spreadsheets and notebooks.

use std::io::{self, Write};

use super::table::{Cell, Table};
use crate::printable;

/// Writes tables that have the same columns as one, with each row's job last.
pub fn write(tables: &[(usize, Table)], out: impl Write) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    if let Some((_, first)) = tables.first() {
        writer.write_record(first.columns.iter().map(|column| column.key).chain(["job"])).map_err(plain)?;
    }
    for (job, table) in tables {
        for row in 0..table.rows {
            let fields = table.columns.iter().map(|column| field(&(column.cell)(row)));
            writer.write_record(fields.chain([job.to_string()])).map_err(plain)?;
        }
    }
    writer.flush()
}

fn field(cell: &Cell) -> String {
    match cell {
        // A spreadsheet would run these as formulae, quoted or not.
        Cell::Text(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => format!("'{}", printable(text)),
        Cell::Text(text) => printable(text).into(),
        Cell::Label(number) | Cell::Count(number) => number.to_string(),
        _ => cell.number().map_or(String::new(), |number| ((number * 1e9).round() / 1e9).to_string()),
    }
}

/// Keeps the kind of a failed write, by which a closed pipe is known.
fn plain(error: csv::Error) -> io::Error {
    match error.kind() {
        csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
        _ => error.into(),
    }
}
