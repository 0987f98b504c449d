//! The checks that OpenID Connect asks of an ID token, besides its signature.

use serde_json::Value;

use super::token::UnverifiedJwt;
use crate::auth::claims::{check_not_before, strings, time_ms};
use crate::auth::rejection::Rejection;
use crate::clock::now_ms;

/// What the ID token of one sign-in must say.
pub(crate) struct ExpectedIdToken<'a> {
    /// The exact value of `iss`.
    pub issuer: &'a str,
    pub client_id: &'a str,
    pub nonce: &'a str,
}

impl ExpectedIdToken<'_> {
    pub(super) fn check(&self, jwt: &UnverifiedJwt) -> Result<(), Rejection> {
        let claims = &jwt.claims;
        let text = |name: &str| claims.get(name).and_then(Value::as_str);
        let audiences = Vec::from_iter(strings(claims.get("aud")));
        let is_issued_to_client = text("azp").map_or(audiences.len() == 1, |party| party == self.client_id);
        // A type such as `at+jwt` or `logout+jwt` names another purpose.
        let fault = if jwt.header_text("typ").is_some_and(|name| name.contains('+')) {
            "the token is not an ID token"
        } else if text("iss") != Some(self.issuer) {
            "the ID token is from another issuer"
        } else if !audiences.contains(&self.client_id) || !is_issued_to_client {
            "the ID token is for another client"
        } else if text("nonce") != Some(self.nonce) {
            "the ID token is for another sign-in"
        } else if time_ms(claims, "exp")?.is_none_or(|expires| expires <= now_ms()) {
            "the ID token has expired"
        } else {
            return check_not_before(claims);
        };
        Err(Rejection::invalid(fault))
    }
}
