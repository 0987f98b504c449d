//! Numbers as people write them: groups of digits with spaces or punctuation between them.

use std::ops::Range;

/// The digits of the shortest value, which is a local phone number.
const MIN_DIGITS: usize = 7;
/// The digits of the longest value, which is a card number.
const MAX_DIGITS: usize = 19;
/// As many as `+33 (0)1 23 45 67 89` has, and one more.
const MAX_GROUPS: usize = 8;
/// The most groups of one digit, as in `+33 (0)1`.
const MAX_LONE_DIGITS: usize = 2;
/// As many characters as `) - ` has.
const MAX_SEPARATOR_CHARS: usize = 4;

/// What stands between two groups. Spaces beside punctuation do not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Separator {
    #[default]
    Space,
    /// Several spaces, which more often part two columns than two groups.
    Spaces,
    Dash,
    Dot,
    Slash,
    Parenthesis,
}

impl Separator {
    pub(super) fn of(character: char) -> Option<Self> {
        match character {
            // Also the no-break, thin and zero-width spaces.
            ' ' | '\u{a0}' | '\u{2002}'..='\u{200b}' | '\u{202f}' | '\u{3000}' => Some(Self::Space),
            // Also the typographic hyphens and dashes, and the minus sign.
            '-' | '\u{2010}'..='\u{2015}' | '\u{2212}' | '\u{ff0d}' => Some(Self::Dash),
            '.' => Some(Self::Dot),
            '/' => Some(Self::Slash),
            '(' | ')' | '（' | '）' => Some(Self::Parenthesis),
            _ => None,
        }
    }

    pub(super) fn is_space(character: char) -> bool {
        Self::of(character) == Some(Self::Space)
    }

    /// The separator that `text` starts with and its length in bytes, if a digit follows it.
    fn before_digit(text: &str) -> Option<(Self, usize)> {
        let mut separator = Self::Space;
        for (count, (offset, character)) in text.char_indices().take(MAX_SEPARATOR_CHARS + 1).enumerate() {
            if character.is_ascii_digit() {
                return Some((if separator == Self::Space && count > 1 { Self::Spaces } else { separator }, offset));
            }
            separator = match (separator, Self::of(character)?) {
                // This is the end of a sentence.
                (Self::Dot, Self::Space) if offset == 1 => return None,
                (Self::Space, other) | (other, Self::Space) => other,
                (Self::Parenthesis, _) | (_, Self::Parenthesis) => Self::Parenthesis,
                _ => return None,
            };
        }
        None
    }
}

/// The groups of digits from some place in a text onwards. A value is the first few of them, since an expiry date or
/// another number may follow it.
#[derive(Clone, Copy)]
pub(super) struct Number<'a> {
    text: &'a str,
    start: usize,
    count: usize,
    lengths: [u8; MAX_GROUPS],
    /// Where each group ends, in bytes from `start`.
    ends: [u8; MAX_GROUPS],
    /// The separator after each group.
    separators: [Separator; MAX_GROUPS],
}

impl<'a> Number<'a> {
    /// Reads on from a run of digits. `None` if the run is inside a word, or there are too few digits for any value.
    #[inline]
    pub(super) fn starting_with(text: &'a str, mut run: Range<usize>) -> Option<Self> {
        let start = run.start;
        if text.as_bytes()[..start].last().is_some_and(u8::is_ascii_alphabetic) {
            return None;
        }
        let mut number =
            Self { text, start, count: 0, lengths: [0; _], ends: [0; _], separators: [Separator::Space; _] };
        let (mut digits, mut lone_digits) = (0, 0);
        loop {
            lone_digits += usize::from(run.len() == 1);
            if number.count == MAX_GROUPS || digits + run.len() > MAX_DIGITS || lone_digits > MAX_LONE_DIGITS {
                break;
            }
            let group = number.count;
            number.lengths[group] = u8::try_from(run.len()).ok()?;
            number.ends[group] = u8::try_from(run.end - start).ok()?;
            number.count += 1;
            digits += run.len();
            let Some((separator, width)) = Separator::before_digit(&text[run.end..]) else { break };
            number.separators[group] = separator;
            run = run_at(text, run.end + width);
        }
        (digits >= MIN_DIGITS).then_some(number)
    }

