//! The functions that expressions may call.

mod arithmetic;
mod calls;
mod environment;
mod joins;
mod path;
mod url;

pub(super) use self::calls::prepare_call;
pub(crate) use self::calls::{string_literal, written_name};
pub(super) use self::environment::{ENVIRONMENT, PatternFunction, ROOT_CONTEXT};
pub(crate) use self::joins::Syntax;
