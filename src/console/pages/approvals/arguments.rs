//! Lays a call's arguments out for a person. A model chose them, so no name or value may pass for another.

use askama::Template;
use serde_json::Value;

use super::approval::Approval;
use crate::console::view::filters;
use crate::json::Object;
use crate::text::{count, truncate};

/// A phone has no room to indent further, so a deeper list or object is shown whole as JSON.
const MAX_DEPTH: usize = 4;
/// Once a request has this many nested rows, its other lists and objects are shown whole as JSON.
const MAX_NESTED_ROWS: usize = 1000;
/// A longer text gets a box of its own.
const MAX_SHORT_TEXT_CHARACTERS: usize = 60;

const PREVIEW_ARGUMENTS: usize = 4;
const PREVIEW_BYTES: usize = 40;

/// The members of an object or the items of a list. Nothing is left out.
#[derive(Template)]
#[template(path = "arguments.html")]
pub(super) struct Rows<'a> {
    pub rows: Vec<Row<'a>>,
}

pub(super) struct Row<'a> {
    name: String,
    /// The value's type, and its size where that is not plain to see.
    kind: String,
    content: Content<'a>,
    is_undeclared: bool,
}

enum Content<'a> {
    /// A number, a boolean, null, or an empty list or object.
    Literal(String),
    ShortText(&'a str),
    LongText(&'a str),
    Nested(Rows<'a>),
    Json(String),
}

/// The start of the arguments, by which a person recognizes a request in a list.
pub(super) struct Preview {
    /// Each name, and its value as JSON.
    pub arguments: Vec<(String, String)>,
    /// Says what is missing, if anything is.
    pub omission: Option<String>,
}

impl<'a> Rows<'a> {
    pub(super) fn of(approval: &'a Approval) -> Self {
        let mut spare_rows = MAX_NESTED_ROWS;
        let rows = declared_first(approval).into_iter().map(|(name, value, is_undeclared)| Row {
            is_undeclared,
            ..Row::new(shown_name(name), value, 0, &mut spare_rows)
        });
        Self { rows: rows.collect() }
    }

    /// For an object whose names the policy has chosen.
    pub(super) fn named(members: &'a Object) -> Self {
        let mut spare_rows = MAX_NESTED_ROWS;
        Self { rows: members.iter().map(|(name, value)| Row::new(name.clone(), value, 0, &mut spare_rows)).collect() }
    }
}

impl<'a> Row<'a> {
    fn new(name: String, value: &'a Value, depth: usize, spare_rows: &mut usize) -> Self {
        let (kind, content) = match value {
            Value::Null => ("null".to_owned(), Content::Literal(value.to_string())),
            Value::Bool(_) => ("boolean".to_owned(), Content::Literal(value.to_string())),
            Value::Number(_) => ("number".to_owned(), Content::Literal(value.to_string())),
            Value::String(text) => text_content(text),
            Value::Array(items) => {
                let named = items.iter().enumerate().map(|(index, item)| (format!("#{}", index + 1), item));
                (format!("list of {}", count(items.len(), "item")), nested_content(value, named, depth, spare_rows))
            }
            Value::Object(members) => {
                let named = members.iter().map(|(name, member)| (shown_name(name), member));
                let kind = format!("object with {}", count(members.len(), "field"));
                (kind, nested_content(value, named, depth, spare_rows))
            }
        };
        Self { name, kind, content, is_undeclared: false }
    }

    /// Whether the value needs the whole width, below its name.
    fn is_wide(&self) -> bool {
        !matches!(self.content, Content::Literal(_) | Content::ShortText(_))
    }

    /// In a list or an object, the undeclared name may be one of those inside.
    fn has_members(&self) -> bool {
        matches!(self.content, Content::Nested(_) | Content::Json(_))
    }
}

impl Preview {
    pub(super) fn of(approval: &Approval) -> Self {
        let all = declared_first(approval);
        let mut is_cut = false;
        let mut shorten = |text: String| {
            is_cut |= text.len() > PREVIEW_BYTES;
            truncate(&text, PREVIEW_BYTES).into_owned()
        };
        let first = all.iter().take(PREVIEW_ARGUMENTS);
        let arguments =
            Vec::from_iter(first.map(|(name, value, _)| (shorten(shown_name(name)), shorten(shown_json(value)))));
        let omission = match (is_cut, all.len() - arguments.len()) {
            (false, 0) => None,
            (true, 0) => Some("shortened".to_owned()),
            (false, more) => Some(format!("and {more} more")),
            (true, more) => Some(format!("shortened, and {more} more")),
        };
        Self { arguments, omission }
    }
}

/// Each argument, and whether it is undeclared. A look-alike of a real argument cannot then be the first that is read.
fn declared_first(approval: &Approval) -> Vec<(&String, &Value, bool)> {
    let undeclared = std::collections::HashSet::<&String>::from_iter(&approval.undeclared_arguments);
    let members = approval.arguments.iter().filter_map(Value::as_object).flatten();
    let mut arguments = Vec::from_iter(members.map(|(name, value)| (name, value, undeclared.contains(name))));
    arguments.sort_by_key(|(.., is_undeclared)| *is_undeclared);
    arguments
}

/// Any name but a plain ASCII one is quoted, so that a space or a letter of another alphabet does not go unnoticed.
fn shown_name(name: &str) -> String {
    let is_plain =
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.$@".contains(&byte));
    if is_plain { name.to_owned() } else { shown_json(&name.into()) }
}

/// JSON in which control characters are not escaped, so that the page marks them as it does in any other text.
fn shown_json(value: &Value) -> String {
    let quote = |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
    match value {
        Value::String(text) => quote(text),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(shown_json)).join(",")),
        Value::Object(members) => {
            let members = members.iter().map(|(name, member)| format!("{}:{}", quote(name), shown_json(member)));
            format!("{{{}}}", Vec::from_iter(members).join(","))
        }
        literal => literal.to_string(),
    }
}

fn text_content(text: &str) -> (String, Content<'_>) {
    let (characters, lines) = (text.chars().count(), text.split('\n').count());
    match (characters, lines) {
        (0, _) => ("empty text".to_owned(), Content::ShortText(text)),
        (..=MAX_SHORT_TEXT_CHARACTERS, 1) => ("text".to_owned(), Content::ShortText(text)),
        (_, 1) => (format!("text of {characters} characters"), Content::LongText(text)),
        _ => (format!("text of {lines} lines"), Content::LongText(text)),
    }
}

fn nested_content<'a>(
    value: &Value,
    members: impl ExactSizeIterator<Item = (String, &'a Value)>,
    depth: usize,
    spare_rows: &mut usize,
) -> Content<'a> {
    if members.len() == 0 {
        return Content::Literal(value.to_string());
    }
    if depth >= MAX_DEPTH || members.len() > *spare_rows {
        return Content::Json(shown_json(value));
    }
    *spare_rows -= members.len();
    Content::Nested(Rows { rows: members.map(|(name, value)| Row::new(name, value, depth + 1, spare_rows)).collect() })
}
