//! A tool's output schema, compiled.

use std::collections::HashSet;

use bytes::Bytes;
use jsonschema::Validator;
use serde_json::Value;

use crate::json::schema::subschema;
use crate::json::{self, Object};
use crate::schema::arguments::is_too_slow;
use crate::schema::compile::{CompiledSchema, compile};
use crate::schema::view::SchemaView;
use crate::text::{escape_invisible, truncate};

/// Bounds the memory of the tree that is validated.
const MAX_TREE_BYTES: usize = 48 << 20;
const MAX_PATH_BYTES: usize = 200;

pub(crate) struct OutputSchema {
    schema: Value,
    validator: Validator,
    has_slow_pattern: bool,
    /// The names under every `properties` and `required`.
    member_names: HashSet<String>,
    /// Some object or array in it has members or items that it does not describe.
    has_free_form: bool,
}

impl OutputSchema {
    pub(crate) fn compile(published: &Value) -> Result<Self, String> {
        let CompiledSchema { mut schema, validator } = compile(published.clone())?;
        let mut member_names = HashSet::new();
        let mut has_free_form = false;
        subschema::walk(&mut schema, "", &mut |schema, _| {
            has_free_form |= is_free_form(schema);
            let properties = schema.get("properties").and_then(Value::as_object).into_iter().flat_map(|it| it.keys());
            let required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
            member_names.extend(properties.cloned().chain(required.filter_map(Value::as_str).map(str::to_owned)));
        });
        Ok(Self {
            has_slow_pattern: subschema::has_slow_pattern(&schema),
            schema,
            validator,
            member_names,
            has_free_form,
        })
    }

    /// Such a key is no secret, since every caller is shown the schema.
    pub(crate) fn names_member(&self, key: &str) -> bool {
        self.member_names.contains(key)
    }

    pub(crate) fn member_names(&self) -> impl Iterator<Item = &str> {
        self.member_names.iter().map(String::as_str)
    }

    /// False also for the schema with which a server wraps plain text, since that text may be JSON.
    pub(crate) fn names_every_member(&self) -> bool {
        !self.has_free_form && self.member_names.len() > 1
    }

    /// The error says what is wrong with the result, and quotes nothing of it.
    pub(crate) fn check(&self, structured_content: Option<&Bytes>) -> Result<(), String> {
        const TOO_MUCH_WORK: &str = "checking it against the tool's output schema would take too much work";
        let text =
            structured_content.ok_or("it lacks the structured content that the tool's output schema promises")?;
        if json::tree_weight(text) > MAX_TREE_BYTES {
            return Err(TOO_MUCH_WORK.to_owned());
        }
        let value =
            json::parse_rounding(text).map_err(|_| "its structured content is ambiguous or nested too deeply")?;
        if self.has_slow_pattern && is_too_slow(&value, &SchemaView::of([&self.schema])) {
            return Err(TOO_MUCH_WORK.to_owned());
        }
        self.validator.validate(&value).map_err(|error| {
            let keyword = truncate(error.schema_path().as_str(), MAX_PATH_BYTES);
            format!("it does not fit the tool's output schema at `{}`", escape_invisible(&keyword))
        })
    }
}

fn is_free_form(schema: &Object) -> bool {
    let has = |keyword| schema.get(keyword).is_some_and(|value| *value != false);
    let has_any = |keywords: &[&'static str]| keywords.iter().copied().any(has);
    let is = |name| {
        schema
            .get("type")
            .is_some_and(|it| it == name || it.as_array().is_some_and(|it| it.contains(&Value::from(name))))
    };
    has_any(&["additionalProperties", "patternProperties"])
        || is("object") && !has("properties")
        || is("array") && !has("items")
        || !has_any(&["type", "$ref", "anyOf", "oneOf", "allOf", "enum", "const"])
}
