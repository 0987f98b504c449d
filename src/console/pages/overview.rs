//! Overview: the calls of the last day as a chart, and what needs attention.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use askama::Template;
use futures_util::TryStreamExt;
use schemars::JsonSchema;
use serde::Serialize;

use crate::activity::{self, Counts, Verdict};
use crate::console::error::Result;
use crate::console::http::{Response, html};
use crate::console::identity::Role;
use crate::console::request::ConsoleRequest;
use crate::console::route::{NoInput, Route};
use crate::console::view::{Chart, Frame, Timestamp, filters};
use crate::gateway::approvals::{ApprovalQuery, ApprovalState, Approvals};
use crate::store::{RecordFilter, RecordState, StoreClient};
use crate::telemetry::Gauges;

/// Finding the unknown writes reads every record. In a large store the page does not wait for all of them.
const COUNT_TIMEOUT: Duration = Duration::from_secs(2);
/// Each request that is counted is read from the store.
const MAX_APPROVALS_COUNTED: usize = 50;

pub(in crate::console) fn routes() -> Vec<Route> {
    vec![
        Route::page("/overview", Role::Auditor, page),
        Route::get(
            "/activity/hours",
            Role::Auditor,
            "Count the calls of all replicas in each of the last 24 hours",
            hours,
        ),
    ]
}

#[derive(Serialize, JsonSchema)]
struct HourList {
    /// Oldest first. The last is the hour that is running.
    hours: Vec<Hour>,
}

#[derive(Serialize, JsonSchema)]
struct Hour {
    start: Timestamp,
    #[serde(flatten)]
    counts: Counts,
}

#[derive(Template)]
#[template(path = "overview.html")]
struct OverviewPage {
    frame: Frame,
    chart: Chart,
    checks: Vec<Check>,
}

/// One thing that may need attention. It is shown also when it does not.
struct Check {
    id: &'static str,
    title: &'static str,
    tone: &'static str,
    state: String,
    detail: String,
    /// The page at which this person can look into it.
    link: Option<&'static str>,
    refreshes: bool,
}

/// How many of something were found, and whether that is all.
struct Count {
    found: usize,
    is_complete: bool,
}

async fn page(request: ConsoleRequest, _: NoInput) -> Result<Response> {
    let gateway = request.gateway();
    let chart = Chart::of(&activity::last_day(&gateway.store).await?);
    let mut checks = vec![pending_approvals(count_pending_approvals(&request).await)];
    // An open page must not scan the store again and again.
    if !request.is_refresh {
        let link = Some("/writes").filter(|_| request.person.role == Role::Operator);
        checks.push(Check { link, refreshes: false, ..unknown_writes(count_unknown_writes(&gateway.store).await) });
    }
    let gauges = gateway.gauges();
    checks.extend([breakers(&gauges), pins(&gauges), store(&gauges), audit_log(&gauges)]);
    html(&OverviewPage { frame: request.frame("Overview"), chart, checks })
}

async fn hours(request: ConsoleRequest, _: NoInput) -> Result<HourList> {
    let hours = activity::last_day(&request.gateway().store).await?;
    Ok(HourList { hours: hours.into_iter().map(|(start, counts)| Hour { start: Timestamp(start), counts }).collect() })
}

async fn count_pending_approvals(request: &ConsoleRequest) -> Count {
    let viewer = request.viewer();
    let query = ApprovalQuery { state: Some(ApprovalState::Pending), cursor: None, limit: MAX_APPROVALS_COUNTED };
    match Approvals::of(request.gateway()).list(viewer, &query).await {
        Ok(page) => Count { found: page.requests.len(), is_complete: page.next.is_none() },
        Err(_) => Count { found: 0, is_complete: false },
    }
}

async fn count_unknown_writes(store: &StoreClient) -> Count {
    let filter = RecordFilter { state: Some(RecordState::Unknown), ..RecordFilter::default() };
    // A scan of Redis can find a record twice.
    let mut ids = HashSet::new();
    let reading = store.backend.records(&filter).try_for_each(|record| {
        ids.insert(record.id);
        std::future::ready(Ok(()))
    });
    let is_complete = tokio::time::timeout(COUNT_TIMEOUT, reading).await.is_ok_and(|it| store.count_error(it).is_ok());
    Count { found: ids.len(), is_complete }
}

