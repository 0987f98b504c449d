//! The functions that expressions may call.

mod calls;
mod environment;
mod path;
mod url;

pub(super) use self::calls::{prepare_call, string_literal};
pub(super) use self::environment::{ENVIRONMENT, ROOT_CONTEXT};
