//! Removes secrets from text and JSON.

mod redactor;
mod spelling;

pub(crate) use self::redactor::{MASK, MIN_LENGTH, Redactor};
