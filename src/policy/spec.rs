//! The format of a policy file. The doc comments here become the descriptions in `toolgate schema policy`.

use std::num::NonZeroU32;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

pub(crate) use crate::config::Callers;
use crate::sensitive::Kind;
use crate::yaml::{ByteCount, HumanDuration, Version};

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
    /// Settings by tool name or pattern, or by TOOL#OPERATION.
    tools: Option<IndexMap<String, Tool>>,
    rate_limits: Option<Vec<RateLimit>>,
    budgets: Option<Vec<Budget>>,
    filters: Option<Vec<Filter>>,
    /// Calls that the gateway makes itself, by the name under which conditions read them.
    lookups: Option<IndexMap<String, Lookup>>,
    labels: Option<Vec<Label>>,
}

/// The name of an upstream, a list of names, or "*" for all of them.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Upstreams {
    One(String),
    Several(#[schemars(length(min = 1))] Vec<String>),
}

/// A rule has exactly one of `allow`, `deny`, `require`, `confirm` and `approve`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rule {
    #[schemars(length(min = 1))]
    pub id: String,
    pub allow: Option<Targets>,
    pub deny: Option<Targets>,
    pub require: Option<Targets>,
    pub confirm: Option<Confirm>,
    pub approve: Option<Approve>,
    /// The callers that the rule applies to. Required on an allow.
    pub to: Option<To>,
    /// A CEL condition over `caller`, `tool`, `args`, `now`, `lookups` and `seen`.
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

/// The call waits until other people than its caller have approved it in the console.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Approve {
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
    /// Who may decide. `anyone` is everybody who can sign in to the console.
    pub by: To,
    /// How many different people must approve. Default: 1.
    #[schemars(range(min = 1, max = 10))]
    pub count: Option<usize>,
    /// The time to decide and, once the call is approved, the time to run it. From 1s to 30d. Default: 24h.
    pub expires: Option<HumanDuration>,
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

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Tool {
    /// The argument that chooses what the tool does. TOOL#OPERATION can then stand wherever a tool's name can.
    #[schemars(length(min = 1))]
    pub operation: Option<String>,
    /// A write needs an idempotency key. If unset, the tool is a write that takes no key.
    pub effect: Option<ToolEffect>,
    /// JSON Schema 2020-12 that the arguments must satisfy besides the server's own.
    pub schema: Option<Map<String, Value>>,
    /// Refuses arguments that the server does not declare. Default: on where the policy reads the tool's `args`.
    pub closed: Option<bool>,
    /// Converts "5", "true" and stringified objects to the type that the schema declares.
    pub coerce: Option<bool>,
    pub idempotency: Option<Idempotency>,
    /// Arguments that the gateway fills in itself. The model does not see them and may not send them.
    #[serde(default)]
    pub inject: IndexMap<String, String>,
    /// Replaces the upstream's timeout.
    pub timeout: Option<HumanDuration>,
    /// Withholds a result that does not fit the server's own `outputSchema`.
    pub validate_output: Option<bool>,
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
    pub scope: Option<Scope>,
    /// A CEL expression over `caller`, such as caller.claims.tenant. Each of its values has its own records.
    #[schemars(length(min = 1))]
    pub by: Option<String>,
    /// Default: keep. `release` is for a tool that has no side effect when it returns an error.
    pub on_tool_error: Option<OnToolError>,
    /// Default: block. `retry` is for an upstream that deduplicates by itself.
    pub on_unknown: Option<OnUnknown>,
    pub verify: Option<Verify>,
}

/// How the gateway finds out what became of a write whose outcome is unknown.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Verify {
    /// A CEL condition that is true if the write has taken effect. It can also read `lookups` and `write.started`.
    pub done: String,
    /// A CEL condition that is true if the write has had no effect so far. Without it, the write is never sent again.
    pub not_run: Option<String>,
    /// The longest that an effect can take to show in the lookups. Default: the upstream's `max_duration`.
    pub not_run_after: Option<HumanDuration>,
}

impl Idempotency {
    /// An operation's settings, with its tool's for what they leave out. Otherwise an operation's `ttl` would drop a key
    /// that the tool derives, and with it the guard against duplicates.
    pub(super) fn over(self, tool: Self) -> Self {
        let key = self.key.or(tool.key);
        let is_derived = matches!(key, Some(Key::Derived { .. }));
        Self {
            key,
            argument: self.argument.or(tool.argument),
            ttl: self.ttl.or(tool.ttl),
            scope: self.scope.or(tool.scope.filter(|_| is_derived)),
            by: self.by.or(tool.by),
            on_tool_error: self.on_tool_error.or(tool.on_tool_error),
            on_unknown: self.on_unknown.or(tool.on_unknown),
            verify: self.verify.or(tool.verify),
        }
    }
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
    /// Counts the requests to all the upstreams of this file together. Otherwise each upstream has its own counters.
    #[serde(default)]
    pub across_upstreams: bool,
    pub per: HumanDuration,
    /// Shown to the caller when this limit refuses a request.
    pub reason: Option<String>,
    #[serde(default)]
    pub mode: Mode,
}

/// A filter takes values out of what a server sends. It has at least one of `remove`, `mask` and `max_size`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Filter {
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
    /// A CEL condition on the request. The filter applies where it holds or cannot be evaluated.
    pub when: Option<String>,
    /// Fields to take out. Each is a name, at any depth and in any letter case, or a JSONPath that starts with `$`.
    #[serde(default)]
    pub remove: Vec<String>,
    #[serde(default)]
    pub mask: Mask,
    /// Text beyond this size is cut. A result whose structured content is larger is withheld.
    pub max_size: Option<ByteCount>,
    /// Shown to the caller when this filter withholds or cuts a result.
    pub reason: Option<String>,
    #[serde(default)]
    pub mode: Mode,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Mask {
    /// Fields whose values become "[MASKED]". They are written as under `remove`.
    pub fields: Vec<String>,
    /// Kinds of values, which are found in any text.
    pub kinds: Vec<Kind>,
    /// Regular expressions, whose matches become [MASKED].
    pub patterns: Vec<String>,
}

/// A call of a read tool, which the gateway makes when a condition needs its value.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Lookup {
    /// A tool with `effect: read`, or TOOL#OPERATION.
    #[schemars(length(min = 1))]
    pub tool: String,
    /// Default: the upstream of the call that is being decided.
    pub upstream: Option<String>,
    /// Each value is a CEL expression over `caller`, `tool`, `args` and `now`.
    #[serde(default)]
    pub arguments: IndexMap<String, LookupArgument>,
    /// How long a value is used again for the same caller and arguments. Default: 0s.
    pub cache: Option<HumanDuration>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum LookupArgument {
    Expression(String),
    Number(serde_json::Number),
    Boolean(bool),
}

/// A label on calls. The rules find it in `seen` when they decide the same caller's later calls.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Label {
    /// Any name of up to 64 characters. `toolgate flows` reads untrusted, private and outbound.
    #[schemars(length(min = 1, max = 64))]
    pub label: String,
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
    /// A CEL condition on the request. The label applies where it holds or cannot be evaluated.
    pub when: Option<String>,
}
