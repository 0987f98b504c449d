//! A policy's `schema`. JSON Schema ignores keywords that it does not know, so a misspelled bound
//! would bound nothing. Here it is an error.

use jsonschema::{Draft, Validator};
use serde_json::Value;

use crate::json::schema::{subschema, violation};
use crate::yaml::{Location, Problem};

pub(crate) struct Fragment {
    /// With local references written out, ready to be merged into what the model is shown.
    pub schema: Value,
    pub validator: Validator,
    pub has_slow_pattern: bool,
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

impl Fragment {
    pub(super) fn compile(mut schema: Value, at: &Location) -> Result<Self, Problem> {
        let options = subschema::bounded_options().with_draft(Draft::Draft202012).should_validate_formats(true);
        let within = |pointer: &str| violation::segments(pointer).fold(at.clone(), |at, segment| at.key(segment));
        let mut first = None;
        subschema::walk(&mut schema, "", &mut |schema, pointer| {
            let keyword =
                schema.keys().find(|key| !KEYWORDS.contains(&key.as_str()) && !key.starts_with("x-")).map(|key| {
                    let problem =
                        within(pointer).key(key).key_error(format!("`{key}` is not a JSON Schema 2020-12 keyword"));
                    problem.help("an argument's name goes under `properties`").suggest(key, KEYWORDS)
                });
            let format = schema
                .get("format")
                .and_then(Value::as_str)
                .filter(|name| !options.is_known_format(Draft::Draft202012, name));
            let format = format.map(|name| {
                let problem = within(pointer).key("format").error(format!("the format `{name}` cannot be checked"));
                problem.suggest(name, options.known_formats(Draft::Draft202012))
            });
            first = first.take().or(keyword).or(format);
        });
        if let Some(problem) = first {
            return Err(problem);
        }
        let validator = options.build(&schema).map_err(|error| {
            within(error.instance_path().as_str()).error(format!("this is not a valid JSON Schema: {error}"))
        })?;
        let schema = options.dereference(&schema).unwrap_or(schema);
        Ok(Self { has_slow_pattern: subschema::has_slow_pattern(&schema), schema, validator })
    }
}
