//! Servers that are reached over HTTP, on TCP or a Unix socket.

mod endpoint;
pub(in crate::upstream) mod legacy;
mod reader;
pub(in crate::upstream) mod streamable;

use std::sync::Arc;

use http::{HeaderName, HeaderValue, Uri};
use url::Url;

pub(in crate::upstream) use self::endpoint::Endpoint;
use crate::config::{
    Config, {self},
};
use crate::json::RawObject;
use crate::mcp::{Revision, headers};
use crate::net::http_client::HttpClient;
use crate::net::tls;
use crate::upstream::link::{Link, Wire};
use crate::upstream::protocol::encoding::next_id;
use crate::upstream::protocol::negotiation;
use crate::upstream::redaction::RedactionScope;
use crate::upstream::{Credentials, Failure, FailureKind, Peer, RemoteSession, Shared};

pub(in crate::upstream) struct Transport {
    client: HttpClient,
    url: Url,
    uri: Uri,
    header_names: Vec<HeaderName>,
    query_names: Vec<String>,
    shared: Arc<Shared>,
}

impl Transport {
    pub(in crate::upstream) fn new(
        config: &Config,
        settings: &config::upstream::Upstream,
        shared: Arc<Shared>,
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
        Ok(Self {
            uri: url.as_str().parse().map_err(|_| "the URL is not valid")?,
            header_names: settings
                .headers
                .keys()
                .map(|name| name.parse())
                .collect::<Result<_, _>>()
                .map_err(|_| "a header name is not valid")?,
            query_names: settings.query.keys().cloned().collect(),
            client,
            url,
            shared,
        })
    }

    pub(in crate::upstream) async fn link(
        &self,
        peer: &Peer,
        credentials: Credentials,
    ) -> Result<(Link, Option<RawObject>), Failure> {
        let endpoint = self.endpoint(&credentials.values)?;
        let Some(session) = &peer.session else {
            let remote = RemoteSession { epoch: 0, revision: peer.client.revision, id: None, stream: None };
            return Ok((link(endpoint, &remote, credentials.censor), None));
        };
        let live = || {
            session
                .state
                .lock()
                .remote
                .clone()
                .filter(|remote| remote.stream.as_ref().is_none_or(|stream| !stream.board.is_closed()))
        };
        let _opening = match live() {
            Some(remote) => return Ok((link(endpoint, &remote, credentials.censor), None)),
            None => session.opening.lock().await,
        };
        let (remote, hello) = match live() {
            Some(remote) => (remote, None),
            None => Box::pin(handshake(peer, &endpoint, &credentials.censor))
                .await
                .map(|(remote, hello)| (remote, Some(hello)))?,
        };
        session.state.lock().remote = Some(remote.clone());
        Ok((link(endpoint, &remote, credentials.censor), hello))
    }

    pub(in crate::upstream) async fn close(&self, peer: &Peer, credentials: Credentials) {
        let remote = peer.session.as_ref().and_then(|session| session.state.lock().remote.take());
        if let (Some(remote), Ok(endpoint)) =
            (remote.filter(|remote| remote.id.is_some()), self.endpoint(&credentials.values))
            && let Wire::Streamable(endpoint) = link(endpoint, &remote, credentials.censor).wire
        {
            endpoint.delete().await;
        }
    }

    fn endpoint(&self, values: &[String]) -> Result<Endpoint, Failure> {
        let mut headers = Vec::with_capacity(self.header_names.len() + 2);
        let mut values = values.iter();
        for (name, text) in self.header_names.iter().zip(&mut values) {
            let invalid = |_| {
                Failure::new(
                    FailureKind::NoCredential,
                    format!("the value for the header {name} has a control character"),
                )
            };
            let mut value = HeaderValue::from_bytes(text.as_bytes()).map_err(invalid)?;
            value.set_sensitive(true);
            headers.push((name.clone(), value));
        }
        let uri = match self.query_names.is_empty() {
            true => self.uri.clone(),
            false => {
                let mut url = self.url.clone();
                url.query_pairs_mut().extend_pairs(self.query_names.iter().zip(values));
                url.as_str().parse().map_err(|_| Failure::new(FailureKind::NoCredential, "the query is too long"))?
            }
        };
        Ok(Endpoint::new(self.client.clone(), uri, headers, self.shared.clone()))
    }
}

fn link(endpoint: Endpoint, remote: &RemoteSession, censor: RedactionScope) -> Link {
    let wire = match &remote.stream {
        Some(stream) => Wire::Legacy(endpoint.at(stream.post_to.clone()), stream.clone()),
        None => {
            let session = remote.id.as_deref().and_then(|id| Some((headers::SESSION_ID, id.parse().ok()?)));
            Wire::Streamable(endpoint.with(session.into_iter().chain([revision_header(remote.revision)])))
        }
    };
    Link { wire, revision: remote.revision, epoch: remote.epoch, censor }
}

fn revision_header(revision: Revision) -> (HeaderName, HeaderValue) {
    (headers::PROTOCOL_VERSION, HeaderValue::from_static(revision.as_str()))
}

/// Opens a session over Streamable HTTP or, where the server refuses the POST, over HTTP+SSE.
async fn handshake(
    peer: &Peer,
    endpoint: &Endpoint,
    censor: &RedactionScope,
) -> Result<(RemoteSession, RawObject), Failure> {
    let mut remote = RemoteSession { epoch: next_id(), revision: peer.client.revision, id: None, stream: None };
    let unnamed = Link {
        wire: Wire::Streamable(endpoint.clone()),
        revision: remote.revision,
        epoch: remote.epoch,
        censor: censor.clone(),
    };
    let (opened, may_be_legacy) = streamable::initialize(&unnamed, endpoint, &peer.client).await;
    let failure = match opened {
        Ok((hello, revision, id)) => {
            let remote = RemoteSession { revision, id, ..remote };
            negotiation::confirm(&link(endpoint.clone(), &remote, censor.clone())).await?;
            return Ok((remote, hello));
        }
        Err(failure) if may_be_legacy => failure,
        Err(failure) => return Err(failure),
    };
    remote.stream = Some(legacy::EventStream::open(endpoint).await?.ok_or(failure)?);
    let (hello, revision) =
        negotiation::initialize(&link(endpoint.clone(), &remote, censor.clone()), &peer.client).await?;
    Ok((RemoteSession { revision, ..remote }, hello))
}
