//! Access tokens that the gateway obtains for upstreams: its own, or one for each caller.

mod endpoint;
mod sent;
mod source;

pub(super) use self::endpoint::GrantType;
pub(crate) use self::endpoint::stated_lifetime;
pub(crate) use self::sent::{SentTokens, TokenStanding};
pub(super) use self::source::TokenSource;
