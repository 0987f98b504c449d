//! The address of a Redis server that a sentinel or a Cluster node has named.

use std::fmt;

use redis::ConnectionAddr;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    host: String,
    port: u16,
    is_tls: bool,
}

impl Address {
    /// The server uses TLS if `source` does. An empty `host` stands for the host of `source`.
    pub(crate) fn named_by(source: &ConnectionAddr, host: &str, port: u16) -> Self {
        let host = match source {
            ConnectionAddr::Tcp(own, _) | ConnectionAddr::TcpTls { host: own, .. } if host.is_empty() => own,
            _ => host,
        };
        Self { host: host.to_owned(), port, is_tls: matches!(source, ConnectionAddr::TcpTls { .. }) }
    }

    pub(crate) fn to_redis(&self) -> ConnectionAddr {
        let Self { host, port, is_tls } = self.clone();
        if is_tls {
            ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }
        } else {
            ConnectionAddr::Tcp(host, port)
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}
