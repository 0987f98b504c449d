//! JSON Schema errors in plain words. They name the path and the constraint, never the value, which may
//! be huge, hostile or secret.

use jsonschema::ValidationError;
use jsonschema::error::{TypeKind, ValidationErrorKind as Kind};
use serde::Serialize;
use serde_json::Value;

use crate::text::truncate;

/// The message for a property that may not be sent at all.
pub(crate) const NOT_ACCEPTED: &str = "is not accepted";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Violation {
    /// A JSON pointer.
    pub path: String,
    pub message: String,
}

impl Violation {
    pub(crate) fn new(path: impl Into<String>, message: impl Into<String>) -> Self {
        Self { path: path.into(), message: message.into() }
    }

    /// The path as people write it: `items[0].sku`.
    pub(crate) fn place(&self) -> String {
        let mut place = String::new();
        for segment in segments(&self.path) {
            match segment.parse::<usize>() {
                Ok(index) if !place.is_empty() => place += &format!("[{index}]"),
                _ if place.is_empty() => place = segment,
                _ => place += &format!(".{segment}"),
            }
        }
        place
    }
}

/// The pointer to `key` under `parent`.
pub(crate) fn pointer(parent: &str, key: &str) -> String {
    format!("{parent}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// The unescaped segments of a JSON pointer.
pub(crate) fn segments(pointer: &str) -> impl Iterator<Item = String> {
    pointer.split('/').skip(1).map(|segment| segment.replace("~1", "/").replace("~0", "~"))
}

/// The most specific errors behind `error`. If a value matches none of several alternatives, and only one alternative
/// accepts the value's type, these are the errors of that alternative.
pub(crate) fn causes<'e, 'a>(error: &'e ValidationError<'a>) -> Vec<&'e ValidationError<'a>> {
    if let Kind::AnyOf { context } | Kind::OneOfNotValid { context } = error.kind() {
        let is_type_mismatch = |inner: &ValidationError| {
            matches!(inner.kind(), Kind::Type { .. }) && inner.instance_path() == error.instance_path()
        };
        let mut candidates = context.iter().filter(|branch| !branch.iter().any(is_type_mismatch));
        if let (Some(branch), None) = (candidates.next(), candidates.next()) {
            return branch.iter().flat_map(causes).collect();
        }
    }
    vec![error]
}

pub(crate) fn describe(error: &ValidationError) -> Vec<Violation> {
    let path = error.instance_path().as_str();
    match error.kind() {
        Kind::Required { property } => {
            vec![Violation::new(pointer(path, property.as_str().unwrap_or_default()), "is required")]
        }
        Kind::AdditionalProperties { unexpected } | Kind::UnevaluatedProperties { unexpected } => {
            unexpected.iter().map(|key| Violation::new(pointer(path, key), NOT_ACCEPTED)).collect()
        }
        kind => vec![Violation::new(path, truncate(&describe_constraint(kind), 600))],
    }
}

fn describe_constraint(kind: &Kind) -> String {
    match kind {
        Kind::Type { kind: TypeKind::Single(expected) } => format!("must be {}", with_article(&expected.to_string())),
        Kind::Type { kind: TypeKind::Multiple(expected) } => {
            let names: Vec<_> = expected.iter().map(|name| with_article(&name.to_string())).collect();
            format!("must be {}", names.join(" or "))
        }
        Kind::Maximum { limit } => format!("must be at most {limit}"),
        Kind::Minimum { limit } => format!("must be at least {limit}"),
        Kind::ExclusiveMaximum { limit } => format!("must be less than {limit}"),
        Kind::ExclusiveMinimum { limit } => format!("must be more than {limit}"),
        Kind::MultipleOf { multiple_of } => format!("must be a multiple of {multiple_of}"),
        Kind::MinLength { limit: 1 } | Kind::MinItems { limit: 1 } | Kind::MinProperties { limit: 1 } => {
            "must not be empty".to_owned()
        }
        Kind::MaxLength { limit } => format!("must be at most {limit} characters long"),
        Kind::MinLength { limit } => format!("must be at least {limit} characters long"),
        Kind::MaxItems { limit } => format!("must have at most {limit} items"),
        Kind::AdditionalItems { limit } => format!("must have at most {limit} items"),
        Kind::MinItems { limit } => format!("must have at least {limit} items"),
        Kind::MaxProperties { limit } => format!("must have at most {limit} properties"),
        Kind::MinProperties { limit } => format!("must have at least {limit} properties"),
        Kind::UniqueItems => "must not contain duplicate items".to_owned(),
        Kind::Pattern { pattern } => format!("must match the pattern {pattern}"),
        Kind::BacktrackLimitExceeded { .. } => "takes too long to match against its pattern".to_owned(),
        Kind::Format { format } => format!("must be a valid {format}"),
        Kind::Constant { expected_value } => format!("must be {expected_value}"),
        Kind::Enum { options } => {
            let options: Vec<_> = options.as_array().into_iter().flatten().map(Value::to_string).collect();
            format!("must be one of {}", options.join(", "))
        }
        Kind::FalseSchema => NOT_ACCEPTED.to_owned(),
        Kind::Not { schema } => format!("must not match {schema}"),
        Kind::PropertyNames { error } => format!("has a key that {}", describe_constraint(error.kind())),
        Kind::OneOfMultipleValid { .. } => "must match exactly one of its alternatives, but matches several".to_owned(),
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
            let mut alternatives: Vec<_> =
                context.iter().filter_map(|branch| describe_alternative(branch.first()?)).collect();
            alternatives.dedup();
            alternatives.join(", or ")
        }
        other => format!("does not satisfy `{}`", other.keyword()),
    }
}

fn describe_alternative(error: &ValidationError) -> Option<String> {
    match error.kind() {
        Kind::Required { property } => Some(format!("must have {property}")),
        _ => describe(error).pop().map(|violation| violation.message),
    }
}

fn with_article(json_type: &str) -> String {
    match json_type {
        "null" => json_type.to_owned(),
        "array" | "object" | "integer" => format!("an {json_type}"),
        _ => format!("a {json_type}"),
    }
}
