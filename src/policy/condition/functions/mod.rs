//! The functions that expressions may call.

mod arithmetic;
mod calls;
mod environment;
mod joins;
mod literals;
mod path;
mod sql;
mod url;

pub(super) use self::calls::prepare_call;
pub(crate) use self::calls::written_name;
pub(super) use self::environment::{ENVIRONMENT, PatternFunction, ROOT_CONTEXT};
pub(crate) use self::joins::Syntax;
pub(crate) use self::literals::string_literal;
pub(super) use self::sql::SQL_FAULT;
pub(crate) use self::sql::SQL_READS_ONLY;
