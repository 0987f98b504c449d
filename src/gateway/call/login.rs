//! Sends a person to connect their account, where their client can open a URL, and lets the call go on afterwards.

use std::time::Duration;

use serde_json::json;

use super::rounds;
use crate::gateway::refusal::{Code, RequestError, messages};
use crate::gateway::request::{Asker, AuditRecord, InputRequest, Operation, Payment, RequestContext, Step};
use crate::json::RawObject;
use crate::login::LoginError;
use crate::upstream::Failure;

const QUESTION_KEY: &str = "toolgate/login";
/// Clients give a call up after a minute. A longer `timeout` of the upstream is a sign that they wait longer.
const MIN_WAIT: Duration = Duration::from_secs(55);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Turns `LOGIN_REQUIRED` into a question, if the caller can be asked. A call that is in the middle of other questions is not.
pub(super) async fn ask(
    context: RequestContext<'_>,
    operation: &Operation,
    error: RequestError,
    record: &mut AuditRecord,
) -> Result<Step, RequestError> {
    let may_ask = operation.can_open_url && !operation.has_asked_for_login && operation.resumption.is_none();
    let Some(connections) = context.backend().login.as_ref().filter(|it| may_ask && it.is_personal()) else {
        return Err(error);
    };
    if !matches!(&error, RequestError::Refused(refusal) if refusal.code == Code::LoginRequired && refusal.url.is_none())
    {
        return Err(error);
    }
    let present = connections.connection(&operation.caller).await.map_err(Failure::from)?;
    let upstream = context.backend().name.as_str();
    let params = json!({
        "mode": "url",
        "url": context.route.snapshot.connect_url(upstream),
        "message": format!("Connect your {upstream} account, so that your agent can use it."),
    });
    let mut result = RawObject::default();
    result.set("inputRequests", json!({ QUESTION_KEY: { "method": "elicitation/create", "params": params } }));
    let mut continuation = rounds::next_round(operation, Payment::default());
    continuation.open_questions = vec![QUESTION_KEY.to_owned()];
    continuation.login_replaces = Some(present.map(|connection| connection.id).unwrap_or_default());
    let result = context.filter(&operation.caller).own_questions(result, &mut record.findings);
    Ok(Step::NeedsInput(Box::new(InputRequest { result, continuation, asker: Asker::Login })))
}

/// Whether the operation is the round that follows [`ask`].
pub(super) fn was_asked(operation: &Operation) -> bool {
    operation.resumption.as_ref().is_some_and(|resumption| resumption.continuation.login_replaces.is_some())
}

/// A client says `accept` as soon as it has opened the URL, so the call waits until the person has connected. It is then
/// decided afresh, as a call in its first round.
pub(super) async fn wait(context: RequestContext<'_>, operation: &mut Operation) -> Result<Step, RequestError> {
    rounds::carry_over_rate_counts(&context.gateway.store, operation).await;
    operation.has_asked_for_login = true;
    let (Some(resumption), Some(connections)) = (operation.resumption.take(), &context.backend().login) else {
        return Ok(Step::Outdated);
    };
    if resumption.answers.get(QUESTION_KEY).is_none_or(|answer| answer["action"] != "accept") {
        return Err(Failure::from(LoginError::Required("the person has not opened the link")).into());
    }
    let caller = &operation.caller;
    let is_new = |id: String| Some(id) != resumption.continuation.login_replaces;
    let connected = async {
        while !connections.connection(caller).await.ok().flatten().is_some_and(|connection| is_new(connection.id)) {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };
    tokio::select! {
        () = connected => Ok(Step::Outdated),
        () = tokio::time::sleep(context.backend().settings().timeout().max(MIN_WAIT)) => {
            Err(Failure::from(LoginError::Required("the person has not connected an account yet")).into())
        }
        () = context.client.cancellation().cancelled() => Err(RequestError::Cancelled),
        () = context.gateway.blocks.until_blocked(&caller.issuer, &caller.subject) => Err(messages::blocked().into()),
        () = context.gateway.draining.cancelled() => Err(Code::Overloaded.because("The gateway is shutting down.").into()),
    }
}

/// Adds the page at which an account is connected. The link is in the hint too, because many clients show only text. The
/// refusal of a lookup already has the link of the upstream that it asked.
pub(in crate::gateway) fn with_login_link(context: RequestContext, mut error: RequestError) -> RequestError {
    if let RequestError::Refused(refusal) = &mut error
        && refusal.code == Code::LoginRequired
        && refusal.url.is_none()
    {
        let backend = context.backend();
        let url = context.route.snapshot.connect_url(backend.name.as_str());
        let who = if backend.settings().has_personal_login() {
            "Ask the person you work for to connect their account"
        } else {
            "An operator must connect the gateway's account"
        };
        refusal.hint = Some(format!("{who} at {url} and then send the call again."));
        refusal.url = Some(url);
    }
    error
}
