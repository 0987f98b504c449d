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
    /// The id that the record had under the caller's former identity.
    pub former_id: Option<RecordId>,
    /// For a derived key, the id that the record had before its tool was given the `operation` setting.
    pub id_without_operation: Option<RecordId>,
    pub fingerprint: String,
    /// The digest of the caller's claims that go to the server.
    pub claims: Option<String>,
    pub settings: Arc<KeySettings>,
}

/// What tells apart the tenants for whom one caller may write.
pub(crate) struct Tenancy {
    /// The value of `idempotency.by`. Each value has its own records.
    pub partition: Option<String>,
    /// The digest of the caller's claims that go to the server. A record answers only calls with the same one.
    pub claims: Option<String>,
}

pub(crate) enum KeyError {
    /// The key is missing or malformed.
    Invalid(Violation),
    /// `idempotency.by` has no value for this caller, for this reason.
    NoPartition(String),
}

impl Idempotency {
    /// `key_in_meta` is asked only for a tool that takes a key and got none among its arguments. `tenancy` is
    /// asked only for a call that has a key.
    pub(crate) fn of(
        upstream: &UpstreamName,
        caller: &Caller,
        policy: &TargetPolicy,
        arguments: &ValidArguments,
        key_in_meta: impl FnOnce() -> Option<Value>,
        tenancy: impl FnOnce(&KeySettings) -> Result<Tenancy, String>,
    ) -> Result<Self, KeyError> {
        let Some(settings) = &policy.settings.key else { return Ok(Self(None)) };
        let (kind, key) = match &settings.source {
            KeySource::Derived(names) => {
                let is_named = |(name, value): &(&String, &Value)| names.contains(name) && !value.is_null();
                ("derived", canonical::digest(arguments.before_defaults().iter().filter(is_named)).to_vec())
            }
            KeySource::Argument { name, required } => {
                let refuse = |message| Err(KeyError::Invalid(Violation::new(violation::pointer("", name), message)));
                match arguments.key.clone().or_else(key_in_meta) {
                    Some(Value::String(key)) if (1..=255).contains(&key.chars().count()) => ("given", key.into_bytes()),
                    Some(_) => return refuse("must be a string of 1 to 255 characters"),
                    None if *required => {
                        return refuse("is required: a new value for a new action, the same for a retry");
                    }
                    None => return Ok(Self(None)),
                }
            }
        };
        let Tenancy { partition, claims } = tenancy(settings).map_err(KeyError::NoPartition)?;
        let id_under = |owner: &[u8], operation: Option<&str>| {
            let mut id = Hasher::new();
            id.field(upstream.as_str()).field(&*policy.target().name).field(owner).field(kind).field(&key);
            if let Some(partition) = &partition {
                id.field(partition);
            }
            let id = id.finish();
            RecordId::new(&operation.map_or(id, |operation| digest::of_fields([&id[..], operation.as_bytes()])))
        };
        let (owner, former_id) = match settings.scope {
            Scope::Caller => (&caller.identity[..], caller.former_identity.map(|former| id_under(&former, None))),
            Scope::Global => (&[][..], None),
        };
        let operation = operation_outside_key(policy, settings);
        let id = id_under(owner, operation);
        let id_without_operation = operation.map(|_| id_under(owner, None));
        let fingerprint = fingerprint(policy, arguments);
        Ok(Self(Some(WriteKey {
            id,
            former_id,
            id_without_operation,
            fingerprint,
            claims,
            settings: settings.clone(),
        })))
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

/// The call's operation, if a derived key does not cover it. Closing and reopening one ticket would otherwise be one write.
/// A key that the caller chooses needs nothing more, since the operation is part of the fingerprint.
fn operation_outside_key<'a>(policy: &'a TargetPolicy, settings: &KeySettings) -> Option<&'a str> {
    let argument = &policy.settings.operations.as_ref()?.argument;
    let is_outside = matches!(&settings.source, KeySource::Derived(names) if !names.contains(argument));
    policy.target().operation.as_deref().filter(|_| is_outside)
}

/// Whether an argument is the key, the flag, or one that the gateway injects.
fn is_gateways_argument(policy: &TargetPolicy, name: &str) -> bool {
    policy.settings.key_argument() == Some(name)
        || name == CONFIRM && policy.rules.uses_confirm_flag()
        || policy.settings.inject.contains_key(name)
}

fn fingerprint(policy: &TargetPolicy, arguments: &ValidArguments) -> String {
    digest::short(&canonical::digest(
        arguments.before_defaults().iter().filter(|(name, _)| !is_gateways_argument(policy, name)),
    ))
}
