//! Checks a document against the JSON Schema of the type that it is to become.

use jsonschema::error::{TypeKind, ValidationErrorKind as Kind};
use jsonschema::{JsonType, ValidationError, Validator};
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::Value;

use super::{Document, Problem, scalar};
use crate::json::schema::violation::{
    Violation, {self},
};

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

fn keys(schema: &Value) -> Vec<&str> {
    schema["properties"].as_object().into_iter().flatten().map(|(key, _)| key.as_str()).collect()
}

fn forbid_null(schema: &mut Schema) {
    for key in ["type", "enum", "anyOf"] {
        let Some(Value::Array(choices)) = schema.get_mut(key) else { continue };
        choices.retain(|choice| !(choice.is_null() || choice == "null" || choice["type"] == "null"));
        if let (true, [only]) = (key == "type", choices.clone().as_slice()) {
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
            options = options.with_format(format, move |text: &str| scalar::fault(format, text).is_none());
        }
        Self { validator: options.build(&schema).expect("a generated schema is valid"), schema }
    }

    /// Every misfit, each with the pointer to what is at fault.
    pub(crate) fn check(&self, document: &Document) -> Vec<(String, Problem)> {
        if document.value.is_null() {
            return vec![(String::new(), document.at("").error("the file is empty"))];
        }
        let errors: Vec<_> = self.validator.iter_errors(&document.value).collect();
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
        let rules = error.schema_path().as_str().rsplit_once('/').and_then(|(parent, _)| self.schema.pointer(parent));
        let rules = rules.unwrap_or(&Value::Null);
        let value = error.instance().as_ref();
        let plain = at.error(format!(
            "{name} {}",
            violation.message.replace("an array", "a list").replace("an object", "a mapping")
        ));
        match error.kind() {
            Kind::AdditionalProperties { .. } => {
                let known = keys(rules);
                let problem = at.key_error(format!("unknown key `{key}`"));
                if violation.path == "/tests" {
                    return problem.help("a file of tests is named NAME.test.yaml");
                }
                problem.help(format!("the keys here are {}", known.join(", "))).suggest(&key, known)
            }
            _ if value.is_null() => at.error(format!("{name} has no value")).help("give it one, or leave it out"),
            Kind::Enum { options } => {
                let options = options.as_array().into_iter().flatten().filter_map(Value::as_str);
                plain.suggest(value.as_str().unwrap_or_default(), options)
            }
            Kind::Format { .. } | Kind::Type { .. } if rules["type"] == "string" && rules["format"].is_string() => {
                let fault = scalar::fault(rules["format"].as_str().unwrap_or_default(), "");
                fault.map_or(plain, |fault| at.error(format!("{name} {fault}")))
            }
            Kind::Type { kind: TypeKind::Single(JsonType::String) } if value.is_number() || value.is_boolean() => plain
                .help(if key == "listen" {
                    "write an address and a port, such as 127.0.0.1:8080"
                } else {
                    "put it in quotes"
                }),
            Kind::Type { kind: TypeKind::Single(JsonType::Array) } if value.is_string() => {
                let words = value.as_str().unwrap_or_default().split([' ', ',']).filter(|word| !word.is_empty());
                plain.help(format!("write {}", Value::from_iter(words)))
            }
            Kind::Type { kind: TypeKind::Single(JsonType::Object) } if rules["properties"].is_object() => {
                plain.help(format!("its keys are {}", keys(rules).join(", ")))
            }
            _ => plain,
        }
    }
}
