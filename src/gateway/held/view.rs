//! What passes between a held call and the request that resumes it, in this process or through the store.

use std::collections::VecDeque;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::gateway::send::{Delivery, NotRun};
use crate::json::RawObject;
use crate::mcp::{self, Message, Reply};
use crate::upstream::{Failure, FailureKind, ServerReply};

/// The latest notifications are kept up to this size, for a request that has not read them yet.
const MAX_NOTIFICATION_BYTES: usize = 64 << 10;

/// JSON text.
pub(super) type Json = Arc<str>;

/// The call as the server has left it so far.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct CallView {
    /// The open questions by key, as `inputRequests` has them.
    pub questions: IndexMap<String, Json>,
    /// How many notifications there have been. `notifications` are the last of them, with their methods.
    pub notification_count: u64,
    pub notifications: VecDeque<(String, Json)>,
    pub ending: Option<Ending>,
    /// What people had to agree to before the call was sent.
    pub consents: Consents,
}

/// The confirmation and the approvals that a policy requires before a call.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::gateway) struct Consents {
    pub confirmation: bool,
    /// The ids of the rules that ask for an approval.
    pub approvals: Vec<String>,
}

/// What the client has done since.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ClientInput {
    /// By the keys of their questions.
    pub answers: IndexMap<String, Json>,
    pub has_hung_up: bool,
    /// A request has been given the ending.
    pub has_ending: bool,
    /// What the policy asks for by now. The answers count only if the call had all of it.
    #[serde(skip)]
    pub needs: Consents,
}

/// How a held call has ended. It is the [`Delivery`] of a call that has certainly been sent, in a form that can be stored.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Ending {
    Answered { response: Json, meaning: Meaning, is_error: bool },
    ReplyDropped { is_error: bool },
    Unusable,
    TimedOut,
    Lost,
}

/// The variant of [`ServerReply`].
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Meaning {
    Complete,
    UrlElicitation,
    MissingCapability,
}

pub(super) fn to_json(text: &[u8]) -> Json {
    String::from_utf8_lossy(text).into()
}

pub(super) fn parse_object(json: &Json) -> RawObject {
    RawObject::parse(&json.as_bytes().to_vec().into()).unwrap_or_default()
}

impl CallView {
    pub(super) fn admits(&self, input: &ClientInput) -> bool {
        (self.consents.confirmation || !input.needs.confirmation)
            && input.needs.approvals.iter().all(|rule| self.consents.approvals.contains(rule))
    }

    pub(super) fn add_notification(&mut self, method: String, params: &RawObject) {
        self.notification_count += 1;
        self.notifications.push_back((method, to_json(&params.to_bytes())));
        let mut bytes: usize = self.notifications.iter().map(|(method, params)| method.len() + params.len()).sum();
        while bytes > MAX_NOTIFICATION_BYTES
            && let Some((method, params)) = self.notifications.pop_front()
        {
            bytes -= method.len() + params.len();
        }
    }

    /// Those that are still kept, of the notifications after the first `count`.
    pub(super) fn notifications_after(&self, count: u64) -> impl Iterator<Item = &(String, Json)> {
        let unread = usize::try_from(self.notification_count.saturating_sub(count)).unwrap_or(usize::MAX);
        self.notifications.iter().skip(self.notifications.len().saturating_sub(unread))
    }

    /// A result that asks the questions that `input` does not answer. `None` if there are none.
    pub(super) fn input_request(&self, input: &ClientInput) -> Option<RawObject> {
        let mut questions = RawObject::default();
        for (key, question) in self.questions.iter().filter(|(key, _)| !input.answers.contains_key(*key)) {
            questions.set_raw(key, question.as_bytes().to_vec().into());
        }
        let mut result = RawObject::default();
        result.set_raw("inputRequests", questions.to_bytes());
        (!questions.is_empty()).then_some(result)
    }
}

impl Ending {
    pub(super) fn of(delivery: &Delivery) -> Self {
        let answered = |reply: &Reply, meaning| Self::Answered {
            response: to_json(&mcp::encode_response(None, reply)),
            meaning,
            is_error: reply.is_error(),
        };
        match delivery {
            Delivery::Answered(ServerReply::Complete(reply)) => answered(reply, Meaning::Complete),
            Delivery::Answered(ServerReply::UrlElicitation(reply)) => answered(reply, Meaning::UrlElicitation),
            Delivery::Answered(ServerReply::MissingCapability(reply)) => answered(reply, Meaning::MissingCapability),
            Delivery::Answered(ServerReply::InputRequired(_)) => Self::Unusable,
            Delivery::ReplyDropped { is_error, .. } => Self::ReplyDropped { is_error: *is_error },
            Delivery::Unknown(failure) | Delivery::NotRun(NotRun::Failed(failure)) => match failure.kind {
                FailureKind::Timeout => Self::TimedOut,
                FailureKind::Unusable | FailureKind::ServerError => Self::Unusable,
                _ => Self::Lost,
            },
            Delivery::Abandoned | Delivery::NotRun(_) => Self::Lost,
        }
    }

    pub(super) fn into_delivery(self) -> Delivery {
        let unusable =
            || Delivery::Unknown(Failure::unusable("the answer to a call that had asked a question is unusable"));
        match self {
            Self::Answered { response, meaning, .. } => {
                let Ok(Message::Response { reply, .. }) = Message::parse(&response.as_bytes().to_vec().into()) else {
                    return unusable();
                };
                Delivery::Answered(match meaning {
                    Meaning::Complete => ServerReply::Complete(reply),
                    Meaning::UrlElicitation => ServerReply::UrlElicitation(reply),
                    Meaning::MissingCapability => ServerReply::MissingCapability(reply),
                })
            }
            Self::ReplyDropped { is_error } => {
                let cause =
                    Failure::unusable("the answer to a call that had asked a question was too large to hand over");
                Delivery::ReplyDropped { is_error, cause }
            }
            Self::Unusable => unusable(),
            Self::TimedOut => Delivery::Unknown(Failure::timeout()),
            Self::Lost => {
                Delivery::Unknown(Failure::unreachable("the call that was waiting for an answer has been lost"))
            }
        }
    }
}
