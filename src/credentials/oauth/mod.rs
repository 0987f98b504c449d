//! Access tokens that the gateway obtains for upstreams: its own, or one for each caller.

mod source;

pub(super) use self::source::TokenSource;
