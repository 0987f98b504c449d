//! The places where plain text names a field, and so may show its value.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::field::FieldRef;
use super::obstacle::{Obstacle, Unfilterable};

/// How far into a value its mask may start, for a sign such as `$` or `<` before it.
const MAX_UNMASKED_LEAD: usize = 3;

pub(super) struct Mention<'a> {
    field: FieldRef<'a>,
    pub offset: usize,
    /// Whether the value is known to start at `offset`. Otherwise it could be anywhere, as in a table.
    is_at_value: bool,
}

impl<'a> Mention<'a> {
    /// The name of a field that the message's JSON does not have.
    pub(super) fn of_name(field: FieldRef<'a>, offset: usize) -> Self {
        Self { field, offset, is_at_value: false }
    }

    /// A value that starts at `offset`. `None` if there is no single value, as in an empty cell.
    ///
    /// The message's JSON has the field, but perhaps not this value of it: the last of many JSON lines may be cut off, or a
    /// date may be printed in another form.
    pub(super) fn of_value(field: FieldRef<'a>, value: &str, offset: usize) -> Option<Self> {
        // The parts of an object or a list are masked where they stand.
        static NO_SINGLE_VALUE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"^(?:$|["',&\\{\[\]}\r\n]|</|(?i-u:none|null|nan)(?-u:\b))"#).expect("a valid regex")
        });
        (!NO_SINGLE_VALUE.is_match(value)).then_some(Self { field, offset, is_at_value: true })
    }
}

/// Where the value starts that is given to the name at `name`, as in `'ssn': '123'`, `ssn=123` or `<ssn>123</ssn>`.
pub(super) fn assigned_value(text: &str, name: &Range<usize>) -> Option<usize> {
    static ASSIGNMENT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"^["'*_]{0,2} ?[:=][*_]{0,2}[ \t]{0,64}["']?"#).expect("a valid regex"));
    if text[..name.start].ends_with('<') && text[name.end..].starts_with('>') {
        return Some(name.end + 1);
    }
    Some(name.end + ASSIGNMENT.find(&text[name.end..])?.end())
}

/// Fails unless each mention is of a value that is masked. `masked` is ordered by its starts.
pub(super) fn refuse_unmasked<'m>(
    mentions: &[Mention],
    masked: impl Iterator<Item = &'m Range<usize>>,
) -> Result<(), Unfilterable> {
    if mentions.is_empty() {
        return Ok(());
    }
    // Each start, with the furthest end of the places up to it.
    let reach = Vec::from_iter(masked.scan(0, |end, place| {
        *end = place.end.max(*end);
        Some(place.start..*end)
    }));
    let is_masked = |offset: usize| {
        let started = reach.partition_point(|place| place.start <= offset + MAX_UNMASKED_LEAD);
        reach[..started].last().is_some_and(|place| place.end > offset)
    };
    match mentions.iter().find(|mention| !(mention.is_at_value && is_masked(mention.offset))) {
        Some(Mention { field, .. }) => Err(Obstacle::FieldInPlainText(field.field.source.clone()).met_by(field.rules)),
        None => Ok(()),
    }
}
