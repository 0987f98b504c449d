//! What the provider said about one token. It is kept as it came, so that it can be checked again under
//! the rules of a later config.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::auth::claims::{ClaimRules, Grant, PresentedToken};
use crate::auth::rejection::Rejection;
use crate::json::Object;

pub(super) struct IntrospectionResponse {
    pub received_at: Instant,
    /// An error if the provider did not say that the token is active.
    claims: Result<Object, Rejection>,
    /// The result of the last successful check, which is reused while the rules are the same.
    accepted: Mutex<Option<AcceptedUnder>>,
}

struct AcceptedUnder {
    rules: Arc<ClaimRules>,
    grant: Grant,
}

impl IntrospectionResponse {
    pub(super) fn new(claims: Result<Object, Rejection>) -> Self {
        Self { received_at: Instant::now(), claims, accepted: Mutex::new(None) }
    }

    pub(super) fn check(&self, rules: &Arc<ClaimRules>, token: &PresentedToken) -> Result<Grant, Rejection> {
        if let Some(accepted) = &*self.accepted.lock()
            && Arc::ptr_eq(&accepted.rules, rules)
        {
            return Ok(accepted.grant.clone());
        }
        let claims = self.claims.as_ref().map_err(Rejection::clone)?;
        if claims.get("iss").is_some_and(|issuer| *issuer != rules.issuer) {
            return Err(Rejection::invalid("the token is from another issuer"));
        }
        let grant = rules.check(None, claims.clone(), token)?;
        *self.accepted.lock() = Some(AcceptedUnder { rules: rules.clone(), grant: grant.clone() });
        Ok(grant)
    }
}
