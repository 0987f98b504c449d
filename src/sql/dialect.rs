//! The kinds of database.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Dialect {
    Postgres,
    /// Also MariaDB.
    MySql,
    Sqlite,
}

impl Dialect {
    pub(crate) const NAMES: [&str; 3] = ["postgres", "mysql", "sqlite"];

    pub(crate) fn named(name: &str) -> Result<Self, String> {
        match name {
            "postgres" => Ok(Self::Postgres),
            "mysql" => Ok(Self::MySql),
            "sqlite" => Ok(Self::Sqlite),
            _ => Err(format!("there is no SQL dialect `{name}`; the dialects are postgres, mysql and sqlite")),
        }
    }
}
