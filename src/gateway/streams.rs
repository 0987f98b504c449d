//! Long-lived streams of change notices: how long they last, and a session's GET.
//!
//! The client's stream stays open while the upstream's comes and goes.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use tokio_util::sync::CancellationToken;

use super::refusal::{Outcome, Stop};
use super::relay::{LIST_CHANGES, Relay};
use super::visit::Visit;
use crate::caller::Caller;
use crate::clock::{Backoff, now_ms};
use crate::json::Object;
use crate::mcp::{self};
use crate::upstream::Failure;

impl Visit {
    pub(super) async fn stream_to_session(&self, caller: Arc<Caller>) -> Outcome {
        let session = self.named_session(&caller).await?;
        self.must_stream()?;
        let replaced = session.ended.child_token();
        std::mem::replace(&mut *session.stream.lock(), replaced.clone()).cancel();
        self.responder.open();

        let (peer, relay) = (self.peer(caller.clone(), &session), Relay::new(self, &caller, Some(&session)));
        let sink = |event| relay.pass(event);
        let changed = || {
            for method in LIST_CHANGES {
                self.responder.event(&mcp::encode_notification(method, &Object::new().into()));
            }
        };
        tokio::select! {
            never = keep_listening(|| self.endpoint.upstream.listen(&peer, &sink), changed) => match never {},
            () = self.until_over(&caller, &replaced, changed) => self.accept(StatusCode::OK),
        }
    }

    /// A stream ends with its client, its credential or the gateway, and when a reload changes who the
    /// caller is or where the upstream is. The client then opens another.
    pub(super) async fn until_over(&self, caller: &Caller, stopped: &CancellationToken, changed: impl Fn()) {
        let reloads = async {
            let (mut snapshots, mut shown) = (self.gateway.snapshot.subscribe(), self.endpoint.digest.clone());
            loop {
                let snapshot = snapshots.borrow_and_update().clone();
                let Some(now) = snapshot.endpoint(&self.endpoint.name) else { return };
                let moved = !Arc::ptr_eq(&now.upstream, &self.endpoint.upstream);
                if std::mem::replace(&mut shown, now.digest.clone()) != now.digest || moved {
                    changed();
                }
                let again =
                    Box::pin(snapshot.auth.authenticate(&self.headers, self.certificate.as_deref(), &now.name)).await;
                let same = |it: Arc<Caller>| Caller::FIELDS.iter().all(|field| it.field(field) == caller.field(field));
                if moved || !again.is_ok_and(same) {
                    return;
                }
                drop(snapshot);
                let _ = snapshots.changed().await;
            }
        };
        let left = caller.expires.map_or(Duration::MAX, |at| Duration::from_millis(at.saturating_sub(now_ms())));
        tokio::select! {
            _ = tokio::time::timeout(left, reloads) => {}
            () = stopped.cancelled() => {}
            () = self.responder.gone.cancelled() => {}
            () = self.gateway.draining.cancelled() => {}
        }
    }

    pub(super) fn must_stream(&self) -> Result<(), Stop> {
        match self.responder.may_stream() {
            true => Ok(()),
            false => {
                Err(Stop::invalid_request(StatusCode::NOT_ACCEPTABLE, "The client must accept text/event-stream."))
            }
        }
    }
}

/// Listens again whenever the upstream's stream breaks. A notice may have been lost in the gap, so
/// the client is told that the lists have `changed`.
pub(super) async fn keep_listening<Listening>(listen: impl Fn() -> Listening, changed: impl Fn()) -> Infallible
where
    Listening: Future<Output = Result<(), Failure>>,
{
    const HELD: Duration = Duration::from_secs(1);
    let (mut pause, mut after_gap) = (Backoff::new(Duration::from_millis(250), Duration::from_secs(30)), false);
    loop {
        let (started, mut listening) = (Instant::now(), Box::pin(listen()));
        let ended = match tokio::time::timeout(HELD, &mut listening).await {
            Ok(ended) => ended,
            Err(_) => {
                if after_gap {
                    changed();
                }
                listening.await
            }
        };
        if ended.is_ok() {
            return std::future::pending().await;
        } else if started.elapsed() > 5 * HELD {
            pause.reset();
        }
        after_gap = true;
        pause.wait().await;
    }
}
