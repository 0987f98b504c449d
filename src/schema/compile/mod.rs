//! Compiles the schemas in a server's tool definition.

mod dialect;
mod input;
mod loose;
mod param_headers;
mod pattern;

pub(super) use self::dialect::{CompiledSchema, compile};
pub(crate) use self::input::InputSchema;