fn pending_approvals(Count { found, is_complete }: Count) -> Check {
    let check = Check { link: Some("/approvals"), ..Check::named("approvals", "Approvals") };
    let waiting = "Their calls do not run until someone approves them.";
    match (found, is_complete) {
        (0, true) => check.says("good", "None waiting", "No call is waiting for a decision."),
        (0, false) => check.says("neutral", "Not counted", "The requests could not be read from the store."),
        (_, true) => check.says("warning", format!("{found} waiting"), waiting),
        (_, false) => check.says("warning", format!("Over {found} waiting"), waiting),
    }
}

fn unknown_writes(Count { found, is_complete }: Count) -> Check {
    let check = Check::named("writes", "Unknown writes");
    let blocked_retries = "Their retries are refused until an operator settles them.";
    match (found, is_complete) {
        (0, true) => check.says("good", "None", "Every write had a known outcome when this page was loaded."),
        (0, false) => check.says("neutral", "Not counted", "The records could not all be read in time."),
        (_, true) => check.says("warning", format!("{found} to settle"), blocked_retries),
        (_, false) => check.says("warning", format!("At least {found} to settle"), blocked_retries),
    }
}

fn breakers(gauges: &Gauges) -> Check {
    let check = Check { link: Some("/servers"), ..Check::named("breakers", "Circuit breakers") };
    let open = Vec::from_iter(gauges.breakers.iter().filter(|(.., is_open)| *is_open));
    if open.is_empty() {
        return check.says("good", "All closed", "No server or tool is being held back after failures.");
    }
    let servers = names(open.iter().map(|(upstream, ..)| &**upstream));
    check.says("bad", format!("{} open", open.len()), format!("Calls are held back after failures at {servers}."))
}

fn pins(gauges: &Gauges) -> Check {
    let check = Check { link: Some("/servers"), ..Check::named("pins", "Pinned tools") };
    let differing = gauges.tools_withheld.iter().chain(&gauges.instructions_withheld).filter(|(_, count)| *count > 0);
    let servers = names(differing.map(|(upstream, _)| &**upstream));
    let detail = format!("The lock file does not match {servers}.");
    match gauges.tools_withheld.iter().map(|(_, count)| count).sum::<usize>() {
        0 if servers.is_empty() => {
            check.says("good", "None withheld", "No server has been seen to differ from a lock file.")
        }
        0 => check.says("warning", "Instructions withheld", detail),
        tools => check.says("warning", format!("{tools} withheld"), detail),
    }
}

fn store(gauges: &Gauges) -> Check {
    let check = Check::named("store", "Store");
    if !gauges.store_up {
        check.says("bad", "Failing", "Keyed writes and calls under a budget are refused. The gateway's log says why.")
    } else if gauges.store_retrying > 0 {
        let detail = "Results wait for the store. Do not restart the gateway until they are recorded.";
        check.says("warning", format!("{} to record", gauges.store_retrying), detail)
    } else if gauges.activity_dropped > 0 {
        let detail = format!("Calls missing from the activity after an outage: {}.", gauges.activity_dropped);
        check.says("good", "Working", detail)
    } else {
        check.says("good", "Working", "Writes and budgets are being recorded.")
    }
}

fn audit_log(gauges: &Gauges) -> Check {
    let check = Check::named("audit", "Audit log");
    if gauges.audit_failing {
        check.says("bad", "Failing", "Lines cannot be written. Free the disk, or unblock whatever reads the log.")
    } else if gauges.audit_dropped > 0 {
        let detail = "It is being written, but has dropped lines since the gateway started.";
        check.says("warning", format!("{} lost", gauges.audit_dropped), detail)
    } else {
        check.says("good", "Working", "No line has been lost since the gateway started.")
    }
}

/// Each name once, in order.
fn names<'a>(all: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(BTreeSet::from_iter(all)).join(", ")
}

impl Check {
    fn named(id: &'static str, title: &'static str) -> Self {
        Self { id, title, tone: "neutral", state: String::new(), detail: String::new(), link: None, refreshes: true }
    }

    fn says(self, tone: &'static str, state: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { tone, state: state.into(), detail: detail.into(), ..self }
    }
}
