//! JSON Web Tokens, and the keys that verify them.

mod algorithm;
mod id_token;
mod issuer;
mod key_cache;
mod key_set;
mod key_source;
mod refresher;
mod token;
mod verifier;

pub(crate) use self::id_token::ExpectedIdToken;
pub(super) use self::verifier::JwtVerifier;
