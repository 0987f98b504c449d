//! Finds calls among the latest.

use std::cmp::Reverse;

use super::call::{Call, cut_name, cut_subject};
use super::stored::{self, CALLS_KEPT};
use crate::store::{self, StoreClient};

/// A field that is `None` matches every call.
#[derive(Default)]
pub(crate) struct Filter<'a> {
    /// Any part of the subject, in any case.
    pub subject: Option<&'a str>,
    pub issuer: Option<&'a str>,
    pub upstream: Option<&'a str>,
    /// Any part of the name of the tool, the prompt or the resource, in any case.
    pub name: Option<&'a str>,
    /// An outcome as the audit log has it, or the name of a [`Verdict`](super::Verdict).
    pub outcome: Option<&'a str>,
}

pub(crate) struct Found {
    /// Newest first.
    pub calls: Vec<Call<'static>>,
    /// How many calls there are, whether or not they match.
    pub searched: usize,
}

pub(crate) async fn search(store: &StoreClient, filter: &Filter<'_>) -> store::Result<Found> {
    let mut calls = Vec::<Call>::new();
    stored::read_pages(store, |lines| calls.extend(lines.lines().filter_map(|line| serde_json::from_str(line).ok())))
        .await?;
    // Replicas store their batches in turn, so the pages are only roughly in order. Of equal times, the later line is first.
    calls.reverse();
    calls.sort_by_key(|call| Reverse(call.time_ms));
    calls.truncate(CALLS_KEPT);
    let searched = calls.len();
    // A whole name is cut as it was when it was stored, and so finds its calls.
    let subject = filter.subject.map(|subject| cut_subject(subject).to_lowercase());
    let name = filter.name.map(|name| cut_name(name).to_lowercase());
    let has = |text: &str, part: &Option<String>| part.as_ref().is_none_or(|part| text.to_lowercase().contains(part));
    calls.retain(|call| {
        filter.issuer.is_none_or(|issuer| call.issuer == issuer)
            && filter.upstream.is_none_or(|upstream| call.upstream == upstream)
            && filter.outcome.is_none_or(|outcome| call.outcome == outcome || call.verdict().as_str() == outcome)
            && has(&call.subject, &subject)
            && has(&call.name, &name)
    });
    Ok(Found { calls, searched })
}
