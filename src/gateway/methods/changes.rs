//! Follows an upstream's change notifications for a session's long-lived stream.
//!
//! The client's stream stays open while the upstream's comes and goes.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::caller::Caller;
use crate::clock::Backoff;
use crate::gateway::request::{EndpointContext, RequestContext};
use crate::gateway::send::pass_event;
use crate::json::RawObject;
use crate::policy::UpstreamAccess;
use crate::upstream::{ServerEvent, StreamPosition, StreamStart};

/// A gap is reported once the next stream has been open for this long.
const REPORT_GAP_AFTER: Duration = Duration::from_secs(1);
/// A stream that has lasted this long resets the backoff.
const STABLE_AFTER: Duration = Duration::from_secs(5);
const MIN_RETRY: Duration = Duration::from_millis(100);

/// Delivers what the servers send to a session outside its calls. It returns only if none has a stream for that.
/// `after_gap` is called when some notifications may have been lost.
pub(crate) async fn follow_session(context: EndpointContext<'_>, caller: &Arc<Caller>, after_gap: impl Fn()) {
    let members = context.members_for(caller);
    let following = join_all(members.iter().map(|(member, access)| follow_member(*member, access, caller, &after_gap)));
    tokio::join!(following, follow_late_lists(context, caller));
}

/// On a merged endpoint, tells the client of each list that has come too late for its caller. Elsewhere it returns at once.
pub(super) async fn follow_late_lists(context: EndpointContext<'_>, caller: &Caller) {
    let endpoint = &context.route.endpoint;
    if endpoint.merged.is_none() {
        return;
    }
    let following = context.gateway.late_lists.follow(|list| {
        if list.caller == caller.identity
            && let Some(member) = endpoint.members.iter().find(|member| member.name == list.upstream)
        {
            let event =
                ServerEvent::Notification { method: list.notification().to_owned(), params: RawObject::default() };
            pass_event(context.at(member), caller, event);
        }
    });
    Box::pin(following).await;
}

async fn follow_member(
    context: RequestContext<'_>,
    access: &UpstreamAccess,
    caller: &Arc<Caller>,
    after_gap: impl Fn(),
) {
    let peer = context.background_peer(access, caller);
    let sink = |event| pass_event(context, caller, event);
    let mut position = StreamPosition::default();
    let mut backoff = StreamBackoff::new();
    // Until its process runs, such a member is listed from its lock file.
    let is_dormant =
        context.waits_for_first_request() && !Box::pin(context.backend().upstream.has_process(&peer)).await;
    let has_gap = AtomicBool::new(is_dormant);
    for attempt in 0u64.. {
        let (is_open, opened) = (AtomicBool::new(false), Notify::new());
        let on_open = |start| {
            has_gap.fetch_or(attempt > 0 && start == StreamStart::Fresh, Relaxed);
            is_open.store(true, Relaxed);
            opened.notify_one();
        };
        let reporting_gap = async {
            opened.notified().await;
            sleep(REPORT_GAP_AFTER).await;
            if has_gap.swap(false, Relaxed) {
                after_gap();
            }
            std::future::pending().await
        };
        let ended = tokio::select! {
            ended = Box::pin(context.backend().upstream.listen(&peer, &mut position, &on_open, &sink)) => ended,
            never = reporting_gap => never,
        };
        if ended.is_ok() {
            // A member that was down is back, and may have been left out of the lists.
            if attempt > 0 && context.is_merged() {
                after_gap();
            }
            return;
        }
        backoff.wait(position.retry, is_open.load(Relaxed)).await;
    }
}

/// The pauses between attempts to open a stream.
pub(super) struct StreamBackoff {
    backoff: Backoff,
    attempt_started: Instant,
}

impl StreamBackoff {
    pub(super) fn new() -> Self {
        Self {
            backoff: Backoff::new(Duration::from_millis(250), Duration::from_secs(30)),
            attempt_started: Instant::now(),
        }
    }

    /// `retry` is the pause that the server has asked for. A server that gives one and closes an open stream is being
    /// polled, which is no failure.
    pub(super) async fn wait(&mut self, retry: Option<Duration>, was_open: bool) {
        let is_polled = retry.is_some() && was_open;
        if is_polled || self.attempt_started.elapsed() > STABLE_AFTER {
            self.backoff.reset();
        }
        let least = if is_polled { MIN_RETRY } else { self.backoff.next_delay() };
        sleep(retry.unwrap_or_default().max(least)).await;
        self.attempt_started = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_pause_doubles_until_a_stream_lasts_and_is_never_shorter_than_the_server_asks() {
        let mut backoff = StreamBackoff::new();
        let mut pause_after = async |lasted: u64, retry: Option<u64>, was_open| {
            sleep(Duration::from_secs(lasted)).await;
            let ended = Instant::now();
            backoff.wait(retry.map(Duration::from_millis), was_open).await;
            ended.elapsed().as_millis()
        };
        for (lasted, retry, was_open, pause) in [
            (0, None, false, 250),
            (0, None, true, 500),
            (0, Some(10), false, 1000),
            (10, None, true, 250),
            (0, Some(60_000), false, 60_000),
            (0, Some(150), true, 150),
            (0, Some(0), true, 100),
        ] {
            assert_eq!(pause_after(lasted, retry, was_open).await, pause);
        }
    }
}
