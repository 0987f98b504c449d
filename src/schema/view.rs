//! What schemas declare for one value in the arguments, following `$ref` and combinators.

use serde_json::Value;

use crate::json::Lookup;

/// How many schemas may apply to one value. Forty references that each name the next one twice
/// would keep a validator busy for hours.
const MAX_SCHEMAS_PER_VALUE: usize = 2000;

/// All the subschemas that may apply to one value.
#[derive(Clone, Default)]
pub(crate) struct SchemaView<'a> {
    schemas: Vec<Subschema<'a>>,
}

#[derive(Clone, Copy)]
struct Subschema<'a> {
    /// The document in which the references of `schema` are resolved.
    root: &'a Value,
    schema: &'a Value,
}

impl<'a> SchemaView<'a> {
    pub(crate) fn of(roots: impl IntoIterator<Item = &'a Value>) -> Self {
        Self::expand(roots.into_iter().map(|root| Subschema { root, schema: root }).collect())
    }

    /// `schema` is a part of `root`.
    pub(super) fn within(root: &'a Value, schema: &'a Value) -> Self {
        Self::expand(vec![Subschema { root, schema }])
    }

    /// The outermost schema comes first.
    pub(super) fn parts(&self) -> impl Iterator<Item = &'a Value> {
        self.schemas.iter().map(|part| part.schema)
    }

    /// Adds the targets of references and the branches of combinators. Stops once there are too many.
    fn expand(mut schemas: Vec<Subschema<'a>>) -> Self {
        let mut next = 0;
        while schemas.len() <= MAX_SCHEMAS_PER_VALUE
            && let Some(&Subschema { root, schema }) = schemas.get(next)
        {
            let in_same_root = |schema| Subschema { root, schema };
            for (keyword, value) in schema.as_object().into_iter().flatten() {
                match (keyword.as_str(), value) {
                    ("$ref", _) => schemas.extend(resolve_reference(root, value).map(in_same_root)),
                    ("allOf" | "anyOf" | "oneOf", Value::Array(branches)) => {
                        schemas.extend(branches.iter().map(in_same_root))
                    }
                    ("then" | "else", _) => schemas.push(in_same_root(value)),
                    _ => {}
                }
            }
            next += 1;
        }
        Self { schemas }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.schemas.is_empty()
    }

    /// The names of the declared properties.
    pub(crate) fn names(&self) -> impl Iterator<Item = &'a str> + Clone {
        let properties =
            self.schemas.iter().filter_map(|Subschema { schema, .. }| schema.member("properties")?.as_object());
        properties.flat_map(|properties| properties.keys()).map(String::as_str)
    }

    pub(crate) fn declares(&self, name: &str) -> bool {
        self.schemas.iter().any(|Subschema { schema, .. }| property_schema(schema, name).is_some())
    }

    pub(crate) fn requires(&self, name: &str) -> bool {
        self.schemas
            .iter()
            .filter_map(|Subschema { schema, .. }| schema["required"].as_array())
            .flatten()
            .any(|required| required == name)
    }

    pub(crate) fn property(&self, name: &str) -> Self {
        self.descend(|schema| property_schema(schema, name).or_else(|| schema.member("additionalProperties")))
    }

    pub(crate) fn item(&self, index: usize) -> Self {
        self.descend(|schema| schema["prefixItems"].get(index).or(schema["items"].get(index)).or(schema.get("items")))
    }

    pub(crate) fn default_value(&self) -> Option<&'a Value> {
        self.schemas.iter().find_map(|Subschema { schema, .. }| schema.member("default"))
    }

    /// Whether the schemas describe members beyond those that they name.
    pub(crate) fn has_unnamed_members(&self) -> bool {
        self.schemas.iter().any(|Subschema { schema, .. }| {
            schema["additionalProperties"].as_object().is_some_and(|rest| !rest.is_empty())
                || schema["patternProperties"].is_object()
        })
    }

    /// Whether one of the schemas says nothing about the value's type, as the first in `anyOf: [{}, {type: "null"}]`.
    pub(crate) fn has_untyped_branch(&self) -> bool {
        let says_type = |Subschema { schema, .. }: &Subschema| {
            ["type", "enum", "const", "$ref", "allOf", "anyOf", "oneOf"].iter().any(|key| schema.member(key).is_some())
        };
        let is_typed_at_top = self.schemas.first().is_some_and(|top| top.schema.member("type").is_some());
        !is_typed_at_top && !self.schemas.iter().all(says_type)
    }

    /// The values that `enum` and `const` allow. `None` if they do not name every value other than null.
    pub(crate) fn choices(&self) -> Option<Vec<&'a Value>> {
        let mut choices = Vec::new();
        for Subschema { schema, .. } in &self.schemas {
            let leads_on = ["$ref", "allOf", "anyOf", "oneOf"].iter().any(|keyword| schema.member(keyword).is_some());
            match (schema["enum"].as_array(), schema.member("const")) {
                (Some(listed), _) => choices.extend(listed),
                (None, Some(only)) => choices.push(only),
                (None, None) if leads_on || schema["type"] == "null" => {}
                (None, None) => return None,
            }
        }
        (!choices.is_empty()).then_some(choices)
    }

    pub(crate) fn patterns(&self) -> impl Iterator<Item = &'a str> {
        self.schemas.iter().filter_map(|Subschema { schema, .. }| schema.get("pattern")?.as_str())
    }

    /// The values of a keyword that holds text, such as `format`.
    pub(crate) fn texts(&self, keyword: &str) -> impl Iterator<Item = &'a str> {
        self.schemas.iter().filter_map(move |Subschema { schema, .. }| schema.get(keyword)?.as_str())
    }

    /// The type names, sorted. An empty list means any type.
    pub(crate) fn types(&self) -> Vec<&'a str> {
        let named = self.schemas.iter().flat_map(|Subschema { schema, .. }| match &schema["type"] {
            Value::Array(types) => &types[..],
            single => std::slice::from_ref(single),
        });
        let mut types: Vec<_> = named.filter_map(Value::as_str).collect();
        types.sort_unstable();
        types.dedup();
        types
    }

    fn descend(&self, step: impl Fn(&'a Value) -> Option<&'a Value>) -> Self {
        let children = self.schemas.iter().filter_map(|&Subschema { root, schema }| {
            let child = step(schema).filter(|child| child.is_object())?;
            Some(Subschema { root, schema: child })
        });
        Self::expand(children.collect())
    }
}

fn property_schema<'a>(schema: &'a Value, name: &str) -> Option<&'a Value> {
    schema.member("properties")?.member(name)
}

/// Whether `schema` expands to at most [`MAX_SCHEMAS_PER_VALUE`] schemas. A reference loop does not.
pub(super) fn is_bounded(root: &Value, schema: &Value) -> bool {
    SchemaView::within(root, schema).schemas.len() <= MAX_SCHEMAS_PER_VALUE
}

/// The target of a reference within the same document.
pub(super) fn resolve_reference<'a>(root: &'a Value, reference: &Value) -> Option<&'a Value> {
    let pointer = reference.as_str()?.strip_prefix('#')?;
    root.pointer(&percent_encoding::percent_decode_str(pointer).decode_utf8().ok()?)
}
