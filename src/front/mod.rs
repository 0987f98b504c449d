//! The client side. Only this module knows how a client is reached and which protocol revision it speaks.
//!
//! `http` is the transport. `handshake` and `stateless` are the fronts for the two generations of MCP: each turns its
//! clients' requests into operations for the core, and the core's steps into what those clients understand.

mod handshake;
mod http;
mod resume;
mod service;
mod stateless;
mod stream_lifetime;
mod trace;

pub(crate) use self::http::{Body, Certificate, METADATA_PATH, resource_metadata};
pub(crate) use self::service::Front;
