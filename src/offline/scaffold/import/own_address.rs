//! Tells whether a URL in a client's file leads to the gateway that is being set up.

use std::net::{IpAddr, SocketAddr};

use serde_json::Value;
use url::{Host, Url};

use super::names::IMPORT_ENDPOINT;
use super::variables::fill;
use crate::config::{Template, address};
use crate::offline::scaffold::config::DEFAULT_PORT;

pub(super) struct OwnAddress {
    listen: Option<SocketAddr>,
    public_url: Option<Url>,
    /// The names that are served under `/mcp/`.
    names: Vec<String>,
}

impl OwnAddress {
    /// `config` need not be a valid config yet.
    pub(super) fn of(config: &Value) -> Self {
        let setting = |key: &str| fill(&Template::parse(config[key].as_str()?).ok()?).ok();
        let listen = setting("listen").unwrap_or_else(|| format!("127.0.0.1:{DEFAULT_PORT}"));
        let sections = ["upstreams", "endpoints"].into_iter().filter_map(|key| config[key].as_object());
        let names = sections.flat_map(|section| section.keys().cloned()).chain([IMPORT_ENDPOINT.to_owned()]);
        let public_url = setting("public_url").and_then(|url| url.parse().ok());
        Self { listen: address(&listen).ok(), public_url, names: names.collect() }
    }

    /// Whether the URL is that of one of the gateway's endpoints.
    pub(super) fn serves(&self, url: &Url) -> bool {
        let public_url = self.public_url.iter().filter(|public| public.origin() == url.origin());
        let mut bases =
            public_url.map(|public| public.path().trim_end_matches('/')).chain(self.listens_at(url).then_some(""));
        let path = url.path().trim_end_matches('/');
        bases.any(|base| self.names.iter().any(|name| path == format!("{base}/mcp/{name}")))
    }

    pub(super) fn listens_at(&self, url: &Url) -> bool {
        let Some(listen) = self.listen else { return false };
        let is_local = |ip: IpAddr| ip.is_loopback() || ip.is_unspecified();
        let ip: IpAddr = match url.host() {
            Some(Host::Ipv4(ip)) => ip.into(),
            Some(Host::Ipv6(ip)) => ip.into(),
            Some(Host::Domain("localhost")) => [127, 0, 0, 1].into(),
            _ => return false,
        };
        url.port_or_known_default() == Some(listen.port())
            && (ip == listen.ip() || is_local(ip) && is_local(listen.ip()))
    }
}
