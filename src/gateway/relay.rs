//! Decides which of a server's notifications and questions reach the client.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::context::Context;
use super::session::ClientSession;
use super::visit::Visit;
use crate::caller::Caller;
use crate::json::{Lookup, Object, RawObject};
use crate::mcp::capabilities::ClientFeature;
use crate::mcp::{
    meta, {self},
};
use crate::upstream::{ServerEvent, ServerQuestion};

pub(crate) const LIST_CHANGES: [&str; 3] =
    ["notifications/tools/list_changed", "notifications/prompts/list_changed", "notifications/resources/list_changed"];

pub(crate) struct Relay<'a> {
    visit: &'a Visit,
    caller: &'a Caller,
    session: Option<&'a Arc<ClientSession>>,
    /// The client's own. The upstream is given one of the gateway's.
    progress_token: Option<Value>,
    /// The least severity that a stateless request asked to hear of.
    log_level: Option<usize>,
    heard: Mutex<Instant>,
    asked: Mutex<Vec<String>>,
}

impl<'a> Relay<'a> {
    pub(crate) fn of_request(context: &'a Context, params: &Object) -> Self {
        let asked = |key| params.member("_meta")?.member(key).filter(|value| !value.is_null());
        let mut relay = Self::new(context, context.caller(), context.session.as_ref());
        relay.progress_token = asked(meta::PROGRESS_TOKEN).cloned();
        relay.log_level = asked(meta::LOG_LEVEL).and_then(|level| mcp::severity(level.as_str()?));
        relay
    }

    pub(crate) fn new(visit: &'a Visit, caller: &'a Caller, session: Option<&'a Arc<ClientSession>>) -> Self {
        let (heard, asked) = (Mutex::new(Instant::now()), Mutex::default());
        Self { visit, caller, session, progress_token: None, log_level: None, heard, asked }
    }

    /// Since when the server owes a sign of life. It owes none while it waits for the client.
    pub(crate) fn quiet_since(&self) -> Instant {
        let heard = *self.heard.lock();
        self.session.and_then(|session| session.last_owed_answer()).map_or(heard, |owed| owed.max(heard))
    }

    pub(crate) fn pass(&self, event: ServerEvent) {
        match event {
            ServerEvent::Question(question) => self.ask(question),
            ServerEvent::Notification { method, mut params } => {
                if self.admits(&method, &mut params) {
                    self.visit.responder.event(&mcp::encode_notification(&method, &params));
                }
            }
        }
    }

    /// The server gets an error for each question that the client can no longer answer.
    pub(crate) fn withdraw_questions(&self) {
        for id in self.asked.lock().drain(..) {
            drop(self.session.and_then(|session| session.take_question(&id)));
        }
    }

    fn admits(&self, method: &str, params: &mut RawObject) -> bool {
        let text = |key| params.text(key).unwrap_or_default().into_owned();
        match (method, self.session) {
            ("notifications/progress", _) => self.progress_token.clone().is_some_and(|token| {
                *self.heard.lock() = Instant::now();
                let has_token = params.raw(meta::PROGRESS_TOKEN).is_some();
                params.set(meta::PROGRESS_TOKEN, token);
                has_token
            }),
            ("notifications/message", session) => {
                let of_session =
                    |it: &Arc<ClientSession>| it.upstream.log_level().map_or(Some(0), |it| mcp::severity(&it));
                session
                    .map_or(self.log_level, of_session)
                    .is_some_and(|least| mcp::severity(&text("level")) >= Some(least))
            }
            ("notifications/resources/updated", Some(session)) => {
                session.upstream.is_subscribed(&text("uri")) && may_read_now(self.visit, self.caller, &text("uri"))
            }
            ("notifications/cancelled", Some(session)) => {
                session.take_question(&text("requestId")).map(|answer| answer(None)).is_some()
            }
            ("notifications/elicitation/complete", Some(session)) => {
                session.terms.capabilities.contains_key("elicitation")
            }
            (_, Some(_)) => LIST_CHANGES.contains(&method),
            (_, None) => false,
        }
    }

    fn ask(&self, mut question: ServerQuestion) {
        let features = self.visit.endpoint.upstream.settings.client_features();
        let feature = ClientFeature::of_method(&question.method).filter(|feature| features.contains(feature));
        let Some((feature, session)) = feature.zip(self.session) else { return };
        if !session.terms.capabilities.contains_key(feature.key()) {
            return;
        }
        question.params.remove("task");
        let (id, is_of_this_call) = (question.key.clone(), question.is_attributed());
        let request = mcp::encode_request(&id.as_str().into(), &question.method, &question.params);
        if !session.add_question(id.clone(), Box::new(|reply| question.answer(reply.as_ref()))) {
            return;
        }
        match self.visit.responder.event(&request) {
            true if is_of_this_call => self.asked.lock().push(id),
            // It may be another call's, and so must outlive this one.
            true => {
                let (session, longest) =
                    (Arc::downgrade(session), self.visit.endpoint.upstream.settings.max_duration());
                tokio::spawn(async move {
                    tokio::time::sleep(longest).await;
                    drop(session.upgrade().and_then(|session| session.take_question(&id)));
                });
            }
            false => drop(session.take_question(&id)),
        }
    }
}

impl Drop for Relay<'_> {
    fn drop(&mut self) {
        self.withdraw_questions();
    }
}

/// A stream outlives the snapshot that it began under, so it asks the one in force.
pub(crate) fn may_read_now(visit: &Visit, caller: &Caller, uri: &str) -> bool {
    visit.gateway.snapshot().endpoint(&visit.endpoint.name).is_some_and(|now| now.policy.may_read(caller, uri))
}
