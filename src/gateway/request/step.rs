//! What the core makes of an operation.

use super::continuation::Continuation;
use crate::gateway::filter::Filtered;
use crate::gateway::refusal::Code;
use crate::json::RawObject;
use crate::mcp::Reply;

#[must_use]
pub(crate) enum Step {
    Done(Filtered<Reply>, ReplyKind),
    /// The call goes on once the client has answered.
    NeedsInput(Box<InputRequest>),
    /// The config, the policy, the caller's credential or the call's approval changed while the request waited. Nothing was sent. The front
    /// authenticates the caller again, and dispatches the operation under the snapshot in force.
    Outdated,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ReplyKind {
    /// The request had no effect, so it does no harm if the client repeats it.
    Read,
    /// The request may have had an effect.
    Write,
    /// The stored result of an earlier write, which may have been made for a client of another revision.
    Replay,
    /// An error that sends the user to a URL, after which the client repeats the call.
    UrlElicitation,
}

pub(crate) struct InputRequest {
    /// A result whose `inputRequests` are the questions, by key. It has no `requestState`.
    pub result: Filtered<RawObject>,
    pub continuation: Continuation,
    pub asker: Asker,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Asker {
    /// The gateway asks for a confirmation.
    Gateway,
    /// The gateway asks the person to connect an account.
    Login,
    Server,
    /// The server asked an earlier attempt, and the question comes from the write's record.
    Record,
}

impl Step {
    /// For a request that the gateway answers by itself.
    pub(in crate::gateway) fn empty() -> Self {
        Self::Done(Filtered::empty(), ReplyKind::Read)
    }
}

impl ReplyKind {
    /// The audit outcome and the metric label of a reply of this kind.
    pub(crate) fn outcome(self, reply: &Reply) -> &'static str {
        match self {
            Self::Replay => "replayed",
            Self::Read | Self::Write if reply.is_error() => "tool_error",
            Self::Read | Self::Write | Self::UrlElicitation => "ok",
        }
    }
}

impl Asker {
    pub(crate) fn is_server(self) -> bool {
        matches!(self, Self::Server | Self::Record)
    }

    /// The audit outcome and the metric label of a request that is answered with questions.
    pub(crate) fn outcome(self) -> &'static str {
        match self {
            Self::Gateway => Code::ConfirmationRequired.as_str(),
            Self::Login => Code::LoginRequired.as_str(),
            Self::Server => "ok",
            Self::Record => "replayed",
        }
    }
}
