//! `subscriptions/listen`: the stream of change notifications under the stateless revision.

use std::convert::Infallible;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde_json::Value;

use super::client::{Declaration, StatelessClient};
use crate::front::http::{Answer, HttpError, HttpRequest};
use crate::front::stream_lifetime::until_stream_ends;
use crate::gateway::{AuditRecord, LIST_CHANGES, Load, Operation, Subscription};
use crate::json::{Object, RawObject};
use crate::mcp::{Reply, meta};

const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
/// How long the client's acknowledgement waits for the upstream's.
const ACKNOWLEDGE_WITHIN: Duration = Duration::from_secs(2);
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
    mut operation: Operation,
    record: &mut AuditRecord,
) -> Result<Answer, HttpError> {
    request.require_event_stream()?;
    let declared = Declaration::read(request, &operation.params.meta);
    let client = StatelessClient { request, declared: &declared, on_notification: &|_, _| {} };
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
    Box::pin(Subscription::check_upstream(context, &caller)).await?;

    let lists_changed = || {
        for (method, _) in LIST_CHANGES {
            stream.on_notification(method, RawObject::default());
        }
    };
    let following = async {
        subscription.follow(context, &caller, lists_changed).await;
        stream.acknowledge(Some(&Value::Null));
        std::future::pending::<Infallible>().await
    };
    let acknowledging_in_time = async {
        tokio::time::sleep(ACKNOWLEDGE_WITHIN).await;
        stream.acknowledge(None);
        std::future::pending::<Infallible>().await
    };
    tokio::select! {
        never = following => match never {},
        never = acknowledging_in_time => match never {},
        () = until_stream_ends(request, &caller, &request.responder.client_gone, lists_changed) => {}
    }
    stream.acknowledge(None);
    let mut result = RawObject::default();
    result.set_within("_meta", meta::SUBSCRIPTION_ID, id.clone());
    Ok(Answer::ok(Reply::Result(result), "ok"))
}

impl ListenStream<'_> {
    fn on_notification(&self, method: &str, params: RawObject) {
        if method == ACKNOWLEDGED {
            self.acknowledge(params.get("notifications").as_ref());
        } else if self.is_subscribed(method, &params) {
            self.acknowledge(None);
            self.send(method, params);
        }
    }

    fn is_subscribed(&self, method: &str, params: &RawObject) -> bool {
        if let Some((_, name)) = LIST_CHANGES.iter().find(|(change, _)| *change == method) {
            return self.subscription.lists.contains(name);
        }
        // An update may be about a part of what was subscribed to.
        let uri = params.text("uri").unwrap_or_default();
        method == "notifications/resources/updated"
            && self.subscription.uris().into_iter().flatten().any(|subscribed| uri.starts_with(subscribed))
    }

    /// Sends the acknowledgement, once. The gateway reports list changes by itself. It can promise updates only of the
    /// resources that the upstream has acknowledged, if `upstreams_filter` is known.
    fn acknowledge(&self, upstreams_filter: Option<&Value>) {
        if self.is_acknowledged.swap(true, Relaxed) {
            return;
        }
        let mut filter: Object = self.subscription.lists.iter().map(|name| ((*name).to_owned(), true.into())).collect();
        if let Some(uris) = self.subscription.uris() {
            let is_promised = |uri: &&str| {
                upstreams_filter.is_none_or(|theirs| {
                    theirs["resourceSubscriptions"].as_array().is_some_and(|uris| uris.iter().any(|it| it == uri))
                })
            };
            filter.insert("resourceSubscriptions".to_owned(), uris.filter(is_promised).collect());
        }
        let mut params = RawObject::default();
        params.set("notifications", filter);
        self.send(ACKNOWLEDGED, params);
    }

    fn send(&self, method: &str, mut params: RawObject) {
        params.set_within("_meta", meta::SUBSCRIPTION_ID, self.id.clone());
        self.request.responder.notify(method, &params);
    }
}
