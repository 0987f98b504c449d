//! Asks the person at the client whether a call may go ahead.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::call::Call;
use super::context::Context;
use super::continuation::{
    Consent, State, {self},
};
use super::refusal::Stop;
use super::session::ClientSession;
use super::{checks, explain};
use crate::crypto::random;
use crate::json;
use crate::json::{Object, RawObject};
use crate::mcp::{
    Reply, {self},
};
use crate::policy::Rule;
use crate::policy::spec::Confirmation;
use crate::store::{AttemptToken, Counter, Reservation, ReserveResponse};
use crate::text::visible;

const QUESTION: &str = "toolgate/confirm";
/// How long a handshake client's call is held open for the answer.
const PATIENCE: Duration = Duration::from_secs(10 * 60);

#[must_use]
pub(crate) enum Confirmed {
    Yes,
    /// The client is to ask, and then to send the call again.
    Ask(Reply),
}

impl Context<'_> {
    pub(super) async fn confirm(&self, call: &Call<'_>, rule: &Rule, with: Confirmation) -> Result<Confirmed, Stop> {
        let can_ask = self.shows_forms && (self.session.is_none() || self.responder.may_stream());
        if with == Confirmation::Flag || !can_ask {
            return Err(checks::unconfirmed(rule, with).into());
        }
        if let Some(session) = &self.session {
            return match self.ask_now(session, self.question(call, rule)).await? {
                Some(Reply::Result(answer)) if answer.get("action").is_some_and(|it| it == "accept") => {
                    Ok(self.confirmed())
                }
                Some(Reply::Error(_)) => Err(checks::unconfirmed(rule, with).into()),
                _ => Err(checks::declined(rule).into()),
            };
        }
        let yes = match (&call.round.state.consent, call.round.answers.get(QUESTION)) {
            (Some(Consent::Given(yes)), _) => Some(yes),
            (Some(Consent::Asked(yes)), Some(answer)) if answer["action"] == "accept" => Some(yes),
            (Some(Consent::Asked(_)), Some(_)) => return Err(checks::declined(rule).into()),
            _ => None,
        };
        if let Some(yes) = yes
            && self.use_once(yes).await? == ReserveResponse::Granted
        {
            return Ok(self.confirmed());
        }
        let question = json!({ "method": "elicitation/create", "params": self.question(call, rule) });
        let state = State::new(None, 0, Some(Consent::Asked(random::hex::<16>())));
        let questions = Object::from_iter([(QUESTION.to_owned(), question)]);
        let mut trail = self.trail.lock();
        (trail.rule, trail.asks_to_confirm) = (Some(rule.id.clone()), true);
        Ok(Confirmed::Ask(self.suspend(RawObject::default(), questions, &call.round, state)))
    }

    fn confirmed(&self) -> Confirmed {
        self.trail.lock().confirmed = true;
        Confirmed::Yes
    }

    /// Each argument is one line of JSON with nothing invisible in it, so none can pose as another.
    fn question(&self, call: &Call, rule: &Rule) -> Object {
        let mut message =
            format!("Allow the tool {} on {}?\n", visible(&json!(call.name).to_string()), self.endpoint.name);
        message.extend(rule.reason.iter().map(|reason| format!("{}\n", reason.trim())));
        for (name, value) in call.checked.arguments() {
            if !call.policy.settings.inject.contains_key(name) {
                message += &format!("\n{}", visible(&format!("{}: {value}", Value::from(name.as_str()))));
            }
        }
        json::into_object(json!({ "message": message, "requestedSchema": { "type": "object", "properties": {} } }))
    }

    /// `None` if no answer comes.
    async fn ask_now(&self, session: &ClientSession, question: Object) -> Result<Option<Reply>, Stop> {
        let ((answer, answered), id, asked) = (oneshot::channel(), random::hex::<16>(), Instant::now());
        if !session.add_question(id.clone(), Box::new(|reply| drop(answer.send(reply)))) {
            return Err(explain::overloaded().into());
        }
        self.responder.event(&mcp::encode_request(&id.as_str().into(), "elicitation/create", &question.into()));
        let ended = tokio::select! {
            reply = tokio::time::timeout(PATIENCE, answered) => Ok(reply.ok().and_then(Result::ok).flatten()),
            () = self.cancellation().cancelled() => Err(Stop::Cancelled),
            () = self.responder.gone.cancelled() => Err(Stop::Cancelled),
            () = self.gateway.draining.cancelled() => Err(explain::overloaded().into()),
        };
        if session.take_question(&id).is_some() {
            let params = json::into_object(json!({ "requestId": id }));
            self.responder.event(&mcp::encode_notification("notifications/cancelled", &params.into()));
        }
        self.trail.lock().with_person = asked.elapsed();
        ended
    }

    /// A sealed yes can be sent any number of times, and to any replica. The store lets one through.
    async fn use_once(&self, yes: &str) -> Result<ReserveResponse, Stop> {
        let (counter, token) = (Counter::own("consent", yes.to_owned()), AttemptToken::fresh());
        let reservation = Reservation { counter, token, amount: 1.0, max: 1.0, per: 2 * continuation::GOOD_FOR };
        let ledger = &self.gateway.ledger;
        Ok(ledger.counted(ledger.store.reserve(&reservation).await).map_err(|error| explain::store(&error))?)
    }
}
