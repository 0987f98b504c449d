//! A tool's settings, gathered from every entry whose name or pattern matches it.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

use super::fragment::Fragment;
use super::source::Source;
use super::spec::{
    Idempotency, Key, KeyNeed, OnToolError, OnUnknown, Scope, ToolEffect, {self},
};
use crate::config::{Config, Template, TemplatePart};
use crate::text::Pattern;
use crate::yaml::{HumanDuration, Problem};

/// One entry under `tools`.
pub(crate) struct ToolEntry {
    pub pattern: Pattern,
    pub fragment: Option<Arc<Fragment>>,
    pub inject: IndexMap<String, Template>,
    pub spec: spec::Tool,
    pub source: Source,
}

pub(crate) struct Settings {
    pub effect: Option<ToolEffect>,
    pub fragments: Vec<Arc<Fragment>>,
    pub closed: bool,
    pub coerce: bool,
    /// `None` for a read, and for a write that takes no key.
    pub key: Option<Arc<KeySettings>>,
    pub inject: IndexMap<String, Template>,
    pub timeout: Option<Duration>,
}

pub(crate) struct KeySettings {
    pub source: KeySource,
    pub ttl: Duration,
    pub scope: Scope,
    pub on_tool_error: OnToolError,
    pub on_unknown: OnUnknown,
}

pub(crate) enum KeySource {
    Argument { name: String, required: bool },
    Derived(Vec<String>),
}

impl Settings {
    pub(super) fn resolve(entries: &[Arc<ToolEntry>], tool: &str, closed_by_default: bool) -> Self {
        let mut matching: Vec<_> = entries.iter().filter(|entry| entry.pattern.matches(tool)).collect();
        matching.sort_by_key(|entry| entry.rank());
        let specs = || matching.iter().rev().map(|entry| &entry.spec);
        let effect = specs().find_map(|spec| spec.effect);
        let key = match (effect, specs().find_map(|spec| spec.idempotency.clone())) {
            (Some(ToolEffect::Read), _) | (None, None) => None,
            (_, idempotency) => KeySettings::new(idempotency.unwrap_or_default()).map(Arc::new),
        };
        Self {
            effect,
            key,
            fragments: matching.iter().filter_map(|entry| entry.fragment.clone()).collect(),
            closed: specs().find_map(|spec| spec.closed).unwrap_or(closed_by_default),
            coerce: specs().find_map(|spec| spec.coerce).unwrap_or(false),
            // Argument by argument, or one tool's own injection would drop a pattern's `tenant`.
            inject: matching.iter().flat_map(|entry| entry.inject.clone()).collect(),
            timeout: specs().find_map(|spec| spec.timeout).map(|span| span.0),
        }
    }

    pub(super) fn plain_read() -> Self {
        Self { effect: Some(ToolEffect::Read), ..Self::resolve(&[], "", false) }
    }

    pub(crate) fn is_read(&self) -> bool {
        self.effect == Some(ToolEffect::Read)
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
    fn new(spec: Idempotency) -> Option<Self> {
        let name = spec.argument.unwrap_or_else(|| "idempotencyKey".to_owned());
        let source = match spec.key.unwrap_or(Key::Given(KeyNeed::Required)) {
            Key::Given(KeyNeed::None) => return None,
            Key::Given(need) => KeySource::Argument { name, required: need == KeyNeed::Required },
            Key::Derived { from } => KeySource::Derived(from),
        };
        let ttl = spec.ttl.unwrap_or(HumanDuration::secs(24 * 3600)).0;
        Some(Self { source, ttl, scope: spec.scope, on_tool_error: spec.on_tool_error, on_unknown: spec.on_unknown })
    }
}

impl ToolEntry {
    pub(super) fn compile(name: &str, mut spec: spec::Tool, source: Source, config: &Config) -> Result<Self, Problem> {
        let at = source.at();
        if let Some(idempotency) = &spec.idempotency {
            let at = at.key("idempotency");
            if spec.effect == Some(ToolEffect::Read) {
                return Err(at.key_error("a read has no idempotency settings"));
            }
            if idempotency.scope == Scope::Global && !matches!(idempotency.key, Some(Key::Derived { .. })) {
                return Err(at.key("scope").error("`scope: global` goes only with `key: { from: [...] }`"));
            }
            if idempotency.ttl.is_some_and(|ttl| ttl.0.as_millis() == 0) {
                return Err(at.key("ttl").error("`ttl` must be at least 1ms"));
            }
        }
        if spec.timeout.is_some_and(|timeout| timeout.0.as_millis() == 0) {
            return Err(at.key("timeout").error("`timeout` must be at least 1ms"));
        }
        let mut inject = IndexMap::new();
        for (argument, text) in &spec.inject {
            let at = at.key("inject").key(argument);
            let template = Template::parse(text).map_err(|cause| at.error(cause))?;
            if template.0.iter().any(|part| matches!(part, TemplatePart::Env(_))) {
                return Err(at
                    .error("a policy cannot read the environment")
                    .help("name the variable under `secrets` in the config"));
            }
            config.unknown_secret(&at, &template).map_or(Ok(()), Err)?;
            inject.insert(argument.clone(), template);
        }
        let fragment =
            spec.schema.take().map(|schema| Fragment::compile(schema.into(), &at.key("schema"))).transpose()?;
        Ok(Self { pattern: Pattern::new(name), fragment: fragment.map(Arc::new), inject, spec, source })
    }

    /// An exact name beats a pattern, and a longer pattern a shorter one.
    pub(super) fn rank(&self) -> (bool, usize) {
        (self.pattern.is_exact(), self.pattern.as_str().chars().count())
    }

    /// The error for two entries of one rank that would set one tool's setting differently.
    pub(super) fn tie(&self, other: &Self) -> Option<Problem> {
        fn differ<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> bool {
            a.is_some() && b.is_some() && a != b
        }
        let (a, b) = (&self.spec, &other.spec);
        if !self.pattern.overlaps(&other.pattern) {
            return None;
        }
        let settings = [
            ("effect", differ(&a.effect, &b.effect)),
            ("closed", differ(&a.closed, &b.closed)),
            ("coerce", differ(&a.coerce, &b.coerce)),
            ("idempotency", differ(&a.idempotency, &b.idempotency)),
            ("timeout", differ(&a.timeout, &b.timeout)),
            ("inject", a.inject.iter().any(|(argument, value)| differ(&Some(value), &b.inject.get(argument)))),
        ];
        let (setting, _) = settings.into_iter().find(|(_, differs)| *differs)?;
        let message = format!(
            "`{}` at {} is just as specific and sets `{setting}` differently",
            other.pattern,
            other.source.at().origin()
        );
        Some(self.source.at().key(setting).error(message))
    }
}
