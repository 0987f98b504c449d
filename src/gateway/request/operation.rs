//! What a client asked for.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use tokio::time::Instant;

use super::continuation::Resumption;
use crate::caller::Caller;
use crate::clearance::Extras;
use crate::gateway::refusal::RequestError;
use crate::json::RawObject;
use crate::mcp::headers::ParamCopies;
use crate::mcp::{Method, Params, RpcError};
use crate::names::UpstreamName;

/// One request. It owns its data and the core leaves it whole, so it can wait for a person and be dispatched again.
pub(crate) struct Operation {
    /// A front replaces this before it dispatches the operation again, since a credential can change during a wait.
    pub caller: Arc<Caller>,
    pub method: Method,
    pub params: Params,
    pub param_copies: ParamCopies,
    /// Whether the client can put the gateway's own question to its user.
    pub can_ask_person: bool,
    /// Whether the client can ask its user to open a URL.
    pub can_open_url: bool,
    /// The client accepts only output schemas of type `object`, and refuses a whole list of tools that has another.
    pub needs_object_outputs: bool,
    /// The person has been asked to log in for this call, and is not asked again.
    pub(in crate::gateway) has_asked_for_login: bool,
    /// `None` in the first round of a call.
    pub resumption: Option<Resumption>,
    /// A fault that the front found in the request. Only a caller who is authorized and within the rate limits is told.
    pub deferred_error: Option<Box<RpcError>>,
    /// The ids of the rate limits that have counted this call. None counts it twice.
    pub(in crate::gateway) counted_rates: Vec<String>,
    /// When the call began to wait for an approval. `approvals.hold` counts from here, however often it is dispatched.
    pub(in crate::gateway) held_since: OnceLock<Instant>,
    /// The labels that this request has added to its caller's list.
    pub(in crate::gateway) added_labels: OnceLock<Vec<String>>,
    /// On a merged endpoint: the member that the request was last resolved to.
    pub(in crate::gateway) member: Option<UpstreamName>,
    /// On a merged endpoint: the tool or prompt as the client named it. [`Self::params`] then have the member's own name.
    pub(in crate::gateway) listed_name: Option<String>,
}

impl Operation {
    pub(crate) fn new(caller: Arc<Caller>, method: Method, params: Params) -> Self {
        Self {
            caller,
            method,
            params,
            param_copies: ParamCopies::default(),
            can_ask_person: false,
            can_open_url: false,
            needs_object_outputs: false,
            has_asked_for_login: false,
            resumption: None,
            deferred_error: None,
            counted_rates: Vec::new(),
            held_since: OnceLock::new(),
            added_labels: OnceLock::new(),
            member: None,
            listed_name: None,
        }
    }

    /// The tool, prompt or resource as the client named it.
    pub(crate) fn name_as_called(&self) -> Cow<'_, str> {
        self.listed_name.as_deref().map(Cow::Borrowed).or_else(|| self.params.name(self.method)).unwrap_or_default()
    }

    /// The member and its own name for the target, on a merged endpoint.
    pub(in crate::gateway) fn resolved_to(&self) -> Option<String> {
        Some(format!("{}/{}", self.member.as_ref()?.as_str(), self.params.name(self.method)?))
    }

    /// The labels that were new to the caller's list when this call stored them, in any of its rounds. The call was made up
    /// before anything with them was read, so its rules do not see them.
    pub(in crate::gateway) fn own_labels(&self) -> Vec<String> {
        let of_earlier_rounds = self.resumption.iter().flat_map(|resumption| &resumption.continuation.own_labels);
        of_earlier_rounds.chain(self.added_labels.get().into_iter().flatten()).cloned().collect()
    }

    /// The id of the call that waits at its server for this round's answers.
    pub(in crate::gateway) fn held_call(&self) -> Option<&str> {
        self.resumption.as_ref()?.continuation.held_call.as_deref()
    }

    /// Whether this round follows a question of the server's, as opposed to only the gateway's own.
    pub(in crate::gateway) fn continues_at_server(&self) -> bool {
        self.resumption.as_ref().is_some_and(|resumption| {
            let previous = &resumption.continuation;
            previous.server_state.is_some()
                || previous.record_owner.is_some()
                || !resumption.answers_for_server().is_empty()
        })
    }

    /// What is forwarded beside the name and the arguments.
    pub(in crate::gateway) fn extras(&self) -> Extras {
        let mut extras = Extras::new(&self.params.others, &self.params.meta);
        if let Some(resumption) = &self.resumption {
            extras.resume(resumption.continuation.server_state.as_ref(), &resumption.answers_for_server());
        }
        extras
    }
}

pub(in crate::gateway) fn required_text<'a>(params: &'a RawObject, key: &str) -> Result<Cow<'a, str>, RequestError> {
    params.text(key).ok_or_else(|| RequestError::invalid_params(format!("`{key}` must be a string.")))
}
