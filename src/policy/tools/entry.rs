//! One entry under `tools`, compiled and checked.

use std::sync::Arc;

use indexmap::IndexMap;

use super::fragment::SchemaFragment;
use super::verify::Verify;
use crate::config::{Config, Template, TemplatePart};
use crate::policy::condition::Expression;
use crate::policy::source::Source;
use crate::policy::spec::{self, Key, KeyNeed, Scope, ToolEffect};
use crate::text::Pattern;
use crate::yaml::{Location, Problem};

/// The settings for the tools that one name or pattern matches.
pub(crate) struct ToolEntry {
    pub pattern: Pattern,
    pub fragment: Option<Arc<SchemaFragment>>,
    pub inject: IndexMap<String, Template>,
    /// The compiled `idempotency.by`.
    pub records_by: Option<Arc<Expression>>,
    pub verify: Option<Arc<Verify>>,
    pub spec: spec::Tool,
    pub source: Source,
}

impl ToolEntry {
    pub(in crate::policy) fn compile(
        name: &str,
        mut spec: spec::Tool,
        source: Source,
        config: &Config,
    ) -> Result<Self, Problem> {
        let at = source.at();
        check_idempotency(&spec, &at.key("idempotency"))?;
        let records_by = compile_records_by(&spec, &at.key("idempotency").key("by"))?;
        let verify =
            spec.idempotency.as_ref().map(|idempotency| Verify::compile(name, idempotency, &at.key("idempotency")));
        let verify = verify.transpose()?.flatten().map(Arc::new);
        if spec.timeout.is_some_and(|timeout| timeout.0.as_millis() == 0) {
            return Err(at.key("timeout").error("`timeout` must be at least 1ms"));
        }
        let mut inject = IndexMap::new();
        for (argument, text) in &spec.inject {
            inject.insert(argument.clone(), compile_injection(text, &at.key("inject").key(argument), config)?);
        }
        let fragment = match spec.schema.take() {
            Some(schema) => Some(Arc::new(SchemaFragment::compile(schema.into(), &at.key("schema"))?)),
            None => None,
        };
        Ok(Self { pattern: Pattern::new(name), fragment, inject, records_by, verify, spec, source })
    }

    pub(in crate::policy) fn specificity(&self) -> Specificity {
        Specificity { is_exact: self.pattern.is_exact(), length: self.pattern.as_str().chars().count() }
    }

    /// The first setting to which the two entries give different values, if some tool matches both.
    pub(in crate::policy) fn conflicting_setting(&self, other: &Self) -> Option<&'static str> {
        if !self.pattern.overlaps(&other.pattern) {
            return None;
        }
        let ours = &self.spec;
        let theirs = &other.spec;
        let injections_differ =
            ours.inject.iter().any(|(argument, value)| differ(&Some(value), &theirs.inject.get(argument)));
        let settings = [
            ("operation", differ(&ours.operation, &theirs.operation)),
            ("effect", differ(&ours.effect, &theirs.effect)),
            ("closed", differ(&ours.closed, &theirs.closed)),
            ("coerce", differ(&ours.coerce, &theirs.coerce)),
            ("idempotency", differ(&ours.idempotency, &theirs.idempotency)),
            ("timeout", differ(&ours.timeout, &theirs.timeout)),
            ("validate_output", differ(&ours.validate_output, &theirs.validate_output)),
            ("inject", injections_differ),
        ];
        settings.into_iter().find_map(|(setting, differs)| differs.then_some(setting))
    }
}

/// Orders entries by precedence: an exact name outranks a pattern, and a longer pattern outranks a shorter one.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::policy) struct Specificity {
    is_exact: bool,
    length: usize,
}

/// Whether both are set, and to different values.
fn differ<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> bool {
    a.is_some() && b.is_some() && a != b
}

fn check_idempotency(spec: &spec::Tool, at: &Location) -> Result<(), Problem> {
    let Some(idempotency) = &spec.idempotency else { return Ok(()) };
    if spec.effect == Some(ToolEffect::Read) {
        return Err(at.key_error("a tool with `effect: read` cannot have idempotency settings"));
    }
    if idempotency.scope == Some(Scope::Global) && !matches!(idempotency.key, Some(Key::Derived { .. })) {
        return Err(at.key("scope").error("`scope: global` requires `key: { from: [...] }`"));
    }
    if idempotency.ttl.is_some_and(|ttl| ttl.0.as_millis() == 0) {
        return Err(at.key("ttl").error("`ttl` must be at least 1ms"));
    }
    Ok(())
}

fn compile_records_by(spec: &spec::Tool, at: &Location) -> Result<Option<Arc<Expression>>, Problem> {
    let Some(idempotency) = &spec.idempotency else { return Ok(None) };
    let Some(source) = &idempotency.by else { return Ok(None) };
    if idempotency.key == Some(Key::Given(KeyNeed::None)) {
        return Err(at.error("`by` has no effect under `key: none`, which keeps no records"));
    }
    let by = Expression::compile(source, at)?;
    if by.varies_by_call() || by.reads_tool() {
        let help = "a retry must find its record; to make the key from arguments, use `key: { from: [...] }`";
        return Err(at.error("`by` may read only `caller`").help(help));
    }
    if by.source == "caller" || idempotency.scope != Some(Scope::Global) && !by.reads_claims() {
        let help = "each caller has separate records already; name a claim, such as caller.claims.tenant";
        return Err(at.error("`by` names nothing that tells one caller's tokens apart").help(help));
    }
    Ok(Some(Arc::new(by)))
}

fn compile_injection(text: &str, at: &Location, config: &Config) -> Result<Template, Problem> {
    let template = Template::parse(text).map_err(|cause| at.error(cause))?;
    if template.0.iter().any(|part| matches!(part, TemplatePart::Env(_))) {
        return Err(at
            .error("a policy cannot read the environment")
            .help("define a secret for the variable under `secrets` in the config, and inject that"));
    }
    match config.unknown_secret(at, &template) {
        Some(problem) => Err(problem),
        None => Ok(template),
    }
}
