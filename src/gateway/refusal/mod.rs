//! The ways in which the gateway says no.

mod code;
mod error;
pub(crate) mod messages;
mod request_error;

pub(crate) use self::code::Code;
pub(crate) use self::error::Refusal;
pub(crate) use self::request_error::RequestError;
