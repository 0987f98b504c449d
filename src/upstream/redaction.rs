//! Which secrets to remove from what one server sends.

use std::sync::Arc;

use crate::caller::Caller;
use crate::credentials::LiveSecrets;
use crate::login::LoginTokens;
use crate::redact::Redactor;

#[derive(Clone)]
pub(super) struct RedactionScope {
    /// The secrets that were configured, or were sent, when the request or the process began.
    pub initial: Redactor,
    caller: Arc<Caller>,
    live_secrets: LiveSecrets,
    login: Option<LoginTokens>,
}

impl RedactionScope {
    pub(super) fn new(
        initial: Redactor,
        caller: Arc<Caller>,
        live_secrets: LiveSecrets,
        login: Option<LoginTokens>,
    ) -> Self {
        Self { initial, caller, live_secrets, login }
    }

    /// The initial secrets and the current ones. A stream or a process can outlive a rotation.
    pub(super) fn current(&self) -> Redactor {
        let mut redactor = self.live_secrets.redactor(&self.caller);
        redactor.extend(&self.initial);
        if let Some(login) = &self.login {
            login.add_latest_to(&mut redactor, &self.caller);
        }
        redactor
    }
}
