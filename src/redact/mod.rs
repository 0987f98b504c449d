//! Removes secrets from text and JSON.

mod redactor;
mod spelling;

pub(crate) use self::redactor::{MIN_LENGTH, Redactor};
