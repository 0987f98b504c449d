//! International bank account numbers: a country, its length, and the check digits of ISO 13616.

use std::ops::Range;

use super::number::Separator;

/// As many characters as ` - ` has.
const MAX_SEPARATOR_CHARS: usize = 3;

/// The IBAN whose check digits start at `digits`.
#[inline]
pub(super) fn at(text: &str, digits: usize) -> Option<Range<usize>> {
    let before = &text[..digits];
    let before = before.strip_suffix(Separator::is_space).unwrap_or(before);
    let (before, country) = before.as_bytes().split_last_chunk::<2>()?;
    let starts_word = !before.last().is_some_and(u8::is_ascii_alphanumeric) || before.ends_with(b"IBAN");
    if !starts_word {
        return None;
    }
    let country = country.map(|letter| letter.to_ascii_uppercase());
    let length = length_after_country(country, &text[digits..])?;
    Some(before.len()..digits + length)
}

/// How many bytes of `text` complete an IBAN of this country.
fn length_after_country(country: [u8; 2], text: &str) -> Option<usize> {
    let (length, has_letters) = format_of(country)?;
    let (check, account) = text.split_at_checked(2)?;
    let check: u32 = check.parse().ok()?;
    let account_length = length - 4;

    let mut characters = account.chars();
    let (mut remainder, mut letters) = (0, 0);
    for _ in 0..account_length {
        let character = characters.by_ref().take(MAX_SEPARATOR_CHARS + 1).find(|it| !is_separator(*it))?;
        remainder = append(remainder, character)?;
        letters += usize::from(character.is_ascii_alphabetic());
    }
    let remainder = country.into_iter().map(char::from).try_fold(remainder, append)?;
    let rest = characters.as_str();

    // One text in 97 has the right check digits by chance, so words and hashes are ruled out by their letters.
    let max_letters = if has_letters { account_length * 2 / 3 } else { 0 };
    let ends_word = !rest.starts_with(|next: char| next.is_ascii_alphanumeric());
    ((remainder * 100 + check) % 97 == 1 && letters <= max_letters && ends_word).then(|| text.len() - rest.len())
}

fn is_separator(character: char) -> bool {
    matches!(Separator::of(character), Some(Separator::Space | Separator::Dash | Separator::Dot))
}

/// Appends a digit or a letter to a number, modulo 97. The letters count as 10 to 35.
fn append(remainder: u32, character: char) -> Option<u32> {
    let value = character.to_digit(36)?;
    Some((remainder * if value < 10 { 10 } else { 100 } + value) % 97)
}

/// The length of a country's IBANs, and whether letters can follow the check digits.
fn format_of(country: [u8; 2]) -> Option<(usize, bool)> {
    Some(match &country {
        b"NO" => (15, false),
        b"BE" => (16, false),
        b"DK" | b"FI" | b"FO" | b"GL" | b"SD" => (18, false),
        b"FK" | b"NL" => (18, true),
        b"SI" => (19, false),
        b"MK" => (19, true),
        b"AT" | b"BA" | b"EE" | b"LT" | b"MN" | b"XK" => (20, false),
        b"KZ" | b"LU" => (20, true),
        b"HR" => (21, false),
        b"CH" | b"LI" | b"LV" => (21, true),
        b"CR" | b"DE" | b"ME" | b"RS" | b"VA" => (22, false),
        b"BG" | b"BH" | b"GB" | b"GE" | b"IE" => (22, true),
        b"AE" | b"IL" | b"SO" | b"TL" => (23, false),
        b"GI" | b"IQ" | b"OM" => (23, true),
        b"CZ" | b"ES" | b"SE" | b"SK" | b"TN" => (24, false),
        b"AD" | b"MD" | b"PK" | b"RO" | b"SA" | b"VG" => (24, true),
        b"LY" | b"PT" | b"ST" => (25, false),
        b"IS" => (26, false),
        b"TR" => (26, true),
        b"BI" | b"DJ" | b"MR" => (27, false),
        b"FR" | b"GR" | b"IT" | b"MC" | b"SM" => (27, true),
        b"HU" | b"PL" => (28, false),
        b"AL" | b"AZ" | b"BY" | b"CY" | b"DO" | b"GT" | b"HN" | b"LB" | b"NI" | b"SV" => (28, true),
        b"EG" => (29, false),
        b"BR" | b"PS" | b"QA" | b"UA" => (29, true),
        b"JO" | b"KW" | b"MU" | b"YE" => (30, true),
        b"MT" | b"SC" => (31, true),
        b"LC" => (32, true),
        b"RU" => (33, true),
        _ => return None,
    })
}
