//! JSON Web Tokens, and the keys that verify them.

mod algorithm;
mod issuer;
mod key_cache;
mod key_set;
mod key_source;
mod refresher;
mod token;
mod verifier;

pub(super) use self::verifier::JwtVerifier;
