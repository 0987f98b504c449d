//! Reads hand-written YAML files, so that every mistake can be reported with its line and column.
//!
//! A file becomes a JSON value and a tree of positions. Its shape is checked against the JSON Schema
//! of its Rust type, which finds all mistakes at once where a deserializer would stop at the first.

mod document;
mod node;
mod parse;
mod problem;
mod scalar;
mod shape;
pub(crate) mod splice;

pub(crate) use self::document::{Document, Location};
pub(crate) use self::problem::{Problem, Problems};
pub(crate) use self::scalar::{ByteCount, HumanDuration, Time, Version};
pub(crate) use self::shape::{Shape, schema_of};
