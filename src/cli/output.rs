//! Prints the output of commands. Colour is used only on a terminal, and control characters are escaped.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use serde_json::Value;

use crate::error::Error;
pub(crate) use crate::text::count;
use crate::text::escape_invisible;
use crate::yaml::Problems;

pub(crate) const SUCCESS: Style = AnsiColor::Green.on_default().bold();
pub(crate) const FAILURE: Style = AnsiColor::Red.on_default().bold();
pub(crate) const NOTE: Style = AnsiColor::Yellow.on_default().bold();
pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const PLAIN: Style = Style::new();

#[derive(clap::Args)]
pub(crate) struct FormatFlag {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// Prints one line: `styled` in `style`, followed by `rest` without a style.
pub(crate) fn line(style: Style, styled: &str, rest: &str) -> io::Result<()> {
    writeln!(anstream::stdout(), "{style}{}{style:#}{}", escape_invisible(styled), escape_invisible(rest))
}

/// Prints lines without a style.
pub(crate) fn text(text: &str) -> io::Result<()> {
    for plain in text.split('\n') {
        line(PLAIN, "", plain)?;
    }
    Ok(())
}

/// Invisible characters are written as escapes, which mean the same in JSON.
pub(crate) fn json(value: &Value) -> io::Result<()> {
    text(&format!("{value:#}"))
}

/// Prints what [`json`] prints for an array, one item at a time.
pub(crate) fn json_array(items: impl Iterator<Item = io::Result<Value>>) -> io::Result<()> {
    let mut items = items.peekable();
    if items.peek().is_none() {
        return text("[]");
    }
    text("[")?;
    while let Some(item) = items.next() {
        let comma = if items.peek().is_some() { "," } else { "" };
        text(&format!("  {:#}{comma}", item?).replace('\n', "\n  "))?;
    }
    text("]")
}

/// Prints why a command failed on standard error, where a failure to write has nowhere to be reported.
pub(crate) fn failure(failure: &Error) {
    match failure {
        Error::Files(found) => _ = problems(&mut anstream::stderr(), found),
        Error::Message(message) => error(message),
        Error::Failed | Error::ClosedPipe => {}
    }
}

pub(crate) fn error(message: &str) {
    let lines: Vec<_> = message.lines().map(escape_invisible).collect();
    let _ = writeln!(anstream::stderr(), "{FAILURE}error{FAILURE:#}: {}", lines.join("\n"));
}

/// Prints a remark on standard error, apart from the command's result.
pub(crate) fn note(message: &str) {
    let _ = writeln!(anstream::stderr(), "{NOTE}note{NOTE:#}: {}", escape_invisible(message));
}

/// Prints a line about the work in hand on standard error, apart from the command's result.
pub(crate) fn progress(line: &str) {
    let _ = writeln!(anstream::stderr(), "{}", escape_invisible(line));
}

pub(crate) fn problems(out: &mut impl Write, problems: &Problems) -> io::Result<()> {
    for problem in problems.sorted() {
        writeln!(out, "{}\n", problem.render(true))?;
    }
    Ok(())
}

/// Prints a table. `columns` names the members to show of each row, and gives the headings.
pub(crate) fn table(columns: &[&str], rows: &[Value]) -> io::Result<()> {
    long_table(columns, rows.iter().cloned().map(Ok))
}

/// Prints a [`table`] without holding its rows. It reads them twice, first for the widths of the columns.
pub(crate) fn long_table(columns: &[&str], rows: impl Iterator<Item = io::Result<Value>> + Clone) -> io::Result<()> {
    let header: Vec<_> = columns.iter().map(|column| column.replace('_', " ").to_uppercase()).collect();
    let cells_of = |row: Value| -> Vec<String> {
        columns.iter().map(|column| escape_invisible(&cell(&row[column])).into_owned()).collect()
    };
    let mut widths: Vec<_> = header.iter().map(|heading| heading.chars().count()).collect();
    for row in rows.clone() {
        for (width, cell) in widths.iter_mut().zip(cells_of(row?)) {
            *width = cell.chars().count().max(*width);
        }
    }
    let print = |style, cells: Vec<String>| {
        let padded: Vec<_> = cells.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        line(style, padded.join("  ").trim_end(), "")
    };
    print(BOLD, header)?;
    for row in rows {
        print(PLAIN, cells_of(row?))?;
    }
    Ok(())
}

pub(crate) fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.clone(),
        Value::Number(number) => number.as_f64().unwrap_or_default().to_string(),
        Value::Array(items) if items.is_empty() => "-".to_owned(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join("; "),
        value => value.to_string(),
    }
}
