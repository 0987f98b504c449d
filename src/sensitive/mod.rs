//! Finds sensitive values in text, by their pattern or their checksum.
//!
//! Most text holds none, so each search skips to something rare (an `@`, a digit or a token's prefix) and reads
//! around it. What it reads there is either bounded or not read again, so the time is linear in the text's length.

mod card;
mod context;
mod credential;
mod detector;
mod email;
mod iban;
mod number;
mod phone;
#[cfg(test)]
mod tests;
mod us_ssn;

pub(crate) use detector::{Detector, Kind};
