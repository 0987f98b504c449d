//! Opaque tokens, which are checked by asking their issuer (RFC 7662).

mod endpoint;
mod introspector;
mod response;
mod token_cache;

pub(super) use self::introspector::Introspector;
