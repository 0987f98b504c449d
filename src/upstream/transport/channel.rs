//! One interface to the three transports.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;

use super::demux::{Delivery, Demux, SessionTag};
use super::http::{HttpTarget, LegacyStream, streamable};
use super::inbound::{Inbound, MessageSink, TransportOutcome};
use super::progress::{OnOpen, SendProgress, StreamPosition, StreamStart};
use super::stdio::{InputOffset, ProcessLease};
use crate::net::http_client::SentFlag;
use crate::upstream::outcome::{Failure, FailureKind, SendFailure};
use crate::upstream::protocol::encoding::EncodedRequest;

const BACKGROUND_POST_TIMEOUT: Duration = Duration::from_secs(10);
/// An HTTP+SSE stream belongs to one session, so any tag will do.
const ONLY_SESSION: Option<SessionTag> = Some([0; 32]);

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
        progress: &SendProgress,
        sink: MessageSink<'_>,
    ) -> TransportOutcome {
        let (demux, session) = match self {
            Self::Streamable(target) => return streamable::call(target, request, progress, sink).await,
            Self::Legacy { stream, .. } => (&*stream.demux, ONLY_SESSION),
            Self::Stdio(process) => (process.demux(), process.session),
        };
        Box::pin(self.call_on_shared_stream(demux, session, request, progress, sink)).await.into()
    }

    /// Receives the messages that belong to no call. `Ok` means that the server has no stream for them.
    pub(crate) async fn listen(
        &self,
        position: &mut StreamPosition,
        on_open: OnOpen<'_>,
        sink: MessageSink<'_>,
    ) -> Result<(), Failure> {
        let mut receiver = match self {
            Self::Streamable(target) => return streamable::listen(target, position, on_open, sink).await,
            Self::Legacy { stream, .. } => stream.demux.register_listener(ONLY_SESSION)?,
            Self::Stdio(process) => process.demux().register_listener(process.session)?,
        };
        on_open(StreamStart::Fresh);
        loop {
            match receiver.next().await {
                Delivery::Unsolicited(inbound) => sink(inbound),
                Delivery::Response(_) => {}
                Delivery::Closed(failure) => return Err(failure),
            }
        }
    }

    /// Sends a notification or a response.
    pub(crate) async fn post(&self, body: Bytes) -> Result<(), Failure> {
        self.send(body, true, &SentFlag::default()).await.map(drop).map_err(SendFailure::into_failure)
    }

    /// Like [`Self::post`], in a task of its own. A failure is ignored.
    pub(crate) fn post_in_background(self, body: Bytes) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                let _ = tokio::time::timeout(BACKGROUND_POST_TIMEOUT, self.post(body)).await;
            });
        }
    }

    /// Notes that a request has outlasted its timeout, though it is still awaited.
    pub(crate) fn note_overdue(&self, id: u64) {
        match self {
            Self::Streamable(target) => target.doubt_session(),
            Self::Legacy { .. } => {}
            Self::Stdio(process) => process.demux().note_overdue(id),
        }
    }

    /// Whether the server's URL opens a stream of the HTTP+SSE transport.
    pub(crate) async fn offers_http_and_sse(&self) -> bool {
        match self {
            Self::Streamable(target) => LegacyStream::is_offered_at(target).await,
            Self::Legacy { .. } => true,
            Self::Stdio(_) => false,
        }
    }

    /// For a process, it returns where in its input the message ends.
    async fn send(
        &self,
        body: Bytes,
        is_repeatable: bool,
        sent: &SentFlag,
    ) -> Result<Option<InputOffset>, SendFailure> {
        match self {
            Self::Streamable(target) | Self::Legacy { target, .. } => {
                target.deliver(body, is_repeatable, sent).await.map(|()| None)
            }
            Self::Stdio(process) => process.input().write(&body, sent).await.map(Some).map_err(SendFailure::NotRun),
        }
    }

    async fn call_on_shared_stream(
        &self,
        demux: &Demux,
        session: Option<SessionTag>,
        request: &EncodedRequest,
        progress: &SendProgress,
        sink: MessageSink<'_>,
    ) -> Result<Inbound, SendFailure> {
        let mut receiver = demux
            .register_request(request.id, request.method, session)
            .map_err(|failure| SendFailure::NotRun(Failure { kind: FailureKind::SessionLost, ..failure }))?;
        if let Some(caller) = progress.caller {
            demux.set_caller(request.id, caller);
        }
        // Some servers respond to the POST only when the call has ended, and send events in the meantime.
        let mut sending = pin!(self.send(request.body.clone(), request.is_repeatable, &progress.sent).fuse());
        let mut end_in_input = None;
        loop {
            tokio::select! {
                biased;
                sent = &mut sending => end_in_input = sent?,
                delivery = receiver.next() => match delivery {
                    Delivery::Unsolicited(inbound) => {
                        progress.set_answering();
                        sink(inbound);
                    }
                    Delivery::Response(inbound) => {
                        let Some(caller) = progress.caller.filter(|_| inbound.room.is_some()) else { return Ok(inbound) };
                        let may_wait = !demux.is_awaited_by_other_than(caller);
                        return inbound.hand_over(caller, may_wait).await.map_err(SendFailure::Unknown);
                    }
                    Delivery::Closed(failure) if progress.sent.get() && self.may_have_read(end_in_input) => {
                        return Err(SendFailure::Unknown(failure));
                    }
                    Delivery::Closed(failure) => return Err(SendFailure::NotRun(failure)),
                },
            }
        }
    }

    fn may_have_read(&self, end_in_input: Option<InputOffset>) -> bool {
        match (self, end_in_input) {
            (Self::Stdio(process), Some(end)) => process.input().may_have_been_read(end),
            _ => true,
        }
    }
}
