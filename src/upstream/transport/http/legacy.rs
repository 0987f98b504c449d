//! The HTTP+SSE transport of 2024-11-05: one long GET carries everything that the server sends.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Uri;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::reader::BodyReader;
use super::status;
use super::target::HttpTarget;
use crate::upstream::outcome::{Failure, FailureKind};
use crate::upstream::transport::demux::{Demux, Routed};
use crate::upstream::transport::meter::Recipient;

/// How many events, such as heartbeats, may come before the one that names the endpoint.
const MAX_EVENTS_BEFORE_ENDPOINT: usize = 16;

pub(crate) struct LegacyStream {
    pub demux: Arc<Demux>,
    /// Where the server wants messages to be posted.
    pub(super) post_uri: Uri,
    _reader_task: AbortOnDropHandle<()>,
}

impl LegacyStream {
    pub(in crate::upstream) async fn is_offered_at(target: &HttpTarget) -> bool {
        /// A server of another transport may open a stream and say nothing.
        const TIMEOUT: Duration = Duration::from_secs(2);
        let target = HttpTarget::without_session(target.endpoint.clone());
        matches!(tokio::time::timeout(TIMEOUT, Self::open(&target)).await, Ok(Ok(Some(_))))
    }

    /// `None` if the server does not speak this transport.
    pub(super) async fn open(target: &HttpTarget) -> Result<Option<Arc<Self>>, Failure> {
        let response = target.get(None).await?;
        if !response.status().is_success() {
            let denial = status::refusal(response.status(), response.headers()).filter(Failure::is_access_denied);
            return denial.map_or(Ok(None), Err);
        }
        let Some(mut reader) = target.reader(response) else { return Ok(None) };
        let Some(endpoint) = read_endpoint(&mut reader).await? else { return Ok(None) };
        let post_uri = resolve_in_same_origin(&target.endpoint.uri, &endpoint)
            .ok_or_else(|| Failure::new(FailureKind::Rejected, "the server wants messages posted to another origin"))?;
        let demux = Arc::new(Demux::new(false));
        reader.set_recipient(Recipient::behind(&demux));
        let reader_task = tokio::spawn(route_messages(reader, demux.clone()));
        Ok(Some(Arc::new(Self { demux, post_uri, _reader_task: AbortOnDropHandle::new(reader_task) })))
    }
}

async fn read_endpoint(reader: &mut BodyReader) -> Result<Option<Bytes>, Failure> {
    for _ in 0..=MAX_EVENTS_BEFORE_ENDPOINT {
        match reader.next_event().await? {
            Some(event) if event.kind == "endpoint" => return Ok(Some(event.data)),
            Some(_) => {}
            None => break,
        }
    }
    Ok(None)
}

async fn route_messages(mut reader: BodyReader, demux: Arc<Demux>) {
    let failure = loop {
        let inbound = match reader.next_message().await {
            Ok(Some(inbound)) => inbound,
            Ok(None) => break Failure::unreachable("the stream ended"),
            Err(failure) => break failure,
        };
        let size = inbound.size();
        if demux.route(inbound) != Routed::AwaitedResponse {
            reader.throttle(size).await;
        }
    };
    demux.close(failure);
}

/// Each POST carries the gateway's credential, so the server may not direct it to another origin.
fn resolve_in_same_origin(base: &Uri, reference: &[u8]) -> Option<Uri> {
    let base = Url::parse(&base.to_string()).ok()?;
    let url = base.join(str::from_utf8(reference).ok()?).ok().filter(|url| url.origin() == base.origin())?;
    url.as_str().parse().ok()
}
