//! Phone numbers: with a country code, in a country's usual grouping, or after a word such as "phone".

use std::cell::LazyCell;
use std::ops::{Range, RangeInclusive};

use super::context::has_cue;
use super::number::{Number, Separator};

const DIGITS: RangeInclusive<usize> = 7..=15;
const MAX_EXTENSION_DIGITS: usize = 6;

#[rustfmt::skip]
const CUES: &[&str] = &[
    "phone", "phones", "phonenumber", "phoneno", "telephone", "tel", "ph", "mobile", "mob", "cell", "cellphone",
    "mobilephone", "homephone", "workphone", "landline", "hotline", "fax", "call", "dial", "sms", "whatsapp", "msisdn",
    "telefon", "telefonnummer", "mobil", "handy", "téléphone", "tél", "teléfono", "telefono", "telefone", "telefoon",
    "móvil", "celular", "电话", "手机", "電話", "電話番号",
];

/// The phone number that `number` starts with, with its `+`, its parenthesis and its extension.
pub(super) fn at(number: &Number, label: Option<&str>) -> Option<Range<usize>> {
    let opening = Opening::of(number);
    let is_announced = LazyCell::new(|| has_cue(number.before(), label, CUES));
    let is_phone = |candidate: &Number| {
        let has_form = if opening.has_plus { is_international(candidate, 0) } else { is_national(candidate, &opening) };
        has_form || (could_be_phone(candidate) && *is_announced)
    };
    let phone = number.prefixes().find(|it| DIGITS.contains(&it.digit_count()) && is_whole(it) && is_phone(it))?;
    Some(opening.start..phone.range().end + extension_length(phone.after()))
}

/// What stands before the first digit.
struct Opening {
    start: usize,
    has_plus: bool,
    has_parenthesis: bool,
}

impl Opening {
    fn of(number: &Number) -> Self {
        let mut before = number.before();
        let is_closed = number.separators().first() == Some(&Separator::Parenthesis);
        let mut take = |marks: &[&str]| {
            let rest = marks.iter().find_map(|mark| before.strip_suffix(mark));
            before = rest.unwrap_or(before);
            rest.is_some()
        };
        let has_parenthesis = is_closed && take(&["(", "（"]);
        let has_plus = take(&["+", "＋"]) || (number.lengths()[0] == 2 && take(&["+ "]));
        if has_plus && is_closed {
            take(&["("]);
        }
        Self { start: before.len(), has_plus, has_parenthesis }
    }
}

/// Whether the number ends here, and is not part of a word, a time or a longer code.
fn is_whole(number: &Number) -> bool {
    let is_in_time = matches!(number.before().as_bytes(), [.., b'0'..=b'9', b':'])
        || (number.lengths().last() <= Some(&2) && matches!(number.after().as_bytes(), [b':', b'0'..=b'9', ..]));
    let is_in_word = number.runs_into_word() && extension_length(number.after()) == 0;
    !is_in_time && !is_in_word && !number.is_part_of_decimal() && !number.is_continued_by(Separator::Dash)
}

/// Whether the digits after the first `skipped` are a country code and a number of a fitting length.
fn is_international(number: &Number, skipped: usize) -> bool {
    let (code_digits, digits) = match number.value(skipped..skipped + 3) {
        100..=199 | 700..=799 => (1, 11..=11),
        200..=209 | 270..=279 | 300..=349 | 360..=369 | 390..=419 | 430..=499 | 510..=589 => (2, 10..=15),
        600..=669 | 810..=829 | 840..=849 | 860..=869 | 900..=959 | 980..=989 => (2, 10..=15),
        211..=213 | 216 | 218 | 220..=269 | 290..=299 | 350..=359 | 370..=389 | 420..=423 | 500..=509 => (3, 9..=15),
        590..=599 | 670..=692 | 800 | 850..=856 | 870 | 880..=886 | 960..=977 | 992..=998 => (3, 9..=15),
        _ => return false,
    };
    // Domain registries write +48.221234567, but +48.85661400 is a coordinate.
    let is_decimal = number.separators() == [Separator::Dot] && !matches!(number.lengths(), [1..=3, 9 | 10]);
    let splits_code = usize::from(number.lengths()[0]) < skipped + code_digits && skipped == 0;
    digits.contains(&(number.digit_count() - skipped)) && !is_decimal && !splits_code && !starts_with_date(number)
}

