//! Which record a call belongs to, and the fingerprint of its arguments. Both are stored, so neither
//! calculation may change.

use std::sync::Arc;

use serde_json::Value;

use crate::caller::Caller;
use crate::crypto::digest::{self, Hasher};
use crate::json::canonical;
use crate::json::schema::violation::{self, Violation};
use crate::names::UpstreamName;
use crate::policy::spec::Scope;
use crate::policy::{KeySettings, KeySource, TargetPolicy};
use crate::schema::{CONFIRM, ValidArguments};
use crate::store::RecordId;

/// Where in `_meta` a client can put the key.
pub(crate) const META_KEY: &str = "toolgate/idempotencyKey";

/// Whether a call is a keyed write, and under which key. Only [`Self::of`] makes one, so no code can declare a
/// keyed write to be unkeyed.
pub(crate) struct Idempotency(pub(super) Option<WriteKey>);

#[derive(Clone)]
pub(super) struct WriteKey {
    pub id: RecordId,
    pub fingerprint: String,
    pub settings: Arc<KeySettings>,
}

impl Idempotency {
    /// `key_in_meta` is asked only for a tool that takes a key and got none among its arguments.
    pub(crate) fn of(
        upstream: &UpstreamName,
        caller: &Caller,
        policy: &TargetPolicy,
        arguments: &ValidArguments,
        key_in_meta: impl FnOnce() -> Option<Value>,
    ) -> Result<Self, Violation> {
        let Some(settings) = &policy.settings.key else { return Ok(Self(None)) };
        let owner = if settings.scope == Scope::Global { &[][..] } else { &caller.identity };
        let mut id = Hasher::new();
        id.field(upstream.as_str()).field(&*policy.target().name).field(owner);
        match &settings.source {
            KeySource::Derived(names) => {
                let is_named = |(name, value): &(&String, &Value)| names.contains(name) && !value.is_null();
                id.field("derived").field(canonical::digest(arguments.before_defaults().iter().filter(is_named)));
            }
            KeySource::Argument { name, required } => {
                let refuse = |message| Err(Violation::new(violation::pointer("", name), message));
                match arguments.key.clone().or_else(key_in_meta) {
                    Some(Value::String(key)) if (1..=255).contains(&key.chars().count()) => {
                        id.field("given").field(key);
                    }
                    Some(_) => return refuse("must be a string of 1 to 255 characters"),
                    None if *required => {
                        return refuse("is required: a new value for a new action, the same for a retry");
                    }
                    None => return Ok(Self(None)),
                }
            }
        }
        let id = RecordId::new(&id.finish());
        Ok(Self(Some(WriteKey { id, fingerprint: fingerprint(policy, arguments), settings: settings.clone() })))
    }

    /// `None` for a call without a key.
    pub(crate) fn record_id(&self) -> Option<&RecordId> {
        self.0.as_ref().map(|key| &key.id)
    }

    /// `None` for a call without a key.
    pub(crate) fn settings(&self) -> Option<&KeySettings> {
        self.0.as_ref().map(|key| &*key.settings)
    }
}

/// Leaves out the arguments that belong to the gateway: the key, the flag, and those that it injects.
fn fingerprint(policy: &TargetPolicy, arguments: &ValidArguments) -> String {
    let is_the_gateways = |name: &str| {
        policy.settings.key_argument() == Some(name)
            || name == CONFIRM && policy.rules.uses_confirm_flag()
            || policy.settings.inject.contains_key(name)
    };
    digest::short(&canonical::digest(arguments.before_defaults().iter().filter(|(name, _)| !is_the_gateways(name))))
}
