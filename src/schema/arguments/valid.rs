//! Arguments that have passed validation, and their encoding for the upstream.

use bytes::Bytes;
use serde_json::Value;

use crate::json::schema::violation::Violation;
use crate::json::{Object, ParsedObject};
use crate::text::truncate;

/// Arguments that have passed validation, after injection, coercion, defaults and removal of the gateway's own arguments.
pub(crate) struct ValidArguments {
    arguments: ParsedObject,
    /// What the caller put in the argument for the idempotency key.
    pub key: Option<Value>,
    /// Whether the caller sent `confirm: true`.
    has_flag: bool,
    omissions: Omissions,
}

/// What follows from the arguments that the caller left out.
#[derive(Default)]
pub(super) struct Omissions {
    /// `None` if no default of the policy was filled in.
    pub before_defaults: Option<ParsedObject>,
    /// Where the server would use a default that the policy does not allow.
    pub unsafe_ones: Vec<Violation>,
}

/// Why valid arguments still cannot be sent. Neither reason keeps a stored write from being replayed.
pub(crate) enum Unsendable {
    InexactNumber(Violation),
    UnsafeOmissions(Vec<Violation>),
}

/// Proof that arguments are valid and that their text says exactly what was checked. Only
/// [`ValidArguments::encode`] makes one.
pub(crate) struct EncodedArguments {
    text: Option<Bytes>,
}

impl ValidArguments {
    /// Only `ToolSignature::check` may call this, after every check has passed.
    pub(super) fn new(arguments: ParsedObject, key: Option<Value>, has_flag: bool) -> Self {
        Self { arguments, key, has_flag, omissions: Omissions::default() }
    }

    pub(super) fn with_omissions(self, omissions: Omissions) -> Self {
        Self { omissions, ..self }
    }

    pub(crate) fn parsed(&self) -> &ParsedObject {
        &self.arguments
    }

    pub(crate) fn members(&self) -> &Object {
        self.arguments.members()
    }

    /// The arguments without the policy's defaults. Record ids and fingerprints are made from these, so that a new
    /// default cannot make a stored write run again.
    pub(crate) fn before_defaults(&self) -> &Object {
        self.omissions.before_defaults.as_ref().unwrap_or(&self.arguments).members()
    }

    pub(crate) fn has_flag(&self) -> bool {
        self.has_flag
    }

    /// The text to forward. The checks saw each fraction as a 64-bit float, so a number with more digits than that
    /// holds is refused: a server could read it as a value that the checks would have refused.
    pub(crate) fn encode(&self) -> Result<EncodedArguments, Unsendable> {
        if !self.omissions.unsafe_ones.is_empty() {
            return Err(Unsendable::UnsafeOmissions(self.omissions.unsafe_ones.clone()));
        }
        let text = self.arguments.to_text().map_err(|path| {
            let message = "has more digits than can be checked; round it to 15 significant digits";
            Unsendable::InexactNumber(Violation::new(truncate(&path, 200), message))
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
