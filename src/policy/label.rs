//! A label as a policy states it. The callers' lists of labels are in [`crate::labels`].

use std::sync::Arc;

use super::condition::{Expression, Facts};
use super::matching::Targets;
use super::source::Source;
use super::spec;
use crate::config::Config;
use crate::yaml::Problem;

pub(crate) struct Label {
    pub name: String,
    pub targets: Targets,
    pub when: Option<Expression>,
    pub source: Source,
}

impl Label {
    /// The result can hold text that an attacker wrote.
    pub(crate) const UNTRUSTED: &str = "untrusted";
    /// The result can hold data that must not leave.
    pub(crate) const PRIVATE: &str = "private";
    /// The request can carry data to someone outside.
    pub(crate) const OUTBOUND: &str = "outbound";
    /// The labels that `toolgate flows` reads.
    pub(crate) const STANDARD: [&str; 3] = [Self::UNTRUSTED, Self::PRIVATE, Self::OUTBOUND];

    pub(super) fn compile(spec: spec::Label, source: Source) -> Result<Self, Problem> {
        let at = source.at();
        let spec::Label { label: name, tools, resources, prompts, except, when } = spec;
        let targets = Targets::new(&spec::Targets { tools, resources, prompts, except });
        if targets.is_empty() {
            return Err(at.key("label").error("the label names no tool, resource or prompt"));
        }
        if name.contains(char::is_control) {
            return Err(at.key("label").error("a label cannot have a control character"));
        }
        let when = when.map(|when| Expression::compile(&when, &at.key("when"))).transpose()?;
        Ok(Self { name, targets, when, source })
    }

    /// A label also applies where its `when` cannot be evaluated.
    pub(crate) fn applies(&self, facts: Facts) -> bool {
        self.when.as_ref().is_none_or(|when| when.catches(facts) != Ok(false))
    }
}

/// Compiles the config's `labels.by`. It is `None` where each caller has one list.
pub(super) fn compile_partition(config: &Config) -> Result<Option<Arc<Expression>>, Problem> {
    let Some(source) = config.labels.partition() else { return Ok(None) };
    let at = config.at("/labels/by");
    let by = Expression::compile(source, &at)?;
    if by.varies_by_call() || by.reads_tool() || !by.reads_caller() {
        let help = "a caller could start a fresh list with anything that it chooses; name a claim, such as \
                    caller.claims.run_id";
        return Err(at.error("`by` must read `caller`, and nothing else").help(help));
    }
    Ok(Some(Arc::new(by)))
}
