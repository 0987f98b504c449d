//! Which secrets to take out of what one server sends.

use std::sync::Arc;

use super::Shared;
use crate::caller::Caller;
use crate::secrets::Redactor;

#[derive(Clone)]
pub(super) struct Censor {
    /// Those that were in force, or were sent, when the request or the process began.
    pub given: Redactor,
    caller: Arc<Caller>,
    shared: Arc<Shared>,
}

impl Censor {
    pub(super) fn new(given: Redactor, caller: Arc<Caller>, shared: Arc<Shared>) -> Self {
        Self { given, caller, shared }
    }

    /// For a stream or a process, which outlives the secrets that it began with.
    pub(super) fn current(&self) -> Redactor {
        let mut redactor = self.shared.secrets().redactor(Some(&self.caller));
        redactor.extend(&self.given);
        redactor
    }
}
