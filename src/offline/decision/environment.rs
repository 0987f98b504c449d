//! The environment in which the offline commands decide. No rate limit has been reached, tools are as the lock file has
//! them, and every secret that the caller could have exists.

use std::sync::Arc;

use http::HeaderValue;

use super::call::{OfflineCall, token_issuers};
use super::unknowns::Unknowns;
use crate::catalog::Tool;
use crate::catalog::pins::LockFile;
use crate::config::{Template, TemplatePart};
use crate::credentials::{MissingSecret, is_plain_file_name};
use crate::gateway::{Environment, RequestError, messages};
use crate::limits::{Cause, CountRate};
use crate::names::UpstreamName;
use crate::offline::project::Project;
use crate::policy::{Authorized, Expression, Facts, Holder, Policy, RateLimit, TargetKind, TargetPolicy};
use crate::redact::Redactor;
use crate::upstream::Failure;

pub(super) struct OfflineEnvironment<'a> {
    pub project: &'a Project,
    pub call: &'a OfflineCall,
    pub unknowns: &'a Unknowns,
    pub upstream: UpstreamName,
    pub policy: &'a Policy,
    /// Gives a part of the policy as it is under the scenario that is being decided.
    pub under_scenario: &'a dyn Fn(&TargetPolicy) -> TargetPolicy,
}

impl OfflineEnvironment<'_> {
    /// Fails as sending would, if the caller's values cannot go into the upstream's headers.
    pub(super) fn check_sending(&self) -> Result<(), RequestError> {
        self.check_credentials()?;
        for (name, template) in &self.project.config.upstreams[&self.call.upstream].headers {
            if HeaderValue::from_bytes(self.fill(template)?.as_bytes()).is_err() {
                return Err(no_credential(format!("the value for the header {name} has a control character")));
            }
        }
        Ok(())
    }

    fn check_credentials(&self) -> Result<(), RequestError> {
        for template in self.project.config.upstreams[&self.call.upstream].templates() {
            self.fill(template)?;
        }
        Ok(())
    }

    /// A reference to a secret, or to anything else that is unknown, stands in for its value.
    fn fill(&self, template: &Template) -> Result<String, RequestError> {
        let mut text = String::new();
        for part in &template.0 {
            match part {
                TemplatePart::Text(literal) => text += literal,
                TemplatePart::Caller(path) => text += &self.caller_value(path)?,
                TemplatePart::Env(name) => text += &format!("${{env.{name}}}"),
                TemplatePart::Secret(name) => {
                    self.check_secret(name)?;
                    text += &format!("${{secrets.{name}}}");
                }
            }
        }
        Ok(text)
    }

    fn caller_value(&self, path: &str) -> Result<String, RequestError> {
        if self.unknowns.affect_caller_path(path) {
            return Ok("unknown".to_owned());
        }
        self.call.caller.text(path).ok_or_else(|| no_credential(format!("caller.{path} has no value")))
    }

    /// Fails if this caller cannot have the secret, whatever the files and the providers hold.
    fn check_secret(&self, name: &str) -> Result<(), RequestError> {
        let config = &self.project.config;
        let Some(secret) = config.secrets.get(name) else { return Ok(()) };
        if let Some(path) = secret.caller_path()
            && !is_plain_file_name(&self.caller_value(&path)?)
        {
            return Err(no_credential(format!("caller.{path} is not a plain file name")));
        }
        if secret.token_exchange.is_some() && !token_issuers(config).any(|issuer| issuer == self.call.caller.issuer) {
            return Err(no_credential("the caller has no identity provider's token to exchange".to_owned()));
        }
        Ok(())
    }
}

fn no_credential(cause: String) -> RequestError {
    Failure::from(MissingSecret::ForCaller(cause)).into()
}

impl CountRate for OfflineEnvironment<'_> {
    async fn count(&self, _: &RateLimit, _: Holder<'_>) -> Result<(), Cause> {
        Ok(())
    }
}

impl Environment for OfflineEnvironment<'_> {
    fn upstream(&self) -> &UpstreamName {
        &self.upstream
    }

    fn policy_for(&self, kind: TargetKind, name: &str) -> Arc<TargetPolicy> {
        Arc::new((self.under_scenario)(&self.policy.for_target(kind, name)))
    }

    fn policy_for_operation(&self, tool: &TargetPolicy, operation: &str) -> Arc<TargetPolicy> {
        Arc::new((self.under_scenario)(&self.policy.operation(tool, operation)))
    }

    /// The definitions come from the lock file, so there is nothing to compare them with.
    fn lock_file(&self) -> Option<&LockFile> {
        None
    }

    async fn find_definition(&self, target: &Authorized) -> Result<Option<Arc<Tool>>, RequestError> {
        let target = target.target();
        if target.kind != TargetKind::Tool {
            return self.check_credentials().map(|()| None);
        }
        // Reports the credential errors that the running gateway would meet when it fetches the tool list.
        self.check_sending()?;
        let Some(tools) = self.project.pinned.get(&self.call.upstream) else { return Ok(None) };
        let tool = tools.get(&*target.name).ok_or_else(messages::unpinned_tool)?;
        // Without the arguments, the schema has nothing to check.
        let is_skipped = self.unknowns.arguments.is_all() && tool.schema.is_ok();
        Ok((!is_skipped).then(|| tool.clone()))
    }

    async fn render(&self, template: &Template, _: &mut Redactor) -> Result<String, RequestError> {
        self.fill(template)
    }

    /// A claim that an audit line lacks may have had a value.
    fn partition(&self, by: &Expression, facts: Facts) -> Result<String, String> {
        if self.unknowns.claims.is_all() && by.reads_claims() {
            return Ok("unknown".to_owned());
        }
        by.text(facts)
    }
}