/// Whether the grouping alone shows a phone number that has no `+`.
fn is_national(number: &Number, opening: &Opening) -> bool {
    let is_grouped = !number.separators().is_empty() && !number.separators().contains(&Separator::Spaces);
    if !is_grouped || number.digit_count() < 9 || is_end_of_code(number) {
        return false;
    }
    let is_spaced = number.is_separated_by(Separator::Space);
    let is_in_row_of_numbers = is_spaced && number.is_continued_by(Separator::Space);
    match (number.value(0..1), number.lengths()) {
        // North America. Any three numbers can have spaces between them, so more is asked of those.
        (2..=9, [3, 3, 4]) if is_spaced => !is_in_row_of_numbers && number.value(3..4) >= 2,
        (1..=9, [3, 3, 4]) | (1, [1, 3, 3, 4]) => !is_in_row_of_numbers,
        // An area code in parentheses, as in Brazil and Mexico.
        (1..=9, [2, 4 | 5, 4] | [2, 8 | 9] | [3, 7]) => opening.has_parenthesis,
        // Russia.
        (8, [1, 3, 3, 2, 2]) => !is_spaced,
        // Mobile numbers in China.
        (1, [3, 4, 4]) => !is_in_row_of_numbers && number.value(1..2) >= 3,
        // This is how eBay numbers its orders.
        (0, [2, 5, 5]) => false,
        // The 00 that most countries dial for the `+`.
        (0, [2..=5, _, _, ..]) if number.value(0..2) == 0 => !is_in_row_of_numbers && is_international(number, 2),
        // A row of pairs is a phone number in France, unless it is a dump of bytes.
        (0, [2, 2, 2, ..]) => number.lengths() == [2; 5] && !is_in_row_of_numbers,
        // The 0 before an area code in most of Europe, Asia, Africa and Oceania.
        (0, [2..=5, rest @ ..]) => {
            let fewest = if opening.has_parenthesis { 9 } else { 10 };
            (fewest..=12).contains(&number.digit_count())
                && number.value(0..2) != 0
                && rest.iter().all(|length| *length >= 2)
                && could_be_phone(number)
                && !(number.lengths() == [4, 4, 4] && is_in_row_of_numbers)
        }
        _ => false,
    }
}

/// Whether a dash ties the number to letters and digits before it, as in a UUID.
fn is_end_of_code(number: &Number) -> bool {
    matches!(number.before().as_bytes(), [.., previous, b'-'] if previous.is_ascii_alphanumeric())
}

/// Rules out dates, decimals, versions and IP addresses.
fn could_be_phone(number: &Number) -> bool {
    let has_dot = number.separators().contains(&Separator::Dot);
    let is_decimal = has_dot && !matches!(number.lengths(), [_, _, _, ..] | [3, 4]);
    let is_address = has_dot && matches!(number.lengths(), [1..=3, 1..=3, 1..=3, 1..=3]) && number.value(0..1) != 0;
    let is_version = has_dot && number.lengths()[1..].contains(&1);
    !is_decimal && !is_address && !is_version && !starts_with_date(number)
}

fn starts_with_date(number: &Number) -> bool {
    let year = match number.lengths() {
        [4, 2, 2, ..] => number.value(0..4),
        [2, 2, 4, ..] => number.value(4..8),
        _ => return false,
    };
    (1900..2100).contains(&year) && number.separators()[0] != Separator::Space
}

/// The length of the extension that `text` starts with, such as `x12` or `, ext. 12`, or 0.
fn extension_length(text: &str) -> usize {
    let rest = skip_space(text.strip_prefix(',').unwrap_or(text));
    let rest = match rest.as_bytes() {
        [b'x' | b'X', ..] => &rest[1..],
        [b'e' | b'E', b'x', b't', b'.', ..] => skip_space(&rest[4..]),
        [b'e' | b'E', b'x', b't', ..] => skip_space(&rest[3..]),
        _ => return 0,
    };
    let digits = rest.bytes().take(MAX_EXTENSION_DIGITS).take_while(u8::is_ascii_digit).count();
    if digits == 0 { 0 } else { text.len() - rest.len() + digits }
}

fn skip_space(text: &str) -> &str {
    text.strip_prefix(Separator::is_space).unwrap_or(text)
}
