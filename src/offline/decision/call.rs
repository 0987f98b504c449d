//! A request as a test, a command line or an audit line describes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, FixedOffset};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::caller::Caller;
use crate::config::Config;
use crate::config::auth::API_KEY_ISSUER;
use crate::json::{Object, ParsedObject};
use crate::policy::{Facts, TargetKind};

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

/// What the person says when the call needs a confirmation.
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
}

impl CallerSpec {
    pub(crate) fn into_caller(self, config: &Config) -> Caller {
        let issuer = self.issuer.as_deref().or(token_issuers(config).next()).unwrap_or(API_KEY_ISSUER);
        let caller = Caller::new(issuer, self.subject.as_deref().unwrap_or("someone"));
        Caller { roles: self.roles, scopes: self.scopes, claims: self.claims, ..caller }
    }
}

impl OfflineCall {
    /// What conditions see. `validated` is the arguments after validation, if the call got that far.
    pub(in crate::offline) fn facts<'a>(&'a self, validated: Option<&'a Object>) -> Facts<'a> {
        let arguments = validated.unwrap_or(self.arguments.members());
        let arguments = (self.kind != TargetKind::Resource).then_some(arguments);
        Facts { caller: &self.caller, kind: self.kind, name: &self.name, arguments, now: self.now }
    }
}

/// The identity providers, as policies name them.
pub(super) fn token_issuers(config: &Config) -> impl Iterator<Item = &str> {
    let jwt = config.auth.jwt.iter().map(|jwt| jwt.name.as_ref().unwrap_or(&jwt.issuer));
    let introspection = config.auth.introspection.iter().map(|it| it.name.as_ref().unwrap_or(&it.issuer));
    jwt.chain(introspection).map(String::as_str)
}
