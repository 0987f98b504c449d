//! `subscriptions/listen`: the stream of change notifications under the stateless revision.

use std::convert::Infallible;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::StatusCode;
use serde_json::Value;

use super::client::{Declaration, StatelessClient};
use crate::front::http::{Answer, HttpError, HttpRequest};
use crate::front::stream_lifetime::until_stream_ends;
use crate::gateway::{AuditRecord, Client, Load, Operation, Subscription, check_upstream};
use crate::json::{Object, RawObject};
use crate::mcp::{self, LIST_CHANGES, Reply, meta};

/// The response begins after this long, even if the upstream has not acknowledged anything yet.
const OPEN_WITHIN: Duration = Duration::from_secs(2);
/// Up to this many bytes, an id and the subscribed URIs are bounded well enough by the number of streams.
const UNCOUNTED_BYTES: usize = 4096;

/// The client's side of one `subscriptions/listen`.
struct ListenStream<'a> {
    request: &'a HttpRequest,
    /// The id of the request, which every notification names.
    id: &'a Value,
    subscription: &'a Subscription,
    is_acknowledged: AtomicBool,
}

pub(in crate::front) async fn listen(
    request: &HttpRequest,
    mut operation: Box<Operation>,
    record: &mut AuditRecord,
) -> Result<Answer, HttpError> {
    request.require_event_stream()?;
    let declared = Declaration::read(request, &operation.params.meta);
    let client = StatelessClient { request, declared: &declared, on_notification: &|_, _| {} };
    record.client = Some(client.profile().clone());
    let subscription = Box::pin(Subscription::new(request.context(&client), &mut operation, record)).await?;
    let caller = operation.caller.clone();
    // Only the id and the subscription last as long as the stream.
    drop(operation);
    let id = request.envelope.id.as_ref().unwrap_or(&Value::Null);
    let bytes = id.to_string().len() + subscription.uris().into_iter().flatten().map(str::len).sum::<usize>();
    request.responder.resize_permit(Load { bytes: bytes.saturating_sub(UNCOUNTED_BYTES), ..Load::STREAM })?;

    let stream = ListenStream { request, id, subscription: &subscription, is_acknowledged: AtomicBool::new(false) };
    let on_notification = |method: &str, params| stream.on_notification(method, params);
    let client = StatelessClient { request, declared: &declared, on_notification: &on_notification };
    let context = request.context(&client);
    Box::pin(check_upstream(context, &caller)).await?;

    let acknowledge = |uris: &[&str]| stream.acknowledge(uris);
    let lists_changed = || {
        for (method, _) in LIST_CHANGES {
            stream.on_notification(method, RawObject::default());
        }
    };
    let opening_in_time = async {
        tokio::time::sleep(OPEN_WITHIN).await;
        if !stream.is_acknowledged.load(Relaxed) {
            request.responder.open_stream();
        }
        std::future::pending::<Infallible>().await
    };
    tokio::select! {
        followed = subscription.follow(context, &caller, &acknowledge) => followed?,
        never = opening_in_time => match never {},
        () = until_stream_ends(request, &caller, &request.responder.client_gone, lists_changed) => {}
    }
    // A result says that the subscription is over. Without one, the client knows to open another.
    if !request.gateway.draining.is_cancelled() || !stream.is_acknowledged.load(Relaxed) {
        request.responder.open_stream();
        return Ok(Answer::Empty(StatusCode::OK));
    }
    let mut result = RawObject::default();
    result.set_within("_meta", meta::SUBSCRIPTION_ID, id.clone());
    Ok(Answer::ok(Reply::Result(result), "ok"))
}

impl ListenStream<'_> {
    /// Nothing may come before the acknowledgement.
    fn on_notification(&self, method: &str, params: RawObject) {
        let is_subscribed = match LIST_CHANGES.iter().find(|(change, _)| *change == method) {
            Some((_, name)) => self.subscription.lists.contains(name),
            None => method == "notifications/resources/updated",
        };
        if is_subscribed && self.is_acknowledged.load(Relaxed) {
            self.send(method, params);
        }
    }

    fn acknowledge(&self, uris: &[&str]) {
        let mut filter: Object = self.subscription.lists.iter().map(|name| ((*name).to_owned(), true.into())).collect();
        if self.subscription.uris().is_some() {
            filter.insert("resourceSubscriptions".to_owned(), uris.into());
        }
        let mut params = RawObject::default();
        params.set("notifications", filter);
        self.send(mcp::ACKNOWLEDGED, params);
        self.is_acknowledged.store(true, Relaxed);
    }

    fn send(&self, method: &str, mut params: RawObject) {
        params.set_within("_meta", meta::SUBSCRIPTION_ID, self.id.clone());
        self.request.responder.notify(method, &params);
    }
}
