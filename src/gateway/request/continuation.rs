//! What the core needs to know in the next round of a call that has asked for input.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::json::RawObject;
use crate::store::AttemptToken;

/// How long a front may accept a continuation.
pub(crate) const CONTINUATION_LIFETIME: Duration = Duration::from_secs(3600);

/// A front keeps this while it asks, or seals it for the client to carry. Clients may hold seals from before an
/// upgrade, so the serialized names stay as they are and every field has a default.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Continuation {
    /// Names this round in the store, where what it is worth can be used once.
    pub(in crate::gateway) id: String,
    /// How many rounds came before this one since the call was last counted against its rate limits.
    pub(in crate::gateway) free_rounds: u32,
    /// The upstream's own `requestState`.
    #[serde(rename = "theirs")]
    pub(in crate::gateway) server_state: Option<Value>,
    /// The keys of the questions that were asked.
    #[serde(rename = "open")]
    pub(in crate::gateway) open_questions: Vec<String>,
    /// The attempt whose write record waits for this input.
    #[serde(rename = "round")]
    pub(in crate::gateway) record_owner: Option<AttemptToken>,
    /// The ids of the rate limits that have counted the call.
    pub(in crate::gateway) counted_rates: Vec<String>,
    #[serde(flatten)]
    pub(in crate::gateway) payment: Payment,
    pub(in crate::gateway) consent: Option<Consent>,
    /// Names the previous round's use of an approval. One request can take that use over.
    pub(in crate::gateway) approval_use: Option<String>,
    /// The id of the rule that asks for a confirmation in this round.
    pub(in crate::gateway) asking_rule: Option<String>,
    /// The answers to the server's questions, as JSON, while the gateway asks for a confirmation in between.
    pub(in crate::gateway) held_answers: Option<String>,
    /// Set if this round asks the person to log in. It has the id of the connection that is to be replaced, or is empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(in crate::gateway) login_replaces: Option<String>,
    /// This round sends the person to a server's URL, after which the call is sent afresh.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(in crate::gateway) restarts_call: bool,
    /// The id of the call that waits at a handshake server for these answers. It is never sent again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(in crate::gateway) held_call: Option<String>,
    /// What a merged endpoint resolved the call to. A reload can give the same name or URI to another member.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(in crate::gateway) resolved_to: Option<String>,
    /// The labels that an earlier round has added to the caller's list. They are not in the call's own `seen`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(in crate::gateway) own_labels: Vec<String>,
}

/// Which budgets a call has paid, and until when that covers its next round.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::gateway) struct Payment {
    /// Names the payment in the store, which lets one request use it. Empty until a round carries the payment.
    #[serde(rename = "payment_id")]
    pub id: String,
    /// The budgets' ids. A seal of an earlier version names none, and covers them all.
    #[serde(rename = "paid_budgets")]
    pub budgets: Option<Vec<String>>,
    /// In Unix milliseconds.
    #[serde(rename = "paid_until")]
    pub covers_until: u64,
}

/// A person's confirmation. Each variant holds an id that the store lets through once.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::gateway) enum Consent {
    /// This round asks for it.
    Asked(String),
    /// An earlier round had it.
    Given(String),
}

/// The client's answers, and the continuation of the round that asked for them.
pub(crate) struct Resumption {
    pub(in crate::gateway) continuation: Continuation,
    pub(in crate::gateway) answers: RawObject,
    /// The client carried the continuation, and so could send it again, to any replica.
    pub(in crate::gateway) can_be_replayed: bool,
}

impl Payment {
    pub(in crate::gateway) fn includes(&self, budget: &str) -> bool {
        self.budgets.as_ref().is_none_or(|paid| paid.iter().any(|id| id == budget))
    }
}

impl Resumption {
    /// For a continuation that never left this process.
    pub(crate) fn kept_by_front(continuation: Continuation, answers: RawObject) -> Self {
        Self { can_be_replayed: false, ..Self::carried_by_client(continuation, answers) }
    }

    /// Answers to questions that were not asked are dropped.
    pub(crate) fn carried_by_client(continuation: Continuation, mut answers: RawObject) -> Self {
        answers.retain(|key| continuation.open_questions.iter().any(|open| open == key));
        Self { continuation, answers, can_be_replayed: true }
    }

    /// The answer to the gateway's own question is not among them.
    pub(in crate::gateway) fn answers_for_server(&self) -> RawObject {
        if !matches!(self.continuation.consent, Some(Consent::Asked(_))) {
            return self.answers.clone();
        }
        let held = self.continuation.held_answers.clone();
        held.and_then(|answers| RawObject::parse(&answers.into()).ok()).unwrap_or_default()
    }
}
