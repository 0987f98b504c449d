//! What a schema declares at one place in the arguments, looking through `$ref` and combinators.

use serde_json::Value;

use crate::json::Lookup;

/// How many schemas may apply to one value. Forty references that each name the next one twice
/// would keep a validator busy for hours.
const MAX_IN_PLACE: usize = 2000;

#[derive(Default)]
pub(crate) struct Outline<'a> {
    /// Each schema with the root that its references start from.
    schemas: Vec<(&'a Value, &'a Value)>,
}

impl<'a> Outline<'a> {
    pub(crate) fn of(roots: impl IntoIterator<Item = &'a Value>) -> Self {
        Self::expand(roots.into_iter().map(|root| (root, root)).collect())
    }

    fn expand(mut schemas: Vec<(&'a Value, &'a Value)>) -> Self {
        let mut next = 0;
        while let Some(&(root, schema)) = schemas.get(next).filter(|_| schemas.len() <= MAX_IN_PLACE) {
            for (keyword, value) in schema.as_object().into_iter().flatten() {
                match (keyword.as_str(), value) {
                    ("$ref", _) => schemas.extend(resolve(root, value).map(|target| (root, target))),
                    ("allOf" | "anyOf" | "oneOf", Value::Array(branches)) => {
                        schemas.extend(branches.iter().map(|branch| (root, branch)))
                    }
                    ("then" | "else", _) => schemas.push((root, value)),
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

    pub(crate) fn names(&self) -> impl Iterator<Item = &'a str> + Clone {
        let properties = self.schemas.iter().filter_map(|(_, schema)| schema.member("properties")?.as_object());
        properties.flat_map(|properties| properties.keys()).map(String::as_str)
    }

    pub(crate) fn declares(&self, name: &str) -> bool {
        self.schemas.iter().any(|(_, schema)| declared(schema, name).is_some())
    }

    pub(crate) fn requires(&self, name: &str) -> bool {
        self.schemas
            .iter()
            .filter_map(|(_, schema)| schema["required"].as_array())
            .flatten()
            .any(|required| required == name)
    }

    pub(crate) fn property(&self, name: &str) -> Self {
        self.descend(|schema| declared(schema, name).or_else(|| schema.member("additionalProperties")))
    }

    pub(crate) fn item(&self, index: usize) -> Self {
        self.descend(|schema| schema["prefixItems"].get(index).or(schema["items"].get(index)).or(schema.get("items")))
    }

    pub(crate) fn patterns(&self) -> impl Iterator<Item = &'a str> {
        self.schemas.iter().filter_map(|(_, schema)| schema.get("pattern")?.as_str())
    }

    /// The types that are named here. None means any.
    pub(crate) fn types(&self) -> Vec<&'a str> {
        let named = self.schemas.iter().flat_map(|(_, schema)| match &schema["type"] {
            Value::Array(types) => &types[..],
            single => std::slice::from_ref(single),
        });
        let mut types: Vec<_> = named.filter_map(Value::as_str).collect();
        types.sort_unstable();
        types.dedup();
        types
    }

    fn descend(&self, step: impl Fn(&'a Value) -> Option<&'a Value>) -> Self {
        let children = self
            .schemas
            .iter()
            .filter_map(|&(root, schema)| Some((root, step(schema).filter(|child| child.is_object())?)));
        Self::expand(children.collect())
    }
}

fn declared<'a>(schema: &'a Value, name: &str) -> Option<&'a Value> {
    schema.member("properties")?.member(name)
}

pub(super) fn is_bounded(root: &Value, schema: &Value) -> bool {
    Outline::expand(vec![(root, schema)]).schemas.len() <= MAX_IN_PLACE
}

/// The target of a reference within the same document.
pub(super) fn resolve<'a>(root: &'a Value, reference: &Value) -> Option<&'a Value> {
    let pointer = reference.as_str()?.strip_prefix('#')?;
    root.pointer(&percent_encoding::percent_decode_str(pointer).decode_utf8().ok()?)
}
