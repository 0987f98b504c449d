//! A field that a filter removes or masks: a name at any depth, or a JSONPath.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde_json_path::JsonPath;

use crate::text::fold_case;

pub(crate) struct Field {
    /// As the policy writes it.
    pub source: String,
    pub action: Action,
    /// `None` for a field that is given by its name.
    pub(super) path: Option<JsonPath>,
    /// The key of the field, in folded case. `None` for a path that ends in a wildcard, an index or a condition.
    key: Option<String>,
    /// Finds the names under which plain text might show the field: its key, or else any name in its path.
    own_names: Option<Regex>,
    /// Finds any name in its path.
    path_names: Option<Regex>,
}

/// Of two actions on one value, the greater is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Action {
    Mask,
    Remove,
}

/// A field of one of the rules that are applied to a message.
#[derive(Clone, Copy)]
pub(super) struct FieldRef<'a> {
    pub field: &'a Field,
    /// Its position among all the fields.
    pub index: usize,
    /// The position of its rules.
    pub rules: usize,
}

const QUOTED: &str = r#"'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)""#;
/// A name in a JSONPath, after a dot or in quotes.
const NAME_AFTER_DOT: &str = r"\.([\w[^\x00-\x7f]]+)";

impl Field {
    /// The error says what is wrong with `source`.
    pub(crate) fn parse(source: &str, action: Action) -> Result<Self, String> {
        if source.trim().is_empty() {
            return Err("a field needs a name".to_owned());
        }
        let mut field =
            Self { source: source.to_owned(), action, path: None, key: None, own_names: None, path_names: None };
        if !source.starts_with('$') {
            field.key = Some(fold_case(source));
            field.own_names = any_of(&[source])?;
            return Ok(field);
        }
        field.path = Some(parse_path(source)?);
        let names = names_in(source);
        field.path_names = any_of(&names)?;
        field.own_names = field.path_names.clone();
        if let Some(last) = last_name_in(source) {
            field.key = Some(fold_case(last));
            field.own_names = any_of(&[last])?;
        }
        Ok(field)
    }

    pub(crate) fn is_path(&self) -> bool {
        self.path.is_some()
    }

    /// Its name, or each name in its path.
    pub(crate) fn names(&self) -> Vec<&str> {
        if self.is_path() { names_in(&self.source) } else { vec![&self.source] }
    }

    /// Whether the field can be an item of an array, or a member of any name.
    pub(crate) fn may_be_anything(&self) -> bool {
        self.key.is_none()
    }

    /// Whether the field's name, or the name in which its path ends, is `key` in any letter case.
    pub(crate) fn has_key(&self, key: &str) -> bool {
        self.key
            .as_ref()
            .is_some_and(|own| if key.is_ascii() { own.eq_ignore_ascii_case(key) } else { *own == fold_case(key) })
    }

    /// The places where `text` has the field's name as a word.
    pub(super) fn mentions<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
        self.own_names.iter().flat_map(move |names| words(names, text))
    }

    /// The places where `text` has any name of the field's path as a word.
    pub(super) fn path_mentions<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
        self.path_names.iter().flat_map(move |names| words(names, text))
    }
}

/// The time of a query is not bounded by the size of the document if it searches the document again for each value.
fn parse_path(source: &str) -> Result<JsonPath, String> {
    static IN_QUOTES: LazyLock<Regex> = LazyLock::new(|| Regex::new(QUOTED).expect("a valid regex"));
    let path = JsonPath::parse(source).map_err(|error| {
        format!("this is not a JSONPath ({error}); write a name that starts with `$` as `$..['$name']`")
    })?;
    let syntax = IN_QUOTES.replace_all(source, "''");
    if syntax.trim() == "$" {
        return Err("`$` is the whole result; name a field inside it, or deny the tool".to_owned());
    }
    if syntax.matches("..").count() > 1 || syntax.matches('$').count() > 1 {
        return Err(
            "a path can have `..` once, and `$` only at its start, since it could otherwise be very slow".to_owned()
        );
    }
    Ok(path)
}

fn names_in(path: &str) -> Vec<&str> {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!("{QUOTED}|{NAME_AFTER_DOT}")).expect("a valid regex"));
    // What a condition compares with is no name.
    let is_compared = |found: &regex::Captures| path[..found.get_match().start()].trim_end().ends_with(['=', '<', '>']);
    let names = NAME.captures_iter(path).filter(|found| !is_compared(found)).map(|found| found.extract::<1>().1[0]);
    names.filter(|name| !name.is_empty() && !name.bytes().all(|byte| byte.is_ascii_digit())).collect()
}

fn last_name_in(path: &str) -> Option<&str> {
    static LAST: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!(r"(?:\[\s*(?:{QUOTED})\s*\]|{NAME_AFTER_DOT})$")).expect("a valid regex"));
    let name = LAST.captures(path)?.extract::<1>().1[0];
    Some(name).filter(|name| !name.is_empty() && !name.contains('\\'))
}

fn any_of(names: &[&str]) -> Result<Option<Regex>, String> {
    if names.is_empty() {
        return Ok(None);
    }
    let mut escaped = Vec::from_iter(names.iter().map(|name| regex::escape(name)));
    // The first alternative that matches is taken, and `card` must not hide `cardholder`.
    escaped.sort_by_key(|name| std::cmp::Reverse(name.len()));
    Regex::new(&format!("(?i){}", escaped.join("|"))).map(Some).map_err(|_| "this field is too long".to_owned())
}

/// Only ASCII letters, digits and `_` continue a word, since some scripts put no space between words. Markdown's `_ssn_`
/// is a word too.
fn words<'a>(names: &'a Regex, text: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    let continues = |byte: Option<&u8>| byte.is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
    let bytes = text.as_bytes();
    let found = names.find_iter(text).map(|found| found.range());
    found.filter(move |word| {
        let (before, after) = match (&bytes[..word.start], &bytes[word.end..]) {
            ([before @ .., b'_', b'_'], [b'_', b'_', after @ ..]) | ([before @ .., b'_'], [b'_', after @ ..]) => {
                (before, after)
            }
            around => around,
        };
        !continues(before.last()) && !continues(after.first())
    })
}
