//! Payment card numbers: an issuer's range, one of its lengths, and the Luhn check digit.

use std::ops::Range;

use super::number::Separator::{Dash, Dot, Space, Spaces};
use super::number::{self, Number};

const MIN_DIGITS: usize = 13;

/// The card number that `number` starts with.
pub(super) fn at(number: &Number) -> Option<Range<usize>> {
    if number.digit_count() < MIN_DIGITS {
        return None;
    }
    number.prefixes().find(is_card).map(|card| card.range())
}

/// Whether the text of a JSON number is a card number, perhaps with the `.0` of a float.
pub(super) fn is_json_number(text: &str) -> bool {
    let text = text.strip_suffix(".0").unwrap_or(text);
    let digits = number::digit_runs(text).next().filter(|run| run.len() == text.len());
    digits.and_then(|run| Number::starting_with(text, run)).is_some_and(|number| is_card(&number))
}

fn is_card(number: &Number) -> bool {
    is_written_as_card(number) && is_issued(number) && passes_luhn(number)
}

fn is_written_as_card(number: &Number) -> bool {
    match number.lengths() {
        [13..=19] => !number.is_part_of_decimal() && !number.runs_into_word(),
        [4, 4, 4, 1..=4 | 7] | [4, 4, 4, 4, 1..=3] | [4, 6, 4 | 5] | [4, 3, 3, 3] | [4, 4, 5] | [6, 13] => {
            let is_spaced_or_dashed = number.separators().iter().all(|it| matches!(it, Space | Spaces | Dash));
            let is_in_uuid = number.is_separated_by(Dash) && number.runs_into_word();
            (is_spaced_or_dashed || number.is_separated_by(Dot)) && !is_in_uuid
        }
        _ => false,
    }
}

/// Whether a card scheme issues numbers of this length that start with these digits.
fn is_issued(number: &Number) -> bool {
    let lengths: &[usize] = match number.value(0..4) {
        // Visa.
        4000..=4999 => &[13, 16, 19],
        // Mastercard.
        2221..=2720 | 5100..=5599 => &[16],
        // American Express.
        3400..=3499 | 3700..=3799 => &[15],
        // Diners Club.
        3000..=3059 | 3095 | 3600..=3699 | 3800..=3999 => &[14, 16],
        // JCB and Mir.
        3500..=3599 | 2200..=2205 => &[16, 19],
        // Discover, UnionPay and Maestro.
        6011 | 6200..=6299 | 6440..=6599 | 5018 | 5020 | 5038 | 5893 | 6304 | 6759 | 6761..=6763 => &[16, 17, 18, 19],
        // RuPay, Elo, Verve, Dankort, Troy, and the rest of Maestro and UnionPay.
        5000..=5099 | 5600..=5899 | 6000..=6099 | 6300..=6399 | 6700..=6799 | 8100..=8299 | 9792 => &[16],
        _ => &[],
    };
    lengths.contains(&number.digit_count())
}

fn passes_luhn(number: &Number) -> bool {
    let weigh = |(position, digit): (usize, u32)| if position % 2 == 0 { digit } else { digit * 2 % 10 + digit / 5 };
    number.digits().rev().enumerate().map(weigh).sum::<u32>().is_multiple_of(10)
}
