//! Removes secrets from text and JSON.

mod html;
mod redactor;
mod spelling;

pub(crate) use self::redactor::{MASK, MIN_LENGTH, Redactor};
