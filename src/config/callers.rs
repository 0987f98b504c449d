//! A set of callers, as the `to` of a rule and the console's `operators` and `auditors` write it.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

/// A caller must match every key that is given.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(extend("minProperties" = 1))]
pub(crate) struct Callers {
    /// The caller must have one of these roles.
    #[schemars(length(min = 1))]
    pub roles: Vec<String>,
    /// The caller's subject must be one of these.
    #[schemars(length(min = 1))]
    pub subjects: Vec<String>,
    /// The caller's issuer must be one of these.
    #[schemars(length(min = 1))]
    pub issuers: Vec<String>,
    /// The caller must have all of these scopes.
    #[schemars(length(min = 1))]
    pub scopes: Vec<String>,
    /// Each claim must equal its value, or be a list that contains it.
    #[schemars(extend("minProperties" = 1, "additionalProperties" = { "type": ["string", "number", "boolean"] }))]
    pub claims: Map<String, Value>,
}
