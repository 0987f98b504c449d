//! A tool's settings, merged from every entry whose name or pattern matches it.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

use super::entry::ToolEntry;
use super::fragment::SchemaFragment;
use super::operations::Operations;
use super::verify::Verify;
use crate::config::Template;
use crate::policy::condition::Expression;
use crate::policy::matching::ToolName;
use crate::policy::spec::{Idempotency, Key, KeyNeed, OnToolError, OnUnknown, Scope, ToolEffect};

const DEFAULT_KEY_ARGUMENT: &str = "idempotencyKey";
const DEFAULT_KEY_TTL: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub(crate) struct ToolSettings {
    /// The same for a tool that has the `operation` setting and for each of its operations.
    pub operations: Option<Arc<Operations>>,
    pub effect: Option<ToolEffect>,
    pub fragments: Vec<Arc<SchemaFragment>>,
    pub closed: bool,
    pub coerce: bool,
    /// `None` for a read, and for a write that takes no key.
    pub key: Option<Arc<KeySettings>>,
    pub inject: IndexMap<String, Template>,
    pub timeout: Option<Duration>,
    pub validate_output: bool,
    /// Arguments that are taken to fit the schemas. Only the offline commands name any, for values they cannot know.
    pub assumed_valid: Vec<String>,
}

/// How a tool's idempotency key is obtained, and how its records are kept.
pub(crate) struct KeySettings {
    pub source: KeySource,
    pub ttl: Duration,
    pub scope: Scope,
    /// Reads only the caller. Each of its values has its own records.
    pub by: Option<Arc<Expression>>,
    pub on_tool_error: OnToolError,
    pub on_unknown: OnUnknown,
    pub verify: Option<Arc<Verify>>,
}

pub(crate) enum KeySource {
    /// The caller sends the key in this argument.
    Argument { name: String, required: bool },
    /// The key is computed from the values of these arguments.
    Derived(Vec<String>),
}

impl ToolSettings {
    /// Takes each setting from the most specific entry that has it, and an operation's entries before its tool's. The
    /// schemas of all matching entries apply.
    pub(in crate::policy) fn resolve(entries: &[Arc<ToolEntry>], name: ToolName, closed_by_default: bool) -> Self {
        let mut matching: Vec<_> = entries.iter().filter(|entry| name.is_matched_by(&entry.pattern)).collect();
        matching.sort_by_key(|entry| (!entry.pattern.matches(name.tool), entry.specificity()));
        let specs = || matching.iter().rev().map(|entry| &entry.spec);
        let effect = specs().find_map(|spec| spec.effect);
        // Merged by itself. Otherwise a tool's own `ttl` would drop the `by` that a pattern sets for all tools.
        let by = matching.iter().rev().find_map(|entry| entry.records_by.clone());
        let idempotency_of = |is_tool: bool| {
            let mut own = matching.iter().rev().filter(|entry| entry.pattern.matches(name.tool) == is_tool);
            own.find_map(|entry| entry.spec.idempotency.clone())
        };
        let idempotency = idempotency_of(false).into_iter().chain(idempotency_of(true)).reduce(Idempotency::over);
        let wanted = idempotency.as_ref().and_then(|merged| merged.verify.as_ref());
        let has_wanted =
            |entry: &&&Arc<ToolEntry>| entry.spec.idempotency.as_ref().and_then(|own| own.verify.as_ref()) == wanted;
        let verify = matching.iter().find(has_wanted).and_then(|entry| entry.verify.clone());
        let key = match (effect, idempotency) {
            (Some(ToolEffect::Read), _) | (None, None) => None,
            (_, idempotency) => KeySettings::new(idempotency.unwrap_or_default(), by, verify).map(Arc::new),
        };
        Self {
            operations: None,
            effect,
            key,
            fragments: matching.iter().filter_map(|entry| entry.fragment.clone()).collect(),
            closed: specs().find_map(|spec| spec.closed).unwrap_or(closed_by_default),
            coerce: specs().find_map(|spec| spec.coerce).unwrap_or(false),
            // Merged for each argument. Otherwise a tool's own `inject` would drop, say, the `tenant` of a pattern.
            inject: matching.iter().flat_map(|entry| entry.inject.clone()).collect(),
            timeout: specs().find_map(|spec| spec.timeout).map(|timeout| timeout.0),
            validate_output: specs().find_map(|spec| spec.validate_output).unwrap_or(false),
            assumed_valid: Vec::new(),
        }
    }

    pub(in crate::policy) fn plain_read() -> Self {
        Self { effect: Some(ToolEffect::Read), ..Self::resolve(&[], ToolName::whole(""), false) }
    }

    pub(crate) fn is_read(&self) -> bool {
        self.effect == Some(ToolEffect::Read)
    }

    pub(crate) fn verify(&self) -> Option<&Verify> {
        self.key.as_ref()?.verify.as_deref()
    }

    /// The argument in which the caller sends the key.
    pub(crate) fn key_argument(&self) -> Option<&str> {
        match &self.key.as_ref()?.source {
            KeySource::Argument { name, .. } => Some(name),
            KeySource::Derived(_) => None,
        }
    }
}

impl KeySettings {
    /// `None` under `key: none`.
    fn new(spec: Idempotency, by: Option<Arc<Expression>>, verify: Option<Arc<Verify>>) -> Option<Self> {
        let name = spec.argument.unwrap_or_else(|| DEFAULT_KEY_ARGUMENT.to_owned());
        let source = match spec.key.unwrap_or(Key::Given(KeyNeed::Required)) {
            Key::Given(KeyNeed::None) => return None,
            Key::Given(need) => KeySource::Argument { name, required: need == KeyNeed::Required },
            Key::Derived { from } => KeySource::Derived(from),
        };
        let ttl = spec.ttl.map_or(DEFAULT_KEY_TTL, |ttl| ttl.0);
        Some(Self {
            source,
            ttl,
            scope: spec.scope.unwrap_or_default(),
            by,
            on_tool_error: spec.on_tool_error.unwrap_or_default(),
            // A tool and its operation can each have one of the two, and the safer one then holds.
            on_unknown: spec.on_unknown.filter(|_| verify.is_none()).unwrap_or_default(),
            verify,
        })
    }
}
