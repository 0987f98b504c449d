//! Why a query is refused, in words that the model can act on.

use std::fmt::Display;

/// The texts come from the query. They can be long, and can hold any character.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("the query reads the table `{0}`, which is not allowed")]
    Table(String),
    #[error("the query calls the function `{0}`, which is not allowed")]
    Function(String),
    #[error("the query casts to the type `{0}`, which is not allowed")]
    Type(String),
    #[error("`{0}` may call a function, and is not allowed; give the column a name with `AS alias(column)`")]
    PossibleCall(String),
    #[error("the statement `{0}` is not allowed; only a query that reads is")]
    Statement(String),
    #[error("the query has `{0}`, which does more than read")]
    Clause(&'static str),
    #[error("the text has more than one statement")]
    SeveralStatements,
    /// The text does not parse, is too large, or may mean something else to the database.
    #[error("the query cannot be checked: {0}")]
    Unreadable(String),
}

impl Fault {
    pub(super) fn unreadable(cause: impl Into<String>) -> Self {
        Self::Unreadable(cause.into())
    }

    pub(super) fn unsupported(syntax: impl Display) -> Self {
        Self::Unreadable(format!("this syntax is not supported: `{syntax}`"))
    }

    /// Whether it is unknown what the query does, rather than known that it does too much.
    pub(crate) fn is_unreadable(&self) -> bool {
        matches!(self, Self::Unreadable(_))
    }
}
