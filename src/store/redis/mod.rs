//! The store in Redis, which several gateway replicas can share.
//!
//! A record and its tokens share a hash tag, as do a counter and its receipts. No script touches
//! both a record and a counter, so their keys spread over a Cluster's slots.

mod client;
mod connection;
mod connector;
mod script;
mod store;

pub(super) use self::connector::Connector;
pub(super) use self::store::RedisStore;
