//! Outgoing connections: the HTTP client and TLS settings.

pub(crate) mod http_client;
pub(crate) mod tls;
