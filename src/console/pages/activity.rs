//! Activity: the latest calls of all replicas, and the rule that decided each.

use askama::Template;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::activity::{self, Filter, Verdict};
use crate::console::error::{ConsoleError, Result};
use crate::console::http::{Response, html};
use crate::console::identity::Role;
use crate::console::request::ConsoleRequest;
use crate::console::route::Route;
use crate::console::view::{Frame, Timestamp, filters};
use crate::gateway::Code;
use crate::text::{closest, quoted, truncate};

const DEFAULT_PAGE_SIZE: usize = 50;
const MAX_PAGE_SIZE: usize = 1000;
/// The common outcomes of calls that are not error codes of the gateway.
const OTHER_OUTCOMES: [&str; 5] = ["ok", "replayed", "tool_error", "cancelled", "INVALID_PARAMS"];
/// The API takes these too, but the form does not offer them.
const RARE_OUTCOMES: [&str; 6] =
    ["ignored", "PARSE_ERROR", "INVALID_REQUEST", "METHOD_NOT_FOUND", "HEADER_MISMATCH", "UNSUPPORTED_VERSION"];

pub(in crate::console) fn routes() -> Vec<Route> {
    vec![
        Route::page("/activity", Role::Auditor, page),
        Route::get("/activity", Role::Auditor, "Search the last 10,000 calls of all replicas, newest first", list),
    ]
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
struct ActivityQuery {
    /// Any part of the caller's subject, in any case.
    subject: Option<String>,
    issuer: Option<String>,
    upstream: Option<String>,
    /// Any part of the name of the tool, the prompt or the resource, in any case.
    tool: Option<String>,
    /// An outcome as the audit log has it, or a verdict: `served`, `refused` or `failed`.
    outcome: Option<String>,
    /// How many calls a page has. Default: 50.
    #[schemars(range(min = 1, max = MAX_PAGE_SIZE))]
    limit: Option<usize>,
    /// The `next` of the page before.
    after: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct CallList {
    calls: Vec<Call>,
    /// How many calls match, on all pages together.
    matched: usize,
    /// How many calls were searched.
    searched: usize,
    /// Pass this as `after` for the next page. It is null on the last one.
    next: Option<String>,
}

/// A tool call, a prompt or a resource read. A name that was too long to keep ends in an ellipsis.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Call {
    /// When it ended.
    time: Timestamp,
    /// Finds the call in the audit log.
    request_id: String,
    issuer: String,
    subject: String,
    upstream: String,
    method: String,
    /// The name of the tool or the prompt, or the URI of the resource. An operation is written as TOOL#OPERATION.
    tool: String,
    outcome: String,
    verdict: Verdict,
    /// The rule or limit that decided.
    rule: Option<String>,
    duration_ms: u64,
    /// This is how a write ended that went on after its request was answered. The request is listed too.
    late: bool,
    /// A filter changed or withheld what the server sent. The audit line names it.
    filtered: bool,
}

#[derive(Template)]
#[template(path = "activity.html")]
struct ActivityPage {
    frame: Frame,
    query: ActivityQuery,
    list: CallList,
    is_operator: bool,
    /// The choices of the form. Each list also has what the query names, so that the form shows the search as it is.
    upstreams: Vec<String>,
    outcomes: Vec<String>,
}

async fn page(request: ConsoleRequest, query: ActivityQuery) -> Result<Response> {
    let with_chosen = |mut choices: Vec<String>, chosen: Option<&String>| {
        choices.extend(chosen.filter(|chosen| !choices.contains(chosen)).cloned());
        choices
    };
    let upstreams = request.site.snapshot.config.upstreams.keys().cloned().collect();
    let mut codes = Vec::from_iter(Code::ALL.iter().map(|code| code.as_str()));
    codes.sort_unstable();
    let outcomes = OTHER_OUTCOMES.into_iter().chain(codes).map(str::to_owned).collect();
    let is_verdict = |outcome: &&String| Verdict::ALL.iter().any(|verdict| verdict.as_str() == *outcome);
    html(&ActivityPage {
        frame: request.frame("Activity"),
        is_operator: request.person.role >= Role::Operator,
        upstreams: with_chosen(upstreams, query.upstream.as_ref()),
        outcomes: with_chosen(outcomes, query.outcome.as_ref().filter(|outcome| !is_verdict(outcome))),
        list: list(request, query.clone()).await?,
        query,
    })
}

async fn list(request: ConsoleRequest, query: ActivityQuery) -> Result<CallList> {
    let limit = query.limit.unwrap_or(DEFAULT_PAGE_SIZE);
    if !(1..=MAX_PAGE_SIZE).contains(&limit) {
        return Err(ConsoleError::invalid(format!("`limit` must be from 1 to {MAX_PAGE_SIZE}.")));
    }
    query.outcome.as_deref().map_or(Ok(()), check_outcome)?;
    let filter = Filter {
        subject: query.subject.as_deref().map(str::trim),
        issuer: query.issuer.as_deref(),
        upstream: query.upstream.as_deref(),
        name: query.tool.as_deref().map(str::trim),
        outcome: query.outcome.as_deref(),
    };
    let found = activity::search(&request.gateway().store, &filter).await?;
    let start = query.after.as_deref().map_or(Ok(0), |after| index_after(&found.calls, after))?;
    let matched = found.calls.len();
    let calls = Vec::from_iter(found.calls.into_iter().skip(start).take(limit).map(Call::from));
    let last = calls.last().filter(|_| start + limit < matched);
    let next = last.map(|call| format!("{}-{}", call.time.0, call.request_id));
    Ok(CallList { calls, matched, searched: found.searched, next })
}

/// A misspelled outcome would match no call, which reads as good news.
fn check_outcome(outcome: &str) -> Result<()> {
    let mut known = Vec::from(Verdict::ALL.map(Verdict::as_str));
    known.extend(OTHER_OUTCOMES.into_iter().chain(RARE_OUTCOMES).chain(Code::ALL.iter().map(|code| code.as_str())));
    if known.contains(&outcome) {
        return Ok(());
    }
    let meant = closest(&truncate(outcome, 100), known).map(|meant| format!(" Did you mean `{meant}`?"));
    Err(ConsoleError::invalid(format!("There is no outcome {}.{}", quoted(outcome), meant.unwrap_or_default())))
}

/// `after` names the last call of the page before, so calls that have come since do not shift the pages.
fn index_after(calls: &[activity::Call], after: &str) -> Result<usize> {
    let parsed = after.split_once('-').and_then(|(time, id)| Some((time.parse::<u64>().ok()?, id)));
    let (time, id) = parsed.ok_or_else(|| ConsoleError::invalid("`after` is not the `next` of a page."))?;
    let found = calls.iter().rposition(|call| call.time_ms == time && call.request_id == id);
    Ok(found.map_or_else(|| calls.partition_point(|call| call.time_ms >= time), |index| index + 1))
}

impl ActivityQuery {
    fn is_search(&self) -> bool {
        [&self.subject, &self.issuer, &self.upstream, &self.tool, &self.outcome].into_iter().any(Option::is_some)
    }

    /// The query of the same search's page after `next`.
    fn continued(&self, next: &str) -> String {
        serde_urlencoded::to_string(Self { after: Some(next.to_owned()), ..self.clone() }).unwrap_or_default()
    }
}

impl Call {
    /// Whether a form can be filled with the exact subject. A long one has been cut, and a browser drops line breaks
    /// from a field, which would name another caller.
    fn subject_fits_form(&self) -> bool {
        !self.subject.ends_with('…') && !self.subject.contains(char::is_control)
    }

    fn tone(&self) -> &'static str {
        match self.verdict {
            Verdict::Served => "good",
            Verdict::Refused => "warning",
            Verdict::Failed => "bad",
        }
    }

    fn duration(&self) -> String {
        match self.duration_ms {
            0 => "< 1 ms".to_owned(),
            millis @ 1..1000 => format!("{millis} ms"),
            millis => format!("{:.1} s", millis as f64 / 1000.0),
        }
    }
}

impl From<activity::Call<'_>> for Call {
    fn from(call: activity::Call) -> Self {
        Self {
            verdict: call.verdict(),
            time: Timestamp(call.time_ms),
            request_id: call.request_id.into(),
            issuer: call.issuer.into(),
            subject: call.subject.into(),
            upstream: call.upstream.into(),
            method: call.method.into(),
            tool: call.name.into(),
            outcome: call.outcome.into(),
            rule: call.rule.map(String::from),
            duration_ms: call.duration_ms,
            late: call.is_late,
            filtered: call.is_filtered,
        }
    }
}
