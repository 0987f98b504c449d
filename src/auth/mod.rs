//! Authenticates a request's credentials as a [`Caller`](crate::caller::Caller). There is no
//! unauthenticated mode.

mod api_key;
mod audience;
mod authenticator;
mod certificate;
mod claims;
mod introspection;
mod jwt;
mod purpose;
mod rejection;
mod roles;
mod subject;
mod wait_limit;

pub(crate) use self::api_key::{GeneratedApiKey, caller_of_key};
pub(crate) use self::audience::audiences_allow_endpoint;
pub(crate) use self::authenticator::{Authenticator, bearer_token};
pub(crate) use self::jwt::ExpectedIdToken;
pub(crate) use self::rejection::Rejection;
