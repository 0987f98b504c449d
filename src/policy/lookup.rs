//! A lookup as a policy states it: a call that the gateway makes itself, so that a condition can use the answer.

use std::time::Duration;

use indexmap::IndexMap;

use super::condition::{Expression, Facts};
use super::source::Source;
use super::spec::{self, LookupArgument};
use crate::config::Config;
use crate::json::Object;
use crate::yaml::Problem;

pub(crate) struct Lookup {
    pub name: String,
    /// A tool's name, or TOOL#OPERATION.
    pub tool: String,
    /// `None` stands for the upstream of the call that is being decided.
    pub upstream: Option<String>,
    pub arguments: IndexMap<String, Expression>,
    pub cache: Duration,
    pub source: Source,
}

impl Lookup {
    /// The most lookups that one decision makes. Any further one has no value.
    pub(crate) const MAX_PER_CALL: usize = 8;

    pub(super) fn compile(name: &str, spec: spec::Lookup, source: Source, config: &Config) -> Result<Self, Problem> {
        let at = source.at();
        let is_identifier = name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
        if !is_identifier {
            let help = "use letters, digits and `_`, so that a condition can read it as `lookups.NAME`";
            return Err(at.key_error(format!("`{name}` cannot be the name of a lookup")).help(help));
        }
        if let Some(upstream) = spec.upstream.as_ref().filter(|upstream| !config.upstreams.contains_key(*upstream)) {
            let problem = at.key("upstream").error(format!("the config has no upstream `{upstream}`"));
            return Err(problem.suggest(upstream, config.upstreams.keys().map(String::as_str)));
        }
        if spec.tool.contains('*') {
            return Err(at.key("tool").error("a lookup calls one tool, and cannot have a pattern"));
        }
        let mut arguments = IndexMap::new();
        for (argument, value) in spec.arguments {
            let text = match value {
                LookupArgument::Expression(text) => text,
                LookupArgument::Number(number) => number.to_string(),
                LookupArgument::Boolean(flag) => flag.to_string(),
            };
            let expression = Expression::compile(&text, &at.key("arguments").key(&argument))?;
            arguments.insert(argument, expression);
        }
        let cache = spec.cache.map_or(Duration::ZERO, |cache| cache.0);
        Ok(Self { name: name.to_owned(), tool: spec.tool, upstream: spec.upstream, arguments, cache, source })
    }

    /// The upstream that is asked, for a call to `called`.
    pub(crate) fn upstream_for<'a>(&'a self, called: &'a str) -> &'a str {
        self.upstream.as_deref().unwrap_or(called)
    }

    /// The lookup's arguments for the call that `facts` describe.
    pub(crate) fn arguments_for(&self, facts: Facts) -> Result<Object, String> {
        let evaluate = |(name, expression): (&String, &Expression)| match expression.json(facts) {
            Ok(value) => Ok((name.clone(), value)),
            Err(cause) => Err(format!("its argument `{name}` cannot be evaluated ({cause})")),
        };
        self.arguments.iter().map(evaluate).collect()
    }
}
