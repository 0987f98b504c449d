//! The store in Redis, which several gateway replicas can share.
//!
//! A record and its tokens share a hash tag, as do a counter and its receipts. No script touches
//! both a record and a counter, so their keys spread over a Cluster's slots.

mod address;
mod client;
mod cluster;
mod connection;
mod connector;
mod node;
mod primary;
mod refusals;
mod releases;
mod replicas;
mod script;
mod sentinel;
mod store;

pub(super) use self::connector::Connector;
pub(super) use self::store::RedisStore;
