//! Takes a client's answers to its held call, and waits for what the server does next.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::call::HeldCall;
use super::document::CallDocument;
use super::view::{CallView, ClientInput, Consents, Ending, parse_object, to_json};
use crate::caller::Caller;
use crate::gateway::refusal::{Code, RequestError};
use crate::gateway::request::RequestContext;
use crate::gateway::send::{Delivery, pass_event};
use crate::gateway::state::Gateway;
use crate::idempotency::HeldAttempts;
use crate::json::RawObject;
use crate::store::{self, AttemptToken};
use crate::upstream::ServerEvent;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The held call has the same timeout, and gets this much time to report it first.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(1);
/// How long an ending that is at hand waits for the store.
const STORE_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_ANSWER_BYTES: usize = 1 << 20;

#[must_use]
pub(in crate::gateway) enum Resumed {
    /// A result with the questions that are open.
    Asks(RawObject),
    Ended(Delivery),
    /// The call has ended and another request has been told, or the call is lost. This is all that is known of it here. A
    /// write's record may know more.
    Gone(Delivery),
    /// The server has not gone on within the timeout.
    Overdue(Delivery),
}

/// Where the call is held.
enum Location<'a> {
    Here { call: Arc<HeldCall>, changes: watch::Receiver<CallView>, document: Option<CallDocument<'a>> },
    Elsewhere(CallDocument<'a>),
}

/// `answers` are by the keys of their questions. `needs` is what the policy in force asks for.
/// `timeout` is the call's, and progress restarts it.
pub(in crate::gateway) async fn resume(
    context: RequestContext<'_>,
    caller: &Caller,
    id: &str,
    answers: &RawObject,
    needs: Consents,
    timeout: Duration,
) -> Result<Resumed, RequestError> {
    if answers.size() > MAX_ANSWER_BYTES || answers.iter().any(|(_, answer)| RawObject::parse(answer).is_err()) {
        return Err(RequestError::invalid_params(
            "Each of the `inputResponses` must be an object, and all must fit in 1 MiB.",
        ));
    }
    let lost = || Ok(Resumed::Gone(Ending::Lost.into_delivery()));
    let Some(mut location) = Location::find(context.gateway, id) else { return lost() };
    let answers = answers.iter().map(|(key, answer)| (key.to_owned(), to_json(answer))).collect();
    let input = ClientInput { answers, needs, ..ClientInput::default() };
    let mut read_notifications = None;
    let mut last_progress = Instant::now();
    loop {
        // The answers may have gone through before an error of the store, so that is only a delay.
        if let Ok(found) = location.exchange(&input).await {
            let Some((view, all_input)) = found else { return lost() };
            let read = read_notifications.replace(view.notification_count).unwrap_or(view.notification_count);
            for (method, params) in view.notifications_after(read) {
                if method == "notifications/progress" {
                    last_progress = Instant::now();
                }
                pass_event(
                    context,
                    caller,
                    ServerEvent::Notification { method: method.clone(), params: parse_object(params) },
                );
            }
            if let Some(ending) = view.ending {
                if let Location::Here { call, .. } = &location
                    && let Some(room) = call.room.lock().clone()
                {
                    context.client.keep_until_sent(room);
                }
                let delivery = ending.into_delivery();
                return Ok(if all_input.has_ending { Resumed::Gone(delivery) } else { Resumed::Ended(delivery) });
            }
            if !view.admits(&input) {
                let message = "The policy now asks for a confirmation or an approval that this call did not have when it began, \
                    so its answers are not passed on.";
                return Err(Code::Forbidden.because(message).into());
            }
            if let Some(result) = view.input_request(&all_input) {
                return Ok(Resumed::Asks(result));
            }
        }
        tokio::select! {
            biased;
            () = context.client.cancellation().cancelled() => {
                location.hang_up().await;
                return Err(RequestError::Cancelled);
            }
            () = sleep_until(last_progress + timeout + TIMEOUT_MARGIN) => break,
            () = context.gateway.grace_expired.cancelled() => break,
            () = location.may_have_changed() => {}
        }
    }
    Ok(Resumed::Overdue(Ending::TimedOut.into_delivery()))
}

impl<'a> Location<'a> {
    fn find(gateway: &'a Gateway, id: &str) -> Option<Self> {
        let document = CallDocument::of(gateway, id);
        match gateway.held_calls.get(id) {
            Some(call) => Some(Self::Here { changes: call.view.subscribe(), call, document }),
            None => document.map(Self::Elsewhere),
        }
    }

    /// As [`CallDocument::exchange`].
    async fn exchange(&mut self, input: &ClientInput) -> store::Result<Option<(CallView, ClientInput)>> {
        let (call, changes, document) = match self {
            Self::Here { call, changes, document } => (call, changes, document),
            Self::Elsewhere(document) => return document.exchange(input).await,
        };
        let view = changes.borrow_and_update().clone();
        call.take_input(input);
        // A request at another replica may just have been given the ending.
        if let Some(document) = document.as_ref().filter(|_| view.ending.is_some()) {
            let _ = tokio::time::timeout(STORE_TIMEOUT, document.sync(call)).await;
        }
        let has_ending = view.ending.is_some() && !call.give_ending();
        Ok(Some((view, ClientInput { has_ending, ..input.clone() })))
    }

    async fn hang_up(&self) {
        match self {
            Self::Here { call, .. } => call.cancellation.cancel(),
            Self::Elsewhere(document) => {
                let _ = document.exchange(&ClientInput { has_hung_up: true, ..ClientInput::default() }).await;
            }
        }
    }

    async fn may_have_changed(&mut self) {
        match self {
            Self::Here { changes, .. } => drop(changes.changed().await),
            Self::Elsewhere(_) => sleep(POLL_INTERVAL).await,
        }
    }
}

#[async_trait]
impl HeldAttempts for Gateway {
    async fn input_request(&self, attempt: &AttemptToken) -> Option<RawObject> {
        let (view, input) = match Location::find(self, attempt.as_str())? {
            Location::Here { call, .. } => (call.view.borrow().clone(), ClientInput::default()),
            Location::Elsewhere(document) => document.read().await.ok()??,
        };
        view.input_request(&input)
    }
}
