//! Compiles a policy from text.

use std::sync::Arc;

use crate::config::{Config, Environment};
use crate::policy::{Policies, Policy};
use crate::yaml::{Document, Problems};

/// `sections` is a policy file without its `version` and `upstream`. The upstream is named `orders`.
pub(crate) fn compile_policy(sections: &str) -> Arc<Policy> {
    let config = format!(
        "version: 1\nauth: {{ api_keys: [{{ subject: a, sha256: {} }}] }}\nupstreams: {{ orders: {{ command: [a] }} }}",
        "a".repeat(64)
    );
    let config = Document::parse("toolgate.yaml".as_ref(), config).unwrap();
    let mut problems = Problems::default();
    let config = Config::from_document(config, Environment::Required, &mut problems);
    let config = problems.or_fail(config).unwrap();

    let policy = Document::parse("policy.yaml".as_ref(), format!("version: 1\nupstream: orders\n{sections}")).unwrap();
    let mut problems = Problems::default();
    let policies = Policies::compile(&config, vec![policy], &mut problems);
    problems.or_fail(Some(policies)).unwrap().by_upstream["orders"].clone()
}