    /// The number with all its groups, then without the last, and so on.
    pub(super) fn prefixes(&self) -> impl Iterator<Item = Self> {
        (1..=self.count).rev().map(|count| Self { count, ..*self })
    }

    /// How many digits each group has.
    pub(super) fn lengths(&self) -> &[u8] {
        &self.lengths[..self.count]
    }

    pub(super) fn separators(&self) -> &[Separator] {
        &self.separators[..self.count - 1]
    }

    pub(super) fn is_separated_by(&self, separator: Separator) -> bool {
        self.separators().iter().all(|it| *it == separator)
    }

    pub(super) fn digit_count(&self) -> usize {
        self.lengths().iter().copied().map(usize::from).sum()
    }

    /// The value of each digit.
    pub(super) fn digits(&self) -> impl DoubleEndedIterator<Item = u32> {
        let bytes = &self.text.as_bytes()[self.range()];
        bytes.iter().filter(|byte| byte.is_ascii_digit()).map(|byte| u32::from(byte - b'0'))
    }

    /// The value of the digits at these positions, of which there are at most nine.
    pub(super) fn value(&self, positions: Range<usize>) -> u32 {
        self.digits().take(positions.end).skip(positions.start).fold(0, |value, digit| value * 10 + digit)
    }

    pub(super) fn range(&self) -> Range<usize> {
        self.start..self.start + usize::from(self.ends[self.count - 1])
    }

    /// All the text before the number.
    pub(super) fn before(&self) -> &'a str {
        &self.text[..self.start]
    }

    /// All the text after the number.
    pub(super) fn after(&self) -> &'a str {
        &self.text[self.range().end..]
    }

    pub(super) fn runs_into_word(&self) -> bool {
        self.after().starts_with(|next: char| next.is_ascii_alphabetic())
    }

    /// Whether a decimal point comes before or after the number. A dot after a word, as in `No.`, is none. Nor is
    /// that of `.0`, which spreadsheets add to whole numbers.
    pub(super) fn is_part_of_decimal(&self) -> bool {
        let is_fraction = match self.before().as_bytes() {
            [.., previous, b'.'] => previous.is_ascii() && !previous.is_ascii_alphabetic() && *previous != b'.',
            before => before == b".",
        };
        let has_fraction = match self.after().as_bytes() {
            [b'.', b'0', rest @ ..] => rest.first().is_some_and(u8::is_ascii_digit),
            [b'.', next, ..] => next.is_ascii_digit(),
            _ => false,
        };
        is_fraction || has_fraction
    }

    /// Whether this separator joins the number to a digit before or after it.
    pub(super) fn is_continued_by(&self, separator: Separator) -> bool {
        leads_to_digit(self.before().chars().rev(), separator) || leads_to_digit(self.after().chars(), separator)
    }
}

fn leads_to_digit(mut characters: impl Iterator<Item = char>, separator: Separator) -> bool {
    characters.next().and_then(Separator::of) == Some(separator)
        && characters.next().is_some_and(|it| it.is_ascii_digit())
}

/// Each run of ASCII digits in `text`.
pub(super) fn digit_runs(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut position = 0;
    std::iter::from_fn(move || {
        let run = run_at(text, position + first_digit(&text.as_bytes()[position..])?);
        position = run.end;
        Some(run)
    })
}

fn run_at(text: &str, start: usize) -> Range<usize> {
    start..start + text.as_bytes()[start..].iter().take_while(|byte| byte.is_ascii_digit()).count()
}

/// Looks at eight bytes at a time, since prose has few digits.
fn first_digit(bytes: &[u8]) -> Option<usize> {
    const fn each_byte(byte: u8) -> u64 {
        u64::from_le_bytes([byte; 8])
    }
    let (words, rest) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        // Digits become 0 to 9. Only those bytes gain their high bit when 10 is subtracted.
        let values = u64::from_le_bytes(*word) ^ each_byte(b'0');
        let digits = values.wrapping_sub(each_byte(10)) & !values & each_byte(0x80);
        if digits != 0 {
            return Some(index * 8 + digits.trailing_zeros() as usize / 8);
        }
    }
    Some(words.len() * 8 + rest.iter().position(u8::is_ascii_digit)?)
}
