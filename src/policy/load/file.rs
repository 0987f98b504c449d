//! Compiles one policy file. Each entry is compiled on its own, so that one error does not hide the others.

use std::sync::Arc;

use indexmap::IndexSet;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::conflicts::{check_approvers, check_issuers_exist, check_rule_issuers};
use crate::config::Config;
use crate::crypto::digest::{self, Digest};
use crate::policy::filter::ResultFilter;
use crate::policy::label::Label;
use crate::policy::limit::{Budget, RateLimit};
use crate::policy::lookup::Lookup;
use crate::policy::rules::Rule;
use crate::policy::shared_counters::SharedCounters;
use crate::policy::source::Source;
use crate::policy::spec;
use crate::policy::tools::ToolEntry;
use crate::yaml::{Document, Problem, Problems, Shape};

/// The entries of one file that compiled.
pub(super) struct CompiledFile {
    /// The upstreams that the file applies to, with `*` expanded.
    pub upstreams: Vec<String>,
    pub rules: Vec<Arc<Rule>>,
    pub tools: Vec<Arc<ToolEntry>>,
    pub rate_limits: Vec<Arc<RateLimit>>,
    pub budgets: Vec<Arc<Budget>>,
    pub filters: Vec<Arc<ResultFilter>>,
    pub lookups: Vec<Arc<Lookup>>,
    pub labels: Vec<Arc<Label>>,
    /// The digest of the parsed document.
    pub digest: Digest,
}

impl CompiledFile {
    pub(super) fn compile(document: Document, shape: &Shape, config: &Config, problems: &mut Problems) -> Self {
        let mut malformed = Vec::new();
        for (pointer, problem) in shape.check(&document) {
            malformed.push(pointer);
            problems.push(problem);
        }
        let upstreams = upstream_names(&document, config, problems);
        let shared = SharedCounters::of_file(document.path(), &config.policy_path(), upstreams.clone());
        let mut compiler =
            SectionCompiler { document: &document, kept: Arc::new(document.text_only()), malformed, problems };
        let rules = compiler.compile("rules", |_, spec, source| {
            let rule = Rule::compile(spec, source)?;
            check_rule_issuers(&rule, config)?;
            check_approvers(&rule, config)?;
            Ok(rule)
        });
        let tools = compiler.compile("tools", |name, spec, source| ToolEntry::compile(name, spec, source, config));
        let rate_limits = compiler.compile("rate_limits", |_, spec, source| RateLimit::compile(spec, source, &shared));
        let budgets = compiler.compile("budgets", |_, spec, source| Budget::compile(spec, source, &shared));
        let filters = compiler.compile("filters", |_, spec, source| {
            let filter = ResultFilter::compile(spec, source)?;
            check_issuers_exist(&filter.audience, &filter.source, config)?;
            Ok(filter)
        });
        let lookups = compiler.compile("lookups", |name, spec, source| Lookup::compile(name, spec, source, config));
        let labels = compiler.compile("labels", |_, spec, source| Label::compile(spec, source));
        for limit in rate_limits.iter().map(|rate| &rate.limit).chain(budgets.iter().map(|budget| &budget.limit)) {
            if let Err(problem) = check_issuers_exist(limit.audience(), &limit.source, config) {
                problems.push(problem);
            }
        }
        let digest = digest::sha256(document.value().to_string().as_bytes());
        Self { upstreams, rules, tools, rate_limits, budgets, filters, lookups, labels, digest }
    }
}

struct SectionCompiler<'a> {
    document: &'a Document,
    /// The copy that the compiled entries keep.
    kept: Arc<Document>,
    /// JSON pointers to the values that do not fit the file's schema. Their errors are already reported.
    malformed: Vec<String>,
    problems: &'a mut Problems,
}

impl SectionCompiler<'_> {
    /// Compiles each well-formed entry of a top-level list or mapping. `compile_entry` gets the entry's index or key.
    fn compile<S: DeserializeOwned, T>(
        &mut self,
        section: &str,
        compile_entry: impl Fn(&str, S, Source) -> Result<T, Problem>,
    ) -> Vec<Arc<T>> {
        let entries: Vec<(String, &Value)> = match &self.document.value()[section] {
            Value::Array(items) => items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
            Value::Object(members) => members.iter().map(|(name, member)| (name.clone(), member)).collect(),
            _ => Vec::new(),
        };
        let mut compiled = Vec::new();
        for (key, value) in entries {
            let at = self.document.at("").key(section).key(&key);
            if self.malformed.iter().any(|pointer| is_within(pointer, &at.pointer)) {
                continue;
            }
            let source = Source { document: self.kept.clone(), pointer: at.pointer.clone() };
            let spec = S::deserialize(value).map_err(|error| at.error(error.to_string()));
            match spec.and_then(|spec| compile_entry(&key, spec, source)) {
                Ok(entry) => compiled.push(Arc::new(entry)),
                Err(problem) => self.problems.push(problem),
            }
        }
        compiled
    }
}

/// Whether `pointer` points at `parent` or at something inside it.
fn is_within(pointer: &str, parent: &str) -> bool {
    pointer.strip_prefix(parent).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Reads the file's `upstream` key, and reports each name that the config does not have.
fn upstream_names(document: &Document, config: &Config, problems: &mut Problems) -> Vec<String> {
    let value = &document.value()["upstream"];
    let names = match spec::Upstreams::deserialize(value) {
        Ok(spec::Upstreams::One(name)) => vec![name],
        Ok(spec::Upstreams::Several(names)) => names,
        Err(_) => Vec::new(),
    };
    for (index, name) in names.iter().enumerate() {
        if name != "*" && !config.upstreams.contains_key(name) {
            let at = document.at("/upstream");
            let at = if value.is_array() { at.key(index) } else { at };
            let problem = at.error(format!("the config has no upstream `{name}`"));
            problems.push(match config.endpoints.get(name) {
                Some(endpoint) => problem.help(format!(
                    "`{name}` is an endpoint, and policies belong to its upstreams: write {}",
                    Value::from_iter(endpoint.upstreams.iter().cloned())
                )),
                None => problem.suggest(name, config.upstreams.keys().map(String::as_str)),
            });
        }
    }
    if names.iter().any(|name| name == "*") {
        return config.upstreams.keys().cloned().collect();
    }
    IndexSet::<String>::from_iter(names).into_iter().collect()
}
