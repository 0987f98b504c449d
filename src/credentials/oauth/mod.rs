//! Access tokens that the gateway obtains for upstreams: its own, or one for each caller.

mod endpoint;
mod source;

pub(super) use self::endpoint::GrantType;
pub(super) use self::source::TokenSource;
