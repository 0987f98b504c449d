//! Which record a call belongs to, and the fingerprint of its arguments. Both are stored, so neither
//! calculation may change.

use serde_json::Value;

use crate::caller::Caller;
use crate::crypto::digest::{
    Hasher, {self},
};
use crate::json::canonical;
use crate::json::schema::violation::{
    Violation, {self},
};
use crate::policy::spec::Scope;
use crate::policy::{KeySource, TargetPolicy};
use crate::schema::{CONFIRM, ValidArguments};
use crate::store::RecordId;

/// Where in `_meta` a client can put the key.
pub(crate) const META_KEY: &str = "toolgate/idempotencyKey";

pub(crate) struct Key {
    pub id: RecordId,
    pub fingerprint: String,
}

impl Key {
    /// `None` for a call that takes no key, or may go without and does.
    pub(crate) fn of(
        (upstream, tool): (&str, &str),
        caller: &Caller,
        policy: &TargetPolicy,
        checked: &ValidArguments,
        in_meta: Option<&Value>,
    ) -> Result<Option<Self>, Violation> {
        let Some(settings) = &policy.settings.key else { return Ok(None) };
        let mut id = Hasher::new();
        id.field(upstream).field(tool).field(if settings.scope == Scope::Global { &[][..] } else { &caller.identity });
        match &settings.source {
            KeySource::Derived(names) => {
                let named = |(name, value): &(&String, &Value)| names.contains(name) && !value.is_null();
                id.field("derived").field(canonical::digest(checked.arguments().iter().filter(named)))
            }
            KeySource::Argument { name, required } => {
                let fault = |message| Err(Violation::new(violation::pointer("", name), message));
                match checked.key.as_ref().or(in_meta) {
                    Some(Value::String(key)) if (1..=255).contains(&key.chars().count()) => {
                        id.field("given").field(key)
                    }
                    Some(_) => return fault("must be a string of 1 to 255 characters"),
                    None if *required => {
                        return fault("is required: a new value for a new action, the same for a retry");
                    }
                    None => return Ok(None),
                }
            }
        };
        let is_the_gateways = |name: &str| {
            policy.settings.key_argument() == Some(name)
                || name == CONFIRM && policy.rules.have_flag()
                || policy.settings.inject.contains_key(name)
        };
        let fingerprint = canonical::digest(checked.arguments().iter().filter(|(name, _)| !is_the_gateways(name)));
        Ok(Some(Self { id: RecordId::new(&id.finish()), fingerprint: digest::short(&fingerprint) }))
    }
}
