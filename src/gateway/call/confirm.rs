//! Gets a person's confirmation for a call, where the policy asks for one.

use serde_json::{Value, json};

use super::decide::Decision;
use super::question_text::question_text;
use super::rounds::{self, REMEMBER_USE_FOR};
use crate::clearance::{Confirmed, PersonsAnswer, Unconfirmed};
use crate::crypto::random;
use crate::gateway::refusal::{RequestError, messages};
use crate::gateway::request::{Consent, Continuation, Operation, Payment, Resumption};
use crate::idempotency::Takeover;
use crate::json::RawObject;
use crate::limits::Reservations;
use crate::names::UpstreamName;
use crate::policy::Rule;
use crate::policy::spec::Confirmation;
use crate::store::StoreClient;

/// The key of the gateway's question among a round's questions and answers.
const QUESTION_KEY: &str = "toolgate/confirm";

#[must_use]
pub(super) enum ConfirmResult {
    Confirmed(Confirmed),
    Ask(Box<Question>),
}

/// The gateway's own question.
pub(super) struct Question {
    /// The id of the rule that asks.
    pub rule: String,
    /// A result with the question in its `inputRequests`.
    pub result: RawObject,
    pub continuation: Continuation,
}

/// A `takeover` says that the call goes on with a write that has been sent before. The use of a confirmation is
/// added to `used`, so that it can be given back if the call is not sent.
pub(super) async fn confirm(
    store: &StoreClient,
    upstream: &UpstreamName,
    operation: &Operation,
    decision: &Decision,
    takeover: Option<&Takeover>,
    used: &mut Reservations,
) -> Result<ConfirmResult, RequestError> {
    // A person's no stands, even if the policy has since stopped asking.
    if let Some(resumption) = &operation.resumption
        && let Some(question) = declined_question(resumption)
    {
        // Using the question up keeps the client from sending the same round again with a yes.
        if resumption.can_be_replayed {
            let _ = Box::pin(Reservations::default().use_once(store, "consent", question, REMEMBER_USE_FOR)).await;
        }
        let asks_now = decision.permitted.confirmation().map(|(rule, _)| rule.id.as_str());
        return Err(messages::declined(resumption.continuation.asking_rule.as_deref().or(asks_now)).into());
    }
    let answer = match (decision.permitted.confirmation(), &operation.resumption) {
        (Some((_, Confirmation::User)), Some(resumption)) => {
            let continues_write = takeover.is_some_and(|takeover| takeover.continues);
            Box::pin(persons_answer(store, resumption, continues_write, used)).await?
        }
        _ => PersonsAnswer::NotAsked,
    };
    let unconfirmed = match Confirmed::check(&decision.permitted, &decision.arguments, answer) {
        Ok(confirmed) => return Ok(ConfirmResult::Confirmed(confirmed)),
        Err(unconfirmed) => unconfirmed,
    };
    // Nobody is asked, by the gateway or by the model, about a call that a budget would then refuse.
    Box::pin(rounds::check_budget_room(store, operation, takeover, &decision.charges)).await?;
    match unconfirmed {
        Unconfirmed::NotAsked(rule) if operation.can_ask_person => {
            Ok(ConfirmResult::Ask(Box::new(question(upstream, operation, decision, rule))))
        }
        unconfirmed => Err(messages::unconfirmed(unconfirmed).into()),
    }
}

/// The id of the gateway's question, if the person has answered it with anything but a yes.
fn declined_question(resumption: &Resumption) -> Option<&str> {
    let Some(Consent::Asked(question)) = &resumption.continuation.consent else { return None };
    resumption.answers.get(QUESTION_KEY).is_some_and(|answer| !is_yes(&answer)).then_some(question)
}

fn is_yes(answer: &Value) -> bool {
    answer["action"] == "accept"
}

/// A yes that has been used already counts as none, and the person is asked again.
async fn persons_answer(
    store: &StoreClient,
    resumption: &Resumption,
    continues_write: bool,
    used: &mut Reservations,
) -> Result<PersonsAnswer, RequestError> {
    let previous = &resumption.continuation;
    let yes = match (&previous.consent, resumption.answers.get(QUESTION_KEY)) {
        // Only one request can take over the record that waits for this round.
        (Some(Consent::Given(_)), _) if previous.record_owner.is_some() => {
            return Ok(if continues_write { PersonsAnswer::Accepted } else { PersonsAnswer::NotAsked });
        }
        (Some(Consent::Given(yes)), _) => yes,
        (Some(Consent::Asked(yes)), Some(answer)) if is_yes(&answer) => yes,
        (Some(Consent::Asked(_)) | None, _) => return Ok(PersonsAnswer::NotAsked),
    };
    let is_first_use = !resumption.can_be_replayed
        || used
            .use_once(store, "consent", yes, REMEMBER_USE_FOR)
            .await
            .map_err(|error| messages::store_error(&error))?;
    Ok(if is_first_use { PersonsAnswer::Accepted } else { PersonsAnswer::NotAsked })
}

fn question(upstream: &UpstreamName, operation: &Operation, decision: &Decision, rule: &Rule) -> Question {
    let params = json!({
        "message": question_text(upstream, decision, rule),
        "requestedSchema": { "type": "object", "properties": {} },
    });
    let mut result = RawObject::default();
    result.set("inputRequests", json!({ QUESTION_KEY: { "method": "elicitation/create", "params": params } }));

    let mut continuation = rounds::next_round(operation, Payment::default());
    continuation.open_questions = vec![QUESTION_KEY.to_owned()];
    continuation.consent = Some(Consent::Asked(random::hex::<16>()));
    continuation.asking_rule = Some(rule.id.clone());
    // A reload can add the rule between two rounds. The server's round then waits for the person.
    if let Some(resumption) = &operation.resumption {
        continuation.server_state = resumption.continuation.server_state.clone();
        continuation.record_owner = resumption.continuation.record_owner.clone();
        continuation.approval_use = resumption.continuation.approval_use.clone();
        continuation.payment = resumption.continuation.payment.clone();
        let answers = Some(resumption.answers_for_server()).filter(|answers| !answers.is_empty());
        continuation.held_answers = answers.and_then(|answers| String::from_utf8(answers.to_bytes().into()).ok());
    }
    Question { rule: rule.id.clone(), result, continuation }
}
