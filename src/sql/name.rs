//! The name of a table or a function, as the database will look it up.

use std::fmt;

use sqlparser::ast::{Ident, ObjectName};

use super::dialect::Dialect;
use super::fault::Fault;

/// PostgreSQL cuts a longer name short, and so would look up another than the one that was checked.
const MAX_POSTGRES_BYTES: usize = 63;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Table,
    Function,
}

/// The parts between the dots, each [folded](fold). There is at least one.
#[derive(PartialEq)]
pub(super) struct Name {
    pub parts: Vec<String>,
    pub kind: Kind,
}

impl Name {
    pub(super) fn of(name: &ObjectName, kind: Kind, dialect: Dialect) -> Result<Self, Fault> {
        let mut parts = Vec::new();
        for (index, part) in name.0.iter().enumerate() {
            let ident = part.as_ident().ok_or_else(|| Fault::unsupported(name))?;
            parts.push(read_part(ident, kind.of_part(index, name.0.len()), dialect)?);
        }
        Ok(Self { parts, kind })
    }

    pub(super) fn unqualified(&self) -> Option<&str> {
        if let [only] = &self.parts[..] { Some(only) } else { None }
    }
}

impl Kind {
    /// A schema's name is folded like a table's, also before a function.
    pub(super) fn of_part(self, index: usize, count: usize) -> Self {
        if index + 1 == count { self } else { Self::Table }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.parts.join("."))
    }
}

pub(super) fn read_part(ident: &Ident, kind: Kind, dialect: Dialect) -> Result<String, Fault> {
    let (text, is_quoted) = (&ident.value, ident.quote_style.is_some());
    if ident.quote_style == Some('\'') {
        return Err(Fault::unreadable(format!("a string stands in place of a name{}", ident.span.start)));
    }
    if dialect == Dialect::Postgres && text.len() > MAX_POSTGRES_BYTES {
        return Err(Fault::unreadable(format!("a name is longer than {MAX_POSTGRES_BYTES} bytes: `{text}`")));
    }
    // Whether PostgreSQL folds these depends on the database's encoding.
    let is_foreign_capital = |letter: char| !letter.is_ascii() && letter.is_uppercase();
    if dialect == Dialect::Postgres && !is_quoted && text.contains(is_foreign_capital) {
        return Err(Fault::unreadable(format!("the name `{text}` needs double quotes")));
    }
    Ok(fold(text, is_quoted, kind, dialect))
}

/// Two parts that fold to the same text name the same thing, under any setting of the database.
pub(super) fn fold(text: &str, is_quoted: bool, kind: Kind, dialect: Dialect) -> String {
    let ignores_case = match dialect {
        Dialect::Postgres => !is_quoted,
        // For tables it depends on `lower_case_table_names`.
        Dialect::MySql => kind == Kind::Function,
        Dialect::Sqlite => true,
    };
    if ignores_case { text.to_ascii_lowercase() } else { text.to_owned() }
}
