//! JSON Web Tokens, and the keys that verify them.

mod key_cache;
mod key_set;
mod verifier;

pub(super) use self::verifier::JwtVerifier;
