//! Makes links to an HTTP server.

use std::sync::Arc;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue};
use url::Url;

use super::session;
use super::target::{HttpEndpoint, HttpTarget};
use crate::cache::{BoundedMap, bounded_map};
use crate::config::{self, Config};
use crate::crypto::digest::Digest;
use crate::mcp::headers::Headers;
use crate::net::http_client::HttpClient;
use crate::net::tls;
use crate::upstream::link::Link;
use crate::upstream::outcome::{Failure, FailureKind};
use crate::upstream::protocol::negotiation::ServerInfo;
use crate::upstream::protocol::peer::Peer;
use crate::upstream::redaction::RedactionScope;
use crate::upstream::transport::channel::Channel;
use crate::upstream::transport::state::UpstreamState;

pub(in crate::upstream) struct HttpTransport {
    url: Url,
    /// The endpoint without any configured header or query parameter.
    base: Arc<HttpEndpoint>,
    /// A login's `Authorization`, and then the configured headers.
    header_names: Vec<HeaderName>,
    query_names: Vec<String>,
    timeout: Duration,
    /// The latest endpoint for each value of a profile key's `credentials`.
    endpoints: BoundedMap<Option<Digest>, CachedEndpoint>,
}

struct CachedEndpoint {
    /// The rendered templates that the endpoint was built from. A secret can change at any time.
    values: Vec<String>,
    endpoint: Arc<HttpEndpoint>,
}

impl HttpTransport {
    pub(crate) fn new(
        config: &Config,
        settings: &config::upstream::Upstream,
        upstream: Arc<UpstreamState>,
    ) -> Result<Self, String> {
        let url = config::http_url(settings.url.as_deref().unwrap_or("http://localhost/mcp"))?;
        let proxies = config::proxy::rules(config.proxy_for(settings))?;
        let client = match &settings.socket {
            Some(socket) => HttpClient::unix(config.path(socket)),
            None if url.scheme() == "https" => {
                let files = settings.tls.clone().unwrap_or_default();
                let [ca, cert, key] =
                    [files.ca_file, files.cert_file, files.key_file].map(|file| file.map(|file| config.path(file)));
                let tls = tls::client(ca.as_deref(), cert.as_deref().zip(key.as_deref()))?;
                HttpClient::with_proxies(Some(tls), proxies)
            }
            None => HttpClient::with_proxies(None, proxies),
        };
        let uri = url.as_str().parse().map_err(|_| "the URL is not valid")?;
        let header_names: Result<_, _> = settings
            .login
            .iter()
            .map(|_| Ok(AUTHORIZATION))
            .chain(settings.headers.keys().map(|name| name.parse()))
            .collect();
        Ok(Self {
            url,
            base: Arc::new(HttpEndpoint { client, uri, headers: Headers::new(), connection: None, upstream }),
            header_names: header_names.map_err(|_| "a header name is not valid")?,
            query_names: settings.query.keys().cloned().collect(),
            timeout: settings.timeout(),
            endpoints: bounded_map(1024),
        })
    }

    /// A link, with the server's info if a session was opened for it. `values` are the rendered templates.
    pub(crate) async fn link(
        &self,
        peer: &Peer,
        values: Vec<String>,
        connection: Option<&str>,
        redaction: RedactionScope,
    ) -> Result<(Link, Option<ServerInfo>), Failure> {
        let endpoint = self.endpoint(peer, values, connection)?;
        let Some(session) = &peer.session else {
            let revision = peer.client.revision;
            let target = HttpTarget { revision: Some(revision), ..HttpTarget::without_session(endpoint) };
            return Ok((Link::new(Channel::Streamable(target), revision, 0, redaction), None));
        };
        match session
            .live_remote()
            .filter(|remote| !remote.health.is_in_doubt() && remote.connection == endpoint.connection)
        {
            Some(remote) => Ok((session::link(endpoint, &remote, redaction), None)),
            None => Box::pin(session::open(session, &peer.client, endpoint, redaction, self.timeout)).await,
        }
    }

    pub(crate) async fn close(&self, peer: &Peer, values: Vec<String>, connection: Option<&str>) {
        if let Some(remote) = peer.session.as_ref().and_then(|session| session.take_remote())
            && remote.id.is_some()
            && remote.connection.as_deref() == connection
            && let Ok(endpoint) = self.endpoint(peer, values, connection)
        {
            session::target(endpoint, &remote).delete().await;
        }
    }

    fn endpoint(
        &self,
        peer: &Peer,
        values: Vec<String>,
        connection: Option<&str>,
    ) -> Result<Arc<HttpEndpoint>, Failure> {
        if values.is_empty() {
            return Ok(self.base.clone());
        }
        let key = peer.profile.credentials;
        if let Some(cached) = self.endpoints.lock().get(&key)
            && cached.values == values
            && cached.endpoint.connection.as_deref() == connection
        {
            return Ok(cached.endpoint.clone());
        }
        let endpoint =
            Arc::new(HttpEndpoint { connection: connection.map(str::to_owned), ..self.build_endpoint(&values)? });
        self.endpoints.lock().put(key, CachedEndpoint { values, endpoint: endpoint.clone() });
        Ok(endpoint)
    }

    fn build_endpoint(&self, values: &[String]) -> Result<HttpEndpoint, Failure> {
        let mut endpoint = HttpEndpoint::clone(&self.base);
        let (header_values, query_values) = values.split_at(self.header_names.len());
        for (name, text) in self.header_names.iter().zip(header_values) {
            let Ok(mut value) = HeaderValue::from_bytes(text.as_bytes()) else {
                let cause = format!("the value for the header {name} has a control character");
                return Err(Failure::new(FailureKind::NoCredential, cause));
            };
            value.set_sensitive(true);
            endpoint.headers.push((name.clone(), value));
        }
        if !self.query_names.is_empty() {
            let mut url = self.url.clone();
            url.query_pairs_mut().extend_pairs(self.query_names.iter().zip(query_values));
            endpoint.uri =
                url.as_str().parse().map_err(|_| Failure::new(FailureKind::NoCredential, "the query is too long"))?;
        }
        Ok(endpoint)
    }
}
