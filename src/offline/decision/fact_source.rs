//! Gives an offline decision the `seen` and the lookups that came with its call.

use std::cell::RefCell;

use super::environment::OfflineEnvironment;
use super::outcome::{LookupResult, NeededLookup};
use crate::gateway::{Code, Environment, FactSource, RequestError, label_list, messages};
use crate::json::ParsedObject;
use crate::limits::WithinRates;
use crate::policy::{Facts, Lookup, LookupTool, LookupValue, TargetPolicy};
use crate::redact::Redactor;
use crate::schema::{InvalidArguments, ToolSignature};

pub(super) struct GivenFacts<'a> {
    pub environment: &'a OfflineEnvironment<'a>,
    pub needed: &'a RefCell<Vec<NeededLookup>>,
}

impl FactSource for GivenFacts<'_> {
    async fn seen(&self, policy: &TargetPolicy, facts: Facts<'_>) -> Result<Vec<String>, RequestError> {
        let _ = label_list(self.environment, policy, facts)?;
        Ok(self.environment.call.given.seen.clone().unwrap_or_default())
    }

    /// To the decision, a lookup whose value is not given is one whose server cannot be reached.
    async fn look_up(&self, lookup: &Lookup, facts: Facts<'_>, _: &WithinRates) -> Result<LookupValue, RequestError> {
        let call = self.environment.call;
        let upstream = lookup.upstream_for(&call.upstream);
        let arguments = self.checked_arguments(lookup, upstream, facts).await;
        let given = call.given.lookup(&lookup.name).cloned();
        let (result, why) = match (&arguments, &given) {
            (Err(cause), _) => (LookupResult::NoValue, cause.clone()),
            (Ok(_), None) => (LookupResult::NotGiven, "the decision needs its value".to_owned()),
            (Ok(_), Some(None)) => (LookupResult::NoValue, "null stands for an error of its tool".to_owned()),
            (Ok(_), Some(Some(_))) => (LookupResult::Given, "the decision needs its value".to_owned()),
        };
        self.needed.borrow_mut().push(NeededLookup {
            lookup: lookup.name.clone(),
            upstream: upstream.to_owned(),
            tool: lookup.tool.clone(),
            arguments: arguments.ok().map(|arguments| arguments.members().clone()),
            result,
            why,
        });
        match result {
            LookupResult::Given => Ok(given.flatten()),
            LookupResult::NoValue => Ok(None),
            LookupResult::NotGiven => Err(Code::UpstreamUnavailable.because("A lookup is not given.").into()),
        }
    }
}

impl GivenFacts<'_> {
    /// The error says why the gateway would not send the lookup.
    async fn checked_arguments(
        &self,
        lookup: &Lookup,
        upstream: &str,
        facts: Facts<'_>,
    ) -> Result<ParsedObject, String> {
        let project = self.environment.project;
        let tool = LookupTool::find(lookup, project.policy(upstream)?)?;
        let arguments = tool.complete(lookup.arguments_for(facts)?);
        let pinned = project.pinned.get(upstream).and_then(|tools| tools.get(&*tool.policy.target().name));
        let mut injected = Vec::new();
        for (name, template) in &tool.policy.settings.inject {
            let value = self.environment.render(template, &mut Redactor::default()).await;
            injected.push((name.clone(), value.map_err(|_| format!("the caller has no value to inject as `{name}`"))?));
        }
        let server = pinned.and_then(|pinned| pinned.schema.as_ref().ok());
        match (ToolSignature { server, policy: &tool.policy }).check(&arguments, injected) {
            Err(InvalidArguments::Arguments(violations)) => Err(format!(
                "its arguments are not valid: {}",
                messages::violations(violations).hint.unwrap_or_default()
            )),
            // The placeholder of an injected secret need not fit the schema.
            _ => Ok(arguments),
        }
    }
}
