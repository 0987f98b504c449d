//! Checks a call's arguments against the server's schema and the policy's.

mod coerce;
mod defaults;
mod operations;
mod signature;
mod valid;
mod validation;

pub(crate) use self::signature::{CONFIRM, InvalidArguments, ToolSignature};
pub(crate) use self::valid::{EncodedArguments, Unsendable, ValidArguments};
pub(super) use self::validation::is_too_slow;
