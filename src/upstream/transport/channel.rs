//! One interface to the three transports.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;

use super::demux::{Delivery, Demux};
use super::http::{HttpTarget, LegacyStream, streamable};
use super::inbound::{Inbound, MessageSink, TransportOutcome};
use super::stdio::ProcessLease;
use crate::mcp::Method;
use crate::net::http_client::SentFlag;
use crate::upstream::outcome::{Failure, FailureKind, SendFailure};
use crate::upstream::protocol::encoding::EncodedRequest;

const BACKGROUND_POST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(in crate::upstream) enum Channel {
    Streamable(HttpTarget),
    /// The older HTTP+SSE transport: messages are posted to `target`, and all responses arrive on `stream`.
    Legacy {
        target: HttpTarget,
        stream: Arc<LegacyStream>,
    },
    Stdio(ProcessLease),
}

impl Channel {
    pub(crate) fn is_stdio(&self) -> bool {
        matches!(self, Self::Stdio(_))
    }

    /// Sends a request and waits for its response.
    pub(crate) async fn call(
        &self,
        request: &EncodedRequest,
        sent: &SentFlag,
        sink: MessageSink<'_>,
    ) -> TransportOutcome {
        let demux = match self {
            Self::Streamable(target) => return streamable::call(target, request, sent, sink).await,
            Self::Legacy { stream, .. } => &stream.demux,
            Self::Stdio(process) => process.demux(),
        };
        Box::pin(self.call_on_shared_stream(demux, request, sent, sink)).await.into()
    }

    /// Receives the messages that belong to no call. `Ok` means that the server has no stream for them.
    pub(crate) async fn listen(&self, sink: MessageSink<'_>) -> Result<(), Failure> {
        let demux = match self {
            Self::Streamable(target) => return streamable::listen(target, sink).await,
            Self::Legacy { stream, .. } => &stream.demux,
            Self::Stdio(process) => process.demux(),
        };
        let mut receiver = demux.register_listener()?;
        loop {
            match receiver.next().await {
                Delivery::Unsolicited(inbound) => sink(inbound),
                Delivery::Response(_) => {}
                Delivery::Closed(failure) => return Err(failure),
            }
        }
    }

    /// Sends a message without waiting for a JSON-RPC response.
    pub(crate) async fn post(&self, body: Bytes, sent: &SentFlag) -> Result<(), SendFailure> {
        match self {
            Self::Streamable(target) | Self::Legacy { target, .. } => target.deliver(body, sent).await,
            Self::Stdio(process) => process.write(body, sent).await.map_err(SendFailure::NotRun),
        }
    }

    /// Like [`Self::post`], in a task of its own. A failure is ignored.
    pub(crate) fn post_in_background(self, body: Bytes) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                let _ = tokio::time::timeout(BACKGROUND_POST_TIMEOUT, self.post(body, &SentFlag::default())).await;
            });
        }
    }

    async fn call_on_shared_stream(
        &self,
        demux: &Demux,
        request: &EncodedRequest,
        sent: &SentFlag,
        sink: MessageSink<'_>,
    ) -> Result<Inbound, SendFailure> {
        let takes_questions = matches!(request.method, Method::CallTool | Method::GetPrompt | Method::ReadResource);
        let mut receiver = demux
            .register_call(request.id, takes_questions)
            .map_err(|failure| SendFailure::NotRun(Failure { kind: FailureKind::SessionLost, ..failure }))?;
        // Some servers respond to the POST only when the call has ended, and send events in the meantime.
        let mut posting = pin!(self.post(request.body.clone(), sent).fuse());
        loop {
            tokio::select! {
                biased;
                posted = &mut posting => posted?,
                delivery = receiver.next() => match delivery {
                    Delivery::Unsolicited(inbound) => sink(inbound),
                    Delivery::Response(inbound) => return Ok(inbound),
                    Delivery::Closed(failure) if sent.get() => return Err(SendFailure::Unknown(failure)),
                    Delivery::Closed(failure) => return Err(SendFailure::NotRun(failure)),
                },
            }
        }
    }
}
