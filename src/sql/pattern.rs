//! A policy's pattern for the names of tables or functions, such as `orders`, `reports.*` or `public."Orders"`.

use super::dialect::Dialect;
use super::name::{Name, fold};
use crate::text::Pattern;

const MAX_PARTS: usize = 3;
/// How the names of the database's own schemas and tables start. MySQL's are whole names.
const POSTGRES_CATALOG: &[&str] = &["pg_", "information_schema"];
const MYSQL_CATALOG: &[&str] = &["mysql", "sys", "information_schema", "performance_schema"];
const SQLITE_CATALOG: &[&str] = &["sqlite_", "pragma_", "dbstat"];

/// It matches only a name with as many parts as it has.
pub(crate) struct NamePattern(Vec<Part>);

struct Part {
    text: String,
    /// In quotes, `*` is no wildcard.
    is_quoted: bool,
}

impl NamePattern {
    pub(crate) fn parse(pattern: &str) -> Result<Self, String> {
        parse_parts(pattern).map(Self).map_err(|cause| format!("the pattern `{pattern}` {cause}"))
    }

    /// Whether `value`, joined into a pattern between `before` and `after`, names only what is its own.
    pub(crate) fn can_join(before: &str, value: &str, after: &str) -> bool {
        // Without quotes, `Acme` would be folded to another tenant's `acme`.
        let is_quoted = before.matches('"').count() % 2 == 1;
        let is_in_name =
            |it: char| it == '_' || it.is_alphanumeric() && (is_quoted || !it.is_uppercase()) || is_quoted && it == '-';
        let ends_part = ['.', '"'];
        let start = before.rsplit(ends_part).next().unwrap_or_default();
        let end = after.split(ends_part).next().unwrap_or_default();
        let enters_catalog = is_in_some_catalog(&format!("{start}{value}{end}")) && !is_in_some_catalog(start);
        !value.is_empty() && value.chars().all(is_in_name) && !enters_catalog
    }

    pub(super) fn matches(&self, name: &Name, dialect: Dialect) -> bool {
        let count = name.parts.len();
        let matches_part = |(index, (part, text)): (usize, (&Part, &String))| {
            let pattern = fold(&part.text, part.is_quoted, name.kind.of_part(index, count), dialect);
            if part.is_quoted || !pattern.contains('*') {
                return pattern == *text;
            }
            let is_spelled_out = |prefix| pattern.to_ascii_lowercase().starts_with(prefix);
            Pattern::new(&pattern).matches(text) && catalog_prefix(name, index, dialect).is_none_or(is_spelled_out)
        };
        self.0.len() == count && self.0.iter().zip(&name.parts).enumerate().all(matches_part)
    }
}

fn parse_parts(pattern: &str) -> Result<Vec<Part>, String> {
    let mut parts = Vec::new();
    let mut rest = pattern;
    while parts.len() < MAX_PARTS {
        let is_quoted = rest.starts_with('"');
        let (text, after) = if is_quoted {
            rest[1..].split_once('"').ok_or("has a quote that is not closed")?
        } else {
            let is_in_name = |character: char| character.is_alphanumeric() || "_$*".contains(character);
            rest.split_at(rest.find(|character| !is_in_name(character)).unwrap_or(rest.len()))
        };
        if let Some(other) = after.chars().next().filter(|next| *next != '.') {
            return Err(format!("has `{other}`; `*` is the only wildcard, and an unusual name needs double quotes"));
        }
        if text.is_empty() {
            return Err("has an empty name".to_owned());
        }
        parts.push(Part { text: text.to_owned(), is_quoted });
        let Some(next) = after.strip_prefix('.') else { return Ok(parts) };
        rest = next;
    }
    Err(format!("has more than {MAX_PARTS} parts"))
}

/// The start of this part of the name, if it marks one of the database's own tables. Those hold password hashes and
/// samples of other tables' rows, so a wildcard does not reach them by accident.
fn catalog_prefix(name: &Name, index: usize, dialect: Dialect) -> Option<&'static str> {
    let count = name.parts.len();
    let (is_last, is_schema) = (index + 1 == count, index + 2 == count);
    let text = name.parts[index].to_ascii_lowercase();
    let starting = |prefixes: &[&'static str]| prefixes.iter().copied().find(|prefix| text.starts_with(prefix));
    match dialect {
        Dialect::Postgres if is_schema || count == 1 => starting(POSTGRES_CATALOG),
        Dialect::MySql if is_schema => MYSQL_CATALOG.iter().copied().find(|schema| text == *schema),
        Dialect::Sqlite if is_last => starting(SQLITE_CATALOG),
        _ => None,
    }
}

fn is_in_some_catalog(part: &str) -> bool {
    let part = part.to_ascii_lowercase();
    MYSQL_CATALOG.contains(&part.trim_end_matches('*'))
        || POSTGRES_CATALOG.iter().chain(SQLITE_CATALOG).any(|prefix| part.starts_with(prefix))
}
