//! `subscriptions/listen`: the stream of change notices under the stateless revision.

use std::convert::Infallible;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde_json::{Value, json};

use super::admission::Load;
use super::context::Context;
use super::explain;
use super::refusal::{Outcome, Stop};
use super::relay::{LIST_CHANGES, may_read_now};
use super::resources::MAX_URI;
use super::streams::keep_listening;
use crate::json;
use crate::json::{Object, RawObject};
use crate::mcp::{
    Method, Reply, meta, {self},
};
use crate::upstream::{Failure, Outgoing, SendOutcome, ServerEvent};

/// What a `subscriptions/listen` calls each of [`LIST_CHANGES`].
const FILTERS: [&str; 3] = ["toolsListChanged", "promptsListChanged", "resourcesListChanged"];
const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
const MAX_SUBSCRIPTIONS: usize = 1000;
/// How long the client's acknowledgement waits for the upstream's.
const ACKNOWLEDGE_WITHIN: Duration = Duration::from_secs(2);
/// Up to this many bytes, an id and a filter are bounded well enough by the number of streams.
const UNCOUNTED: usize = 4096;

/// One `subscriptions/listen`.
struct Subscription<'a> {
    context: &'a Context<'a>,
    id: Value,
    /// What the client asked for and may have.
    filter: Object,
    acknowledged: AtomicBool,
}

impl Context<'_> {
    pub(super) async fn listen(&self, params: Object) -> Outcome {
        self.must_stream()?;
        let filter = self.allowed_filter(&params)?;
        let id = self.trail.lock().id.clone().unwrap_or_default();
        drop(params);
        // Only the id and the filter last as long as the stream.
        let load = Load { bytes: json!([id, filter]).to_string().len().saturating_sub(UNCOUNTED), ..Load::STREAM };
        self.responder.permit.get().map_or(Ok(()), |permit| permit.hold(load)).map_err(|_| explain::overloaded())?;
        Box::pin(self.endpoint.upstream.server_info(&self.peer)).await.map_err(|failure| self.failed(&failure))?;
        let subscription = Subscription { context: self, id, filter, acknowledged: AtomicBool::new(false) };

        let changed = || LIST_CHANGES.into_iter().for_each(|method| subscription.pass(method, RawObject::default()));
        let at_the_latest = async {
            tokio::time::sleep(ACKNOWLEDGE_WITHIN).await;
            subscription.acknowledge(None);
            std::future::pending::<Infallible>().await
        };
        tokio::select! {
            never = keep_listening(|| subscription.follow(), changed) => match never {},
            never = at_the_latest => match never {},
            () = self.until_over(self.caller(), &self.responder.gone, changed) => {}
        }
        subscription.acknowledge(None);
        Ok(Reply::Result(json::into_object(json!({ "_meta": { meta::SUBSCRIPTION_ID: subscription.id } })).into()))
    }

    fn allowed_filter(&self, params: &Object) -> Result<Object, Stop> {
        let asked = params.get("notifications").filter(|asked| asked.is_object());
        let asked = asked.ok_or_else(|| Stop::invalid_params("`notifications` must be an object."))?;
        let wanted = FILTERS.into_iter().filter(|name| asked[name] == true);
        let mut filter: Object = wanted.map(|name| (name.to_owned(), true.into())).collect();
        if let Some(uris) = asked["resourceSubscriptions"].as_array() {
            if uris.len() > MAX_SUBSCRIPTIONS
                || uris.iter().any(|uri| uri.as_str().is_none_or(|uri| uri.len() > MAX_URI))
            {
                return Err(Stop::invalid_params("A stream takes 1,000 subscriptions of 4 KiB each."));
            }
            let allowed = uris.iter().filter(|uri| uri.as_str().is_some_and(|uri| self.may_read(uri)));
            filter.insert("resourceSubscriptions".to_owned(), allowed.cloned().collect());
        }
        Ok(filter)
    }
}

impl Subscription<'_> {
    /// `Ok` means that the upstream has no such stream.
    async fn follow(&self) -> Result<(), Failure> {
        let Context { peer, .. } = self.context;
        let upstream = &self.context.endpoint.upstream;
        let params = Object::from_iter([("notifications".to_owned(), self.filter.clone().into())]);
        let exchange =
            Box::pin(upstream.prepare(peer, Outgoing::new(Method::Listen, params.into()), upstream.settings.timeout()))
                .await?;
        let exchange = exchange.cancel_on_drop();
        let sink = |event| match event {
            ServerEvent::Notification { method, params } if method == ACKNOWLEDGED => {
                self.acknowledge(params.get("notifications").as_ref())
            }
            ServerEvent::Notification { method, params } => self.pass(&method, params),
            ServerEvent::Question(_) => {}
        };
        match exchange.run(&sink).await {
            SendOutcome::Reply(Reply::Error(_)) => {
                self.acknowledge(Some(&Value::Null));
                Ok(())
            }
            ending => ending.into_reply().and(Err(Failure::unreachable("it ended its stream"))),
        }
    }

    /// The gateway reports list changes by itself. Updates it can promise only where the upstream does.
    fn acknowledge(&self, theirs: Option<&Value>) {
        if self.acknowledged.swap(true, Relaxed) {
            return;
        }
        let mut filter = self.filter.clone();
        if let (Some(Value::Array(uris)), Some(theirs)) = (filter.get_mut("resourceSubscriptions"), theirs) {
            uris.retain(|uri| theirs["resourceSubscriptions"].as_array().is_some_and(|theirs| theirs.contains(uri)));
        }
        self.send(ACKNOWLEDGED, Object::from_iter([("notifications".to_owned(), filter.into())]).into());
    }

    fn pass(&self, method: &str, params: RawObject) {
        let wanted = match LIST_CHANGES.iter().position(|change| *change == method) {
            Some(index) => self.filter.contains_key(FILTERS[index]),
            None => {
                let uri = &*params.text("uri").unwrap_or_default();
                let mut subscribed =
                    self.filter.get("resourceSubscriptions").and_then(Value::as_array).into_iter().flatten();
                method == "notifications/resources/updated"
                    && subscribed.any(|whole| whole.as_str().is_some_and(|whole| uri.starts_with(whole)))
                    && may_read_now(self.context, self.context.caller(), uri)
            }
        };
        if wanted {
            self.acknowledge(None);
            self.send(method, params);
        }
    }

    fn send(&self, method: &str, mut params: RawObject) {
        params.set_within("_meta", meta::SUBSCRIPTION_ID, self.id.clone());
        self.context.responder.event(&mcp::encode_notification(method, &params));
    }
}
