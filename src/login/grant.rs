//! One connected account, as the store keeps it.

use serde::{Deserialize, Serialize};

use super::tokens::{Issuer, Tokens};

/// Times are in Unix milliseconds.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Grant {
    /// New with each login.
    pub id: String,
    pub connected_at: u64,
    /// The subject of the person who logged in.
    pub connected_by: String,
    pub issuer: Issuer,
    /// While a refresh is under way, the refresh token is not among them. Only the gateway that sends it has it.
    pub tokens: Tokens,
    /// Those that the last refresh has replaced. A server may still echo them, so they are redacted too.
    pub previous_tokens: Vec<String>,
    /// What the next login asks for: the scopes of this one, and those that the server has missed since.
    pub wanted_scopes: Vec<String>,
    /// How many of those, from the first on, the config named.
    pub configured_scopes: usize,
    /// How many of those this login has asked for.
    pub asked_scopes: usize,
    pub refresh: Option<RefreshClaim>,
    /// No refresh starts before this. It bounds how often a server's 401 or a provider's outage causes one.
    pub no_refresh_before: u64,
    /// Why the last refresh was not sent.
    pub outage: Option<String>,
}

/// Says that one gateway is refreshing the grant.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RefreshClaim {
    pub id: String,
    /// After this, the gateway is taken to have died.
    pub until: u64,
}

impl Grant {
    pub(super) fn is_due(&self, now: u64) -> bool {
        self.tokens.renew_at.is_some_and(|at| at <= now)
    }

    /// A refresh whose gateway has died ends the access token too, as one does whose answer is lost.
    pub(super) fn has_expired(&self, now: u64) -> bool {
        self.tokens.expires_at.is_some_and(|at| at <= now) || self.refresh.as_ref().is_some_and(|it| it.until <= now)
    }

    pub(super) fn is_being_refreshed(&self, now: u64) -> bool {
        self.refresh.as_ref().is_some_and(|claim| now < claim.until)
    }

    /// Whether only a new login can give a token.
    pub(super) fn has_ended(&self, now: u64) -> bool {
        self.has_expired(now) && self.tokens.refresh.is_none() && !self.is_being_refreshed(now)
    }

    pub(super) fn lacks_scopes(&self) -> bool {
        self.wanted_scopes.len() > self.asked_scopes
    }
}
