//! Refuses tokens that say that they are not access tokens. An issuer signs all its tokens with the same keys, and
//! answers for all of them at the same introspection endpoint.

use serde_json::Value;

use super::rejection::Rejection;
use crate::json::Object;
use crate::text::quoted;

/// The claims in which providers name a token's type: `typ` is Keycloak's, and `token_use` Cognito's and Hydra's.
const TYPE_CLAIMS: [&str; 3] = ["token_type", "token_use", "typ"];
/// The types in a JWT's header that an access token may have. Any other one names another purpose (RFC 8725).
const ACCESS_HEADER_TYPES: [&str; 5] = ["jwt", "jose", "jws", "at+jwt", "bearer"];
/// The types in a claim that an access token never has, besides those with `refresh` in them. No standard governs
/// these claims, so a value that is not known is let through.
const OTHER_CLAIM_TYPES: [&str; 6] = ["id", "serialized-id", "offline", "logout", "n_a", "authorization_code"];
/// Marks an OpenID Connect logout token, whose header need not have a type.
const LOGOUT_EVENT: &str = "http://schemas.openid.net/event/backchannel-logout";

pub(super) struct PurposeRule {
    /// The issuer's `token_type`, normalized. A token of this type is accepted whatever the type means.
    demanded: Option<String>,
}

impl PurposeRule {
    pub(super) fn new(token_type: Option<&str>) -> Self {
        Self { demanded: token_type.map(normalize) }
    }

    /// `header_type` is the `typ` in the header of a JWT.
    pub(super) fn check(&self, header_type: Option<&Value>, claims: &Object) -> Result<(), Rejection> {
        let header_type = match header_type {
            None | Some(Value::Null) => None,
            Some(Value::String(name)) => Some(normalize(name)),
            Some(_) => return Err(Rejection::invalid("the token's `typ` is not a string")),
        };
        let claim_types: Vec<_> =
            TYPE_CLAIMS.into_iter().filter_map(|name| claims.get(name)?.as_str()).map(normalize).collect();

        let in_header = header_type.iter().filter(|name| !ACCESS_HEADER_TYPES.contains(&name.as_str()));
        let in_claims = claim_types.iter().filter(|name| names_another_purpose(name));
        if let Some(name) = in_header.chain(in_claims).find(|name| Some(*name) != self.demanded.as_ref()) {
            return Err(Rejection::invalid(format!(
                "the token's type is {}, not that of an access token",
                quoted(name)
            )));
        }
        if claims.get("events").is_some_and(|events| events.get(LOGOUT_EVENT).is_some()) {
            return Err(Rejection::invalid("the token is a logout token"));
        }

        let Some(demanded) = &self.demanded else { return Ok(()) };
        // A media type such as `at+jwt` counts only in the header, where no custom claim can stand in for it.
        let is_in_claims = !demanded.ends_with("jwt") && claim_types.contains(demanded);
        if header_type.as_ref() == Some(demanded) || is_in_claims {
            return Ok(());
        }
        Err(Rejection::invalid(format!("the token does not have the token_type {}", quoted(demanded))))
    }
}

/// Whether some claim names the token's type.
pub(super) fn declares_type(claims: &Object) -> bool {
    TYPE_CLAIMS.into_iter().filter_map(|name| claims.get(name)?.as_str()).any(|name| !name.is_empty())
}

fn names_another_purpose(name: &str) -> bool {
    let short_name = name.strip_suffix("token").unwrap_or(name).trim_end_matches(['_', '-', ' ']);
    name.contains("refresh") || OTHER_CLAIM_TYPES.contains(&short_name)
}

/// Letter case does not matter, and neither does the prefix of a media type (RFC 7515) or of a URN (RFC 8693).
fn normalize(name: &str) -> String {
    let name = name.trim().to_ascii_lowercase();
    let prefixes = ["application/", "urn:ietf:params:oauth:token-type:"];
    prefixes.into_iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(&name).to_owned()
}
