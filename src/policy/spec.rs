//! The format of a policy file. The doc comments here become the descriptions in `toolgate schema policy`.

use std::num::NonZeroU32;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::yaml::{HumanDuration, Version};

/// Who may call what on the upstreams of a toolgate gateway.
#[derive(JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "toolgate policy")]
#[expect(
    dead_code,
    reason = "only the schema is used; entries are deserialized one by one, so that each reports its own errors"
)]
pub(crate) struct File {
    version: Version,
    upstream: Upstreams,
    rules: Option<Vec<Rule>>,
    /// Settings by tool name or pattern.
    tools: Option<IndexMap<String, Tool>>,
    rate_limits: Option<Vec<RateLimit>>,
    budgets: Option<Vec<Budget>>,
}

/// The name of an upstream, a list of names, or "*" for all of them.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Upstreams {
    One(String),
    Several(#[schemars(length(min = 1))] Vec<String>),
}

/// A rule has exactly one of `allow`, `deny`, `require` and `confirm`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rule {
    #[schemars(length(min = 1))]
    pub id: String,
    pub allow: Option<Targets>,
    pub deny: Option<Targets>,
    pub require: Option<Targets>,
    pub confirm: Option<Confirm>,
    /// The callers that the rule applies to. Required on an allow.
    pub to: Option<To>,
    /// A CEL condition over `caller`, `tool`, `args` and `now`.
    pub when: Option<String>,
    /// Shown to the caller when this rule refuses a request.
    pub reason: Option<String>,
    /// Lists the tools also for callers who lack only this allow's scopes.
    #[serde(default)]
    pub step_up: bool,
    #[serde(default)]
    pub mode: Mode,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Targets {
    pub tools: Vec<String>,
    /// Resource URIs or patterns.
    pub resources: Vec<String>,
    pub prompts: Vec<String>,
    /// Names or patterns to exclude from `tools`, `resources` and `prompts`.
    pub except: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Confirm {
    #[serde(default)]
    pub tools: Vec<String>,
    /// Resource URIs or patterns.
    #[serde(default)]
    pub resources: Vec<String>,
    #[serde(default)]
    pub prompts: Vec<String>,
    /// Names or patterns to exclude from `tools`, `resources` and `prompts`.
    #[serde(default)]
    pub except: Vec<String>,
    pub with: Confirmation,
}

/// `flag` requires `confirm: true` among the arguments; `user` asks the person at the client.
/// For a resource or a prompt, both ask the person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Confirmation {
    Flag,
    User,
}

/// Under `monitor`, nothing is refused, and the audit line says what would have been.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mode {
    #[default]
    Enforce,
    Monitor,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum To {
    Anyone(Anyone),
    Callers(Callers),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Anyone {
    Anyone,
}

/// A caller must match every key that is given.
#[derive(Debug, Default, PartialEq, Deserialize, JsonSchema)]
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

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Tool {
    /// A write needs an idempotency key. If unset, the tool is a write that takes no key.
    pub effect: Option<ToolEffect>,
    /// JSON Schema 2020-12 that the arguments must satisfy besides the server's own.
    pub schema: Option<Map<String, Value>>,
    /// Refuses arguments that the server does not declare. Default: on where a rule or limit reads `args`.
    pub closed: Option<bool>,
    /// Converts "5", "true" and stringified objects to the type that the schema declares.
    pub coerce: Option<bool>,
    pub idempotency: Option<Idempotency>,
    /// Arguments that the gateway fills in itself. The model does not see them and may not send them.
    #[serde(default)]
    pub inject: IndexMap<String, String>,
    /// Replaces the upstream's timeout.
    pub timeout: Option<HumanDuration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ToolEffect {
    Read,
    Write,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Idempotency {
    /// Default: required.
    pub key: Option<Key>,
    /// The argument that holds the key. Default: idempotencyKey.
    #[schemars(length(min = 1))]
    pub argument: Option<String>,
    /// How long a result is kept. Default: 24h.
    pub ttl: Option<HumanDuration>,
    /// Default: caller. `global` requires a derived key.
    pub scope: Scope,
    /// A CEL expression over `caller`, such as caller.claims.tenant. Each of its values has its own records.
    #[schemars(length(min = 1))]
    pub by: Option<String>,
    /// Default: keep. `release` is for a tool that has no side effect when it returns an error.
    pub on_tool_error: OnToolError,
    /// Default: block. `retry` is for an upstream that deduplicates by itself.
    pub on_unknown: OnUnknown,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub(crate) enum Key {
    Given(KeyNeed),
    Derived {
        /// The arguments that make up the key.
        #[schemars(length(min = 1))]
        from: Vec<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum KeyNeed {
    Required,
    Optional,
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Scope {
    #[default]
    Caller,
    Global,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OnToolError {
    #[default]
    Keep,
    Release,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OnUnknown {
    #[default]
    Block,
    Retry,
}

/// A rate limit counts attempts, and refills at an even rate.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RateLimit {
    #[serde(flatten)]
    pub limit: Limit,
    #[schemars(range(max = u32::MAX))]
    pub calls: NonZeroU32,
    /// Default: `calls`.
    #[schemars(range(max = u32::MAX))]
    pub burst: Option<NonZeroU32>,
}

/// A budget counts the requests that may have run. Their total never exceeds `max` in any period of length `per`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Budget {
    #[serde(flatten)]
    pub limit: Limit,
    /// What a call costs, as a CEL expression. Default: 1.
    pub sum: Option<Sum>,
    #[schemars(range(min = 0, max = 9_007_199_254_740_991_u64))]
    pub max: f64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Sum {
    Expression(String),
    Constant(#[schemars(range(min = 0))] f64),
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Limit {
    #[schemars(length(min = 1))]
    pub id: String,
    #[serde(default)]
    pub tools: Vec<String>,
    /// Resource URIs or patterns.
    #[serde(default)]
    pub resources: Vec<String>,
    #[serde(default)]
    pub prompts: Vec<String>,
    /// Names or patterns to exclude from `tools`, `resources` and `prompts`.
    #[serde(default)]
    pub except: Vec<String>,
    pub to: Option<To>,
    /// A CEL condition. The limit counts only the requests for which it holds or cannot be evaluated.
    pub when: Option<String>,
    /// One counter for each `caller` (the default), one `global` counter, or one for each value of a CEL expression.
    pub by: Option<String>,
    pub per: HumanDuration,
    /// Shown to the caller when this limit refuses a request.
    pub reason: Option<String>,
    #[serde(default)]
    pub mode: Mode,
}
