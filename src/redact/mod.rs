//! Removes secrets from text and JSON.

mod embedded;
mod html;
mod redactor;
mod spelling;

pub(crate) use self::embedded::embedded_credentials;
pub(crate) use self::redactor::{MASK, MIN_LENGTH, Redactor};
