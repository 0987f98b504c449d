//! Prints audit lines as a table, as CSV or as JSON. What callers wrote stays text in a terminal and in a spreadsheet.

use std::io::{self, Write};

use crate::offline::FoundLine;
use crate::text::escape_invisible;

const TABLE_COLUMNS: [&str; 7] = ["time", "subject", "upstream", "method", "name", "outcome", "rule"];
const CSV_COLUMNS: [&str; 15] = [
    "time",
    "request_id",
    "issuer",
    "subject",
    "upstream",
    "method",
    "name",
    "outcome",
    "rule",
    "policy",
    "duration_ms",
    "client",
    "address",
    "chain",
    "seq",
];
/// Only `verify` has a use for these.
const PROOF_FIELDS: [&str; 2] = ["prev", "signature"];
/// These would bury the rest of a table.
const LONG_FIELDS: [&str; 5] = ["arguments", "arguments_cut", "roles", "scopes", "claims"];
/// The table holds back this much of its first rows, to find the widths of its columns.
const MEASURED_BYTES: usize = 256 << 10;
/// A longer cell is printed whole, but does not widen its column.
const MAX_COLUMN_WIDTH: usize = 48;
/// Spreadsheets take these for the start of a formula, some also in their full-width forms.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

#[derive(Default)]
pub(super) struct Table {
    held: Vec<Vec<String>>,
    held_bytes: usize,
    /// Known once the first rows have been printed.
    widths: Option<Vec<usize>>,
}

impl Table {
    pub(super) fn add(&mut self, out: &mut impl Write, line: &FoundLine) -> io::Result<()> {
        let cell = |column: &&str| match line.text(column) {
            Some(text) if !text.is_empty() => escape_invisible(&text).into_owned(),
            _ => "-".to_owned(),
        };
        let mut cells = Vec::from_iter(TABLE_COLUMNS.iter().map(cell));
        cells.push(escape_invisible(&details(line, &LONG_FIELDS)).into_owned());
        if let Some(widths) = &self.widths {
            return write_row(out, &cells, widths);
        }
        self.held_bytes += line.json.len();
        self.held.push(cells);
        if self.held_bytes > MEASURED_BYTES { self.write_held_rows(out) } else { Ok(()) }
    }

    pub(super) fn finish(mut self, out: &mut impl Write) -> io::Result<()> {
        if !self.held.is_empty() {
            self.write_held_rows(out)?;
        }
        Ok(())
    }

    fn write_held_rows(&mut self, out: &mut impl Write) -> io::Result<()> {
        let mut rows = std::mem::take(&mut self.held);
        rows.insert(0, TABLE_COLUMNS.iter().chain(&["details"]).map(|column| column.to_uppercase()).collect());
        let width = |column: usize| {
            let widths = rows.iter().map(|cells| cells[column].chars().count());
            widths.filter(|width| *width <= MAX_COLUMN_WIDTH).max().unwrap_or_default()
        };
        let widths = self.widths.insert((0..rows[0].len()).map(width).collect());
        rows.iter().try_for_each(|cells| write_row(out, cells, widths))
    }
}

fn write_row(out: &mut impl Write, cells: &[String], widths: &[usize]) -> io::Result<()> {
    let mut row = String::with_capacity(256);
    for (cell, width) in cells.iter().zip(widths) {
        row.push_str(cell);
        row.extend(std::iter::repeat_n(' ', width.saturating_sub(cell.chars().count()) + 2));
    }
    writeln!(out, "{}", row.trim_end())
}

/// The fields that only some events have, as `name=value`.
fn details(line: &FoundLine, left_out: &[&str]) -> String {
    let is_shown =
        |name: &&str| !(CSV_COLUMNS.contains(name) || PROOF_FIELDS.contains(name) || left_out.contains(name));
    let pairs = line.field_names().filter(is_shown).filter_map(|name| Some(format!("{name}={}", line.json_of(name)?)));
    Vec::from_iter(pairs).join(" ")
}

pub(super) fn write_json(out: &mut impl Write, line: &FoundLine) -> io::Result<()> {
    // In valid JSON these two stand only between values, where an escape would be wrong.
    let json = line.json.replace(['\t', '\r'], " ");
    writeln!(out, "{}", escape_invisible(&json))
}

pub(super) fn write_csv_header(out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{},details", CSV_COLUMNS.join(","))
}

pub(super) fn write_csv(out: &mut impl Write, line: &FoundLine) -> io::Result<()> {
    let mut row = String::with_capacity(line.json.len());
    for column in CSV_COLUMNS {
        push_csv_cell(&mut row, &line.text(column).unwrap_or_default());
        row.push(',');
    }
    push_csv_cell(&mut row, &details(line, &[]));
    writeln!(out, "{row}")
}

/// An apostrophe goes before whatever could start a formula. That includes text after a semicolon, because spreadsheets
/// in many countries split a row there, whatever the quotes say.
fn push_csv_cell(row: &mut String, text: &str) {
    let text = escape_invisible(text);
    let quote = if text.contains([',', ';', '"']) { "\"" } else { "" };
    row.push_str(quote);
    for part in text.split_inclusive(';') {
        if part.trim_start_matches([' ', '"']).starts_with(FORMULA_STARTS) {
            row.push('\'');
        }
        if quote.is_empty() { row.push_str(part) } else { row.push_str(&part.replace('"', "\"\"")) }
    }
    row.push_str(quote);
}
