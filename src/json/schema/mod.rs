//! JSON Schema helpers that policies, tools and YAML files share.

pub(crate) mod subschema;
pub(crate) mod violation;
