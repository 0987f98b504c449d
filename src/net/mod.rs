//! Outgoing connections: the HTTP client, proxies and TLS settings.

pub(crate) mod address;
pub(crate) mod http_client;
pub(crate) mod proxy;
mod self_signed;
mod tcp;
pub(crate) mod tls;
