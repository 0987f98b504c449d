//! Applies a policy's `filters` to one message, and says which of them changed it.

use std::sync::Arc;

use bytes::Bytes;

use crate::catalog::Tool;
use crate::gateway::refusal::{Code, Refusal};
use crate::gateway::request::{Findings, add_id};
use crate::json::RawObject;
use crate::mask::{self, Obstacle, Unfilterable};
use crate::mcp::{Reply, RpcError};
use crate::policy::{ResultFilter, TargetPolicy};

/// The member of `_meta` that lists the filters which changed a message.
const FILTERED_KEY: &str = "toolgate/filtered";
const ASK_FOR_LESS: &str = "Ask for less, such as a smaller page or a narrower search.";

/// Why a client gets nothing of a message.
pub(crate) struct Withheld {
    /// `None` under `validate_output`.
    filter: Option<Arc<ResultFilter>>,
    /// A clause about "it", the message. It quotes nothing of the message.
    cause: String,
    is_too_large: bool,
}

/// What the request did, whose answer is withheld.
#[derive(Clone, Copy)]
pub(crate) enum Happened {
    Read,
    Write {
        is_error: bool,
    },
    /// The server has asked a question, and waits for the answer.
    Question,
}

/// The filters are applied together, so that none hides from another what that one would have found.
pub(super) fn apply(
    filters: &[Arc<ResultFilter>],
    message: &mut Reply,
    tool: Option<&Tool>,
    findings: &mut Findings,
) -> Result<(), Withheld> {
    let (monitors, enforced): (Vec<_>, Vec<_>) = filters.iter().partition(|filter| filter.monitor);
    for monitor in monitors {
        if !mask_and_cut(&[monitor], &mut message.clone(), tool).is_ok_and(|changed| changed.is_empty()) {
            add_id(&mut findings.monitored, &monitor.id);
        }
    }
    let changed = mask_and_cut(&enforced, message, tool).map_err(|Unfilterable { rules, obstacle }| {
        add_id(&mut findings.filtered, &enforced[rules].id);
        let is_too_large = matches!(obstacle, Obstacle::TooLarge(_));
        Withheld { filter: Some(enforced[rules].clone()), cause: obstacle.to_string(), is_too_large }
    })?;
    for id in &changed {
        add_id(&mut findings.filtered, id);
    }
    if let Reply::Result(result) = message
        && !changed.is_empty()
    {
        result.set_within("_meta", FILTERED_KEY, changed);
    }
    Ok(())
}

/// Gives the ids of the filters that changed the message.
fn mask_and_cut<'a>(
    filters: &[&'a Arc<ResultFilter>],
    message: &mut Reply,
    tool: Option<&Tool>,
) -> Result<Vec<&'a str>, Unfilterable> {
    let mut has_changed = vec![false; filters.len()];
    if filters.iter().any(|filter| !filter.masks.is_empty()) {
        has_changed = mask_reply(filters, message, tool)?;
    }
    let sizes = filters.iter().enumerate().filter_map(|(position, filter)| Some((filter.max_size?, position)));
    if let Some((limit, position)) = sizes.min() {
        let note = note_on_cut(limit, filters[position].reason.as_deref());
        has_changed[position] |=
            mask::cut_to_size(message, limit, &note).map_err(|obstacle| Unfilterable { rules: position, obstacle })?;
    }
    Ok(filters.iter().zip(has_changed).filter(|(_, changed)| *changed).map(|(filter, _)| filter.id.as_str()).collect())
}

/// Says for each filter whether it changed the message.
fn mask_reply(
    filters: &[&Arc<ResultFilter>],
    message: &mut Reply,
    tool: Option<&Tool>,
) -> Result<Vec<bool>, Unfilterable> {
    let json = match message {
        Reply::Result(result) => result.to_bytes(),
        Reply::Error(error) => error.to_bytes(),
    };
    let json = simdutf8::basic::from_utf8(&json).map_err(|_| Obstacle::NotUtf8)?;
    let rules = Vec::from_iter(filters.iter().map(|filter| &filter.masks));
    let is_public = |key: &str| tool.and_then(Tool::output_schema).is_some_and(|schema| schema.names_member(key));
    let masked = mask::mask_message(json, &rules, &is_public)?;
    if let Some(json) = masked.text.map(Bytes::from) {
        let parsed = match message {
            Reply::Result(_) => RawObject::parse(&json).ok().map(Reply::Result),
            Reply::Error(_) => RpcError::parse(&json).map(Reply::Error),
        };
        *message = parsed.ok_or(Obstacle::UnreadableJson)?;
    }
    Ok(masked.changed)
}

fn note_on_cut(limit: usize, reason: Option<&str>) -> String {
    let size = bytesize::ByteSize(limit as u64);
    let advice = reason.unwrap_or(ASK_FOR_LESS);
    format!("[The gateway cut this result after {size} of text. {advice}]")
}

impl Happened {
    /// For the final `reply` to a request under `policy`.
    pub(crate) fn of(policy: &TargetPolicy, reply: &Reply) -> Self {
        if policy.settings.is_read() { Self::Read } else { Self::Write { is_error: reply.is_error() } }
    }
}

impl Withheld {
    pub(super) fn by_output_schema(cause: String) -> Self {
        Self { filter: None, cause, is_too_large: false }
    }

    pub(crate) fn into_refusal(self, happened: Happened) -> Box<Refusal> {
        let cause = &self.cause;
        let (message, advice) = match happened {
            Happened::Read => {
                (format!("The result is withheld, because {cause}."), self.is_too_large.then_some(ASK_FOR_LESS))
            }
            Happened::Write { is_error } => {
                let ending = if is_error { "reported an error" } else { "succeeded" };
                let message = format!("The action did run and {ending}, but its result is withheld, because {cause}.");
                (message, Some("Do not repeat it to get the result."))
            }
            Happened::Question => {
                (format!("The call has not finished. The server's question is withheld, because {cause}."), None)
            }
        };
        let reason = self.filter.as_ref().and_then(|filter| filter.reason.as_deref());
        let hint = Vec::from_iter(advice.into_iter().chain(reason)).join(" ");
        let mut refusal = Code::ResultWithheld.because(message).with_hint(Some(hint).filter(|hint| !hint.is_empty()));
        refusal.rule = self.filter.map(|filter| filter.id.clone());
        refusal
    }
}
