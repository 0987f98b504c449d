//! Compiles the schemas in a server's tool definition.

mod dialect;
mod input;
mod loose;
mod param_headers;
mod pattern;

pub(crate) use self::input::InputSchema;
