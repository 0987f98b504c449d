//! Reads JSON with comments and trailing commas. A repeated key is refused, but only in the parts that are used.

use jsonc_parser::ast::{self, ObjectProp};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};
use serde_json::Value;

use crate::json::Object;
use crate::text::quoted;

/// An object in a file's text.
#[derive(Clone, Copy)]
pub(super) struct Section<'a> {
    text: &'a str,
    members: &'a [ObjectProp<'a>],
}

/// A file that has nothing but comments gives `None`.
pub(super) fn parse(text: &str) -> Result<Option<ast::Object<'_>>, String> {
    // A missing comma may as well be a missing quote, which would change the arguments of a command.
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let parsed = parse_to_ast(text, &CollectOptions::default(), &options);
    match parsed.map_err(|error| format!("it is not valid JSON: {error}"))?.value {
        Some(ast::Value::Object(root)) => Ok(Some(root)),
        Some(_) => Err("it must hold a JSON object, in braces".to_owned()),
        None => Ok(None),
    }
}

impl<'a> Section<'a> {
    pub(super) fn new(text: &'a str, object: &'a ast::Object<'a>) -> Self {
        Self { text, members: &object.properties }
    }

    pub(super) fn keys(self) -> impl Iterator<Item = &'a str> {
        self.members.iter().map(|member| member.name.as_str())
    }

    /// The object under `key`, if there is one.
    pub(super) fn section(self, key: &str) -> Result<Option<Self>, String> {
        let Some(member) = self.member(key)? else { return Ok(None) };
        match &member.value {
            ast::Value::Object(object) => Ok(Some(Self::new(self.text, object))),
            ast::Value::NullKeyword(_) => Ok(None),
            _ => Err(format!("{} on line {} must be an object, in braces", quoted(key), self.line_of(member))),
        }
    }

    /// The value under `key`, or null.
    pub(super) fn value(self, key: &str) -> Result<Value, String> {
        self.member(key)?.map_or(Ok(Value::Null), |member| self.convert(&member.value))
    }

    pub(super) fn to_object(self) -> Result<Object, String> {
        let mut object = Object::new();
        for member in self.members {
            if object.insert(member.name.as_str().to_owned(), self.convert(&member.value)?).is_some() {
                return Err(self.repeated(member));
            }
        }
        Ok(object)
    }

    fn member(self, key: &str) -> Result<Option<&'a ObjectProp<'a>>, String> {
        let mut found = self.members.iter().filter(|member| member.name.as_str() == key);
        let first = found.next();
        found.next().map_or(Ok(first), |second| Err(self.repeated(second)))
    }

    /// A number becomes a string, so that it reaches a command with the digits that it was written with.
    fn convert(self, value: &'a ast::Value<'a>) -> Result<Value, String> {
        Ok(match value {
            ast::Value::StringLit(string) => string.value.as_ref().into(),
            ast::Value::NumberLit(number) => number.value.into(),
            ast::Value::BooleanLit(boolean) => boolean.value.into(),
            ast::Value::NullKeyword(_) => Value::Null,
            ast::Value::Object(object) => Self::new(self.text, object).to_object()?.into(),
            ast::Value::Array(array) => {
                Value::Array(array.elements.iter().map(|item| self.convert(item)).collect::<Result<_, _>>()?)
            }
        })
    }

    fn repeated(self, member: &ObjectProp) -> String {
        format!(
            "the key {} is repeated on line {}; keep one of them",
            quoted(member.name.as_str()),
            self.line_of(member)
        )
    }

    fn line_of(self, member: &ObjectProp) -> usize {
        1 + self.text.bytes().take(member.name.range().start).filter(|byte| *byte == b'\n').count()
    }
}
