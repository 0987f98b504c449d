//! Serves a session's notification stream from a stateless server, with one `subscriptions/listen`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::clearance::{ClearedRequest, Extras};
use crate::json::Object;
use crate::mcp::{self, LIST_CHANGES, Method, meta};
use crate::upstream::event::{EventSink, ServerEvent};
use crate::upstream::outcome::Failure;
use crate::upstream::protocol::peer::Peer;
use crate::upstream::protocol::session::UpstreamSession;
use crate::upstream::subscriptions::Subscriptions;
use crate::upstream::transport::progress::{OnOpen, StreamStart};

/// A listen that the server has not acknowledged after this long counts as open.
const ACKNOWLEDGEMENT_TIMEOUT: Duration = Duration::from_secs(2);

/// Marks the session's subscriptions as followed, until it is dropped.
struct Following<'a>(&'a UpstreamSession);

/// A listen's filter is fixed, so each change of the subscriptions needs a new one. The old one is closed only once the
/// new one is open, so that no notification is lost. `Ok` means that the server has no such stream.
pub(in crate::upstream) async fn listen_for_session(
    subscriptions: &Subscriptions,
    peer: &Peer,
    session: &UpstreamSession,
    on_open: OnOpen<'_>,
    sink: EventSink<'_>,
) -> Result<(), Failure> {
    let _following = Following::start(session);
    let mut open = None;
    loop {
        let (uris, version) = session.subscriptions();
        let acknowledged = Arc::new(Notify::new());
        let mut next = Box::pin(listen(subscriptions, peer, uris, acknowledged.clone(), sink));
        tokio::select! {
            ended = &mut next => return ended,
            Some(ended) = OptionFuture::from(open.as_mut()) => return ended,
            _ = timeout(ACKNOWLEDGEMENT_TIMEOUT, acknowledged.notified()) => {}
        }
        if open.is_none() {
            on_open(StreamStart::Fresh);
        }
        session.set_followed_version(Some(version));
        tokio::select! {
            ended = open.insert(next) => return ended,
            () = session.until_subscriptions_differ(version) => {}
        }
    }
}

/// The resources were authorized when the client subscribed, and each update is again before it is delivered.
async fn listen(
    subscriptions: &Subscriptions,
    peer: &Peer,
    uris: BTreeSet<String>,
    acknowledged: Arc<Notify>,
    sink: EventSink<'_>,
) -> Result<(), Failure> {
    let mut filter = Object::from_iter(LIST_CHANGES.map(|(_, name)| (name.to_owned(), json!(true))));
    if !uris.is_empty() {
        filter.insert("resourceSubscriptions".to_owned(), json!(uris));
    }
    let mut request = ClearedRequest::new(Method::Listen, Extras::default());
    request.params.set("notifications", filter);

    let on_event = |event| match event {
        ServerEvent::Notification { method, .. } if method == mcp::ACKNOWLEDGED => acknowledged.notify_one(),
        ServerEvent::Notification { method, mut params } => {
            let mut others = params.object("_meta").unwrap_or_default();
            others.remove(meta::SUBSCRIPTION_ID);
            params.remove("_meta");
            if !others.is_empty() {
                params.set_raw("_meta", others.to_bytes());
            }
            sink(ServerEvent::Notification { method, params });
        }
        ServerEvent::Question(_) => {}
    };
    subscriptions.follow(peer, request, &on_event).await
}

impl<'a> Following<'a> {
    fn start(session: &'a UpstreamSession) -> Self {
        session.set_followed_version(Some(0));
        Self(session)
    }
}

impl Drop for Following<'_> {
    fn drop(&mut self) {
        self.0.set_followed_version(None);
    }
}
