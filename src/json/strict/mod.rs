//! JSON that every parser reads the same way, and numbers that keep their digits.
//!
//! The gateway checks a tree and forwards text, so it refuses text that the tree could not hold faithfully.

mod numbers;
mod reader;
mod visitor;

pub(crate) use self::numbers::{SCALARS, find_inexact, integer, write_keeping_digits};
pub(crate) use self::reader::{StrictReader, parse, parse_rounding};
pub(crate) use self::visitor::{Key, MAX_DEPTH, Object, Rounded};

#[cfg(test)]
mod tests;
