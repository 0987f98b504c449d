//! Tools' input schemas: compiling them, checking arguments against them, and tightening them by the policy.

mod arguments;
mod coerce;
mod dialect;
mod input;
mod outline;
mod param_headers;
mod tighten;
mod validation;

pub(crate) use self::arguments::{CONFIRM, EncodedArguments, InvalidArguments, ToolSignature, ValidArguments};
pub(crate) use self::input::InputSchema;
pub(crate) use self::tighten::shown;
