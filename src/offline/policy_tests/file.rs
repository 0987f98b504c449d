//! The format of a test file.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::Value;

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
    /// An upstream, or an endpoint. The tests of an endpoint use the names that clients see there.
    pub(super) upstream: String,
    pub(super) tests: Vec<TestCase>,
}

/// Takes one of `tool`, `prompt` and `resource`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TestCase {
    pub(super) name: String,
    pub(super) caller: CallerSpec,
    /// A name, or TOOL#OPERATION.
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
    /// The labels on the caller's earlier calls.
    #[serde(default)]
    pub(super) seen: Vec<String>,
    /// The value of each lookup that the decision needs, by its name. Null stands for an error of its tool.
    #[serde(default)]
    pub(super) lookups: Object,
    /// Makes the call the retry of a write that was cut off at this time, so that `idempotency.verify` answers it.
    pub(super) write_started: Option<Time>,
    pub(super) confirm: Option<ConfirmAnswer>,
    /// What the approvers decide. Without it, a call that needs an approval gets `APPROVAL_PENDING`.
    pub(super) approve: Option<ConfirmAnswer>,
    /// What the server answers: a result as MCP writes it, a string for a result with that text, or any other value for a
    /// result that has it as structured content and as text.
    pub(super) result: Option<Value>,
    /// `allow`, an error code, or `INVALID_PARAMS`. Only a test with a `result` can leave it out, and then expects `allow`.
    #[schemars(schema_with = "outcomes")]
    #[serde(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) expect: Option<String>,
    /// The rule, limit or filter that must have decided.
    pub(super) rule: Option<String>,
    /// Texts that the caller must get of the result.
    #[serde(default)]
    pub(super) shows: Vec<String>,
    /// Texts of the result that the caller must not get.
    #[serde(default)]
    pub(super) hides: Vec<String>,
}

impl TestCase {
    pub(super) fn expects(&self, code: Code) -> bool {
        self.expect.as_deref() == Some(code.as_str())
    }
}

fn outcomes(_: &mut SchemaGenerator) -> Schema {
    let codes = Code::ALL.iter().map(|code| code.as_str());
    json_schema!({ "enum": Vec::from_iter([ALLOW].into_iter().chain(codes).chain([INVALID_PARAMS])) })
}
