//! A pooled HTTP/1.1 client. It follows no redirect, so a credential goes only to the configured URL.
//!
//! It has its own pool because a write's record depends on knowing, for every failure, whether any of the
//! request was sent. The pool in hyper-util does not always report that.

mod client;
mod connection;
mod dial;
mod media_type;
mod pool;
#[cfg(test)]
mod tests;
mod tunnel;

pub(crate) use self::client::{HttpClient, Repeatable, SendError, SentFlag, USER_AGENT};
pub(crate) use self::media_type::has_media_type;
