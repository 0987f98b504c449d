//! Which secrets to take out of what one server sends.

use std::sync::Arc;

use crate::caller::Caller;
use crate::credentials::LiveSecrets;
use crate::redact::Redactor;

#[derive(Clone)]
pub(in crate::upstream) struct RedactionScope {
    /// Those that were in force, or were sent, when the request or the process began.
    pub given: Redactor,
    caller: Arc<Caller>,
    in_force: LiveSecrets,
}

impl RedactionScope {
    pub(in crate::upstream) fn new(given: Redactor, caller: Arc<Caller>, in_force: LiveSecrets) -> Self {
        Self { given, caller, in_force }
    }

    /// For a stream or a process, which outlives the secrets that it began with.
    pub(in crate::upstream) fn current(&self) -> Redactor {
        let mut redactor = self.in_force.redactor(&self.caller);
        redactor.extend(&self.given);
        redactor
    }
}
