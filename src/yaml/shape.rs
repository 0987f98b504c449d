//! Checks a document against the JSON Schema of the type that it will be deserialized into.

use jsonschema::error::{TypeKind, ValidationErrorKind};
use jsonschema::{JsonType, ValidationError, Validator};
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::Value;

use super::{Document, Problem, scalar};
use crate::json::schema::violation::{self, Violation};

pub(crate) struct Shape {
    schema: Value,
    validator: Validator,
}

/// The schema of a file type. An optional key may be left out, but not left empty: a bare `when:`
/// would otherwise drop a rule's condition.
pub(crate) fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    settings.with_transform(RecursiveTransform(forbid_null)).into_generator().into_root_schema_for::<T>().to_value()
}

fn property_names(schema: &Value) -> Vec<&str> {
    schema["properties"].as_object().into_iter().flatten().map(|(key, _)| key.as_str()).collect()
}

fn forbid_null(schema: &mut Schema) {
    for key in ["type", "enum", "anyOf"] {
        let Some(Value::Array(choices)) = schema.get_mut(key) else { continue };
        choices.retain(|choice| !(choice.is_null() || choice == "null" || choice["type"] == "null"));
        if key == "type"
            && let [only] = choices.clone().as_slice()
        {
            schema.insert(key.to_owned(), only.clone());
        }
    }
    if schema.get("default").is_some_and(Value::is_null) {
        schema.remove("default");
    }
}

impl Shape {
    pub(crate) fn of<T: JsonSchema>() -> Self {
        let schema = schema_of::<T>();
        let mut options = jsonschema::options().offline().should_validate_formats(true);
        for format in scalar::FORMATS {
            options = options.with_format(format, move |text: &str| scalar::format_error(format, text).is_none());
        }
        Self { validator: options.build(&schema).expect("a generated schema is valid"), schema }
    }

    /// Every schema violation, each with the JSON pointer to the offending value.
    pub(crate) fn check(&self, document: &Document) -> Vec<(String, Problem)> {
        if document.value().is_null() {
            return vec![(String::new(), document.at("").error("the file is empty"))];
        }
        let errors: Vec<_> = self.validator.iter_errors(document.value()).collect();
        let mut found = Vec::new();
        for error in errors.iter().flat_map(violation::causes) {
            for violation in violation::describe(error) {
                found.push((violation.path.clone(), self.problem(document, error, &violation)));
            }
        }
        found
    }

    fn problem(&self, document: &Document, error: &ValidationError, violation: &Violation) -> Problem {
        let at = document.at(&violation.path);
        let key = violation::segments(&violation.path).last().unwrap_or_default();
        let name = match key.parse::<usize>() {
            _ if key.is_empty() => "the file".to_owned(),
            Ok(_) => "this item".to_owned(),
            Err(_) => format!("`{key}`"),
        };
        let subschema =
            error.schema_path().as_str().rsplit_once('/').and_then(|(parent, _)| self.schema.pointer(parent));
        let subschema = subschema.unwrap_or(&Value::Null);
        let value = error.instance().as_ref();
        let generic = at.error(format!(
            "{name} {}",
            violation.message.replace("an array", "a list").replace("an object", "a mapping")
        ));
        match error.kind() {
            ValidationErrorKind::AdditionalProperties { .. } => {
                let known = property_names(subschema);
                let problem = at.key_error(format!("unknown key `{key}`"));
                if violation.path == "/tests" {
                    return problem.help("a file of tests is named NAME.test.yaml");
                }
                problem.help(format!("the keys here are {}", known.join(", "))).suggest(&key, known)
            }
            _ if value.is_null() => at.error(format!("{name} has no value")).help("give it one, or leave it out"),
            ValidationErrorKind::Enum { options } => {
                let options = options.as_array().into_iter().flatten().filter_map(Value::as_str);
                generic.suggest(value.as_str().unwrap_or_default(), options)
            }
            ValidationErrorKind::Format { .. } | ValidationErrorKind::Type { .. }
                if subschema["type"] == "string" && subschema["format"].is_string() =>
            {
                let reason = scalar::format_error(subschema["format"].as_str().unwrap_or_default(), "");
                reason.map_or(generic, |reason| at.error(format!("{name} {reason}")))
            }
            ValidationErrorKind::Type { kind: TypeKind::Single(JsonType::String) }
                if value.is_number() || value.is_boolean() =>
            {
                let help = if key == "listen" {
                    "write an address and a port, such as 127.0.0.1:8080"
                } else {
                    "put it in quotes"
                };
                generic.help(help)
            }
            ValidationErrorKind::Type { kind: TypeKind::Single(JsonType::Array) } if value.is_string() => {
                let words = value.as_str().unwrap_or_default().split([' ', ',']).filter(|word| !word.is_empty());
                generic.help(format!("write {}", Value::from_iter(words)))
            }
            ValidationErrorKind::Type { kind: TypeKind::Single(JsonType::Object) }
                if subschema["properties"].is_object() =>
            {
                generic.help(format!("its keys are {}", property_names(subschema).join(", ")))
            }
            _ => generic,
        }
    }
}
