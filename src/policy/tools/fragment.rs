//! The `schema` of a tool entry. JSON Schema ignores unknown keywords, so a misspelled constraint would have no effect.
//! In a policy, an unknown keyword or format is an error.

use std::collections::HashSet;

use jsonschema::{Draft, ValidationOptions, Validator};
use serde_json::Value;

use crate::json::Object;
use crate::json::schema::{subschema, violation};
use crate::yaml::{Location, Problem};

/// A schema that arguments must satisfy in addition to the server's.
pub(crate) struct SchemaFragment {
    /// With local references inlined, so that it can be merged into the schema in tool lists.
    pub schema: Value,
    pub validator: Validator,
    pub has_slow_pattern: bool,
    pub has_default: bool,
    pub constrained_names: HashSet<String>,
}

const KEYWORDS: [&str; 52] = [
    "$schema",
    "$ref",
    "$defs",
    "$anchor",
    "$comment",
    "title",
    "description",
    "default",
    "examples",
    "deprecated",
    "type",
    "enum",
    "const",
    "multipleOf",
    "maximum",
    "exclusiveMaximum",
    "minimum",
    "exclusiveMinimum",
    "maxLength",
    "minLength",
    "pattern",
    "format",
    "maxItems",
    "minItems",
    "uniqueItems",
    "maxContains",
    "minContains",
    "maxProperties",
    "minProperties",
    "required",
    "dependentRequired",
    "prefixItems",
    "items",
    "contains",
    "additionalProperties",
    "properties",
    "patternProperties",
    "dependentSchemas",
    "propertyNames",
    "if",
    "then",
    "else",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "unevaluatedItems",
    "unevaluatedProperties",
    "readOnly",
    "writeOnly",
    "contentEncoding",
    "contentMediaType",
];

impl SchemaFragment {
    pub(super) fn compile(mut schema: Value, at: &Location) -> Result<Self, Problem> {
        let options = subschema::bounded_options().with_draft(Draft::Draft202012).should_validate_formats(true);
        let locate = |pointer: &str| violation::segments(pointer).fold(at.clone(), |at, segment| at.key(segment));
        let mut checked = Ok(());
        subschema::walk(&mut schema, "", &mut |subschema, pointer| {
            if checked.is_ok() {
                checked = check_keywords_and_format(subschema, &options, &locate(pointer));
            }
        });
        checked?;
        let validator = options.build(&schema).map_err(|error| {
            locate(error.instance_path().as_str()).error(format!("this is not a valid JSON Schema: {error}"))
        })?;
        let schema = options.dereference(&schema).unwrap_or(schema);
        Ok(Self {
            has_slow_pattern: subschema::has_slow_pattern(&schema),
            has_default: subschema::has_default(&schema),
            constrained_names: subschema::constrained_names(&schema),
            schema,
            validator,
        })
    }
}

fn check_keywords_and_format(schema: &Object, options: &ValidationOptions, at: &Location) -> Result<(), Problem> {
    if let Some(key) = schema.keys().find(|key| !KEYWORDS.contains(&key.as_str()) && !key.starts_with("x-")) {
        let problem = at.key(key).key_error(format!("`{key}` is not a JSON Schema 2020-12 keyword"));
        return Err(problem.help("an argument's name goes under `properties`").suggest(key, KEYWORDS));
    }
    if let Some(name) = schema.get("format").and_then(Value::as_str)
        && !options.is_known_format(Draft::Draft202012, name)
    {
        let problem = at.key("format").error(format!("the format `{name}` is not supported"));
        return Err(problem.suggest(name, options.known_formats(Draft::Draft202012)));
    }
    Ok(())
}
