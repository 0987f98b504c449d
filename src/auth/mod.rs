//! Authenticates a request's credentials as a [`Caller`](crate::caller::Caller). There is no
//! unauthenticated mode.

mod api_key;
mod authenticator;
mod certificate;
mod claims;
mod introspection;
mod jwt;
mod rejection;
mod wait_limit;

pub(crate) use self::api_key::GeneratedApiKey;
pub(crate) use self::authenticator::Authenticator;
pub(crate) use self::rejection::Rejection;
