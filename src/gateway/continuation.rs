//! Requests that take several rounds under the stateless revision.
//!
//! The upstream sees only the gateway and cannot tell callers apart. So its `requestState` travels
//! inside a seal over the caller and the call.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::context::Context;
use super::forward::Outgoing;
use super::refusal::{Outcome, Stop};
use crate::clock::{millis, now_ms};
use crate::crypto::digest::{Digest, Hasher};
use crate::json;
use crate::json::{Object, RawObject, canonical, lookup};
use crate::mcp::Reply;
use crate::mcp::capabilities::ClientFeature;
use crate::store::AttemptToken;
use crate::upstream::Failure;

pub(crate) const GOOD_FOR: Duration = Duration::from_secs(3600);

/// What a client carries from one round to the next.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct State {
    expires: u64,
    /// The upstream's own `requestState`.
    theirs: Option<Value>,
    /// The keys of the questions that are open.
    open: Vec<String>,
    /// The owner of the write record that waits for this input.
    pub round: Option<AttemptToken>,
    /// Until when the budget that the first round spent covers the next.
    pub paid_until: u64,
    pub consent: Option<Consent>,
}

/// Each names a use that the store allows once.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Consent {
    Asked(String),
    Given(String),
}

/// One round of a call.
#[derive(Default)]
pub(crate) struct Round {
    /// `None` where the revision has no rounds.
    call: Option<Binding>,
    pub state: State,
    pub answers: Object,
}

/// What ties a seal to its call.
enum Binding {
    /// Most calls take one round, and so never need the digest.
    Deferred {
        call: Hasher,
        arguments: Hasher,
    },
    Hashed(Digest),
}

impl Context<'_> {
    /// Takes the client's state and answers out of `params`. Answers to nothing are dropped.
    pub(super) async fn resume(&self, params: &mut Object, name: &str, arguments: &Object) -> Result<Round, Stop> {
        let (sealed, answers) = (lookup::take(params, "requestState"), lookup::take(params, "inputResponses"));
        if !self.revision.is_stateless() {
            return Ok(Round::default());
        }
        let mut call = Hasher::new();
        call.field(self.caller().identity).field(&*self.endpoint.name).field(self.method.as_str()).field(name);
        let call = Binding::new(call, canonical::hasher(arguments));
        let Some(sealed) = sealed.filter(|sealed| !sealed.is_null()) else {
            return Ok(Round { call: Some(call), ..Round::default() });
        };
        let binding = call.digest();
        let open = || self.gateway.seals.open::<State>(&binding, sealed.as_str()?);
        if open().is_none() {
            Box::pin(self.gateway.sync_seals()).await;
        }
        let state = open().filter(|state| state.expires > now_ms());
        let state = state.ok_or_else(|| Stop::invalid_params("`requestState` is not of this call, or has expired."))?;
        let mut answers = match answers {
            None | Some(Value::Null) => Object::new(),
            Some(Value::Object(answers)) => answers,
            Some(_) => return Err(Stop::invalid_params("`inputResponses` must be an object.")),
        };
        answers.retain(|key, _| state.open.contains(key));
        Ok(Round { call: Some(call), state, answers })
    }

    /// Hands on an upstream's reply. If it asks for input, `next` is sealed into it.
    pub(super) fn hand_on(&self, reply: Reply, round: &Round, next: impl FnOnce() -> State) -> Result<Reply, Failure> {
        let Reply::Result(result) = reply else { return Ok(reply) };
        match result.raw("resultType").filter(|kind| *kind != "\"complete\"").and_then(|_| result.get("resultType")) {
            Some(kind) if kind == "input_required" => {}
            Some(kind) if kind != "complete" && self.revision.is_stateless() => {
                return Err(Failure::unusable("its result is of a type that is not carried"));
            }
            _ => return Ok(Reply::Result(result)),
        }
        let features = self.endpoint.upstream.settings.client_features();
        let may_ask = |question: &Value| {
            question["method"].as_str().and_then(ClientFeature::of_method).is_some_and(|it| features.contains(&it))
        };
        let questions = result.get("inputRequests").map(json::into_object).unwrap_or_default();
        if round.call.is_none() || !questions.values().all(may_ask) {
            return Err(Failure::unusable("it asks for input that this request or `client_features` does not allow"));
        }
        let theirs = result.get("requestState").filter(|state| !state.is_null());
        Ok(self.suspend(result, questions, round, State { theirs, ..next() }))
    }

    pub(super) fn suspend(&self, mut result: RawObject, questions: Object, round: &Round, state: State) -> Reply {
        let state = State { expires: now_ms() + millis(GOOD_FOR), open: questions.keys().cloned().collect(), ..state };
        result.set("resultType", "input_required");
        let binding = round.call.as_ref().map(Binding::digest).unwrap_or_default();
        result.set("requestState", self.gateway.seals.seal(&binding, &state));
        match questions.is_empty() {
            true => _ = result.remove("inputRequests"),
            false => result.set("inputRequests", questions),
        }
        Reply::Result(result)
    }

    /// Forwards a request without effects that may take several rounds.
    pub(super) async fn forward_with_input(&self, mut params: Object, name: &str) -> Outcome {
        let arguments = params.get("arguments").cloned().map(json::into_object).unwrap_or_default();
        let round = self.resume(&mut params, name, &arguments).await?;
        round.add_to(&mut params);
        let reply = self.ask_upstream(Outgoing::new(self.method, params)).await?;
        self.hand_on(reply, &round, State::default).map_err(|failure| self.failed(&failure))
    }
}

impl State {
    pub(crate) fn new(round: Option<AttemptToken>, paid_until: u64, consent: Option<Consent>) -> Self {
        Self { round, paid_until, consent, ..Self::default() }
    }
}

impl Binding {
    /// Large arguments are hashed at once, or a call would hold a second copy of them until it ends.
    fn new(call: Hasher, arguments: Hasher) -> Self {
        let (is_large, deferred) = (arguments.size() > 4096, Self::Deferred { call, arguments });
        if is_large { Self::Hashed(deferred.digest()) } else { deferred }
    }

    fn digest(&self) -> Digest {
        match self {
            Self::Deferred { call, arguments } => call.clone().field(arguments.finish()).finish(),
            Self::Hashed(digest) => *digest,
        }
    }
}

impl Round {
    /// Gives the upstream its own state back, and the answers to its own questions.
    pub(crate) fn add_to(&self, params: &mut Object) {
        params.extend(self.state.theirs.clone().map(|state| ("requestState".to_owned(), state)));
        if !self.answers.is_empty() && !matches!(self.state.consent, Some(Consent::Asked(_))) {
            params.insert("inputResponses".to_owned(), self.answers.clone().into());
        }
    }
}
