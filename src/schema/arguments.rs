//! Checks a call's arguments against the server's schema and the policy's.

use bytes::Bytes;
use serde_json::Value;

use super::outline::Outline;
use super::validation::{
    MAX_VIOLATIONS, {self},
};
use super::{InputSchema, coerce};
use crate::json::schema::violation::{
    Violation, {self},
};
use crate::json::{Object, ParsedObject, lookalike};
use crate::policy::TargetPolicy;
use crate::text::{closest, truncate};

pub(crate) const CONFIRM: &str = "confirm";

/// Everything that a tool's arguments are held to.
#[derive(Clone, Copy)]
pub(crate) struct ToolSignature<'a> {
    /// `None` only offline, for a tool that no lock file describes.
    pub server: Option<&'a InputSchema>,
    pub policy: &'a TargetPolicy,
}

/// Arguments that have passed validation, with everything injected, coerced and removed.
pub(crate) struct ValidArguments {
    arguments: ParsedObject,
    /// What the caller put in the argument for the idempotency key.
    pub key: Option<Value>,
    /// Whether the caller sent `confirm: true`.
    has_flag: bool,
}

/// Proof that arguments are valid and that their text says exactly what was checked. Only
/// [`ValidArguments::encode`] makes one.
pub(crate) struct EncodedArguments {
    text: Option<Bytes>,
}

#[derive(Debug)]
pub(crate) enum InvalidArguments {
    Arguments(Vec<Violation>),
    /// A value that the gateway filled in does not fit. The caller can do nothing about it.
    Injected(Violation),
}

impl ValidArguments {
    /// A prompt has no schema, so its arguments are only held to the spelling that the policy uses. The error is
    /// the name for which an argument could be mistaken.
    pub(crate) fn of_prompt<'p>(policy: &'p TargetPolicy, arguments: &ParsedObject) -> Result<Self, &'p str> {
        let read = policy.arguments_read();
        match arguments.members().keys().find_map(|key| lookalike::find(key, read.iter().copied())) {
            Some(meant) => Err(meant),
            None => Ok(Self { arguments: arguments.clone(), key: None, has_flag: false }),
        }
    }

    /// A resource takes no arguments.
    pub(crate) fn none() -> Self {
        Self { arguments: ParsedObject::default(), key: None, has_flag: false }
    }

    pub(crate) fn parsed(&self) -> &ParsedObject {
        &self.arguments
    }

    pub(crate) fn members(&self) -> &Object {
        self.arguments.members()
    }

    pub(crate) fn has_flag(&self) -> bool {
        self.has_flag
    }

    /// The text to forward. The checks saw each fraction as a 64-bit float, so a number with more digits than that
    /// holds is refused: a server could read it as one that they would not have passed.
    pub(crate) fn encode(&self) -> Result<EncodedArguments, Violation> {
        let text = self.arguments.to_text().map_err(|path| {
            Violation::new(
                truncate(&path, 200),
                "has more digits than can be checked; round it to 15 significant digits",
            )
        })?;
        Ok(EncodedArguments { text })
    }
}

impl EncodedArguments {
    /// `None` if the client sent no arguments and none were injected.
    pub(crate) fn into_text(self) -> Option<Bytes> {
        self.text
    }
}

