//! The HTTP+SSE transport of 2024-11-05: one long GET carries everything that the server sends.

use std::sync::Arc;

use http::Uri;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::Endpoint;
use super::reader::Reader;
use crate::upstream::Failure;
use crate::upstream::transport::demux::Demux;

pub(in crate::upstream) struct EventStream {
    pub(in crate::upstream) board: Arc<Demux>,
    pub(super) post_to: Uri,
    _reading: AbortOnDropHandle<()>,
}

impl EventStream {
    /// `None` if the server does not speak this transport.
    pub(super) async fn open(endpoint: &Endpoint) -> Result<Option<Arc<Self>>, Failure> {
        let (head, body) = endpoint.get(None).await?.into_parts();
        let Some(mut reader) = Reader::new(&head.headers, body, endpoint.shared()).filter(|_| head.status.is_success())
        else {
            return Ok(None);
        };
        let Some(first) = reader.event().await?.filter(|event| event.kind == "endpoint") else { return Ok(None) };
        let post_to = same_origin(endpoint.uri(), &first.data)
            .ok_or_else(|| Failure::unusable("it wants messages posted to another origin"))?;
        let board = Arc::new(Demux::new(false));
        let reading = tokio::spawn({
            let board = board.clone();
            async move {
                board
                    .close(read(reader, &board).await.err().unwrap_or_else(|| Failure::unreachable("the stream ended")))
            }
        });
        Ok(Some(Arc::new(Self { board, post_to, _reading: AbortOnDropHandle::new(reading) })))
    }
}

async fn read(mut reader: Reader, board: &Demux) -> Result<(), Failure> {
    while let Some(inbound) = reader.message().await? {
        let size = inbound.size();
        if !board.route(inbound) {
            reader.pace(size).await;
        }
    }
    Ok(())
}

/// The gateway's credential goes along, so the server may not point anywhere else.
fn same_origin(base: &Uri, target: &[u8]) -> Option<Uri> {
    let base = Url::parse(&base.to_string()).ok()?;
    let target = base.join(str::from_utf8(target).ok()?).ok().filter(|target| target.origin() == base.origin())?;
    target.as_str().parse().ok()
}
