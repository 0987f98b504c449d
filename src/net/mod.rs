//! Outgoing connections: the HTTP client, proxies and TLS settings.

pub(crate) mod address;
pub(crate) mod challenge;
pub(crate) mod forwarded;
pub(crate) mod http_client;
pub(crate) mod proxy;
pub(crate) mod reach;
mod self_signed;
mod tcp;
pub(crate) mod tls;
