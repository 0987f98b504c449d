//! The format of a test file.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use crate::gateway::Code;
use crate::json::Object;
use crate::offline::decision::{ALLOW, CallerSpec, ConfirmAnswer, INVALID_PARAMS};
use crate::yaml::{Time, Version};

/// Tests of a toolgate policy.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "toolgate policy tests")]
pub(crate) struct TestFile {
    #[expect(dead_code, reason = "there is one version so far")]
    version: Version,
    pub(super) upstream: String,
    pub(super) tests: Vec<TestCase>,
}

/// Takes one of `tool`, `prompt` and `resource`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TestCase {
    pub(super) name: String,
    pub(super) caller: CallerSpec,
    pub(super) tool: Option<String>,
    pub(super) prompt: Option<String>,
    /// A URI.
    pub(super) resource: Option<String>,
    /// No idempotency key is needed.
    #[serde(default)]
    pub(super) arguments: Object,
    /// Default: the time of the run.
    pub(super) now: Option<Time>,
    /// What each budget has already counted, by its id.
    #[serde(default)]
    pub(super) spent: BTreeMap<String, f64>,
    pub(super) confirm: Option<ConfirmAnswer>,
    /// `allow`, an error code, or `INVALID_PARAMS`.
    #[schemars(schema_with = "outcomes")]
    pub(super) expect: String,
    /// The rule or limit that must have decided.
    pub(super) rule: Option<String>,
}

fn outcomes(_: &mut SchemaGenerator) -> Schema {
    let codes = Code::ALL.iter().map(|code| code.as_str());
    json_schema!({ "enum": Vec::from_iter([ALLOW].into_iter().chain(codes).chain([INVALID_PARAMS])) })
}
