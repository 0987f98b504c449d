//! Runs the searches for a set of kinds.

use std::ops::Range;

use schemars::JsonSchema;
use serde::Deserialize;

use super::number::{self, Number};
use super::{card, credential, email, iban, phone, us_ssn};

/// A kind of sensitive value that has a pattern or a checksum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    /// Email addresses.
    Email,
    /// Payment card numbers.
    Card,
    /// International bank account numbers.
    Iban,
    /// US social security numbers.
    UsSsn,
    /// Phone numbers.
    Phone,
    /// Private keys, JWTs, and the tokens of well-known services.
    Credential,
}

impl Kind {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Email => "email",
            Self::Card => "card",
            Self::Iban => "iban",
            Self::UsSsn => "us_ssn",
            Self::Phone => "phone",
            Self::Credential => "credential",
        }
    }
}

/// A value that was found. The range is in bytes, and on character boundaries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Match {
    pub range: Range<usize>,
    pub kind: Kind,
}

/// Finds the values of some kinds.
#[derive(Clone, Debug)]
pub(crate) struct Detector {
    email: bool,
    card: bool,
    iban: bool,
    us_ssn: bool,
    phone: bool,
    credential: bool,
}

impl Detector {
    pub(crate) fn new(kinds: &[Kind]) -> Self {
        Self {
            email: kinds.contains(&Kind::Email),
            card: kinds.contains(&Kind::Card),
            iban: kinds.contains(&Kind::Iban),
            us_ssn: kinds.contains(&Kind::UsSsn),
            phone: kinds.contains(&Kind::Phone),
            credential: kinds.contains(&Kind::Credential),
        }
    }

    /// The values in `text`, in no particular order. They may overlap.
    ///
    /// `label` is the JSON key that the text is the value of, which counts as the words before it.
    pub(crate) fn find(&self, text: &str, label: Option<&str>) -> Vec<Match> {
        let mut matches = Vec::new();
        if self.email {
            email::find(text, |range| matches.push(Match { range, kind: Kind::Email }));
        }
        if self.credential {
            credential::find(text, |range| matches.push(Match { range, kind: Kind::Credential }));
        }
        if self.card || self.iban || self.us_ssn || self.phone {
            self.find_numbers(text, label, &mut matches);
        }
        matches
    }

    /// Whether `card` is among the kinds, and this text of a JSON number is a card number.
    pub(crate) fn is_card_number(&self, number: &str) -> bool {
        self.card && card::is_json_number(number)
    }

    /// Tries each run of digits as the start of a value, also inside a value that was found. A number before a card
    /// can pass for a card together with the card's first groups, and that must not hide the last group.
    fn find_numbers(&self, text: &str, label: Option<&str>, matches: &mut Vec<Match>) {
        let mut add = |kind, range: Option<Range<usize>>| {
            let Some(range) = range else { return };
            let covers = |it: &Match| it.kind == kind && it.range.start <= range.start && it.range.end >= range.end;
            if !matches.last().is_some_and(covers) {
                matches.push(Match { range, kind });
            }
        };
        for digits in number::digit_runs(text) {
            if self.iban {
                add(Kind::Iban, iban::at(text, digits.start));
            }
            let Some(number) = &Number::starting_with(text, digits) else { continue };
            if self.card {
                add(Kind::Card, card::at(number));
            }
            if self.us_ssn {
                add(Kind::UsSsn, us_ssn::at(number, label));
            }
            if self.phone {
                add(Kind::Phone, phone::at(number, label));
            }
        }
    }
}
