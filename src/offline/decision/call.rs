//! A request as a test, a command line or an audit line describes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, FixedOffset};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::caller::Caller;
use crate::config::Config;
use crate::config::auth::API_KEY_ISSUER;
use crate::json::{self, Object, ParsedObject};
use crate::policy::{Facts, Fetched, Policy, TargetKind, TargetPolicy, ToolName};
use crate::text::quoted;

/// A caller as a test or a command line describes it.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct CallerSpec {
    /// As policies name it. Default: the config's first issuer of tokens, else api-key.
    pub issuer: Option<String>,
    /// Default: someone.
    pub subject: Option<String>,
    pub roles: Vec<String>,
    pub scopes: Vec<String>,
    pub claims: Object,
}

/// What a person says when the call needs a confirmation or an approval.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ConfirmAnswer {
    Accept,
    Decline,
}

#[derive(Clone)]
pub(crate) struct OfflineCall {
    pub upstream: String,
    pub caller: Arc<Caller>,
    pub kind: TargetKind,
    /// The request subscribes to a resource and does not read it.
    pub is_subscription: bool,
    pub name: String,
    pub arguments: ParsedObject,
    pub now: DateTime<FixedOffset>,
    /// What each budget has already counted.
    pub spent: BTreeMap<String, f64>,
    pub answer: Option<ConfirmAnswer>,
    pub approval: Option<ConfirmAnswer>,
    /// `seen`, and the values of lookups. With `write_started`, the call is the retry of a write whose outcome is unknown.
    pub given: Fetched,
}

impl CallerSpec {
    pub(crate) fn into_caller(self, config: &Config) -> Caller {
        let issuer = self.issuer.as_deref().or(token_issuers(config).next()).unwrap_or(API_KEY_ISSUER);
        let caller = Caller::new(issuer, self.subject.as_deref().unwrap_or("someone"));
        Caller { roles: self.roles, scopes: self.scopes, claims: self.claims, ..caller }
    }
}

impl OfflineCall {
    /// Turns a name that is written as `TOOL#OPERATION` into the call that a client would make.
    pub(crate) fn with_named_operation(mut self, policy: &Policy) -> Result<Self, String> {
        let ToolName { tool, operation: Some(operation) } = policy.read_tool_name(&self.name) else { return Ok(self) };
        let operations = policy.tool(tool).settings.operations.clone();
        let Some(operations) = operations.filter(|_| self.kind == TargetKind::Tool) else { return Ok(self) };
        let argument = &operations.argument;
        if self.arguments.edit().entry(argument).or_insert(operation.into()) != operation {
            return Err(format!(
                "the name has the operation {}, and the argument `{argument}` has another",
                quoted(operation)
            ));
        }
        self.name = tool.to_owned();
        Ok(self)
    }

    /// The part of the policy that decides this call.
    pub(in crate::offline) fn policy_in(&self, policy: &Policy) -> Arc<TargetPolicy> {
        policy.for_call(self.kind, &self.name, self.arguments.members())
    }

    /// What conditions see. `validated` is the arguments after validation, if the call got that far.
    pub(in crate::offline) fn facts<'a>(&'a self, validated: Option<&'a Object>) -> Facts<'a> {
        let arguments = validated.unwrap_or(self.arguments.members());
        let arguments = (self.kind != TargetKind::Resource).then_some(arguments);
        Facts { arguments, ..Facts::at(self.now, &self.caller, self.kind, &self.name) }
    }
}

/// The text is kept, because the gateway refuses a number with more digits than the parsed value holds.
pub(crate) fn parse_arguments(text: &str) -> Result<ParsedObject, String> {
    match json::parse(text.as_bytes()).map_err(|error| error.to_string())? {
        Value::Object(object) => Ok(ParsedObject::new(object, text.trim().to_owned().into())),
        _ => Err("it must be a JSON object".to_owned()),
    }
}

/// The identity providers, as policies name them.
pub(super) fn token_issuers(config: &Config) -> impl Iterator<Item = &str> {
    let jwt = config.auth.jwt.iter().map(|jwt| jwt.name.as_ref().unwrap_or(&jwt.issuer));
    let introspection = config.auth.introspection.iter().map(|it| it.name.as_ref().unwrap_or(&it.issuer));
    jwt.chain(introspection).map(String::as_str)
}
