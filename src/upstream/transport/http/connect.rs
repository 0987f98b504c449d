//! Makes links to an HTTP server, and opens and closes its sessions.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};
use url::Url;

use super::legacy::LegacyStream;
use super::streamable;
use super::target::{HttpEndpoint, HttpTarget};
use crate::cache::{BoundedMap, bounded_map};
use crate::config::{self, Config};
use crate::crypto::digest::Digest;
use crate::mcp::headers::{self, Headers};
use crate::net::http_client::{HttpClient, SentFlag};
use crate::net::tls;
use crate::upstream::link::Link;
use crate::upstream::outcome::{Failure, FailureKind, SendFailure};
use crate::upstream::protocol::client_profile::ClientProfile;
use crate::upstream::protocol::encoding::next_id;
use crate::upstream::protocol::handshake;
use crate::upstream::protocol::negotiation::{Negotiated, ServerInfo};
use crate::upstream::protocol::session::{Peer, RemoteSession, UpstreamSession};
use crate::upstream::redaction::RedactionScope;
use crate::upstream::transport::channel::Channel;
use crate::upstream::transport::state::UpstreamState;

/// The statuses with which an HTTP+SSE server refuses a POST of `initialize` to its stream's URL.
const LEGACY_SERVER_STATUSES: [u16; 3] = [400, 404, 405];

pub(in crate::upstream) struct HttpTransport {
    url: Url,
    /// The endpoint without any configured header or query parameter.
    base: Arc<HttpEndpoint>,
    header_names: Vec<HeaderName>,
    query_names: Vec<String>,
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
        let client = match &settings.socket {
            Some(socket) => HttpClient::unix(config.path(socket)),
            None if url.scheme() == "https" => {
                let files = settings.tls.clone().unwrap_or_default();
                let [ca, cert, key] =
                    [files.ca_file, files.cert_file, files.key_file].map(|file| file.map(|file| config.path(file)));
                HttpClient::tcp(Some(tls::client(ca.as_deref(), cert.as_deref().zip(key.as_deref()))?))
            }
            None => HttpClient::tcp(None),
        };
        let uri = url.as_str().parse().map_err(|_| "the URL is not valid")?;
        let header_names: Result<_, _> = settings.headers.keys().map(|name| name.parse()).collect();
        Ok(Self {
            url,
            base: Arc::new(HttpEndpoint { client, uri, headers: Headers::new(), upstream }),
            header_names: header_names.map_err(|_| "a header name is not valid")?,
            query_names: settings.query.keys().cloned().collect(),
            endpoints: bounded_map(1024),
        })
    }

    /// A link, with the server's info if a session was opened for it. `values` are the rendered templates.
    pub(crate) async fn link(
        &self,
        peer: &Peer,
        values: Vec<String>,
        redaction: RedactionScope,
    ) -> Result<(Link, Option<ServerInfo>), Failure> {
        let endpoint = self.endpoint(peer, values)?;
        let Some(session) = &peer.session else {
            let remote = RemoteSession { epoch: 0, revision: peer.client.revision, id: None, stream: None };
            return Ok((link_in_session(endpoint, &remote, redaction), None));
        };
        match session.live_remote() {
            Some(remote) => Ok((link_in_session(endpoint, &remote, redaction), None)),
            None => Box::pin(open_session(session, &peer.client, endpoint, redaction)).await,
        }
    }

    pub(crate) async fn close(&self, peer: &Peer, values: Vec<String>) {
        if let Some(remote) = peer.session.as_ref().and_then(|session| session.take_remote())
            && remote.id.is_some()
            && let Ok(endpoint) = self.endpoint(peer, values)
        {
            streamable_target(endpoint, &remote).delete().await;
        }
    }

    fn endpoint(&self, peer: &Peer, values: Vec<String>) -> Result<Arc<HttpEndpoint>, Failure> {
        if values.is_empty() {
            return Ok(self.base.clone());
        }
        let key = peer.profile.credentials;
        if let Some(cached) = self.endpoints.lock().get(&key)
            && cached.values == values
        {
            return Ok(cached.endpoint.clone());
        }
        let endpoint = Arc::new(self.build_endpoint(&values)?);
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

fn link_in_session(endpoint: Arc<HttpEndpoint>, remote: &RemoteSession, redaction: RedactionScope) -> Link {
    let channel = match &remote.stream {
        Some(stream) => {
            let endpoint = HttpEndpoint { uri: stream.post_uri.clone(), ..Arc::unwrap_or_clone(endpoint) };
            Channel::Legacy { target: HttpTarget::without_session(Arc::new(endpoint)), stream: stream.clone() }
        }
        None => Channel::Streamable(streamable_target(endpoint, remote)),
    };
    Link::new(channel, remote.revision, remote.epoch, redaction)
}

fn streamable_target(endpoint: Arc<HttpEndpoint>, remote: &RemoteSession) -> HttpTarget {
    let session_id = remote.id.as_deref().and_then(|id| id.parse().ok());
    HttpTarget { endpoint, revision: Some(remote.revision), session_id }
}

/// Opens the server's side of `session`, unless a concurrent request does so first.
async fn open_session(
    session: &UpstreamSession,
    client: &ClientProfile,
    endpoint: Arc<HttpEndpoint>,
    redaction: RedactionScope,
) -> Result<(Link, Option<ServerInfo>), Failure> {
    let _opening = session.opening.lock().await;
    if let Some(remote) = session.live_remote() {
        return Ok((link_in_session(endpoint, &remote, redaction), None));
    }
    let (remote, info) = initialize(client, &endpoint, &redaction).await?;
    let link = link_in_session(endpoint, &remote, redaction);
    session.set_remote(remote);
    Ok((link, Some(info)))
}

/// Performs the handshake over Streamable HTTP or, if the server refuses the POST, over HTTP+SSE.
async fn initialize(
    client: &ClientProfile,
    endpoint: &Arc<HttpEndpoint>,
    redaction: &RedactionScope,
) -> Result<(RemoteSession, ServerInfo), Failure> {
    let mut remote = RemoteSession { epoch: next_id(), revision: client.revision, id: None, stream: None };
    let target = HttpTarget::without_session(endpoint.clone());
    let channel = Channel::Streamable(target.clone());
    let link = Link::new(channel, remote.revision, remote.epoch, redaction.clone());

    let request = handshake::initialize_request(client);
    let response = target.post(request.body, &request.headers, &SentFlag::default()).await;
    let response = response.map_err(SendFailure::into_failure)?;
    let status = response.status().as_u16();
    let session_id = response.headers().get(headers::SESSION_ID).and_then(|id| id.to_str().ok()).map(str::to_owned);
    let on_message = |inbound| link.dispatch(inbound, request.id, &drop);
    let response = streamable::read_response(&target, response, request.id, &on_message).await;

    match link.interpret(response.into()).outcome.into_reply().and_then(handshake::parse_reply) {
        Ok(Negotiated { info, revision }) => {
            remote.revision = revision;
            remote.id = session_id;
            handshake::send_initialized(&link_in_session(endpoint.clone(), &remote, redaction.clone())).await?;
            Ok((remote, info))
        }
        Err(failure) if LEGACY_SERVER_STATUSES.contains(&status) => {
            remote.stream = Some(LegacyStream::open(&target).await?.ok_or(failure)?);
            let link = link_in_session(endpoint.clone(), &remote, redaction.clone());
            let Negotiated { info, revision } = handshake::initialize(&link, client).await?;
            remote.revision = revision;
            Ok((remote, info))
        }
        Err(failure) => Err(failure),
    }
}
