//! Finds the cells of a table in plain text that hold a field's values.
//!
//! The message's JSON may have fewer rows than the table, or spell a value in another way. So each such cell must be
//! masked, or the message is withheld.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::field::Field;
use super::obstacle::Obstacle;

/// A heading may say a little besides the field's name, as `Salary (USD)` does. More is taken for prose.
const MAX_FURTHER_WORDS: usize = 1;
/// Bounds the memory for the cells of one line, and of one column.
const MAX_CELLS: usize = 500_000;

/// How a line is divided into cells.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Bars,
    Tabs,
    Commas,
    Semicolons,
    /// Two spaces or more.
    Aligned,
    OneColumn,
}

/// The cells that hold a field's values, and the offset at which their table ends.
pub(super) struct Column {
    pub cells: Vec<Range<usize>>,
    pub end: usize,
}

/// The cells below the field's name at `name`, or the cell beside it in a table of names and values. There are none if
/// the name is no heading. `is_value` says whether a cell has a value that the JSON has too.
pub(super) fn column(
    text: &str,
    field: &Field,
    name: &Range<usize>,
    is_value: impl Fn(&str) -> bool,
) -> Result<Column, Obstacle> {
    let start = text[..name.start].rfind('\n').map_or(0, |newline| newline + 1);
    let line = line_at(text, start);
    let mut column = Column { cells: Vec::new(), end: line.end };
    let max_words = text[name.clone()].split_whitespace().count() + MAX_FURTHER_WORDS;
    let is_heading = |cell: &Range<usize>| {
        let cell = &text[cell.clone()];
        cell.split_whitespace().nth(max_words).is_none() && field.mentions(cell).next().is_some()
    };
    let read = |layout: Layout| {
        let cells = layout.cells(text, line.clone());
        let is_table = if layout == Layout::OneColumn { cells == [name.clone()] } else { cells.len() > 1 };
        (is_table && cells.iter().any(is_heading)).then_some((layout, cells))
    };
    let Some((layout, headings)) = Layout::ALL.into_iter().find_map(read) else { return Ok(column) };
    let positions = Vec::from_iter((0..headings.len()).filter(|position| is_heading(&headings[*position])));
    let beside = headings.get(positions[0] + 1).cloned();
    if beside.as_ref().is_some_and(|cell| is_value(&text[cell.clone()])) {
        column.cells.extend(beside);
        return Ok(column);
    }

    while column.end < text.len() {
        let row = line_at(text, column.end + 1);
        let cells = layout.cells(text, row.clone());
        let is_blank = text[row.clone()].trim().is_empty();
        let is_border = !is_blank && !text[row.clone()].contains(char::is_alphanumeric);
        let repeats_name = cells.get(positions[0]).is_some_and(|cell| text[cell.clone()] == text[name.clone()]);
        if is_blank || repeats_name || !is_border && cells.len() < headings.len().min(2) {
            break;
        }
        // In aligned text, the first column often numbers the rows and has no heading.
        let skipped = if layout == Layout::Aligned { cells.len().saturating_sub(headings.len()) } else { 0 };
        column.cells.extend(positions.iter().map_while(|position| cells.get(position + skipped).cloned()));
        column.end = row.end;
        if column.cells.len() > MAX_CELLS {
            return Err(Obstacle::TooMuchWork);
        }
    }
    if column.end == line.end && matches!(layout, Layout::Bars | Layout::Tabs) {
        column.cells.extend(beside);
    }
    Ok(column)
}

fn line_at(text: &str, start: usize) -> Range<usize> {
    start..text[start..].find('\n').map_or(text.len(), |length| start + length)
}

impl Layout {
    const ALL: [Self; 6] = [Self::Bars, Self::Tabs, Self::Commas, Self::Semicolons, Self::Aligned, Self::OneColumn];

    /// Matches what stands between two cells, and also a cell in quotes, in which nothing does.
    fn separator(self) -> &'static Regex {
        static SEPARATORS: LazyLock<[Regex; 6]> = LazyLock::new(|| {
            [r"[|│┃]", r#""[^"]*"|\t"#, r#""[^"]*"|,"#, r#""[^"]*"|;"#, " {2,}", r"\n"]
                .map(|separator| Regex::new(separator).expect("a valid regex"))
        });
        &SEPARATORS[self as usize]
    }

    /// The places of a line's cells, without the space, quotes and emphasis around them.
    fn cells(self, text: &str, line: Range<usize>) -> Vec<Range<usize>> {
        let separators = self.separator().find_iter(&text[line.clone()]).filter(|it| !it.as_str().starts_with('"'));
        let separators = separators.map(|separator| line.start + separator.start()..line.start + separator.end());
        let mut cells = Vec::new();
        let mut start = line.start;
        for separator in separators.take(MAX_CELLS).chain(std::iter::once(line.end..line.end)) {
            let is_padding = |character: char| character.is_whitespace() || "\"'`*\u{feff}".contains(character);
            let cell = text[start..separator.start].trim_start_matches(is_padding);
            let cell_start = separator.start - cell.len();
            if self != Self::Aligned || !cell.is_empty() {
                cells.push(cell_start..cell_start + cell.trim_end_matches(is_padding).len());
            }
            start = separator.end;
        }
        cells
    }
}
