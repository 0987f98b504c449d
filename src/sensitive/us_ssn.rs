//! US social security numbers. They have no checksum, so their grouping or a word must give them away.

use std::ops::Range;

use super::context::has_cue;
use super::number::{Number, Separator};

const CUES: &[&str] = &["ssn", "ssns", "ss", "ssno", "ssnumber", "social", "socialsecuritynumber", "tin", "taxpayer"];

/// The social security number that `number` starts with.
pub(super) fn at(number: &Number, label: Option<&str>) -> Option<Range<usize>> {
    if !matches!(number.lengths(), [3, 2, 4, ..] | [9, ..]) {
        return None;
    }
    let ssn = number.prefixes().find(|prefix| prefix.digit_count() == 9)?;
    let is_ssn = !ssn.runs_into_word()
        && is_assignable(&ssn)
        && (is_written_as_ssn(&ssn) || (!ssn.is_part_of_decimal() && has_cue(ssn.before(), label, CUES)));
    is_ssn.then(|| ssn.range())
}

/// Whether the three groups have the same separator, and are not the middle of something longer.
fn is_written_as_ssn(number: &Number) -> bool {
    match *number.separators() {
        [first @ (Separator::Dash | Separator::Space | Separator::Dot), second] => {
            first == second && !number.is_continued_by(first)
        }
        _ => false,
    }
}

fn is_assignable(number: &Number) -> bool {
    let (area, group, serial) = (number.value(0..3), number.value(3..5), number.value(5..9));
    !matches!(area, 0 | 666 | 900..) && group != 0 && serial != 0
}
