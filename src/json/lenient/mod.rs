//! Reads text from a server that the strict parser has refused. It is never used for what a client sends.

mod repair;
mod tokens;

pub(crate) use self::repair::repair;
pub(crate) use self::tokens::outer_members;