impl<'a> ToolSignature<'a> {
    pub(crate) fn check(
        &self,
        arguments: &ParsedObject,
        injected: Vec<(String, String)>,
    ) -> Result<ValidArguments, InvalidArguments> {
        let mut arguments = arguments.clone();
        let settings = &self.policy.settings;
        let (declared, outline) = (self.declared(), self.outline());
        let mut violations = self.unwelcome(arguments.members(), &declared, &outline);
        if settings.coerce {
            coerce::members(arguments.edit(), &outline, 0);
        }
        for (name, value) in arguments.members() {
            nested_lookalikes(value, &|| violation::pointer("", name), &|| outline.property(name), &mut violations);
        }

        // The gateway's own arguments stay only where the server has one of the same name.
        let mut take = |name: &str| {
            let value = arguments.members().get(name)?.clone();
            if !declared.declares(name) {
                arguments.edit().shift_remove(name);
            }
            Some(value)
        };
        let key = settings.key_argument().and_then(&mut take).filter(|key| !key.is_null());
        let has_flag = match self.policy.rules.have_flag().then(|| take(CONFIRM)).flatten() {
            None | Some(Value::Null) => false,
            Some(Value::Bool(flag)) => flag,
            Some(Value::String(text)) if settings.coerce && (text == "true" || text == "false") => text == "true",
            Some(_) => {
                violations.push(Violation::new(violation::pointer("", CONFIRM), "must be a boolean"));
                false
            }
        };
        for (name, text) in injected {
            let mut value = Value::String(text.clone());
            coerce::convert(&mut value, &outline.property(&name), 1);
            arguments.insert(name, value, text);
        }

        let may_be_slow = self.server.is_some_and(|schema| schema.has_slow_pattern)
            || settings.fragments.iter().any(|fragment| fragment.has_slow_pattern);
        if let Some(violation) = may_be_slow.then(|| validation::too_slow(arguments.members(), &outline)).flatten() {
            return Err(InvalidArguments::Arguments(vec![violation]));
        }
        let is_injected = |violation: &Violation| {
            violation::segments(&violation.path).next().is_some_and(|name| settings.inject.contains_key(&name))
        };
        let validators = settings
            .fragments
            .iter()
            .map(|fragment| (&fragment.schema, &fragment.validator))
            .chain(self.server.map(|schema| (&schema.input, &schema.validator)));
        let (of_injected, of_sent): (Vec<_>, Vec<_>) = validators
            .flat_map(|(schema, validator)| validation::find(schema, validator, arguments.value()))
            .partition(is_injected);
        for violation in of_sent {
            // An argument that is refused outright needs no second verdict.
            if !violations.iter().any(|known| {
                *known == violation || known.path == violation.path && violation.message == "is not accepted"
            }) {
                violations.push(violation);
            }
        }
        violations.truncate(MAX_VIOLATIONS);
        violations.iter_mut().for_each(|violation| violation.path = truncate(&violation.path, 200).into_owned());
        match of_injected.into_iter().next() {
            _ if !violations.is_empty() => Err(InvalidArguments::Arguments(violations)),
            Some(violation) => Err(InvalidArguments::Injected(violation)),
            None => Ok(ValidArguments { arguments, key, has_flag }),
        }
    }

    /// The arguments that the gateway adds to the listed schema.
    pub(crate) fn own_arguments(&self) -> impl Iterator<Item = &'a str> + Clone {
        self.policy.settings.key_argument().into_iter().chain(self.policy.rules.have_flag().then_some(CONFIRM))
    }

    /// What the server declares.
    pub(crate) fn declared(&self) -> Outline<'a> {
        Outline::of(self.server.map(|schema| &schema.input))
    }

    /// What the server or the policy declares.
    pub(crate) fn outline(&self) -> Outline<'a> {
        let fragments = self.policy.settings.fragments.iter().map(|fragment| &fragment.schema);
        Outline::of(self.server.map(|schema| &schema.input).into_iter().chain(fragments))
    }

    /// Top-level arguments that may not be sent at all.
    fn unwelcome(&self, arguments: &Object, declared: &Outline, outline: &Outline) -> Vec<Violation> {
        let settings = &self.policy.settings;
        let visible = declared.names().filter(|name| !settings.inject.contains_key(*name)).chain(self.own_arguments());
        let guarded = outline.names().chain(self.own_arguments()).chain(settings.inject.keys().map(String::as_str));
        let fault = |name: &String| {
            if settings.inject.contains_key(name) {
                return Some("is not accepted".to_owned());
            }
            if visible.clone().any(|known| known == name) {
                return None;
            }
            let refused = settings.closed && self.server.is_some() || lookalike::find(name, guarded.clone()).is_some();
            refused.then(|| not_accepted(name, visible.clone()))
        };
        let faults = arguments.keys().filter_map(|name| Some((name, fault(name)?))).take(MAX_VIOLATIONS);
        faults.map(|(name, fault)| Violation::new(violation::pointer("", name), fault)).collect()
    }
}

fn not_accepted<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    match closest(&truncate(name, 200), known) {
        Some(meant) => format!("is not accepted; the name is {meant}"),
        None => "is not accepted".to_owned(),
    }
}

/// The path and the outline are worked out only for values that can hold keys.
fn nested_lookalikes<'a>(
    value: &Value,
    path: &dyn Fn() -> String,
    outline: &dyn Fn() -> Outline<'a>,
    found: &mut Vec<Violation>,
) {
    if !value.is_object() && !value.is_array() || found.len() >= MAX_VIOLATIONS {
        return;
    }
    let outline = outline();
    if outline.is_empty() {
        return;
    }
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        nested_lookalikes(item, &|| format!("{}/{index}", path()), &|| outline.item(index), found);
    }
    for (name, member) in value.as_object().into_iter().flatten() {
        let path = || violation::pointer(&path(), name);
        match lookalike::find(name, outline.names()) {
            Some(meant) if found.len() < MAX_VIOLATIONS => {
                found.push(Violation::new(path(), format!("is not accepted; the name is {meant}")))
            }
            _ => nested_lookalikes(member, &path, &|| outline.property(name), found),
        }
    }
}
