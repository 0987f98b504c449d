//! Prints the output of commands. Colour is used only on a terminal, and control characters are escaped.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use serde_json::Value;

use crate::error::Error;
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

pub(crate) fn problems(out: &mut impl Write, problems: &Problems) -> io::Result<()> {
    for problem in problems.sorted() {
        writeln!(out, "{}\n", problem.render(true))?;
    }
    Ok(())
}

/// Prints a table. `columns` names the members to show of each row, and gives the headings.
pub(crate) fn table(columns: &[&str], rows: &[Value]) -> io::Result<()> {
    let header = columns.iter().map(|column| column.replace('_', " ").to_uppercase()).collect();
    let body = rows
        .iter()
        .map(|row| columns.iter().map(|column| escape_invisible(&cell(&row[column])).into_owned()).collect());
    let lines: Vec<Vec<String>> = std::iter::once(header).chain(body).collect();
    let width = |column: usize| lines.iter().map(|cells| cells[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..columns.len()).map(width).collect();
    for (index, cells) in lines.iter().enumerate() {
        let padded: Vec<_> = cells.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        line(if index == 0 { BOLD } else { PLAIN }, padded.join("  ").trim_end(), "")?;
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

/// The count with its noun, such as `1 tool` or `2 tools`.
pub(crate) fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
